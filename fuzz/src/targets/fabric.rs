//! All that programs can send to the fabric process, through its real socket.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use softib_cm::{ib_cm, rdma_cm};
use softib_core::device::{LinkLayer, NodeId, PortId};
use softib_core::id::{ClientId, FileId};
use softib_core::route::{AddressVector, Frame, GlobalVector, Route};
use softib_core::time::{Duration, Instant};
use softib_core::verb::Verb;
use softib_fabric::event::Record;
use softib_fabric::fabric::{Fabric, FileKind, Options, Request};
use softib_ipc::Clock;
use softib_ipc::channel::{Channel, Wait};
use softib_ipc::control_ring::ControlRing;
use softib_ipc::directory::Directory;
use softib_ipc::doorbell::{Doorbell, PeerDoorbell};
use softib_ipc::packet_ring::{RouteNumber, TxRing};
use softib_ipc::protocol::{self, Answer, Call, Peer};
use softib_ipc::ring::{Producer, copying};
use softib_server::{Observer, Server};
use softib_subnet::topology::Topology;
use softib_subnet::umad;
use softib_trace::capture::Writer;
use softib_transport::{Access, QpAttributes, QpKind, QpState, QpSummary, XrcDomainId, xrc};
use softib_wire::cm::PortSpace;
use softib_wire::packet::Headers;
use softib_wire::{Mtu, Psn, QKey, Qpn};

use crate::reach::mark;
use crate::seeds::{self, Seeds};

#[derive(Serialize, Deserialize)]
enum Step {
    /// With the descriptors that it calls for. File numbers count the files that were opened.
    Call(Call),
    Message {
        bytes: Vec<u8>,
        descriptors: u8,
    },
    Unframed(Vec<u8>),
    OtherProgram,
    Reconnect,
    CloseFile,
    /// Writes into the page by which calls bypass the socket.
    Scribble {
        at: u16,
        bytes: Vec<u8>,
    },
    /// Puts packets in the ring to the fabric, if the program has made one.
    Relay {
        from: PortId,
        frame: Frame,
        copies: u8,
    },
    /// Writes into one of the rings that the program has given the fabric.
    ScribbleRing {
        ring: u8,
        at: u16,
        bytes: Vec<u8>,
    },
}

/// Does with events and packets what `--explain` and `--capture` do.
struct Witness(Writer<io::Sink>);

impl Observer for Witness {
    fn event(&mut self, record: &Record) {
        mark(record.event.kind());
        let _ = (record.event.advice(), self.0.comment(record.time, record.to_string()));
    }

    fn packet(&mut self, _: &Fabric, time: Instant, _: PortId, frame: &Frame, corrupt: bool) {
        let _ = self.0.frame(time, frame, corrupt);
    }

    fn excerpt(&mut self, time: Instant, excerpt: &softib_fabric::fabric::Excerpt, corrupt: bool) {
        let _ = self.0.excerpt(time, excerpt, corrupt);
    }
}

struct Program {
    socket: UnixStream,
    channel: Channel,
    notice_socket: Option<UnixStream>,
    control_ring: Option<File>,
    tx_ring: Option<TxRing>,
    rings: Vec<File>,
}

impl Program {
    fn connect(server: &Server<Witness>, greeting: &[u8]) -> Self {
        let socket = UnixStream::connect(server.directory().join("socket")).unwrap();
        let mut channel = Channel::new(socket.try_clone().unwrap());
        channel.push(greeting, Vec::new());
        Self {
            socket,
            channel,
            notice_socket: None,
            control_ring: None,
            tx_ring: None,
            rings: Vec::new(),
        }
    }

