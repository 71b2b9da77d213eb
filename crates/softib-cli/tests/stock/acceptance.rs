//! The programs that every RDMA developer tries first.

use crate::harness::{Pair, Port, Shell};
use crate::programs::{Pinging, UDADDY_PORT, assert_perftest_result, pingpong};

fn assert_clean(pair: &Pair) {
    pair.server.assert_no_complaint();
    pair.client.assert_no_complaint();
}

fn rping(shell: &Shell, address: &str) {
    let options = format!("-a {address} -p $PORT -C 10 -S 20000 -V");
    let pair = shell.pair(&format!("rping -s {options}"), &format!("rping -c {options} -v"));
    assert_clean(&pair);
    pair.client.assert_contains("ping data: rdma-ping-9: ");
}

/// Runs `program` with its own exchange of addresses, and with rdma_cm's.
fn perftest(shell: &Shell, program: &str) {
    for connection in ["", "-R"] {
        let pair = shell.mirrored(&format!("{program} {connection} -F -n 200 -p $PORT"));
        assert_clean(&pair);
        assert_perftest_result(&pair.client, "200");
    }
}

on_both_links! {
    ibv_devices(shell) {
        let output = shell.run("ibv_devices");
        let names = output.stdout.lines().skip(2).filter_map(|it| it.split_whitespace().next());
        assert_eq!(names.collect::<Vec<_>>(), ["softib0"]);
    }

    ibv_devinfo(shell) {
        let output = shell.run("ibv_devinfo -v");
        let link_layer = if shell.is_roce() { "Ethernet" } else { "InfiniBand" };
        output.assert_contains("PORT_ACTIVE").assert_contains("GID[  0]");
        output.assert_contains(&format!("link_layer:\t\t{link_layer}"));
        assert_eq!(output.stderr, "");
    }

    ibstat(shell) {
        let output = shell.run("ibstat");
        let link_layer = if shell.is_roce() { "Ethernet" } else { "InfiniBand" };
        output.assert_contains("CA 'softib0'").assert_contains("State: Active");
        output.assert_contains("Physical state: LinkUp");
        output.assert_contains(&format!("Link layer: {link_layer}")).assert_no_complaint();
    }

    ibv_rc_pingpong(shell) { pingpong(shell, "ibv_rc_pingpong -c") }
    ibv_rc_pingpong_with_events(shell) { pingpong(shell, "ibv_rc_pingpong -c -e") }
    ibv_ud_pingpong(shell) { pingpong(shell, "ibv_ud_pingpong -c") }

    rping_over_ipv4(shell) { rping(shell, "127.0.0.1") }
    rping_over_ipv6(shell) { rping(shell, "::1") }

    ucmatose(shell) {
        let pair = shell.pair("ucmatose -c 4 -p $PORT", "ucmatose -c 4 -p $PORT -s 127.0.0.1");
        assert_clean(&pair);
        pair.client.assert_contains("return status 0");
    }

    udaddy(shell) {
        let server = shell.serve_on(&Port::fixed(UDADDY_PORT), "udaddy");
        shell.run("udaddy -s 127.0.0.1").assert_no_complaint().assert_contains("return status 0");
        server.succeed().assert_no_complaint();
    }

    rdma_server_with_rdma_client(shell) {
        let pair = shell.pair("rdma_server -p $PORT", "rdma_client -s 127.0.0.1 -p $PORT");
        pair.server.assert_contains("rdma_server: end 0");
        pair.client.assert_contains("rdma_client: end 0");
    }

    cmtime(shell) {
        let server = shell.serve("stdbuf -oL cmtime -c 100 -p $PORT");
        let client = shell.run("cmtime -c 100 -p $PORT -s 127.0.0.1");
        client.assert_no_complaint().assert_contains("disconnect");
        server.kill().assert_no_complaint();
    }

    ib_send_lat(shell) { perftest(shell, "ib_send_lat") }
    ib_send_bw(shell) { perftest(shell, "ib_send_bw") }
    ib_write_lat(shell) { perftest(shell, "ib_write_lat") }
    ib_write_bw(shell) { perftest(shell, "ib_write_bw") }
    ib_read_lat(shell) { perftest(shell, "ib_read_lat") }
    ib_read_bw(shell) { perftest(shell, "ib_read_bw") }
    ib_atomic_lat(shell) { perftest(shell, "ib_atomic_lat") }
    ib_atomic_bw(shell) { perftest(shell, "ib_atomic_bw") }
}

#[test]
fn the_harness_does_not_run_programs_as_root() {
    assert_ne!(Shell::plain().run("id -u").stdout, "0\n");
}

#[test]
fn two_runs_use_the_same_rdma_port_and_never_meet() {
    let [first, second, third] = [(); 3].map(|()| Shell::on_fabric(""));
    let port = Port::claim();
    let (server, client) = ("rping -s -C 3 -p $PORT", "rping -c -a 127.0.0.1 -C 3 -V -p $PORT");
    let servers = [&first, &second].map(|shell| shell.serve_on(&port, server));

    third.spawn_on(&port, client).wait().assert_contains("RDMA_CM_EVENT_REJECTED, error 8");

    for (shell, server) in [&first, &second].into_iter().zip(servers) {
        shell.spawn_on(&port, client).succeed();
        server.succeed();
    }
}

#[test]
fn a_killed_server_disconnects_its_client_and_frees_its_port() {
    let shell = Shell::on_fabric("");
    let Pinging { client, server } = Pinging::on(&shell);

    server.kill();

    client.wait_for_output("DISCONNECT EVENT");
    let server = shell.serve("rping -s -C 1 -p $PORT");
    shell.run("rping -c -a 127.0.0.1 -C 1 -V -p $PORT");
    server.succeed();
}
