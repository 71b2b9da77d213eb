//! What people bring: the other pingpongs, qperf, UCX and Open MPI, from Debian and from conda-forge.

use crate::harness::{Port, Shell, conda_prefix};
use crate::programs::{MPI_OVER_VERBS, UDADDY_PORT, pingpong};

fn qperf(shell: &Shell, tests: &str) {
    let connection = if shell.is_roce() { "-cm1" } else { "" };
    let line = format!("qperf -lp $PORT -t 1 {connection} 127.0.0.1 {tests} quit");
    let client = shell.pair("qperf -lp $PORT", &line).client;
    let results = client.stdout.lines().filter(|line| line.ends_with(':')).count();
    assert_eq!(results, tests.split(' ').count() + 1, "{client}");
    client.assert_no_complaint();
}

fn ucx_perftest(shell: &Shell, program: &str) {
    for test in [
        "-t am_lat -x rc_verbs -d softib0:1",
        "-t put_bw -x rc_verbs -d softib0:1 -D zcopy -s 65536",
        "-t get -x rc_verbs -d softib0:1 -D zcopy -s 65536",
        "-t am_bw -x ud_verbs -d softib0:1 -D bcopy -s 512",
        "-t tag_bw -s 262144",
    ] {
        let line = format!("UCX_TLS=rc_verbs,ud_verbs {program} -p $PORT -n 200 -w 10 {test}");
        let pair = shell.mirrored(&line);
        pair.server.assert_no_complaint();
        pair.client.assert_no_complaint().assert_contains("Final:");
    }
}

on_both_links! {
    uc_pingpong(shell) { pingpong(shell, "ibv_uc_pingpong -c") }
    srq_pingpong(shell) { pingpong(shell, "ibv_srq_pingpong -c") }
    xsrq_pingpong(shell) { pingpong(shell, "ibv_xsrq_pingpong") }
    rc_pingpong_with_the_newer_interfaces(shell) {
        for option in ["-N", "-t", "-j", "-o", "-o -O", "-o -P"] {
            pingpong(shell, &format!("ibv_rc_pingpong -c {option}"));
        }
    }

    qperf_over_rc(shell) {
        qperf(shell, "rc_lat rc_bw rc_bi_bw rc_rdma_read_bw rc_rdma_read_lat rc_rdma_write_bw");
        qperf(shell, "rc_rdma_write_lat rc_rdma_write_poll_lat");
    }
    qperf_atomics(shell) {
        qperf(shell, "rc_compare_swap_mr rc_fetch_add_mr ver_rc_compare_swap ver_rc_fetch_add");
    }

    ucx(shell) { ucx_perftest(shell, "ucx_perftest") }

    open_mpi_on_eight_ranks(shell) {
        shell.compile("collectives.c", "mpicc");
        let line = format!("mpirun -n 8 --oversubscribe {MPI_OVER_VERBS} collectives");
        let output = shell.spawn(&line).within(300).succeed();
        output.assert_contains("8 ranks, 0 wrong values").assert_no_complaint();
    }

    the_programs_of_rdma_core_65(shell) {
        let Some(prefix) = conda_prefix() else { return };
        let bin = prefix.join("bin");
        let bin = bin.display();
        shell.run(&format!("{bin}/ibv_devices")).assert_contains("softib0");
        shell.run(&format!("{bin}/ibv_devinfo -v")).assert_contains("PORT_ACTIVE");
        for program in ["rc_pingpong -c", "rc_pingpong -c -e -N", "uc_pingpong -c", "ud_pingpong -c", "srq_pingpong -c", "xsrq_pingpong"] {
            pingpong(shell, &format!("{bin}/ibv_{program}"));
        }
        for (server, client) in [
            ("rping -s -V -C 5", "rping -c -V -C 5 -a 127.0.0.1"),
            ("ucmatose", "ucmatose -s 127.0.0.1"),
            ("rdma_server", "rdma_client -s 127.0.0.1"),
            ("rstream -S 4096 -C 10 -I 10 -T v", "rstream -S 4096 -C 10 -I 10 -T v -s 127.0.0.1"),
        ] {
            let [server, client] = [server, client].map(|line| format!("{bin}/{line} -p $PORT"));
            shell.pair(&server, &client).client.assert_no_complaint();
        }
        let server = shell.serve_on(&Port::fixed(UDADDY_PORT), &format!("{bin}/udaddy"));
        shell.run(&format!("{bin}/udaddy -s 127.0.0.1")).assert_no_complaint();
        server.succeed();
    }

    the_programs_of_ucx_1_22(shell) {
        let Some(prefix) = conda_prefix() else { return };
        let info = shell.run(&format!("{}/bin/ucx_info -d", prefix.display()));
        info.assert_contains("Transport: rc_verbs").assert_contains("Transport: ud_verbs");
        ucx_perftest(shell, &format!("{}/bin/ucx_perftest", prefix.display()));
    }
}

/// qperf addresses these by LID alone, so they need the InfiniBand link layer.
#[test]
fn qperf_over_uc_and_ud() {
    let shell = Shell::on_fabric("");
    qperf(
        &shell,
        "uc_lat uc_bw uc_bi_bw uc_rdma_write_bw uc_rdma_write_lat uc_rdma_write_poll_lat",
    );
    qperf(&shell, "ud_lat ud_bw ud_bi_bw");
}
