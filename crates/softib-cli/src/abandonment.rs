//! Ends a trial whose fault has left only a server that waits for its client, or a script that waits for its server.
//!
//! That is no hang: the peer has rightly given up, and nothing could tell the one that waits.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::process::Pid;
use softib_fabric::activity::{Liveness, ProcessActivity};
use softib_fabric::fabric::{Reply, Request, Status};
use softib_ipc::Control;
use softib_os::exit_status::Watched;
use softib_os::threads;

use crate::inspection::local_id;
use crate::live_fabric::status_of;

const PAUSE: Duration = Duration::from_millis(100);
/// How many looks in a row must agree.
const LOOKS: u32 = 8;

/// The flag is set before `command` is killed. The thread ends with the process.
pub fn watch(fabric: &Path, command: Pid) -> Arc<AtomicBool> {
    let was_abandoned = Arc::new(AtomicBool::new(false));
    let (fabric, flag, command) = (fabric.to_owned(), was_abandoned.clone(), Watched::new(command));
    // If this fails, the run's time limit is left.
    let _ = thread::Builder::new().spawn(move || -> Result<()> {
        let (command, mut control, mut looks) = (command?, Control::connect(&fabric)?, 0);
        while looks < LOOKS {
            thread::sleep(PAUSE);
            looks = if is_abandoned(&mut control)? { looks + 1 } else { 0 };
        }
        flag.store(!command.has_ended(), Ordering::SeqCst);
        command.kill();
        Ok(())
    });
    was_abandoned
}

fn is_abandoned(control: &mut Control) -> Result<bool> {
    let status = status_of(control)?;
    let Reply::Activities(processes) = control.request(Request::Activities)? else {
        bail!("the fabric did not answer with its processes");
    };
    let mut living = processes.iter().filter(|it| it.liveness != Liveness::Ended);
    Ok(status.failures.iter().any(|(kind, _)| kind.starts_with("fault_"))
        && living.all(|process| awaits_a_client(process, &status)))
}

fn awaits_a_client(process: &ProcessActivity, status: &Status) -> bool {
    let is_its = |owner: &Option<String>| owner.as_ref() == Some(&process.process);
    let has_peer = status.nodes.iter().any(|node| {
        node.connections.iter().any(|it| is_its(&it.process))
            || node.queue_pairs.iter().any(|it| is_its(&it.process) && it.peer.is_some())
    });
    let listens = status.nodes.iter().flat_map(|it| &it.listeners).any(|it| is_its(&it.process));
    let accepts = local_id(process)
        .and_then(threads::of)
        .is_some_and(|threads| threads.iter().any(|it| it.system_call == Some("accept")));
    !has_peer && (listens || accepts)
}
