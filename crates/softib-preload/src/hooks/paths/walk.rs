//! A walk of a file hierarchy, as `fts(3)` describes it, that goes through the hooks. libc's own passes them by.

use std::collections::VecDeque;
use std::ffi::{CStr, CString, c_char, c_int, c_long, c_void};
use std::mem::zeroed;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;

use rustix::fs::{CWD, Mode, OFlags};
use softib_core::errno::Errno;

use super::lookup::{Kind, LastLink, Path, look_up};
use super::{directories, listing};
use crate::runtime::errno::errno;

pub const FTS_COMFOLLOW: c_int = 0x01;
pub const FTS_LOGICAL: c_int = 0x02;
const FTS_NOSTAT: c_int = 0x08;
const FTS_SEEDOT: c_int = 0x20;
const FTS_XDEV: c_int = 0x40;

/// What an entry is: its `fts_info`.
pub mod info {
    pub const DIRECTORY: u16 = 1;
    pub const CYCLE: u16 = 2;
    pub const OTHER: u16 = 3;
    pub const UNREADABLE: u16 = 4;
    pub const DOT: u16 = 5;
    pub const LEFT: u16 = 6;
    pub const FILE: u16 = 8;
    pub const FAILED: u16 = 10;
    pub const NOT_ASKED: u16 = 11;
    pub const LINK: u16 = 12;
    pub const DANGLING: u16 = 13;
}

/// What to do with an entry next: its `fts_instr`.
pub mod instruction {
    pub const AGAIN: u16 = 1;
    pub const FOLLOW: u16 = 2;
    pub const NONE: u16 = 3;
    pub const SKIP: u16 = 4;
}

pub type Compare = unsafe extern "C" fn(*const c_void, *const c_void) -> c_int;

/// An `FTSENT` as far as `name`, and then what it points to.
#[repr(C)]
pub struct Entry {
    cycle: *mut Entry,
    parent: *mut Entry,
    link: *mut Entry,
    number: c_long,
    pointer: *mut c_void,
    access_path: Path,
    path: Path,
    pub errno: c_int,
    link_fd: c_int,
    path_length: u16,
    name_length: u16,
    inode: libc::ino_t,
    device: libc::dev_t,
    links: libc::nlink_t,
    pub level: i16,
    pub info: u16,
    flags: u16,
    pub instruction: u16,
    status_pointer: *mut libc::stat,
    name: [c_char; 256],
    pub status: libc::stat,
    pub text: CString,
}

/// Owns an entry, to which the program has pointers too.
#[repr(transparent)]
struct Owned(*mut Entry);

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: it came from a box.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

impl Owned {
    fn new(text: CString, parent: *mut Entry, level: i16) -> Self {
        let entry = Box::into_raw(Box::new(Entry {
            cycle: null_mut(),
            parent,
            link: null_mut(),
            number: 0,
            pointer: null_mut(),
            access_path: std::ptr::null(),
            path: std::ptr::null(),
            errno: 0,
            link_fd: 0,
            path_length: text.as_bytes().len() as u16,
            name_length: 0,
            inode: 0,
            device: 0,
            links: 0,
            level,
            info: 0,
            flags: 0,
            instruction: instruction::NONE,
            status_pointer: null_mut(),
            name: [0; _],
            // SAFETY: these are plain integers.
            status: unsafe { zeroed() },
            text,
        }));
        // SAFETY: nothing else has it yet.
        let made = unsafe { &mut *entry };
        (made.path, made.access_path) = (made.text.as_ptr(), made.text.as_ptr());
        made.status_pointer = &raw mut made.status;
        let name = &made.text.as_bytes()[name_offset(made.text.as_bytes())..];
        for (to, &from) in made.name[..255].iter_mut().zip(name) {
            *to = from as c_char;
            made.name_length += 1;
        }
        Self(entry)
    }
}

pub fn name_offset(path: &[u8]) -> usize {
    path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1)
}

/// Whether libc's own walk or listing from here would miss some of the node's tree.
///
/// # Safety
/// `path` is null or a C string.
pub unsafe fn concerns_us(at: c_int, path: Path) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        look_up(at, path, LastLink::Keep, |found| found.is_some_and(|it| it.kind != Kind::Own))
            || !path.is_null() && {
                let (at, flags) =
                    (directories::borrowed(at).unwrap_or(CWD), OFlags::PATH | OFlags::CLOEXEC);
                let opened = rustix::fs::openat(at, CStr::from_ptr(path), flags, Mode::empty());
                opened.is_ok_and(|fd| listing::if_merged(fd.as_raw_fd(), |_, _| Some(())).is_some())
            }
    }
}

