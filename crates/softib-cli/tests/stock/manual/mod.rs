//! The README and every page under docs/.
//!
//! Each block of commands is run, unless its first line is a comment that starts with `# Needs`, or
//! it builds the project by calling cargo or one of scripts/. Each topology is loaded.

mod page;
mod references;

use page::{Block, Page};

use crate::harness::{Shell, has_user_namespaces, repository};

/// Examples use fixed ports and addresses, and may leave a named fabric behind.
const ISOLATED: &str =
    "bwrap --dev-bind / / --unshare-net --unshare-pid --proc /proc --die-with-parent";

#[test]
fn every_example_runs() {
    let mut count = 0;
    for page in Page::all().iter().filter(|page| !page.blocks.is_empty()) {
        let shell = Shell::plain();
        if !has_user_namespaces(&shell) {
            return;
        }
        for block in &page.blocks {
            // Shown if the test fails.
            println!("{}: {}", page.path, block.text.lines().next().unwrap_or_default());
            count += usize::from(run_block(&shell, block));
        }
    }
    assert!(count >= 10, "only {count} blocks were run");
}

/// Says whether it was one to run.
fn run_block(shell: &Shell, Block { language, text }: &Block) -> bool {
    match language.as_str() {
        "sh" if text.starts_with("# Needs ") || builds_the_project(text) => {
            shell.write("example", text);
            shell.run("bash -n example");
            return false;
        }
        "sh" => _ = run_script(shell, text),
        "console" => run_transcript(shell, text),
        "toml" if text.starts_with("version = ") => {
            shell.write("example.toml", text);
            shell.run("softib run --topology example.toml -- ibv_devinfo");
        }
        "c" | "json" | "mermaid" | "python" | "rust" | "text" | "toml" | "yaml" => return false,
        other => panic!("a block of commands is `sh` or `console`; what is `{other}`?"),
    }
    true
}

fn builds_the_project(script: &str) -> bool {
    script.split_whitespace().any(|word| word == "cargo" || word.starts_with("scripts/"))
}

/// Gives what it printed on both streams.
fn run_script(shell: &Shell, script: &str) -> String {
    for word in script.split_whitespace().filter(|word| word.starts_with(char::is_alphabetic)) {
        let path = word.split("/*").next().unwrap();
        if path.contains('/') && repository(path).exists() {
            shell.copy_in(path);
        }
    }
    if script.contains("./mpi-app") {
        shell.compile("collectives.c", "mpicc");
        shell.run("ln -sf bin/collectives mpi-app");
    }
    shell.write("example", script);
    shell.run(&format!("{ISOLATED} bash -e -o pipefail example 2>&1")).stdout
}

/// Each line that the page shows must be printed, but for its numbers. The commands may fail.
fn run_transcript(shell: &Shell, transcript: &str) {
    let (commands, shown): (Vec<_>, Vec<_>) =
        transcript.lines().partition(|line| line.starts_with("$ "));
    let script: String = commands.iter().map(|line| format!("{} || :\n", &line[2..])).collect();
    let printed = run_script(shell, &script);
    assert!(!shown.is_empty(), "a transcript that shows no output is an `sh` block");
    for line in shown {
        assert!(
            printed.lines().any(|it| without_numbers(it) == without_numbers(line)),
            "expected {line:?} in:\n{printed}"
        );
    }
}

/// A schedule's token counts as a number.
fn without_numbers(line: &str) -> String {
    let token = line.split_once("--schedule ").and_then(|(_, rest)| rest.split(' ').next());
    let line = token.map_or_else(|| line.to_owned(), |token| line.replacen(token, "", 1));
    let mut pieces = line.split("0x");
    let first = pieces.next();
    let rest = pieces.map(|piece| piece.trim_start_matches(|it: char| it.is_ascii_hexdigit()));
    first.into_iter().chain(rest).flat_map(str::chars).filter(|it| !it.is_ascii_digit()).collect()
}
