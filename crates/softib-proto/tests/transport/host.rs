//! One engine with the memory and link that it needs, and a queue pair to test with.

use std::collections::VecDeque;
use std::ops::Range;

use softib_proto::device::{Device, DeviceId, Limits, LinkLayer, Port, PortId};
use softib_proto::errno::Errno;
use softib_proto::route::{AddressVector, GlobalVector, Route};
use softib_proto::time::Instant;
use softib_proto::transport::*;
use softib_wire::packet::Headers;
use softib_wire::{Gid, Guid, Lid, Mtu, PKey, Psn, QKey, Qpn, RKey};

/// The address of the first byte of memory.
pub const BASE: u64 = 0x10_0000;
pub const QKEY: QKey = QKey(0x1111_1111);
pub const REMOTE: Access =
    Access::REMOTE_READ.union(Access::REMOTE_WRITE).union(Access::REMOTE_ATOMIC);
pub const EVERYTHING: Access =
    REMOTE.union(Access::LOCAL_WRITE).union(Access::MW_BIND).union(Access::FLUSH_GLOBAL);
pub const SEND: Work = Work::Send { immediate: None };

/// A packet or a run, under way.
#[derive(Debug, Clone)]
pub struct Datum {
    pub port: u8,
    pub route: Route,
    pub headers: Headers,
    pub payload: Vec<u8>,
    pub run: Option<Mtu>,
}

impl Datum {
    pub fn packets(&self) -> Vec<Self> {
        let Some(mtu) = self.run else { return vec![self.clone()] };
        let single = |(headers, bytes): (Headers, Range<u32>)| {
            let payload = self.payload[bytes.start as usize..bytes.end as usize].to_vec();
            Self { port: self.port, route: self.route, headers, payload, run: None }
        };
        split_run(&self.headers, self.payload.len() as u32, mtu).map(single).collect()
    }
}

/// Bytes that the link and an arriving payload can both reach.
#[derive(Debug, Clone, Default)]
pub struct Memory(std::rc::Rc<std::cell::RefCell<Vec<u8>>>);

impl Memory {
    pub fn get(&self, range: Range<usize>) -> Vec<u8> {
        self.0.borrow()[range].to_vec()
    }

    pub fn set(&self, at: usize, bytes: &[u8]) {
        self.0.borrow_mut()[at..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Makes everything from `length` on fault.
    pub fn unmap_from(&self, length: usize) {
        self.0.borrow_mut().truncate(length);
    }

    fn with<T>(&self, span: Span, access: impl FnOnce(&mut [u8]) -> T) -> Result<T, Fault> {
        let start = span.offset as usize;
        self.0.borrow_mut().get_mut(start..start + span.length as usize).map(access).ok_or(Fault)
    }
}

struct Incoming<'a>(&'a Memory, &'a [u8]);

impl Inbound for Incoming<'_> {
    fn place(&mut self, skip: u32, to: Span) -> Result<(), Fault> {
        self.0.with(to, |bytes| bytes.copy_from_slice(&self.1[skip as usize..][..bytes.len()]))
    }

    fn word(&mut self) -> Option<[u8; 8]> {
        self.1.try_into().ok()
    }
}

pub struct TestLink {
    pub memory: Memory,
    pub outbox: VecDeque<Datum>,
    pub room: Room,
    /// The link is full while the outbox holds this many.
    pub capacity: usize,
    pub is_slow: bool,
    pub is_lossy: bool,
}

impl Link for TestLink {
    fn room(&mut self, _: &mut Destination<'_>) -> Room {
        if self.outbox.len() < self.capacity { self.room } else { Room::Full }
    }

    fn send(
        &mut self,
        to: &mut Destination<'_>,
        headers: &Headers,
        from: Payload<'_>,
        run: Option<Mtu>,
    ) -> Result<(), Fault> {
        assert_ne!(self.room(to), Room::Full);
        assert!(run.is_none() || matches!(self.room, Room::Run(most) if from.length() <= most));
        let mut payload = Vec::new();
        match from {
            Payload::Bytes(bytes) => payload.extend_from_slice(bytes),
            Payload::Spans(spans) => {
                for &span in spans {
                    self.memory.with(span, |bytes| payload.extend_from_slice(bytes))?;
                }
            }
        }
        // Going through bytes shows up a header that the opcode does not match.
        let mut bytes = [0; Headers::MAX_LEN];
        headers.emit(&mut bytes).unwrap();
        assert_eq!(Headers::parse(&bytes).unwrap().0, *headers);
        self.outbox.push_back(Datum {
            port: to.port.number,
            route: *to.route,
            headers: *headers,
            payload,
            run,
        });
        Ok(())
    }

