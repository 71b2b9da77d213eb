//! Capture files: ours to write, and anyone's to read.

mod erf;
mod format;
mod link;
mod reader;
mod tunnel;
mod writer;

pub use format::Timestamp;
pub use link::Content;
pub(crate) use reader::elapsed;
pub use reader::{Next, ReadError, Reader, Record};
pub use writer::Writer;
