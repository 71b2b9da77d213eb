//! What softib says on standard error, and the exit status that goes with a failure.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::ErrorKind;

const BAD_USAGE: u8 = 2;

/// A mistake in the command line that its parser cannot see.
#[derive(Debug)]
pub struct BadUsage(pub &'static str);

impl Display for BadUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

/// Prints a line of ours, in one write so that it is not mixed with a program's.
pub fn say(text: impl Display) {
    let _ = io::stderr().write_all(format!("softib: {text}\n").as_bytes());
}

pub fn fail(error: &anyhow::Error, status: u8) -> ExitCode {
    say(format_args!("{error:#}"));
    if error.is::<BadUsage>() { BAD_USAGE } else { status }.into()
}

/// Says in one line what is wrong with the command line.
pub fn refuse(error: &clap::Error) -> ExitCode {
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
    let cause = cause.replace("invalid digit found in string", "it must be a whole number");
    say(cause.trim_start_matches("error: "));
    ExitCode::from(BAD_USAGE)
}
