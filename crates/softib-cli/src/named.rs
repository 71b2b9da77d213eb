//! `softib up` and `softib down`: fabrics that outlive any one command.

use std::env;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result};
use softib_host::directory::Directory;
use softib_os::signal::{Signal, Signals};

use crate::environment;
use crate::live_fabric::LiveArgs;
use crate::new_fabric::FabricArgs;
use crate::observer::Observers;
use crate::supervise::raise_descriptor_limit;

/// Tells a second copy of the command to be the fabric, and to say on standard output when it is ready.
const DAEMON_VARIABLE: &str = "SOFTIB_AS_DAEMON";
const READY: &[u8] = b"ready";

#[derive(Debug, clap::Args)]
pub struct UpArgs {
    /// What `--fabric` and `softib down` will call it
    name: String,
    /// Write what went wrong to this file, as JSON Lines
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    fabric: FabricArgs,
}

#[derive(Debug, clap::Args)]
pub struct DownArgs {
    /// The name given to `softib up`
    name: String,
}

pub fn up(args: &UpArgs) -> Result<ExitCode> {
    if env::var_os(DAEMON_VARIABLE).is_some() {
        return be_the_fabric(args);
    }
    let mut command = Command::new(env::current_exe()?);
    command.args(env::args_os().skip(1)).env(DAEMON_VARIABLE, "1").stdout(Stdio::piped());
    environment::leave(&mut command);
    let mut daemon = command.spawn().context("cannot start the fabric")?;
    let mut said = Vec::new();
    daemon.stdout.take().context("the fabric has no output")?.read_to_end(&mut said)?;
    if said == READY {
        return Ok(ExitCode::SUCCESS);
    }
    // It has said why on our standard error.
    daemon.wait()?;
    Ok(ExitCode::FAILURE)
}

fn be_the_fabric(args: &UpArgs) -> Result<ExitCode> {
    let signals = Signals::catch(&[Signal::HUP, Signal::INT, Signal::TERM])?;
    raise_descriptor_limit();
    let mut server = args.fabric.start(Directory::named(&args.name)?, Observers::new(false)?)?;
    args.fabric.open_outputs(args.report.as_deref(), server.observer())?;
    detach()?;
    server.serve(signals.as_fd(), None)?;
    server.catch_up()?;
    server.observer().finish(false)?;
    Ok(ExitCode::SUCCESS)
}

/// Lets go of the terminal, and of any pipe whose reader would otherwise wait for us.
fn detach() -> io::Result<()> {
    rustix::process::setsid()?;
    env::set_current_dir("/")?;
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    io::stdout().write_all(READY)?;
    io::stdout().flush()?;
    rustix::stdio::dup2_stdin(&nothing)?;
    rustix::stdio::dup2_stderr(&nothing)?;
    Ok(rustix::stdio::dup2_stdout(&nothing)?)
}

pub fn down(args: &DownArgs) -> Result<ExitCode> {
    LiveArgs { fabric: Some(args.name.clone()) }.connect()?.shut_down()?;
    Ok(ExitCode::SUCCESS)
}
