use proptest::prelude::*;
use softib_core::device::{DeviceId, LinkLayer};
use softib_wire::{Gid, Guid, Lid, Mtu, PKey};

use super::*;

const CLUSTER: &str = r#"#
# Topology file: generated on Mon Jan  5 10:00:00 2026
#

Chassis 1 (guid 0x2c90300a00000)

# Spine Nodes
vendid=0x2c9
devid=0xd2f0
sysimgguid=0x2c90300a00000		# Chassis 1
switchguid=0x2c90300a00000(2c90300a00000)	# Spine 1 Chip 1
Switch	40 "S-0002c90300a00000"		# "MF0;top:MQM8700/U1" enhanced port 0 lid 9 lmc 0
[1][ext 5]	"H-0002c90300b00002"[1](2c90300b00002) 		# "gpu1 mlx5_1" lid 4 2xHDR
[2]	"H-0002c90300b00001"[1](2c90300b00001) 		# "gpu1 mlx5_0" lid 7 4xHDR

Non-Chassis Nodes

vendid=0x2c9
devid=0x101b
caguid=0x2c90300b00002
Ca	1 "H-0002c90300b00002"		# "gpu1 mlx5_1"
[1](2c90300b00002) 	"S-0002c90300a00000"[1][ext 5]		# lid 4 lmc 0 "MF0;top:MQM8700/U1" lid 9 2xHDR

caguid=0x2c90300b00001
Ca	1 "H-0002c90300b00001"		# "gpu1 mlx5_0"
[1](2c90300b00001) 	"S-0002c90300a00000"[2]		# lid 7 lmc 0 "MF0;top:MQM8700/U1" lid 9 4xHDR

Ca	2 "H-0002c90300c00000"		# "MT4123 ConnectX6   Mellanox Technologies"
[2](2c90300c00002) 	"S-0002c90300a00000"[3]		# lid 65535 lmc 0 "MF0;top:MQM8700/U1" lid 9 4xFDR10
"#;

const RAILS: &str = r#"version = 1
faults = ["drop cm.req count=3"]
mtu = 2048

[limits]
max_inline_data = 101

[[switch]]
name = "left"
ports = 4

[[network]]
name = "storage"

[[node]]
name = "a"
switch = "left"

[[node]]
name = "b"
[[node.device]]
guid = 0xe41d2d0300000010
switch = "left/1"
rate = "1xSDR"
[[node.device]]
[[node.device.port]]
network = "storage"
addresses = ["10.0.0.2/16", "fd00::2"]
gids = ["link-local", "", "fd00::2", "10.0.0.2"]

[[partition]]
key = 0x10
full = ["a"]
limited = ["b/softib0"]
"#;

fn parse(text: &str) -> Topology {
    Topology::parse("file", text.as_bytes()).unwrap()
}

fn refusal(text: &str) -> String {
    Topology::parse("file", text.as_bytes()).unwrap_err().to_string()
}

fn switch_count(topology: &Topology) -> usize {
    topology.devices.iter().filter(|device| device.host.is_none()).count()
}

#[test]
fn a_star_numbers_addresses_and_lids_in_order() {
    let topology = Topology::star(&["a", "b"], LinkLayer::InfiniBand).unwrap();
    let port = &topology.devices[1].ports[0];
    assert_eq!(port.addresses[0].address.to_string(), "127.0.1.2");
    assert_eq!((port.lid, port.peer), (Lid(2), Some(PortId { device: DeviceId(2), number: 2 })));
    assert_eq!(
        Topology::star(&["a", "a"], LinkLayer::Roce).unwrap_err().to_string(),
        "the name \"a\" is used twice"
    );
}

#[test]
fn the_default_roce_port_has_its_link_local_gid_first_and_then_ipv4() {
    let addresses = ["fd00::7", "192.0.2.7", "127.0.0.1"].map(|text| InterfaceAddress {
        address: text.parse().unwrap(),
        prefix_length: 24,
        interface: "eth0".into(),
    });
    let topology = Topology::single(LinkLayer::Roce, addresses.into());
    let gids = &topology.devices[0].ports[0].ethernet.as_ref().unwrap().gids;
    assert!(gids[0].is_link_local());
    let rest: Vec<_> = gids[1..6].iter().map(|gid| gid.to_ip().to_string()).collect();
    assert_eq!(rest, ["192.0.2.7", "127.0.0.1", "fd00::7", "::1", "::"]);
}