    fn is_slow(&mut self, _: &mut Destination<'_>, _: &mut Option<u32>) -> bool {
        self.is_slow
    }

    fn is_lossy(&mut self, _: &mut Destination<'_>) -> bool {
        self.is_lossy
    }

    fn write(&mut self, to: Span, from: &[u8]) -> Result<(), Fault> {
        self.memory.with(to, |bytes| bytes.copy_from_slice(from))
    }

    fn atomic(&mut self, at: Span, operation: Atomic) -> Result<u64, Fault> {
        self.memory.with(at, |bytes| {
            let found = u64::from_ne_bytes((*bytes).try_into().unwrap());
            let new = match operation {
                Atomic::FetchAdd(add) => found.wrapping_add(add),
                Atomic::CompareSwap { compare, swap } if found == compare => swap,
                Atomic::CompareSwap { .. } => found,
                Atomic::Store(value) => value,
            };
            bytes.copy_from_slice(&new.to_ne_bytes());
            found
        })
    }
}

/// How a test's hosts and queue pairs are made.
#[derive(Debug, Clone, Copy)]
pub struct Setup {
    pub kind: QpKind,
    pub link_layer: LinkLayer,
    pub room: Room,
    pub capacity: usize,
    pub is_lossy: bool,
    pub memory: usize,
    pub depth: u32,
    pub limits: Limits,
    /// Overrides for the way to RTS.
    pub attributes: QpAttributes,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            kind: QpKind::Rc,
            link_layer: LinkLayer::InfiniBand,
            room: Room::Packet,
            capacity: usize::MAX,
            is_lossy: false,
            memory: 64 << 10,
            depth: 16,
            limits: Limits::default(),
            attributes: QpAttributes::default(),
        }
    }
}

pub fn gid(text: &str) -> Gid {
    text.parse::<std::net::IpAddr>().unwrap().into()
}

/// Host `host`, with two ports. Each has a link-local GID at index 0 and an IPv4 one at index 1.
pub fn device(host: u8, setup: &Setup) -> Device {
    let id = DeviceId(host.into());
    let is_roce = setup.link_layer == LinkLayer::Roce;
    let port = |number: u8| Port {
        link_layer: setup.link_layer,
        lid: if is_roce { Lid(0) } else { lid(host, number) },
        gids: vec![
            gid(&format!("fe80::{host}:{number}")),
            gid(&format!("10.0.{number}.{host}")),
            Gid::ZERO,
        ],
        pkeys: vec![PKey::DEFAULT, PKey(0x8001)],
        ..Port::active(PortId { device: id, number }, Guid(lid(host, number).0.into()))
    };
    Device {
        id,
        name: "softib0".into(),
        description: String::new(),
        node_guid: Guid(host.into()),
        system_image_guid: Guid(host.into()),
        vendor_id: 0,
        part_id: 0,
        limits: setup.limits,
        ports: vec![port(1), port(2)],
    }
}

fn lid(host: u8, port: u8) -> Lid {
    Lid(u16::from(host) * 10 + u16::from(port))
}

/// The way from a port to the same port of `host`.
pub fn address(link_layer: LinkLayer, host: u8, port: u8) -> AddressVector {
    let global = (link_layer == LinkLayer::Roce).then(|| GlobalVector {
        dgid: gid(&format!("10.0.{port}.{host}")),
        sgid_index: 1,
        hop_limit: 64,
        ..GlobalVector::default()
    });
    AddressVector { port, dlid: lid(host, port), global, ..AddressVector::default() }
}

pub struct Host {
    pub engine: Engine,
    pub link: TestLink,
    pub memory: Memory,
    pub setup: Setup,
    pub now: Instant,
    pub device: DeviceId,
    pub pd: PdId,
    pub cq: CqId,
    pub region: MrId,
    pub key: RKey,
    pub qp: QpId,
    pub qpn: Qpn,
    pub target: Target,
}

