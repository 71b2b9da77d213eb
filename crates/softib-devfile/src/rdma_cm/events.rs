//! Takes a channel's events out of its pipe.

use softib_cm::rdma_cm::{EventRecord, EventType, Notification, Request};
use softib_core::errno::Errno;
use softib_core::verb::Verb;
use softib_fabric::fabric::{self, FileRecord};
use softib_ipc::file_pipe::{self, CM_EVENT_LEN};

use crate::file::File;
use crate::id_cache::{CachedId, Source};
use crate::process::Process;

/// The oldest event, or `EAGAIN`.
pub fn take(process: &impl Process, file: File<'_>) -> Result<Notification, Errno> {
    let state = process.state();
    let ticket = state.commands.lock();
    if !has_record(file)? {
        return Err(Errno::EAGAIN);
    }
    process.check_verb(Verb::GetCmEvent)?;
    let (EventRecord { serial, notification, prefetch }, notice_seq) = read(process, file)?;
    let acknowledge = fabric::Request::RdmaCm(file.id, Request::Acknowledge(serial));
    if notification.kind == EventType::ConnectRequest {
        // Its place in the backlog must be free before the program can tell another client to connect.
        process.request(acknowledge).map_err(|errno| closed_or(file, errno))?;
    } else {
        process.tell(acknowledge);
    }
    if let Some(prefetch) = prefetch {
        let source = Source { file: file.id, notice_seq };
        state.cm_ids.insert(source, notification.id, CachedId::Prefetched(Box::new(prefetch)));
    }
    drop(ticket);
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

fn read(process: &impl Process, file: File<'_>) -> Result<(EventRecord, u64), Errno> {
    loop {
        match file_pipe::read::<CM_EVENT_LEN>(file.pipe).map_err(|errno| closed_or(file, errno))? {
            (FileRecord::CmEvent(record), notice_seq) => return Ok((*record, notice_seq)),
            (FileRecord::Mad(_), _) => return Err(Errno::EPROTO),
            (FileRecord::Fetch, _) => {
                let refill = fabric::Request::RdmaCm(file.id, Request::Refill);
                process.request(refill).map_err(|errno| closed_or(file, errno))?;
                if !has_record(file)? {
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