#[test]
fn a_toml_file_sets_ports_links_partitions_and_gids() {
    let topology = parse(RAILS);
    let [a, b0, b1, _] = &topology.devices[..] else { panic!("four devices") };
    assert_eq!(topology.faults, [FaultRule { text: "drop cm.req count=3".into(), line: 2 }]);
    assert_eq!((a.limits.max_inline_data, a.ports[0].mtu), (101, Mtu::B2048));
    assert_eq!([a, b0].map(|device| device.ports[0].peer.unwrap().number), [2, 1]);
    assert_eq!(a.ports[0].pkeys, [PKey(0x8010), PKey(0x7fff)]);
    assert_eq!(b0.ports[0].pkeys, [PKey(0x0010), PKey(0x7fff)]);
    assert_eq!(
        (b0.ports[0].guid, b0.ports[0].rate.megabits()),
        (Guid(0xe41d_2d03_0000_0011), 2500)
    );
    let gids = &b1.ports[0].ethernet.as_ref().unwrap().gids;
    assert_eq!((gids[0].guid(), gids[1]), (b1.ports[0].guid, Gid::ZERO));
    assert_eq!(gids[3].to_string(), "::ffff:10.0.0.2");
}

#[test]
fn a_fat_tree_has_two_levels_or_three() {
    let tree =
        |hosts, ports| parse(&format!("version = 1\n[fat_tree]\nhosts = {hosts}\nports = {ports}"));
    assert_eq!(switch_count(&tree(648, 36)), 54);
    let three_levels = tree(16, 4);
    assert_eq!(switch_count(&three_levels), 20);
    let cabled =
        |device: &DeviceSpec| device.ports.iter().filter(|port| port.peer.is_some()).count();
    assert!(
        three_levels
            .devices
            .iter()
            .all(|device| cabled(device) == if device.host.is_some() { 1 } else { 4 })
    );
}

#[test]
fn ibnetdiscover_output_keeps_its_hosts_guids_lids_and_rates() {
    let topology = parse(CLUSTER);
    assert_eq!(topology.hosts, [Some("gpu1".into()), Some("H-0002c90300c00000".into())]);
    let [switch, first, second, unnamed] = &topology.devices[..] else { panic!("four devices") };
    assert_eq!((switch.identity.name.as_str(), switch.ports[0].lid), ("top", Lid(9)));
    assert_eq!(
        (first.identity.name.as_str(), first.identity.description.as_str()),
        ("mlx5_0", "gpu1 mlx5_0")
    );
    assert_eq!((first.ports[0].guid, first.ports[0].lid), (Guid(0x0002_c903_00b0_0001), Lid(7)));
    assert_eq!(
        (second.identity.part_id, second.ports[0].rate.to_string()),
        (0x101b, "2xHDR".into())
    );
    let address = |port: usize| unnamed.ports[port].addresses[0].address.to_string();
    assert_eq!((address(1), address(0)), ("127.0.1.2".into(), "127.1.1.2".into()));
    assert_eq!((unnamed.ports[0].peer, unnamed.ports[1].lid), (None, Lid(2)));
}

#[test]
fn an_ibsim_file_names_nodes_by_their_ids() {
    let topology = parse(
        "Switch 8 \"Switch 1\"\n[1] \"Hca1\"[2] w=12\n\nHca 2 \"Hca1\"\n[2] \"Switch 1\"[1]\n",
    );
    assert_eq!(topology.hosts, [Some("Hca1".into())]);
    assert_eq!(topology.devices[0].identity.name, "Switch-1");
    assert_eq!(topology.devices[1].ports[1].rate.lanes, 12);
}

#[test]
fn ibsims_link_options_are_masks() {
    for (options, rate) in [("w=2 s=7", "4xQDR"), ("w=3 e=1", "4xFDR"), ("w=4 s=0", "8xQDR")] {
        let topology = parse(&format!(
            "Switch 8 \"S\"\n[1] \"H\"[1] {options}\n\nHca 1 \"H\"\n[1] \"S\"[1] {options}\n"
        ));
        assert_eq!(topology.devices[1].ports[0].rate.to_string(), rate);
    }
}

