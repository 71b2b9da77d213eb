//! Today's MPI libraries across four nodes.

use super::received_bytes;
use crate::harness::{Shell, cached};

/// The collectives send each node about 6 MB.
const FEWEST_BYTES: u64 = 1 << 20;

/// These only make each library say which transport it chose.
const VERBOSE: &str = "OMPI_MCA_pml_base_verbose=10 MPIR_CVAR_DEBUG_SUMMARY=1 I_MPI_DEBUG=1";

fn across_nodes(options: &str, package: &str, mpirun: &str, choice: &str) {
    let Some(prefix) = cached(package) else { return };
    let prefix = prefix.display();
    for link in ["infiniband", "roce"] {
        let shell =
            Shell::on_fabric(&format!("--nodes a,b,c,d --link {link} {options}")).within(300);
        let libraries = format!("-L{prefix}/lib -Wl,-rpath,{prefix}/lib -lmpi");
        shell.compile("collectives.c", &format!("cc -I{prefix}/include {libraries}"));
        let mpirun = format!("prefix={prefix}; {VERBOSE} PATH=$prefix/bin:$PATH {mpirun}");
        assert_eq!(shell.run(&format!("{mpirun} hostname | sort")).stdout, "a\nb\nc\nd\n");
        let output = shell.run(&format!("{mpirun} collectives"));
        output.assert_contains("4 ranks, 0 wrong values").assert_contains(choice);
        let received = received_bytes(&shell);
        assert!(received.iter().all(|ports| ports[0] > FEWEST_BYTES), "{link}: {received:?}");
    }
}

#[test]
#[ignore = "needs a download: scripts/test projects"]
fn open_mpi_over_libfabric_by_default() {
    across_nodes("", "openmpi", "mpirun -H a,b,c,d", "component cm selected");
}

#[test]
#[ignore = "needs a download: scripts/test projects"]
fn open_mpi_over_ucx() {
    across_nodes("", "openmpi", "mpirun -H a,b,c,d --mca pml ucx", "component ucx selected");
}

#[test]
#[ignore = "needs a download: scripts/test projects"]
fn open_mpi_over_ucx_by_default_on_connectx() {
    across_nodes("--profile connectx-7", "openmpi", "mpirun -H a,b,c,d", "component ucx selected");
}

#[test]
#[ignore = "needs a download: scripts/test projects"]
fn mpich_over_ucx_by_default() {
    across_nodes("", "mpich", "mpirun -hosts a,b,c,d", "UCX netmod");
}

#[test]
#[ignore = "needs a download: scripts/test projects"]
fn mpich_over_libfabric() {
    let mpirun = "MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=verbs mpirun -hosts a,b,c,d";
    across_nodes("", "mpich", mpirun, "libfabric provider: verbs;ofi_rxm");
}

#[test]
#[ignore = "needs a download: scripts/test projects"]
fn intel_mpi_over_psm3_by_default() {
    // What Intel's own script sets, which pip does not run.
    let installed = "I_MPI_ROOT=$prefix LD_LIBRARY_PATH=$prefix/lib FI_PROVIDER_PATH=$prefix/lib";
    let mpirun = format!("{installed} mpirun -hosts a,b,c,d -ppn 1");
    across_nodes("", "impi", &mpirun, "libfabric provider: psm3");
}
