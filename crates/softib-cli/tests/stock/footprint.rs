//! What a run must not take from the machine.

use std::fs;
use std::time::Duration;

use crate::harness::{Shell, eventually};
use crate::programs::RPING_SERVER;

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
fn no_network_socket_is_opened() {
    let shell = Shell::plain();
    let both = "rping -s -C 3 & softib wait 7174 && rping -c -a 127.0.0.1 -C 3";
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
    assert!(eventually(Duration::from_secs(60), is_still), "they woke in every second");
}
