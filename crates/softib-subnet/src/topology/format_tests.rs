//! The formats of other tools, and files of any size.

use std::fmt::Write;

use proptest::prelude::*;
use softib_core::device::{DeviceId, PortId};
use softib_wire::{Guid, Lid};

use super::Topology;

const PORTS: &str = include_str!("../../../../testdata/topologies/ports.txt");
const LINKS: &str = include_str!("../../../../testdata/topologies/links.txt");
const SLURM: &str = include_str!("../../../../testdata/topologies/topology.conf");
const IBSIM: &str = include_str!("../../../../testdata/topologies/modules.net");

fn parse(text: &str) -> Topology {
    Topology::parse("file", text.as_bytes()).unwrap()
}

fn refusal(text: &str) -> String {
    Topology::parse("file", text.as_bytes()).map(|_| ()).unwrap_err().to_string()
}

fn notes(text: &str) -> Vec<String> {
    Topology::load("file", text.as_bytes(), &|_| unreachable!()).unwrap().1
}

fn hosts(topology: &Topology) -> Vec<&str> {
    topology.hosts.iter().flatten().map(String::as_str).collect()
}

fn default_host(topology: &Topology) -> &str {
    hosts(topology)[topology.default_host.0 as usize]
}

/// Each cable once, as `HOST/PORT SWITCH/PORT RATE`.
fn cables(topology: &Topology) -> Vec<String> {
    let name = |port: PortId| {
        let device = &topology.devices[port.device.0 as usize];
        let host = device.host.map(|host| hosts(topology)[host.0 as usize]);
        format!("{}/{}", host.unwrap_or(&device.identity.name), port.number)
    };
    let mut cables = Vec::new();
    for (device, id) in topology.devices.iter().zip(0..) {
        for (port, number) in device.ports.iter().zip(device.first_port()..=u8::MAX) {
            let near = name(PortId { device: DeviceId(id), number });
            let far = port.peer.map(name).filter(|far| near < *far);
            cables.extend(far.map(|far| format!("{near} {far} {}", port.rate)));
        }
    }
    cables.sort();
    cables
}

#[test]
fn both_listings_give_the_same_fabric() {
    let topology = parse(PORTS);
    assert_eq!(hosts(&topology), ["gpu1", "H-0002c90300c00001", "H-0002c90300a00008"]);
    let expected = [
        "H-0002c90300a00008/1 top/6 4xHDR",
        "H-0002c90300c00001/1 top/3 4xQDR",
        "H-0002c90300c00001/2 top/4 4xFDR10",
        "gpu1/1 top/1 2xXDR",
        "gpu1/1 top/2 4xHDR",
    ];
    assert_eq!(cables(&topology), expected);
    let first = &topology.devices[0].ports[0];
    assert_eq!((first.guid, first.lid), (Guid(0x0002_c903_00b0_0001), Lid(7)));
    assert!(parse(LINKS) == topology);
}

#[test]
fn a_listing_of_only_the_switches_has_the_hosts_at_their_far_ends() {
    let old: Vec<_> = LINKS.lines().filter(|line| !line.contains("  0x")).collect();
    let topology = parse(&old.join("\n").replace("Switch:", "Switch"));
    assert_eq!(hosts(&topology), ["H-lid12", "H-lid3", "H-lid2", "gpu1"]);
    assert_eq!((default_host(&topology), cables(&topology).len()), ("H-lid3", 5));
}

#[test]
fn a_listing_that_cannot_be_trusted_is_refused() {
    let wrapped = LINKS.replacen("==>  ", "==>\n", 1);
    assert!(refusal(&wrapped).starts_with("file:2: this is not a whole line of `iblinkinfo`"));
    let row =
        |guid| format!("CA: x:\n{guid} 0 1[ ] ==( 4X 2.5 Gbps Init/ LinkUp)==> 0 1[ ] \"x\" ( )\n");
    assert!(refusal(&(row("0x1") + &row("0x2"))).ends_with("use `iblinkinfo -l`"));
}

