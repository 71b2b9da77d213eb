//! A node's InfiniBand connection managers, one for each device, and whose each of their IDs is.

use std::collections::BTreeMap;

use rand::Rng;
use softib_core::device::{Device, DeviceId, Port, PortId};
use softib_core::id::FileId;
use softib_core::route::Frame;
use softib_core::time::Instant;

use super::output::Outputs;
use super::{Handle, Output};
use crate::ib_cm::{self, Call, Indication, Manager, Refusal, Summary};

/// Whose a connection manager's ID is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum User {
    Id(Handle),
    /// It listens for all the rdma_cm IDs on one port number.
    Port,
    /// A file that uses the manager directly.
    File(FileId),
}

pub(super) struct Managers {
    /// The time of the call in progress.
    pub now: Instant,
    managers: BTreeMap<DeviceId, Manager>,
    pub users: BTreeMap<ib_cm::Handle, User>,
}

impl Managers {
    pub fn new(devices: Vec<Device>, random: &mut impl Rng) -> Self {
        let start = |device: Device| (device.id, Manager::new(device, random.next_u64()));
        let managers = devices.into_iter().map(start).collect();
        Self { now: Instant::default(), managers, users: BTreeMap::new() }
    }

    pub fn get(&self, device: DeviceId) -> Option<&Manager> {
        self.managers.get(&device)
    }

    /// The manager of a device that is known to be the node's.
    pub fn of(&mut self, device: DeviceId) -> &mut Manager {
        self.managers.get_mut(&device).expect("the device was checked")
    }

    pub fn devices(&self) -> impl Iterator<Item = DeviceId> {
        self.managers.keys().copied()
    }

    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        let devices = self.managers.values().map(Manager::device);
        devices.filter(|device| !device.removed).flat_map(|device| &device.ports)
    }

    pub fn port(&self, id: PortId) -> Option<&Port> {
        self.get(id.device)?.device().port(id.number)
    }

    pub fn update_device(&mut self, device: Device) {
        if let Some(manager) = self.managers.get_mut(&device.id) {
            manager.update_device(device);
        }
    }

    pub fn create(&mut self, device: DeviceId, user: User) -> ib_cm::Handle {
        let handle = ib_cm::Handle { device, id: self.of(device).create() };
        self.users.insert(handle, user);
        handle
    }

    /// Makes an ID for `call`, and keeps it only if that succeeds.
    pub fn create_with(
        &mut self,
        device: DeviceId,
        user: User,
        call: Call,
    ) -> Result<ib_cm::Handle, Refusal> {
        let handle = self.create(device, user);
        if let Err(refusal) = self.call(handle, call) {
            self.destroy(handle);
            return Err(refusal);
        }
        Ok(handle)
    }

    pub fn call(&mut self, handle: ib_cm::Handle, call: Call) -> Result<(), Refusal> {
        let now = self.now;
        self.of(handle.device).try_call(now, handle.id, call)
    }

    /// If the program is slow to answer and the peer repeats itself, an MRA will tell it to wait about a minute.
    pub fn arm_mra(&mut self, handle: ib_cm::Handle) {
        let (service_timeout, private_data) = (24, Vec::new());
        let mra = Call::Acknowledge { service_timeout, only_if_repeated: true, private_data };
        let _ = self.call(handle, mra);
    }

    pub fn destroy(&mut self, handle: ib_cm::Handle) {
        let now = self.now;
        self.users.remove(&handle);
        self.of(handle.device).destroy(now, handle.id);
    }

    /// Ends the ID without a word, so that its peer tries again.
    pub fn discard(&mut self, handle: ib_cm::Handle) {
        let now = self.now;
        self.of(handle.device).discard(now, handle.id);
    }

    pub fn summary(&self, handle: ib_cm::Handle) -> Option<Summary> {
        self.get(handle.device)?.summary(handle.id)
    }

    pub fn handle_frame(&mut self, port: PortId, frame: &Frame) {
        if let Some(manager) = self.managers.get_mut(&port.device) {
            manager.handle_frame(self.now, port, frame);
        }
    }

    pub fn handle_timeout(&mut self) {
        for manager in self.managers.values_mut() {
            manager.handle_timeout(self.now);
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.managers.values().filter_map(Manager::poll_timeout).min()
    }

    pub fn poll_indication(&mut self) -> Option<(DeviceId, Indication)> {
        let mut managers = self.managers.iter_mut();
        managers.find_map(|(&device, manager)| Some((device, manager.poll_indication()?)))
    }

    /// Hands on their packets, and their events as those of `file`.
    pub fn drain(&mut self, file: Option<FileId>, outputs: &mut Outputs) {
        for manager in self.managers.values_mut() {
            while let Some(event) = manager.poll_event() {
                outputs.push_back(Output::CmEvent(file, event));
            }
            while let Some((port, frame)) = manager.poll_transmit() {
                outputs.push_back(Output::Transmit(port, frame));
            }
        }
    }
}
