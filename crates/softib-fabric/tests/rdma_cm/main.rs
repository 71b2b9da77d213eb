//! rdma_cm as programs see it, through a whole fabric.

mod addresses;
mod channels;
mod connecting;
mod ports;
mod prefetches;
mod promises;
mod replay;

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

use softib_cm::rdma_cm::*;
use softib_core::device::{LinkLayer, NodeId};
use softib_core::errno::Errno;
use softib_core::id::{ClientId, FileId};
use softib_core::route::Frame;
use softib_core::time::Instant;
use softib_fabric::fabric::{self, Fabric, FileKind, FileRecord, Options};
use softib_subnet::topology::Topology;
use softib_transport::{QpAttributes, QpState};
use softib_wire::Qpn;
use softib_wire::cm::PortSpace;

const SERVER: &str = "127.0.1.1:7000";
const LOOPBACK: &str = "127.0.0.1:7000";
const TCP: PortSpace = PortSpace::TCP;
const UDP: PortSpace = PortSpace::UDP;

fn at(address: &str) -> Address {
    address.parse::<SocketAddr>().unwrap().into()
}

fn bind(id: Handle, address: Address) -> Request {
    Request::Bind { id, address, is_privileged: false }
}

fn resolve_address(id: Handle, source: Option<Address>, destination: Address) -> Request {
    Request::ResolveAddress { id, source, destination, timeout_ms: 2000, is_privileged: false }
}

fn with_qpn(qpn: u32) -> Parameters {
    Parameters { qpn: Qpn::new(qpn), ..Parameters::default() }
}

#[derive(Debug, Clone, Copy)]
struct Channel {
    client: ClientId,
    file: FileId,
}

struct Rig {
    fabric: Fabric,
    now: Instant,
    pipes: BTreeMap<FileId, VecDeque<FileRecord>>,
    /// How often prefetches were voided, and the files whose servers a request has waited for.
    outdated: u32,
    awaited: Vec<FileId>,
    complaints: Vec<String>,
    to_network: Vec<Frame>,
}

impl Rig {
    fn new(topology: &Topology) -> Self {
        Self::with_options(topology, Options::default())
    }

    fn with_options(topology: &Topology, options: Options) -> Self {
        let fabric = Fabric::new(topology, options).unwrap();
        Self {
            fabric,
            now: Instant(0),
            pipes: BTreeMap::new(),
            outdated: 0,
            awaited: Vec::new(),
            complaints: Vec::new(),
            to_network: Vec::new(),
        }
    }

    /// Two nodes with a channel each: the server's, then the client's.
    fn pair(link: LinkLayer) -> (Self, Channel, Channel) {
        let mut rig = Self::new(&Topology::star(&["server", "client"], link).unwrap());
        let (server, client) = (rig.open(0), rig.open(1));
        (rig, server, client)
    }

    /// Like a RoCE pair, but the server also has 10.0.0.1 and fe80::1, and the client fe80::2.
    fn with_many_addresses() -> (Self, Channel, Channel) {
        let text = br#"
            version = 1
            link_layer = "roce"
            [[node]]
            name = "server"
            device = [{ port = [{ addresses = ["127.0.1.1", "10.0.0.1", "fe80::1"] }] }]
            [[node]]
            name = "client"
            device = [{ port = [{ addresses = ["127.0.1.2", "fe80::2"] }] }]
        "#;
        let mut rig = Self::new(&Topology::parse("test", text).unwrap());
        let (server, client) = (rig.open(0), rig.open(1));
        (rig, server, client)
    }

    fn open(&mut self, node: u32) -> Channel {
        let client = self.fabric.attach(NodeId(node), "test".into());
        let file = FileId(client.0.into());
        let open = fabric::Request::Open { file, kind: FileKind::RdmaCm };
        self.fabric.handle_request(self.now, client, open).unwrap();
        Channel { client, file }
    }

