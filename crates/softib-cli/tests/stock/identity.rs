//! A named node is a host of its own.

use crate::harness::{Shell, has_user_namespaces};
use crate::programs::MPI_OVER_VERBS;

fn on(shell: &Shell, node: &str, line: &str) -> String {
    shell.run(&format!("softib run --node {node} -- {line}")).stdout
}

#[test]
fn a_node_has_its_own_host_name_and_boot_id() {
    let shell = Shell::on_fabric("--nodes a,b");
    for line in ["hostname", "uname -n", "cat /etc/hostname", "cat /proc/sys/kernel/hostname"] {
        assert_eq!(shell.run(line).stdout, "a\n", "{line}");
        assert_eq!(on(&shell, "b", line), "b\n", "{line}");
    }
    let boot_id = |node| on(&shell, node, "cat /proc/sys/kernel/random/boot_id");
    assert_eq!(boot_id("a"), boot_id("a"));
    assert_ne!(boot_id("a"), boot_id("b"));
}

#[test]
fn the_default_node_keeps_the_machines_identity() {
    let line = "hostname; hostname -I; cat /proc/sys/kernel/random/boot_id";
    assert_eq!(Shell::on_fabric("").run(line).stdout, Shell::plain().run(line).stdout);
}

#[test]
fn nodes_are_looked_up_and_list_their_own_interfaces() {
    let shell = Shell::on_fabric("--nodes a,b");
    shell.compile("identity.c", "cc");
    let expected = "\
getaddrinfo a 127.0.1.1
gethostbyname a 127.0.1.1
getnameinfo a
getifaddrs lo 127.0.0.1 ib0 127.0.1.2
SIOCGIFCONF lo 127.0.0.1 ib0 127.0.1.2
";
    assert_eq!(on(&shell, "b", "identity a"), expected);
    on(&shell, "b", "identity localhost");
    for line in ["getent hosts a", "getent hosts 127.0.1.1", "head -1 /etc/hosts"] {
        let words = on(&shell, "b", line);
        assert_eq!(words.split_whitespace().collect::<Vec<_>>(), ["127.0.1.1", "a"], "{line}");
    }
}

#[test]
fn a_name_leads_to_the_first_port_that_has_a_cable() {
    let shell = Shell::plain();
    let node = |name| format!("{{ name = '{name}', device = [{{}}, {{ switch = 'top' }}] }}");
    let (a, b) = (node("a"), node("b"));
    shell.write(
        "second.toml",
        format!("version = 1\nswitch = [{{ name = 'top' }}]\nnode = [{a}, {b}]"),
    );
    let shell = shell.start_fabric("--topology second.toml");
    let server = "softib run --node b -- rping -s -C 1 -p $PORT";
    shell.pair(server, "rping -c -a b -C 1 -V -p $PORT").client.assert_no_complaint();
}

#[test]
fn ssh_runs_a_line_on_a_node_with_the_usual_flags() {
    let shell = Shell::on_fabric("--nodes a,b");
    for ssh in ["softib ssh b", "ssh -xq -oBatchMode=yes -p 22 me@b -T", "ssh -tt -- 127.0.1.2"] {
        let line = format!("{ssh} 'echo $SOFTIB_NODE;' uname -n '; ssh a hostname'");
        assert_eq!(shell.run(&line).stdout, "b\nb\na\n", "{ssh}");
    }
    assert_eq!(shell.run("echo hostname | ssh b").stdout, "b\n");
    assert_eq!(shell.run("echo unread | ssh -n b cat").stdout, "");
    assert_eq!(shell.run("mkfifo pipe; ssh -f b 'hostname >pipe'; cat pipe").stdout, "b\n");
    assert_eq!(shell.run("ssh b exit 7 || echo $?").stdout, "7\n");
    let refused = shell.run("softib ssh c true || echo $?");
    assert_eq!(refused.assert_contains("no host called").stdout, "255\n");
}

