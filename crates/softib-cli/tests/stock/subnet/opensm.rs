//! Debian's OpenSM in charge of the subnet.

use std::time::Duration;

use super::{SMALL_TREE, fabric, number, on, switch_exits, values};
use crate::harness::{Process, Shell, eventually};

const LARGE_TREE: &str = "version = 1\n[fat_tree]\nhosts = 648\nports = 36\n";

/// Only a trap can start a sweep, so that a reroute shows that traps arrive.
pub fn start_opensm(shell: &Shell, options: &str) -> Process {
    let line = format!("OSM_CACHE_DIR=. OSM_TMP_DIR=. opensm --sweep 0 -d 2 -f stdout {options}");
    let opensm = shell.spawn(&line).within(300);
    opensm.wait_for_output("SUBNET UP");
    opensm
}

fn lid(shell: &Shell, node: &str) -> u64 {
    number(shell, &on(node, "ibstat"), "Base lid")
}

fn reroutes_under_rping(engine: &str) {
    let shell = fabric(LARGE_TREE, "--sm none").within(300);
    shell.run("ibstat").assert_contains("State: Initializing");
    let opensm = start_opensm(&shell, &format!("-R {engine}"));
    let log = opensm.stdout();
    assert!(
        log.contains(&format!("{engine} tables configured on all switches"))
            && !log.contains("ERR "),
        "{log}"
    );

    let (from, to) = (lid(&shell, "node20"), lid(&shell, "node200"));
    let before = switch_exits(&shell, from, to).unwrap();
    assert!(before.len() == 3 && before[0].starts_with("leaf2/"), "{before:?}");
    let server = shell.serve(&on("node200", "rping -s -V -S 1000 -C 3000 -p $PORT"));
    // The client blocks on its output until the link is cut, so the cut comes in mid-run.
    let client = on("node20", "rping -c -V -v -S 1000 -C 3000 -a 127.0.1.200 -p $PORT");
    let gate =
        "{ read -r; echo started; until [ -e cut ]; do sleep 0.1; done; grep -c 'ping data'; }";
    let client = shell.spawn(&format!("{client} | {gate}"));
    client.wait_for_output("started");

    shell.run(&format!("softib fault 'down {}' && touch cut", before[0]));
    let is_rerouted = || {
        switch_exits(&shell, from, to)
            .is_some_and(|after| after.len() == 3 && after[0] != before[0])
    };
    assert!(eventually(Duration::from_secs(120), is_rerouted));
    client.succeed().assert_contains("2999").assert_lacks("error");
    server.succeed();
}

#[test]
fn minhop_brings_up_648_hosts_and_reroutes_under_rping() {
    reroutes_under_rping("minhop");
}

#[test]
fn ftree_brings_up_648_hosts_and_reroutes_under_rping() {
    reroutes_under_rping("ftree");
}

#[test]
fn rdma_cm_takes_its_paths_and_groups_from_opensm() {
    let shell = fabric(SMALL_TREE, "--sm none");
    let opensm = start_opensm(&shell, "");
    let sminfo = shell.run(&on("node3", "sminfo"));
    sminfo
        .assert_contains(&format!("sm lid {} ", lid(&shell, "node1")))
        .assert_contains("SMINFO_MASTER");
    assert_eq!(values(&shell.run(&on("node3", "saquery NR")).stdout, "NodeDescription").len(), 8);
    shell.pair(
        &on("node4", "rping -s -V -C 3 -p $PORT"),
        &on("node2", "rping -c -V -C 3 -a 127.0.1.4 -p $PORT"),
    );
    super::traffic::multicast_crosses_the_tree(&shell);
    crate::rdma_cm::check_the_newest_calls(&shell);

    opensm.kill();
    let _server = shell.serve(&on("node4", "rping -s -C 3 -p $PORT"));
    shell
        .spawn(&on("node2", "rping -c -C 3 -a 127.0.1.4 -p $PORT"))
        .wait()
        .assert_contains("ROUTE_ERROR");
}

#[test]
fn opensm_sets_lmc_keys_partitions_and_lanes() {
    let shell = fabric(SMALL_TREE, "--sm none");
    shell.write("partitions", "Default=0x7fff : ALL, SELF=full;\nblue=0x10 : ALL_CAS=full;\n");
    shell.write("options", "m_key 0x1234\nm_key_protection_level 2\nqos TRUE\nqos_sl2vl 1,0,2,3,4,5,6,7,0,1,2,3,4,5,6,7\n");
    let opensm = start_opensm(&shell, "-F options -P partitions -l 2");
    assert!(!opensm.stdout().contains("ERR "), "{}", opensm.stdout());
    let last_lid = lid(&shell, "node4") + 3;
    assert_ne!(shell.spawn(&format!("smpquery -t 50 nodedesc {last_lid}")).wait().status, 0);
    let query = |what| shell.run(&format!("smpquery --m_key 0x1234 {what} {last_lid}"));
    query("nodedesc").assert_contains("node4 softib0");
    query("pkeys").assert_contains("0x7fff 0x8010");
    query("sl2vl").assert_contains("| 1| 0| 2|");
    assert_ne!(values(&query("portinfo").stdout, "MkeyViolations"), ["0"]);
    shell.pair(
        &on("node4", "rping -s -V -C 3 -p $PORT"),
        &on("node2", "rping -c -V -C 3 -a 127.0.1.4 -p $PORT"),
    );
}