#[test]
fn a_command_starts_where_the_file_was_made_and_never_in_a_switch() {
    let adapter =
        |guid, description| format!("caguid={guid}\nCa 1 \"{guid}\" # \"{description}\"\n");
    let nodes = "Rt 1 \"gateway\"\n".to_owned()
        + &adapter(10, "Mellanox Technologies Aggregation Node")
        + &adapter(20, "a HCA-1")
        + &adapter(30, "b HCA-1");
    for (origin, host) in [(30, "b"), (10, "a"), (99, "a")] {
        let text = format!("# Initiated from node {origin:016x} port 0\n{nodes}");
        assert_eq!(default_host(&parse(&text)), host);
    }
}

#[test]
fn slurms_tree_has_an_adapter_for_each_switch_that_lists_a_host() {
    let topology = parse(SLURM);
    let names = ["n08", "n09", "n10", "store", "r1gpu1", "r1gpu3", "r2gpu1", "r2gpu3"];
    assert_eq!(hosts(&topology), names);
    let cables = cables(&topology);
    for cable in ["n10/1 rack1/3", "rack1/4 store/1", "rack2/5 store/1", "rack2/6 top/2"] {
        assert!(cables.contains(&format!("{cable} 4xEDR")), "{cables:?}");
    }
    let shown = "SwitchName=a Level=0 Nodes=n1\nSwitchName=n1 Level=1 Nodes=n1 Switches=a";
    assert_eq!(self::cables(&parse(shown)), ["a/1 n1/1 4xEDR", "a/2 n1-2/1 4xEDR"]);
}

#[test]
fn slurms_blocks_and_oversized_switches_are_joined() {
    let blocks = parse("BlockName=b1 Nodes=x\nBlockName=b2 Nodes=y\nBlockSizes=1");
    assert_eq!(cables(&blocks)[..2], ["all-blocks/1 b1/2 4xEDR", "all-blocks/2 b2/2 4xEDR"]);
    let cables = cables(&parse("SwitchName=s Nodes=n[1-600]"));
    assert_eq!(cables.len(), 603);
    assert!(cables.contains(&"s-line3/254 s/3 4xEDR".into()));
}

