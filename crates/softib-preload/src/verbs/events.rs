//! Completion and asynchronous events: from the engine to their queues, and from there to the program.

use std::ptr::with_exposed_provenance;
use std::sync::atomic::Ordering::Relaxed;

use softib_core::device::DeviceId;
use softib_core::errno::Errno;
use softib_fabric::activity::Wait;
use softib_transport::{AsyncKind, Element, Notification};

use super::channel::Channel;
use super::context::{self, Open};
use super::cq::Cq;
use super::qp::Qp;
use super::srq::Srq;
use crate::abi::ibv_async_event;
use crate::runtime::guard::{Result, contained};
use crate::runtime::hints::waiting;
use crate::runtime::process;

/// The object that the engine names by its address.
///
/// # Safety
/// An object of this type lives there.
unsafe fn object<'a, O>(address: u64) -> &'a O {
    // SAFETY: the caller's promise.
    unsafe { &*with_exposed_provenance(address as usize) }
}

/// Queues what the engine has to tell. It runs under the adapter's lock, on any thread.
///
/// The engine names only objects that it still has, and we free them after that. Each was given its own
/// address as its context, so the notification says its type.
pub fn deliver(notification: Notification) {
    let (device, kind, element) = match notification {
        Notification::Async { device, kind, element } => (device, kind, element),
        Notification::Completion { context: at } => {
            // SAFETY: see above.
            let cq: &Cq = unsafe { object(at) };
            if let Some(channel) = cq.channel().filter(|_| cq.parts.take_event()) {
                // SAFETY: destroying a CQ withdraws its events.
                unsafe { channel.queue.push_object_event(at, 0, &cq.events) };
            }
            return;
        }
    };
    let (context, at, unacknowledged) = match element {
        Element::Device | Element::RemovedDevice | Element::Port(_) => {
            return deliver_to_all(device, element, kind);
        }
        Element::Cq(at) => {
            // SAFETY: see above.
            let cq: &Cq = unsafe { object(at) };
            (cq.context, at, &cq.events)
        }
        Element::Srq(at) => {
            // SAFETY: see above.
            let srq: &Srq = unsafe { object(at) };
            (srq.context, at, &srq.events)
        }
        Element::Qp(at) => {
            // SAFETY: see above.
            let qp: &Qp = unsafe { object(at) };
            (qp.context, at, &qp.events)
        }
    };
    if context.is_removed() {
        return;
    }
    // SAFETY: destroying an object withdraws its events.
    unsafe { context.events().push_object_event(at, kind as u32, unacknowledged) };
}

fn deliver_to_all(device: DeviceId, element: Element, kind: AsyncKind) {
    let port = if let Element::Port(number) = element { number } else { 0 };
    let Some(process) = process::attached() else { return };
    context::for_each(process, |context| {
        if context.device == device && !context.is_removed() {
            if element == Element::RemovedDevice {
                context.note_removal();
            }
            context.events().push_port_event(port, kind as u32);
            if kind == AsyncKind::DeviceFatal {
                context.end_queues();
            }
        }
    });
}

pub fn get_async(context: Open, result: &mut ibv_async_event) -> Result<()> {
    contained(|| context.process_for_events()).ok_or(Errno::EIO)??;
    let event = waiting(Wait::AsyncEvent, || context.events().pop())?;
    *result = ibv_async_event { element: event.element, event_type: event.kind };
    Ok(())
}

/// # Safety
/// `event` came from [`get_async`] and has not been acknowledged, so its object has not been freed.
pub unsafe fn acknowledge_async(event: &ibv_async_event) -> Result<()> {
    use AsyncKind::*;
    let is_among = |kinds: &[AsyncKind]| kinds.iter().any(|kind| *kind as u32 == event.event_type);
    let of_qps = [
        QpFatal,
        QpRequestError,
        QpAccessError,
        CommunicationEstablished,
        SqDrained,
        PathMigrated,
        PathMigrationError,
        LastWqeReached,
    ];
    let element = with_exposed_provenance::<()>(event.element);
    if is_among(&[CqError]) {
        // SAFETY: the caller's promise.
        unsafe { Cq::from_c("the CQ", element) }?.events.acknowledge(1);
    } else if is_among(&[SrqError, SrqLimitReached]) {
        // SAFETY: the caller's promise.
        unsafe { Srq::from_c("the SRQ", element) }?.events.acknowledge(1);
    } else if is_among(&of_qps) {
        // SAFETY: the caller's promise.
        unsafe { Qp::from_c("the QP", element) }?.events.acknowledge(1);
    }
    Ok(())
}

pub fn get_completion(channel: &Channel, cq: &mut *const Cq, cq_context: &mut usize) -> Result<()> {
    channel.data_path_adapter()?;
    let wait = Wait::CompletionEvent(channel.last_woken.load(Relaxed));
    let event = waiting(wait, || channel.queue.pop())?;
    channel.last_woken.store(event.element as u64, Relaxed);
    // SAFETY: a CQ is not freed before this event is acknowledged.
    let woken: &Cq = unsafe { object(event.element as u64) };
    (*cq, *cq_context) = (woken, woken.c.cq_context.get());
    Ok(())
}

pub fn acknowledge_completions(cq: &Cq, count: u32) -> Result<()> {
    if !cq.process.is_stale() {
        cq.events.acknowledge(count);
    }
    Ok(())
}
