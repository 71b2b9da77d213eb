//! Copies of clusters, from the files of other tools.

use super::opensm::start_opensm;
use super::{fabric, on, values};
use crate::harness::{Shell, not_run, read};

const MELLANOX: &str = r#"# Initiated from node 0000000000000030 port 0000000000000031
vendid=0x2c9
devid=0xc738
switchguid=0x10
Switch 4 "S" # "top" base port 0 lid 1 lmc 0
[1] "A"[1] # "a HCA-1" lid 2 4xXDR
[2] "B"[1] # "b HCA-1" lid 3 4xFDR10

vendid=0x2c9
devid=0x1003
caguid=0x20
Ca 1 "A" # "a HCA-1"
[1] "S"[1] # lid 2 lmc 0 "top" lid 1 4xXDR

vendid=0x2c9
caguid=0x30
Ca 1 "B" # "b HCA-1"
[1] "S"[2] # lid 3 lmc 0 "top" lid 1 4xFDR10
"#;

#[test]
fn a_mellanox_cluster_keeps_its_rates_and_answers_vendor_attributes() {
    let shell = fabric(MELLANOX, "--sm none");
    let opensm = start_opensm(&shell, "");
    let log = opensm.stdout();
    assert!(!log.contains("ERR "), "{log}");
    assert_eq!(shell.run("hostname").stdout, "b\n");
    for (tool, shown) in [
        ("ibnetdiscover", "4xFDR10"),
        ("iblinkinfo", "(FDR10)"),
        ("ibportstate -D 0 1 query", "MLNX ext Port info"),
        ("ibqueryerrors", "0 bad nodes"),
        ("ibstatus", "40 Gb/sec (4X FDR10)"),
        (&on("a", "ibstatus"), "800 Gb/sec (4X XDR)"),
        ("vendstat -N $(saquery -L top)", "0xc738"),
    ] {
        assert_eq!(shell.run(tool).assert_contains(shown).stderr, "", "{tool}");
    }
    let port = shell.run("smpquery -D mlnxextportinfo 0").stdout;
    assert_eq!(values(&port, "LinkSpeedActive"), ["0x01"]);
}

#[test]
fn each_listing_loads_as_the_fabric_that_it_lists() {
    let topology = r#"version = 1
        fat_tree = { hosts = 5, ports = 4 }
        node = [{ name = "a", device = [{ rate = "1xDDR" }, { port = [{}, { rate = "4xFDR" }] }] }]"#;
    let original = fabric(topology, "--node node4");
    let expected = original.run("ibnetdiscover -p").stdout;
    for tool in ["ibnetdiscover -p -s", "iblinkinfo", "iblinkinfo -l -p"] {
        let copy = fabric(&original.run(tool).stdout, "");
        assert_eq!(copy.run("ibnetdiscover -p").stdout, expected, "{tool}");
    }
}

#[test]
fn hosts_of_slurms_topology_reach_each_other() {
    let shell = Shell::plain();
    shell.write("racks.conf", read("testdata/topologies/topology.conf"));
    shell.run("mkdir etc && mv racks.conf etc && echo 'Include racks.conf' >etc/topology.conf");
    let shell = shell.start_fabric("--topology etc/topology.conf");
    shell.run("ibtracert 1 $(saquery -L 'r2gpu3 softib0')").assert_contains("\"top\"");
}

/// Its cables with their rates, GUIDs and descriptions. ibsim has no manager to give LIDs.
const CABLES: &str = "ibnetdiscover -p | grep -F '(' | sed -E 's/(CA|SW) +[0-9]+/\\1/g' | sort";

#[test]
fn ibsims_files_mean_what_they_mean_to_ibsim() {
    let examples = std::fs::read_dir("/usr/share/doc/ibsim-utils/net-examples");
    let Ok(examples) = examples else { return not_run("ibsim's examples are not installed") };
    let paths = examples.map(|entry| entry.unwrap().path());
    let nets = paths.filter(|path| !path.ends_with("examples.README"));
    let texts = nets.map(|path| std::fs::read_to_string(path).unwrap());
    for text in texts.chain([read("testdata/topologies/modules.net")]) {
        let mut shell = Shell::plain();
        shell.write("net", &text);
        shell.set("IBSIM_SOCKNAME", &shell.path("ibsim").to_string_lossy());
        let ibsim = shell.spawn("exec stdbuf -oL ibsim --start --no-console net");
        ibsim.wait_for_output("simulator ready");
        let expected = shell.run(&format!("ibsim-run {CABLES}")).stdout;
        ibsim.kill();
        assert!(expected.lines().count() >= 4, "{expected}");
        assert_eq!(fabric(&text, "").run(CABLES).stdout, expected, "{text}");
    }
}
