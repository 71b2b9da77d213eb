//! The border with C: arguments in, results and `errno` out, and no panic across it.

use std::cell::Cell;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{NonNull, null};

use softib_core::errno::Errno;
use softib_core::verb::Verb;
use softib_fabric::event::Event;
use softib_os::thread::uncancellable;
use softib_os::thread_sanitizer::ThreadSanitizer;

use super::errno::{errno, set_errno};
use super::{process, signals};

pub type Result<T> = std::result::Result<T, Refusal>;

/// Why a verb failed.
pub struct Refusal {
    pub errno: Errno,
    /// `None` if the engine or the fabric has said why, or if the errno is an ordinary answer.
    reason: Option<Box<str>>,
}

impl Refusal {
    #[cold]
    pub fn new(errno: Errno, reason: std::fmt::Arguments<'_>) -> Self {
        Self { errno, reason: Some(reason.to_string().into()) }
    }

    #[cold]
    fn report(self, verb: &str) -> Errno {
        if let (Some(reason), Some(process)) = (self.reason, process::attached()) {
            let (verb, errno) = (verb.trim_start_matches('_').to_owned(), self.errno);
            contained(|| {
                process.adapter.report(Event::Verb { verb, errno, reason: reason.into() })
            });
        }
        self.errno
    }
}

impl From<Errno> for Refusal {
    #[inline]
    fn from(errno: Errno) -> Self {
        Self { errno, reason: None }
    }
}

impl From<std::io::Error> for Refusal {
    fn from(error: std::io::Error) -> Self {
        let reason = Some(error.to_string().into());
        Self { errno: error.into(), reason }
    }
}

/// A [`Refusal`] with this errno and a formatted reason.
macro_rules! refusal {
    ($errno:ident, $($reason:tt)+) => {
        $crate::runtime::guard::Refusal::new(softib_core::errno::Errno::$errno, format_args!($($reason)+))
    };
}
pub(crate) use refusal;

/// Returns a [`refusal!`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($refusal:tt)+) => {
        if !$condition {
            return Err($crate::runtime::guard::refusal!($($refusal)+));
        }
    };
}
pub(crate) use require;

/// A parameter of a verb, made from what C passed.
pub trait Argument: Sized {
    type Raw;

    /// `None` for a null pointer where one is not allowed.
    ///
    /// # Safety
    /// A pointer is null or valid for the call.
    unsafe fn from_raw(raw: Self::Raw) -> Option<Self>;
}

macro_rules! arguments {
    ($(impl$(<$($parameter:tt),+>)? for $type:ty: $raw:ty = $convert:expr;)*) => {$(
        impl$(<$($parameter),+>)? Argument for $type {
            type Raw = $raw;

            #[inline(always)]
            unsafe fn from_raw(raw: $raw) -> Option<Self> {
                $convert(raw)
            }
        }
    )*};
}

arguments! {
    impl for u8: u8 = Some;
    impl for u16: u16 = Some;
    impl for u32: u32 = Some;
    impl for u64: u64 = Some;
    impl for usize: usize = Some;
    impl for c_int: c_int = Some;
    impl<T> for *const T: *const T = Some;
    impl<T> for *mut T: *mut T = Some;
    impl<T> for NonNull<T>: *mut T = NonNull::new;
    impl<'a, T> for &'a T: Option<&'a T> = std::convert::identity;
    impl<'a, T> for &'a mut T: Option<&'a mut T> = std::convert::identity;
    impl<'a, T> for Option<&'a T>: Option<&'a T> = Some;
    impl<'a, T> for Option<&'a mut T>: Option<&'a mut T> = Some;
}

/// How a function tells C of success and failure. Each also sets `errno`.
pub trait Convention {
    type Value;
    type Raw;
    fn success(value: Self::Value) -> Self::Raw;
    fn failure(errno: Errno) -> Self::Raw;
}

