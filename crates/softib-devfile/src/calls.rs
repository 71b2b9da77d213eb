//! The system calls on a device file. One that would wait fails with `EAGAIN`.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::OFlags;
use rustix::io::FdFlags;
use softib_core::errno::Errno;
use softib_fabric::fabric::FileKind;
use softib_ipc::file_pipe::errno;
use softib_ipc::sysfs::DeviceFile;

use crate::file::{File, Kind};
use crate::process::Process;
use crate::{rdma_cm, umad};

/// `flags` are those of `open`.
pub fn open(process: &impl Process, name: DeviceFile, flags: i32) -> Result<OwnedFd, Errno> {
    let port = |index| {
        let mut ports = process.node().devices.into_iter().flat_map(|device| device.ports);
        ports.nth(index).map(|port| port.id).ok_or(Errno::ENOENT)
    };
    let (asked, kind) = match name {
        DeviceFile::RdmaCm => (FileKind::RdmaCm, Kind::RdmaCm),
        DeviceFile::Umad(index) => (FileKind::Umad(port(index)?), Kind::Umad),
        DeviceFile::Issm(index) => (FileKind::Issm(port(index)?), Kind::Issm),
        DeviceFile::Uverbs(_) => return Err(Errno::ENXIO),
    };
    // Waiting needs it, and by then the process may have used up its descriptors.
    process.state().scratch_pipe.sink()?;
    let pipe = process.open_file(asked)?;
    let has = |flag| flags & flag != 0;
    let status = if has(libc::O_NONBLOCK) { OFlags::NONBLOCK } else { OFlags::empty() };
    let on_exec = if has(libc::O_CLOEXEC) { FdFlags::CLOEXEC } else { FdFlags::empty() };
    kind.mark(&pipe)?;
    process.claim(pipe.as_fd())?;
    rustix::fs::fcntl_setfl(&pipe, status).map_err(errno)?;
    rustix::io::fcntl_setfd(&pipe, on_exec).map_err(errno)?;
    Ok(pipe)
}

/// Whether a blocking file would wait in a write of these bytes.
pub fn write_may_wait(file: File<'_>, bytes: &[u8]) -> bool {
    file.kind == Kind::RdmaCm && rdma_cm::may_wait(bytes)
}

pub fn write(process: &impl Process, file: File<'_>, bytes: &[u8]) -> Result<usize, Errno> {
    match file.kind {
        Kind::RdmaCm => rdma_cm::write(process, file, bytes),
        Kind::Umad | Kind::UmadWithPKeyIndex => umad::write(process, file, bytes),
        Kind::Issm => Err(Errno::EINVAL),
    }
}

pub fn read(process: &impl Process, file: File<'_>, buffer: &mut [u8]) -> Result<usize, Errno> {
    match file.kind {
        Kind::Umad | Kind::UmadWithPKeyIndex => umad::read(process, file, buffer),
        Kind::RdmaCm | Kind::Issm => Err(Errno::EINVAL),
    }
}

/// `argument` is an address in the process.
pub fn ioctl(
    process: &impl Process,
    file: File<'_>,
    request: u32,
    argument: u64,
) -> Result<(), Errno> {
    match file.kind {
        Kind::Umad | Kind::UmadWithPKeyIndex => umad::ioctl(process, file, request, argument),
        Kind::RdmaCm | Kind::Issm => Err(Errno::ENOTTY),
    }
}
