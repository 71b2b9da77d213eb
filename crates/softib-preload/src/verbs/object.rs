//! What C holds a pointer to: its struct, followed by our state.

use std::mem::MaybeUninit;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use softib_adapter::Adapter;
use softib_core::errno::Errno;
use softib_core::verb::Verb;

use super::context::Open;
use super::handle::Handle;
use super::lock;
use super::resource::Resource;
use crate::runtime::guard::{Argument, Result, contained, refusal, require};
use crate::runtime::process::{self, Process};
use crate::runtime::process_local::ProcessLocal;

/// Our part of an object whose C struct is `C`.
pub trait State<C>: Sized {
    /// Makes the state anew on a forked child's adapter, if the child may go on using the object.
    const INHERIT: Option<Inherit<C, Self>> = None;

    /// The adapter that has the object, unless that is the process's first.
    #[inline(always)]
    fn shard(&self) -> Option<&'static Adapter> {
        None
    }
}

pub type Inherit<C, T> = fn(&Object<C, T>, &Heir) -> Result<T>;

#[repr(C)]
pub struct Object<C, T> {
    pub c: C,
    /// The C struct has it too, but there the program can overwrite it.
    pub context: Open,
    /// What the C struct was given.
    handle: Option<u32>,
    original: Bound<T>,
    inherited: Replacement<T>,
}

/// An object's state, and the adapter that it holds on.
pub struct Bound<T> {
    pub process: &'static Process,
    state: T,
    /// Other threads may still be reading it.
    _replaced: Replacement<T>,
}

/// Null, or a box with the state that a forked child made.
struct Replacement<T>(AtomicPtr<Bound<T>>);

impl<T> Replacement<T> {
    fn none() -> Self {
        Self(AtomicPtr::default())
    }
}

impl<T> Drop for Replacement<T> {
    fn drop(&mut self) {
        if let Some(bound) = NonNull::new(*self.0.get_mut()) {
            // SAFETY: it is a box, and only we point to it.
            drop(unsafe { Box::from_raw(bound.as_ptr()) });
        }
    }
}

impl<C, T: State<C>> Deref for Object<C, T> {
    type Target = Bound<T>;

    #[inline(always)]
    fn deref(&self) -> &Bound<T> {
        if const { T::INHERIT.is_none() } {
            return &self.original;
        }
        // SAFETY: a replacement is freed only with its object.
        unsafe { self.inherited.0.load(Ordering::Acquire).as_ref() }.unwrap_or(&self.original)
    }
}

impl<T> Deref for Bound<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.state
    }
}

impl<C: Handle, T: State<C>> Object<C, T> {
    /// Hands a new object to C.
    pub fn create(context: Open, c: C, state: T) -> *const Self {
        Self::reserve().fill(context, c, state)
    }

    /// A place for an object whose address the engine needs before it exists.
    pub fn reserve() -> Reserved<C, T> {
        Reserved(Box::new_uninit())
    }

    /// What the engine knows the object by. It also tells apart several handles to one shared object.
    pub fn address(&self) -> u64 {
        std::ptr::from_ref(self).expose_provenance() as u64
    }

    /// The object that a field of a C struct points to, which must be usable in this process.
    ///
    /// # Safety
    /// `pointer` is null or is an object of this type that has not been destroyed.
    #[inline]
    pub unsafe fn from_c<'a, P>(field: &str, pointer: *const P) -> Result<&'a Self> {
        // SAFETY: the caller's promise.
        let object = unsafe { pointer.cast::<Self>().as_ref() };
        let object = object.ok_or_else(|| refusal!(EINVAL, "{field} is null"))?;
        object.data_path_adapter().map(|_| object)
    }

    /// Like [`Self::from_c`], for a field that may be null.
    ///
    /// # Safety
    /// As for [`Self::from_c`].
    pub unsafe fn optional<'a, P>(pointer: *const P) -> Result<Option<&'a Self>> {
        // SAFETY: the caller's promise.
        (!pointer.is_null()).then(|| unsafe { Self::from_c("", pointer) }).transpose()
    }

