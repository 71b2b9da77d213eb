//! Several softib hosts, each in a network namespace.

use crate::bytes;
use crate::harness::Lan;
use crate::programs::MPI_OVER_VERBS;

fn a_gibibyte_arrives_intact(percent: u64) {
    const MTU: u32 = 4200;
    let Some(lan) = Lan::new(2, MTU) else { return };
    lan.root.run(&format!("lan lose {} {percent}", lan.name));
    let [server, client] =
        [1, 2].map(|host| lan.shell(host).start_fabric("--udp eth0").within(600));
    bytes::install(&server);
    bytes::install(&client);

    let pair = server.pair_with(
        &client,
        "bytecheck -p $PORT bulk",
        "bytecheck -p $PORT -a 203.0.113.1 bulk",
    );

    pair.client.assert_contains("bulk: ok");
    let packets_each_way = (1 << 29) / 4096;
    let losses = lan.losses();
    assert_eq!(losses.len(), 2);
    for (packets, bytes) in losses {
        assert!(
            packets > packets_each_way * percent / 100 * 8 / 10,
            "only {packets} packets were dropped"
        );
        assert!(bytes / packets <= MTU.into(), "batches were dropped, not packets");
    }
}

#[test]
fn a_gibibyte_arrives_intact_at_1_percent_loss() {
    a_gibibyte_arrives_intact(1);
}

#[test]
fn a_gibibyte_arrives_intact_at_5_percent_loss() {
    a_gibibyte_arrives_intact(5);
}

#[test]
fn the_mtu_follows_the_interface() {
    for (interface_mtu, expected) in [(1500, "1024 (3)"), (4191, "2048 (4)"), (4192, "4096 (5)")] {
        let Some(lan) = Lan::new(1, interface_mtu) else { return };
        let output = lan.shell(1).run("softib run --udp eth0 -- ibv_devinfo");
        output.assert_contains(&format!("active_mtu:\t\t{expected}"));
    }
}

#[test]
fn ipv6_hosts_talk_though_an_interface_has_no_checksum_offload() {
    let Some(lan) = Lan::new(2, 1500) else { return };
    lan.shell(1).privileged().run("ethtool -K eth0 tx off");
    let [server, client] =
        [1, 2].map(|host| lan.shell(host).start_fabric(&format!("--udp fd00:1b::{host}")));
    let options = "-a fd00:1b::1 -p $PORT -C 10 -S 60000 -V";
    server.pair_with(&client, &format!("rping -s {options}"), &format!("rping -c {options}"));
}

#[test]
fn traffic_within_a_host_stays_off_the_network() {
    let Some(lan) = Lan::new(1, 1500) else { return };
    let host = lan.shell(1).start_fabric("--udp eth0");
    let udp_counters = || host.run("grep ^Udp: /proc/net/snmp").stdout;
    let before = udp_counters();
    host.pair("rping -s -p $PORT -C 10", "rping -c -a 203.0.113.1 -p $PORT -C 10 -V");
    assert_eq!(udp_counters(), before);
}

#[test]
fn mpirun_spans_three_hosts() {
    let Some(lan) = Lan::new(3, 1500) else { return };
    let head = lan.shell(0).privileged().within(240);
    head.compile("collectives.c", "mpicc");
    // In place of ssh: gives the command that host's network and name, and an ordinary user.
    let remote_shell = format!(
        "host=host${{1##*.}} net=/run/netns/{}-${{1##*.}}; shift\n\
         exec nsenter --net=$net unshare --uts sh -c \
         'hostname $0; exec setpriv --reuid 65534 --regid 65534 --clear-groups sh -c \"$1\"' $host \"$*\"",
        lan.name
    );
    head.write("remote-shell", remote_shell);

    let output = head.run(&format!(
        "mpirun --allow-run-as-root --mca plm_rsh_agent \"sh $PWD/remote-shell\" --mca plm_rsh_no_tree_spawn 1 \
         --leave-session-attached --launch-agent 'softib run --udp eth0 -- orted' \
         --host 203.0.113.1:2,203.0.113.2:2,203.0.113.3:2 --bind-to none --mca mpi_yield_when_idle 1 \
         {MPI_OVER_VERBS} collectives",
    ));

    output.assert_contains("6 ranks, 0 wrong values");
    for host in 1..=3 {
        let counters = lan.shell(host).run("awk '/^Udp: [0-9]/ { print $2 }' /proc/net/snmp");
        assert!(
            counters.stdout.trim().parse::<u64>().unwrap() > 100,
            "host {host} received too little"
        );
    }
}
