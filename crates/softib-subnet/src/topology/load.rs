//! Tells a topology file's format by its lines, and reads it.

use std::io;

use super::source::{Include, Sources};
use super::{Error, Topology, listing, netfile, slurm, toml};

type Recognize = fn(&str) -> bool;
/// Takes a file's name and its text.
type Read = fn(&str, &str, &mut Sources<'_>) -> Result<Topology, Error>;

/// The formats of other tools. One line tells each, so that a damaged file gets its own format's errors.
const FORMATS: [(Recognize, Read); 4] = [
    (netfile::recognizes, netfile::read),
    (listing::recognizes_ports, listing::read_ports),
    (listing::recognizes_links, listing::read_links),
    (slurm::recognizes, slurm::read),
];

const KNOWN: &str = "softib reads its own TOML (which starts with `version = 1`), what \
    `ibnetdiscover`, `ibnetdiscover -p` and `iblinkinfo` print, ibsim's net files, and Slurm's \
    topology.conf";

impl Topology {
    /// Reads a topology of any format that includes no other file. `file_name` is only for errors.
    pub fn parse(file_name: &str, contents: &[u8]) -> Result<Self, Error> {
        let refuse = |_: &str| Err(io::Error::other("only --topology reads further files"));
        Self::load(file_name, contents, &refuse).map(|(topology, _)| topology)
    }

    /// The same, with includes. Also gives notes for the user on where the fabric differs from the file.
    pub fn load(
        file_name: &str,
        contents: &[u8],
        include: Include<'_>,
    ) -> Result<(Self, Vec<String>), Error> {
        let mut sources = Sources::new(include);
        let text = sources.decode(contents).map_err(Error::new);
        match text.and_then(|text| read(file_name, &text, &mut sources)) {
            Ok(topology) => Ok((topology, sources.notes)),
            Err(error) => Err(Error { file: error.file.or(Some(file_name.into())), ..error }),
        }
    }
}

fn read(file_name: &str, text: &str, sources: &mut Sources<'_>) -> Result<Topology, Error> {
    let lines = || text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
    let foreign = lines().find_map(|line| FORMATS.iter().find(|(recognizes, _)| recognizes(line)));
    match foreign {
        Some((_, read)) => read(file_name, text, sources),
        None if lines().any(toml::recognizes) => toml::parse(text, sources.include),
        None if lines().all(str::is_empty) => Err(Error::new(format!("it is empty; {KNOWN}"))),
        None => Err(Error::new(format!("this is in no format that is known; {KNOWN}"))),
    }
}
