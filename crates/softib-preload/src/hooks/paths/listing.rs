//! Lists the node's entries among the machine's, in the directories that hold both.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int, c_long};
use std::mem::{offset_of, zeroed};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use libc::{AT_FDCWD, DIR, dirent64};
use rustix::fs::{CWD, Dir, FileType, Mode, OFlags, SeekFrom};
use softib_core::errno::Errno;

use super::lookup::{Found, Kind, LastLink, Path, look_up};
use super::{directories, open, overlay};
use crate::hooks::declare::hooks;
use crate::runtime::errno::fail;
use crate::runtime::guard::contained;
use crate::runtime::{node_root, settings};

const DEVICE_FILES: &[u8] = b"/dev/infiniband";

/// Whether `fd` is in the file system of /sys or of /dev. That is cheaper to learn than its path.
fn is_in_sys_or_dev(fd: BorrowedFd<'_>) -> bool {
    static DEVICES: [AtomicU64; 2] = [const { AtomicU64::new(0) }; _];
    let device_of = |(known, top): (&AtomicU64, &CStr)| {
        if known.load(Relaxed) == 0 {
            known.store(rustix::fs::stat(top).map_or(u64::MAX, |it| it.st_dev), Relaxed);
        }
        known.load(Relaxed)
    };
    let Ok(status) = rustix::fs::fstat(fd) else { return false };
    DEVICES.iter().zip([c"/sys", c"/dev"]).map(device_of).any(|it| it == status.st_dev)
}

/// Runs `function` on the directory and its path, if the kernel's listing of it will not do.
#[inline]
pub fn if_merged<T>(
    fd: c_int,
    function: impl FnOnce(BorrowedFd<'_>, &[u8]) -> Option<T>,
) -> Option<T> {
    let directory = directories::borrowed(fd).filter(|_| settings::get().is_some())?;
    if !directories::may_be_ours(fd) && !is_in_sys_or_dev(directory) {
        return None;
    }
    contained(|| {
        let mut buffer = Box::new([0; _]);
        let shown = directories::shown(fd, &mut buffer)?;
        (shown == DEVICE_FILES || overlay::is_shared(shown)).then(|| function(directory, shown))?
    })?
}

type Entries = BTreeMap<CString, (u64, FileType)>;

fn read(at: BorrowedFd<'_>, path: &[u8]) -> Option<Entries> {
    let fd =
        rustix::fs::openat(at, path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let entries = Dir::new(fd).ok()?.map_while(Result::ok);
    Some(entries.map(|it| (it.file_name().to_owned(), (it.ino(), it.file_type()))).collect())
}

/// In the order of their names. The offset of each is its number, from 1.
fn merged(directory: BorrowedFd<'_>, shown: &[u8]) -> Option<Vec<dirent64>> {
    let mount = |name: &CStr| overlay::mount(shown, name.to_bytes());
    let mut all = read(directory, b".")?;
    all.retain(|name, _| !mount(name).is_some_and(|it| it.is_opaque));
    let ours = [node_root::path(settings::get()?).as_os_str().as_bytes(), shown].concat();
    for (name, entry) in read(CWD.as_fd(), &ours).unwrap_or_default() {
        if mount(&name).is_some() || !all.contains_key(&name) {
            all.insert(name, entry);
        }
    }
    let record = |((name, (inode, kind)), number): ((CString, (u64, FileType)), i64)| {
        // SAFETY: these are plain integers.
        let mut record: dirent64 = unsafe { zeroed() };
        let length = offset_of!(dirent64, d_name) + name.as_bytes_with_nul().len();
        (record.d_ino, record.d_off, record.d_reclen) =
            (inode, number, length.next_multiple_of(8) as u16);
        record.d_type = match kind {
            FileType::Symlink if shown == DEVICE_FILES => libc::DT_CHR,
            FileType::Unknown => libc::DT_UNKNOWN,
            kind => (kind.as_raw_mode() >> 12) as u8,
        };
        for (to, &from) in record.d_name.iter_mut().zip(name.as_bytes()) {
            *to = from as _;
        }
        record
    };
    Some(all.into_iter().zip(1..).map(record).collect())
}

/// What we list in the place of one of libc's streams. Slots are used again, and never freed.
struct Slot {
    /// Null while the slot is free.
    stream: AtomicPtr<DIR>,
    /// A leaked box. Only the stream's user touches it.
    entries: AtomicPtr<Vec<dirent64>>,
    position: AtomicUsize,
    next: *const Slot,
}

static SLOTS: AtomicPtr<Slot> = AtomicPtr::new(null_mut());

fn slots() -> impl Iterator<Item = &'static Slot> {
    // SAFETY: a slot is never freed or moved once it is in the list.
    unsafe { std::iter::successors(SLOTS.load(Acquire).as_ref(), |slot| slot.next.as_ref()) }
}

impl Slot {
    #[inline]
    fn of(stream: *mut DIR) -> Option<&'static Self> {
        slots().find(|slot| slot.stream.load(Acquire) == stream).filter(|_| !stream.is_null())
    }

    fn claim(stream: *mut DIR) -> &'static Self {
        loop {
            let is_taken = |slot: &&Self| {
                slot.stream.compare_exchange(null_mut(), stream, AcqRel, Relaxed).is_ok()
            };
            if let Some(slot) = slots().find(is_taken) {
                return slot;
            }
            let new = Box::into_raw(Box::new(Self {
                stream: AtomicPtr::default(),
                entries: AtomicPtr::default(),
                position: AtomicUsize::new(0),
                next: null_mut(),
            }));
            let _ = SLOTS.fetch_update(AcqRel, Acquire, |first| {
                // SAFETY: nothing else sees it until this succeeds.
                unsafe { (*new).next = first };
                Some(new)
            });
        }
    }

    fn set(&self, entries: Option<Vec<dirent64>>) {
        self.position.store(0, Relaxed);
        let old =
            self.entries.swap(entries.map_or(null_mut(), |it| Box::into_raw(it.into())), AcqRel);
        if !old.is_null() {
            // SAFETY: it came from a box, and its records last only until the stream is rewound or closed.
            drop(unsafe { Box::from_raw(old) });
        }
    }

    fn take_entry(&self) -> *mut dirent64 {
        // SAFETY: it is freed only by another call on the same stream.
        let entries = unsafe { self.entries.load(Acquire).as_mut() };
        let Some(entry) = entries.and_then(|it| it.get_mut(self.position.load(Relaxed))) else {
            return null_mut();
        };
        self.position.fetch_add(1, Relaxed);
        entry
    }
}

