//! Links going up and down.

use softib_core::device::{PortId, PortState};
use softib_core::rate::{Rate, Speed};
use softib_wire::Gid;

use super::Event;
use super::network::Network;
use super::port::{PortEntry, physical};

impl Network {
    /// Plugs in or pulls this end of the port's cable.
    pub fn set_plugged(&mut self, port: PortId, plugged: bool) {
        self[port].unplugged = !plugged;
        self.retrain(port);
    }

    /// Brings both ends of a link to the state that their cable and settings allow.
    pub fn retrain(&mut self, port: PortId) {
        if self.train(port) {
            self.link_changed(port);
        }
        if let Some(peer) = self[port].spec.peer
            && self.train(peer)
        {
            self.link_changed(peer);
        }
    }

    /// Takes a link down and lets it come up again, as a manager's reset does.
    pub fn bounce(&mut self, port: PortId) {
        let was_unplugged = self[port].unplugged;
        self.set_plugged(port, false);
        self.set_plugged(port, !was_unplugged);
    }

    /// Returns whether the port went up or down.
    pub(super) fn train(&mut self, port: PortId) -> bool {
        let is_willing = |port: PortId| {
            !self[port].unplugged
                && !self[port.device].is_removed
                && self[port].info.port_physical_state != physical::DISABLED
        };
        let entry = &self[port];
        let has_partner = entry.is_roce() || entry.spec.peer.is_some_and(is_willing);
        let up = port.number == 0 || has_partner && is_willing(port);
        if up == entry.is_up() {
            return false;
        }
        let (state, physical_state) = match entry.info.port_physical_state {
            _ if up && (entry.is_roce() || port.number == 0) => {
                (PortState::Active, physical::LINK_UP)
            }
            _ if up => (PortState::Init, physical::LINK_UP),
            physical::DISABLED => (PortState::Down, physical::DISABLED),
            _ => (PortState::Down, physical::POLLING),
        };
        if let Some(peer) = entry.spec.peer.filter(|_| up) {
            let rate = negotiate(entry, &self[peer]);
            self[port].set_rate(rate);
        }
        self[port].info.port_physical_state = physical_state;
        self.set_state(port, state);
        true
    }

    pub fn set_state(&mut self, port: PortId, state: PortState) {
        if self[port].state() != state {
            self[port].info.port_state = state as u8;
            self.forwarding_changed = true;
            self.mark_changed(port);
        }
    }

    fn link_changed(&mut self, port: PortId) {
        let entry = &mut self[port];
        let up = entry.is_up();
        entry.counters.link_downed = entry.counters.link_downed.saturating_add((!up).into());
        if let Some(ethernet) =
            entry.spec.ethernet.as_mut().filter(|ethernet| up && ethernet.moving_gids)
        {
            move_gids(&mut ethernet.gids);
        }
        if let Some(switch) = &mut self[port.device].switch {
            switch.info.port_state_change = true;
        }
        self.changed_links.push(port);
        self.report(port, Event::LinkChanged { port: self.port_name(port), up });
    }
}

fn negotiate(one: &PortEntry, other: &PortEntry) -> Rate {
    let mut speeds = one.enabled_speeds() & other.enabled_speeds();
    // It is one vendor's, so a faster link does not fall back to it.
    if ![one, other].iter().any(|end| end.spec.rate.speed == Speed::Fdr10) {
        speeds &= !Speed::Fdr10.bit();
    }
    Rate::of_verbs_codes(one.info.link_width_enabled & other.info.link_width_enabled, speeds)
}

/// Moves every GID but the first to a free index, as Linux does when the old entries are still in use.
fn move_gids(table: &mut [Gid]) {
    let (free, used): (Vec<_>, Vec<_>) =
        (1..table.len()).partition(|&index| table[index] == Gid::ZERO);
    for (from, to) in used.into_iter().zip(free) {
        table.swap(from, to);
    }
}
