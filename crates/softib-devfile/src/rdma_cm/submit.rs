//! Takes a command to the fabric, and waits for the outcome only if that is in doubt.

use softib_cm::rdma_cm::{Handle, Promise, Reply, Request, is_port_space};
use softib_core::errno::Errno;
use softib_core::verb::Verb;
use softib_fabric::fabric;

use super::grace;
use crate::channel_cache::{CachedChannel, Resolution};
use crate::file::File;
use crate::id_cache::{CachedId, Source};
use crate::process::Process;

/// The most handles that a channel reserves at once.
const MOST_RESERVED: u8 = 64;

pub fn source(process: &impl Process, file: File<'_>) -> Source {
    Source { file: file.id, notice_seq: process.notice_seq() }
}

pub fn submit(process: &impl Process, file: File<'_>, request: Request) -> Result<Reply, Errno> {
    let state = process.state();
    let withdraws_events =
        matches!(request, Request::Destroy(_) | Request::Migrate { .. } | Request::Leave(_))
            && !state.cm_ids.promises(source(process, file), &request);
    let masking =
        (withdraws_events && matches!(request, Request::Destroy(_))).then(|| state.masking.lock());
    let is_masked = masking.is_some() && grace::await_reader(process, file, source(process, file));
    let _locks = (withdraws_events.then(|| state.events.lock()), state.commands.lock());
    if let Some(verb) = verb_of(&request) {
        process.check_verb(verb)?;
    }
    let source = source(process, file);
    if let Request::Create { uid, space, kind } = request
        && is_port_space(space)
        && let Some((id, has_port)) = take_reserved(process, source)?
    {
        post(process, source, Request::CreateReserved { id, uid, space, kind })?;
        if has_port {
            state.cm_ids.insert(source, id, CachedId::Unbound(space));
        }
        return Ok(Reply::Handle(id));
    }
    let cached = state.cm_ids.remove(source, &request).filter(|_| !is_masked);
    match cached {
        Some(CachedId::Unbound(space)) if let Some(asked) = Resolution::of(space, &request) => {
            resolve_address(process, source, asked, request)
        }
        _ => change_id(process, file, source, cached.and_then(|it| it.promise()), request),
    }
}

fn post(process: &impl Process, source: Source, request: Request) -> Result<(), Errno> {
    process.post(fabric::Request::PromisedRdmaCm(source.file, request))
}

fn ask(process: &impl Process, source: Source, request: Request) -> Result<Reply, Errno> {
    match process.request(fabric::Request::RdmaCm(source.file, request))? {
        fabric::Reply::RdmaCm(reply) => Ok(reply),
        _ => Err(Errno::EIO),
    }
}

/// A handle for a new ID, and whether that is certain to find a port.
///
/// A channel reserves as many as it has used, so one that is made for a single ID reserves none.
fn take_reserved(process: &impl Process, source: Source) -> Result<Option<(Handle, bool)>, Errno> {
    let channels = &process.state().cm_channels;
    let take = |channel: &mut CachedChannel| {
        let reservation = channel.reservation.as_mut()?;
        Some((reservation.handles.pop()?, reservation.has_ports))
    };
    let (taken, created) = channels.with(source, |channel| {
        let created = channel.created;
        channel.created = MOST_RESERVED.min(created + 1);
        (take(channel), created)
    });
    if taken.is_some() || created == 0 {
        return Ok(taken);
    }
    let Reply::Reserved(reservation) = ask(process, source, Request::Reserve(created))? else {
        return Err(Errno::EIO);
    };
    Ok(channels.with(source, |channel| {
        channel.reservation = Some(reservation);
        take(channel)
    }))
}

fn resolve_address(
    process: &impl Process,
    source: Source,
    asked: Resolution,
    request: Request,
) -> Result<Reply, Errno> {
    let channels = &process.state().cm_channels;
    if channels.with(source, |channel| channel.knows(asked)) {
        return post(process, source, request).map(|()| Reply::Done);
    }
    let reply = ask(process, source, request)?;
    channels.with(source, |channel| channel.learn(asked));
    Ok(reply)
}

fn change_id(
    process: &impl Process,
    file: File<'_>,
    source: Source,
    promise: Option<Promise>,
    request: Request,
) -> Result<Reply, Errno> {
    let state = process.state();
    let promised_reply = promise.and_then(|promise| promise.reply(&request));
    let next_promise = match request {
        Request::Connect(id, _) | Request::Accept { id, .. } => Some((id, Promise::Disconnect)),
        Request::Disconnect(id) if promised_reply.is_some() => promise.map(|same| (id, same)),
        _ => None,
    };
    let destroys = matches!(request, Request::Destroy(_));
    let reply = if let Some(reply) = promised_reply {
        if destroys {
            let note = |it: &mut CachedChannel| *it.destroyed_at.get_or_insert(source.notice_seq);
            state.cm_channels.with(source, note);
        }
        post(process, source, request)?;
        reply
    } else {
        if destroys {
            // Not if its promise was voided just now.
            if state.masking.is_held() {
                process.mask_events(file.id);
            }
            // If it fails we only lose this precaution.
            let _ = softib_ipc::file_pipe::discard(file.pipe);
        }
        ask(process, source, request)?
    };
    if let Some((id, promise)) = next_promise {
        state.cm_ids.insert(source, id, CachedId::Promised(promise));
    }
    Ok(reply)
}

/// The call by which a `fail` rule knows a command.
fn verb_of(request: &Request) -> Option<Verb> {
    Some(match request {
        Request::Accept { parameters: Some(_), .. } => Verb::Accept,
        Request::Bind { .. } => Verb::BindAddr,
        Request::Connect(..) => Verb::Connect,
        Request::Create { .. } => Verb::CreateId,
        Request::Disconnect(_) => Verb::Disconnect,
        Request::Join { .. } => Verb::JoinMulticast,
        Request::Listen { .. } => Verb::Listen,
        Request::Reject { .. } => Verb::Reject,
        Request::ResolveAddress { .. } => Verb::ResolveAddr,
        Request::ResolveRoute(_) => Verb::ResolveRoute,
        Request::Set(..) => Verb::SetOption,
        _ => return None,
    })
}
