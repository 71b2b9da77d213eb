//! The subnet management agent (IBTA 14.2).

use softib_core::device::PortId;
use softib_core::time::{Duration, Instant};
use softib_wire::mad::smp::{
    self, GuidInfo, Keys, LinearForwardingTable, MulticastForwardingTable, NodeDescription,
    NodeInfo, PKeyTable, PortInfo, SlToVlTable, SwitchInfo, VlArbitrationTable,
};
use softib_wire::mad::{Attribute, Layout, Method, Status};

use super::{is_set, mellanox, positions};
use crate::subnet::Event;
use crate::subnet::network::{Network, Switch};
use crate::umad::Datagram;

/// The first blocks of the low-priority and the high-priority table, which is all that a port has.
pub const ARBITRATION_BLOCKS: [u8; 2] = [1, 3];

/// The byte of PortInfo that came with XDR. [`PortInfo`] has it as reserved.
const EXTENDED_SPEEDS_2_OFFSET: usize = 56;

/// What a request's M_Key entitles it to (IBTA 14.2.4).
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyCheck {
    Passed,
    /// It may read everything but the key.
    KeyHidden,
    Failed,
}

/// A request's attribute, which becomes the response's.
struct Exchange {
    data: [u8; 64],
    is_set: bool,
}

impl Exchange {
    /// The attribute, if the request writes it.
    fn written<T: Layout>(&self) -> Option<T> {
        T::parse(&self.data, 0).ok().filter(|_| self.is_set)
    }

    fn answer(&mut self, value: &impl Layout) -> Result<(), Status> {
        self.data.fill(0);
        value.emit(&mut self.data, 0).map_err(|_| Status::BAD_ATTRIBUTE)
    }
}

impl Network {
    /// Checks the request's M_Key, and counts a violation.
    pub fn check_m_key(&mut self, now: Instant, at: PortId, request: &Datagram) -> KeyCheck {
        let (port, sent) = (self.end_port(at), request.get::<Keys>(smp::KEYS_OFFSET).m_key);
        let entry = &mut self[port];
        // When the lease runs out, the manager is taken for dead and the next may read the key.
        if entry.m_key_lease_end.take_if(|end| *end <= now).is_some() {
            entry.info.m_key_protect_bits = 0;
        }
        if entry.info.m_key == 0 || entry.info.m_key == sent {
            entry.m_key_lease_end = None;
            return KeyCheck::Passed;
        }
        match (request.header().method, entry.info.m_key_protect_bits) {
            (Method::GET, 0) => return KeyCheck::Passed,
            (Method::GET, 1) => return KeyCheck::KeyHidden,
            _ => {}
        }
        entry.info.m_key_violations = entry.info.m_key_violations.saturating_add(1);
        if entry.info.m_key_lease_period != 0 {
            entry
                .m_key_lease_end
                .get_or_insert(now + Duration::from_secs(entry.info.m_key_lease_period.into()));
        }
        self.report(at, Event::BadManagementKey { port: self.port_name(port), sent });
        KeyCheck::Failed
    }

    /// Carries out a request that came in by the port `at`.
    pub fn answer_smp(&mut self, at: PortId, request: &Datagram, key: KeyCheck) -> Datagram {
        let header = request.header();
        let mut exchange = Exchange { data: [0; 64], is_set: false };
        exchange.data.copy_from_slice(&request.bytes[smp::DATA_OFFSET..smp::INITIAL_PATH_OFFSET]);
        let outcome = is_set(&header, smp::CLASS_VERSION).and_then(|is_set| {
            exchange.is_set = is_set;
            match header.attribute {
                NodeDescription::ID if !is_set => {
                    exchange.answer(&self.node_description(at.device))
                }
                NodeInfo::ID if !is_set => exchange.answer(&self.node_info(at)),
                PortInfo::ID => self.exchange_port_info(at, header.modifier, key, &mut exchange),
                mellanox::EXTENDED_PORT_INFO => {
                    let port = self.selected_port(at, header.modifier)?;
                    mellanox::exchange_port_info(&mut self[port], is_set, &mut exchange.data);
                    Ok(())
                }
                SwitchInfo::ID | LinearForwardingTable::ID | MulticastForwardingTable::ID => {
                    self.forwarding_changed |= is_set;
                    let last_port = self[at.device].last_port();
                    let switch = self[at.device].switch.as_mut().ok_or(Status::BAD_ATTRIBUTE)?;
                    switch.exchange(header.attribute, header.modifier, last_port, &mut exchange)
                }
                attribute => {
                    self.exchange_port_table(at, attribute, header.modifier, &mut exchange)
                }
            }
        });
        let mut response = self.response(at, request, outcome.err().unwrap_or(Status::OK));
        response.bytes[smp::DATA_OFFSET..smp::INITIAL_PATH_OFFSET].copy_from_slice(&exchange.data);
        response
    }