    fn drain(&mut self) {
        while let Some(output) = self.fabric.poll_output() {
            match output {
                fabric::Output::Record { file, record, .. } => {
                    let pipe = self.pipes.entry(file).or_default();
                    if record != FileRecord::Fetch {
                        assert!(
                            pipe.len() < EventRecord::MAX_UNREAD
                                && !pipe.contains(&FileRecord::Fetch)
                        );
                    }
                    pipe.push_back(record);
                }
                fabric::Output::ClearPipe(file) => drop(self.pipes.remove(&file)),
                fabric::Output::Event(record) if record.event.is_failure() => {
                    self.complaints.push(record.to_string())
                }
                fabric::Output::Outdated(_) => self.outdated += 1,
                fabric::Output::Awaited { file, .. } => self.awaited.push(file),
                fabric::Output::Network { frame, .. } => self.to_network.push(frame),
                _ => {}
            }
        }
    }

    fn ask(&mut self, channel: Channel, request: Request) -> Result<Reply, Errno> {
        let answer = self.fabric.handle_request(
            self.now,
            channel.client,
            fabric::Request::RdmaCm(channel.file, request),
        );
        self.drain();
        let fabric::Reply::RdmaCm(reply) = answer? else { panic!("not rdma_cm's reply") };
        Ok(reply)
    }

    #[track_caller]
    fn tell(&mut self, channel: Channel, request: Request) -> Reply {
        let result = self.ask(channel, request);
        assert!(result.is_ok(), "{:?}", self.complaints);
        result.unwrap()
    }

    /// Lets the next timer run out.
    fn wait(&mut self) {
        self.now = self.fabric.poll_timeout().expect("a timer runs");
        self.fabric.handle_timeout(self.now);
        self.drain();
    }

    /// Reads the channel's pipe as a program does. If that holds anything, there must be an event.
    fn read(&mut self, channel: Channel) -> Option<EventRecord> {
        match self.pipes.get_mut(&channel.file)?.pop_front()? {
            FileRecord::CmEvent(record) => {
                self.tell(channel, Request::Acknowledge(record.serial));
                Some(*record)
            }
            _ => {
                self.tell(channel, Request::Refill);
                Some(self.read(channel).expect("a fetch brings an event"))
            }
        }
    }

    fn next(&mut self, channel: Channel) -> Option<Notification> {
        self.read(channel).map(|record| record.notification)
    }

    #[track_caller]
    fn expect(&mut self, channel: Channel, kind: EventType) -> Notification {
        let notification = self.next(channel);
        assert_eq!(
            notification.as_ref().map(|found| found.kind),
            Some(kind),
            "{:?}",
            self.complaints
        );
        notification.unwrap()
    }

    fn create(&mut self, channel: Channel, space: PortSpace) -> Handle {
        let Reply::Handle(id) = self.tell(channel, Request::Create { uid: 1, space, kind: None })
        else {
            panic!()
        };
        id
    }

    fn listen(
        &mut self,
        channel: Channel,
        space: PortSpace,
        address: Address,
        backlog: u32,
    ) -> Handle {
        let id = self.create(channel, space);
        self.tell(channel, bind(id, address));
        self.tell(channel, Request::Listen { id, backlog });
        id
    }

    fn resolve(
        &mut self,
        channel: Channel,
        space: PortSpace,
        source: Option<Address>,
        destination: Address,
    ) -> Handle {
        let id = self.create(channel, space);
        self.tell(channel, resolve_address(id, source, destination));
        self.expect(channel, EventType::AddressResolved);
        self.tell(channel, Request::ResolveRoute(id));
        self.expect(channel, EventType::RouteResolved);
        id
    }

    fn connect(&mut self, channel: Channel, space: PortSpace, to: &str, qpn: u32) -> Handle {
        let id = self.resolve(channel, space, None, at(to));
        self.tell(channel, Request::Connect(id, with_qpn(qpn)));
        id
    }

    fn attributes(&mut self, channel: Channel, id: Handle, state: QpState) -> QpAttributes {
        let Reply::QpAttributes(found) = self.tell(channel, Request::QpAttributes(id, state))
        else {
            panic!()
        };
        *found
    }

    fn describe(&mut self, channel: Channel, id: Handle) -> Description {
        let Reply::Description(found) = self.tell(channel, Request::Query(id)) else { panic!() };
        *found
    }

    #[track_caller]
    fn assert_said(&self, text: &str) {
        assert!(self.complaints.iter().any(|said| said.contains(text)), "{:?}", self.complaints);
    }
}
