//! Today's MPI libraries across four nodes.

use super::received_bytes;
use crate::harness::{Shell, cached};

/// The collectives send each node about 6 MB.
const FEWEST_BYTES: u64 = 1 << 20;

fn across_nodes(package: &str, mpirun: &str) {
    let Some(prefix) = cached(package) else { return };
    let prefix = prefix.display();
    for link in ["infiniband", "roce"] {
        let shell = Shell::on_fabric(&format!("--nodes a,b,c,d --link {link}")).within(300);
        let libraries = format!("-L{prefix}/lib -Wl,-rpath,{prefix}/lib -lmpi");
        shell.compile("collectives.c", &format!("cc -I{prefix}/include {libraries}"));
        let mpirun = format!("prefix={prefix}; PATH=$prefix/bin:$PATH {mpirun}");
        assert_eq!(shell.run(&format!("{mpirun} hostname | sort")).stdout, "a\nb\nc\nd\n");
        shell.run(&format!("{mpirun} collectives")).assert_contains("4 ranks, 0 wrong values");
        let received = received_bytes(&shell);
        assert!(received.iter().all(|ports| ports[0] > FEWEST_BYTES), "{link}: {received:?}");
    }
}

#[test]
#[ignore = "needs a download: scripts/test projects"]
fn open_mpi_over_libfabric_by_default() {
    across_nodes("openmpi", "mpirun -H a,b,c,d");
}

#[test]
#[ignore = "needs a download: scripts/test projects"]
fn open_mpi_over_ucx() {
    let options = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any";
    across_nodes("openmpi", &format!("mpirun -H a,b,c,d {options}"));
}

#[test]
#[ignore = "needs a download: scripts/test projects"]
fn mpich_over_ucx_by_default() {
    across_nodes("mpich", "mpirun -hosts a,b,c,d");
}

#[test]
#[ignore = "needs a download: scripts/test projects"]
fn mpich_over_libfabric() {
    across_nodes("mpich", "MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=verbs mpirun -hosts a,b,c,d");
}

#[test]
#[ignore = "needs a download: scripts/test projects"]
fn intel_mpi_over_psm3_by_default() {
    // What Intel's own script sets, which pip does not run.
    let installed = "I_MPI_ROOT=$prefix LD_LIBRARY_PATH=$prefix/lib FI_PROVIDER_PATH=$prefix/lib";
    across_nodes("impi", &format!("{installed} mpirun -hosts a,b,c,d -ppn 1"));
}
