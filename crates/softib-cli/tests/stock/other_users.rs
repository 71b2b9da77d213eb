//! Another user cannot join, read or disturb a fabric, nor plant the library that is preloaded.

use crate::harness::{Output, Shell, has_root};
use crate::programs::Pinging;

/// Like `/tmp`, the owner's temporary directory is open to all.
fn owner() -> Shell {
    let shell = Shell::plain();
    shell.run("chmod 755 . && chmod 1777 $TMPDIR");
    shell
}

/// Runs `line` as a user who is neither root nor the shells' usual one.
fn as_stranger(line: &str) -> Output {
    let shell = Shell::plain().privileged();
    shell.write("line", line);
    shell
        .spawn("chmod 755 . && setpriv --reuid=65533 --regid=65533 --clear-groups bash line")
        .wait()
}

#[track_caller]
fn assert_denied(line: &str) {
    let output = as_stranger(line);
    let is_denied = output.contains("Permission denied") || output.contains("not permitted");
    assert!(is_denied, "{line}: {}", output.stderr);
}

fn variable(shell: &Shell, launcher: &str, name: &str) -> String {
    shell.run(&format!("{launcher} printenv {name}")).stdout.trim().to_owned()
}

#[test]
fn a_stranger_reaches_nothing_of_a_running_fabric() {
    if !has_root() {
        return;
    }
    let mut owner = owner();
    // The strictness must not come from the user's umask.
    owner.write("lax", "umask 0");
    owner.set("BASH_ENV", "lax");
    let owner = owner.start_fabric("");
    let traffic = Pinging::on(&owner);
    let [fabric, library] = ["SOFTIB_FABRIC", "LD_PRELOAD"].map(|name| variable(&owner, "", name));
    for line in [
        format!("SOFTIB_FABRIC={fabric} softib status"),
        format!("SOFTIB_FABRIC={fabric} softib fault 'drop any'"),
        format!("ls {fabric}"),
        format!("rm {fabric}/socket"),
        format!("ln -sf /dev/null {library}"),
        format!("mv {fabric} {fabric}.old"),
        format!("mv $(dirname {fabric}) $(dirname {fabric}).old"),
        // Shared memory has no other name.
        format!("ls /proc/{}/fd", owner.fabric().id()),
    ] {
        assert_denied(&line);
    }
    traffic.assert_goes_on();
}

#[test]
fn the_fabric_turns_away_even_root_whom_no_mode_stops() {
    if !has_root() {
        return;
    }
    let owner = Shell::on_fabric("");
    let (root, fabric) = (Shell::plain().privileged(), variable(&owner, "", "SOFTIB_FABRIC"));
    root.spawn(&format!("SOFTIB_FABRIC={fabric} softib status"))
        .wait()
        .assert_contains("not this user's private directory");
    let connect = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); print(s.recv(1))";
    assert_eq!(root.run(&format!("python3 -c '{connect}' {fabric}/socket")).stdout, "b''\n");
    owner.fabric().wait_for_output("it runs as user 0, and a fabric serves only its own user");
}

#[test]
fn the_librarys_path_cannot_be_taken_after_its_fabric_has_ended() {
    if !has_root() {
        return;
    }
    let owner = owner();
    for fabric in [variable(&owner, "softib run --", "SOFTIB_FABRIC"), on_named_fabric(&owner)] {
        assert_denied(&format!("mkdir -p {fabric}"));
    }
}

/// The directory that a named fabric had.
fn on_named_fabric(owner: &Shell) -> String {
    let launcher = "softib up lab && trap 'softib down lab' EXIT && softib run --fabric lab --";
    variable(owner, launcher, "SOFTIB_FABRIC")
}

#[test]
fn a_directory_that_a_stranger_made_first_is_neither_used_nor_in_the_way() {
    if !has_root() {
        return;
    }
    let owner = owner();
    let planted = format!("{}/softib-65534/up-lab", variable(&owner, "", "TMPDIR"));
    as_stranger(&format!("umask 0; mkdir -p {planted} && echo made")).assert_contains("made");
    let fabric = on_named_fabric(&owner);
    assert!(fabric.ends_with("/up-lab") && fabric != planted, "{fabric}");
}

#[test]
fn a_temporary_directory_that_a_stranger_controls_is_passed_over() {
    if !has_root() {
        return;
    }
    let shell = Shell::plain().privileged();
    // The other places are replaced too, and `/tmp`, which holds the shell, is closed.
    shell.write(
        "line",
        r#"mkdir open theirs && chmod 777 open && chown 65533 theirs && chmod 1777 theirs
        mount --bind /tmp /tmp && mount -o remount,bind,ro /tmp && mount -t tmpfs own /var/tmp
        mount -t tmpfs -o noexec own /dev/shm
        run() { TMPDIR=$1 setpriv --reuid=65534 --regid=65534 --clear-groups softib run -- printenv LD_PRELOAD; }
        run open; run theirs
        chmod -t /var/tmp; run open"#,
    );
    let output = shell.spawn("unshare --mount bash line").wait();
    assert_eq!(output.stdout.matches("/var/tmp/softib-65534/run-").count(), 2, "{}", output.stderr);
    output
        .assert_contains("another user could replace files in ")
        .assert_contains("/open; set TMPDIR");
}
