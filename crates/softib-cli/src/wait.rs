//! `softib wait`: lets a script start a client once its server listens.

use std::fs::File;
use std::net::SocketAddr;
use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Result, anyhow, ensure};
use rustix::fs::{Mode, OFlags, open};
use softib_ipc::Control;
use softib_ipc::aliases::{self, Role};

use crate::live_fabric::{LiveArgs, status_of};

const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_ANSWER: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// An rdma_cm or TCP port of any node, or a TCP port of this machine
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// Fail if nothing listens after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    timeout: u32,
    #[command(flatten)]
    live: LiveArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    // A fabric that is stopped never answers, so another thread does the asking.
    let (sender, outcome) = mpsc::channel();
    let limit = Duration::from_secs(args.timeout.into()) + LONGEST_ANSWER;
    thread::Builder::new().spawn(move || sender.send(await_listener(&args)))?;
    outcome.recv_timeout(limit).map_err(|_| anyhow!("the fabric does not answer"))?
}

fn await_listener(&Args { port, timeout, ref live }: &Args) -> Result<ExitCode> {
    let (mut control, start) = (live.connect()?, Instant::now());
    let (root, _) = control.prepare_node(None)?;
    while !(has_cm_listener(&mut control, port)? || has_tcp_listener(&root, port)) {
        let waited = start.elapsed();
        ensure!(
            waited.as_secs() < timeout.into(),
            "nothing listens on port {port} after {timeout} s"
        );
        thread::sleep((waited / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
    Ok(ExitCode::SUCCESS)
}

fn has_cm_listener(control: &mut Control, port: u16) -> Result<bool> {
    let nodes = status_of(control)?.nodes;
    Ok(nodes.iter().flat_map(|node| &node.listeners).any(|listener| listener.port == Some(port)))
}

/// Connecting to find out would use up the one client that perftest and the pingpongs accept.
fn has_tcp_listener(root: &Path, port: u16) -> bool {
    const LISTEN: &str = "0A";
    // A raw call, since on a named node the C library's would give only that node's sockets.
    let read = |table| io::read_to_string(File::from(open(table, OFlags::CLOEXEC, Mode::empty())?));
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|it| read(it).unwrap_or_default());
    let aliases = aliases::Reader::open(root);
    let port_of = |real: SocketAddr| match aliases.as_ref().and_then(|it| it.get(real.ip())) {
        Some(alias) => matches!(alias.role, Role::Own { .. }).then_some(alias.name.port()),
        None => Some(real.port()),
    };
    tables.iter().flat_map(|table| table.lines()).any(|socket| {
        let fields: Vec<_> = socket.split_whitespace().collect();
        matches!(fields[..], [_, local, _, LISTEN, ..]
            if aliases::parse_in_proc(local).and_then(port_of) == Some(port))
    })
}
