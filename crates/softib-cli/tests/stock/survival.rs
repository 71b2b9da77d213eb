//! What happens when processes die or stop.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::faults::RELAY_ALL;
use crate::habits;
use crate::harness::Shell;
use crate::programs::{Pinging, RPING_CLIENT};

fn kill_fabric(shell: &Shell) {
    kill_process(Pid::from_raw(shell.fabric().id() as i32).unwrap(), Signal::KILL).unwrap();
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
fn a_peer_that_stops_again_and_again_costs_no_retry() {
    for options in ["", "--capture tapped.pcapng", RELAY_ALL] {
        habits::check(&Shell::on_fabric(options), "", "stalls");
    }
}

#[test]
fn a_killed_fabric_ends_waits_for_events_and_is_named_by_a_run_that_joined_it() {
    let shell = Shell::on_fabric("--nodes a");
    habits::install(&shell);
    let program = shell.spawn("softib run --node a --explain -- habits dead-device");
    program.wait_for_output("waiting");
    kill_fabric(&shell);
    program.succeed().assert_contains("dead-device: ok").assert_contains("the fabric ended");
}

#[test]
fn a_killed_fabric_is_a_fatal_device_error_and_no_hang() {
    let shell = Shell::on_fabric("");
    let watcher = shell.spawn("exec ibv_asyncwatch");
    watcher.wait_for_output("async event FD");
    let Pinging { client, server } = Pinging::on(&shell);
    kill_fabric(&shell);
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
    kill_fabric(&shell);
    for program in [client, server] {
        let output = program.wait();
        assert!(output.contains("Flushed Error") || output.contains("Couldn't post"), "{output}");
    }
}

#[test]
fn survivors_of_a_short_soak_neither_hang_nor_see_wrong_data() {
    let shell = Shell::plain().within(300);
    shell.compile("soak", "cc -pthread -lrdmacm -libverbs");
    shell.run("softib run -- soak 60").assert_contains("60 rounds");
}
