//! The operators' stock tools.

use serde_json::{Value, json};

use super::{PORT, numbers};
use crate::harness::{Shell, cached};
use crate::programs::Pinging;

#[track_caller]
fn rdma(shell: &Shell, words: &str) -> Value {
    serde_json::from_str(&shell.run(&format!("rdma -j {words}")).stdout).unwrap()
}

#[test]
fn rdma_shows_devices_and_links() {
    let shell = Shell::on_fabric("--nodes a,b");
    let read = |path: &str| shell.run(&format!("cat {PORT}/{path}")).stdout.trim_end().to_owned();
    let device = &rdma(&shell, "dev")[0];
    assert_eq!([&device["ifname"], &device["node_type"]], ["softib0", "ca"]);
    assert_eq!(
        [&device["node_guid"], &device["fw"]],
        [&read("../../node_guid"), &read("../../fw_ver")]
    );
    let link = &rdma(&shell, "link")[0];
    assert_eq!([&link["state"], &link["physical_state"]], ["ACTIVE", "LINK_UP"]);
    assert_eq!(link["subnet_prefix"], "fe80:0000:0000:0000");
    assert_eq!(format!("{:#x}", link["lid"].as_u64().unwrap()), read("lid"));
    shell.run("softib fault 'down a'");
    assert_eq!(rdma(&shell, "link show softib0/1")[0]["state"], "DOWN");
    shell
        .run("softib ssh b rdma link")
        .assert_contains("softib0/1")
        .assert_contains("state ACTIVE");
    shell.run("rdma -d dev").assert_contains("RC_RNR_NAK_GEN");
    shell.run("rdma system").assert_contains("netns shared copy-on-fork on");
    shell.run("! rdma dev set softib0 name other").assert_contains("Operation not permitted");
}

#[test]
fn rdma_names_a_roce_links_interface() {
    let shell = Shell::on_fabric("--nodes a,b --link roce");
    let link = &rdma(&shell, "link")[0];
    assert_eq!([&link["netdev"], &link["netdev_index"]], [&json!("eth0"), &json!(2)]);
}

#[test]
fn rdma_shows_queue_pairs_with_their_processes() {
    let shell = Shell::on_fabric("");
    let pinging = Pinging::on(&shell);
    let all = rdma(&shell, "resource show qp");
    let of = |process: u32| all.as_array().unwrap().iter().find(|it| it["pid"] == process).unwrap();
    let (client, server) = (of(pinging.client.id()), of(pinging.server.id()));
    assert_eq!([&client["type"], &client["state"], &client["comm"]], ["RC", "RTS", "rping"]);
    assert_eq!([&client["rqpn"], &client["sq-psn"]], [&server["lqpn"], &server["rq-psn"]]);
    assert_eq!([&all[0]["type"], &all[1]["type"]], ["SMI", "GSI"]);
    let one = rdma(&shell, &format!("resource show qp link softib0/1 lqpn {}", client["lqpn"]));
    assert_eq!(one, json!([client]));
    let counts =
        || ["pd", "cq", "qp"].map(|kind| rdma(&shell, "resource")[0][kind].as_u64().unwrap());
    // librdmacm keeps a protection domain of its own.
    assert_eq!(counts(), [4, 2, 4]);
    drop(pinging);
    assert_eq!(counts(), [0, 0, 2]);
}

#[test]
fn rdma_lists_more_queue_pairs_than_one_message_holds() {
    let shell = Shell::on_fabric("");
    let write = "exec ib_write_bw -F -q 3000 -t 1 -s 8 --run_infinitely -p $PORT";
    let (_server, client) = (shell.serve(write), shell.spawn(&format!("{write} 127.0.0.1")));
    let count = || numbers(&shell, "rdma resource show qp | grep -c ' type RC ' || :")[0];
    client.wait_until("6,000 queue pairs", || count() == 6000);
}

#[test]
fn rdma_statistic_shows_the_hardware_counters() {
    let shell = Shell::on_fabric("--fault 'drop write nth=3'");
    shell.mirrored("ib_write_bw -F -s 65536 -n 10 -p $PORT");
    let counters = &rdma(&shell, "statistic show link softib0/1")[0];
    assert_eq!([&counters["packet_seq_err"], &counters["out_of_buffer"]], [1, 0]);
    shell
        .run("rdma statistic")
        .assert_contains("link softib0/1 out_of_buffer 0 out_of_sequence 1 ");
    assert_eq!(shell.run("rdma statistic qp show && rdma statistic qp mode").stderr, "");
}

#[test]
fn perftest_reports_how_counters_changed() {
    let shell = Shell::on_fabric("--nodes a,b");
    let write = "ib_write_bw -F -s 4096 -n 1000 -p $PORT";
    let client = format!("{write} -W counters/port_xmit_packets,hw_counters/out_of_buffer b");
    let output =
        shell.run(&format!("softib ssh b {write} & softib wait $PORT && {client} && wait $!"));
    output
        .assert_contains("counters/port_xmit_packets=1000\n")
        .assert_contains("hw_counters/out_of_buffer=0\n");
}

#[test]
fn lstopo_places_the_adapter_and_its_interface() {
    let shell = Shell::on_fabric("--nodes a,b");
    let shown = shell.run("lstopo-no-graphics | grep -A2 'PCI 1b00:00:00.0' | sed 's/^ *//'");
    assert_eq!(
        shown.stdout,
        "PCI 1b00:00:00.0 (InfiniBand)\nNet \"ib0\"\nOpenFabrics \"softib0\"\n"
    );
    assert_eq!(shown.stderr, "");
    let guid = shell.run("tr -d '\\n' </sys/class/infiniband/softib0/node_guid").stdout;
    shell
        .run("lstopo-no-graphics -v")
        .assert_contains(&format!("NodeGUID={guid}"))
        .assert_contains("Port1State=4");
}

#[test]
fn node_exporter_publishes_ports_counters_and_interfaces() {
    let Some(exporter) = cached("prometheus-node-exporter") else { return };
    let shell = Shell::on_fabric("--nodes a,b");
    shell.install(&exporter, "node_exporter");
    let write = "ib_write_bw -F -s 4096 -n 1000 -p $PORT";
    shell.run(&format!("softib ssh b {write} & softib wait $PORT && {write} b && wait $!"));
    let options = "--collector.disable-defaults --collector.infiniband --collector.netclass";
    let exporter =
        shell.spawn(&format!("exec node_exporter {options} --web.listen-address 127.0.0.1:$PORT"));
    exporter.wait_until("listener", || exporter.stderr().contains("Listening on"));
    let scrape = || {
        shell.run("exec 3<>/dev/tcp/127.0.0.1/$PORT; printf 'GET /metrics HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3")
    };
    let packets = numbers(&shell, &format!("cat {PORT}/counters/port_xmit_packets"))[0];
    assert!(packets >= 1000);
    scrape()
        .assert_contains("node_infiniband_info{board_id=\"softib\",device=\"softib0\",")
        .assert_contains("node_infiniband_state_id{device=\"softib0\",port=\"1\"} 4\n")
        .assert_contains(&format!(
            "port_packets_transmitted_total{{device=\"softib0\",port=\"1\"}} {packets}\n"
        ))
        .assert_contains("node_network_carrier{device=\"ib0\"} 1\n");
    shell.run("softib fault 'down a'");
    scrape()
        .assert_contains("node_infiniband_link_downed_total{device=\"softib0\",port=\"1\"} 1\n")
        .assert_contains("node_network_carrier{device=\"ib0\"} 0\n");
}
