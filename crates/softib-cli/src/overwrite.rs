//! Keeps one argument's output from overwriting another's file.

use std::os::unix::fs::MetadataExt;
use std::path::{self, Path};

use anyhow::{Result, bail};

/// Takes each argument's name, and its file if it was given.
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
fn is_same_file(one: &Path, other: &Path) -> bool {
    match (one.metadata(), other.metadata()) {
        (Ok(one), Ok(other)) => {
            one.is_file() && (one.dev(), one.ino()) == (other.dev(), other.ino())
        }
        _ => path::absolute(one).is_ok_and(|one| path::absolute(other).is_ok_and(|it| it == one)),
    }
}
