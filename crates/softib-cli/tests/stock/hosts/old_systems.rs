//! The oldest kernel, played by refusing what is newer, and a C library that lacks functions which we hook.

use std::fs;

use super::{CRASH, RPING};
use crate::harness::Shell;
use crate::{bytes, habits};

const OLD_RUN: &str = "as_linux_4_18 softib run";

fn shell_with(programs: &[&str]) -> Shell {
    let shell = Shell::plain().within(300);
    shell.compile("as_linux_4_18.c", "cc");
    for program in programs {
        shell.compile(program, "cc -libverbs -lrdmacm");
    }
    shell
}

#[test]
fn programs_run_on_linux_4_18() {
    let shell = shell_with(&[]);
    bytes::install(&shell);
    habits::install(&shell);
    shell.compile("pinning", "cc -pthread -libverbs -ldl");
    shell.run("as_linux_4_18 softib doctor");
    shell.run(&format!("{OLD_RUN} --nodes a -- sh -c '{RPING}'"));
    shell.run(&format!("{OLD_RUN} -- bytecheck rc ud odp local-protection"));
    shell.run(&format!("{OLD_RUN} -- habits fork daemon async-events"));
    shell.run(&format!("{OLD_RUN} -- pinning ways failed-calls truncation"));
}

#[test]
fn a_crash_kills_without_a_pidfd() {
    shell_with(&[])
        .run(&format!("{OLD_RUN} --nodes a,b -- sh -c '{CRASH}'"))
        .assert_contains("status 137");
}

#[test]
fn a_withdrawn_event_leaves_its_channel_unreadable() {
    let shell = shell_with(&["withdrawn_event.c"]);
    shell.run(&format!("softib run -- withdrawn_event && {OLD_RUN} -- withdrawn_event"));
}

#[test]
fn registering_does_not_read_the_list_of_mappings() {
    let shell = shell_with(&["registrations.c"]);
    shell.run(&format!("{OLD_RUN} -- strace -o calls registrations"));
    let calls = fs::read_to_string(shell.path("calls")).unwrap();
    assert!(calls.contains("MADV_POPULATE_READ) = -1 EINVAL"));
    assert!(calls.matches("/maps\"").count() < 20, "{calls}");
}

#[test]
fn the_hook_of_a_function_that_the_c_library_lacks_works_or_is_not_there() {
    let shell = Shell::on_fabric("");
    shell.compile("newer_functions.c", "cc");
    let rename = r"sed 's/fstatat64\x00/fstatat6_\x00/g; s/getaddrinfo_a\x00/getaddrinfo__\x00/g'";
    shell.run(&format!("mkdir old && {rename} $(cc -print-file-name=libc.so.6) >old/libc.so.6"));
    shell.run("LD_LIBRARY_PATH=$PWD/old newer_functions");
}
