//! Packets for queue pairs that have work outstanding. None may reach memory that it has no right to.
#![no_main]

use serde::Deserialize;
use softib_proto::device::{LinkLayer, NodeId, Port};
use softib_proto::route::{AddressVector, Route};
use softib_proto::subnet::{Manager, Subnet};
use softib_proto::time::{Duration, Instant};
use softib_proto::topology::Topology;
use softib_proto::transport::*;
use softib_wire::packet::Headers;
use softib_wire::{Mtu, Psn, QKey, Qpn, RKey};

const REGION_LEN: u64 = 4096;
const WRITABLE: MemoryId = MemoryId(0);
const READ_ONLY: MemoryId = MemoryId(1);
const KINDS: [QpKind; 3] = [QpKind::Rc, QpKind::Uc, QpKind::Ud];

#[derive(Deserialize)]
enum Step {
    Packet { headers: [[u8; 26]; 2], length: u16, is_run: bool },
    Post { qp: u8, work: u8, length: u16 },
    Receive { qp: u8, length: u16 },
    Wait { doublings: u8 },
}

/// Memory that only checks what is asked of it.
struct Guard {
    payload_len: u32,
}

fn check(span: Span, is_write: bool) -> Result<(), Fault> {
    assert!(span.length == 0 || span.offset + u64::from(span.length) <= REGION_LEN, "{span:?}");
    assert!(span.length == 0 || !is_write || span.memory == WRITABLE, "{span:?}");
    Ok(())
}

impl Inbound for Guard {
    fn place(&mut self, skip: u32, to: Span) -> Result<(), Fault> {
        assert!(skip + to.length <= self.payload_len);
        check(to, true)
    }
}

impl Link for Guard {
    fn room(&mut self, _: &mut Destination<'_>) -> Room {
        Room::Packet
    }

    fn send(
        &mut self,
        _: &mut Destination<'_>,
        headers: &Headers,
        payload: Payload<'_>,
        _: Option<Mtu>,
    ) -> Result<(), Fault> {
        headers.emit(&mut [0; Headers::MAX_LEN]).unwrap();
        let Payload::Spans(spans) = payload else { return Ok(()) };
        spans.iter().try_for_each(|span| check(*span, false))
    }

    fn is_slow(&mut self, _: &mut Destination<'_>) -> bool {
        false
    }

    fn is_lossy(&mut self, _: &mut Destination<'_>) -> bool {
        true
    }

    fn write(&mut self, to: Span, bytes: &[u8]) -> Result<(), Fault> {
        assert_eq!(bytes.len(), to.length as usize);
        check(to, true)
    }

    fn atomic(&mut self, at: Span, _: Atomic) -> Result<u64, Fault> {
        check(at, true).map(|()| 0)
    }
}

fn qpn(index: usize) -> Qpn {
    Qpn::new(0x100 + index as u32)
}

fn ready_qp(engine: &mut Engine, pd: PdId, cq: CqId, port: &Port, index: usize) -> QpId {
    let kind = KINDS[index];
    let capabilities = Capabilities {
        max_send_wr: 8,
        max_recv_wr: 8,
        max_send_sge: 1,
        max_recv_sge: 1,
        max_inline_data: 0,
    };
    let init = QpInit {
        kind,
        send_cq: cq,
        recv_cq: Some(cq),
        srq: None,
        capabilities,
        signal_all: true,
        context: 0,
    };
    let (qp, _) = engine.create_qp(pd, qpn(index), init).unwrap();
    let (is_connected, is_reliable) = (kind != QpKind::Ud, kind.is_reliable());
    let address = AddressVector { port: 1, dlid: port.lid, ..AddressVector::default() };
    let rights = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
    let init = QpAttributes {
        pkey_index: Some(0),
        port: Some(1),
        access: is_connected.then_some(rights),
        qkey: (!is_connected).then_some(QKey(0)),
        ..QpAttributes::to_state(QpState::Init)
    };
    let rtr = QpAttributes {
        address: is_connected.then_some(address),
        path_mtu: is_connected.then_some(Mtu::B256),
        dest_qpn: is_connected.then_some(Qpn::new(0x200)),
        rq_psn: is_connected.then_some(Psn::new(0)),
        max_dest_rd_atomic: is_reliable.then_some(2),
        min_rnr_timer: is_reliable.then_some(1),
        ..QpAttributes::to_state(QpState::Rtr)
    };
    let rts = QpAttributes {
        sq_psn: Some(Psn::new(0)),
        timeout: is_reliable.then_some(8),
        retry_count: is_reliable.then_some(3),
        rnr_retry: is_reliable.then_some(3),
        max_rd_atomic: is_reliable.then_some(2),
        ..QpAttributes::to_state(QpState::Rts)
    };
    for attributes in [init, rtr, rts] {
        engine.modify_qp(Instant(0), qp, &attributes).unwrap();
    }
    qp
}