/// A directory's entries, with `.` and `..`.
pub fn list(at: c_int, path: &CStr) -> Result<Vec<libc::dirent64>, Errno> {
    // SAFETY: the path is a C string, and each record is copied before the next call.
    unsafe {
        let fd = libc::openat(at, path.as_ptr(), libc::O_DIRECTORY | libc::O_CLOEXEC);
        let stream = if fd < 0 { null_mut() } else { libc::fdopendir(fd) };
        if stream.is_null() {
            return Err(errno());
        }
        let next = || {
            let found = Some(libc::readdir64(stream)).filter(|it| !it.is_null())?;
            let mut entry: libc::dirent64 = zeroed();
            let length = usize::from((*found).d_reclen).min(size_of_val(&entry));
            (&raw mut entry).cast::<u8>().copy_from(found.cast(), length);
            Some(entry)
        };
        let entries = std::iter::from_fn(next).collect();
        libc::closedir(stream);
        Ok(entries)
    }
}

/// It never changes directory, which `fts(3)` allows: an entry's access path is its path.
pub struct Walk {
    options: c_int,
    compare: Option<Compare>,
    /// The parent of the roots.
    top: Owned,
    /// At each depth, the entry that the walk is in or at, and the siblings after it.
    levels: Vec<VecDeque<Owned>>,
    /// What comes next, if it has been listed already. At first, the roots.
    children: Option<VecDeque<Owned>>,
}

impl Walk {
    pub fn new(roots: Vec<CString>, options: c_int, compare: Option<Compare>) -> Self {
        let top = Owned::new(CString::default(), null_mut(), -1);
        let mut walk = Self { options, compare, top, levels: Vec::new(), children: None };
        walk.children = Some(walk.entries(roots, walk.top.0, 0));
        walk
    }

    fn current(&self) -> Option<*mut Entry> {
        Some(self.levels.last()?.front()?.0)
    }

    fn entries(&self, paths: Vec<CString>, parent: *mut Entry, level: i16) -> VecDeque<Owned> {
        let mut entries: Vec<_> =
            paths.into_iter().map(|it| Owned::new(it, parent, level)).collect();
        // SAFETY: the entries are ours, and an `Owned` is the pointer that `compare` expects.
        unsafe {
            for entry in &entries {
                self.examine(&mut *entry.0, level == 0 && self.options & FTS_COMFOLLOW != 0);
            }
            if self.compare.is_some() {
                libc::qsort(
                    entries.as_mut_ptr().cast(),
                    entries.len(),
                    size_of::<Owned>(),
                    self.compare,
                );
            }
            for pair in entries.windows(2) {
                (*pair[0].0).link = pair[1].0;
            }
        }
        entries.into()
    }

    fn examine(&self, entry: &mut Entry, follows: bool) {
        let follows = follows || self.options & FTS_LOGICAL != 0;
        let (path, status) = (entry.text.as_ptr(), &raw mut entry.status);
        // SAFETY: the path is a C string, and the status is the entry's.
        let stat = |flags| unsafe { libc::fstatat(libc::AT_FDCWD, path, status, flags) == 0 };
        if !stat(if follows { 0 } else { libc::AT_SYMLINK_NOFOLLOW }) {
            let error = errno().0;
            let is_dangling = follows && stat(libc::AT_SYMLINK_NOFOLLOW);
            (entry.info, entry.errno) =
                if is_dangling { (info::DANGLING, 0) } else { (info::FAILED, error) };
            return;
        }
        let libc::stat { st_dev, st_ino, st_nlink, st_mode, .. } = entry.status;
        (entry.device, entry.inode, entry.links) = (st_dev, st_ino, st_nlink);
        // SAFETY: an entry's ancestors outlive it.
        let same = unsafe {
            std::iter::successors(entry.parent.as_mut(), |it| it.parent.as_mut())
                .find(|it| it.level >= 0 && (it.device, it.inode) == (st_dev, st_ino))
        };
        let name = &entry.text.as_bytes()[name_offset(entry.text.as_bytes())..];
        entry.info = match (st_mode & libc::S_IFMT, same) {
            (libc::S_IFDIR, _) if entry.level > 0 && matches!(name, b"." | b"..") => info::DOT,
            (libc::S_IFDIR, Some(ancestor)) => {
                entry.cycle = ancestor;
                info::CYCLE
            }
            (libc::S_IFDIR, None) => info::DIRECTORY,
            _ if self.options & FTS_NOSTAT != 0 && entry.level > 0 && !follows => info::NOT_ASKED,
            (libc::S_IFLNK, _) => info::LINK,
            (libc::S_IFREG, _) => info::FILE,
            _ => info::OTHER,
        };
    }

