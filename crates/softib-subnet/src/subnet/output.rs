//! What the subnet puts out.

use softib_core::device::{DeviceId, NodeId, PortId};
use softib_core::id::FileId;
use softib_core::route::Frame;
use softib_wire::Gid;

use super::{Answer, Event, QueryId};
use crate::umad;

#[derive(Debug, Clone, PartialEq)]
pub enum Output {
    /// A management datagram to pass to [`super::Subnet::carry`].
    Transmit(PortId, Frame),
    /// The adapter's snapshot changed.
    Device(DeviceId),
    /// [`super::Subnet::forward`] may now answer differently.
    Forwarding,
    /// The port on a real network has begun or ceased to listen to a multicast group.
    Membership {
        group: Gid,
        is_member: bool,
    },
    /// For the program that reads this `umad` file.
    UmadRecord(FileId, umad::UmadRecord),
    Answer {
        node: NodeId,
        query: QueryId,
        answer: Answer,
    },
    /// It happened at that node, or at a switch.
    Event(Option<NodeId>, Event),
}
