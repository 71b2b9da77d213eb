//! Adapters that are unplugged from their hosts, and plugged in again.

use softib_core::device::DeviceId;
use softib_core::errno::Errno;
use softib_core::id::FileId;
use softib_core::time::Instant;

use super::{Counters, Output, Subnet};
use crate::umad::{Request, UmadRecord};

/// More than a host has adapters, so that no index comes twice.
const INDEX_STEP: u32 = 256;

impl Subnet {
    /// Unplugs an adapter, which takes its links with it, or plugs it in.
    pub fn set_present(&mut self, now: Instant, device: DeviceId, present: bool) {
        let element = &mut self.network[device];
        if element.is_removed != present {
            return;
        }
        element.is_removed = !present;
        if present {
            // librdmacm takes an index for a non-negative `int`.
            element.index = (element.index + INDEX_STEP) % (1 << 31);
        } else {
            self.end_files_of(now, device);
        }
        for port in self.network.ports(device) {
            self.network.retrain(port);
            self.network.mark_changed(port);
            self.network[port].counters = Counters::default();
        }
        self.run(now);
    }

    pub fn removed_devices(&self) -> impl Iterator<Item = DeviceId> {
        self.network.devices().filter(|&device| self.network[device].is_removed)
    }

    fn end_files_of(&mut self, now: Instant, device: DeviceId) {
        let issm = self.issm_files.iter().filter(|(_, port)| port.device == device);
        for file in issm.map(|(&file, _)| file).collect::<Vec<_>>() {
            self.close_file(now, file);
        }
        let umad = self.umad_files.iter().filter(|(_, file)| file.port.device == device);
        for file in umad.map(|(&file, _)| file).collect::<Vec<_>>() {
            self.close_file(now, file);
            self.ended_files.insert(file);
            self.keep_readable(file);
        }
    }

    /// What Linux answers on a `umad` file whose adapter has gone.
    pub(super) fn refuse_on_ended_file(&mut self, file: FileId, request: &Request) -> Errno {
        match request {
            Request::Register(_) => Errno::EPIPE,
            Request::Unregister { .. } => Errno::EINVAL,
            Request::Send(_) => Errno::EIO,
            Request::Receive { .. } => {
                self.keep_readable(file);
                Errno::EIO
            }
        }
    }

    /// Makes `poll` return, and the next read ask us.
    fn keep_readable(&mut self, file: FileId) {
        self.network.outputs.push_back(Output::UmadRecord(file, UmadRecord::Fetch));
    }
}
