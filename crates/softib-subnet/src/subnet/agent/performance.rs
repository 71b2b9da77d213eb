//! The performance management agent (IBTA 16.1).

use softib_core::device::PortId;
use softib_core::time::Duration;
use softib_wire::mad::performance::{
    self, ALL_PORTS, DATA_OFFSET, PortCounters, PortCountersExtended,
};
use softib_wire::mad::{Attribute, ClassPortInfo, Status};

use super::is_set;
use crate::subnet::Counters;
use crate::subnet::network::Network;
use crate::umad::Datagram;

const ALL_PORT_SELECT: u16 = 1 << 8;
const EXTENDED_WIDTH: u16 = 1 << 9;
const TRANSMIT_WAIT: u16 = 1 << 12;
const BYTES_PER_WORD: u64 = 4;

impl Network {
    pub fn answer_performance(&mut self, at: PortId, request: &Datagram) -> Datagram {
        let mut data = request.with_bytes(vec![0; DATA_OFFSET]);
        let outcome = self.exchange_counters(at, request, &mut data);
        let mut response = self.response(at, request, outcome.err().unwrap_or(Status::OK));
        response.bytes.splice(DATA_OFFSET.., data.bytes.drain(DATA_OFFSET..));
        response
    }

    fn exchange_counters(
        &mut self,
        at: PortId,
        request: &Datagram,
        response: &mut Datagram,
    ) -> Result<(), Status> {
        let header = request.header();
        let is_set = is_set(&header, performance::CLASS_VERSION)?;
        // Both attributes start with these fields.
        let PortCounters { port_select, counter_select, .. } = request.get(DATA_OFFSET);
        let cleared = if is_set { counter_select } else { 0 };
        match header.attribute {
            ClassPortInfo::ID if !is_set => {
                let capability_mask = ALL_PORT_SELECT | EXTENDED_WIDTH | TRANSMIT_WAIT;
                let info = ClassPortInfo {
                    base_version: 1,
                    class_version: performance::CLASS_VERSION,
                    ..ClassPortInfo::default()
                };
                response.put(
                    DATA_OFFSET,
                    &ClassPortInfo { capability_mask, response_time: 18, ..info },
                );
            }
            PortCounters::ID => {
                let PortCounters { counter_select2, .. } = request.get(DATA_OFFSET);
                let sum = self.sum_counters(at, port_select, |counters| {
                    clear_narrow(counters, cleared);
                    if is_set && counter_select2 & 1 != 0 {
                        counters.transmit_wait = Duration::ZERO;
                    }
                })?;
                response.put(
                    DATA_OFFSET,
                    &PortCounters { port_select, counter_select, ..narrow(&sum) },
                );
            }
            PortCountersExtended::ID => {
                let sum = self
                    .sum_counters(at, port_select, |counters| clear_traffic(counters, cleared))?;
                response.put(
                    DATA_OFFSET,
                    &PortCountersExtended { port_select, counter_select, ..extended(&sum) },
                );
            }
            _ => return Err(Status::BAD_ATTRIBUTE),
        }
        Ok(())
    }

    fn sum_counters(
        &mut self,
        at: PortId,
        port_select: u8,
        clear: impl Fn(&mut Counters),
    ) -> Result<Counters, Status> {
        let ports = match port_select {
            ALL_PORTS => self.ports(at.device).collect(),
            number => vec![self.selected_port(at, number.into())?],
        };
        let mut sum = Counters::default();
        for port in ports {
            clear(&mut self[port].counters);
            sum.add(&self[port].counters);
        }
        Ok(sum)
    }
}

/// Clears the counters whose bits are set in the `counter_select` of PortCountersExtended.
fn clear_traffic(Counters { transmitted: sent, received, .. }: &mut Counters, select: u16) {
    let in_order_of_bits = [
        &mut sent.bytes,
        &mut received.bytes,
        &mut sent.packets,
        &mut received.packets,
        &mut sent.unicast_packets,
        &mut received.unicast_packets,
        &mut sent.multicast_packets,
        &mut received.multicast_packets,
    ];
    for (bit, counter) in in_order_of_bits.into_iter().enumerate() {
        if select >> bit & 1 != 0 {
            *counter = 0;
        }
    }
}

/// The top four bits of PortCounters' `counter_select` are the first four of the extended one.
fn clear_narrow(counters: &mut Counters, select: u16) {
    let errors = [
        (2, &mut counters.link_downed),
        (5, &mut counters.switch_relay_errors),
        (6, &mut counters.transmit_discards),
    ];
    for (bit, counter) in errors {
        if select >> bit & 1 != 0 {
            *counter = 0;
        }
    }
    clear_traffic(counters, select >> 12);
}

fn narrow(counters: &Counters) -> PortCounters {
    let wide = extended(counters);
    let stopped = |count: u64| count.try_into().unwrap_or(u32::MAX);
    PortCounters {
        link_downed: counters.link_downed.try_into().unwrap_or(u8::MAX),
        receive_switch_relay_errors: counters.switch_relay_errors.try_into().unwrap_or(u16::MAX),
        transmit_discards: counters.transmit_discards.try_into().unwrap_or(u16::MAX),
        transmit_data: stopped(wide.transmit_data),
        receive_data: stopped(wide.receive_data),
        transmit_packets: stopped(wide.transmit_packets),
        receive_packets: stopped(wide.receive_packets),
        transmit_wait: counters.transmit_wait.as_micros().try_into().unwrap_or(u32::MAX),
        ..PortCounters::default()
    }
}

fn extended(Counters { transmitted, received, .. }: &Counters) -> PortCountersExtended {
    PortCountersExtended {
        transmit_data: transmitted.bytes / BYTES_PER_WORD,
        receive_data: received.bytes / BYTES_PER_WORD,
        transmit_packets: transmitted.packets,
        receive_packets: received.packets,
        unicast_transmit_packets: transmitted.unicast_packets,
        unicast_receive_packets: received.unicast_packets,
        multicast_transmit_packets: transmitted.multicast_packets,
        multicast_receive_packets: received.multicast_packets,
        ..PortCountersExtended::default()
    }
}
