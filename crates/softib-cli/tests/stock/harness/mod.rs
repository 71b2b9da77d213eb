//! Runs command lines as an ordinary user, on a fabric or outside one.
//!
//! ```ignore
//! let shell = Shell::on_fabric("--link roce");
//! shell.run("ibv_devinfo").assert_contains("PORT_ACTIVE");
//! shell.pair("rping -s -C 5 -p $PORT", "rping -c -a 127.0.0.1 -C 5 -V -p $PORT");
//! ```

mod compile;
mod lan;
mod port;
mod process;
mod rping;
mod shell;

use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, io, thread};

pub use lan::Lan;
pub use port::Port;
pub use process::{Output, Process};
pub use shell::{Pair, Shell};

/// Whether a line reports an error other than the real ones that docs/programs.md lists.
pub fn is_false_alarm(line: &str) -> bool {
    let is_real = line.contains("] error: qperf[") && line.ends_with("(deregistered_in_use)");
    line.contains("] error: ") && !is_real
}

/// Defines, for each `name(shell) { .. }`, the tests `name::infiniband` and `name::roce`.
macro_rules! on_both_links {
    ($($name:ident($shell:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn test($shell: &Shell) $body

            fn on_one_link(shell: &Shell) {
                test(shell);
                let said = shell.fabric().stderr();
                assert!(!said.lines().any($crate::harness::is_false_alarm), "{said}");
            }

            #[test]
            fn infiniband() {
                on_one_link(&Shell::on_fabric(""));
            }

            #[test]
            fn roce() {
                on_one_link(&Shell::on_fabric("--link roce"));
            }
        }
    )*};
}

/// A path from the top of the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A text file of the repository.
#[track_caller]
pub fn read(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Whether the tests may make namespaces and act as other users. If not, that counts as [`not_run`].
pub fn has_root() -> bool {
    if !is_root() {
        not_run("it needs root");
    }
    is_root()
}

/// Whether the shell's user may make namespaces of its own. If not, that counts as [`not_run`].
pub fn has_user_namespaces(shell: &Shell) -> bool {
    let is_allowed = shell.spawn("unshare --map-root-user --mount true").wait().status == 0;
    if !is_allowed {
        not_run("this machine refuses user namespaces to ordinary users");
    }
    is_allowed
}

/// Polls `condition`, ever less often, and says whether it came true within `limit`.
#[must_use]
pub fn eventually(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        let waited = start.elapsed();
        if waited > limit {
            return false;
        }
        thread::sleep((waited / 4).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
    true
}

/// Records that the calling test cannot run here. Under `CI=true` that fails it.
pub fn not_run(reason: &str) {
    let line = format!("{}: {reason}\n", thread::current().name().unwrap_or("a test"));
    assert!(env::var("CI").as_deref() != Ok("true"), "not run: {line}");
    // Unlike eprintln, this gets past the test runner's capture.
    io::stderr().write_all(format!("not run: {line}").as_bytes()).unwrap();
    if let Some(list) = env::var_os("SOFTIB_TEST_NOT_RUN") {
        let mut list = OpenOptions::new().append(true).create(true).open(list).unwrap();
        list.write_all(line.as_bytes()).unwrap();
    }
}

/// Something that `scripts/test` fetched. `None` counts as [`not_run`].
pub fn cached(name: &str) -> Option<PathBuf> {
    let cache = env::var_os("SOFTIB_TEST_CACHE").map_or_else(
        || PathBuf::from(format!("/var/tmp/softib-test-{}", rustix::process::geteuid().as_raw())),
        PathBuf::from,
    );
    let path = cache.join(name);
    if !path.exists() {
        not_run(&format!("{} is missing; scripts/test installs it", path.display()));
        return None;
    }
    Some(path)
}

/// Where conda-forge's rdma-core and UCX are. `None` counts as [`not_run`].
pub fn conda_prefix() -> Option<PathBuf> {
    Some(cached("conda/bin/ucx_perftest")?.parent()?.parent()?.to_owned())
}
