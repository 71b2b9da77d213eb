//! The `softib` command itself, where a test of it needs stock programs or an unusual machine.

use crate::harness::{Shell, has_user_namespaces};

#[test]
fn a_noexec_temporary_directory_is_named_and_another_one_mends_it() {
    let shell = Shell::plain();
    if !has_user_namespaces(&shell) {
        return;
    }
    let noexec = |line: &str| {
        let mount = "mount -t tmpfs -o noexec none $TMPDIR";
        shell.spawn(&format!("unshare --map-root-user --mount sh -c '{mount} && {line}'")).wait()
    };
    for (line, status) in [("softib run -- true", 125), ("softib up lab", 1), ("softib doctor", 1)]
    {
        let output = noexec(line);
        output.assert_contains("/tmp is mounted noexec").assert_contains("set TMPDIR");
        assert_eq!(output.status, status, "{output}");
    }
    noexec("TMPDIR=$HOME softib run -- ibv_devices").assert_contains("softib0");
}

#[test]
fn the_doctor_finds_that_direct_placement_is_refused() {
    let shell = Shell::plain();
    shell.compile("refuse_process_vm.c", "cc");
    shell
        .run("refuse_process_vm softib doctor")
        .assert_contains("limited direct placement: process_vm_readv is refused")
        .assert_contains("ok      stock libraries");
}

#[test]
fn the_doctor_names_the_package_of_a_library_that_does_not_load() {
    let shell = Shell::plain();
    shell.write("libibumad.so.3", "damaged");
    shell.run("LD_LIBRARY_PATH=$PWD softib doctor").assert_contains("install libibumad3\n");
}

#[test]
fn groff_sets_the_manual_page_without_a_warning() {
    let page = Shell::plain().run("softib man | groff -man -ww -Tascii -P-cbou -rLL=200n");
    assert_eq!(page.stderr, "");
    for text in ["SOFTIB RUN", "--time-scale <FACTOR>", "EXIT STATUS", "SOFTIB_LOG"] {
        page.assert_contains(text);
    }
}

#[test]
fn wait_returns_once_tcp_listens() {
    let shell = Shell::on_fabric("");
    let wait = shell.spawn("softib wait $PORT");
    shell.spawn("softib wait --timeout 1 $PORT").wait().assert_contains("nothing listens on port");
    assert!(wait.is_running());

    let server = shell.spawn("ibv_rc_pingpong -p $PORT");
    wait.succeed();
    shell.run("ibv_rc_pingpong -p $PORT 127.0.0.1");
    server.succeed();
}

#[test]
fn a_named_fabric_reports_the_failures_of_all_its_runs() {
    let output = Shell::plain().run(
        "softib up lab --report report.jsonl
         for port in 1 2; do softib run --fabric lab -- rping -c -a 127.0.0.1 -p 700$port; done >&2
         softib down lab && cat report.jsonl",
    );
    assert_eq!(output.stdout.matches(r#""kind":"cm_no_listener""#).count(), 2, "{output}");
}

#[test]
fn down_fails_if_the_report_could_not_be_written() {
    let line = "softib up lab --report /dev/full
                softib run --fabric lab -- rping -c -a 127.0.0.1; softib down lab";
    let output = Shell::plain().spawn(line).wait();
    output.assert_contains("softib: cannot write /dev/full: No space left");
    assert_eq!(output.status, 1);
}
