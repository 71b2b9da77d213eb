//! How to run and judge the stock programs that many tests use.

use crate::harness::{Output, Process, Shell};

/// udaddy has no option for it.
pub const UDADDY_PORT: u16 = 7174;

/// Options that leave mpirun no way between ranks but verbs.
pub const MPI_OVER_VERBS: &str = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any \
    --mca btl self -x UCX_TLS=rc_verbs,ud_verbs,self";

/// Both go on for ever, unless `-C` is added.
pub const RPING_SERVER: &str = "exec stdbuf -oL rping -s -a 127.0.0.1 -p $PORT -V";
pub const RPING_CLIENT: &str = "exec stdbuf -oL rping -c -a 127.0.0.1 -p $PORT -V";

/// An rping that checks its data until it is dropped.
pub struct Pinging {
    pub client: Process,
    pub server: Process,
}

impl Pinging {
    #[track_caller]
    pub fn on(shell: &Shell) -> Self {
        Self::between(shell, shell, "127.0.0.1")
    }

    /// Returns once pings are flowing to `address`, on the `$PORT` of the server's shell.
    #[track_caller]
    pub fn between(server: &Shell, client: &Shell, address: &str) -> Self {
        let rping = |role| format!("exec stdbuf -oL rping {role} -a {address} -p $PORT -V");
        let (port, server) = (server.port(), server.serve(&rping("-s")));
        let client = client.spawn_on(port, &rping("-c -v"));
        client.wait_for_output("rdma-ping-3: ");
        Self { client, server }
    }

    #[track_caller]
    pub fn assert_goes_on(&self) {
        let pings = || self.client.stdout().lines().count();
        let before = pings();
        self.client.wait_until("further pings", || pings() > before + 100);
        assert_eq!(self.client.stderr(), "");
    }
}

/// Runs both ends of an `ibv_*_pingpong`. With `-c` its server checks a byte in each page.
#[track_caller]
pub fn pingpong(shell: &Shell, program: &str) {
    let gid = if shell.is_roce() { "-g 0" } else { "" };
    let pair = shell.mirrored(&format!("{program} {gid} -n 500 -p $PORT"));
    let ending = if program.contains("xsrq") { "success" } else { "500 iters in" };
    for side in [&pair.server, &pair.client] {
        side.assert_no_complaint().assert_lacks("invalid data").assert_contains(ending);
    }
}

/// The client has printed its row of results.
#[track_caller]
pub fn assert_perftest_result(client: &Output, iterations: &str) {
    let is_result = |line: &str| line.split_whitespace().nth(1) == Some(iterations);
    assert!(client.stdout.lines().any(is_result), "no result from {client}");
}