#[test]
fn ssh_leaves_other_hosts_and_forwarding_to_the_real_one() {
    let shell = Shell::on_fabric("--nodes a,b");
    shell.run(r#"printf '#!/bin/sh\necho real "$@"\n' >bin/ssh && chmod +x bin/ssh"#);
    for words in ["-x elsewhere true", "-L 1:b:2 b", "-V"] {
        assert_eq!(shell.run(&format!("ssh {words}")).stdout, format!("real {words}\n"));
    }
    assert_eq!(shell.run("softib run -- ssh b true").stdout, "real b true\n");
}

#[test]
fn a_process_stays_on_its_node_with_the_environment_of_another() {
    let shell = Shell::on_fabric("--nodes a,b");
    let there = ". ./saved; hostname; bash -c 'echo \\$SOFTIB_NODE'; ssh a hostname";
    assert_eq!(shell.run(&format!("export -p >saved; ssh b \"{there}\"")).stdout, "b\nb\na\n");
}

#[test]
fn mpirun_starts_a_rank_on_each_node_and_they_talk() {
    let shell = Shell::on_fabric("--nodes a,b,c,d").within(240);
    let names = shell.run("mpirun -H a,b,c,d hostname | sort");
    assert_eq!(names.stdout, "a\nb\nc\nd\n");
    shell.compile("collectives.c", "mpicc");
    let options = format!("--mca mpi_yield_when_idle 1 --bind-to none {MPI_OVER_VERBS}");
    let output = shell.run(&format!("mpirun -H a,b,c,d {options} collectives"));
    output.assert_contains("4 ranks, 0 wrong values");
}

#[test]
fn netlink_shows_the_nodes_own_interfaces_and_routes() {
    let shell = Shell::on_fabric("--nodes a,b");
    let words = |line| on(&shell, "b", line).split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(words("ip -brief -4 address"), "lo UP 127.0.0.1/8 ib0 UP 127.0.1.2/16");
    assert!(words("ip link show ib0").starts_with("2: ib0: <MULTICAST,UP,LOWER_UP> mtu 1500"));
    assert!(words("ip route").contains("127.0.0.0/16 dev ib0"));
    for (line, route) in [
        ("ip route get 127.0.1.1", "127.0.1.1 dev ib0 src 127.0.1.2"),
        ("ip route get 127.0.1.2", "local 127.0.1.2 dev lo"),
        ("ip route get 127.0.0.1", "local 127.0.0.1 dev lo"),
        ("ip route get 192.0.2.1", "192.0.2.1 dev ib0"),
    ] {
        assert!(
            words(line).replace("proto kernel scope link ", "").starts_with(route),
            "{}",
            words(line)
        );
    }
    shell.spawn("ip link set ib0 down").wait().assert_contains("not permitted");
    shell.spawn("ip link show ib7").wait().assert_contains("does not exist");
}

#[test]
fn netlink_serves_a_socket_that_is_connected_and_subscribed() {
    let shell = Shell::on_fabric("--nodes a,b");
    let script = "\
import os, socket, struct
link = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
link.bind((0, 1))
link.setsockopt(270, 1, 5)
link.connect((0, 0))
for send in link.send, lambda it: os.writev(link.fileno(), [it[:7], it[7:]]):
    send(struct.pack('IHHII4xi8x', 32, 18, 1, 1, 0, 2))
    answer, sender = link.recvfrom(4096)
    print(b'ib0' in answer, sender, link.getsockopt(socket.SOL_SOCKET, socket.SO_PROTOCOL))
";
    shell.write("ask.py", script);
    assert_eq!(shell.run("python3 ask.py").stdout, "True (0, 0) 0\n".repeat(2));
}

#[test]
fn a_network_namespace_inside_a_node_can_be_set_up() {
    let shell = Shell::on_fabric("--nodes a,b");
    if has_user_namespaces(&shell) {
        let output = shell.run("unshare -rn sh -c 'ip link set lo up && ip -brief link'");
        assert!(
            output.stdout.contains("LOOPBACK,UP") && !output.stdout.contains("ib0"),
            "{output}"
        );
    }
}

#[test]
fn an_interface_loses_its_carrier_with_its_port() {
    let shell = Shell::on_fabric("--nodes a,b --link roce");
    shell.run("softib fault 'down a'");
    shell.run("ip link show eth0").assert_contains("NO-CARRIER").assert_contains("state DOWN");
    assert!(on(&shell, "b", "ip link show eth0").contains("LOWER_UP"));
    shell.run("softib fault heal; ip link show eth0").assert_contains("LOWER_UP");
}
