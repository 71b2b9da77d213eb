//! Subnets of many nodes, judged by OpenSM, the InfiniBand diagnostics and Open MPI.

mod copies;
mod diagnostics;
mod mad_ifc;
mod opensm;
mod traffic;

use crate::harness::Shell;

/// Two leaves of two hosts each, and two spines. The hosts have LIDs 1 to 4, and the switches 5 to 8.
const SMALL_TREE: &str = "version = 1\n[fat_tree]\nhosts = 4\nports = 4\n";

fn fabric(topology: &str, options: &str) -> Shell {
    let shell = Shell::plain();
    shell.write("topology", topology);
    shell.start_fabric(&format!("--topology topology {options}"))
}

fn on(node: &str, line: &str) -> String {
    format!("softib run --node {node} -- {line}")
}

/// The values of the lines that read `name:....value` or `name....value`.
fn values<'a>(text: &'a str, name: &str) -> Vec<&'a str> {
    let rests = text.lines().filter_map(|line| line.trim().strip_prefix(name));
    rests
        .filter(|rest| rest.starts_with([':', '.']))
        .map(|rest| rest.trim_start_matches([':', '.', ' ']))
        .collect()
}

#[track_caller]
fn number(shell: &Shell, line: &str, name: &str) -> u64 {
    let output = shell.run(line);
    let parsed = values(&output.stdout, name).first().and_then(|value| value.parse().ok());
    parsed.unwrap_or_else(|| panic!("no {name} in {output}"))
}

/// The ports that ibtracert shows a packet leaving switches by, as `switch/port`.
fn switch_exits(shell: &Shell, from_lid: u64, to_lid: u64) -> Option<Vec<String>> {
    let output = shell.spawn(&format!("ibtracert {from_lid} {to_lid}")).wait();
    let hops: Vec<_> = output.stdout.lines().filter(|line| line.starts_with('[')).collect();
    let exit = |pair: &[&str]| {
        Some(format!("{}/{}", pair[0].split('"').nth(1)?, pair[1][1..].split(']').next()?))
    };
    (output.status == 0).then(|| hops.windows(2).map(exit).collect())?
}
