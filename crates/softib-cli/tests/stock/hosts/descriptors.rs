//! A hard limit of 1,024 descriptors.

use super::{CRASH, RPING};
use crate::harness::Shell;

fn in_a_crowd(size: &str, line: &str) -> String {
    let shell = Shell::plain().within(300);
    shell.compile("crowd.c", "cc -libverbs -lrdmacm");
    let output =
        shell.run(&format!("ulimit -n 1024; softib run --nodes a,b -- crowd {size} '{line}'"));
    output.assert_contains("crowd: ok").stdout.clone()
}

#[test]
fn a_fabric_holds_300_processes_and_goes_on_serving() {
    assert!(in_a_crowd("300 1", &format!("{RPING} && ({CRASH})")).contains("status 137"));
}

#[test]
fn one_processs_channels_do_not_count_against_anothers() {
    in_a_crowd("4 300", RPING);
}
