//! An adapter: queue pairs, completion queues and memory keys (IBTA volume 1, chapters 9 to 11).

mod attributes;
mod completion;
mod handle;
mod link;
mod notification;
mod work;

pub use attributes::*;
pub use completion::*;
pub use handle::*;
pub use link::*;
pub use notification::*;
pub use work::*;
