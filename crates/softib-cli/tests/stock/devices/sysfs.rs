//! What the files hold.

use super::{PORT, numbers};
use crate::harness::Shell;

#[test]
fn a_device_has_an_adapters_attributes() {
    let shell = Shell::on_fabric("--nodes a,b");
    let has_numa = std::fs::exists("/sys/devices/system/node/node0").unwrap();
    for (file, text) in [
        ("board_id", "softib"),
        ("node_desc", "a softib0"),
        ("device/class", "0x020700"),
        ("device/numa_node", if has_numa { "0" } else { "-1" }),
        ("device/infiniband_mad/issm0/port", "1"),
        ("ports/1/state", "4: ACTIVE"),
        ("ports/1/phys_state", "5: LinkUp"),
        ("ports/1/rate", "100 Gb/sec (4X EDR)"),
        ("ports/1/gids/3", "0000:0000:0000:0000:0000:0000:0000:0000"),
        ("ports/1/gid_attrs/types/0", "IB/RoCE v1"),
        ("ports/1/pkeys/0", "0xffff"),
        ("ports/1/pkeys/1", "0x0000"),
    ] {
        assert_eq!(
            shell.run(&format!("cat /sys/class/infiniband/softib0/{file}")).stdout.trim_end(),
            text,
            "{file}"
        );
    }
    assert_eq!(
        numbers(&shell, &format!("ls {PORT}/pkeys | wc -l; ls {PORT}/gids | wc -l")),
        numbers(&shell, "ibv_devinfo -v | awk '/(pkey|gid)_tbl_len/ { print $2 }'"),
    );
    let guid = shell.run("tr -d '\\n' </sys/class/infiniband/softib0/node_guid").stdout;
    shell.run("ibv_devinfo").assert_contains(&guid);
}

#[test]
fn class_net_agrees_with_netlink_and_follows_the_port() {
    let shell = Shell::on_fabric("--nodes a,b --link roce");
    assert_eq!(
        shell.run("ls /sys/class/net; ls /sys/devices/virtual/net").stdout,
        "eth0\nlo\nlo\n"
    );
    let eth0 =
        |files: &str| shell.run(&format!("cd /sys/class/net/eth0 && echo $(cat {files})")).stdout;
    let link = shell
        .run("ip -o link show eth0 | sed -E 's|:.*mtu ([0-9]+).*ether ([^ ]+).*| \\1 \\2|'")
        .stdout;
    assert_eq!(eth0("ifindex mtu address"), link);
    assert_eq!(eth0("device/infiniband/*/ports/1/gid_attrs/ndevs/0"), "eth0\n");
    assert_eq!(eth0("carrier operstate speed"), "1 up 100000\n");
    shell.run("softib fault 'down a'");
    assert_eq!(eth0("carrier operstate speed"), "0 down -1\n");
}

#[test]
fn the_default_node_keeps_the_machines_interfaces() {
    let shell = Shell::on_fabric("--link roce");
    assert_eq!(
        shell.run("ls /sys/class/net").stdout,
        Shell::plain().run("ls /sys/class/net").stdout
    );
    assert_eq!(shell.run("cat /sys/class/infiniband/softib0/device/net/lo/ifindex").stdout, "1\n");
}

#[test]
fn counters_count_each_nodes_traffic_as_perfquery_does() {
    let shell = Shell::on_fabric("--nodes a,b");
    let write = "ib_write_bw -F -s 4096 -n 1000 -p $PORT";
    shell.run(&format!("softib ssh b {write} & softib wait $PORT && {write} b && wait $!"));
    let read = |node| format!("softib ssh {node} cat {PORT}/counters/port_{{xmit,rcv}}_data");
    let (a, b) = (numbers(&shell, &read("a")), numbers(&shell, &read("b")));
    assert!((1_024_000..1_100_000).contains(&a[0]) && a[1] < 20_000, "{a:?}");
    assert_eq!(b, [a[1], a[0]]);
    let queried = numbers(&shell, "perfquery -x | sed -n 's/^PortXmitData:\\.*//p'");
    assert!((a[0]..a[0] + 1000).contains(&queried[0]), "{queried:?}");
}

#[test]
fn hw_counters_count_transport_errors() {
    let shell = Shell::on_fabric("--fault 'drop write nth=3' --fault 'duplicate send count=1'");
    let read = |names: &str| numbers(&shell, &format!("cd {PORT}/hw_counters && cat {names}"));
    assert_eq!(read("out_of_sequence packet_seq_err duplicate_request"), [0, 0, 0]);
    shell.mirrored("ibv_rc_pingpong -p $PORT -n 5 -s 8");
    assert!(read("duplicate_request")[0] >= 1);
    shell.mirrored("ib_write_bw -F -s 65536 -n 10 -p $PORT");
    assert_eq!(read("out_of_sequence packet_seq_err req_cqe_error"), [1, 1, 0]);
}
