//! Carries out fault rules, which may reach into every part of the fabric.

use softib_core::device::{DeviceId, NodeId};
use softib_core::id::ClientId;
use softib_core::site::{Role, SiteId};
use softib_core::verb::Verb;

use super::agenda::Scheduled;
use super::{Answer, Fabric, Notice, Output, Reply, places};
use crate::fault::{self, Action, Call, CallEffect, CallVerdict, Places, Rule};

impl Fabric {
    pub(super) fn add_rule(&mut self, text: &str) -> Result<(), fault::Error> {
        let rule: Rule = text.parse()?;
        let places = places::find(&self.subnet, &rule)?;
        if rule.at.is_zero() {
            if rule.action == Action::Heal {
                self.agenda.cancel_rules();
            }
            self.apply_rule(rule, places);
        } else {
            self.agenda.add(self.now + rule.at, Scheduled::Rule(rule, places));
        }
        Ok(())
    }

    pub(super) fn apply_rule(&mut self, rule: Rule, places: Places) {
        if !matches!(rule.action, Action::After { .. }) {
            self.outbox.record(
                self.now,
                None,
                None,
                fault::Event::Applied { rule: rule.text.clone() },
            );
        }
        match &rule.action {
            Action::SetLink { place, toward, up } => {
                for port in places::cables(&self.subnet, &places, place, toward.as_ref()) {
                    if *up {
                        self.faults.plug_in(self.now, port, &mut self.subnet);
                    } else {
                        self.faults.unplug(self.now, port, &mut self.subnet);
                    }
                }
            }
            Action::Throttle { place, toward, to } => {
                for port in places::cables(&self.subnet, &places, place, toward.as_ref()) {
                    for end in [port].into_iter().chain(self.subnet.peer(port)) {
                        self.links.settings.throttle(end, *to, &rule.text);
                    }
                }
                self.reroute_links();
            }
            Action::Crash(place) => {
                for node in places::nodes_at(&self.subnet, &places[place]) {
                    self.crash(node);
                }
            }
            Action::SetDevice { place, present } => {
                for device in places::devices_at(&places[place]) {
                    self.set_present(device, *present);
                }
            }
            Action::FailSrqs { node } => {
                let nodes = node.as_ref().map(|node| places::nodes_at(&self.subnet, &places[node]));
                for (id, client) in self.hosts.all_clients_mut() {
                    if nodes.as_ref().is_none_or(|nodes| nodes.contains(&client.node)) {
                        self.outbox.notify(id, Notice::FailSrqs);
                    }
                }
            }
            Action::Heal => {
                self.faults.injector.clear();
                for packet in self.agenda.take_in_flight() {
                    self.deliver(packet);
                }
                self.faults.plug_in_all(self.now, &mut self.subnet);
                for device in self.subnet.removed_devices().collect::<Vec<_>>() {
                    self.set_present(device, true);
                }
                self.links.settings.lift_throttles();
                self.reroute_links();
            }
            Action::Packets { .. }
            | Action::DelayCompletions { .. }
            | Action::Calls { .. }
            | Action::Trace
            | Action::After { .. }
            | Action::Partition(..) => self.faults.injector.add(rule, places),
        }
        self.announce_rules();
    }

    /// Adapters hear of a new device before any list shows it, and of a lost one before rdma_cm's events.
    fn set_present(&mut self, device: DeviceId, present: bool) {
        self.subnet.set_present(self.now, device, present);
        let Some(node) = self.subnet.node_of(device) else { return };
        if present {
            self.notify_of_device(node, &self.subnet.device(device));
        } else {
            self.announce_device(device);
            self.with_cm(node, |cm, now, _| cm.remove_device(now, device));
        }
    }

    /// The node comes back at once, remembering nothing.
    fn crash(&mut self, node: NodeId) {
        self.outbox.push(Output::Crashed(node));
        for client in self.hosts.clients_on(node).map(|(client, _)| client).collect::<Vec<_>>() {
            self.links.silence(client);
            self.forget_client(client);
            self.outbox.push(Output::Kill { client });
        }
        self.connections.crash(self.now, node, &mut self.subnet);
        self.files.crash(self.now, node, &mut self.subnet);
        self.xrc.crash(node);
        self.hosts.reset(node);
    }

    fn announce_rules(&mut self) {
        self.epoch += 1;
        for (id, client) in self.hosts.all_clients_mut() {
            self.faults.announce(id, client, &self.subnet, &mut self.outbox);
        }
    }

    pub(super) fn check_verb(
        &mut self,
        client: ClientId,
        node: NodeId,
        verb: Verb,
        site: SiteId,
    ) -> Answer {
        let site = self.callers.get(client).and_then(|it| it.site((Role::Called, site)));
        let port = places::first_port(&self.subnet, node);
        let verdict = self.faults.injector.judge_call(&Call { verb, client, port, site });
        self.record_hits(Some(node), Some(client));
        match verdict {
            CallVerdict::Exempt => return Ok(Reply::Exempt),
            CallVerdict::Spared => {}
            CallVerdict::Struck(CallEffect::Fail(errno)) => return Err(errno),
            CallVerdict::Struck(CallEffect::Kill) => {
                self.forget_client(client);
                self.outbox.push(Output::Kill { client });
            }
            CallVerdict::Struck(CallEffect::Unplug) => {
                let ports = self.subnet.ports_of(node).to_vec();
                for &port in &ports {
                    self.faults.unplug(self.now, port, &mut self.subnet);
                }
                self.faults.injector.cut_loopback(ports.into_iter().collect());
                self.announce_rules();
            }
        }
        Ok(Reply::Done)
    }

    pub(super) fn record_hits(&mut self, node: Option<NodeId>, client: Option<ClientId>) {
        if self.faults.record_hits(self.now, node, client, &mut self.outbox) {
            self.retire_spent_rules();
        }
    }

    pub(super) fn retire_spent_rules(&mut self) {
        while let Some((rule, places)) = self.faults.injector.take_due() {
            self.apply_rule(rule, places);
        }
        if self.faults.injector.retire_spent(self.now) {
            self.announce_rules();
        }
    }
}
