//! gVisor, whose kernel lacks pidfds, `process_vm_*` and much of netlink, and misreports a socket's peer.

use super::{CRASH, RPING};
use crate::harness::{Output, Shell, has_root, read};
use crate::programs::MPI_OVER_VERBS;
use crate::{bytes, habits};

fn shell() -> Option<Shell> {
    has_root().then(|| Shell::plain().privileged().within(300))
}

#[track_caller]
fn sandboxed(shell: &Shell, line: &str) -> Output {
    shell.write("line", line);
    shell.run("runsc --root $PWD/runsc --network=none --ignore-cgroups do /bin/sh -e line")
}

#[test]
fn verbs_rdma_cm_and_umad_work() {
    let Some(shell) = shell() else { return };
    bytes::install(&shell);
    habits::install(&shell);
    let line = format!(
        "softib doctor
         softib run -- sh -c '{RPING} && ({RPING})'
         softib run -- smpquery nd -D 0
         softib run -- bytecheck rc ud atomics
         softib run -- habits fork system daemon signals"
    );
    sandboxed(&shell, &line)
        .assert_contains("ok      rdma_cm")
        .assert_contains("Node Description")
        .assert_contains("atomics: ok")
        .assert_contains("signals: ok");
}

#[test]
fn a_crash_kills_the_program_and_not_the_fabric() {
    let Some(shell) = shell() else { return };
    sandboxed(&shell, &format!("softib run --nodes a,b -- sh -c '{CRASH}'"))
        .assert_contains("status 137");
}

#[test]
fn named_nodes_have_their_own_ports_and_interfaces() {
    let Some(shell) = shell() else { return };
    shell.write("fabric.toml", crate::ports::TWO_RAILS);
    shell.write("test_ports.py", read("crates/softib-cli/tests/stock/python/test_ports.py"));
    let line = "for scene in own_ports streams datagrams; do
                    softib run --topology fabric.toml -- python3 test_ports.py $scene
                done
                softib run --topology fabric.toml -- ip address";
    sandboxed(&shell, line).assert_contains("inet 10.0.1.1/24");
}

#[test]
fn mpi_runs_across_named_nodes() {
    let Some(shell) = shell() else { return };
    shell.compile("collectives.c", "mpicc");
    let mpirun = format!(
        "mpirun --allow-run-as-root --host a,b --bind-to none {MPI_OVER_VERBS} collectives"
    );
    let line = format!(
        "mount -t tmpfs none /dev/pts
         HWLOC_SYNTHETIC='core:2 pu:1' softib run --nodes a,b -- {mpirun}"
    );
    sandboxed(&shell, &line).assert_contains("2 ranks, 0 wrong values");
}
