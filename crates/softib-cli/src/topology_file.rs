//! `--topology`: reads the file, and those that it includes.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use softib_subnet::topology::{MAX_FILE_SIZE, Topology};

use crate::message::say;

pub fn load(path: &Path) -> Result<Topology> {
    let bytes = read(path).with_context(|| format!("cannot read {}", path.display()))?;
    // Slurm looks beside the file, and ibsim in the working directory.
    let include = |name: &str| {
        let places = [path.with_file_name("").join(name), name.into()];
        let found = places.iter().find(|place| place.is_file());
        read(found.ok_or_else(|| io::Error::other("there is no such regular file"))?)
    };
    let (topology, notes) = Topology::load(&path.to_string_lossy(), &bytes, &include)?;
    notes.iter().for_each(say);
    Ok(topology)
}

/// Reads just enough of an oversized file for the parser to refuse it.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_SIZE as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