impl Host {
    /// Its queue pair is in RESET, and all its memory is registered with every right.
    pub fn new(number: u8, setup: Setup) -> Self {
        let (mut engine, device) =
            (Engine::new(vec![device(number, &setup)], number.into()), DeviceId(number.into()));
        let memory = Memory(std::rc::Rc::new(vec![0; setup.memory].into()));
        let Setup { room, capacity, is_lossy, .. } = setup;
        let link = TestLink {
            memory: memory.clone(),
            outbox: VecDeque::new(),
            room,
            capacity,
            is_slow: false,
            is_lossy,
        };
        let pd = engine.alloc_pd(device).unwrap();
        let cq = engine.create_cq(device, 4 * setup.depth, 0xc0).unwrap();
        let (region, key) =
            engine.register(pd, registration(0..setup.memory as u64, EVERYTHING)).unwrap();
        let (qp, qpn, now, target) =
            (QpId::default(), Qpn::new(u32::from(number) << 8), Instant(0), Target::Connected);
        let mut host =
            Self { engine, link, memory, setup, now, device, pd, cq, region, key, qp, qpn, target };
        host.replace_qp(host.init());
        host
    }

    pub fn init(&self) -> QpInit {
        let depth = self.setup.depth;
        let capabilities = Capabilities {
            max_send_wr: depth,
            max_recv_wr: depth,
            max_send_sge: 4,
            max_recv_sge: 4,
            max_inline_data: 100,
        };
        let (kind, send_cq, recv_cq) = (self.setup.kind, self.cq, Some(self.cq));
        QpInit { kind, send_cq, recv_cq, srq: None, capabilities, signal_all: false, context: 0x99 }
    }

    /// Makes another queue pair, which the other methods then act on.
    pub fn replace_qp(&mut self, init: QpInit) {
        self.qpn = Qpn::new(self.qpn.get() + 1);
        self.qp = self.engine.create_qp(self.pd, self.qpn, init).unwrap().0;
    }

    pub fn modify(&mut self, change: QpAttributes) -> Result<(), Errno> {
        self.engine.modify_qp(self.now, self.qp, &change)
    }

    pub fn enter(&mut self, state: QpState) {
        self.modify(QpAttributes::to_state(state)).unwrap();
    }

    /// The changes to INIT, RTR and RTS.
    pub fn steps(&self, host: u8, peer: Qpn) -> [QpAttributes; 3] {
        steps(&self.setup, host, peer)
    }

    pub fn connect(&mut self, host: u8, peer: Qpn) {
        for step in self.steps(host, peer) {
            self.modify(step).unwrap();
        }
        if self.setup.kind == QpKind::Ud {
            self.address_datagrams(address(self.setup.link_layer, host, 1), peer, QKEY);
        }
    }

    pub fn address_datagrams(&mut self, address: AddressVector, qpn: Qpn, qkey: QKey) {
        self.target =
            Target::Datagram { ah: self.engine.create_ah(self.pd, &address).unwrap(), qpn, qkey };
    }

    pub fn state(&mut self) -> QpState {
        self.engine.query_qp(self.qp).unwrap().state
    }

    pub fn sge(&self, range: Range<u32>) -> Sge {
        Sge { address: BASE + u64::from(range.start), length: range.len() as u32, key: self.key.0 }
    }

    pub fn at(&self, offset: u64) -> Remote {
        Remote { address: BASE + offset, key: self.key }
    }

    pub fn try_post(
        &mut self,
        id: u64,
        work: Work,
        data: Data<'_>,
        flags: SendFlags,
    ) -> Result<(), Errno> {
        self.engine.post_send(
            self.now,
            self.qp,
            &SendRequest { id, work, data, flags, target: self.target },
        )
    }

    pub fn post_sges(&mut self, id: u64, work: Work, sges: &[Sge]) {
        self.try_post(id, work, Data::Registered(sges), SendFlags::SIGNALED).unwrap();
    }

    pub fn post(&mut self, id: u64, work: Work, range: Range<u32>) {
        self.post_sges(id, work, &[self.sge(range)]);
    }

    pub fn send_at_once(&mut self, id: u64, work: Work, range: Range<u32>) -> bool {
        let (sges, flags) = ([self.sge(range)], SendFlags::SIGNALED);
        let request =
            SendRequest { id, work, data: Data::Registered(&sges), flags, target: self.target };
        self.engine.send_at_once(self.qp, &request, || self.now, &mut self.link)
    }

    pub fn receive(&mut self, id: u64, range: Range<u32>) {
        self.engine.post_recv(self.qp, id, &[self.sge(range)]).unwrap();
    }

    pub fn completions(&mut self) -> Vec<Completion> {
        std::iter::from_fn(|| self.engine.poll_cq(self.cq)).collect()
    }

