//! Containers that share a fabric, but not a PID namespace.

use super::CRASH;
use crate::harness::{Process, Shell, has_root};

/// Without random addresses, two such processes can differ in nothing that they tell each other.
const CONTAINER: &str = "unshare --pid --fork --kill-child --mount-proc setarch -R";

/// A shell, and the container of its fabric. There, processes that must be left alone have the next 50 IDs.
fn lab(options: &str) -> Option<(Shell, Process)> {
    let shell = has_root().then(|| Shell::plain().privileged())?;
    let script = format!(
        "for _ in $(seq 50); do sleep 600 & done; softib up lab$PORT {options} && echo ready; wait -n; echo struck"
    );
    let fabric = shell.spawn(&format!("{CONTAINER} bash -c '{script}'"));
    fabric.wait_until("fabric", || fabric.stdout().contains("ready"));
    Some((shell, fabric))
}

fn contained(line: &str) -> String {
    format!("{CONTAINER} softib run --fabric lab$PORT -- {line}")
}

#[test]
fn siblings_connect_and_transfer() {
    let Some((shell, _fabric)) = lab("") else { return };
    let server = shell.spawn(&contained("rping -s -C 5"));
    shell.run(&contained("softib wait 7174"));
    shell.run(&contained("softib status")).assert_contains("rping[");
    shell.run(&contained("rping -c -a 127.0.0.1 -C 5 -V"));
    server.succeed();
    shell.run(&contained("smpquery nd -D 0"));
}

#[test]
fn a_write_is_not_placed_in_the_process_that_has_its_targets_id_here() {
    let Some((shell, _fabric)) = lab("") else { return };
    let trace = "strace -f -e trace=process_vm_readv,process_vm_writev,prctl -o calls";
    let perftest = "ib_read_lat -F -n 200 -p $PORT";
    let server = shell.spawn(&contained(perftest));
    shell.run(&contained("softib wait $PORT"));
    shell.run(&format!("{trace} {}", contained(&format!("{perftest} 127.0.0.1"))));
    server.succeed();
    let calls = std::fs::read_to_string(shell.path("calls")).unwrap();
    assert!(calls.contains("PR_SET_NAME"), "{calls}");
    assert!(!calls.contains("process_vm_") && !calls.contains("PR_SET_PTRACER"), "{calls}");
}

#[test]
fn a_crash_kills_the_program_and_not_the_one_with_its_id_beside_the_fabric() {
    let Some((shell, fabric)) = lab("--nodes a,b") else { return };
    shell.run(&contained(&format!("sh -c '{CRASH}'"))).assert_contains("status 137");
    assert!(!fabric.stdout().contains("struck"));
}

#[test]
fn a_crash_ends_a_containers_first_process_which_no_signal_from_beside_it_kills() {
    let Some((shell, _fabric)) = lab("--nodes a,b") else { return };
    let on_b = "softib run --fabric lab$PORT --node b --";
    let server = shell.spawn(&format!("{on_b} {CONTAINER} rping -s"));
    shell.run(&format!("{on_b} sh -c 'softib wait 7174 && softib fault crash b'"));
    assert_eq!(server.wait().status, 137);
}

#[test]
fn a_siblings_death_frees_its_port() {
    let Some((shell, _fabric)) = lab("") else { return };
    for _ in 0..2 {
        shell.run(&contained("sh -c 'rping -s & softib wait 7174 && kill -9 $!'"));
        shell.run(&format!("! {}", contained("softib wait --timeout 0 7174")));
    }
}
