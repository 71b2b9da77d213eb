//! Real projects, which `scripts/test projects` installs from the registries.

mod crates;
mod mpi;
mod slurm;
mod transfers;

use crate::harness::Shell;

/// What each port of each node has received.
fn received_bytes(shell: &Shell) -> Vec<Vec<u64>> {
    let list = |value: &serde_json::Value| value.as_array().unwrap().clone();
    let bytes = |port: &serde_json::Value| port["counters"]["received_bytes"].as_u64().unwrap();
    let nodes = list(&shell.status()["nodes"]);
    nodes.iter().map(|node| list(&node["ports"]).iter().map(bytes).collect()).collect()
}
