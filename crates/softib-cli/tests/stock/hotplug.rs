//! Devices that are unplugged under running programs, and cuts that wait for a number of packets.

use crate::harness::{Port, Shell};

#[test]
fn a_program_sees_its_device_go_and_come_as_on_linux() {
    let shell = Shell::plain();
    shell.compile("hotplug.c", "cc -libverbs -lrdmacm -libumad");
    for (link, variable) in [("ib", ""), ("roce", "RDMAV_ALLOW_DISASSOC_DESTROY=1")] {
        let node = "[[node]]\nname = \"a\"\ndevice = [{}, {}]";
        shell.write("two.toml", format!("version = 1\nlink_layer = \"{link}\"\n{node}\n"));
        let line = format!("{variable} softib run --topology two.toml -- hotplug");
        shell.run(&line).assert_contains("plugged in again");
    }
}

#[test]
fn a_removed_device_is_listed_as_a_rule_until_heal() {
    let shell = Shell::on_fabric("--nodes a,b --fault 'remove a'");
    shell.run("ibv_devinfo -l").assert_contains("0 HCAs");
    shell.run("softib status").assert_contains("remove a/softib0");
    shell.run("softib fault heal && ibv_devinfo").assert_contains("PORT_ACTIVE");
}

#[test]
fn a_cut_after_some_packets_lets_just_those_pass() {
    for rule in [
        "down a",
        "down b:switch",
        "partition a b",
        "crash a",
        "crash b",
        "remove a/softib0",
        "remove b",
    ] {
        let shell = Shell::on_fabric(&format!(
            "--nodes a,b --time-scale 50 --explain --fault '{rule} after=100'"
        ));
        // Five writes of 256 packets. A port counts the one that the rule then drops.
        let (port, line) = (Port::claim(), "ib_write_bw -F -n 5 -s 1048576 -p $PORT");
        let _server = shell.serve_on(&port, line);
        let client = format!("! softib run --node b -- {line} 127.0.1.1");
        shell.spawn_on(&port, &client).succeed();
        shell.fabric().wait_for_output(&format!("was lost to the rule `{rule} after=100`"));
        if rule == "down a" {
            assert_eq!(shell.status()["nodes"][0]["ports"][0]["counters"]["received_packets"], 101);
        }
    }
}
