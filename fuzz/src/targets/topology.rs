//! Topology files in every format. A small one that loads must also come up.

use softib_core::device::NodeId;
use softib_fabric::fabric::{Fabric, Options};
use softib_subnet::topology::Topology;

use crate::seeds::{self, Seeds};

pub fn run(bytes: &[u8]) {
    // Each included file holds what follows the first form feed.
    let mut files = bytes.splitn(2, |&byte| byte == b'\x0c');
    let (first, included) = (files.next().unwrap_or_default(), files.next().unwrap_or_default());
    let loaded = Topology::load("fuzz", first, &|_| Ok(included.into()));
    loaded.iter().flat_map(|(_, notes)| notes).for_each(|note| crate::assert_printable(note));
    match loaded {
        Ok((topology, _)) if topology.devices.len() <= 64 => {
            let Ok(fabric) = Fabric::new(&topology, Options::default()) else { return };
            (0..topology.hosts.len() as u32)
                .for_each(|node| _ = fabric.subnet().node(NodeId(node)));
        }
        Ok(_) => {}
        Err(error) => crate::assert_printable(&error.to_string()),
    }
}

const EVERY_KEY: &str = r#"version = 1
link_layer = "infiniband"
mtu = 2048
rate = "4xEDR"
limits = { max_qp = 9, max_mr_size = 4096 }
subnet = { lmc = 1, prefix = "fe80::", m_key = 7, m_key_protection = 2 }
switch = [{ name = "s", ports = 4, guid = 0x10, description = "top", mtu = 1024, rate = "1xSDR" }]
network = [{ name = "n", routed = true }]
link = [{ ends = ["s/2", "a/x/1"], mtu = 512, rate = "12xNDR" }]
[[node]]
name = "a"
limits = { max_cq = 1 }
[[node.device]]
name = "x"
guid = 0x20
description = "first"
[[node.device.port]]
guid = 0x21
[[node.device.port]]
network = "n"
addresses = ["10.0.0.1/8", "fd00::1"]
gids = ["link-local", "", "10.0.0.1", "fd00::1"]
moving_gids = true
"#;

/// The examples of the manual, and the texts in the parsers' tests.
pub fn seeds() -> Seeds {
    let manual = seeds::text_of("docs/topologies.md").replace("648", "20").replace("36", "6");
    let tests = seeds::text_of("crates/softib-subnet/src/topology/tests.rs");
    let examples = manual.split("```").filter_map(|block| block.strip_prefix("toml"));
    let raw = tests.split("r#\"").skip(1).filter_map(|rest| rest.split("\"#").next());
    let plain = tests.replace("\\\n", "").replace("\\\"", "\u{1}").replace("\\n", "\n");
    let plain = plain.split('"').map(|text| text.replace('\u{1}', "\"").replace("\\t", "\t"));
    let texts = examples.chain(raw).chain([EVERY_KEY]).map(String::from).chain(plain);
    texts.chain(other_formats()).map(Vec::from).collect()
}

fn other_formats() -> Vec<String> {
    let [ports, links, slurm, ibsim] = ["ports.txt", "links.txt", "topology.conf", "modules.net"]
        .map(|name| seeds::text_of(&format!("testdata/topologies/{name}")));
    let one_line = r#"0x1 "s" 1 1[ ] ==( 4X 2.5 Gbps Active/ LinkUp)==> 0x2 2 1[ ] "a b" ( )"#;
    let in_pieces = format!("{EVERY_KEY}#{}\n[[node]]\nname = 'b'\n", "-".repeat(17 << 10));
    let includes = [
        format!("include \"other\"\ndo ReLink \"Host 3\"\n\x0c{ibsim}"),
        format!("Include other\nBlockName=a Nodes=x\nBlockName=b Nodes=y\n\x0c{slurm}"),
    ];
    [ports, links, slurm, ibsim, one_line.into(), in_pieces].into_iter().chain(includes).collect()
}
