//! Capture files: ours to write, and anyone's to read.

mod erf;
mod link;
mod reader;
mod writer;

pub use link::Content;
pub use reader::{ReadError, Reader, Record};
pub use writer::Writer;
