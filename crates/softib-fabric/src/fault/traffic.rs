//! The kinds of packet that a rule can name.

use serde::{Deserialize, Serialize};
use softib_core::route::Frame;
use softib_wire::packet::{Headers, Message, Service, Syndrome};
use softib_wire::{Qpn, mad};

/// In the order of their attribute IDs.
const CM_MESSAGES: [&str; 11] =
    ["req", "mra", "rej", "rep", "rtu", "dreq", "drep", "sidr_req", "sidr_rep", "lap", "apr"];
const FIRST_CM_ATTRIBUTE: u16 = 0x10;
const SERVICES: [(&str, Service); 4] =
    [("rc", Service::Rc), ("uc", Service::Uc), ("ud", Service::Ud), ("xrc", Service::Xrc)];
const OPERATIONS: [(&str, Operation); 7] = [
    ("send", Operation::Send),
    ("write", Operation::Write),
    ("read", Operation::Read),
    ("read_response", Operation::ReadResponse),
    ("atomic", Operation::Atomic),
    ("ack", Operation::Ack),
    ("nak", Operation::Nak),
];

/// Which packets a rule is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Traffic {
    kind: Kind,
    pub opcode: Option<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Any,
    Data(Option<Service>, Option<Operation>),
    Mad,
    SubnetManagement,
    Administration,
    Cm(Option<&'static str>),
}

/// Which of the packets between programs' queue pairs a rule is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataTraffic {
    service: Option<u8>,
    operation: Option<Operation>,
    opcode: Option<u8>,
}

impl DataTraffic {
    pub fn matches(&self, headers: &Headers) -> bool {
        let opcode = headers.bth.opcode;
        self.service.is_none_or(|wanted| opcode.service().is_some_and(|it| it as u8 == wanted))
            && self.operation.is_none_or(|wanted| operation(headers) == Some(wanted))
            && self.opcode.is_none_or(|wanted| wanted == opcode.0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Operation {
    Send,
    Write,
    Read,
    ReadResponse,
    Atomic,
    Ack,
    Nak,
}

impl Traffic {
    pub fn named(name: &str) -> Option<Self> {
        kinds().find(|(known, _)| known == name).map(|(_, kind)| Self { kind, opcode: None })
    }

    pub fn names() -> Vec<String> {
        kinds().map(|(name, _)| name).collect()
    }

    /// Whether it can match a packet between two programs' queue pairs.
    pub fn includes_data(&self) -> bool {
        matches!(self.kind, Kind::Any | Kind::Data(..))
    }

    /// The same, for those who see only such packets.
    pub fn of_data(&self) -> Option<DataTraffic> {
        let (service, operation) = match self.kind {
            Kind::Any => (None, None),
            Kind::Data(service, operation) => (service, operation),
            _ => return None,
        };
        let service = service.map(|service| service as u8);
        Some(DataTraffic { service, operation, opcode: self.opcode })
    }

    pub fn matches(&self, frame: &Frame) -> bool {
        let bth = &frame.headers.bth;
        let is_kind = match self.kind {
            Kind::Any => true,
            Kind::Data(..) => {
                !is_mad(frame) && self.of_data().is_some_and(|data| data.matches(&frame.headers))
            }
            Kind::Mad => is_mad(frame),
            Kind::SubnetManagement => bth.dest_qp == Qpn::SMI,
            Kind::Administration => {
                mad_header(frame).is_some_and(|mad| mad.class == mad::Class::SUBNET_ADMINISTRATION)
            }
            Kind::Cm(wanted) => {
                cm_message(frame).is_some_and(|name| wanted.is_none_or(|wanted| wanted == name))
            }
        };
        is_kind && self.opcode.is_none_or(|opcode| opcode == bth.opcode.0)
    }
}

fn kinds() -> impl Iterator<Item = (String, Kind)> {
    let broad = [
        ("any", Kind::Any),
        ("data", Kind::Data(None, None)),
        ("mad", Kind::Mad),
        ("sm", Kind::SubnetManagement),
        ("sa", Kind::Administration),
        ("cm", Kind::Cm(None)),
    ];
    let services = SERVICES.map(|(name, service)| (name, Kind::Data(Some(service), None)));
    let operations = OPERATIONS.map(|(name, operation)| (name, Kind::Data(None, Some(operation))));
    let messages = CM_MESSAGES.map(|name| (format!("cm.{name}"), Kind::Cm(Some(name))));
    let both = SERVICES.into_iter().flat_map(|(prefix, service)| {
        let known = match service {
            Service::Ud => 1,
            Service::Uc => 2,
            _ => OPERATIONS.len(),
        };
        OPERATIONS[..known].iter().map(move |&(name, operation)| {
            (format!("{prefix}.{name}"), Kind::Data(Some(service), Some(operation)))
        })
    });
    let plain = broad.into_iter().chain(services).chain(operations);
    plain.map(|(name, kind)| (name.to_owned(), kind)).chain(messages).chain(both)
}

pub(super) fn is_mad(frame: &Frame) -> bool {
    frame.headers.bth.dest_qp <= Qpn::GSI
}

/// What `after=` counts on a rule that cuts a path. How many acknowledgements a transfer takes is up to timing.
pub(super) fn is_counted(frame: &Frame) -> bool {
    !is_mad(frame)
        && !matches!(operation(&frame.headers), None | Some(Operation::Ack | Operation::Nak))
}

fn mad_header(frame: &Frame) -> Option<mad::Header> {
    mad::Header::parse(&frame.payload).ok().filter(|_| is_mad(frame))
}

pub(super) fn cm_message(frame: &Frame) -> Option<&'static str> {
    let mad = mad_header(frame).filter(|mad| mad.class == mad::Class::COMMUNICATION)?;
    CM_MESSAGES.get(usize::from(mad.attribute.checked_sub(FIRST_CM_ATTRIBUTE)?)).copied()
}

fn operation(headers: &Headers) -> Option<Operation> {
    let is_nak = headers.aeth.is_some_and(|aeth| !matches!(aeth.syndrome, Syndrome::Ack { .. }));
    Some(match headers.bth.opcode.operation()?.message() {
        Message::Send => Operation::Send,
        Message::Write | Message::AtomicWrite => Operation::Write,
        Message::ReadRequest => Operation::Read,
        Message::ReadResponse => Operation::ReadResponse,
        Message::CompareSwap | Message::FetchAdd => Operation::Atomic,
        Message::Acknowledge if is_nak => Operation::Nak,
        Message::Acknowledge | Message::AtomicAcknowledge => Operation::Ack,
        _ => return None,
    })
}

/// What people call the packet: `CM REQ`, `RC SEND Only`.
pub(super) fn name_of(frame: &Frame) -> String {
    match (cm_message(frame), mad_header(frame)) {
        (Some(message), _) => format!("CM {}", message.to_uppercase()),
        (None, Some(mad)) => format!("{} {} MAD", mad.class, mad.method),
        (None, None) => frame.headers.bth.opcode.to_string(),
    }
}