    pub fn outcomes(&mut self) -> Vec<(u64, Status)> {
        self.completions().iter().map(|completion| (completion.id, completion.status)).collect()
    }

    pub fn async_events(&mut self) -> Vec<AsyncKind> {
        let all = std::iter::from_fn(|| self.engine.poll_notification());
        all.filter_map(
            |event| if let Notification::Async { kind, .. } = event { Some(kind) } else { None },
        )
        .collect()
    }

    /// Every failure since the last call, with its advice.
    pub fn complaints(&mut self) -> String {
        let failures = std::iter::from_fn(|| self.engine.poll_event()).filter(Event::is_failure);
        failures
            .map(|event| format!("{event} -- {}\n", event.advice().unwrap_or_default()))
            .collect()
    }

    #[track_caller]
    pub fn assert_says(&mut self, phrases: &[&str]) {
        let said = self.complaints();
        for phrase in phrases {
            assert!(said.contains(phrase), "no {phrase:?} in:\n{said}");
        }
    }

    pub fn take_in(&mut self, datum: &Datum) {
        let (port, length) =
            (PortId { device: self.device, number: datum.port }, datum.payload.len() as u32);
        let arrival =
            Arrival { port, route: &datum.route, headers: &datum.headers, length, run: datum.run };
        self.engine.handle_packet(
            self.now,
            arrival,
            &mut Incoming(&self.memory, &datum.payload),
            &mut self.link,
        );
    }

    pub fn transmit(&mut self) -> Vec<Datum> {
        self.engine.transmit(self.now, &mut self.link);
        self.link.outbox.drain(..).collect()
    }

    pub fn advance_to(&mut self, now: Instant) {
        self.now = now;
        self.engine.handle_timeout(now, &mut self.link);
    }
}

pub fn registration(range: Range<u64>, access: Access) -> Registration {
    let (offset, length) = (range.start, range.end - range.start);
    Registration { memory: MemoryId(0), offset, iova: BASE + offset, length, access }
}

/// The changes that take a queue pair to INIT, RTR and RTS, connected to `peer` on `host`.
pub fn steps(setup: &Setup, host: u8, peer: Qpn) -> [QpAttributes; 3] {
    use AttributeMask as Mask;
    // A few packets in, the PSNs wrap.
    let psn = Some(Psn::new(0xff_fffd));
    let all = setup.attributes.or(&QpAttributes {
        access: Some(REMOTE | Access::FLUSH_GLOBAL),
        pkey_index: Some(0),
        port: Some(1),
        qkey: Some(QKEY),
        address: Some(address(setup.link_layer, host, 1)),
        path_mtu: Some(Mtu::B1024),
        dest_qpn: Some(peer),
        timeout: Some(14),
        retry_count: Some(7),
        rnr_retry: Some(7),
        min_rnr_timer: Some(12),
        max_rd_atomic: Some(4),
        max_dest_rd_atomic: Some(4),
        rq_psn: psn,
        sq_psn: psn,
        ..QpAttributes::default()
    });
    let path = Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN | Mask::ALT_PATH;
    let responding = Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER;
    let requesting = Mask::TIMEOUT
        | Mask::RETRY_CNT
        | Mask::RNR_RETRY
        | Mask::MAX_QP_RD_ATOMIC
        | Mask::PATH_MIG_STATE;
    let (init, rtr, rts) = match setup.kind {
        QpKind::Ud => (Mask::QKEY, Mask::empty(), Mask::empty()),
        QpKind::Uc => (Mask::ACCESS_FLAGS, path, Mask::empty()),
        QpKind::Rc => (Mask::ACCESS_FLAGS, path | responding, requesting),
        QpKind::XrcSend => (Mask::ACCESS_FLAGS, path, requesting),
        QpKind::XrcRecv => (Mask::ACCESS_FLAGS, path | responding, Mask::TIMEOUT),
    };
    [
        (QpState::Init, init | Mask::PKEY_INDEX | Mask::PORT),
        (QpState::Rtr, rtr),
        (QpState::Rts, rts | Mask::SQ_PSN),
    ]
    .map(|(state, mask)| QpAttributes { state: Some(state), ..all.select(mask) })
}

/// Bytes that differ from those at any nearby offset, and from those of another `salt`.
pub fn pattern(length: usize, salt: u8) -> Vec<u8> {
    (0..length).map(|index| ((index + usize::from(salt) * 7) % 251) as u8 + 1).collect()
}
