//! Answers what the operators' tools ask of a node: its sysfs files, and what its devices are used for.

use std::io;

use softib_core::device::Device;
use softib_ipc::inventory::{DeviceUse, Inventory};
use softib_os::pid_namespace;
use softib_transport::Counted;

use crate::{Observer, Server, nodes};

const OBJECTS: [(&str, Counted); 5] = [
    ("pd", Counted::Pd),
    ("cq", Counted::Cq),
    ("qp", Counted::Qp),
    ("mr", Counted::Mr),
    ("srq", Counted::Srq),
];

impl<O: Observer> Server<O> {
    /// Gives a file's text, or fills a directory.
    pub(crate) fn read_sysfs(&mut self, node: Option<&str>, path: &str) -> io::Result<Vec<u8>> {
        let node = nodes::find(self.fabric.subnet(), node)?;
        self.node_trees.fill(&self.directory.node_root(node), node, self.fabric.subnet(), path)?;
        let Self { adapters, fabric, .. } = self;
        Ok(self.node_trees.sysfs(node)?.read(path, |port| {
            adapters.count_direct_traffic(fabric);
            (fabric.subnet().counters(port), adapters.hw_counters(port, fabric))
        })?)
    }

    pub(crate) fn inventory(
        &mut self,
        asker: u32,
        node: Option<&str>,
        has_queue_pairs: bool,
    ) -> io::Result<Inventory> {
        let id = nodes::find(self.fabric.subnet(), node)?;
        // A queue pair's change wakes nobody, and a process may have ended just now.
        for client in self.adapters.clients() {
            if let Some(session) =
                self.adapters.get(client).filter(|it| it.node == id).map(|it| it.session)
            {
                self.read_control_ring(session);
                if self.sessions.get(session).is_some_and(|it| it.is_dead()) {
                    self.end_dead_session(session);
                }
            }
        }
        self.adapters.count_direct_traffic(&mut self.fabric);
        let asker = self.sessions.get(asker).and_then(|session| session.in_proc);
        let shows_ids = has_queue_pairs && asker.is_some_and(pid_namespace::is_shared_with);
        let process = |client| {
            let session = self.sessions.get(self.adapters.get(client?)?.session)?;
            Some(session.in_proc.filter(|_| shows_ids)?.as_raw_pid().cast_unsigned())
        };
        let use_of = |(number, device): (usize, &Device)| {
            let count = |&(name, kind): &(&str, Counted)| {
                (name.into(), self.usage.total(id, kind.counter(number)))
            };
            let own = self
                .fabric
                .queue_pairs(id)
                .take_while(|_| has_queue_pairs)
                .filter(|(it, _)| it.device == device.id);
            DeviceUse {
                objects: OBJECTS.iter().map(count).collect(),
                hw_counters: device
                    .ports
                    .iter()
                    .map(|port| self.adapters.hw_counters(port.id, &self.fabric))
                    .collect(),
                queue_pairs: own.map(|(summary, client)| (summary, process(client))).collect(),
            }
        };
        let node = self.fabric.subnet().node(id);
        Ok(Inventory { uses: node.devices.iter().enumerate().map(use_of).collect(), node })
    }
}
