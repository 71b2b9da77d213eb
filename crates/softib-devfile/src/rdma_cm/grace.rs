//! Lets a channel's event thread take what it may have seen, before another thread's destroy withdraws that.
//!
//! A thread that finds the channel readable and then nothing in it waits for ever, as rping's does. On an adapter the
//! answer to a disconnect is read long before the queues are torn down. Here the two take about as long.

use std::time::{Duration, Instant};

use softib_cm::rdma_cm::Request;
use softib_fabric::fabric;
use softib_ipc::file_pipe::is_readable;
use softib_os::cpu::thread_pointer;

use crate::channel_cache::CachedChannel;
use crate::file::File;
use crate::id_cache::Source;
use crate::process::Process;

/// Long enough for a thread to get a CPU on a busy machine.
const GRACE: Duration = Duration::from_millis(20);
const LOOK_EVERY: Duration = Duration::from_micros(100);
/// That thread may be waiting for the caller. So after a grace in vain there is none for this long.
const BACKOFF: Duration = Duration::from_secs(1);
/// No event has this serial number, so acknowledging it does nothing.
const NO_EVENT: u64 = 0;

pub fn note_reader(process: &impl Process, source: Source) {
    let note = |channel: &mut CachedChannel| channel.reader = Some(thread_pointer());
    process.state().cm_channels.with(source, note);
}

/// The caller holds no lock that a reader needs. Says whether the events are now masked, which only a destroy that waits undoes.
pub fn await_reader(process: &impl Process, file: File<'_>, source: Source) -> bool {
    let (channels, began) = (&process.state().cm_channels, Instant::now());
    let has_other_reader = channels.with(source, |channel| {
        channel.reader.is_some_and(|reader| reader != thread_pointer())
            && channel.no_grace_until.is_none_or(|end| end <= began)
    });
    if !has_other_reader {
        return false;
    }
    process.mask_events(file.id);
    // After any answer, the fabric has written what it was about to. If it has ended, the destroy says so.
    let _ = process.request(fabric::Request::RdmaCm(file.id, Request::Acknowledge(NO_EVENT)));
    let end = Instant::now() + GRACE;
    while is_readable(file.pipe) == Ok(true) {
        if Instant::now() >= end {
            channels.with(source, |it| it.no_grace_until = Some(end + BACKOFF));
            break;
        }
        std::thread::sleep(LOOK_EVERY);
    }
    true
}
