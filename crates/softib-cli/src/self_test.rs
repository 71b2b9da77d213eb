//! Runs one of the preload library's tests on a fabric of its own, for `softib doctor`.

use std::env;
use std::ffi::CString;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, bail};

use crate::environment;

/// Only a hang takes this long.
const LIMIT: &str = "30s";
const TIMED_OUT: i32 = 124;

/// An error has the first thing that the test or its fabric said.
pub fn run(name: &str) -> Result<()> {
    let softib = env::current_exe()?;
    let mut command = Command::new(&softib);
    environment::leave(&mut command);
    command.args(["run", "--timeout", LIMIT, "--"]).arg(softib).args(["doctor", "--test", name]);
    let output = command.env_remove("SOFTIB_LOG").stdin(Stdio::null()).output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    match (output.status.code(), said.lines().next()) {
        (Some(0), _) => Ok(()),
        (Some(TIMED_OUT), _) => bail!("it did not end within {LIMIT}"),
        (_, Some(line)) => bail!("{}", line.trim_start_matches("softib: ")),
        (_, None) => bail!("it ended with {}", output.status),
    }
}

/// The part inside the run.
pub fn run_here(name: &str) -> Result<ExitCode> {
    let status = softib_os::symbol::run_self_test(&CString::new(name)?);
    Ok(status.context("the library is not loaded")?.into())
}
