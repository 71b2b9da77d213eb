//! The list of devices. It comes from a file of the node's, so listing needs no adapter.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::ptr::{NonNull, null};
use std::sync::OnceLock;

use softib_core::errno::Errno;
use softib_ipc::device_list::{self, Listed};
use softib_ipc::directory::Mark;

use crate::abi::ibv_device;
use crate::runtime::guard::{Result, require};
use crate::runtime::hints::mark;
use crate::runtime::text::{c_text, copy_text};
use crate::runtime::{node_root, settings};

const IBV_NODE_CA: c_int = 1;

#[repr(C)]
pub struct Device {
    pub c: ibv_device,
    /// Vendor libraries read here to see whether the device is theirs.
    provider_fields: [usize; 32],
    pub listed: Listed,
    /// The one that this process came to know next.
    next: OnceLock<&'static Device>,
}

// SAFETY: its C struct never changes, and its pointers are null.
unsafe impl Sync for Device {}
// SAFETY: likewise.
unsafe impl Send for Device {}

impl Device {
    fn new(listed: Listed) -> Self {
        let dev_name = format!("uverbs{}", listed.number);
        let c = ibv_device {
            node_type: IBV_NODE_CA,
            name: c_text(&listed.name),
            dev_name: c_text(&dev_name),
            dev_path: c_text(&format!("/sys/class/infiniband_verbs/{dev_name}")),
            ibdev_path: c_text(&format!("/sys/class/infiniband/{}", listed.name)),
            ..Default::default()
        };
        Self { c, provider_fields: [0; 32], listed, next: OnceLock::new() }
    }

    /// Programs compare devices by address, and an open one outlives its list, so each is made once and never freed.
    fn of(listed: Listed) -> &'static Self {
        static FIRST: OnceLock<&'static Device> = OnceLock::new();
        let mut link = &FIRST;
        loop {
            let device = *link.get_or_init(|| Box::leak(Box::new(Self::new(listed.clone()))));
            if device.listed == listed {
                return device;
            }
            link = &device.next;
        }
    }
}

fn devices() -> Result<Vec<&'static Device>> {
    let root = node_root::path(settings::get().ok_or(Errno::ENOSYS)?);
    Ok(device_list::read(root)?.into_iter().map(Device::of).collect())
}

pub fn list(count: Option<&mut c_int>) -> Result<*const *const Device> {
    mark(Mark::Used);
    let devices = devices();
    if let Some(count) = count {
        *count = devices.as_ref().map_or(0, |devices| devices.len() as c_int);
    }
    let pointers: Vec<*const Device> =
        devices?.into_iter().map(std::ptr::from_ref).chain([null()]).collect();
    // Programs reorder and cut the list, so it comes from `malloc`, which knows its length.
    // SAFETY: the new block is checked, and has room for what is copied.
    unsafe {
        let list = libc::malloc(size_of_val(&*pointers)).cast::<*const Device>();
        require!(!list.is_null(), ENOMEM, "out of memory");
        list.copy_from_nonoverlapping(pointers.as_ptr(), pointers.len());
        Ok(list)
    }
}

/// # Safety
/// `list` is null or came from [`list`].
pub unsafe fn free_list(list: *mut *const Device) {
    // SAFETY: the caller's promise.
    unsafe { libc::free(list.cast()) }
}

pub fn name(device: Option<&Device>) -> *const c_char {
    device.map_or(null(), |device| device.c.name.as_ptr())
}

pub fn guid(device: Option<&Device>) -> u64 {
    device.map_or(0, |device| device.listed.guid.0.to_be())
}

/// By this, librdmacm tells a device that was plugged in again from the one that it has open.
pub fn index(device: Option<&Device>) -> c_int {
    device.map_or(-1, |device| device.listed.index as c_int)
}

pub fn sysfs_path() -> *const c_char {
    c"/sys".as_ptr()
}

/// Reads a line of sysfs, without its newline.
///
/// # Safety
/// `directory` and `file` are C strings, and `buffer` has room for `size` bytes.
pub unsafe fn read_sysfs_file(
    directory: NonNull<c_char>,
    file: NonNull<c_char>,
    buffer: NonNull<u8>,
    size: usize,
) -> Result<c_int> {
    // SAFETY: the caller's promise.
    let [directory, file] = [directory, file].map(|it| unsafe { CStr::from_ptr(it.as_ptr()) });
    let path = [directory.to_bytes(), file.to_bytes()].join(&b'/');
    // This `open` passes through our own hook, which redirects it.
    let text = fs::read(OsStr::from_bytes(&path)).map_err(Errno::from)?;
    let line = text.strip_suffix(b"\n").unwrap_or(&text);
    // SAFETY: the caller's promise.
    let fits = unsafe { copy_text(line, buffer.as_ptr().cast(), size) };
    Ok(fits.then_some(line.len() as c_int).ok_or(Errno::EOVERFLOW)?)
}

/// No device reads our pages behind the kernel's back, so a fork needs no preparation.
pub fn needs_nothing_for_fork() -> c_int {
    0
}

pub fn fork_status() -> c_int {
    const IBV_FORK_UNNEEDED: c_int = 2;
    IBV_FORK_UNNEEDED
}
