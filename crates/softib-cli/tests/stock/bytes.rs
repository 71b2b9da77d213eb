//! Our own program, c/bytecheck, which checks every byte moved and the bytes around it.

use crate::harness::Shell;

pub fn install(shell: &Shell) {
    shell.compile("bytecheck", "cc -O2 -libverbs");
}

/// Every case must pass: softib advertises all that they need, so none may be skipped.
fn check(shell: &Shell, cases: &str) {
    install(shell);
    let output = shell.spawn(&format!("bytecheck {cases}")).within(300).succeed();
    let expected: String = cases.split(' ').map(|case| format!("{case}: ok\n")).collect();
    assert_eq!(output.stdout, expected);
}

on_both_links! {
    reliable_connections(shell) { check(shell, "rc rc-srq rc-extended") }
    many_requests_in_flight(shell) { check(shell, "pipeline fence") }
    unreliable_connections(shell) { check(shell, "uc") }
    datagrams(shell) { check(shell, "ud ud-srq ud-extended") }
    extended_reliable_connections(shell) { check(shell, "xrc xrc-atomics") }
    atomics(shell) { check(shell, "atomics contended-atomics atomic-write") }
    regions(shell) { check(shell, "iova zero-based reregistration shared-file parent-domain") }
    device_memory(shell) { check(shell, "device-memory") }
    on_demand_paging(shell) { check(shell, "odp implicit-odp") }
    windows(shell) { check(shell, "window-1 window-2") }
    protection(shell) { check(shell, "remote-protection local-protection short-receive") }
}