    /// The port that a modifier names. On an adapter, zero names the port that the request came in by.
    pub(super) fn selected_port(&self, at: PortId, number: u32) -> Result<PortId, Status> {
        let port = PortId { number: number.try_into().map_err(|_| Status::BAD_VALUE)?, ..at };
        match self.get(port) {
            Some(_) => Ok(port),
            None if number == 0 => Ok(at),
            None => Err(Status::BAD_VALUE),
        }
    }

    fn exchange_port_info(
        &mut self,
        at: PortId,
        modifier: u32,
        key: KeyCheck,
        exchange: &mut Exchange,
    ) -> Result<(), Status> {
        // The top bit only says that the manager knows of extended speeds.
        let port = self.selected_port(at, modifier << 1 >> 1)?;
        if self[port].is_roce() {
            return Err(Status::BAD_VALUE);
        }
        let outcome = exchange.written().map_or(Ok(()), |new| self.set_port_info(port, &new));
        let info = self.port_info(port, at.number);
        exchange.answer(&PortInfo {
            m_key: if key == KeyCheck::Passed { info.m_key } else { 0 },
            ..info
        })?;
        exchange.data[EXTENDED_SPEEDS_2_OFFSET] = self.extended_speeds_2(port);
        outcome
    }

    fn exchange_port_table(
        &mut self,
        at: PortId,
        attribute: u16,
        modifier: u32,
        exchange: &mut Exchange,
    ) -> Result<(), Status> {
        let (end_port, is_switch) = (self.end_port(at), self.is_switch(at.device));
        let [_, block, input, output] = modifier.to_be_bytes();
        match attribute {
            GuidInfo::ID if modifier == 0 => {
                if let Some(info) = exchange.written() {
                    self.set_guid_info(end_port, &info);
                }
                exchange.answer(&self.guid_info(end_port))
            }
            // A switch names a port in the upper half, but only its port 0 has keys.
            PKeyTable::ID if modifier == 0 || !is_switch && modifier as u16 == 0 => {
                if let Some(table) = exchange.written() {
                    self.set_pkey_table(end_port, &table);
                }
                exchange.answer(&self.pkey_table(end_port))
            }
            SlToVlTable::ID => {
                let (input, output) = match is_switch {
                    true => (
                        self.selected_port(at, input.into())?.number,
                        self.selected_port(at, output.into())?,
                    ),
                    false => (0, at),
                };
                if let Some(table) = exchange.written() {
                    self[output].lane_maps.insert(input, table);
                }
                exchange.answer(&self.lane_map(input, output))
            }
            VlArbitrationTable::ID if ARBITRATION_BLOCKS.contains(&block) => {
                let port = if is_switch { self.selected_port(at, output.into())? } else { at };
                if let Some(table) = exchange.written() {
                    self[port].arbitration.insert(block, table);
                }
                exchange.answer(&self.arbitration(port, block))
            }
            GuidInfo::ID | PKeyTable::ID | VlArbitrationTable::ID => Err(Status::BAD_VALUE),
            _ => Err(Status::BAD_ATTRIBUTE),
        }
    }
}

impl Switch {
    fn exchange(
        &mut self,
        attribute: u16,
        modifier: u32,
        last_port: u8,
        exchange: &mut Exchange,
    ) -> Result<(), Status> {
        let (position, multicast_block) = ((modifier >> 28) as u8, modifier as u16 & 0x1ff);
        match attribute {
            SwitchInfo::ID => {
                let new = exchange.written::<SwitchInfo>();
                if new.is_some_and(|new| new.linear_fdb_top.0 >= self.info.linear_fdb_cap) {
                    return Err(Status::BAD_VALUE);
                }
                if let Some(new) = new {
                    self.set_info(&new);
                }
                exchange.answer(&self.info)
            }
            LinearForwardingTable::ID if self.has_linear_block(modifier) => {
                if let Some(table) = exchange.written() {
                    self.set_linear_block(modifier as u16, &table);
                }
                exchange.answer(&self.linear_block(modifier as u16))
            }
            MulticastForwardingTable::ID
                if self.has_multicast_block(multicast_block)
                    && positions(last_port).contains(&position) =>
            {
                if let Some(table) = exchange.written() {
                    self.set_multicast_block(multicast_block, position, &table);
                }
                exchange.answer(&self.multicast_block(multicast_block, position))
            }
            _ => Err(Status::BAD_VALUE),
        }
    }
}
