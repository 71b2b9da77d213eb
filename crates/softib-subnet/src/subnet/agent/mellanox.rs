//! The vendor attributes that OpenSM and the diagnostics ask of devices with Mellanox's IDs.

use softib_core::device::PortId;
use softib_core::rate::Speed;
use softib_wire::mad::{Attribute, Class, ClassPortInfo, Header, Status};

use super::is_set;
use crate::subnet::network::Network;
use crate::subnet::port::PortEntry;
use crate::umad::Datagram;

const VENDOR_ID: u32 = 0x2c9;

/// An attribute of subnet management. It is the only place where FDR10 shows.
pub const EXTENDED_PORT_INFO: u16 = 0xff90;
/// Its bytes that hold masks of speeds, in which FDR10 is the only bit.
const SUPPORTED: usize = 7;
const ENABLED: usize = 11;
const ACTIVE: usize = 15;

/// The class that `vendstat` asks.
const CLASS: Class = Class(0x0a);
const CLASS_VERSION: u8 = 1;
const GENERAL_INFO: u16 = 0x17;
const DEVICE_ID_OFFSET: usize = Header::LEN + 10;

/// Takes what `data` writes, and puts the answer there. A new speed holds when the link next trains.
pub fn exchange_port_info(port: &mut PortEntry, is_set: bool, data: &mut [u8; 64]) {
    let is_supported = port.spec.rate.speed >= Speed::Fdr10;
    if is_set {
        port.is_fdr10_enabled = is_supported && data[ENABLED] & 1 != 0;
    }
    data.fill(0);
    data[SUPPORTED] = is_supported.into();
    data[ENABLED] = port.is_fdr10_enabled.into();
    data[ACTIVE] = (port.rate.speed == Speed::Fdr10).into();
}

impl Network {
    /// Tells the device's ID. A topology says nothing of its firmware, so those fields are zero.
    pub fn answer_vendor_class(&mut self, at: PortId, request: &Datagram) -> Option<Datagram> {
        let (header, identity) = (request.header(), &self[at.device].identity);
        let is_known = (header.class, identity.vendor_id) == (CLASS, VENDOR_ID)
            && [ClassPortInfo::ID, GENERAL_INFO].contains(&header.attribute)
            && is_set(&header, CLASS_VERSION) == Ok(false);
        let part_id = is_known.then_some(identity.part_id)?;
        let mut response = self.response(at, request, Status::OK);
        response.bytes[Header::LEN..].fill(0);
        if header.attribute == GENERAL_INFO {
            response.bytes[DEVICE_ID_OFFSET..][..2].copy_from_slice(&part_id.to_be_bytes());
        } else {
            let (base_version, class_version) = (Header::BASE_VERSION, CLASS_VERSION);
            let info = ClassPortInfo { base_version, class_version, ..ClassPortInfo::default() };
            response.put(Header::LEN, &info);
        }
        Some(response)
    }
}
