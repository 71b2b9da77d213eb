//! The commands that the README and the page on the command line show.

use std::fs;

use crate::harness::{Shell, repository};

/// Runs each line of a `sh` block that starts with `softib`.
fn run_examples(page: &str) {
    let (shell, text) = (Shell::plain(), fs::read_to_string(repository(page)).unwrap());
    let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let lines: Vec<_> =
        blocks.flat_map(str::lines).filter(|line| line.starts_with("softib ")).collect();
    assert!(!lines.is_empty(), "{page} shows no command");
    // One script, so that a fabric that one line starts lives on for the next.
    shell.run(&format!(
        "set -e; export TMPDIR=$PWD; trap 'softib down lab 2>/dev/null || :' EXIT\n{}",
        lines.join("\n")
    ));
}

#[test]
fn the_readme_is_true() {
    run_examples("README.md");
}

#[test]
fn the_page_on_the_command_line_is_true() {
    run_examples("docs/command-line.md");
}
