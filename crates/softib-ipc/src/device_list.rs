//! The file in a node's directory that lists its devices, so that `ibv_get_device_list` needs no adapter.

use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use softib_core::device::Node;
use softib_wire::Guid;

const FILE: &str = "devices";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    pub name: String,
    /// The N of `uverbsN`.
    pub number: usize,
    pub index: u32,
    pub guid: Guid,
}

/// A reader sees the old list or the new one.
pub fn write(root: &Path, node: &Node) -> io::Result<()> {
    let present = node.devices.iter().enumerate().filter(|(_, device)| !device.removed);
    let list: Vec<_> = present
        .map(|(number, it)| Listed {
            name: it.name.clone(),
            number,
            index: it.index,
            guid: it.node_guid,
        })
        .collect();
    let bytes = postcard::to_extend(&list, Vec::new()).map_err(io::Error::other)?;
    let (path, next) = (root.join(FILE), root.join(".next-devices"));
    match fs::read(&path) {
        Ok(old) if old == bytes => Ok(()),
        Ok(_) => fs::write(&next, bytes).and_then(|()| fs::rename(next, path)),
        Err(_) => fs::write(path, bytes),
    }
}

/// Empty once the fabric has ended.
pub fn read(root: &Path) -> io::Result<Vec<Listed>> {
    match fs::read(root.join(FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        bytes => postcard::from_bytes(&bytes?).map_err(io::Error::other),
    }
}
