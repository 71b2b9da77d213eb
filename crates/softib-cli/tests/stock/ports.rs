//! A named node has its own TCP and UDP ports, and rules cut its traffic.

use crate::harness::{Shell, read};

pub const TWO_RAILS: &str = r#"
version = 1
link_layer = "roce"
[[node]]
name = "a"
device = [{ addresses = ["10.0.0.1/24", "fd00::1/64"] }, { addresses = ["10.0.1.1/24"] }]
[[node]]
name = "b"
device = [{ addresses = ["10.0.0.2/24", "fd00::2/64"] }, { addresses = ["10.0.1.2/24"] }]
"#;

const TWO_LEAVES: &str = r#"
version = 1
switch = [{ name = "left" }, { name = "right" }]
link = [{ ends = ["left", "right"] }]
node = [
    { name = "a", switch = "left", addresses = ["10.0.0.1/24"] },
    { name = "b", switch = "right", addresses = ["10.0.0.2/24"] },
]
"#;

fn shell_for(topology: &str) -> Shell {
    let shell = Shell::plain().within(120);
    shell.write("fabric.toml", topology);
    shell.write("test_ports.py", read("crates/softib-cli/tests/stock/python/test_ports.py"));
    shell
}

fn scene(topology: &str, words: &str) {
    let line = format!("softib run --topology fabric.toml -- python3 test_ports.py {words}");
    shell_for(topology).run(&line).assert_contains("passed");
}

#[test]
fn each_node_has_its_own_ports_at_each_of_its_addresses() {
    scene(TWO_RAILS, "own_ports");
}

#[test]
fn tcp_keeps_names_bytes_and_endings() {
    scene(TWO_RAILS, "streams");
    scene(TWO_RAILS, "second_attempt");
}

#[test]
fn udp_keeps_names_and_reaches_late_and_broadcast_listeners() {
    scene(TWO_RAILS, "datagrams");
}

#[test]
fn a_cut_stalls_traffic_until_it_is_healed() {
    for rule in ["down a/softib0", "down b/softib0", "partition a b"] {
        scene(TWO_RAILS, &format!("cut '{rule}'"));
    }
    scene(TWO_LEAVES, "cut 'down left:right'");
}

#[test]
fn a_cut_spares_the_other_rail_and_times_out_a_sender() {
    scene(TWO_RAILS, "other_rail");
}

#[test]
fn a_crashed_node_is_silent_and_then_resets() {
    scene(TWO_RAILS, "crash");
}

#[test]
fn nodes_reach_the_machines_services_and_do_not_collide_with_them_or_another_run() {
    let line = "python3 test_ports.py machine softib run --topology fabric.toml --";
    shell_for(TWO_RAILS).run(line).assert_contains("passed");
}

#[test]
fn programs_on_two_nodes_meet_at_a_name_an_address_or_the_loopback() {
    let shell = shell_for(TWO_RAILS).start_fabric("--topology fabric.toml");
    for host in ["b", "10.0.1.2", "127.0.0.1", "localhost"] {
        let server = "ssh b ibv_rc_pingpong -g 1 -n 5 & softib wait 18515";
        let line = format!("{server} && ibv_rc_pingpong -g 1 -n 5 {host} && wait $!");
        shell.run(&line).assert_contains("GID ::ffff:10.0.0.2");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn go_is_on_its_node_although_it_makes_its_own_system_calls() {
    let shell = shell_for(TWO_RAILS).within(300);
    shell.write("host.go", read("crates/softib-cli/tests/stock/go/host.go"));
    shell.run("GOCACHE=$PWD/cache go build -o host host.go");
    let shell = shell.start_fabric("--topology fabric.toml");
    for resolver in ["go", "cgo"] {
        let line = format!(
            "export GODEBUG=netdns={resolver}; ssh b ./host & softib wait 7000 && ./host b && wait $!"
        );
        let expected = "\
a has [10.0.0.1/24 fd00::1/64] on eth0
b took TCP from 10.0.0.1 at 10.0.0.2:7000
b took UDP from 10.0.0.1
";
        assert_eq!(shell.run(&line).stdout, expected, "{resolver}");
    }
}
