//! The inputs that fuzzing starts from.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;
use softib_trace::capture::{Content, Reader};
use softib_wire::mad::{self, Class, Header, Method};
use softib_wire::packet::Packet;

pub type Seeds = Vec<Vec<u8>>;

/// Writes a target's seeds into the directory that `scripts/fuzz` names.
pub fn sow(seeds: fn() -> Seeds) {
    let Some(corpus) = std::env::var_os("SOFTIB_FUZZ_CORPUS") else { return };
    for (index, seed) in seeds().into_iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{index}")), seed).unwrap();
    }
}

/// The bytes that `steps` reads as these steps.
pub fn script(steps: &[impl Serialize]) -> Vec<u8> {
    steps.iter().flat_map(|step| postcard::to_stdvec(step).unwrap()).collect()
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub fn text_of(path: &str) -> String {
    fs::read_to_string(in_repository(path)).unwrap()
}

/// The captures of Linux talking to Linux.
pub fn recordings() -> Seeds {
    files_in("testdata/linux", "pcap")
}

pub fn files_in(directory: &str, wanted: &str) -> Seeds {
    let entries = fs::read_dir(in_repository(directory)).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == wanted));
    paths.sort();
    paths.into_iter().map(|path| fs::read(path).unwrap()).collect()
}

pub fn for_each_packet(recording: &[u8], mut visit: impl FnMut(&Packet<'_>)) {
    let mut reader = Reader::new(recording).unwrap();
    while let Ok(true) = reader.read_some(|record| {
        if let Content::Transport(found) = &record.content {
            visit(&found.packet);
        }
    }) {}
}

/// The connection manager's datagrams in the recordings.
pub fn recorded_mads() -> Seeds {
    let mut mads = Vec::new();
    for recording in recordings() {
        for_each_packet(&recording, |packet| mads.push(packet.payload.to_vec()));
    }
    mads.retain(|mad| mad.len() == mad::LEN && Class(mad[1]) == Class::COMMUNICATION);
    mads
}

/// An empty request for every attribute that the agents may know.
pub fn requests() -> Vec<Header> {
    let (get, set) = (Method::GET, Method::SET);
    let classes = [
        (Class::SUBNET, 1, &[get, set][..], 0x10..0x21),
        (Class::SUBNET_DIRECTED, 1, &[get, set], 0x10..0x21),
        (Class::PERFORMANCE, 1, &[get, set], 0x01..0x1e),
        (Class::SUBNET_ADMINISTRATION, 2, &[get, set, Method::GET_TABLE], 0x01..0x39),
        (Class::COMMUNICATION, 2, &[Method::SEND], 0x10..0x1b),
    ];
    let mut headers = Vec::new();
    for (class, version, methods, attributes) in classes {
        for attribute in attributes {
            headers.extend(methods.iter().map(|&how| Header::new(class, version, how, attribute)));
        }
    }
    headers
}
