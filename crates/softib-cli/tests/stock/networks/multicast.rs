//! Multicast between hosts, each in a network namespace.

use std::time::Duration;

use super::counter;
use crate::harness::{Lan, Process, Shell, eventually};

const MESSAGES: u64 = 10;

fn mckey(address: &str, group: &str) -> String {
    format!("stdbuf -oL mckey -b {address} -m {group} -C {MESSAGES} -S 500")
}

fn has_joined(shell: &Shell, group: &str) -> bool {
    shell.run("ip maddress show dev eth0").stdout.split_whitespace().any(|word| word == group)
}

fn member(shell: &Shell, address: &str, group: &str) -> Process {
    let member = shell.spawn(&mckey(address, group));
    member.wait_until("membership", || {
        member.stdout().contains("joined") && has_joined(shell, group)
    });
    member
}

fn a_group_reaches_its_members_once(network: &str, [group, other_group]: [&str; 2]) {
    let Some(lan) = Lan::new(4, 1500) else { return };
    let [sender, second, third, outsider] = [1, 2, 3, 4].map(|host| {
        let address = format!("{network}{host}");
        (lan.shell(host).start_fabric(&format!("--udp {address}")), address)
    });
    let hosts = [&sender, &second, &third];
    let members = hosts.map(|(shell, address)| member(shell, address, group));
    let _waiting = member(&outsider.0, &outsider.1, other_group);

    sender.0.run(&format!("{} -s", mckey(&sender.1, group)));

    for (member, (shell, _)) in members.into_iter().zip(hosts) {
        member.succeed().assert_contains("return status 0");
        assert_eq!(counter(shell, "received_packets"), MESSAGES);
        assert!(eventually(Duration::from_secs(30), || !has_joined(shell, group)));
    }
    assert_eq!(counter(&sender.0, "sent_packets"), MESSAGES);
    assert_eq!(counter(&outsider.0, "received_packets"), 0);
}

#[test]
fn an_ipv4_group_reaches_its_members_once() {
    a_group_reaches_its_members_once("203.0.113.", ["239.1.1.1", "239.1.1.2"]);
}

#[test]
fn an_ipv6_group_reaches_its_members_once() {
    a_group_reaches_its_members_once("fd00:1b::", ["ff05::1b:1", "ff05::1b:2"]);
}

#[test]
fn two_fabrics_on_one_machine_share_a_group() {
    let Some(lan) = Lan::new(1, 1500) else { return };
    lan.shell(1).privileged().run("ip address add 203.0.113.2/24 dev eth0");
    let [sender, receiver] =
        [1, 2].map(|n| lan.shell(1).start_fabric(&format!("--udp 203.0.113.{n}")));
    let member = member(&receiver, "203.0.113.2", "239.1.1.1");
    sender.run(&format!("{} -s", mckey("203.0.113.1", "239.1.1.1")));
    member.succeed().assert_contains("return status 0");
}
