//! `/dev/infiniband/rdma_cm`. Every command is one `write`, which names a buffer for its response.

mod abi;
mod address;
mod checks;
mod commands;
mod events;
mod grace;
mod paths;
mod responses;
mod submit;

use softib_cm::rdma_cm::Reply;
use softib_core::errno::Errno;
use zerocopy::{FromBytes, IntoBytes};

use self::commands::{Command, Response};
use self::submit::{source, submit};
use crate::file::File;
use crate::process::Process;

/// Whether these bytes are the one command that a blocking file waits in.
pub fn may_wait(bytes: &[u8]) -> bool {
    abi::rdma_ucm_cmd_hdr::read_from_prefix(bytes)
        .is_ok_and(|(header, _)| header.cmd == abi::GET_EVENT)
}

/// Never waits: without an event to hand out, it fails with `EAGAIN`.
pub fn write(process: &impl Process, file: File<'_>, bytes: &[u8]) -> Result<usize, Errno> {
    if !process.state().cm_channels.is_own(file.id, || process.has_claimed(file.pipe)) {
        return Err(match file.is_closed() {
            // Another thread has closed it during the call, so it has no more events.
            true if may_wait(bytes) => Errno::EAGAIN,
            true => Errno::EBADF,
            false => checks::refuse_inherited(process),
        });
    }
    let (header, body) =
        abi::rdma_ucm_cmd_hdr::read_from_prefix(bytes).map_err(|_| Errno::EINVAL)?;
    let body = body.get(..header.r#in.into()).ok_or(Errno::EINVAL)?;
    let malformed = |errno| checks::refuse_malformed(process, header.cmd, errno);
    let room = usize::from(header.out);
    if header.cmd == abi::GET_EVENT {
        let response = commands::decode_get_event(body).map_err(malformed)?;
        response.check(room)?;
        let event = responses::event(&events::take(process, file)?);
        copy_out(process, response, event.as_bytes(), room)?;
        return Ok(bytes.len());
    }
    let Command { mut request, response } =
        commands::decode(process, header.cmd, body).map_err(malformed)?;
    if let Some(response) = response {
        response.check(room)?;
    }
    checks::check_timeout(process, header.cmd, body)?;
    checks::apply_scopes(process, &mut request)?;
    let reply = match process.state().cm_ids.answer(source(process, file), &request) {
        Some(reply) => reply,
        None => submit(process, file, request)?,
    };
    if let Some(response) = response {
        copy_out(process, response, &encode(reply, response, room), room)?;
    }
    Ok(bytes.len())
}

fn copy_out(process: &impl Process, to: Response, bytes: &[u8], room: usize) -> Result<(), Errno> {
    process.copy_out(to.address, &bytes[..bytes.len().min(room)])
}

fn encode(reply: Reply, response: Response, room: usize) -> Vec<u8> {
    match reply {
        Reply::Done | Reply::Reserved(_) => Vec::new(),
        Reply::Handle(handle) => handle.0.as_bytes().to_vec(),
        Reply::EventsReported(count) => count.as_bytes().to_vec(),
        Reply::Description(description) => {
            responses::description(&description, response.view, room)
        }
        Reply::QpAttributes(attributes) => {
            responses::qp_attributes(&attributes).as_bytes().to_vec()
        }
        Reply::Services(records) => responses::services(&records, room),
    }
}
