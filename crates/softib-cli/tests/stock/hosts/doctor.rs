//! `softib doctor` fails where programs would.

use crate::harness::Shell;

#[test]
fn it_tries_a_transfer_a_connection_and_a_query() {
    let output = Shell::plain().run("softib doctor");
    for check in ["transfer", "rdma_cm", "management"] {
        output.assert_contains(&format!("ok      {check}: "));
    }
}

/// The line that runs the doctor with a system call refused, if `condition` holds of its arguments.
fn refusing(call: &str, condition: &str) -> String {
    format!(
        "/usr/bin/python3 -c 'import os; from seccomp import *; it = SyscallFilter(ALLOW); \
         it.add_rule(ERRNO(1), \"{call}\", {condition}); it.load(); \
         os.execlp(\"softib\", \"softib\", \"doctor\")'"
    )
}

#[test]
fn it_fails_where_only_the_device_files_are_broken() {
    const F_SETSIG: &str = "Arg(1, EQ, 10)";
    let output = Shell::plain().spawn(&refusing("fcntl", F_SETSIG)).wait();
    output.assert_contains("ok      transfer").assert_contains("FAILED  rdma_cm: rdma_create_id");
    assert_eq!(output.assert_contains("FAILED  management: umad_open_port").status, 1);
}

#[test]
fn it_fails_where_no_program_can_attach() {
    let output = Shell::plain().spawn(&refusing("sendmsg", "")).wait();
    assert_eq!(
        output.assert_contains("ok      preloading").assert_contains("FAILED  transfer").status,
        1
    );
}
