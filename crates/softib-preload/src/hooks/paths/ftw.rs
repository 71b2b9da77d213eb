//! `ftw(3)` and `nftw(3)`, for walks that meet the node's tree.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_int};
use std::mem::ManuallyDrop;

use softib_core::errno::Errno;

use super::lookup::Path;
use super::walk::{Entry, FTS_LOGICAL, Walk, concerns_us, info, instruction, name_offset};
use crate::hooks::declare::hooks;
use crate::runtime::errno::{errno, fail, set_errno};
use crate::runtime::guard::contained;

const FTW_PHYS: c_int = 1;
const FTW_MOUNT: c_int = 2;
const FTW_CHDIR: c_int = 4;
const FTW_DEPTH: c_int = 8;
const FTW_ACTIONRETVAL: c_int = 16;

const FTW_SKIP_SUBTREE: c_int = 2;
const FTW_SKIP_SIBLINGS: c_int = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
enum Type {
    File,
    Directory,
    Unreadable,
    Failed,
    Link,
    Left,
    Dangling,
}

/// `struct FTW`.
#[repr(C)]
struct Place {
    base: c_int,
    level: c_int,
}

type Visit = unsafe extern "C-unwind" fn(Path, *const libc::stat, Type, *mut Place) -> c_int;

struct Visits {
    walk: Walk,
    flags: c_int,
    device: Option<libc::dev_t>,
    /// Where links are followed, each directory is still visited only once.
    seen: BTreeSet<(libc::dev_t, libc::ino_t)>,
    /// Whether the next entry only ends a directory that has been passed over.
    has_passed_over: bool,
}

impl Visits {
    /// The next entry that the program is to see.
    fn advance(&mut self) -> Option<(*mut Entry, Type)> {
        loop {
            let entry = self.walk.advance()?;
            if !std::mem::take(&mut self.has_passed_over)
                // SAFETY: the walk has just given it.
                && let Some(kind) = unsafe { self.judge(entry) }
            {
                return Some((entry, kind));
            }
        }
    }

    /// # Safety
    /// `entry` is the walk's current one.
    unsafe fn judge(&mut self, entry: *mut Entry) -> Option<Type> {
        // SAFETY: the caller's promise.
        let (info, libc::stat { st_dev, st_ino, .. }) = unsafe { ((*entry).info, (*entry).status) };
        let is_foreign =
            self.flags & FTW_MOUNT != 0 && *self.device.get_or_insert(st_dev) != st_dev;
        let is_after = self.flags & FTW_DEPTH != 0;
        match info {
            info::DIRECTORY => {
                let is_new = !is_foreign
                    && (self.flags & FTW_PHYS != 0 || self.seen.insert((st_dev, st_ino)));
                if is_new && self.walk.children().is_ok() {
                    return (!is_after).then_some(Type::Directory);
                }
                // SAFETY: the caller's promise.
                unsafe { (*entry).instruction = instruction::SKIP };
                self.has_passed_over = true;
                is_new.then_some(Type::Unreadable)
            }
            info::LEFT => is_after.then_some(Type::Left),
            info::FAILED => Some(Type::Failed),
            info::CYCLE => None,
            _ if is_foreign => None,
            info::LINK => Some(Type::Link),
            info::DANGLING => Some(Type::Dangling),
            _ => Some(Type::File),
        }
    }

    fn run(&mut self, visit: impl Fn(&Entry, Type) -> c_int) -> c_int {
        while let Some((entry, kind)) = contained(|| self.advance()).flatten() {
            // SAFETY: it lasts until the next step.
            let entry = unsafe { &mut *entry };
            if kind == Type::Failed && entry.level == 0 {
                return fail(Errno(entry.errno));
            }
            match visit(entry, kind) {
                0 => {}
                action @ (FTW_SKIP_SUBTREE | FTW_SKIP_SIBLINGS)
                    if self.flags & FTW_ACTIONRETVAL != 0 =>
                {
                    entry.instruction = instruction::SKIP;
                    if action == FTW_SKIP_SIBLINGS {
                        contained(|| self.walk.skip_siblings());
                    }
                }
                result => return result,
            }
        }
        0
    }
}

/// Runs `visit` in the directory that `FTW_CHDIR` calls for, and comes back.
fn in_directory(entry: &Entry, kind: Type, visit: impl FnOnce() -> c_int) -> c_int {
    let path = entry.text.as_bytes();
    let directory = if kind == Type::Left { path } else { &path[..name_offset(path)] };
    // SAFETY: the paths are C strings, and the descriptor is ours.
    unsafe {
        let start = libc::open(c".".as_ptr(), libc::O_PATH | libc::O_CLOEXEC);
        if start < 0 {
            return -1;
        }
        contained(|| CString::new(directory).map(|it| libc::chdir(it.as_ptr())));
        let (result, error) = (visit(), errno());
        libc::fchdir(start);
        libc::close(start);
        set_errno(error);
        result
    }
}

/// `None` if libc's walk will do. `visit` may jump out or be cancelled, which then leaks the walk.
///
/// # Safety
/// `root` is null or a C string.
unsafe fn walk_from(
    root: Path,
    flags: c_int,
    visit: impl Fn(&Entry, Type) -> c_int,
) -> Option<c_int> {
    // SAFETY: the caller's promise.
    let start = || unsafe {
        let mut root =
            concerns_us(libc::AT_FDCWD, root).then(|| CStr::from_ptr(root).to_bytes())?;
        while let [rest @ .., b'/'] = root {
            root = rest;
        }
        let options = if flags & FTW_PHYS == 0 { FTS_LOGICAL } else { 0 };
        let walk = Walk::new(vec![CString::new(root).ok()?], options, None);
        Some(Visits { walk, flags, device: None, seen: BTreeSet::new(), has_passed_over: false })
    };
    let mut visits = ManuallyDrop::new(contained(start)??);
    let result = visits.run(|entry, kind| match flags & FTW_CHDIR {
        0 => visit(entry, kind),
        _ => in_directory(entry, kind, || visit(entry, kind)),
    });
    contained(|| drop(ManuallyDrop::into_inner(visits)));
    Some(result)
}

hooks! { |next, forward|
    fn nftw, nftw64(root: Path, visit: Visit, descriptors: c_int, flags: c_int) -> c_int {
        // SAFETY: the caller's promise.
        let ours = unsafe {
            walk_from(root, flags, |entry, kind| {
                let mut place = Place { base: name_offset(entry.text.as_bytes()) as c_int, level: entry.level.into() };
                visit(entry.text.as_ptr(), &entry.status, kind, &mut place)
            })
        };
        ours.unwrap_or_else(forward)
    }
    fn ftw, ftw64(root: Path, visit: unsafe extern "C-unwind" fn(Path, *const libc::stat, Type) -> c_int, descriptors: c_int) -> c_int {
        let plain = |kind| if kind == Type::Dangling { Type::Failed } else { kind };
        // SAFETY: the caller's promise.
        let ours = unsafe { walk_from(root, 0, |entry, kind| visit(entry.text.as_ptr(), &entry.status, plain(kind))) };
        ours.unwrap_or_else(forward)
    }
}
