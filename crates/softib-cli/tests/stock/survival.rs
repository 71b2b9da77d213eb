//! What happens when processes die, stop or are confined, and what a run costs while nothing does.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Shell, eventually};
use crate::programs::{Pinging, RPING_CLIENT, RPING_SERVER};

const PATIENCE: Duration = Duration::from_secs(60);

/// The calls of all the command's threads, by `strace`.
fn system_calls(shell: &Shell, file: &str) -> u64 {
    let summary = fs::read_to_string(shell.path(file)).unwrap();
    summary.lines().last().unwrap().split_whitespace().nth(3).unwrap().parse().unwrap()
}

fn context_switches(pid: u32) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let status =
        threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("status")).unwrap());
    status
        .flat_map(|text| {
            text.lines()
                .filter(|line| line.contains("ctxt_switches"))
                .map(str::to_owned)
                .collect::<Vec<_>>()
        })
        .collect()
}

#[test]
fn a_stopped_peer_is_waited_for_however_many_timeouts_pass() {
    // All of rdma_cm's retries take 17 s, and so 17 ms here.
    let shell = Shell::on_fabric("--time-scale 1000");
    let traffic = Pinging::on(&shell);
    for _ in 0..5 {
        traffic.server.signal(Signal::STOP);
        std::thread::sleep(Duration::from_millis(100));
        traffic.server.signal(Signal::CONT);
        traffic.assert_goes_on();
    }
}

#[test]
fn a_killed_fabric_is_a_fatal_device_error_and_no_hang() {
    let shell = Shell::on_fabric("");
    let watcher = shell.spawn("exec ibv_asyncwatch");
    watcher.wait_for_output("async event FD");
    let Pinging { client, server } = Pinging::on(&shell);
    kill_process(Pid::from_raw(shell.fabric().id() as i32).unwrap(), Signal::KILL).unwrap();
    watcher.wait_for_output("IBV_EVENT_DEVICE_FATAL");
    client.wait().assert_contains("rdma_get_cm_event");
    server.wait();

    shell.spawn(&format!("{RPING_CLIENT} -C 1")).wait().assert_contains("cannot reach the fabric");
    shell.run("test -d $SOFTIB_FABRIC && softib run -- true && test ! -e $SOFTIB_FABRIC");
}

#[test]
fn a_program_that_spins_on_its_completion_queue_learns_of_a_killed_fabric() {
    let shell = Shell::on_fabric("");
    let line = "exec stdbuf -oL ibv_rc_pingpong -n 2000000000 -p $PORT";
    let server = shell.serve(line);
    let client = shell.spawn(&format!("{line} 127.0.0.1"));
    client.wait_for_output("remote address");
    let has_sent = || shell.status()["nodes"][0]["queue_pairs"][1]["state"] == "RTS";
    client.wait_until("its queue pair", has_sent);
    kill_process(Pid::from_raw(shell.fabric().id() as i32).unwrap(), Signal::KILL).unwrap();
    for program in [client, server] {
        let output = program.wait();
        assert!(output.contains("Flushed Error") || output.contains("Couldn't post"), "{output}");
    }
}

#[test]
fn no_network_socket_is_opened() {
    let shell = Shell::plain();
    let both = "rping -s -C 3 & until rping -c -a 127.0.0.1 -C 3; do :; done";
    shell.run(&format!("strace -f -qq -e trace=socket -o sockets softib run -- sh -c '{both}'"));
    let sockets = fs::read_to_string(shell.path("sockets")).unwrap();
    assert!(
        sockets.contains("AF_UNIX")
            && !sockets.contains("AF_INET")
            && !sockets.contains("AF_PACKET"),
        "{sockets}"
    );
}

#[test]
fn an_idle_fabric_and_its_programs_never_wake() {
    let shell = Shell::on_fabric("");
    let server = shell.serve(RPING_SERVER);
    let is_still = || {
        let count = || [server.id(), shell.fabric().id()].map(context_switches);
        let before = count();
        std::thread::sleep(Duration::from_secs(1));
        count() == before
    };
    assert!(eventually(PATIENCE, is_still));
}

#[test]
fn a_lone_write_is_placed_directly_and_works_as_well_when_that_is_refused() {
    let shell = Shell::on_fabric("");
    shell.compile("refuse_process_vm.c", "cc");
    crate::bytes::install(&shell);
    let line = "ib_write_lat -F -s 8 -n 1000 -p $PORT";
    let traced = "strace -f -qq -c -e trace=process_vm_writev -o calls";
    shell.pair(line, &format!("{traced} {line} 127.0.0.1"));
    assert!(system_calls(&shell, "calls") > 0);

    shell.mirrored(&format!("refuse_process_vm {line}"));
    shell.mirrored("refuse_process_vm ib_read_lat -F -s 8 -n 1000 -p $PORT");
    shell.run("refuse_process_vm bytecheck rc remote-protection odp").assert_contains("odp: ok");
}

#[test]
fn survivors_of_a_short_soak_neither_hang_nor_see_wrong_data() {
    let shell = Shell::plain().within(300);
    shell.compile("soak", "cc -pthread -lrdmacm -libverbs");
    shell.run("softib run -- soak 60").assert_contains("60 rounds");
}

#[test]
fn direct_placement_stops_the_moment_that_a_right_ends() {
    let shell = Shell::on_fabric("");
    shell.compile("placement.c", "cc -libverbs");
    // REM_INV_REQ_ERR is 9, REM_ACCESS_ERR 10 and RETRY_EXC_ERR 12.
    let statuses = [
        ("bounds", 10),
        ("deregister", 10),
        ("reregister", 10),
        ("remap", 10),
        ("disable", 9),
        ("destroy", 12),
    ];
    for (change, status) in statuses {
        assert_eq!(
            shell.run(&format!("placement {change}")).stdout,
            format!("{status}\n"),
            "{change}"
        );
    }
}