    fn call(&mut self, mut call: Call, files: &[(FileId, OwnedFd)]) {
        let mut descriptors = Vec::new();
        match &mut call {
            Call::Attach { .. } => {
                let (ours, theirs) = UnixStream::pair().unwrap();
                self.notice_socket = Some(ours);
                descriptors.extend(Doorbell::create().unwrap().1);
                descriptors.extend([
                    softib_ipc::port_counters::PortCounters::create().unwrap().1,
                    theirs.into(),
                    std::io::pipe().unwrap().0.into(),
                ]);
            }
            Call::Connect(peer) => {
                let (ring, file) = <Producer>::create().unwrap();
                descriptors.push(file);
                if *peer == Peer::Fabric {
                    self.tx_ring = Some(TxRing::new(
                        *peer,
                        ring,
                        PeerDoorbell::open(Doorbell::create().unwrap().1).unwrap(),
                    ));
                }
            }
            Call::OpenRelay => {
                descriptors.extend([(); 2].map(|()| <Producer>::create().unwrap().1))
            }
            Call::Request(request) | Call::Tell(request) => {
                if let Request::RdmaCm(file, _) | Request::Cm(file, _) | Request::Umad(file, _) =
                    request
                {
                    *file = files.get(file.0 as usize).map_or(*file, |(id, _)| *id);
                }
            }
            _ => {}
        }
        if matches!(call, Call::Connect(_) | Call::OpenRelay) {
            self.rings.extend(descriptors.iter().map(|ring| File::from(ring.try_clone().unwrap())));
        }
        protocol::push(&mut self.channel, &call, descriptors).unwrap();
    }

    fn relay(&mut self, from: PortId, frame: &Frame) {
        if let Some(tx_ring) = &mut self.tx_ring
            && tx_ring.producer.has_room()
        {
            let (mut number, payload) = (RouteNumber::default(), &frame.payload);
            tx_ring.name_route(&mut number, from, &frame.route);
            let Ok(()) =
                tx_ring.send(number, &frame.headers, None, payload.len(), copying(payload));
        }
    }

    fn exchange(&mut self, server: &mut Server<Witness>, files: &mut Vec<(FileId, OwnedFd)>) {
        let _ = self.channel.flush(Wait::No);
        server.catch_up().unwrap();
        while let Ok(Some(mut message)) = self.channel.receive(Wait::No) {
            match (protocol::decode(&message), message.descriptors.pop()) {
                (Ok(Answer::Opened(file)), Some(pipe)) => files.push((file, pipe)),
                (Ok(Answer::Attached { .. }), Some(page)) => {
                    let files = [message.descriptors.remove(0), page.try_clone().unwrap()];
                    self.channel.add_control_ring(ControlRing::open(files).unwrap());
                    self.control_ring = Some(page.into());
                }
                _ => {}
            }
        }
    }
}

fn fabric(choice: u8) -> Fabric {
    let link = if choice % 2 == 1 { LinkLayer::Roce } else { LinkLayer::InfiniBand };
    let options = Options { capture: choice & 2 != 0, ..Options::default() };
    Fabric::new(&Topology::star(&["a", "b"], link).unwrap(), options).unwrap()
}

fn server(choice: u8) -> Server<Witness> {
    let witness = Witness(Writer::new(io::sink(), Duration::ZERO, None).unwrap());
    Server::new(Directory::private().unwrap(), fabric(choice), Clock::start(1), witness).unwrap()
}

/// It names the release, which a fabric tells any stranger.
static GREETING: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut server = server(0);
    let mut stranger = Program::connect(&server, b"");
    stranger.channel.flush(Wait::No).unwrap();
    server.catch_up().unwrap();
    stranger.channel.receive(Wait::No).unwrap().unwrap().bytes
});

pub fn run(bytes: &[u8]) {
    let Some((&choice, script)) = bytes.split_first() else { return };
    let mut server = server(choice);
    let mut programs = [(); 2].map(|()| Program::connect(&server, &GREETING));
    let mut files = Vec::new();
    for step in crate::steps(script) {
        let program = &mut programs[0];
        match step {
            Step::Call(call) => program.call(call, &files),
            Step::Message { bytes, descriptors } => {
                let ring = |_| <Producer>::create().unwrap().1;
                program.channel.push(&bytes, (0..descriptors % 5).map(ring).collect());
            }
            Step::Unframed(bytes) => _ = program.socket.write(&bytes),
            Step::OtherProgram => programs.reverse(),
            Step::Reconnect => *program = Program::connect(&server, &GREETING),
            Step::CloseFile => _ = files.pop(),
            Step::Scribble { at, bytes } => {
                _ = program.control_ring.as_ref().map(|page| page.write_at(&bytes, at.into()))
            }
            Step::ScribbleRing { ring, at, bytes } => {
                if let Some(ring) = program.rings.get(usize::from(ring))
                    && ring.write_at(&bytes, at.into()).is_ok()
                {
                    mark("scribbled on a ring");
                }
            }
            Step::Relay { from, frame, copies } => {
                (0..=copies % 8).for_each(|_| program.relay(from, &frame))
            }
        }
        programs[0].exchange(&mut server, &mut files);
    }
    // Whatever they did, the next program is served.
    drop((programs, files));
    let mut next = Program::connect(&server, &GREETING);
    next.call(Call::Request(Request::Status), &[]);
    next.channel.flush(Wait::No).unwrap();
    server.catch_up().unwrap();
    let [_greeting, status] = [(); 2].map(|()| next.channel.receive(Wait::No).unwrap().unwrap());
    assert!(matches!(protocol::decode(&status), Ok(Answer::Reply(_))));
}