#[test]
fn a_wrong_slurm_file_is_refused_with_its_line_and_cause() {
    for (right, wrong, expected) in [
        ("rack[1-2]", "rack[1-3]", "file:5: there is no switch called \"rack3\""),
        ("08-10", "10-08", "file:2: \"10-08\" is not a number or a range"),
        ("08-10", "0-18446744073709551615", "file:2: the lists hold more names"),
        ("[1,3]", "[1-999][1-999]", "file:3: the lists hold more names"),
        ("=rack2", "=rack1", "file:3: the name \"rack1\" is used twice"),
        (" Switches", "\nSwitches", "file:6: this list has no SwitchName"),
        ("=rack1", "=", "file:2: \"Nodes=n[08-10],store\" cannot be the name"),
        ("Nodes", "Node", "file:2: unknown key \"Node\""),
    ] {
        let message = refusal(&SLURM.replacen(right, wrong, 1));
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn ibsims_settings_modules_and_commands_take_effect() {
    let topology = parse(IBSIM);
    let expected = [
        "Host-3/1 right-S/3 4xEDR",
        "left-H/1 left-S/1 4xQDR",
        "left-S/2 right-S/2 4xQDR",
        "left-S/3 right-H/2 1xQDR",
        "right-H/1 right-S/1 4xDDR",
    ];
    assert_eq!(cables(&topology), expected);
    let devices = topology.devices.iter();
    let guids: Vec<_> = devices.map(|device| device.identity.guid.0).collect();
    assert_eq!(guids, [0x20_0000, 0x30_0000, 0x20_0001, 0x30_0100, 0x770]);
    assert_eq!(topology.devices[4].ports[0].lid, Lid(33));
}

#[test]
fn what_the_fabric_does_not_keep_gets_a_note() {
    let pair = |one, other| {
        format!("Ca 1 \"a\"\n[1] \"b\" # lid 1 {one}\nCa 1 \"b\"\n[1] \"a\" {other}\n")
    };
    assert_eq!(notes(&pair("4xXDR", "# lid 2 4xXDR")), [""; 0]);
    assert_eq!(
        notes(&pair("4xHDR", "")),
        ["file:2: this link runs at 4xSDR, as its far end lacks 4xHDR"]
    );
    assert_eq!(
        notes(&pair("4x???", "e=3"))[0],
        "file:2: the rate \"4x???\" is unknown: taking 4xEDR"
    );
    assert!(
        notes(&(pair("", "") + "do Error \"a\"[1] 50"))[0]
            .starts_with("file:5: this command is left out")
    );
    assert_eq!(notes(&PORTS.replace("QDR", "???")).len(), 2);
}

#[test]
fn an_included_file_is_read_in_place_and_named_in_errors() {
    let load = |text: &str, included: &str| {
        let read = |_: &str| Ok(included.into());
        Topology::load("file", text.as_bytes(), &read).map_err(|error| error.to_string())
    };
    assert!(load("include \"other\"", IBSIM).unwrap().0 == parse(IBSIM));
    assert_eq!(hosts(&load("Include other\nSwitchName=s Nodes=x", SLURM).unwrap().0).len(), 9);
    let endless = load("include \"other\"", "\ninclude \"other\"").unwrap_err();
    assert_eq!(endless, "other:2: a topology includes at most 10000 files, 8 deep");
}

#[test]
fn a_prompt_and_any_editor_change_nothing() {
    for clean in [PORTS, LINKS, SLURM, IBSIM] {
        let pasted = format!("\u{feff}[root@gpu1 ~]# cat file\n```\n{clean}```\n$ ");
        let pasted = pasted.replace(' ', "\x1b[0m\u{a0}");
        let utf16: Vec<_> = pasted.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let saved =
            [pasted.replace('\n', " \r\n").into(), pasted.replace('\n', "\r").into(), utf16];
        for bytes in saved {
            assert!(Topology::parse("file", &bytes).unwrap() == parse(clean), "{clean}");
        }
    }
}

#[test]
fn a_file_in_no_known_format_is_told_the_known_ones() {
    for text in ["", "neither this nor that", "{\"version\": 1}", "[section]\nkey = 1"] {
        let message = refusal(text);
        assert!(message.contains("iblinkinfo") && message.contains("topology.conf"), "{message}");
    }
}

#[test]
fn a_long_toml_file_is_read_in_pieces_that_change_nothing() {
    let mut text = String::from("version = 1\n[[switch]]\nname = 's'\n");
    for number in 0..2000 {
        write!(text, "[[node]]\nname = 'n{number}'\n[[network]]\nname = 'e{number}'\n").unwrap();
        text += "[[node.device]]\nname = 'x'\n";
        text += if number % 2 == 0 { "[[node.device]]\n" } else { "" };
    }
    let topology = parse(&format!("{text}[subnet]\nlmc = 1"));
    assert_eq!(
        (topology.hosts.len(), topology.devices.len(), topology.settings.lmc),
        (2000, 3001, 1)
    );
    let line = text.lines().count() + 2;
    let message = refusal(&format!("{text}[[node]]\nname = 'n7'"));
    assert_eq!(message, format!("file:{line}: the name \"n7\" is used twice"));
    assert!(refusal(&format!("{text}[[node]]\nname = ")).starts_with(&format!("file:{line}: ")));
    assert!(
        refusal(&format!("{}[subnet]", text.replacen('\n', "\nsubnet.lmc = 1\n", 1)))
            .contains("duplicate key")
    );
}

#[test]
fn a_toml_list_that_would_fill_the_memory_is_refused() {
    let message = refusal(&format!("version = 1\nnode = [{}]", "{a=1},".repeat(60_000)));
    assert!(message.starts_with("file:1: one table or list here is too long"), "{message}");
}

proptest! {
    #[test]
    fn a_damaged_file_loads_or_names_itself(
        text in prop::sample::select(vec![PORTS, LINKS, SLURM, IBSIM]),
        edits in prop::collection::vec(any::<[prop::sample::Index; 2]>(), 1..6),
    ) {
        let mut bytes = Vec::from(text);
        for [to, from] in edits {
            *to.get_mut(&mut bytes) = *from.get(text.as_bytes());
        }
        if let Err(error) = Topology::parse("file", &bytes) {
            prop_assert!(error.to_string().starts_with("file:"));
        }
    }
}
