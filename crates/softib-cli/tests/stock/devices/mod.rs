//! A device as Linux shows it: in sysfs, over RDMA netlink, and to the operators' tools.

mod routes;
mod sysfs;
mod tools;

use crate::harness::Shell;

const PORT: &str = "/sys/class/infiniband/softib0/ports/1";

/// The numbers that a line prints.
#[track_caller]
fn numbers(shell: &Shell, line: &str) -> Vec<u64> {
    shell.run(line).stdout.split_whitespace().map(|it| it.parse().unwrap()).collect()
}
