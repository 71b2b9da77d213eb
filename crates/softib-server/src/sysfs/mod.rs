//! The `sys/` and `dev/` trees that a node's programs see over the machine's.
//!
//! Every run would pay for each file at start-up, so a device's directories are filled when a program first looks into
//! them. The preload's `hooks/paths/overlay.rs` lists the places at which these trees show.

mod counters;
mod infiniband;
mod net;
mod pci;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{fs, io};

use softib_core::device::{Node, PortId};
use softib_core::errno::Errno;
use softib_ipc::directory::when_full;
use softib_ipc::hw_counters::HwCounters;
use softib_subnet::subnet::Counters;

use self::tree::{Entry, Tree};

/// One node's files, as they are on disk.
#[derive(Debug, Default)]
pub struct Sysfs(Tree);

impl Sysfs {
    /// Makes the trees under `root` describe `node`.
    pub fn write(&mut self, root: &Path, node: &Node) -> io::Result<()> {
        let tree = tree_of(node, self.0.filled.clone());
        fs::create_dir_all(root)
            .and_then(|()| tree.write(root, &self.0))
            .map_err(when_full(root))?;
        self.0 = tree;
        Ok(())
    }

    /// Has the next [`Self::write`] fill this directory. False if there is nothing to fill.
    pub fn demand(&mut self, path: &str) -> bool {
        let is_unfilled = self.0.get(path) == Some(&Entry::Unfilled);
        if is_unfilled {
            self.0.filled.insert(path.to_owned());
        }
        is_unfilled
    }

    /// The present text of a file. A directory has none.
    pub fn read(
        &self,
        path: &str,
        count: impl FnOnce(PortId) -> (Counters, HwCounters),
    ) -> Result<Vec<u8>, Errno> {
        Ok(match self.0.get(path).ok_or(Errno::ENOENT)? {
            Entry::File(text) => text.clone(),
            &Entry::Counter(counter) => {
                let (traffic, hardware) = count(counter.port);
                format!("{}\n", counters::value(counter, &traffic, &hardware)).into()
            }
            _ => Vec::new(),
        })
    }
}

fn tree_of(node: &Node, filled: BTreeSet<String>) -> Tree {
    let mut tree = Tree::default();
    tree.filled = filled;
    infiniband::add_classes(&mut tree);
    let (mut functions, mut ports) = (BTreeMap::new(), 0);
    for (number, device) in node.devices.iter().enumerate() {
        if !device.removed {
            let function = pci::add(&mut tree, number, device);
            infiniband::add(&mut tree, &function, (number, ports), device);
            functions.insert(device.id, function);
        }
        ports += device.ports.len();
    }
    net::add(&mut tree, node, &functions);
    for function in functions.into_values() {
        tree.empty_until_demanded(function);
    }
    tree
}
