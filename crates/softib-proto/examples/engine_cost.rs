//! Measures the transport engine alone: what an 8-byte send, its ACK and both completions cost.
//!
//! One engine holds both ends, and its link copies no payload.

use std::collections::VecDeque;
use std::hint::black_box;

use softib_proto::device::{LinkLayer, NodeId, Port};
use softib_proto::route::{AddressVector, Route};
use softib_proto::subnet::{Manager, Subnet};
use softib_proto::time::Instant;
use softib_proto::topology::Topology;
use softib_proto::transport::*;
use softib_wire::packet::Headers;
use softib_wire::{Mtu, Psn, Qpn};

const MESSAGES: usize = 200_000;
const NOW: Instant = Instant(0);

#[derive(Default)]
struct Loopback(VecDeque<(Headers, u32)>);

impl Link for Loopback {
    fn room(&mut self, _: &mut Destination<'_>) -> Room {
        Room::Run(u32::MAX)
    }

    fn send(
        &mut self,
        _: &mut Destination<'_>,
        headers: &Headers,
        payload: Payload<'_>,
        _: Option<Mtu>,
    ) -> Result<(), Fault> {
        self.0.push_back((*headers, payload.length()));
        Ok(())
    }

    fn is_slow(&mut self, _: &mut Destination<'_>) -> bool {
        true
    }

    fn is_lossy(&mut self, _: &mut Destination<'_>) -> bool {
        false
    }

    fn write(&mut self, _: Span, _: &[u8]) -> Result<(), Fault> {
        Err(Fault)
    }

    fn atomic(&mut self, _: Span, _: Atomic) -> Result<u64, Fault> {
        Err(Fault)
    }
}

struct Uncopied;

impl Inbound for Uncopied {
    fn place(&mut self, _: u32, to: Span) -> Result<(), Fault> {
        black_box(to);
        Ok(())
    }
}

/// Makes a queue pair that is connected to itself.
fn connect(engine: &mut Engine, pd: PdId, cq: CqId, port: &Port, qpn: Qpn) -> QpId {
    let capabilities = Capabilities { max_send_wr: 64, max_recv_wr: 64, ..Default::default() };
    let init = QpInit {
        kind: QpKind::Rc,
        send_cq: cq,
        recv_cq: Some(cq),
        srq: None,
        capabilities,
        signal_all: true,
        context: 0,
    };
    let (qp, _) = engine.create_qp(pd, qpn, init).unwrap();
    let (to, psn, seven) = (QpAttributes::to_state, Some(Psn::new(0)), Some(7));
    let address = Some(AddressVector { port: 1, dlid: port.lid, ..Default::default() });
    let path = QpAttributes {
        address,
        path_mtu: Some(Mtu::B4096),
        dest_qpn: Some(qpn),
        ..to(QpState::Rtr)
    };
    for step in [
        QpAttributes {
            pkey_index: Some(0),
            port: Some(1),
            access: Some(Access::empty()),
            ..to(QpState::Init)
        },
        QpAttributes { rq_psn: psn, max_dest_rd_atomic: seven, min_rnr_timer: seven, ..path },
        QpAttributes {
            sq_psn: psn,
            timeout: seven,
            retry_count: seven,
            rnr_retry: seven,
            max_rd_atomic: seven,
            ..to(QpState::Rts)
        },
    ] {
        engine.modify_qp(NOW, qp, &step).unwrap();
    }
    qp
}

/// Nanoseconds for each message, when `batch` are posted to one of `count` queue pairs at a time.
fn measure(count: u32, batch: usize) -> f64 {
    let topology = Topology::single(LinkLayer::InfiniBand, Vec::new());
    let devices = Subnet::new(&topology, Manager::BuiltIn).node(NodeId(0)).devices;
    let (port, mut engine, mut link) =
        (devices[0].ports[0].clone(), Engine::new(devices, 0), Loopback::default());
    let (pd, cq) = (
        engine.alloc_pd(port.id.device).unwrap(),
        engine.create_cq(port.id.device, 128, 0).unwrap(),
    );
    let region = Registration {
        memory: MemoryId(0),
        offset: 0,
        iova: 0,
        length: 8,
        access: Access::LOCAL_WRITE,
    };
    let sges = [Sge { address: 0, length: 8, key: engine.register(pd, region).unwrap().1.0 }];
    let qps: Vec<_> =
        (0..count).map(|index| connect(&mut engine, pd, cq, &port, Qpn::new(2 + index))).collect();
    let (work, data) = (Work::Send { immediate: None }, Data::Registered(&sges));
    let send =
        SendRequest { id: 0, work, data, flags: SendFlags::empty(), target: Target::Connected };
    let route = &Route { slid: port.lid, dlid: port.lid, ..Route::default() };
    let start = std::time::Instant::now();
    for &qp in qps.iter().cycle().take(MESSAGES / batch) {
        for _ in 0..batch {
            engine.post_recv(qp, 0, black_box(&sges)).unwrap();
            engine.post_send(NOW, qp, black_box(&send)).unwrap();
        }
        while engine.has_transmit() {
            engine.transmit(NOW, &mut link);
            while let Some((headers, length)) = &link.0.pop_front() {
                let arrival = Arrival { port: port.id, route, headers, length: *length, run: None };
                engine.handle_packet(NOW, arrival, &mut Uncopied, &mut link);
            }
        }
        (0..2 * batch)
            .for_each(|_| assert_eq!(engine.poll_cq(cq).unwrap().status, Status::Success));
    }
    start.elapsed().as_nanos() as f64 / MESSAGES as f64
}

fn main() {
    for (count, batch) in [(1, 1), (1, 32), (1000, 1), (1000, 32)] {
        let best = (0..15).map(|_| measure(count, batch)).fold(f64::MAX, f64::min);
        println!(
            "{count:>5} queue pairs, {batch:>2} messages for each ACK: {best:.0} ns a message"
        );
    }
}
