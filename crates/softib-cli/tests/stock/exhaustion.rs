//! Running out of descriptors, memory or disk, at each point where that can happen.

use std::fs;

use crate::harness::{Output, Shell, has_root};
use crate::programs::{RPING_CLIENT, RPING_SERVER};

/// Runs an rping client after `squeeze`. Says whether it passed; if not, it or the fabric has named `cause`.
fn pings_or_names(shell: &Shell, squeeze: &str, cause: &str) -> bool {
    let _server = shell.serve(RPING_SERVER);
    let client = shell.spawn(&format!("{squeeze} && {RPING_CLIENT} -C 2 -v"));
    let is_named = || [client.stderr(), shell.fabric().stderr()].concat().contains(cause);
    let has_passed = || client.stdout().contains("rdma-ping-1: ");
    shell.fabric().wait_until(&format!("{cause:?} after {squeeze}"), || has_passed() || is_named());
    has_passed()
}

#[test]
fn a_program_that_is_short_of_descriptors_is_told_so() {
    let passes = |limit: &u32| {
        pings_or_names(&Shell::on_fabric(""), &format!("ulimit -n {limit}"), "Too many open files")
    };
    assert!((4..40).find(passes).is_some_and(|limit| limit > 4));
}

#[test]
fn a_fabric_that_is_short_of_descriptors_says_so_and_recovers() {
    let passes = |spare: &u32| {
        let shell = Shell::on_fabric("");
        let fabric = shell.fabric().id();
        let limit = |to: &str| format!("prlimit --pid {fabric} --nofile={to}:");
        let squeeze = limit(&format!("$(($(ls /proc/{fabric}/fd | wc -l) + {spare}))"));
        let has_passed = pings_or_names(&shell, &squeeze, "Too many open files");
        shell.run(&limit("256"));
        shell.pair("rping -s -C 2 -p $PORT", "rping -c -a 127.0.0.1 -C 2 -V -p $PORT");
        has_passed
    };
    assert!((0..30).find(passes).is_some_and(|spare| spare > 0));
}

#[test]
fn a_program_that_is_short_of_memory_is_told_so_and_never_hangs() {
    let shell = Shell::on_fabric("");
    let attempt = |megabytes: u32| {
        shell.spawn(&format!("ulimit -s 256 -v {}; {RPING_CLIENT} -C 1", megabytes << 10)).wait()
    };
    let failures: Vec<_> =
        (4..200).map(attempt).take_while(|output| !output.contains("REJECTED")).collect();
    for cause in ["Cannot allocate memory", "cannot start a thread: memory"] {
        assert!(failures.iter().any(|output| output.contains(cause)), "{cause}");
    }

    let huge_queue = "softib run --explain -- prlimit --as=200000000 ibv_rc_pingpong -r 4000000";
    shell.spawn(huge_queue).wait().assert_contains("ibv_create_cq failed with ENOMEM");
}

#[test]
fn a_fabric_that_is_short_of_memory_refuses_a_program_and_recovers() {
    let shell = Shell::on_fabric("");
    let fabric = shell.fabric().id();
    let sizes = fs::read_to_string(format!("/proc/{fabric}/statm")).unwrap();
    let pages: usize = sizes.split(' ').next().unwrap().parse().unwrap();
    let limit = pages * rustix::param::page_size() + (1 << 20);
    shell.run(&format!("prlimit --pid {fabric} --as={limit}:"));
    shell.spawn(&format!("{RPING_CLIENT} -C 1")).wait().assert_contains("Cannot allocate memory");
    shell.run(&format!("prlimit --pid {fabric} --as=unlimited: && ibv_devinfo"));
}

/// Runs `line` as the shell's usual user, with a file system of its own at `small`.
fn with_small_disk(shell: &Shell, size: &str, line: &str) -> Output {
    shell.write("line", line);
    let inside = format!(
        "mount -t tmpfs -o {size} small small && setpriv --reuid=65534 --regid=65534 --clear-groups bash line"
    );
    shell.spawn(&format!("mkdir -p small && unshare --mount sh -c '{inside}'")).wait()
}

#[test]
fn a_full_temporary_directory_is_named_and_left_empty() {
    if !has_root() {
        return;
    }
    let shell = Shell::plain().privileged();
    let line = "TMPDIR=small softib run --nodes a,b -- true; echo $?; find small -mindepth 2";
    let sizes = (1..10).map(|files| format!("nr_inodes={files}")).chain(["size=4k".into()]);
    for size in sizes {
        let output = with_small_disk(&shell, &size, line);
        output.assert_contains("/small").assert_contains("space");
        assert_eq!((&*output.stdout, output.stderr.lines().count()), ("125\n", 1), "{size}");
    }
}

#[test]
fn a_full_disk_ends_the_capture_but_not_the_programs() {
    if !has_root() {
        return;
    }
    let both = "rping -s -C 200 & softib wait 7174; rping -c -a 127.0.0.1 -C 200 -V && echo passed";
    let line = format!(
        "softib run --capture small/c -- sh -c '{both}'; echo status $?; softib decode small/c"
    );
    with_small_disk(&Shell::plain().privileged(), "size=64k", &line)
        .assert_contains("the capture small/c stops here: No space left on device")
        .assert_contains("passed\nstatus 125\n")
        .assert_contains("RTU");
}

#[test]
fn a_report_that_cannot_be_written_fails_the_run() {
    let line =
        format!("softib run --report /dev/full -- sh -c '({RPING_CLIENT} -C 1); true'; echo $?");
    let output = Shell::plain().run(&line);
    assert_eq!(output.assert_contains("/dev/full: No space left on device").stdout, "125\n");
}
