//! The `softib` command.
#![forbid(unsafe_code)]

mod capture_file;
mod decode;
mod diagnose;
mod doctor;
mod environment;
mod explain;
mod fault;
mod library;
mod manual;
mod named;
mod observer;
mod options;
mod program;
mod recorder;
mod run;
mod status;
mod supervise;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

/// The exit status when softib itself fails, as with `env` and `timeout`.
const FAILED: u8 = 125;
const BAD_USAGE: u8 = 2;

/// InfiniBand and RoCE in user space: no hardware, kernel module or root.
#[derive(Parser)]
#[command(name = "softib", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command, and all that it starts, on a private fabric
    Run(run::Args),
    /// Leave a named fabric running
    Up(named::UpArgs),
    /// End a named fabric
    Down(named::DownArgs),
    /// Show a fabric's nodes, ports, listeners, connections, queue pairs and counters
    Status(status::Args),
    /// Put a fault rule into force on a running fabric
    Fault(fault::Args),
    /// List the packets of a capture, or decode a pasted dump
    Decode(decode::Args),
    /// Rebuild the connections in a capture, and say what went wrong
    Explain(explain::Args),
    /// Say what this machine allows, and how to mend what it does not
    Doctor,
    /// Print a shell's completion script
    Completions(manual::CompletionsArgs),
    /// Print the manual page
    Man,
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return refuse(&error),
    };
    let outcome = match cli.command {
        Command::Run(args) => run::run(args),
        Command::Up(args) => named::up(&args),
        Command::Down(args) => named::down(&args),
        Command::Status(args) => status::run(&args),
        Command::Fault(args) => fault::run(&args),
        Command::Decode(args) => Ok(decode::run(&args)),
        Command::Explain(args) => Ok(explain::run(&args)),
        Command::Doctor => doctor::run(),
        Command::Completions(args) => manual::completions(&args, Cli::command()),
        Command::Man => manual::man(Cli::command()),
    };
    outcome.unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        ExitCode::from(FAILED)
    })
}

/// Prints a line of ours on standard error, in one write so that it is not mixed with a program's.
fn say(text: impl std::fmt::Display) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("softib: {text}\n").as_bytes());
}

/// Says in one line what is wrong with the command line.
fn refuse(error: &clap::Error) -> ExitCode {
    if matches!(
        error.kind(),
        ErrorKind::DisplayHelp
            | ErrorKind::DisplayVersion
            | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
    ) {
        error.exit();
    }
    let text = error.to_string();
    let is_cause =
        |line: &&str| !line.starts_with("Usage:") && !line.starts_with("For more information");
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty()).take_while(is_cause);
    let cause = lines.collect::<Vec<_>>().join(" ").replace(" tip: ", "; ");
    say(cause.trim_start_matches("error: "));
    ExitCode::from(BAD_USAGE)
}
