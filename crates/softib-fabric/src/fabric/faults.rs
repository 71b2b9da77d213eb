//! The fault rules in force on this fabric's nodes and links.

use softib_core::device::{NodeId, PortId};
use softib_core::id::ClientId;
use softib_core::time::Instant;
use softib_subnet::subnet::Subnet;

use super::hosts::Client;
use super::message::Notice;
use super::options::Options;
use super::outbox::Outbox;
use super::places;
use crate::fault::{AdapterFaults, Injector, Ports};

pub(super) struct Faults {
    pub injector: Injector,
    /// The ports that rules have unplugged.
    unplugged: Ports,
    pub is_strict: bool,
    no_checks: bool,
    pub seed: u64,
    /// How many streams of random numbers senders have been given. The injector's own is number 0.
    pub loss_streams: u64,
}

impl Faults {
    pub fn new(&Options { seed, strict: is_strict, no_checks, .. }: &Options) -> Self {
        Self {
            injector: Injector::new(seed),
            unplugged: Ports::new(),
            is_strict,
            no_checks,
            seed,
            loss_streams: 0,
        }
    }

    pub fn unplug(&mut self, now: Instant, port: PortId, subnet: &mut Subnet) {
        if self.unplugged.insert(port) {
            subnet.set_link(now, port, false);
        }
    }

    /// A cable comes up by either of its ends, whichever was pulled.
    pub fn plug_in(&mut self, now: Instant, port: PortId, subnet: &mut Subnet) {
        for end in [port].into_iter().chain(subnet.peer(port)) {
            if self.unplugged.remove(&end) {
                subnet.set_link(now, end, true);
            }
        }
    }

    pub fn has_unplugged(&self) -> bool {
        !self.unplugged.is_empty()
    }

    pub fn plug_in_all(&mut self, now: Instant, subnet: &mut Subnet) {
        for port in self.unplugged.clone() {
            self.plug_in(now, port, subnet);
        }
    }

    /// Tells a client its share of the rules, if that has changed.
    pub fn announce(
        &self,
        id: ClientId,
        client: &mut Client,
        subnet: &Subnet,
        outbox: &mut Outbox,
    ) {
        let share = self.injector.adapter_faults(places::first_port(subnet, client.node));
        let faults = AdapterFaults { strict: self.is_strict, no_checks: self.no_checks, ..share };
        if client.faults != faults {
            client.faults = faults.clone();
            outbox.notify(id, Notice::Faults(faults));
        }
    }

    /// Records what the rules have just done, and says whether they did anything.
    pub fn record_hits(
        &mut self,
        now: Instant,
        node: Option<NodeId>,
        client: Option<ClientId>,
        outbox: &mut Outbox,
    ) -> bool {
        let mut has_hit = false;
        while let Some(event) = self.injector.poll_event() {
            outbox.record(now, node, client, event);
            has_hit = true;
        }
        has_hit
    }

    /// The rules in force, as they were written.
    pub fn describe(&self, subnet: &Subnet) -> Vec<String> {
        let down = self.unplugged.iter().map(|&port| format!("down {}", subnet.port_name(port)));
        let removed =
            subnet.removed_devices().map(|it| format!("remove {}", subnet.device_name(it)));
        self.injector.rules().map(|rule| rule.text.clone()).chain(down).chain(removed).collect()
    }
}
