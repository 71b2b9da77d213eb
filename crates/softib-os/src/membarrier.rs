//! Runs a memory barrier in every thread of this process, where the kernel and the program's sandbox allow it.

use rustix::thread::{MembarrierCommand, membarrier};

use crate::seccomp::MEMBARRIER;

/// Whether [`run`] is offered. Asking is quickest while the process has one thread.
pub fn register() -> bool {
    MEMBARRIER.is_harmless() && membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
}

/// False if it is refused.
pub fn run() -> bool {
    MEMBARRIER.is_harmless() && membarrier(MembarrierCommand::PrivateExpedited).is_ok()
}
