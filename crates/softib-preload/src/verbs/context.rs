//! Open devices.

use std::ffi::c_int;
use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, Once, Weak};

use softib_core::capability::Capability;
use softib_core::device::{self, DeviceId};
use softib_core::errno::Errno;
use softib_transport::Notification;

use super::device::Device;
use super::event_queue::{EventQueue, Unacknowledged};
use super::lock;
use super::resource::{self, Resource};
use crate::abi::{ibv_context, ibv_cq_ex, ibv_dm, ibv_qp_ex, verbs_context};
use crate::runtime::guard::{Argument, Result, refusal, require};
use crate::runtime::process::{self, Process};
use crate::runtime::process_local::ProcessLocal;

pub const COMPLETION_VECTORS: u32 = 16;

/// How C and the adapter call in: blank structs with their tables of functions filled, and the handler of events.
pub struct EntryPoints {
    pub context: fn() -> verbs_context,
    pub cq: fn() -> ibv_cq_ex,
    pub qp: fn() -> ibv_qp_ex,
    pub dm: fn() -> ibv_dm,
    pub deliver: fn(Notification),
}

#[repr(C)]
pub struct Context {
    verbs: verbs_context,
    pub device: DeviceId,
    pub entry_points: &'static EntryPoints,
    /// A box. A forked child makes its own, since the locks in its parent's may be held.
    binding: AtomicPtr<Binding>,
    /// Set for good once its device has been unplugged.
    is_removed: AtomicBool,
}

/// What a context has in one process.
struct Binding {
    process: &'static Process,
    events: Arc<EventQueue>,
    channels: Mutex<Vec<Weak<EventQueue>>>,
    /// Null, or the box of the parent's binding, which other threads may still be reading.
    replaced: *mut Binding,
}

/// The addresses of a process's contexts, to which the events of ports go.
static CONTEXTS: ProcessLocal<Mutex<Vec<usize>>> = ProcessLocal::new();

pub fn for_each(process: &Process, mut visit: impl FnMut(&Context)) {
    for &address in lock(CONTEXTS.of(process)).iter() {
        // SAFETY: a context leaves the list before it is freed.
        visit(unsafe { &*std::ptr::with_exposed_provenance(address) });
    }
}

/// A context as C passes it: a pointer to the `ibv_context` in its middle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Open(NonNull<Context>);

impl Argument for Open {
    type Raw = *const ibv_context;

    unsafe fn from_raw(raw: *const ibv_context) -> Option<Self> {
        let inner = NonNull::new(raw.cast_mut())?;
        // SAFETY: every `ibv_context` that we hand out lies at this place in a `Context`.
        Some(Self(unsafe { inner.byte_sub(offset_of!(verbs_context, context)) }.cast()))
    }
}

impl std::ops::Deref for Open {
    type Target = Context;

    fn deref(&self) -> &Context {
        // SAFETY: C uses a context, and the objects made from it, only while it is open.
        unsafe { self.0.as_ref() }
    }
}

impl Open {
    pub fn as_c(self) -> *const ibv_context {
        self.0.as_ptr().wrapping_byte_add(offset_of!(verbs_context, context)).cast()
    }

    /// This process's adapter, to which an inherited context moves now.
    pub fn process(self) -> Result<&'static Process> {
        self.require_present()?;
        self.process_for_events()
    }

    /// The same, even after the device has gone: its last events are still to be read.
    pub fn process_for_events(self) -> Result<&'static Process> {
        let old = self.binding();
        if !old.process.is_stale() {
            return Ok(old.process);
        }
        require!(
            old.process.is_ancestors(),
            EIO,
            "the program has closed the device's descriptors since it opened the context"
        );
        let process = process::current()?;
        listen(process, self.entry_points);
        let mut contexts = lock(CONTEXTS.of(process));
        if self.binding().process.is_stale() {
            let replaced = self.binding.load(Ordering::Acquire);
            let binding = Binding::boxed(process, old.events.inherit()?, replaced);
            self.binding.store(binding, Ordering::Release);
            contexts.push(self.0.as_ptr().expose_provenance());
        }
        Ok(process)
    }

    /// Reads the device's current description.
    pub fn describe<T>(self, read: impl FnOnce(&device::Device) -> T) -> Result<T> {
        let found = self.process()?.adapter.with(|engine, _| engine.device(self.device).map(read));
        // The news may have come only now.
        self.require_present()?;
        Ok(found.ok_or(Errno::ENODEV)?)
    }

    /// Refuses what the device's profile lacks.
    pub fn require(self, capability: Capability) -> Result<()> {
        let is_there = self.describe(|device| device.model.has(capability))?;
        require!(is_there, EOPNOTSUPP, "the device has no {capability}");
        Ok(())
    }

    /// Records that the context owns `resource`, and returns a number for its `handle` field.
    pub fn own(self, resource: Resource) -> u32 {
        resource::insert(self.bound_process(), self.as_c(), resource)
    }

    /// Refuses an object of another context, as the kernel would not find its handle.
    pub fn require_owner(self, field: &str, owner: Open) -> Result<()> {
        require!(owner == self, EINVAL, "{field} belongs to another ibv_context");
        Ok(())
    }
}