    /// A verb calls this before it reads the state, which a forked child replaces here.
    pub fn adapter(&self) -> Result<&'static Adapter> {
        self.context.require_present()?;
        self.check_handle()?;
        self.data_path_adapter()
    }

    pub fn check_handle(&self) -> Result<()> {
        if let (Some(found), Some(given)) = (self.c.handle(), self.handle) {
            require!(
                found == given,
                ENOENT,
                "the handle field holds {found}, but was set to {given}"
            );
        }
        Ok(())
    }

    /// Like [`Self::adapter`], for a verb that does not enter the kernel, and so needs no handle.
    #[inline(always)]
    pub fn data_path_adapter(&self) -> Result<&'static Adapter> {
        let process = self.process;
        if process.is_stale() {
            self.inherit()
        } else {
            Ok(self.state.shard().unwrap_or(&process.adapter))
        }
    }

    /// The adapter for a verb of the data path, whose guard leaves `fail` rules to this.
    #[inline(always)]
    pub fn adapter_for(&self, verb: Verb) -> Result<&'static Adapter> {
        let adapter = self.data_path_adapter()?;
        if adapter.has_failing_data_verbs() {
            self.process.check_verb(verb)?;
        }
        if verb == Verb::PostSend {
            self.process.adapter.await_posted_accept();
        }
        Ok(adapter)
    }

    #[cold]
    #[inline(never)]
    fn inherit(&self) -> Result<&'static Adapter> {
        static INHERITING: ProcessLocal<Mutex<()>> = ProcessLocal::new();
        self.how_to_inherit()?;
        let is_locked = process::attached().is_some_and(|own| own.adapter.is_in_use_here());
        require!(
            !is_locked,
            EIO,
            "the object was made before a fork, and this process cannot use it"
        );
        let inherit = || {
            let process = self.context.process()?;
            Heir { process, _lock: lock(INHERITING.of(process)) }.inherit(self)?;
            Ok(&process.adapter)
        };
        contained(inherit).ok_or(Errno::EIO)?
    }

    fn how_to_inherit(&self) -> Result<Inherit<C, T>> {
        T::INHERIT.ok_or_else(|| {
            refusal!(
                EIO,
                "the object was made before a fork, or before the program closed the device's descriptors"
            )
        })
    }
}

/// A forked child, while one of its threads moves inherited objects to the child's own adapter.
pub struct Heir {
    pub process: &'static Process,
    _lock: MutexGuard<'static, ()>,
}

impl Heir {
    /// Moves `object`, unless that has been done.
    pub fn inherit<C: Handle, T: State<C>>(&self, object: &Object<C, T>) -> Result<()> {
        if object.process.is_stale() {
            let state = object.how_to_inherit()?(object, self)?;
            let _replaced = Replacement(object.inherited.0.load(Ordering::Acquire).into());
            let bound = Box::new(Bound { process: self.process, state, _replaced });
            object.inherited.0.store(Box::into_raw(bound), Ordering::Release);
        }
        Ok(())
    }
}

pub struct Reserved<C, T>(Box<MaybeUninit<Object<C, T>>>);

impl<C: Handle, T> Reserved<C, T> {
    /// What the engine hands back in notifications.
    pub fn address(&self) -> u64 {
        self.0.as_ptr().expose_provenance() as u64
    }

    pub fn fill(self, context: Open, c: C, state: T) -> *const Object<C, T> {
        let original =
            Bound { process: context.bound_process(), state, _replaced: Replacement::none() };
        let object =
            Object { handle: c.handle(), c, context, original, inherited: Replacement::none() };
        Box::into_raw(Box::write(self.0, object))
    }
}

/// An object that C asks us to destroy. It stays C's until `free`.
pub struct Owned<O>(NonNull<O>);

impl<O> Argument for Owned<O> {
    type Raw = *mut O;

    unsafe fn from_raw(raw: *mut O) -> Option<Self> {
        NonNull::new(raw).map(Self)
    }
}

impl<O> Deref for Owned<O> {
    type Target = O;

    fn deref(&self) -> &O {
        // SAFETY: C passed a live object.
        unsafe { self.0.as_ref() }
    }
}

impl<O> Owned<O> {
    pub fn free(self) {
        // SAFETY: we made it with a `Box`, and C has given it up.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl<C: Handle, T: State<C>> Owned<Object<C, T>> {
    /// Destroys `resource`, runs `before_free`, and frees the object.
    ///
    /// A forked child, often in an exit handler, only frees its copy: the resource is the parent's.
    pub fn destroy(
        self,
        resource: Resource,
        before_free: impl FnOnce(&Object<C, T>),
    ) -> Result<()> {
        self.context.allow_destroying()?;
        self.check_handle()?;
        if !self.process.is_stale() {
            resource.destroy(self.process)?;
            before_free(&self);
        }
        self.free();
        Ok(())
    }
}

/// Counts the users of an object that the engine does not know about. Each holds a clone.
#[derive(Clone, Default)]
pub struct Users(Arc<()>);

impl Users {
    pub fn require_none(&self, object: &str) -> Result<()> {
        let users = Arc::strong_count(&self.0) - 1;
        require!(users == 0, EBUSY, "the {object} is still used by {users} other objects");
        Ok(())
    }
}
