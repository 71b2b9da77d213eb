//! The files under recipes/, each run as far as a machine without a container engine allows.

use std::fs;
use std::path::Path;

use crate::bytes;
use crate::harness::{Output, Shell, cached, has_user_namespaces, read};

/// Runs a line that docs/recipes.md shows, in a copy of a recipe.
#[track_caller]
fn follow(shell: &Shell, recipe: &str, line: &str) -> Output {
    assert!(read("docs/recipes.md").contains(&format!("`{line}`")), "the page lacks `{line}`");
    shell.copy_in(&format!("recipes/{recipe}"));
    shell.run(&format!("cd recipes/{recipe} && {line}"))
}

#[test]
fn cargo_test_goes_through_a_runner() {
    // `nobody` may not be able to reach the toolchain.
    let mut shell = Shell::plain().privileged();
    let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
    let path = shell.run("printf %s $PATH").stdout;
    shell.set("PATH", &format!("{toolchain}:{path}"));
    follow(&shell, "cargo", "cargo test").assert_contains("1 passed");
}

#[test]
fn pytest_runs_on_one_fabric() {
    let shell = Shell::plain();
    follow(&shell, "pytest", "softib run -- pytest").assert_contains("2 passed");
    shell.spawn("pytest recipes/pytest").wait().assert_contains("these tests need a fabric");
}

#[test]
fn ctest_gives_each_test_a_fabric() {
    let line = "cmake -B build && cmake --build build && ctest --test-dir build -j 4";
    follow(&Shell::plain(), "ctest", line).assert_contains("0 tests failed out of 4");
}

/// python/tests runs today's workflow, and `scripts/package --check` this one's `cargo install`.
#[test]
fn the_workflow_and_the_fixtures_that_users_copied_from_the_first_release_run() {
    let (shell, workflow) = (Shell::plain(), read("testdata/kept/recipes/rdma.yml"));
    shell.copy_in("testdata/kept/recipes");
    for (_, step) in workflow.lines().filter_map(|line| line.split_once(" run: ")) {
        if let Some((_, packages)) = step.split_once("apt-get install -y ") {
            shell.run(&format!("dpkg --status {packages}"));
        } else if !step.starts_with("cargo install --locked --git ") {
            shell.run(step);
        }
    }
    for artifact in workflow.split_once("path: |").unwrap().1.split_whitespace() {
        assert!(fs::metadata(shell.path(artifact)).unwrap().len() > 0, "{artifact} is empty");
    }
}

/// What the page's `docker run` asks for.
const CONTAINER: &str = "bwrap --unshare-all --die-with-parent --cap-drop ALL --seccomp 3 3<filter \
    --ro-bind / / --proc /proc --dev /dev --size $((64 << 20)) --tmpfs /dev/shm \
    --tmpfs /tmp --ro-bind $PWD $PWD --unsetenv TMPDIR";

#[test]
fn an_unprivileged_container_with_a_small_dev_shm_is_enough() {
    let shell = Shell::plain();
    let Some(profile) = cached("seccomp.json") else { return };
    if !has_user_namespaces(&shell) {
        return;
    }
    let compiler = "crates/softib-cli/tests/stock/python/seccomp_filter.py";
    shell.copy_in(compiler);
    shell.run(&format!("/usr/bin/python3 {compiler} <{} >filter", profile.display()));
    let contained = |line: &str| shell.run(&format!("{CONTAINER} {line}"));

    contained("cat /proc/self/status")
        .assert_contains("CapBnd:\t0000000000000000")
        .assert_contains("NoNewPrivs:\t1")
        .assert_contains("Seccomp:\t2");
    contained("test ! -w $HOME");
    contained("softib doctor")
        .assert_contains("limited /dev/shm: 64 MiB are free")
        .assert_contains("ok      direct placement");

    let dockerfile = read("recipes/container/Dockerfile");
    let command = dockerfile.lines().find_map(|line| line.strip_prefix("CMD ")).unwrap();
    contained(command).assert_contains("ping data: rdma-ping-4");
    bytes::install(&shell);
    contained("softib run -- bytecheck rc").assert_contains("rc: ok");
}
