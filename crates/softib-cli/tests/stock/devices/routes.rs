//! The same files by every route through libc.

use std::collections::BTreeSet;

use crate::harness::{Shell, has_root};

fn with_program(shell: Shell) -> Shell {
    shell.compile("paths", "cc");
    shell.start_fabric("--nodes a,b")
}

#[track_caller]
fn lines(shell: &Shell, line: &str) -> BTreeSet<String> {
    shell.run(line).stdout.lines().map(str::to_owned).collect()
}

#[test]
fn paths_resolve_and_files_read_as_in_sysfs() {
    with_program(Shell::plain()).run("paths");
}

#[test]
fn nobody_can_change_the_files() {
    with_program(Shell::plain()).run("paths changes");
    if has_root() {
        with_program(Shell::plain().privileged()).run("paths changes");
    }
}

#[test]
fn every_way_of_listing_finds_the_same() {
    let shell = with_program(Shell::plain());
    for (top, ours) in [
        ("/sys/class", "l /sys/class/infiniband/softib0"),
        ("/sys/bus/pci", "l /sys/bus/pci/drivers/softib/1b00:00:00.0"),
        (
            "/sys/devices/pci1b00:00",
            "f /sys/devices/pci1b00:00/1b00:00:00.0/net/ib0/statistics/rx_bytes",
        ),
        ("/dev/infiniband", "c /dev/infiniband/umad0"),
    ] {
        let found = lines(&shell, &format!("find {top} -mindepth 1 -printf '%y %p\\n'"));
        assert!(found.contains(ours), "{found:?}");
        for way in ["readdir", "getdents", "scandir", "glob"] {
            assert_eq!(lines(&shell, &format!("paths {way} {top}")), found, "{way}");
        }
        let paths = lines(&shell, &format!("find {top}"));
        for way in ["nftw 1", "fts 16"] {
            assert_eq!(
                lines(&shell, &format!("paths {way} {top} | grep -o '/.*' | sed 's/.* //'")),
                paths,
                "{way}"
            );
        }
    }
}

#[test]
fn parents_list_ours_beside_the_machines() {
    let shell = Shell::on_fabric("");
    for (parent, ours) in [
        ("/dev", "infiniband"),
        ("/sys/class", "infiniband_verbs"),
        ("/sys/class/misc", "rdma_cm"),
        ("/sys/devices", "pci1b00:00"),
        ("/sys/bus/pci/devices", "1b00:00:00.0"),
        ("/sys/bus/pci/drivers", "softib"),
    ] {
        let listed = lines(&shell, &format!("ls -A {parent}"));
        let mut machines =
            std::fs::read_dir(parent).into_iter().flatten().map(|it| it.unwrap().file_name());
        assert!(listed.contains(ours), "{listed:?}");
        assert!(
            machines.all(|it| listed.contains(it.to_str().unwrap()) || it == "infiniband_cm"),
            "{listed:?}"
        );
    }
    // The tree's real place is an ordinary directory, which `find` can leave again.
    assert_eq!(shell.run("find /dev/infiniband $SOFTIB_FABRIC/nodes >/dev/null").stderr, "");
    shell.run(
        "cp -r /sys/class/infiniband/softib0/ports copy && grep -x 0 copy/1/counters/link_downed",
    );
}

/// A path through our tree gets our walk, and one that is as long but keeps out of it gets libc's.
#[test]
fn our_walks_act_as_those_of_libc() {
    let shell = with_program(Shell::plain());
    shell.run(
        "mkdir -p top/{a/b/c,empty,skipped/d,shut/e,one} outside && cd top && touch a/f a/b/g one/last ../outside/h && \
         mkfifo a/pipe && ln -s none dangling && ln -s .. a/b/up && ln -s ../outside follow && chmod 0 shut",
    );
    let nftw = [0, 1, 1 | 2, 1 | 4, 1 | 8, 4 | 8, 1 | 16].map(|flags| format!("nftw {flags}"));
    let fts = [2, 16, 16 | 4, 16 | 4 | 32, 16 | 64].map(|options| format!("fts {options}"));
    for way in nftw.iter().chain(&fts) {
        for top in ["top", "top/a/f", "none"] {
            let [ours, theirs] = ["/sys/class/infiniband", "/proc/sys/kernel"].map(|by| {
                shell.run(&format!("paths {way} {by}/../../..$PWD/{top}")).stdout.replace(by, "")
            });
            assert_eq!(ours, theirs, "{way} {top}");
        }
    }
    shell.run("chmod 755 top/shut");
}

#[test]
fn other_paths_keep_their_meaning_and_cost_no_system_call() {
    let shell = Shell::on_fabric("--nodes a,b");
    let names = "sys/class/infiniband sys/class/net dev/infiniband";
    let made = format!(
        "mkdir -p {names} && echo own >sys/class/net/lo && cd sys/class && cat net/lo && rm -r net && ls"
    );
    assert_eq!(shell.run(&made).stdout, "own\ninfiniband\n");
    let calls = |paths: &str| {
        let traced = format!(
            "strace -qq -e trace=%file,%desc,getcwd -o calls ls -d {paths} >/dev/null; wc -l <calls"
        );
        super::numbers(&shell, &traced)[0]
    };
    // One `statx` for each.
    assert_eq!(calls(". bin /dev/null /sys/kernel /usr/include/infiniband"), calls(".") + 4);
}