/// Aims a packet at a queue pair that exists, and mostly with a key that does.
fn aimed(mut headers: Headers, keys: [RKey; 2]) -> Headers {
    headers.bth.dest_qp = qpn(headers.bth.dest_qp.get() as usize % KINDS.len());
    let reth_key = headers.reth.iter_mut().map(|reth| &mut reth.rkey);
    for key in reth_key
        .chain(headers.atomic.iter_mut().map(|atomic| &mut atomic.rkey))
        .chain(&mut headers.invalidate)
    {
        *key = keys.get(key.0 as usize).copied().unwrap_or(*key);
    }
    headers
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let subnet =
        Subnet::new(&Topology::single(LinkLayer::InfiniBand, Vec::new()), Manager::BuiltIn);
    let devices = subnet.node(NodeId(0)).devices;
    let port = devices[0].ports[0].clone();
    let mut engine = Engine::new(devices, 1);
    let pd = engine.alloc_pd(port.id.device).unwrap();
    let cq = engine.create_cq(port.id.device, 64, 0).unwrap();
    let writes = Access::LOCAL_WRITE | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
    let keys = [(WRITABLE, writes), (READ_ONLY, Access::empty())].map(|(memory, access)| {
        let access = access | Access::REMOTE_READ;
        engine
            .register(pd, Registration { memory, offset: 0, iova: 0, length: REGION_LEN, access })
            .unwrap()
            .1
    });
    let qps = [0, 1, 2].map(|index| ready_qp(&mut engine, pd, cq, &port, index));
    let route = Route { slid: port.lid, dlid: port.lid, ..Route::default() };
    let sge = |length: u16| [Sge { address: 0, length: length.into(), key: keys[0].0 }];
    let (mut now, mut link) = (Instant(0), Guard { payload_len: 0 });
    for step in softib_fuzz::steps(bytes) {
        match step {
            Step::Packet { headers, length, is_run } => {
                let headers = aimed(Headers::parse(headers.as_flattened()).unwrap().0, keys);
                let (length, run) = (length.into(), is_run.then_some(Mtu::B256));
                let arrival =
                    Arrival { port: port.id, route: &route, headers: &headers, length, run };
                engine.handle_packet(now, arrival, &mut Guard { payload_len: length }, &mut link);
            }
            Step::Post { qp, work, length } => {
                let at = Remote::default();
                let works = [
                    Work::Send { immediate: None },
                    Work::Write { to: at, immediate: None },
                    Work::Read { from: at },
                    Work::FetchAdd { at, add: 1 },
                ];
                let (work, data) =
                    (works[usize::from(work) % works.len()], Data::Registered(&sge(length)));
                let request = SendRequest {
                    id: 0,
                    work,
                    data,
                    flags: SendFlags::empty(),
                    target: Target::Connected,
                };
                let _ = engine.post_send(now, qps[usize::from(qp) % qps.len()], &request);
            }
            Step::Receive { qp, length } => {
                _ = engine.post_recv(qps[usize::from(qp) % qps.len()], 0, &sge(length))
            }
            Step::Wait { doublings } => {
                now = now + Duration::from_micros(1 << (doublings % 26));
                engine.handle_timeout(now, &mut link);
            }
        }
        engine.transmit(now, &mut link);
        while engine.poll_cq(cq).is_some() || engine.poll_notification().is_some() {}
        while let Some(event) = engine.poll_event() {
            let _ = (event.to_string(), event.advice());
        }
    }
});