/// Each kind of call, after both programs have attached.
pub fn seeds() -> Seeds {
    (0..4)
        .flat_map(|choice| calls(choice).into_iter().map(move |calls| session(choice, calls)))
        .collect()
}

fn session(choice: u8, calls: Vec<Call>) -> Vec<u8> {
    let mut steps = Vec::new();
    for node in ["b", "a"] {
        let attach = Call::Attach {
            node: Some(node.into()),
            label: "fuzz".into(),
            beside: None,
            fingerprint: Default::default(),
        };
        steps.extend([Step::OtherProgram, Step::Call(attach)]);
        steps.push(Step::Call(Call::Request(Request::ReserveQpns)));
    }
    for call in calls {
        // What a network could bring, a program could send too.
        if let Call::Stray(frame) = &call {
            let frame = Frame { route: frame.route.reversed(), ..frame.clone() };
            let from = fabric(choice).subnet().node(NodeId(0)).devices[0].ports[0].id;
            steps.push(Step::Call(Call::Connect(Peer::Fabric)));
            steps.push(Step::Relay { from, frame, copies: 1 });
            steps.push(Step::ScribbleRing { ring: 0, at: 4096, bytes: vec![0; 4] });
        }
        steps.push(Step::Call(call));
    }
    // Only a packet that comes by the ring meets this rule.
    let fabric = fabric(choice);
    let [a, b] = [0, 1].map(|node| fabric.subnet().node(NodeId(node)).devices[0].ports[0].clone());
    let headers = Headers::datagram(Qpn::new(0x100), QKey(1), Qpn::new(0x100));
    let frame = Frame { route: crate::route(&a, &b), headers, payload: vec![1] };
    steps.extend([
        Step::Call(Call::Request(Request::Fault("duplicate ud".into()))),
        Step::Call(Call::Connect(Peer::Fabric)),
        Step::Relay { from: a.id, frame, copies: 1 },
    ]);
    // How many words the program says that it has written.
    steps.push(Step::Scribble { at: 2048, bytes: vec![9] });
    [vec![choice], seeds::script(&steps)].concat()
}

