//! A stopped process's adapter goes on serving, and holds up nobody.

use crate::faults::RELAY_ALL;
use crate::harness::Shell;

fn shell() -> Shell {
    let shell = Shell::plain();
    shell.compile("stopped", "cc -pthread -libverbs");
    shell
}

#[test]
fn requests_complete_and_fail_as_usual_while_their_target_is_stopped() {
    let shell = shell();
    for scene in ["operations", "shared-receives", "errors"] {
        shell.run(&format!("softib run -- stopped {scene}"));
        shell.run(&format!("softib run -- stopped {scene} debugger"));
        shell.run(&format!("softib run --capture tapped.pcapng -- stopped {scene}"));
        shell.run(&format!("softib run {RELAY_ALL} -- stopped {scene}"));
    }
}

#[test]
fn a_target_that_is_stopped_at_any_instant_loses_and_repeats_nothing() {
    let shell = shell();
    for scene in ["polling-target", "passive-target"] {
        shell.run(&format!("softib run -- stopped {scene}"));
        shell.run(&format!("softib run -- stopped {scene} debugger"));
    }
}

#[test]
fn requests_wait_where_only_the_target_can_reach_its_memory() {
    let shell = shell();
    shell.compile("refuse_process_vm.c", "cc");
    shell.run("softib run -- stopped moved-pages");
    shell.run("refuse_process_vm softib run -- stopped waits");
    shell.run("refuse_process_vm softib doctor").assert_contains("limited stopped processes");
}

#[test]
fn a_stopped_process_holds_up_no_traffic_between_others() {
    let shell = shell();
    shell.compile("refuse_process_vm.c", "cc");
    for prefix in ["", "refuse_process_vm"] {
        shell.run(&format!("{prefix} softib run -- stopped bystanders"));
        shell.run(&format!("{prefix} softib run {RELAY_ALL} -- stopped bystanders"));
    }
}

#[test]
fn a_stopped_fabric_holds_up_no_traffic_on_known_paths() {
    let shell = shell().start_fabric("");
    shell.run(&format!("FABRIC={} stopped stopped-fabric", shell.fabric().id()));
}