    /// The first of the entries in the current directory, or of the roots. Null if there are none.
    pub fn children(&mut self) -> Result<*mut Entry, Errno> {
        // SAFETY: the walk owns it.
        let current = self.current().map(|it| (it, unsafe { &*it }));
        if let (None, Some((parent, entry))) = (&self.children, current)
            && entry.info == info::DIRECTORY
        {
            let directory = entry.text.as_bytes();
            let directory = directory.strip_suffix(b"/").unwrap_or(directory);
            let path = |found: &libc::dirent64| {
                // SAFETY: the name ends in a NUL.
                let name = unsafe { CStr::from_ptr(found.d_name.as_ptr()) }.to_bytes();
                let is_wanted = self.options & FTS_SEEDOT != 0 || !matches!(name, b"." | b"..");
                CString::new([directory, name].join(&b'/')).ok().filter(|_| is_wanted)
            };
            let paths = list(libc::AT_FDCWD, &entry.text)?.iter().filter_map(path).collect();
            self.children = Some(self.entries(paths, parent, entry.level + 1));
        }
        Ok(self.children.as_ref().and_then(VecDeque::front).map_or(null_mut(), |it| it.0))
    }

    /// Leaves out the entries that follow the current one in its directory.
    pub fn skip_siblings(&mut self) {
        if let Some(level) = self.levels.last_mut() {
            level.truncate(1);
        }
    }

    /// The next entry, which lasts until the walk has passed it.
    pub fn advance(&mut self) -> Option<*mut Entry> {
        let Some(current) = self.current() else {
            self.levels.push(self.children.take()?);
            return self.arrive();
        };
        // SAFETY: the walk owns the entries, and the program leaves them alone during a call.
        let (asked, info, has_left_device) = unsafe {
            let root = self.levels.first()?.front()?.0;
            let asked = std::mem::replace(&mut (*current).instruction, instruction::NONE);
            (
                asked,
                (*current).info,
                self.options & FTS_XDEV != 0 && (*current).device != (*root).device,
            )
        };
        let (info, error) = match (asked, info) {
            (instruction::AGAIN, _) | (instruction::FOLLOW, info::LINK | info::DANGLING) => {
                self.children = None;
                // SAFETY: as above.
                self.examine(unsafe { &mut *current }, asked == instruction::FOLLOW);
                return Some(current);
            }
            (_, info::DIRECTORY) if asked == instruction::SKIP || has_left_device => {
                (info::LEFT, 0)
            }
            (_, info::DIRECTORY) => match self.children() {
                Ok(_) => {
                    self.levels.extend(self.children.take());
                    return self.arrive();
                }
                Err(error) => (info::UNREADABLE, error.0),
            },
            _ => {
                self.levels.last_mut()?.pop_front();
                return self.arrive();
            }
        };
        self.children = None;
        // SAFETY: as above.
        unsafe { ((*current).info, (*current).errno) = (info, error) };
        Some(current)
    }

    /// Gives the first entry at the deepest level or, if none is left there, their directory.
    fn arrive(&mut self) -> Option<*mut Entry> {
        while let Some(first) = self.current() {
            // SAFETY: the walk owns it, and the program leaves it alone during a call.
            let entry = unsafe { &mut *first };
            match std::mem::replace(&mut entry.instruction, instruction::NONE) {
                instruction::SKIP => drop(self.levels.last_mut()?.pop_front()),
                instruction::FOLLOW => {
                    self.examine(entry, true);
                    return Some(first);
                }
                _ => return Some(first),
            }
        }
        self.levels.pop();
        let directory = self.current()?;
        // SAFETY: as above.
        unsafe { (*directory).info = info::LEFT };
        Some(directory)
    }
}
