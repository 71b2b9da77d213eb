//! The agents that every adapter and switch has, for subnet management and for performance.

mod attributes;
mod mellanox;
mod performance;
mod port_info;
mod smp;
mod traps;

pub(super) use attributes::positions;
pub(super) use smp::{ARBITRATION_BLOCKS, KeyCheck};
use softib_core::device::PortId;
use softib_wire::mad::{Class, Header, Method, Status};
pub(super) use traps::Traps;

use super::Event;
use super::network::Network;
use crate::umad::Datagram;

impl Network {
    /// The response to `request` with its status and addresses set. It starts as a copy of the request.
    pub fn response(&mut self, at: PortId, request: &Datagram, status: Status) -> Datagram {
        let header = request.header();
        let mut response = request.turned_back(softib_wire::mad::LEN);
        let direction = if header.class == Class::SUBNET_DIRECTED {
            softib_wire::mad::smp::RETURNING
        } else {
            0
        };
        let header = Header { base_version: Header::BASE_VERSION, ..header };
        response.set_header(&header.response(Status(status.0 | direction)));
        let keys = &self[self.end_port(at)].pkeys;
        response.pkey = softib_core::device::admitting_key(keys, request.pkey)
            .map_or(request.pkey, |index| keys[index]);
        if status != Status::OK {
            self.report_refusal(at, &header, status);
        }
        response
    }

    pub fn report_refusal(
        &mut self,
        at: PortId,
        &Header { class, method, attribute, .. }: &Header,
        status: Status,
    ) {
        self.report(
            at,
            Event::MadRefused { port: self.port_name(at), class, method, attribute, status },
        );
    }
}

/// Whether a request to an agent writes, if it is one that agents know.
fn is_set(header: &Header, class_version: u8) -> Result<bool, Status> {
    if (header.base_version, header.class_version) != (Header::BASE_VERSION, class_version) {
        return Err(Status::BAD_VERSION);
    }
    match header.method {
        Method::GET => Ok(false),
        Method::SET => Ok(true),
        _ => Err(Status::BAD_METHOD),
    }
}
