//! Data on a subnet: where it goes, what stops it, and what counts it.

use std::time::Duration;

use super::{SMALL_TREE, fabric, number, on, values};
use crate::harness::{Shell, eventually};
use crate::programs::MPI_OVER_VERBS;

#[test]
fn an_mpi_job_spans_three_nodes() {
    let shell = fabric(SMALL_TREE, "").within(300);
    shell.compile("collectives.c", "mpicc");
    shell.write("launch", "node=$1\nshift\nexec softib run --node \"$node\" -- sh -c \"$*\"\n");
    let launcher = "--mca plm_rsh_agent 'sh launch' --mca plm_rsh_no_tree_spawn 1";
    let job = format!("mpirun -H node1,node2,node3 {launcher} {MPI_OVER_VERBS}");
    assert_eq!(shell.run(&format!("{job} hostname | sort")).stdout, "node1\nnode2\nnode3\n");
    shell.run(&format!("{job} collectives")).assert_contains("3 ranks, 0 wrong values");

    // In its largest all-to-alls alone, each rank sends 5 times 256 KiB to each of the other two.
    let bytes_from =
        |leaf_port| 4 * number(&shell, &format!("perfquery -x {leaf_port}"), "PortRcvData");
    for leaf_port in ["5 1", "5 2", "6 1"] {
        assert!(bytes_from(leaf_port) > 10 << 18, "{leaf_port}");
    }
    assert!(bytes_from("6 3") + bytes_from("6 4") > 10 << 18);
    assert_eq!(bytes_from("6 2"), 0);
}

#[test]
fn nodes_in_different_partitions_cannot_connect() {
    let topology = r#"version = 1
        node = [{ name = "a" }, { name = "b" }, { name = "c" }]
        partition = [{ key = 0x10, full = ["a", "c"] }, { key = 0x20, full = ["b"] }]"#;
    let shell = fabric(topology, "");
    let pingpong = "ibv_rc_pingpong -n 10 -p $PORT";
    shell.pair(&on("c", pingpong), &format!("{pingpong} 127.0.1.3"));
    shell.pair(&on("c", "rping -s -V -C 3 -p $PORT"), "rping -c -V -C 3 -a 127.0.1.3 -p $PORT");

    let server = shell.serve(&on("b", "rping -s -C 3 -p $PORT"));
    shell.spawn("rping -c -C 3 -a 127.0.1.2 -p $PORT").wait().assert_contains("ROUTE_ERROR");
    server.kill();
    let _server = shell.serve(&on("b", pingpong));
    shell
        .spawn(&format!("{pingpong} 127.0.1.2"))
        .wait()
        .assert_contains("transport retry counter exceeded");
    assert!(number(&shell, "smpquery portinfo 2", "PkeyViolations") > 0);
    assert_eq!(number(&shell, "smpquery portinfo 3", "PkeyViolations"), 0);
    shell.run(&on("b", "ibv_devinfo -v | grep bad_pkey_cntr")).assert_lacks("0x0");
}

/// node4 receives what node1 sends to a group, and node3 is spared it.
pub(super) fn multicast_crosses_the_tree(shell: &Shell) {
    let receiver = shell.spawn(&on("node4", "stdbuf -oL mckey -m 239.1.1.1 -b 127.0.1.4 -C 20"));
    receiver.wait_for_output("receiving data transfers");
    let groups = shell.run("saquery -g");
    assert!(
        values(&groups.stdout, "MGID").iter().any(|mgid| mgid.ends_with("f01:101")),
        "{groups}"
    );
    shell.run("mckey -s -m 239.1.1.1 -b 127.0.1.1 -C 20");
    receiver.succeed().assert_contains("data transfers complete");
    let received = |node| number(shell, &on(node, "perfquery -x"), "PortMulticastRcvPkts");
    assert!(eventually(Duration::from_secs(10), || received("node4") == 20));
    assert_eq!(received("node3"), 0);
}

#[test]
fn multicast_follows_the_switches_tables() {
    multicast_crosses_the_tree(&fabric(SMALL_TREE, ""));
}

#[test]
fn each_rail_carries_its_own_connections() {
    let topology = r#"version = 1
        switch = [{ name = "rail0" }]
        network = [{ name = "rail1" }]
        node = [{ name = "a", device = [{ switch = "rail0" }, { network = "rail1" }] },
                { name = "b", device = [{ switch = "rail0" }, { network = "rail1" }] }]"#;
    let shell = fabric(topology, "");
    let rping = |address| {
        shell.pair(
            &on("b", "rping -s -V -C 3 -p $PORT"),
            &format!("rping -c -V -C 3 -a {address} -p $PORT"),
        )
    };
    let sent_to_b = || number(&shell, "perfquery 3 2", "PortXmitPkts");
    rping("127.1.1.2");
    assert_eq!(sent_to_b(), 0);
    rping("127.0.1.2");
    assert!(sent_to_b() > 0);
}
