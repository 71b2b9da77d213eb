//! Standard output, whose reader may go away, as `head` does.

use std::io::{self, BufWriter, StdoutLock, Write};
use std::process;

use anyhow::Context;

const BUFFER_LEN: usize = 64 << 10;

/// The caller flushes it, to learn of an error.
pub fn open() -> impl Write {
    BufWriter::with_capacity(BUFFER_LEN, UntilUnread(io::stdout().lock()))
}

pub fn print(bytes: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let mut output = open();
    let written = output.write_all(bytes.as_ref()).and_then(|()| output.flush());
    written.context("cannot write to standard output")
}

struct UntilUnread(StdoutLock<'static>);

fn end_if_unread(error: &io::Error) {
    if error.kind() == io::ErrorKind::BrokenPipe {
        process::exit(0);
    }
}

impl Write for UntilUnread {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect_err(end_if_unread)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().inspect_err(end_if_unread)
    }
}
