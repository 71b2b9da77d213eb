//! The system's rping, without its race at exit. `c/keep_channel.c` describes the race.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::Shell;

/// A copy that loads the library beside it. Unlike a wrapper, it changes no variable and starts no program.
static LINKED: LazyLock<PathBuf> = LazyLock::new(|| {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (unfinished, linked) =
        (cache.join(format!("rping.{}", std::process::id())), cache.join("rping"));
    let status = Command::new("patchelf")
        .args(["--add-needed", "$ORIGIN/keep_channel", "--output"])
        .args([&unfinished, Path::new("/usr/bin/rping")])
        .status()
        .expect("cannot run patchelf, which scripts/test installs");
    assert!(status.success(), "cannot copy /usr/bin/rping");
    std::fs::rename(unfinished, &linked).unwrap();
    linked
});

/// Puts it on the shell's `PATH`, before the system's.
pub(super) fn install(shell: &Shell) {
    shell.compile("keep_channel.c", "cc -shared -fPIC");
    shell.install(&LINKED, "rping");
}
