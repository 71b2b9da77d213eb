//! Shell completions and the manual page, both made from the command line's own definition.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Command, ValueEnum};
use clap_mangen::Man;

use crate::output;

const EXAMPLES: [&str; 3] = [
    "softib run -- ibv_devinfo",
    "softib run -- sh -c 'rping -s -C 5 & softib wait 7174; rping -c -a 127.0.0.1 -C 5 -v'",
    "softib run --nodes a,b,c -- ibnetdiscover",
];
/// The sections that the command line's definition cannot give.
const CLOSING_SECTIONS: &str = include_str!("manual.roff");

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Shell {
    Bash,
    Fish,
    Zsh,
}

#[derive(Debug, clap::Args)]
pub struct CompletionsArgs {
    /// The shell that will read it
    shell: Shell,
}

pub fn examples_for_help() -> String {
    format!("Examples:\n  {}", EXAMPLES.join("\n  "))
}

pub fn completions(args: &CompletionsArgs, mut command: Command) -> Result<ExitCode> {
    let shell = match args.shell {
        Shell::Bash => clap_complete::Shell::Bash,
        Shell::Fish => clap_complete::Shell::Fish,
        Shell::Zsh => clap_complete::Shell::Zsh,
    };
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "softib", &mut script);
    output::print(script)?;
    Ok(ExitCode::SUCCESS)
}

/// One page, with a section for each command.
pub fn man(command: Command) -> Result<ExitCode> {
    let mut command = command.disable_help_subcommand(true).disable_help_flag(true);
    command.build();
    let mut page = Vec::new();
    let man = Man::new(command.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    let examples = EXAMPLES.join("\n").replace('-', r"\-").replace('\'', r"\(aq");
    writeln!(page, ".SH EXAMPLES\n.nf\n{examples}\n.fi")?;
    for subcommand in command.get_subcommands() {
        let (man, mut section) = (Man::new(subcommand.clone()), Vec::new());
        man.render_synopsis_section(&mut section)?;
        man.render_description_section(&mut section)?;
        man.render_options_section(&mut section)?;
        writeln!(page, ".SH \"SOFTIB {}\"", subcommand.get_name().to_uppercase())?;
        page.write_all(String::from_utf8(section)?.replace("\n.SH ", "\n.SS ").as_bytes())?;
    }
    page.write_all(CLOSING_SECTIONS.as_bytes())?;
    output::print(page)?;
    Ok(ExitCode::SUCCESS)
}
