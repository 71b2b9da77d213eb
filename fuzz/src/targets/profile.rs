//! What `ibv_devinfo -v` prints, as a profile. One that parses must make a fabric, or be refused in words.

use softib_core::device::{LinkLayer, NodeId};
use softib_fabric::fabric::{Fabric, Options};
use softib_subnet::topology::{Profile, Topology};

use crate::reach::mark;
use crate::seeds::{self, Seeds};

pub fn run(bytes: &[u8]) {
    let profile = match Profile::parse("fuzz", bytes) {
        Ok(profile) => profile,
        Err(error) => {
            mark("refused");
            return crate::assert_printable(&error.to_string());
        }
    };
    for (link, goal) in [(LinkLayer::InfiniBand, "on InfiniBand"), (LinkLayer::Roce, "on RoCE")] {
        let mut topology = Topology::star(&["a", "b"], link).unwrap();
        if let Err(error) = topology.set_profile(&profile) {
            crate::assert_printable(&error.to_string());
            continue;
        }
        topology.set_speeds(&profile);
        let fabric = Fabric::new(&topology, Options::default()).unwrap();
        for device in fabric.subnet().node(NodeId(0)).devices {
            // It names a directory in sysfs.
            assert!(!device.name.contains('/') && !["", ".", ".."].contains(&&*device.name));
            crate::assert_printable(&device.name);
        }
        mark(goal);
    }
}

/// The shipped profiles, whole and cut short. Their comments would take most of the mutations.
pub fn seeds() -> Seeds {
    let files = seeds::files_in("crates/softib-subnet/profiles", "txt").into_iter();
    let without_comments = |file: Vec<u8>| -> Vec<u8> {
        let lines = file.split_inclusive(|&byte| byte == b'\n');
        lines.filter(|line| !line.starts_with(b"#")).flatten().copied().collect()
    };
    files.map(without_comments).flat_map(|text| [text[..8].to_vec(), text]).collect()
}
