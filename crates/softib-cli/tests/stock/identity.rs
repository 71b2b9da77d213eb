//! A named node is a host of its own.

use crate::harness::Shell;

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
