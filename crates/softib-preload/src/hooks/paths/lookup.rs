//! Resolves a path name by name, as the kernel would if the node's tree were mounted.
//!
//! A path that never enters the tree goes to libc as the program wrote it. A lookup allocates nothing, unless it
//! has to ask the fabric for a directory's entries.

use std::ffi::{CStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{CWD, FileType, Stat};
use softib_ipc::Control;
use softib_ipc::directory::Mark;
use softib_ipc::identity::OWN_FILES;
use softib_ipc::sysfs::UNFILLED;

use super::directories::{self, Buffer, LONGEST};
use super::{computed, overlay};
use crate::runtime::guard::contained;
use crate::runtime::hints::mark;
use crate::runtime::node_root;
use crate::runtime::settings::{self, Settings};

pub type Path = *const c_char;

/// As in Linux.
const MOST_LINKS: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastLink {
    Follow,
    Keep,
}

impl LastLink {
    pub fn of_at_flags(flags: c_int) -> Self {
        if flags & libc::AT_SYMLINK_NOFOLLOW == 0 { Self::Follow } else { Self::Keep }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The machine's, reached through the tree.
    Foreign,
    /// A directory of the machine's that holds some of ours.
    Shared,
    /// A file of the machine's that a named node has its own of.
    Own,
    Directory,
    /// An empty one has its text from the fabric.
    Attribute {
        is_empty: bool,
    },
    Link,
    DeviceFile,
    Missing {
        has_parent: bool,
    },
}

impl Kind {
    pub fn is_in_tree(self) -> bool {
        !matches!(self, Self::Foreign | Self::Shared | Self::Own)
    }
}

pub struct Found<'a> {
    pub kind: Kind,
    /// The absolute path to give libc. If the lookup failed, libc fails on this in the same way.
    pub real: &'a CStr,
    /// What the program calls it, without links.
    pub shown: &'a [u8],
}

impl Found<'_> {
    pub fn name(&self) -> &[u8] {
        overlay::components(self.shown).last().unwrap_or_default()
    }
}