macro_rules! conventions {
    ($($(#[$doc:meta])* $name:ident$(<$parameter:ident>)?: $value:ty => $raw:ty, $success:expr, $failure:expr;)*) => {$(
        $(#[$doc])*
        pub struct $name$(<$parameter>(PhantomData<$parameter>))?;

        impl$(<$parameter>)? Convention for $name$(<$parameter>)? {
            type Value = $value;
            type Raw = $raw;

            #[inline(always)]
            fn success(value: $value) -> $raw {
                $success(value)
            }

            fn failure(errno: Errno) -> $raw {
                $failure(errno)
            }
        }
    )*};
}

conventions! {
    /// A pointer, or null.
    Pointer<T>: *const T => *const T, |pointer| pointer, |_| null();
    /// Zero, or the errno.
    Code: () => c_int, |()| 0, |errno: Errno| errno.0;
    /// Zero, or -1.
    MinusOne: () => c_int, |()| 0, |_| -1;
    /// A number, or -1.
    Number: c_int => c_int, |number| number, |_| -1;
    /// A count, or the errno negated.
    Count: usize => isize, usize::cast_signed, |errno: Errno| -errno.0 as isize;
    /// Zero, or `IBV_REREG_MR_ERR_INPUT`: the region is as it was.
    Rereg: () => c_int, |()| 0, |_| -1;
    /// No result.
    Nothing: () => (), |()| (), |_| ();
}

/// Runs `call` with signal handlers put off and cancellation held off, and leaves `errno` as it was.
/// `None` after a panic.
pub fn contained<T>(call: impl FnOnce() -> T) -> Option<T> {
    let saved = errno();
    let was_deferring = signals::set_deferring(true);
    let caught = || catch_unwind(AssertUnwindSafe(call)).map_err(|_| fail_devices()).ok();
    let result = uncancellable(|| ThreadSanitizer::ignoring(caught));
    signals::set_deferring(was_deferring);
    set_errno(saved);
    result
}

/// Like [`contained`], but fails where one of our calls is already under way, whose locks it would wait for:
/// in the handler of a fault, say.
pub fn unnested<T>(call: impl FnOnce() -> T) -> std::result::Result<T, Errno> {
    thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
    // The data path spares itself the flag, so there its lock has to tell.
    if IS_INSIDE.get() || process::attached().is_some_and(|it| it.adapter.is_in_use_here()) {
        return Err(Errno::EDEADLK);
    }
    let was_deferring = signals::set_deferring(true);
    IS_INSIDE.set(true);
    let result = contained(call);
    IS_INSIDE.set(false);
    signals::set_deferring(was_deferring);
    result.ok_or(Errno::EIO)
}

/// Lets signal handlers run during a wait that holds no lock, and that only the program can end.
pub fn interruptible(wait: impl FnOnce()) {
    let was_deferring = signals::set_deferring(false);
    wait();
    signals::set_deferring(was_deferring);
}

/// After a panic the engine's state is in doubt, so the program sees its devices die.
#[cold]
fn fail_devices() {
    if let Some(process) = process::attached() {
        let _ = catch_unwind(AssertUnwindSafe(|| process.adapter.fail()));
    }
}

#[inline(always)]
fn conclude<C: Convention>(verb: &str, result: Result<C::Value>) -> C::Raw {
    match result {
        Ok(value) => C::success(value),
        Err(refusal) => {
            let errno = refusal.report(verb);
            set_errno(errno);
            C::failure(errno)
        }
    }
}

/// Guards a verb of the control path, which a `fail` rule knows as `verb`.
pub fn control<C: Convention>(
    name: &str,
    verb: Option<Verb>,
    call: impl FnOnce() -> Result<C::Value>,
) -> C::Raw {
    let result = unnested(|| {
        let process = match verb {
            Some(Verb::OpenDevice) => Some(process::for_opening()?),
            _ => process::attached(),
        };
        if let (Some(process), Some(verb)) = (process, verb) {
            process.check_verb(verb)?;
        }
        call()
    });
    conclude::<C>(name, result.unwrap_or_else(|errno| Err(errno.into())))
}

/// How a verb of the data path tells that a poll has found something.
pub trait DataPath: Convention {
    fn has_completions(result: &Self::Raw) -> bool;
}

impl DataPath for Number {
    fn has_completions(count: &c_int) -> bool {
        *count > 0
    }
}

impl DataPath for Code {
    fn has_completions(errno: &c_int) -> bool {
        *errno == 0
    }
}

impl DataPath for Nothing {
    fn has_completions((): &()) -> bool {
        false
    }
}

/// Guards a verb of the data path, which reaches no cancellation point and checks `fail` rules itself.
#[inline(always)]
pub fn fast<C: DataPath>(
    name: &str,
    verb: Option<Verb>,
    call: impl FnOnce() -> Result<C::Value>,
) -> C::Raw {
    let is_watched = signals::has_handlers() | ThreadSanitizer::get().is_some();
    let was_deferring = is_watched && enter_watched(verb);
    // Waiting for a lock can change it.
    let restore_errno = super::errno::save();
    // Only what C gets leaves the closure. A whole result would pass through memory, and its load would stall.
    let concluded = catch_unwind(AssertUnwindSafe(
        #[inline(always)]
        || conclude::<C>(name, call().inspect(|_| restore_errno())),
    ));
    let result = concluded.unwrap_or_else(|_| {
        fail_devices();
        conclude::<C>(name, Err(Errno::EIO.into()))
    });
    if is_watched {
        leave_watched(was_deferring, verb == Some(Verb::PollCq) && C::has_completions(&result));
    }
    result
}

/// What precedes a post happens before what follows its completion, on whichever thread.
#[inline(never)]
fn enter_watched(verb: Option<Verb>) -> bool {
    let was_deferring = signals::set_deferring(true);
    if let Some(sanitizer) = ThreadSanitizer::get() {
        if verb.is_some_and(|verb| verb != Verb::PollCq) {
            sanitizer.release();
        }
        sanitizer.begin_ignoring();
    }
    was_deferring
}

#[inline(never)]
fn leave_watched(was_deferring: bool, has_completions: bool) {
    if let Some(sanitizer) = ThreadSanitizer::get() {
        sanitizer.end_ignoring();
        if has_completions {
            sanitizer.acquire();
        }
    }
    signals::set_deferring(was_deferring);
}

/// For a verb that waits. Cancellation must unwind through it, so it uses [`contained`] for the rest.
#[inline(always)]
pub fn waiting<C: Convention>(
    name: &str,
    _: Option<Verb>,
    call: impl FnOnce() -> Result<C::Value>,
) -> C::Raw {
    conclude::<C>(name, call())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_the_functions_own_form_of_failure() {
        assert_eq!(control::<Code>("verb", None, || panic!("planted")), libc::EIO);
        assert_eq!(fast::<Number>("verb", None, || panic!("planted")), -1);
        assert!(control::<Pointer<u8>>("verb", None, || panic!("planted")).is_null());
        assert_eq!(errno(), Errno::EIO);
    }

    #[test]
    fn success_leaves_errno_alone() {
        set_errno(Errno::E2BIG);
        let clobber = || {
            set_errno(Errno::EAGAIN);
            Ok(())
        };
        assert_eq!((control::<Code>("verb", None, clobber), errno()), (0, Errno::E2BIG));
    }
}
