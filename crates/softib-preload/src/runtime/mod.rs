//! What any call from C needs: the process's adapter, a guard, and the parts of libc that we hide.

pub mod errno;
pub mod guard;
pub mod hints;
pub mod main_thread;
pub mod next;
pub mod node_root;
pub mod process;
pub mod process_local;
pub mod settings;
pub mod signals;
mod substitutes;
pub mod text;

#[global_allocator]
static HEAP: softib_os::heap::PrivateHeap = softib_os::heap::PrivateHeap;
