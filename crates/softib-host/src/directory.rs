//! The private directory through which a fabric's processes find each other.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, Mode, OFlags, StatVfsMountFlags};
use softib_proto::device::NodeId;

/// Names the fabric's directory to the processes of a run.
pub const FABRIC_VARIABLE: &str = "SOFTIB_FABRIC";
/// Names the node that a process is on. Unset on the default node.
pub const NODE_VARIABLE: &str = "SOFTIB_NODE";
/// Names the directory that holds the node's `sys` and `dev`.
pub const ROOT_VARIABLE: &str = "SOFTIB_ROOT";

const SOCKET: &str = "socket";
const LONGEST_SOCKET_PATH: usize = 107;

/// A fabric's directory, which is removed on drop.
#[derive(Debug)]
pub struct Directory {
    path: PathBuf,
    /// Locked for as long as the fabric lives. A directory whose lock is free was left by one that was killed.
    _lock: File,
}

impl Directory {
    /// A directory that nobody knows the name of.
    pub fn private() -> io::Result<Self> {
        let parent = memory_backed_parent().map_or_else(parent, Ok)?;
        let prefix = format!("{}run-", prefix());
        remove_abandoned(&parent);
        let mut builder = tempfile::Builder::new();
        builder.prefix(&prefix).permissions(fs::Permissions::from_mode(0o700));
        Self::lock(builder.tempdir_in(&parent).map_err(|error| unusable(&parent, &error))?.keep())
    }

    /// The directory of the fabric called `name`, which must not be running.
    pub fn named(name: &str) -> io::Result<Self> {
        let (parent, path) = (parent()?, path_of(name)?);
        remove_abandoned(&parent);
        match DirBuilder::new().mode(0o700).create(&path) {
            Ok(()) => Self::lock(path),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                check_private(&path)?;
                Err(io::Error::new(
                    error.kind(),
                    format!("a fabric called {name} is already running"),
                ))
            }
            Err(error) => Err(unusable(&parent, &error)),
        }
    }

    fn lock(path: PathBuf) -> io::Result<Self> {
        let lock = File::open(&path)?;
        lock.lock()?;
        // Only a directory with something in it can count as abandoned, so nobody removes this one before now.
        let directory = Self { path, _lock: lock };
        fs::create_dir(directory.path.join("nodes"))?;
        Ok(directory)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn node_root(&self, node: NodeId) -> PathBuf {
        self.path.join("nodes").join(node.0.to_string())
    }

    pub(crate) fn listen(&self) -> io::Result<UnixListener> {
        at_socket(&self.path, UnixListener::bind)
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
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
    Ok(parent()?.join(format!("{}up-{name}", prefix())))
}

pub(crate) fn connect(directory: &Path) -> io::Result<UnixStream> {
    check_private(directory)?;
    at_socket(directory, UnixStream::connect)
}

fn parent() -> io::Result<PathBuf> {
    std::path::absolute(std::env::temp_dir())
}

/// Making and removing a run's files on a disk takes several times as long as all else that a run does to start.
fn memory_backed_parent() -> Option<PathBuf> {
    const PLACE: &str = "/dev/shm";
    /// A container's few megabytes are better left to MPI.
    const AMPLE: u64 = 256 << 20;
    let status =
        rustix::fs::statvfs(PLACE).ok().filter(|_| std::env::var_os("TMPDIR").is_none())?;
    rustix::fs::access(PLACE, Access::WRITE_OK).ok()?;
    let is_ample = status.f_bavail.saturating_mul(status.f_frsize) >= AMPLE;
    (is_ample && !status.f_flag.contains(StatVfsMountFlags::NOEXEC)).then(|| PLACE.into())
}

fn prefix() -> String {
    format!("softib-{}-", rustix::process::geteuid().as_raw())
}

fn unusable(parent: &Path, error: &io::Error) -> io::Error {
    let text = format!(
        "cannot make a directory in {} ({}); set TMPDIR to a place that allows it",
        parent.display(),
        error.kind()
    );
    io::Error::new(error.kind(), text)
}

/// Refuses a directory that someone else could have planted, or could write to.
fn check_private(path: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_dir()
        && metadata.uid() == rustix::process::geteuid().as_raw()
        && metadata.mode() & 0o077 == 0
    {
        return Ok(());
    }
    Err(io::Error::new(
        io::ErrorKind::PermissionDenied,
        format!("{} is not this user's private directory", path.display()),
    ))
}

fn remove_abandoned(parent: &Path) {
    let prefix = prefix();
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if !entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
            continue;
        }
        let path = entry.path();
        if check_private(&path).is_ok()
            && path.join("nodes").exists()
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
