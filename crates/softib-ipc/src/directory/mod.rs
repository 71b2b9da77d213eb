//! The private directory through which a fabric's processes find each other.

mod marks;
mod user;

use std::fs::{self, DirBuilder, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use softib_core::device::NodeId;

use self::user::{check_trusted, set_mode, unusable};

pub use self::marks::Mark;

/// Names the fabric's directory to the processes of a run.
pub const FABRIC_VARIABLE: &str = "SOFTIB_FABRIC";
/// Names the node that a process is on. Unset on the default node.
pub const NODE_VARIABLE: &str = "SOFTIB_NODE";
/// Names the directory that holds the node's `sys` and `dev`.
pub const ROOT_VARIABLE: &str = "SOFTIB_ROOT";
/// The `RLIMIT_MEMLOCK` that the run began with, in bytes. Only a lower one limits registrations.
pub const MEMLOCK_VARIABLE: &str = "SOFTIB_HOST_MEMLOCK";

const SOCKET: &str = "socket";
const LONGEST_SOCKET_PATH: usize = 107;

/// A fabric's directory, which is removed on drop.
#[derive(Debug)]
pub struct Directory {
    path: PathBuf,
    /// Locked for as long as the fabric lives. A directory whose lock is free was left by one that was killed.
    lock: File,
}

impl Directory {
    /// A directory that nobody knows the name of.
    pub fn private() -> io::Result<Self> {
        let parent = user::memory_backed_directory().map_or_else(user::directory, Ok)?;
        remove_abandoned(&parent);
        Self::lock(user::new_private(&parent, "run-")?)
    }

    /// The directory of the fabric called `name`, which must not be running.
    pub fn named(name: &str) -> io::Result<Self> {
        let path = path_of(name)?;
        let parent = path.parent().unwrap_or(&path);
        remove_abandoned(parent);
        match DirBuilder::new().mode(0o700).create(&path) {
            Ok(()) => Self::lock(path),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(io::Error::new(
                error.kind(),
                format!("a fabric called {name} is already running"),
            )),
            Err(error) => Err(unusable(parent, &error)),
        }
    }

    fn lock(path: PathBuf) -> io::Result<Self> {
        let lock = File::open(&path).inspect_err(|_| _ = fs::remove_dir(&path))?;
        lock.lock()?;
        // Only a directory with something in it can count as abandoned, so nobody removes this one before now.
        let directory = Self { path, lock };
        let made = DirBuilder::new().mode(0o700).recursive(true).create(directory.node_roots());
        made.map_err(when_full(&directory.path))?;
        user::let_others_pass(&directory.path)?;
        Ok(directory)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Holds each node's root. The directory above it keeps other users out, whatever the modes in here.
    pub fn node_roots(&self) -> PathBuf {
        self.path.join("nodes/roots")
    }

    pub fn node_root(&self, node: NodeId) -> PathBuf {
        self.node_roots().join(node.0.to_string())
    }

    pub fn listen(&self) -> io::Result<UnixListener> {
        let listener = at_socket(&self.path, UnixListener::bind).map_err(when_full(&self.path))?;
        if user::is_root() {
            set_mode(&self.path.join(SOCKET), 0o666)?;
        }
        Ok(listener)
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // Someone may have removed ours, and another fabric taken its name.
        let inode = |metadata: io::Result<Metadata>| metadata.ok().map(|it| (it.dev(), it.ino()));
        if inode(self.lock.metadata()) == inode(self.path.metadata()) {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

/// Where the fabric called `name` has its directory.
pub fn path_of(name: &str) -> io::Result<PathBuf> {
    let allowed = |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
    if name.is_empty() || name.len() > 64 || !name.chars().all(allowed) {
        let rule = "a fabric's name is 1 to 64 letters, digits, dots, dashes and underscores";
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            format!("{rule}, which {name:?} is not"),
        ));
    }
    Ok(user::directory()?.join(format!("up-{name}")))
}

/// Whether the fabric in this directory is another user's.
pub(crate) fn is_foreign(directory: &Path) -> bool {
    directory.metadata().is_ok_and(|it| it.uid() != rustix::process::geteuid().as_raw())
}

/// The temporary directory that the fabric's directory at `path` was made under.
pub fn place_of(path: &Path) -> &Path {
    path.ancestors().nth(2).unwrap_or(path)
}

pub fn connect(directory: &Path) -> io::Result<UnixStream> {
    check_trusted(directory)?;
    at_socket(directory, UnixStream::connect)
}

/// Lets anyone who has a descriptor of this file or directory read all that is in it, whatever our umask.
pub fn make_readable(path: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    let mode = metadata.mode() & 0o7777;
    if metadata.is_file() {
        set_mode(path, mode | 0o444)?;
    } else if metadata.is_dir() {
        set_mode(path, mode | 0o555)?;
        for entry in fs::read_dir(path)? {
            make_readable(&entry?.path())?;
        }
    }
    Ok(())
}

/// Makes the error of a write under `path` say which disk is full.
pub fn when_full(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| match error.kind() {
        kind @ (io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
            let path = path.display();
            io::Error::new(
                kind,
                format!("cannot write in {path}: {error}; make room, or set TMPDIR"),
            )
        }
        _ => error,
    }
}

fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let path = entry.path();
        if path.join("nodes").exists()
            && let Ok(lock) = File::open(&path)
            && lock.try_lock().is_ok()
        {
            let _ = fs::remove_dir_all(&path);
        }
    }
}

/// Socket addresses are short, so a deep directory is reached through a descriptor.
fn at_socket<T>(directory: &Path, open: fn(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let path = directory.join(SOCKET);
    if path.as_os_str().len() <= LONGEST_SOCKET_PATH {
        return open(path);
    }
    let handle = rustix::fs::open(directory, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    open(format!("/proc/self/fd/{}/{SOCKET}", handle.as_raw_fd()).into())
}
