//! Programs as they really are: threads, forks, signals, loaders, sanitisers and debuggers.

use crate::harness::{Shell, conda_prefix};

pub const LIBRARIES: &str = "-pthread -libverbs -lrdmacm";

pub fn install(shell: &Shell) {
    shell.compile("habits", &format!("cc {LIBRARIES}"));
}

/// Runs cases of c/habits, started by `launcher`.
pub fn check(shell: &Shell, launcher: &str, cases: &str) {
    install(shell);
    let output = shell.run(&format!("{launcher} habits {cases}"));
    for case in cases.split(' ') {
        output.assert_contains(&format!("{case}: ok"));
    }
}

pub fn check_alone(cases: &str) {
    check(&Shell::on_fabric(""), "", cases);
}

on_both_links! {
    misuse_gets_linuxs_errno_and_changes_nothing(shell) { check(shell, "", "misuse batches") }
    tables_and_timestamps(shell) { check(shell, "", "tables timestamps") }
    asynchronous_events_name_their_objects(shell) { check(shell, "", "async-events") }
}

#[test]
fn a_destroy_leaves_an_event_thread_the_event_that_it_has_seen() {
    check_alone("destroy-under-event-thread");
}

#[test]
fn many_threads_share_a_queue_pair() {
    check_alone("threads");
}

#[test]
fn bulk_data_between_many_processes_arrives_whole_in_bounded_memory() {
    check(&Shell::on_fabric("").within(180), "", "all-to-all");
}

#[test]
fn pollers_that_share_a_core_with_a_busy_process_miss_no_message() {
    check(&Shell::on_fabric("").within(180), "", "busy-neighbor");
}

#[test]
fn threads_with_queues_of_their_own_still_share_keys_queues_and_a_process() {
    for case in [
        "threads-apart",
        "keys-across-threads",
        "queue-across-threads",
        "overrun-across-threads",
        "one-process-apart",
    ] {
        check_alone(case);
    }
}

#[test]
fn a_forked_child_gets_an_adapter_of_its_own() {
    check_alone("fork system daemon");
}

#[test]
fn waiting_calls_act_as_a_read_does_under_signals_and_cancellation() {
    check_alone("signals cancellation");
}

#[test]
fn a_program_ends_with_its_last_thread() {
    check_alone("last-thread");
}

#[test]
fn handlers_of_signals_forks_and_exits_may_clean_up() {
    check(&Shell::on_fabric("--nodes a"), "", "exit-in-handler fork-handler late-lookup");
}

#[test]
fn a_daemon_that_closes_every_descriptor_gets_a_new_adapter_and_keeps_its_files() {
    check_alone("closed-descriptors");
}

#[test]
fn a_wait_outlasts_the_destruction_of_its_channel() {
    check_alone("destroyed-channel");
}

#[test]
fn acknowledging_too_many_events_hangs_as_in_libibverbs_and_is_explained() {
    let shell = Shell::on_fabric("--explain");
    install(&shell);
    let program = shell.spawn("exec habits surplus-acknowledgement");
    shell.fabric().wait_for_output("acknowledged 2 more events than it took");
    assert!(program.is_running());
}

#[test]
fn a_run_that_joins_a_fabric_reports_every_failure_up_to_its_end() {
    let shell = Shell::on_fabric("--nodes a");
    check(&shell, "softib run --node a --report report.jsonl --", "many-refusals");
    let report = crate::faults::report(&shell);
    assert_eq!(report.iter().map(|line| line["count"].as_u64().unwrap()).sum::<u64>(), 5000);
}

#[test]
fn our_descriptors_work_with_epoll_dup_and_o_nonblock() {
    check_alone("descriptors");
}

#[test]
fn unmapping_registered_memory_crashes_nobody() {
    check_alone("unmapping");
}

#[test]
fn closing_a_context_releases_its_objects() {
    check_alone("closing");
}

#[test]
fn under_gdb() {
    let gdb = "gdb -q -batch -return-child-result -ex 'break echo' -ex run -ex delete -ex continue";
    check(&Shell::on_fabric(""), &format!("{gdb} --args"), "misuse descriptors");
}

#[test]
fn ordinary_tools_read_and_list_our_sysfs() {
    let shell = Shell::on_fabric("");
    for line in [
        "ls /sys/class/infiniband",
        "cd /sys/class/infiniband && echo *",
        "basename /sys/class/infiniband/*",
        "find /sys/class/infiniband -mindepth 1 -maxdepth 1 -printf '%f\\n'",
        "cat /sys/class/infiniband_mad/umad0/ibdev",
        "python3 -c 'import os; print(*os.listdir(\"/sys/class/infiniband\"))'",
    ] {
        assert_eq!(shell.run(line).stdout, "softib0\n", "{line}");
    }
    assert_eq!(shell.run("ls -lR /sys/class/infiniband/ /dev/infiniband").stderr, "");
    shell.run("test -c /dev/infiniband/uverbs0 && test ! -e /sys/class/infiniband/mlx5_0");
}

#[test]
fn a_process_that_opens_no_device_gets_no_thread_and_no_descriptor() {
    let line = "ls /proc/self/task /proc/self/fd | wc -l";
    assert_eq!(Shell::on_fabric("").run(line).stdout, Shell::plain().run(line).stdout);
}

#[test]
fn every_public_name_of_the_newest_libibverbs_is_exported() {
    let Some(prefix) = conda_prefix() else { return };
    let names = |library: &str| {
        format!(
            "<(nm -D --defined-only {library} | grep -v PRIVATE | awk '$2 == \"T\" {{ print $3 }}' | cut -d@ -f1 | sort -u)"
        )
    };
    let stock = names(&format!("{}/lib/libibverbs.so.1", prefix.display()));
    let shell = Shell::on_fabric("");
    shell.run(&format!("cat {stock}")).assert_contains("ibv_query_port_speed");
    assert_eq!(shell.run(&format!("comm -23 {stock} {}", names("$LD_PRELOAD"))).stdout, "");
}

#[test]
fn a_rule_fails_one_call_of_a_verb_in_any_of_its_forms() {
    // The program registers through `ibv_reg_mr`, and creates its queue pairs with `ibv_create_qp_ex`.
    for verb in ["ibv_open_device", "ibv_reg_mr", "ibv_create_qp", "ibv_post_recv"] {
        let shell = Shell::on_fabric(&format!("--fault 'fail {verb} nth=1 errno=ENOSPC'"));
        shell.compile("habits", &format!("cc {LIBRARIES}"));
        shell.spawn("habits system").wait().assert_contains("(errno 28)");
        shell.run("habits system");
    }
}

#[test]
fn a_rule_fails_one_call_of_librdmacm() {
    for call in ["listen", "resolve_route", "connect", "accept", "get_cm_event"] {
        let shell = Shell::on_fabric(&format!("--fault 'fail rdma_{call} nth=1 errno=ENOSPC'"));
        install(&shell);
        let output = shell.spawn("habits connect").wait();
        output.assert_contains(&format!("rdma_{call}(")).assert_contains("(errno 28)");
        shell.run("habits connect");
    }
}
