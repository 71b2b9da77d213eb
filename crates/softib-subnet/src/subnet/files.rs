//! The `umad` and `issm` files of the nodes.

use softib_core::device::{NodeId, PortId};
use softib_core::errno::Errno;
use softib_core::id::FileId;
use softib_core::time::Instant;
use softib_wire::mad::smp::capability::IS_SM;

use super::{Event, Output, Subnet};
use crate::umad::{AgentId, Datagram, File, Kind, Reply, Request};

impl Subnet {
    /// An `issm` file that another holds gives `EAGAIN`.
    pub fn open_file(
        &mut self,
        now: Instant,
        file: FileId,
        node: NodeId,
        kind: Kind,
    ) -> Result<(), Errno> {
        let (Kind::Umad(index) | Kind::Issm(index)) = kind;
        let port = self.network.ports_of_host(node).nth(index as usize);
        let port =
            port.filter(|port| !self.network[port.device].is_removed).ok_or(Errno::ENOENT)?;
        self.close_file(now, file);
        match kind {
            Kind::Umad(_) => drop(self.umad_files.insert(file, File::new(file, port))),
            Kind::Issm(_) if self.network[port].is_roce() => return Err(Errno::ENOENT),
            Kind::Issm(_) if self.network[port].info.capability_mask & IS_SM != 0 => {
                return Err(Errno::EAGAIN);
            }
            Kind::Issm(_) => {
                self.issm_files.insert(file, port);
                self.toggle_is_sm(now, port);
            }
        }
        Ok(())
    }

    pub fn close_file(&mut self, now: Instant, file: FileId) {
        self.ended_files.remove(&file);
        if let Some(file) = self.umad_files.remove(&file) {
            file.close(&mut self.transactions);
        }
        if let Some(port) = self.issm_files.remove(&file) {
            self.toggle_is_sm(now, port);
        }
    }

    fn toggle_is_sm(&mut self, now: Instant, port: PortId) {
        self.network[port].info.capability_mask ^= IS_SM;
        self.network.mark_changed(port);
        if self.manager.is_none()
            && self.network[port].info.master_sm_lid != self.network[port].info.lid
        {
            self.traps.capabilities_changed(now, &mut self.network, port);
        }
    }

    pub fn handle_umad(
        &mut self,
        now: Instant,
        id: FileId,
        request: Request,
    ) -> Result<Reply, Errno> {
        if self.ended_files.contains(&id) {
            return Err(self.refuse_on_ended_file(id, &request));
        }
        let file = self.umad_files.get_mut(&id).ok_or(Errno::EBADF)?;
        let port = file.port;
        let outcome =
            file.handle(now, &self.network[port].snapshot(port), &mut self.transactions, request);
        self.hand_out_records(id);
        self.run(now);
        outcome.map_err(|(errno, reason)| {
            if errno != Errno::EAGAIN {
                self.network.report(port, Event::FileRefused { errno, reason });
            }
            errno
        })
    }

    pub(super) fn deliver(
        &mut self,
        id: FileId,
        agent: AgentId,
        datagram: Datagram,
        timed_out: bool,
    ) {
        let Some(file) = self.umad_files.get_mut(&id) else { return };

        file.deliver(&self.network[file.port].snapshot(file.port), agent, datagram, timed_out);
        self.hand_out_records(id);
    }

    fn hand_out_records(&mut self, id: FileId) {
        while let Some(record) = self.umad_files.get_mut(&id).and_then(File::poll_record) {
            self.network.outputs.push_back(Output::UmadRecord(id, record));
        }
    }
}