/// Takes over the listing of a stream that is at its start, if it needs that.
///
/// # Safety
/// `stream` is null or open.
#[inline]
unsafe fn adopt(stream: *mut DIR) -> *mut DIR {
    if !stream.is_null() {
        // SAFETY: the caller's promise.
        if_merged(unsafe { libc::dirfd(stream) }, |directory, shown| {
            let entries = merged(directory, shown)?;
            Slot::of(stream).unwrap_or_else(|| Slot::claim(stream)).set(Some(entries));
            Some(())
        });
    }
    stream
}

/// The descriptor's offset holds the number of entries that it has given.
///
/// # Safety
/// `buffer` has that size.
unsafe fn fill(
    directory: BorrowedFd<'_>,
    shown: &[u8],
    buffer: *mut u8,
    size: usize,
) -> Option<Result<usize, Errno>> {
    let (entries, mut position) = (merged(directory, shown)?, rustix::fs::tell(directory).ok()?);
    let mut used = 0;
    for entry in entries.iter().skip(position as usize) {
        let length = usize::from(entry.d_reclen);
        match (length <= size - used, used) {
            (false, 0) => return Some(Err(Errno::EINVAL)),
            (false, _) => break,
            // SAFETY: the record fits, and is no longer than its struct.
            _ => unsafe { buffer.add(used).copy_from(std::ptr::from_ref(entry).cast(), length) },
        }
        (used, position) = (used + length, position + 1);
    }
    rustix::fs::seek(directory, SeekFrom::Start(position)).ok()?;
    Some(Ok(used))
}

hooks! { |next, forward|
    fn opendir(path: Path) -> *mut DIR {
        const FLAGS: c_int = libc::O_DIRECTORY | libc::O_CLOEXEC;
        // SAFETY: the caller's promise, and our path is a C string too.
        unsafe {
            look_up(AT_FDCWD, path, LastLink::Follow, |found| match found {
                Some(found @ Found { kind: Kind::Directory | Kind::Shared, .. }) => {
                    let fd = open::open_found(found, FLAGS, open::open_real);
                    // It reaches the next hook.
                    if fd < 0 { null_mut() } else { libc::fdopendir(fd) }
                }
                _ => adopt(next(found.map_or(path, |it| it.real.as_ptr()))),
            })
        }
    }
    fn fdopendir(fd: c_int) -> *mut DIR {
        // SAFETY: it has just been opened.
        unsafe { adopt(forward()) }
    }
    fn readdir, readdir64(stream: *mut DIR) -> *mut dirent64 {
        Slot::of(stream).map_or_else(forward, Slot::take_entry)
    }
    fn readdir_r, readdir64_r(stream: *mut DIR, entry: *mut dirent64, result: *mut *mut dirent64) -> c_int {
        let Some(found) = Slot::of(stream).map(Slot::take_entry) else { return forward() };
        // SAFETY: the caller's promise. The record ends with the NUL of its name.
        unsafe {
            if !found.is_null() {
                let length = offset_of!(dirent64, d_name) + libc::strlen((*found).d_name.as_ptr()) + 1;
                entry.cast::<u8>().copy_from(found.cast(), length);
            }
            result.write(if found.is_null() { found } else { entry });
        }
        0
    }
    fn rewinddir(stream: *mut DIR) -> () {
        forward();
        if Slot::of(stream).is_some() {
            // SAFETY: the caller's promise.
            unsafe { adopt(stream) };
        }
    }
    fn telldir(stream: *mut DIR) -> c_long {
        Slot::of(stream).map_or_else(forward, |slot| slot.position.load(Relaxed) as c_long)
    }
    fn seekdir(stream: *mut DIR, position: c_long) -> () {
        Slot::of(stream).map_or_else(forward, |slot| slot.position.store(position as usize, Relaxed));
    }
    fn closedir(stream: *mut DIR) -> c_int {
        if let Some(slot) = Slot::of(stream) {
            contained(|| slot.set(None));
            slot.stream.store(null_mut(), Release);
        }
        forward()
    }
    fn getdents64(fd: c_int, buffer: *mut u8, size: usize) -> isize {
        // SAFETY: the caller's promise.
        let ours = if_merged(fd, |directory, shown| unsafe { fill(directory, shown, buffer, size) });
        ours.map_or_else(forward, |it| it.map_or_else(|errno| fail(errno) as isize, usize::cast_signed))
    }
}
