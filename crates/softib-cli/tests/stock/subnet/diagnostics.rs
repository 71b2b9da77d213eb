//! The tools of infiniband-diags, under the built-in manager.

use super::{SMALL_TREE, fabric, number, on, switch_exits, values};
use crate::harness::Shell;

#[test]
fn ibstat_smpquery_and_sminfo_agree_on_a_port() {
    let shell = fabric(SMALL_TREE, "--node node3");
    let ibstat = shell.run("ibstat").stdout;
    for (name, value) in [("State", "Active"), ("Rate", "100"), ("Base lid", "3"), ("SM lid", "5")]
    {
        assert_eq!(values(&ibstat, name), [value]);
    }
    let port = shell.run("smpquery portinfo 3").stdout;
    assert_eq!(
        port.split_once('\n').unwrap().1,
        shell.run("smpquery -D portinfo 0").stdout.split_once('\n').unwrap().1
    );
    for (name, value) in [
        ("Lid", "3"),
        ("SMLid", "5"),
        ("LinkState", "Active"),
        ("LinkWidthActive", "4X"),
        ("LinkSpeedExtActive", "25.78125 Gbps"),
        ("NeighborMTU", "4096"),
    ] {
        assert_eq!(values(&port, name), [value]);
    }
    assert_eq!(
        values(&shell.run("smpquery nodeinfo 3").stdout, "PortGuid"),
        values(&ibstat, "Port GUID")
    );
    assert_eq!(number(&shell, "smpquery switchinfo 6", "LinearFdbTop"), 8);
    shell.run("smpquery -c nodedesc 7 0,1").assert_contains("leaf1");
    shell.run("sminfo").assert_contains("sm lid 5 ").assert_contains("SMINFO_MASTER");
}

#[test]
fn ibtracert_follows_the_tables_that_ibroute_prints() {
    let shell = fabric(SMALL_TREE, "");
    let exits = switch_exits(&shell, 1, 4).unwrap();
    assert!(exits.len() == 3 && exits[2] == "leaf2/2", "{exits:?}");
    let uplink = exits[0].strip_prefix("leaf1/").unwrap();
    let routes = shell.run("ibroute 5");
    routes
        .assert_contains("0x0002 002")
        .assert_contains(&format!("0x0004 00{uplink}"))
        .assert_contains("8 valid lids");
}

#[test]
fn iblinkinfo_and_ibqueryerrors_show_a_cut_link() {
    let shell = fabric(SMALL_TREE, "");
    assert_eq!(shell.run("iblinkinfo -l | grep -c 'Active/  LinkUp'").stdout, "16\n");
    shell.run("ibqueryerrors").assert_contains("8 nodes checked, 0 bad nodes found");
    shell.run("ibportstate 6 2 disable");
    shell.run("iblinkinfo -d").assert_contains("Down/Disabled");
    shell.run(&on("node4", "ibstat")).assert_contains("State: Down");
    shell.run("ibportstate 6 2 enable");
    let errors = shell.spawn("ibqueryerrors").wait();
    errors
        .assert_contains("port 2: [LinkDownedCounter == 1]")
        .assert_contains("8 nodes checked, 2 bad nodes found");
    shell.run("ibqueryerrors -k >/dev/null; ibqueryerrors").assert_contains("0 bad nodes found");
}

#[test]
fn ibping_gets_replies_and_perfquery_counts_them() {
    let shell = fabric(SMALL_TREE, "");
    let server = shell.spawn(&on("node4", "ibping -S"));
    server.wait_until("server", || shell.spawn("ibping -c 1 4").wait().contains("1 received"));
    shell.run("perfquery -R 6 2");
    shell
        .run("ibping -f -c 50 4")
        .assert_contains("50 packets transmitted, 50 received")
        .assert_contains("node4");
    assert_eq!(number(&shell, "perfquery 6 2", "PortXmitPkts"), 50);
    assert_eq!(number(&shell, "perfquery -x 6 2", "PortRcvData"), 50 * (256 + 24) / 4);
}

#[test]
fn saquery_gets_every_record() {
    let shell = fabric(SMALL_TREE, "--node node4");
    let counts = [
        ("ClassPortInfo", 0),
        ("NodeRecord", 8),
        ("NodeRecord 3", 1),
        ("PortInfoRecord", 4 + 4 * 5),
        ("PortInfoRecord 5/2", 1),
        ("SL2VLTableRecord 5/1/2", 1),
        ("PKeyTableRecord", 8),
        ("VLArbitrationTableRecord 1", 2),
        ("InformInfoRecord", 0),
        ("LinkRecord", 16),
        ("LinkRecord 5/3 7", 1),
        ("ServiceRecord", 0),
        ("PathRecord", 64),
        ("MCMemberRecord", 1),
        ("LFTRecord", 4),
        ("MFTRecord", 4),
        ("GUIDInfoRecord", 8),
        ("SwitchInfoRecord", 4),
        ("SMInfoRecord", 1),
    ];
    for (query, count) in counts {
        let output = shell.run(&format!("saquery {query}"));
        let is_title = |line: &&str| line.ends_with("dump:") && !line.starts_with('\t');
        assert_eq!(output.stdout.lines().filter(is_title).count(), count, "{output}");
        assert_eq!(output.stderr, "");
    }
    let path = shell.run("saquery --src-to-dst 4:1").stdout;
    for (name, value) in
        [("dlid", "1"), ("slid", "4"), ("pkey", "0xFFFF"), ("mtu", "0x85"), ("rate", "0x90")]
    {
        assert_eq!(values(&path, name), [value]);
    }
    assert_eq!(values(&shell.run("saquery -s").stdout, "base_lid"), ["5"]);
    assert_eq!(values(&shell.run("saquery -g").stdout, "Mlid"), ["0xC000"]);
    assert_eq!(shell.run("saquery -L spine2").stdout, "8\n");
}

fn discovered(shell: &Shell, options: &str) -> String {
    shell.run(&format!("ibnetdiscover {options} | grep -v 'generated on'")).stdout
}

#[test]
fn ibnetdiscover_output_loads_as_the_same_fabric() {
    let topology = r#"version = 1
        subnet.lmc = 1
        fat_tree = { hosts = 20, ports = 6 }
        node = [{ name = "a", device = [{ guid = 0xe41d2d0300a1b2c0, rate = "1xDDR" }, { port = [{}, { rate = "4xFDR" }] }] }]"#;
    let original = fabric(topology, "--node a");
    let expected = discovered(&original, "");
    assert_eq!(expected.lines().filter(|line| line.starts_with("Ca\t")).count(), 22);
    assert!(expected.contains("(e41d2d0300a1b2c1)") && expected.contains("1xDDR"), "{expected}");
    for options in ["", "-g -f"] {
        let copy = fabric(&discovered(&original, options), "--node a");
        assert_eq!(discovered(&copy, ""), expected);
    }
}

#[test]
fn a_wrong_topology_is_refused_with_file_line_and_cause() {
    let shell = Shell::plain();
    shell.write("wrong.toml", "version = 1\n[[node]]\nname = \"a\"\nswitch = \"top\"\n");
    let output = shell.spawn("softib run --topology wrong.toml -- true").wait();
    assert_ne!(output.status, 0);
    output.assert_contains("wrong.toml:4: there is no node or switch called \"top\"");
}
