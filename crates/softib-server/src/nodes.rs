//! Finds nodes by name, and keeps the files that show each node to its programs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use softib_core::device::{Node, NodeId};
use softib_core::errno::Errno;
use softib_ipc::directory::make_readable;
use softib_ipc::{device_list, identity};
use softib_subnet::subnet::Subnet;

use crate::sysfs::Sysfs;

#[derive(Debug, Default)]
pub(crate) struct NodeTrees {
    /// The nodes whose trees exist.
    prepared: BTreeMap<NodeId, Sysfs>,
    /// Whether a program that gave up root reads them.
    are_shared: bool,
}

impl NodeTrees {
    pub fn prepare(&mut self, root: &Path, node: &Node) -> io::Result<()> {
        if !self.prepared.contains_key(&node.id) {
            identity::write(root, node)?;
            self.write(root, node).inspect_err(|_| _ = self.prepared.remove(&node.id))?;
        }
        Ok(())
    }

    pub fn update(&mut self, root: &Path, node: NodeId, subnet: &Subnet) -> io::Result<()> {
        if !self.prepared.contains_key(&node) {
            return Ok(());
        }
        let node = subnet.node(node);
        identity::update(root, &node)?;
        self.write(root, &node)
    }

    /// Writes the entries of the directory at `path`, if it is one that lacks them.
    pub fn fill(
        &mut self,
        root: &Path,
        node: NodeId,
        subnet: &Subnet,
        path: &str,
    ) -> io::Result<()> {
        let is_unfilled = self.prepared.get_mut(&node).is_some_and(|it| it.demand(path));
        if is_unfilled { self.write(root, &subnet.node(node)) } else { Ok(()) }
    }

    pub fn sysfs(&self, node: NodeId) -> Result<&Sysfs, Errno> {
        self.prepared.get(&node).ok_or(Errno::ENOENT)
    }

    fn write(&mut self, root: &Path, node: &Node) -> io::Result<()> {
        self.prepared.entry(node.id).or_default().write(root, node)?;
        device_list::write(root, node)?;
        if self.are_shared { make_readable(root) } else { Ok(()) }
    }

    /// A descriptor by which any user can read `root`, which is one of those in `roots`.
    pub fn open(&mut self, roots: &Path, root: &Path) -> io::Result<OwnedFd> {
        if !self.are_shared {
            make_readable(roots)?;
            self.are_shared = true;
        }
        Ok(File::open(root)?.into())
    }
}

/// The named node, or else the default one.
pub(crate) fn find(subnet: &Subnet, name: Option<&str>) -> io::Result<NodeId> {
    const SHOWN: usize = 8;
    let count = subnet.node_count();
    if let Some(node) =
        name.map_or((count > 0).then(|| subnet.default_node()), |name| subnet.find_node(name))
    {
        return Ok(node);
    }
    let names: Vec<_> =
        (0..count as u32).take(SHOWN).filter_map(|node| subnet.node_name(NodeId(node))).collect();
    let known = match (names.is_empty(), count > SHOWN) {
        (true, _) => "it has no named hosts".to_owned(),
        (false, more) => {
            format!("its hosts are {}{}", names.join(", "), if more { " and more" } else { "" })
        }
    };
    let text = format!("the fabric has no host called {:?}; {known}", name.unwrap_or_default());
    Err(io::Error::new(io::ErrorKind::NotFound, text))
}