/// Calls `function` with where the path leads, or with `None` if that is no concern of ours.
///
/// # Safety
/// `path` is null or a C string.
#[inline]
pub unsafe fn look_up<R>(
    at: c_int,
    path: Path,
    last: LastLink,
    function: impl FnOnce(Option<&Found<'_>>) -> R,
) -> R {
    // SAFETY: the caller's promise.
    let path = if path.is_null() { &[] } else { unsafe { CStr::from_ptr(path) }.to_bytes() };
    let may_be_ours = match path {
        [] => false,
        [b'/', ..] => overlay::may_lead_in(path) || is_own(path) || is_magic_link(path),
        _ => overlay::may_lead_in(path) || directories::may_be_ours(at),
    };
    if may_be_ours { look_closely(at, path, last, function) } else { function(None) }
}

/// Calls `function` with the path to use in place of `path`.
///
/// # Safety
/// `path` is null or a C string.
#[inline]
pub unsafe fn redirect<R>(
    at: c_int,
    path: Path,
    last: LastLink,
    function: impl FnOnce(Path) -> R,
) -> R {
    // SAFETY: the caller's promise.
    unsafe { look_up(at, path, last, |found| function(found.map_or(path, |it| it.real.as_ptr()))) }
}

fn is_own(path: &[u8]) -> bool {
    OWN_FILES.iter().any(|file| file.as_bytes() == path) || computed::find(path).is_some()
}

/// Whether it may go by way of a directory that the process holds.
fn is_magic_link(path: &[u8]) -> bool {
    directories::has_held_any()
        && (path.starts_with(b"/proc/") || path.starts_with(b"/dev/fd/"))
        && overlay::components(path).any(|name| matches!(name, b"fd" | b"cwd"))
}

/// Out of line, so that only these calls need the stack for it.
#[cold]
#[inline(never)]
fn look_closely<R>(
    at: c_int,
    path: &[u8],
    last: LastLink,
    function: impl FnOnce(Option<&Found<'_>>) -> R,
) -> R {
    let Some(settings) = settings::get() else { return function(None) };
    let mut done =
        Done { settings, bytes: [0; _], length: 0, root: None, mount: None, has_entered: false };
    let kind = if is_own(path) { done.own(path) } else { done.resolve(at, path, last) };
    function(kind.and_then(|kind| done.found(kind)).as_ref())
}

/// Has the fabric fill a directory of the tree, or give the text of an attribute.
pub fn ask_fabric(shown: &[u8]) -> Option<Vec<u8>> {
    let (settings, path) = (settings::get()?, str::from_utf8(shown).ok()?);
    Control::connect(&settings.fabric).ok()?.read_sysfs(settings.node.as_deref(), path).ok()
}

/// The part of a path that is still to be resolved. It lies at the end, so that a link's target can go before it.
struct Rest {
    bytes: [u8; LONGEST],
    start: usize,
}

impl Rest {
    fn get(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    fn prepend(&mut self, text: &[u8]) -> Option<()> {
        self.start = self.start.checked_sub(text.len())?;
        self.bytes[self.start..][..text.len()].copy_from_slice(text);
        Some(())
    }

    fn take_name(&mut self) -> Option<&[u8]> {
        let from = self.start + self.get().iter().position(|&byte| byte != b'/')?;
        let length = self.bytes[from..].iter().take_while(|&&byte| byte != b'/').count();
        self.start = from + length;
        Some(&self.bytes[from..self.start])
    }
}

/// The part that has been resolved. It starts at `LONGEST`, so that the tree's root can go before it.
struct Done {
    settings: &'static Settings,
    bytes: Buffer,
    length: usize,
    /// Where the root starts, once it has been needed.
    root: Option<usize>,
    /// The length at which the path entered the tree, while it is inside.
    mount: Option<usize>,
    has_entered: bool,
}

impl Done {
    fn shown(&self) -> &[u8] {
        &self.bytes[LONGEST..][..self.length]
    }

    fn append(&mut self, text: &[u8]) -> Option<()> {
        let room = self.bytes.get_mut(LONGEST + self.length..)?.get_mut(..=text.len())?;
        room[..text.len()].copy_from_slice(text);
        room[text.len()] = 0;
        self.length += text.len();
        Some(())
    }

    fn truncate(&mut self, length: usize) {
        self.length = length;
        self.bytes[LONGEST + length] = 0;
        self.mount = self.mount.filter(|&mount| mount <= length);
    }

    fn pop(&mut self) {
        self.truncate(self.shown().iter().rposition(|&byte| byte == b'/').unwrap_or(0));
    }

    fn place_root(&mut self) -> Option<usize> {
        if self.root.is_none() {
            let root = node_root::path(self.settings).as_os_str().as_bytes();
            let start = LONGEST.checked_sub(root.len())?;
            self.bytes[start..LONGEST].copy_from_slice(root);
            self.root = Some(start);
        }
        self.root
    }

    fn starting_at(&self, start: usize) -> Option<&CStr> {
        CStr::from_bytes_until_nul(&self.bytes[start..]).ok()
    }

    fn real(&self) -> Option<&CStr> {
        self.starting_at(if self.mount.is_some() { self.root? } else { LONGEST })
    }

    fn status(&self) -> Option<Stat> {
        rustix::fs::lstat(self.real()?).ok()
    }

    fn is_in_tree(&mut self) -> bool {
        let path = self.place_root().and_then(|root| self.starting_at(root));
        path.is_some_and(|path| rustix::fs::lstat(path).is_ok())
    }

    fn enter(&mut self) -> Option<()> {
        self.place_root()?;
        (self.mount, self.has_entered) = (Some(self.length), true);
        Some(())
    }

    fn push(&mut self, name: &[u8]) -> Option<()> {
        let mount = overlay::mount(self.shown(), name).filter(|_| self.mount.is_none());
        self.append(b"/")?;
        self.append(name)?;
        if mount.is_some_and(|it| it.is_opaque || self.is_in_tree()) {
            self.enter()?;
        }
        if self.mount.is_some() {
            match name {
                b"gid_attrs" => mark(Mark::SoughtRoceGid),
                _ if name == b"rdma_cm" || name.starts_with(b"infiniband") => mark(Mark::Used),
                _ => {}
            }
        }
        Some(())
    }

    fn own(&mut self, path: &[u8]) -> Option<Kind> {
        self.settings.node.as_ref()?;
        self.append(path)?;
        if computed::find(path).is_none() {
            self.enter()?;
        }
        Some(Kind::Own)
    }

    fn resolve(&mut self, at: c_int, path: &[u8], last: LastLink) -> Option<Kind> {
        let mut rest = Rest { bytes: [0; _], start: LONGEST };
        rest.prepend(path)?;
        if !path.starts_with(b"/") {
            rest.prepend(b"/")?;
            rest.prepend(directories::shown(at, &mut self.bytes)?)?;
            self.truncate(0);
            overlay::may_lead_in(rest.get()).then_some(())?;
        }
        let kind = self.walk(&mut rest, last)?;
        if kind != Kind::Directory || self.mount.is_some() {
            return self.has_entered.then_some(if self.mount.is_some() {
                kind
            } else {
                Kind::Foreign
            });
        }
        if !overlay::is_shared(self.shown()) {
            self.append(b"/")?;
            return self.has_entered.then_some(Kind::Foreign);
        }
        if self.status().is_none() && self.is_in_tree() {
            return self.enter().map(|()| Kind::Directory);
        }
        Some(Kind::Shared)
    }

    /// Gives what the path leads to, as if all of it were in the tree.
    fn walk(&mut self, rest: &mut Rest, last: LastLink) -> Option<Kind> {
        let mut links = 0;
        while let Some(name) = rest.take_name() {
            match name {
                b"." => continue,
                b".." => {
                    self.pop();
                    continue;
                }
                name => self.push(name)?,
            }
            if self.mount.is_none() && overlay::is_shared(self.shown()) {
                continue;
            }
            let is_last = rest.get().is_empty();
            match self.kind() {
                Kind::Directory => {}
                Kind::Link if !is_last || last == LastLink::Follow => {
                    links += 1;
                    self.follow(rest).filter(|()| links <= MOST_LINKS)?;
                }
                Kind::Missing { .. } => {
                    self.append(rest.get())?;
                    return Some(Kind::Missing { has_parent: rest.take_name().is_none() });
                }
                kind if is_last => return Some(kind),
                _ => return self.append(rest.get()).map(|()| Kind::Missing { has_parent: false }),
            }
        }
        Some(Kind::Directory)
    }

    /// Also fills a directory that is still empty.
    fn kind(&self) -> Kind {
        let Some(status) = self.status() else { return Kind::Missing { has_parent: true } };
        match FileType::from_raw_mode(status.st_mode) {
            FileType::Directory => {
                if self.mount.is_some() && status.st_mode & UNFILLED != 0 {
                    contained(|| drop(ask_fabric(self.shown())));
                }
                Kind::Directory
            }
            FileType::Symlink if self.mount.is_some() && self.shown().starts_with(b"/dev/") => {
                Kind::DeviceFile
            }
            FileType::Symlink => Kind::Link,
            _ => Kind::Attribute { is_empty: status.st_size == 0 },
        }
    }

    #[inline(never)]
    fn follow(&mut self, rest: &mut Rest) -> Option<()> {
        let mut buffer = [0; LONGEST];
        let mut target = directories::read_link(CWD, self.real()?, &mut buffer)?;
        if self.shown().starts_with(b"/proc/")
            && let Some(shown) = directories::without_root(target)
        {
            (target, self.has_entered) = (shown, true);
        }
        if target.starts_with(b"/") {
            self.truncate(0)
        } else {
            self.pop()
        }
        rest.prepend(target)
    }

    fn found(&self, kind: Kind) -> Option<Found<'_>> {
        let real = if kind == Kind::DeviceFile { c"/dev/null" } else { self.real()? };
        Some(Found { kind, real, shown: self.shown() })
    }
}
