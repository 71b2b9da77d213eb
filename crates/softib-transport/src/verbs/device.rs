//! Devices, and the events that their changes raise.

use softib_core::device::{Device, DeviceId, Port, PortState};

use crate::engine::Engine;
use crate::notification::{AsyncKind, Element};

impl Engine {
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.resources.devices.iter()
    }

    pub fn device(&self, id: DeviceId) -> Option<&Device> {
        self.devices().find(|device| device.id == id)
    }

    /// Takes a newer snapshot of a device.
    pub fn update_device(&mut self, device: Device) {
        let Some(old) = self.resources.devices.replace(device.clone()) else { return };
        self.resources.revocations += 1;
        if device.has_left_since(&old) {
            self.resources.events.raise(device.id, AsyncKind::DeviceFatal, Element::RemovedDevice);
            self.flush_device(device.id);
        }
        // A device that comes or goes is news to nobody who has it open.
        if old.removed || device.has_left_since(&old) {
            return;
        }
        for (old, new) in old.ports.iter().zip(&device.ports) {
            for kind in changes(old, new) {
                self.resources.events.raise(device.id, kind, Element::Port(new.id.number));
            }
            if (old.lid, old.lmc, old.active_mtu, &old.pkeys)
                != (new.lid, new.lmc, new.active_mtu, &new.pkeys)
            {
                self.refresh_paths(new);
            }
        }
    }

    /// Flushes all work, and leaves the peers unanswered.
    pub(crate) fn flush_device(&mut self, device: DeviceId) {
        for qp in self.qps.iter_mut().filter(|qp| qp.context.device == device) {
            qp.enter_error(&mut self.resources);
            qp.responder.replies = Default::default();
        }
        self.stop_overrun_qps();
    }

    fn refresh_paths(&mut self, port: &Port) {
        for qp in self.qps.iter_mut() {
            qp.context.refresh_paths(port);
        }
        self.resources.ahs.refresh(port);
        self.resources.ready.unblock_all();
    }
}

fn changes(old: &Port, new: &Port) -> impl Iterator<Item = AsyncKind> + use<> {
    let (was_active, is_active) = (old.state == PortState::Active, new.state == PortState::Active);
    let has_new_manager = old.sm_lid != new.sm_lid;
    [
        (was_active && !is_active, AsyncKind::PortError),
        ((old.lid, old.lmc) != (new.lid, new.lmc), AsyncKind::LidChange),
        (old.pkeys != new.pkeys, AsyncKind::PKeyChange),
        (old.gids != new.gids, AsyncKind::GidChange),
        (has_new_manager, AsyncKind::SmChange),
        // A manager that takes over a running port knows nothing of its multicast joins.
        (has_new_manager && was_active && is_active, AsyncKind::ClientReregister),
        (!was_active && is_active, AsyncKind::PortActive),
    ]
    .into_iter()
    .filter_map(|(has_happened, kind)| has_happened.then_some(kind))
}