impl Binding {
    fn boxed(process: &'static Process, events: Arc<EventQueue>, replaced: *mut Self) -> *mut Self {
        Box::into_raw(Box::new(Self { process, events, channels: Mutex::default(), replaced }))
    }
}

impl Context {
    fn binding(&self) -> &Binding {
        // SAFETY: a binding is freed only with its context.
        unsafe { &*self.binding.load(Ordering::Acquire) }
    }

    pub fn is_removed(&self) -> bool {
        self.is_removed.load(Ordering::Relaxed)
    }

    pub fn note_removal(&self) {
        self.is_removed.store(true, Ordering::Relaxed);
    }

    /// Linux fails every command on the context of an unplugged device.
    pub fn require_present(&self) -> Result<()> {
        require!(!self.is_removed(), EIO, "the device has been removed: close the context");
        Ok(())
    }

    /// That goes for destroying too, unless the program has told libibverbs otherwise.
    pub fn allow_destroying(&self) -> Result<()> {
        const VARIABLE: &str = "RDMAV_ALLOW_DISASSOC_DESTROY";
        require!(
            !self.is_removed() || std::env::var_os(VARIABLE).is_some(),
            EIO,
            "the device has been removed: close the context, or set {VARIABLE}"
        );
        Ok(())
    }

    /// What [`Open::process`] last returned.
    pub fn bound_process(&self) -> &'static Process {
        self.binding().process
    }

    /// The queue of asynchronous events.
    pub fn events(&self) -> &Arc<EventQueue> {
        &self.binding().events
    }

    /// Makes a completion channel's queue end when the device fails.
    pub fn add_channel(&self, queue: &Arc<EventQueue>) {
        let mut channels = lock(&self.binding().channels);
        channels.retain(|queue| queue.strong_count() != 0);
        channels.push(Arc::downgrade(queue));
    }

    pub fn end_queues(&self) {
        let Binding { events, channels, .. } = self.binding();
        events.end();
        for queue in lock(channels).iter().filter_map(Weak::upgrade) {
            queue.end();
        }
    }

    /// Ends the events of a destroyed object: drops those that are pending, and waits for the others.
    pub fn wait_for_acks(&self, events: &Unacknowledged, of: Resource) {
        self.events().withdraw(events);
        events.wait(self.bound_process(), of.noun());
    }
}

/// Has the process's adapter deliver its events. It takes the adapter's lock, which comes before that of the contexts.
fn listen(process: &'static Process, entry_points: &EntryPoints) {
    struct Listening(Once);
    impl Default for Listening {
        fn default() -> Self {
            Self(Once::new())
        }
    }
    static LISTENING: ProcessLocal<Listening> = ProcessLocal::new();
    LISTENING.of(process).0.call_once(|| process.adapter.on_notification(entry_points.deliver));
}

pub fn open(device: &Device, entry_points: &'static EntryPoints) -> Result<Open> {
    let process = process::current()?;
    listen(process, entry_points);
    let node = process.adapter.node();
    let found = node.devices.iter().find(|it| it.index == device.listed.index && !it.removed);
    let name = &device.listed.name;
    let found =
        found.ok_or_else(|| refusal!(ENODEV, "{name} has been removed since it was listed"))?;
    let events = EventQueue::new()?;
    let mut verbs = (entry_points.context)();
    verbs.sz = size_of::<verbs_context>();
    verbs.context.device = &device.c;
    verbs.context.num_comp_vectors = COMPLETION_VECTORS as c_int;
    verbs.context.abi_compat = usize::MAX;
    verbs.context.async_fd = events.fd();
    // There is no command file, but programs expect a descriptor that they can `dup`.
    verbs.context.cmd_fd = events.fd();
    let binding = Binding::boxed(process, events, std::ptr::null_mut()).into();
    let context =
        Context { verbs, device: found.id, entry_points, binding, is_removed: false.into() };
    let context = Open(NonNull::from(Box::leak(Box::new(context))));
    lock(CONTEXTS.of(process)).push(context.0.as_ptr().expose_provenance());
    Ok(context)
}

pub fn close(context: Open) -> Result<()> {
    let process = context.bound_process();
    if !process.is_stale() {
        resource::release_all(process, context.as_c());
        lock(CONTEXTS.of(process)).retain(|&address| address != context.0.addr().get());
    }
    // SAFETY: it came from a box, C has given it up, and no event can reach it any more.
    let mut binding = unsafe { Box::from_raw(context.0.as_ptr()) }.binding.into_inner();
    while !binding.is_null() {
        // SAFETY: it came from a box, and went with the context.
        binding = unsafe { Box::from_raw(binding) }.replaced;
    }
    Ok(())
}
