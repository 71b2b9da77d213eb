//! Programs that use the rest of the rdma_cm file: groups, XRC, rsockets, fio and libfabric.

use crate::harness::{Shell, conda_prefix};

const RSOCKETS: &str = "$(echo /usr/lib/*/rsocket/librspreload.so)";

/// `program` is rstream or riostream, and `mode` one of their `-T` options.
fn stream(shell: &Shell, program: &str, mode: &str) {
    let line = format!("{program} -S 20000 -C 10 -I 10 -T v -T {mode} -p $PORT");
    shell.compile("hang_up_last.c", "cc -shared -fPIC -lrdmacm -ldl");
    let preload = if mode == "a" { "$LD_PRELOAD $PWD/bin/hang_up_last" } else { "$LD_PRELOAD" };
    let server = format!("LD_PRELOAD=\"{preload}\" {line}");
    let pair = shell.pair(&server, &format!("{line} -s 127.0.0.1"));
    for side in [&pair.server, &pair.client] {
        side.assert_no_complaint().assert_contains("custom");
    }
}

fn mckey(shell: &Shell, group: &str, members: usize, sender_options: &str) {
    let line = format!("stdbuf -oL mckey -b 127.0.0.1 -m {group} -c {members}");
    let receiver = shell.spawn(&line);
    receiver.wait_until("members", || receiver.stdout().matches("joined dgid").count() == members);
    shell.run(&format!("{line} -s {sender_options}")).assert_contains("return status 0");
    receiver.succeed().assert_no_complaint().assert_contains("return status 0");
}

on_both_links! {
    mckey_to_a_group(shell) { mckey(shell, "239.1.1.1", 2, "") }
    mckey_from_a_member_that_only_sends(shell) { mckey(shell, "239.1.1.2", 1, "-o") }

    rdma_xserver_with_rdma_xclient(shell) {
        for kind in ["r", "x"] {
            let options = format!("-c {kind} -p $PORT");
            let pair = shell.pair(&format!("rdma_xserver {options}"), &format!("rdma_xclient -s 127.0.0.1 {options}"));
            pair.server.assert_no_complaint().assert_contains("end 0");
            pair.client.assert_no_complaint().assert_contains("end 0");
        }
    }

    rstream(shell) {
        for mode in ["b", "n", "a", "r"] {
            stream(shell, "rstream", mode);
        }
    }

    riostream(shell) {
        for mode in ["b", "n", "a"] {
            stream(shell, "riostream", mode);
        }
    }

    sockets_under_librspreload(shell) {
        for order in [format!("$LD_PRELOAD {RSOCKETS}"), format!("{RSOCKETS} $LD_PRELOAD")] {
            let line = format!("LD_PRELOAD=\"{order}\" rstream -T s -T b -T v -S 20000 -C 10 -I 10 -p $PORT");
            let server = shell.serve(&line);
            assert!(shell.status().to_string().contains("\"address\":\"0.0.0.0:"), "it listens by TCP");
            shell.run(&format!("{line} -s 127.0.0.1")).assert_no_complaint().assert_contains("custom");
            server.succeed().assert_no_complaint();
        }
    }

    rcopy(shell) {
        shell.run("head -c 3000001 /dev/urandom > original");
        let server = shell.serve("rcopy -p $PORT");
        shell.run("rcopy original 127.0.0.1:copy -p $PORT").assert_no_complaint();
        shell.run("cmp original copy");
        server.kill().assert_no_complaint();
    }

    fio(shell) {
        let common = "--ioengine=rdma --port=$PORT --bs=16k --size=1m";
        for verb in ["send", "write", "read"] {
            let client = format!("fio --name=c {common} --hostname=127.0.0.1 --verb={verb} --rw=write --iodepth=4");
            // fio allows no RNR retries, so its server must post a receive for every block at once.
            let pair = shell.pair(&format!("fio --name=s {common} --rw=read --iodepth=64"), &client);
            pair.client.assert_contains("err= 0").assert_contains("io=1024KiB");
        }
    }

    fi_pingpong(shell) {
        for endpoint in ["-p verbs -e msg", "-p 'verbs;ofi_rxm' -e rdm"] {
            let line = format!("fi_pingpong {endpoint} -c -I 10 -S 65536");
            let pair = shell.pair(&format!("{line} -B $PORT"), &format!("{line} -P $PORT 127.0.0.1"));
            pair.client.assert_no_complaint().assert_contains("=10");
        }
    }
}

/// Runs a program of ours on a host with an address besides the loopback, on both links.
fn passes_on_a_host(program: &str, arguments: &str) {
    let host = "[[node]]\nname = 'a'\ndevice = [{ port = [{ addresses = ['10.0.0.1/24', 'fe80::1/64'] }] }]";
    for link in ["infiniband", "roce"] {
        let shell = Shell::plain();
        shell.write("topology", format!("version = 1\nlink_layer = '{link}'\n{host}\n"));
        let shell = shell.start_fabric("--topology topology");
        shell.compile(&format!("{program}.c"), "cc -lrdmacm -libverbs");
        shell
            .run(&format!("softib run --node a -- {program} {arguments}"))
            .assert_contains("all cases passed");
    }
}

#[test]
fn what_no_stock_program_calls() {
    passes_on_a_host("rdma_cm_calls", "10.0.0.1 $PORT");
}

#[test]
fn a_channel_with_many_connections() {
    passes_on_a_host("rdma_cm_many", "10.0.0.1 $PORT");
}

#[test]
fn what_linux_refuses() {
    passes_on_a_host("rdma_cm_errors", "10.0.0.1 10.0.0.77 $PORT");
}

/// User events, and resolving names and services in the background.
pub fn check_the_newest_calls(shell: &Shell) {
    let Some(prefix) = conda_prefix() else { return };
    let paths = format!("-I{0}/include -L{0}/lib -Wl,-rpath,{0}/lib", prefix.display());
    shell.compile("rdma_cm_newest.c", &format!("cc {paths} -lrdmacm -libverbs -libumad"));
    shell.run("rdma_cm_newest").assert_contains("all cases passed");
}

#[test]
fn the_calls_of_the_newest_librdmacm() {
    check_the_newest_calls(&Shell::on_fabric(""));
}