fn calls(choice: u8) -> Vec<Vec<Call>> {
    let fabric = fabric(choice);
    let [a, b] = [0, 1].map(|node| fabric.subnet().node(NodeId(node)).devices[0].ports[0].clone());
    let (device, qpn, file) = (a.id.device, Qpn::new(0x100), FileId(0));
    let route = crate::route(&a, &b);
    let stray = |headers, payload| Call::Stray(Frame { route: route.reversed(), headers, payload });
    let frame = Frame { route, headers: Headers::datagram(qpn, QKey(1), qpn), payload: vec![1] };
    let ask = Call::Request;
    let group = "ff12::1".parse::<std::net::IpAddr>().unwrap().into();
    let summary = QpSummary {
        created: Default::default(),
        modified: Default::default(),
        qpn,
        kind: QpKind::Rc,
        state: QpState::Rts,
        device,
        port: Some(a.id),
        pkey: None,
        route: Some(Route { dlid: a.lid, ..route }),
        peer: Some(qpn),
        mtu: Some(Mtu::B256),
        sq_psn: Some(Psn::new(1)),
        rq_psn: Some(Psn::new(2)),
    };
    let create = rdma_cm::Request::Create { uid: 0, space: PortSpace(0x106), kind: None };
    let listen = rdma_cm::Request::Listen { id: rdma_cm::Handle(0), backlog: 0 };
    let register = umad::Request::Register(umad::Registration::default());
    let message =
        umad::Message { bytes: seeds::requests()[2].to_bytes().into(), ..Default::default() };
    let mad = [&message.bytes[..], &[0; 232]].concat();
    let mut all = vec![
        vec![ask(Request::Status), Call::Prepare { node: None }, Call::OpenNode { node: None }],
        vec![
            Call::Prepare { node: None },
            Call::ReadSysfs { node: None, path: "/sys/class".into() },
        ],
        vec![Call::Inventory { node: None, has_queue_pairs: true }],
        vec![ask(Request::Fault("crash b".into())), ask(Request::CheckVerb(Verb::RegMr))],
        vec![
            Call::Resolve { path: 0, from: a.id, route, qpn, mtu: a.active_mtu },
            Call::IsSlow { owner: ClientId(0), is_new_stall: true },
        ],
        vec![Call::Connect(Peer::Adapter(ClientId(0))), Call::Decline(Peer::Fabric)],
        vec![
            Call::OpenUsage,
            Call::ReclaimUsage,
            ask(Request::FindNeighbor { port: a.id, gid: group }),
        ],
        vec![Call::OpenRelay, Call::Forward { to: ClientId(0), port: a.id, frame, run: None }],
        vec![Call::Connect(Peer::Fabric), stray(Headers::datagram(qpn, QKey(1), qpn), vec![1])],
        vec![
            ask(Request::AttachMulticast { device, group }),
            ask(Request::DetachMulticast { device, group }),
        ],
        vec![ask(Request::ResolveAddress { device, destination: [127, 0, 1, 2].into() })],
        vec![ask(Request::MadIfc { port: a.id, mad, modifiers: Default::default() })],
        vec![Call::Tell(Request::QueuePair(qpn, Some(summary))), ask(Request::Status)],
        vec![
            Call::Open(FileKind::RdmaCm),
            ask(Request::RdmaCm(file, create)),
            ask(Request::RdmaCm(file, listen)),
        ],
        vec![Call::Open(FileKind::Cm), ask(Request::Cm(file, ib_cm::Request::Create(device)))],
        vec![
            Call::Open(FileKind::Umad(a.id)),
            ask(Request::Umad(file, register)),
            ask(Request::Umad(file, umad::Request::Send(message))),
        ],
    ];
    let to_agent = Headers::datagram(Qpn::GSI, QKey::GSI, Qpn::GSI);
    all.extend(seeds::recorded_mads().into_iter().take(6).map(|mad| vec![stray(to_agent, mad)]));
    let target = Qpn::new(0x200);
    let mut send = [0; Headers::MAX_LEN];
    // An XRC SEND with the default P_Key, for the target and the first receive queue.
    (send[0], send[2], send[3], send[6], send[14]) = (0xa4, 0xff, 0xff, 2, 1);
    let mut shared: Vec<_> = xrc_target(a.id, route, target).map(Request::Xrc).map(ask).into();
    shared.push(stray(Headers::parse(&send).unwrap().0, vec![1]));
    all.push(shared);
    all
}

fn xrc_target(port: PortId, route: Route, target: Qpn) -> [xrc::Request; 5] {
    let global =
        route.global.map(|global| GlobalVector { dgid: global.dgid, ..Default::default() });
    let init = QpAttributes {
        pkey_index: Some(0),
        port: Some(1),
        access: Some(Access::REMOTE_WRITE),
        ..QpAttributes::to_state(QpState::Init)
    };
    let rtr = QpAttributes {
        address: Some(AddressVector { port: 1, dlid: route.dlid, global, ..Default::default() }),
        path_mtu: Some(Mtu::B256),
        dest_qpn: Some(Qpn::new(0x100)),
        rq_psn: Some(Psn::new(0)),
        max_dest_rd_atomic: Some(1),
        min_rnr_timer: Some(1),
        ..QpAttributes::to_state(QpState::Rtr)
    };
    [
        xrc::Request::OpenDomain {
            device: port.device,
            file: None,
            create: true,
            exclusive: false,
        },
        xrc::Request::CreateTarget(XrcDomainId(1)),
        xrc::Request::Modify(target, init.into()),
        xrc::Request::Modify(target, rtr.into()),
        xrc::Request::Query(target),
    ]
}
