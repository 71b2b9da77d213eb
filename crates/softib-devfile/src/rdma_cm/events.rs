//! Takes a channel's events out of its pipe.

use softib_cm::rdma_cm::{EventRecord, EventType, Notification, Request};
use softib_core::errno::Errno;
use softib_core::verb::Verb;
use softib_fabric::fabric::{self, FileRecord};
use softib_ipc::file_pipe::{self, CM_EVENT_LEN};

use super::grace;
use super::submit::source;
use crate::file::File;
use crate::id_cache::{CachedId, Source};
use crate::process::Process;

/// The oldest event, or `EAGAIN`.
pub fn take(process: &impl Process, file: File<'_>) -> Result<Notification, Errno> {
    let state = process.state();
    let locks = (state.events.lock(), state.commands.lock());
    if !has_record(file)? || may_hold_stale_record(process, file) && !refill(process, file)? {
        return Err(Errno::EAGAIN);
    }
    process.check_verb(Verb::GetCmEvent)?;
    let (EventRecord { serial, notification, prefetch }, notice_seq) = read(process, file)?;
    let acknowledge = fabric::Request::RdmaCm(file.id, Request::Acknowledge(serial));
    let acknowledged = match &prefetch {
        _ if notification.kind != EventType::ConnectRequest => {
            process.tell(acknowledge);
            Ok(())
        }
        Some(prefetch) if prefetch.has_backlog_to_spare => process.post(acknowledge),
        // Its place in the backlog must be free before the program can tell another client to connect.
        _ => process.request(acknowledge).map(drop),
    };
    acknowledged.map_err(|errno| closed_or(file, errno))?;
    if let Some(prefetch) = prefetch {
        let source = Source { file: file.id, notice_seq };
        state.cm_ids.insert(source, notification.id, CachedId::Prefetched(Box::new(prefetch)));
    }
    drop(locks);
    grace::note_reader(process, source(process, file));
    // On a wire the peer's last data comes before its goodbye. Here they travel apart.
    if matches!(
        notification.kind,
        EventType::Disconnected | EventType::Rejected | EventType::DeviceRemoval
    ) {
        process.catch_up();
    }
    Ok(notification)
}

/// While this thread waited, another may have closed the descriptor and opened something else under its number.
fn has_record(file: File<'_>) -> Result<bool, Errno> {
    Ok(file_pipe::is_readable(file.pipe)? && !file.is_closed())
}

/// An event may have crossed a destroy that went one way. A notice comes before any such event.
fn may_hold_stale_record(process: &impl Process, file: File<'_>) -> bool {
    let source = source(process, file);
    process.state().cm_channels.with(source, |channel| {
        channel.destroyed_at.take_if(|notice_seq| *notice_seq != source.notice_seq).is_some()
    })
}

/// Has the fabric write the pipe anew, and says whether it then holds anything.
fn refill(process: &impl Process, file: File<'_>) -> Result<bool, Errno> {
    let refill = fabric::Request::RdmaCm(file.id, Request::Refill);
    process.request(refill).map_err(|errno| closed_or(file, errno))?;
    has_record(file)
}

fn read(process: &impl Process, file: File<'_>) -> Result<(EventRecord, u64), Errno> {
    loop {
        match file_pipe::read::<CM_EVENT_LEN>(file.pipe).map_err(|errno| closed_or(file, errno))? {
            (FileRecord::CmEvent(record), notice_seq) => return Ok((*record, notice_seq)),
            (FileRecord::Mad(_), _) => return Err(Errno::EPROTO),
            (FileRecord::Fetch, _) => {
                if !refill(process, file)? {
                    return Err(Errno::EAGAIN);
                }
            }
        }
    }
}

/// A file that was closed meanwhile has no more events.
fn closed_or(file: File<'_>, errno: Errno) -> Errno {
    if file.is_closed() { Errno::EAGAIN } else { errno }
}
