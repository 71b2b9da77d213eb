//! The `softib` command.
#![forbid(unsafe_code)]

mod abandonment;
mod capture_file;
mod choices;
mod decode;
mod diagnose;
mod doctor;
mod environment;
mod explain;
mod explore;
mod fault;
mod inspection;
mod library;
mod limit;
mod live_fabric;
mod manual;
mod message;
mod named;
mod new_fabric;
mod notes;
mod observer;
mod outcome;
mod output;
mod output_file;
mod program;
mod recorder;
mod run;
mod sanitizers;
mod self_test;
mod ssh;
mod ssh_path;
mod status;
mod supervise;
mod topology_file;
mod wait;
mod watcher;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

const FAILED: u8 = 1;
/// `softib run` passes on its command's status, so its own failure needs a rare one, as with `env` and `timeout`.
const RUN_FAILED: u8 = 125;

/// InfiniBand and RoCE in user space: no hardware, kernel module or root.
#[derive(Parser)]
#[command(name = "softib", version, after_help = manual::examples_for_help())]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command, and all that it starts, on a fabric
    #[command(override_usage = "softib run [OPTIONS] -- <COMMAND>...")]
    Run(run::Args),
    /// Run a command under one schedule or fault after another, until it fails
    #[command(override_usage = "softib explore [OPTIONS] -- <COMMAND>...")]
    Explore(explore::Args),
    /// Leave a named fabric running
    Up(named::UpArgs),
    /// End a named fabric
    Down(named::DownArgs),
    /// Run a command on a node, taking ssh's usual flags
    Ssh(ssh::Args),
    /// Show a fabric's nodes, ports, connections and queue pairs, and what each process waits for
    Status(status::Args),
    /// Wait until a server listens on a port
    Wait(wait::Args),
    /// Put a fault rule into force on a running fabric
    Fault(fault::Args),
    /// List the packets of a capture, or decode a pasted dump
    Decode(decode::Args),
    /// Rebuild the connections in a capture, and say what went wrong
    Explain(explain::Args),
    /// Say what this machine allows, and how to mend what it does not
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completions(manual::CompletionsArgs),
    /// Print the manual page
    Man,
}

fn main() -> ExitCode {
    if ssh::is_called_as_ssh() {
        return ssh::stand_in().unwrap_or_else(|error| message::fail(&error, ssh::FAILED));
    }
    let parsed = Cli::command().try_get_matches();
    let (command, matches) = match parsed.and_then(|it| Ok((Cli::from_arg_matches(&it)?, it))) {
        Ok((cli, matches)) => (cli.command, matches),
        Err(error) => return message::refuse(&error),
    };
    let status = match command {
        Command::Run(_) | Command::Explore(_) => RUN_FAILED,
        Command::Ssh(_) => ssh::FAILED,
        _ => FAILED,
    };
    let outcome = match command {
        Command::Run(args) => run::run(args),
        Command::Explore(args) => explore::run(&args, &matches),
        Command::Up(args) => named::up(&args),
        Command::Down(args) => named::down(&args),
        Command::Ssh(args) => ssh::run(&args),
        Command::Status(args) => status::run(&args),
        Command::Wait(args) => wait::run(args),
        Command::Fault(args) => fault::run(&args),
        Command::Decode(args) => decode::run(&args),
        Command::Explain(args) => explain::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Completions(args) => manual::completions(&args, Cli::command()),
        Command::Man => manual::man(Cli::command()),
    };
    outcome.unwrap_or_else(|error| message::fail(&error, status))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelling(argument: &clap::Arg) -> String {
        let shorts = argument
            .get_short()
            .into_iter()
            .chain(argument.get_all_short_aliases().unwrap_or_default());
        let longs =
            argument.get_long().into_iter().chain(argument.get_all_aliases().unwrap_or_default());
        let mut words: Vec<_> = shorts.map(|short| format!("-{short}")).collect();
        words.extend(longs.map(|long| format!("--{long}")));
        if argument.get_action().takes_values() {
            let choices = argument.get_possible_values();
            let choices: Vec<_> = choices.iter().flat_map(|it| it.get_name_and_aliases()).collect();
            let value = if choices.is_empty() { "VALUE".to_owned() } else { choices.join("|") };
            let repeats = matches!(argument.get_action(), clap::ArgAction::Append);
            words.push(if repeats { value + "..." } else { value });
        }
        words.join(" ")
    }

    /// A line may be added to that file, and none may be changed.
    #[test]
    fn the_commands_and_flags_are_those_that_we_keep() {
        Cli::command().debug_assert();
        let mut lines = Vec::new();
        for command in Cli::command().get_subcommands() {
            let name = command.get_name();
            lines.push(name.to_owned());
            // A hidden one is private.
            let arguments = command.get_arguments().filter(|it| !it.is_hide_set());
            lines.extend(arguments.map(|it| format!("{name} {}", spelling(it))));
        }
        let kept: Vec<_> = include_str!("../../../testdata/kept/commands.txt").lines().collect();
        assert_eq!(lines, kept);
    }
}
