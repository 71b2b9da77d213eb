//! The files that options tell softib to write.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{self, Path, PathBuf};

use anyhow::{Result, bail};
use clap::builder::{PathBufValueParser, TypedValueParser};

pub fn parser() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match path.to_str() {
        Some("-") => Err("standard output has other uses here; name a file or a pipe"),
        _ => Ok(path),
    })
}

/// Creates or empties a file, unless another run is still writing it. It is ours until it is closed.
pub fn create(path: &Path) -> io::Result<File> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    if file.metadata()?.is_file() {
        // Any other error means a file system without locks, which is no reason to refuse.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(io::Error::other("it is locked, as by another run that still writes it"));
        }
        file.set_len(0)?;
    }
    Ok(file)
}

/// Waits until each named pipe among `paths` has a reader. While the result lives, opening them does not wait.
pub fn await_readers<'a>(paths: impl IntoIterator<Item = Option<&'a Path>>) -> Vec<File> {
    let is_pipe = |path: &&Path| path.metadata().is_ok_and(|it| it.file_type().is_fifo());
    let pipes = paths.into_iter().flatten().filter(is_pipe);
    pipes.filter_map(|path| File::options().write(true).open(path).ok()).collect()
}

/// Keeps one argument's output from overwriting another's file. Takes each one's name, and its file if it was given.
pub fn ensure_distinct(arguments: &[(&str, Option<&Path>)]) -> Result<()> {
    let given: Vec<_> = arguments.iter().filter_map(|&(name, path)| Some((name, path?))).collect();
    for (index, (name, path)) in given.iter().enumerate() {
        if let Some((earlier, _)) = given[..index].iter().find(|(_, it)| is_same_file(it, path)) {
            bail!("{name} names the same file as {earlier}");
        }
    }
    Ok(())
}

/// A device, such as /dev/null, may be named twice.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    match (one.metadata(), other.metadata()) {
        (Ok(one), Ok(other)) => {
            !one.file_type().is_char_device()
                && (one.dev(), one.ino()) == (other.dev(), other.ino())
        }
        _ => path::absolute(one).is_ok_and(|one| path::absolute(other).is_ok_and(|it| it == one)),
    }
}