#[test]
fn keys_that_could_not_work_are_refused() {
    for (keys, cause) in [
        ("device = [{ name = '7' }]", "cannot be a device's name"),
        ("device = [{ name = 'a-name-of-20-letters' }]", "cannot be a device's name"),
        ("moving_gids = true", "only a RoCE port"),
    ] {
        let message = refusal(&format!("version = 1\n[[node]]\nname = 'a'\n{keys}"));
        assert!(message.starts_with("file:4:") && message.contains(cause), "{message}");
    }
}

#[test]
fn files_load_the_same_however_they_were_saved() {
    for clean in [CLUSTER, RAILS] {
        let expected = parse(clean);
        assert_eq!(parse(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))), expected);
        assert_eq!(parse(&clean.replace('\n', " \t\n\t")), expected);
        assert_eq!(parse(&format!("{clean}\n\n# the end")), expected);
    }
}

#[test]
fn a_wrong_file_is_refused_with_its_line_and_cause() {
    let toml = [
        (
            "version = 1",
            "version = 2\nnew = 1",
            "file:1: this release reads version 1, not version 2",
        ),
        ("version = 1", "", "file:1: the file must start with `version = 1`"),
        ("ports = 4", "prots = 4", "file:10: unknown key `prots`"),
        ("mtu = 2048", "mtu = 1500", "file:3: an MTU is 256, 512, 1024, 2048 or 4096, not 1500"),
        (
            "switch = \"left\"",
            "switch = \"lfet\"",
            "file:17: there is no node or switch called \"lfet\"; the nearest is \"left\"",
        ),
        (
            "switch = \"left\"",
            "switch = \"left/1\"",
            "file:23: left/1 is wired twice: it already leads to a/softib0/1",
        ),
        ("left/1", "left/5", "file:23: left has no port 5: its ports are 1 to 4"),
        (
            "ports = 4",
            "guid = 0xe41d2d0300000010",
            "file:10: the GUID 0xe41d2d0300000010 already belongs to b/softib0",
        ),
        (
            "switch = \"left\"",
            "addresses = [\"10.0.0.2\"]",
            "file:28: the address 10.0.0.2 already belongs to a/softib0/1",
        ),
        ("name = \"b\"", "name = \"left\"", "file:9: the name \"left\" is used twice"),
        ("b/softib0", "b", "file:34: only the InfiniBand ports of nodes can be in a partition"),
    ];
    let netfile = [
        ("\"[3]", "\"[2]", "file:29: top/2 is wired twice: it already leads to gpu1/mlx5_0/1"),
        (
            "[2]\t\"H-0002c90300b00001",
            "[2]\t\"H-9",
            "file:14: there is no node with the ID \"H-9\"",
        ),
        (
            "caguid=0x2c90300b00001",
            "caguid=0x2c90300a00000",
            "file:25: the GUID 0x0002c90300a00000 already belongs to top",
        ),
        ("devid=0x101b", "devid=0x101b0", "file:19: devid is a number of up to 16 bits"),
        ("Non-Chassis Nodes", "include \"other\"", "file:16: cannot include \"other\""),
    ];
    for (file, cases) in [(RAILS, &toml[..]), (CLUSTER, &netfile[..])] {
        for (right, wrong, expected) in cases {
            let message = refusal(&file.replacen(right, wrong, 1));
            assert!(message.starts_with(expected), "{message}");
        }
    }
}

#[test]
fn too_many_lids_or_bytes_are_refused() {
    let message =
        refusal("version = 1\n[subnet]\nlmc = 7\n[fat_tree]\nhosts = 4000000000\nports = 64");
    assert_eq!(
        message,
        "file:4: the ports need more than the 49151 unicast LIDs that a subnet has"
    );
    assert_eq!(
        refusal(&" ".repeat(MAX_FILE_SIZE + 1)),
        "file: a topology file holds at most 32 MiB"
    );
}

proptest! {
    #[test]
    fn a_damaged_file_loads_or_names_itself(
        toml: bool,
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let mut bytes = Vec::from(if toml { RAILS } else { CLUSTER });
        for (place, byte) in edits {
            *place.get_mut(&mut bytes) = byte;
        }
        if let Err(error) = Topology::parse("file", &bytes) {
            prop_assert!(error.to_string().starts_with("file:"));
        }
    }
}
