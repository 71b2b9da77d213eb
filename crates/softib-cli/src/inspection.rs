//! What each process on a fabric is waiting for, and the work that it has outstanding.

use std::fmt::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::process::Pid;
use serde_json::{Value, json};
use softib_fabric::activity::{Liveness, ProcessActivity, Remark};
use softib_fabric::fabric::{Reply, Request};
use softib_ipc::Control;
use softib_os::{pid_namespace, threads};
use softib_trace::symbols::{self, Symbolizer};
use softib_trace::text::printable;

/// How long a process gets to answer. One that is stopped never does.
const PATIENCE: Duration = Duration::from_secs(1);
/// How many processes, and how many waits and queues of each, the end of a run shows.
const SHOWN: usize = 16;

pub struct Inspection(Vec<ProcessActivity>);

impl Inspection {
    pub fn take(control: &mut Control) -> Result<Self> {
        control.request(Request::Inspect)?;
        let start = Instant::now();
        loop {
            let Reply::Activities(mut all) = control.request(Request::Activities)? else {
                bail!("the fabric did not answer with its processes");
            };
            let waited = start.elapsed();
            let may_answer = |it: &ProcessActivity| {
                it.liveness == Liveness::Silent && !local_id(it).is_some_and(threads::is_stopped)
            };
            if waited > PATIENCE || !all.iter().any(may_answer) {
                for process in &mut all {
                    add_other_threads(process);
                }
                return Ok(Self(all));
            }
            thread::sleep((waited / 4).max(Duration::from_micros(500)));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those that still run on the node with this name.
    pub fn on_node(&self, node: Option<&str>) -> impl Iterator<Item = &ProcessActivity> {
        self.0.iter().filter(move |it| it.node.as_deref() == node && it.liveness != Liveness::Ended)
    }
}

/// `None` for a process in another PID namespace.
pub fn local_id(process: &ProcessActivity) -> Option<Pid> {
    pid_namespace::resolve(process.pid_namespace, process.pid)
}

/// Adds the threads that are in no call of ours, and drops those that were cancelled in one.
fn add_other_threads(process: &mut ProcessActivity) {
    let id = local_id(process).filter(|_| process.liveness == Liveness::Answered);
    let Some(threads) = id.and_then(threads::of) else { return };
    process.waits.retain(|(id, _)| threads.iter().any(|thread| thread.id == *id));
    let is_known = |id| process.waits.iter().any(|(known, _)| *known == id);
    let others: Vec<_> = threads
        .iter()
        .filter(|thread| !is_known(thread.id))
        .filter_map(|thread| {
            let message = format!("waits outside the verbs, in {}", thread.system_call?);
            Some((thread.id, Remark { kind: "system_call".into(), message, sites: Vec::new() }))
        })
        .collect();
    process.waits.extend(others);
}

/// Its name, and then a line for each remark and each frame, of which `most` waits and `most` queues are shown.
pub fn describe(process: &ProcessActivity, symbolizer: &mut Symbolizer, most: usize) -> String {
    let mut text = printable(&process.process).to_string();
    text += match process.liveness {
        Liveness::Answered => "",
        Liveness::Silent => " (it does not answer, and may be stopped)",
        Liveness::Ended => " (it has just ended)",
    };
    let waits = process.waits.iter().map(|(thread, it)| (format!("thread {thread} "), it));
    let queues = process.outstanding.iter().map(|it| (String::new(), it));
    for (subject, remark) in waits.take(most).chain(queues.take(most)) {
        let calls = symbolizer.calls(&remark.sites);
        let calls = symbols::describe(&calls, Some(&process.process), "      ");
        let _ = write!(text, "\n    {subject}{}{calls}", printable(&remark.message));
    }
    let threads = process.waits.len().saturating_sub(most);
    let queues = process.outstanding.len().saturating_sub(most) + process.omitted as usize;
    for (count, what) in [(threads, "threads wait"), (queues, "queues hold work")] {
        if count > 0 {
            let _ = write!(text, "\n    {count} more {what}");
        }
    }
    text
}

pub fn to_json(process: &ProcessActivity, symbolizer: &mut Symbolizer) -> Value {
    let mut remark = |Remark { kind, message, sites }: &Remark| json!({"kind": kind, "message": message, "sites": symbols::to_json(&symbolizer.calls(sites))});
    let waits = process.waits.iter().map(|(thread, it)| {
        let mut wait = remark(it);
        wait["thread"] = (*thread).into();
        wait
    });
    json!({
        "process": process.process,
        "answers": process.liveness == Liveness::Answered,
        "waits": waits.collect::<Value>(),
        "outstanding": process.outstanding.iter().map(remark).collect::<Value>(),
    })
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut symbolizer = Symbolizer::default();
        let mut processes: Vec<_> = self.0.iter().collect();
        // Those with a request that has not completed are the likeliest to hold up the rest.
        processes.sort_by_key(|process| !process.outstanding.iter().any(|it| it.kind == "sends"));
        for process in processes.iter().take(SHOWN) {
            let node = process.node.as_ref().map(|node| format!("on {}, ", printable(node)));
            write!(
                f,
                "\n  {}{}",
                node.unwrap_or_default(),
                describe(process, &mut symbolizer, SHOWN)
            )?;
        }
        match processes.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more processes, which `softib status` would show"),
        }
    }
}
