//! Two fabrics on two loopback addresses.

use super::{LoopbackHost, failures, loopback_address};
use crate::bytes;
use crate::harness::Shell;

fn check_bytes(server: &LoopbackHost, client: &LoopbackHost, arguments: &str) {
    bytes::install(&server.shell);
    bytes::install(&client.shell);
    let line = format!("bytecheck -p $PORT {arguments}");
    let pair =
        server.shell.pair_with(&client.shell, &line, &format!("{line} -a {}", server.address));
    pair.client.assert_lacks("skipped");
}

#[test]
fn every_byte_arrives_on_every_transport() {
    let (server, client) = (LoopbackHost::new(""), LoopbackHost::new(""));
    check_bytes(
        &server,
        &client,
        "rc pipeline fence atomics contended-atomics window-2 remote-protection",
    );
    // UC does not resend, so its messages must fit the socket's buffer.
    check_bytes(&server, &client, "-m 65537 uc ud xrc");
}

#[test]
fn a_capture_holds_the_packets_of_both_directions() {
    let (mut server, client) = (LoopbackHost::new("--capture both.pcapng"), LoopbackHost::new(""));
    let options = format!("-a {} -p $PORT -C 3 -V", server.address);
    server.shell.pair_with(
        &client.shell,
        &format!("rping -s {options}"),
        &format!("rping -c {options}"),
    );
    server.shell.stop_fabric();

    let opcodes =
        server.shell.run("tshark -r both.pcapng -T fields -e ip.src -e infiniband.bth.opcode");
    let (read_request, read_response) = (12, 16);
    opcodes.assert_contains(&format!("{}\t{read_request}\n", server.address));
    opcodes.assert_contains(&format!("{}\t{read_response}\n", client.address));
}

#[test]
fn a_packet_that_a_fault_corrupts_is_counted_by_its_receiver_and_resent() {
    let (server, client) =
        (LoopbackHost::new(""), LoopbackHost::new("--fault 'corrupt any rate=2%'"));
    check_bytes(&server, &client, "-m 65537 rc");
    assert!(failures(&server.shell, "udp_bad_icrc") > 0);
}

#[test]
fn many_processes_share_the_port() {
    let (server, client) = (LoopbackHost::new(""), LoopbackHost::new(""));
    let options = format!("-a {} -p $PORT -C 50 -S 9000 -V", server.address);
    let (serve, connect) = (format!("rping -s {options}"), format!("rping -c {options}"));
    // The second wave takes over the sockets of the first.
    for _ in 0..2 {
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| server.shell.pair_with(&client.shell, &serve, &connect));
            }
        });
    }
}

#[test]
fn the_port_is_bound_on_the_given_address_alone() {
    let host = LoopbackHost::new("");
    let sockets = host.shell.run("ss -Huanp").stdout;
    let ours =
        sockets.lines().filter(|line| line.contains(&format!("pid={},", host.shell.fabric().id())));
    let mut addresses: Vec<_> = ours.filter_map(|line| line.split_whitespace().nth(3)).collect();
    addresses.dedup();
    assert_eq!(addresses, [format!("{}:4791", host.address)]);
}

#[test]
fn a_run_that_ends_disconnects_its_peers() {
    let server = LoopbackHost::new("");
    let (address, _claim) = loopback_address();
    let port = crate::harness::Port::claim();
    let listener = server.shell.serve_on(&port, "rping -s -p $PORT");
    let outside = Shell::plain();
    let rping = format!("stdbuf -oL rping -c -v -a {} -p $PORT", server.address);
    let client = outside.spawn_on(&port, &format!("softib run --udp {address} -- {rping}"));
    client.wait_for_output("rdma-ping-1:");

    client.signal(rustix::process::Signal::TERM);

    listener.wait_for_output("DISCONNECT EVENT");
}

#[test]
fn a_taken_port_or_a_foreign_address_is_refused_with_what_to_do() {
    let host = LoopbackHost::new("");
    for (address, expected) in [
        (host.address.as_str(), "is taken; join the softib that has it with --fabric"),
        ("0.0.0.0", "choose from 127.0.0.1 (lo)"),
        ("no-such-link", "\"no-such-link\" is neither an address of this machine nor an interface"),
    ] {
        let output =
            Shell::plain().spawn(&format!("softib run --udp {address} -- echo ran")).wait();
        output.assert_contains(expected);
        assert!(output.status != 0 && output.stdout.is_empty(), "{output}");
        assert_eq!(output.stderr.lines().count(), 1, "{output}");
    }
}
