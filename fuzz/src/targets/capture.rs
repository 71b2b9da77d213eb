//! Capture files, through the listing and the explanation.

use std::io::Write;
use std::time::Duration;

use softib_core::route::{Frame, GlobalRoute, Route};
use softib_core::time::Instant;
use softib_trace::capture::{Content, Next, Reader, Record, Writer};
use softib_trace::decode::{Listing, Style};
use softib_trace::explain::{Analysis, Sample};
use softib_wire::Lid;
use softib_wire::packet::Check;

use crate::seeds::{self, Seeds};

/// Stands between the files of one input.
const NEXT_FILE: &[u8] = b"NEXT";

pub fn run(bytes: &[u8]) {
    match bytes.windows(NEXT_FILE.len()).position(|window| window == NEXT_FILE) {
        Some(at) => several(&[&bytes[..at], &bytes[at + NEXT_FILE.len()..]]),
        None => one(bytes),
    }
}

fn several(files: &[&[u8]]) {
    let readers = || files.iter().filter_map(|&bytes| Reader::new(bytes).ok());
    let samples = readers().map(|mut reader| {
        let mut sample = Sample::default();
        while let Ok(true) = reader.read_some(|record| sample.add(record)) {}
        (String::from("file"), sample)
    });
    let (mut analysis, mut readers) = (Analysis::new(true), readers().collect::<Vec<_>>());
    analysis.add_captures(samples.collect(), |index, limit, visit| {
        let visit = |record: &Record<'_>| visit(mended(record).as_ref().unwrap_or(record));
        readers[index].read_until(limit, visit).unwrap_or(Next::End)
    });
    let report = analysis.finish(None);
    crate::assert_printable(&format!("{report}{}", report.html("")));
}

fn one(bytes: &[u8]) {
    let Ok(mut reader) = Reader::new(bytes) else { return };
    let style = Style { verbose: bytes.len() % 16 < 2, json: bytes.len() % 2 == 1 };
    let mut listing = Listing { output: Vec::new(), style };
    let mut analysis = Analysis::new(true);
    while let Ok(true) = reader.read_some(|record| {
        listing.add(record).unwrap();
        analysis.add(mended(record).as_ref().unwrap_or(record));
    }) {}
    let report = analysis.finish(None);
    serde_json::to_writer(std::io::sink(), &report).unwrap();
    crate::assert_printable(&format!("{report}{}", report.html("")));
    if !style.json {
        crate::assert_printable(str::from_utf8(&listing.output).unwrap());
    }
}

/// The fuzzer cannot work out a CRC, and the analysis heeds no packet with a wrong one.
fn mended<'a>(record: &Record<'a>) -> Option<Record<'a>> {
    let Content::Transport(mut found) = record.content else { return None };
    (found.icrc, found.vcrc) = (Check::Ok, Check::Ok);
    let (content, comments) = (Content::Transport(found), record.comments.clone());
    (!record.frame.is_multiple_of(16)).then_some(Record { content, comments, ..*record })
}

/// The recording as softib would have written it, on RoCE or on InfiniBand.
fn rewritten(recording: &[u8], is_native: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, Duration::ZERO, Some(330)).unwrap();
    let mut time = Instant(0);
    seeds::for_each_packet(recording, |packet| {
        let (sgid, dgid) = packet.network.gids().unwrap();
        let global = Some(GlobalRoute { sgid, dgid, ..GlobalRoute::default() });
        let [slid, dlid] = [sgid, dgid].map(|gid| Lid(gid.0[15].into()));
        let route = match is_native {
            true => Route { slid, dlid, ..Route::default() },
            false => Route { global, ..Route::default() },
        };
        let payload = packet.payload[..packet.payload.len().min(256)].to_vec();
        time.0 += 1000;
        writer.frame(time, &Frame { route, headers: packet.headers, payload }, false).unwrap();
    });
    writer.comment(time, "an event".into()).unwrap();
    writer.flush().unwrap();
    drop(writer);
    bytes
}

/// The first packet of a pcap file, in each tunnel.
fn mirrored(recording: &[u8]) -> Vec<u8> {
    let (header, rest) = recording.split_at(24);
    let frame = &rest[16..][..u32::from_le_bytes(*rest[8..].first_chunk().unwrap()) as usize];
    let tunnels: [(u8, &[u8]); 4] = [
        (47, &[0, 0, 0x65, 0x58]),
        (47, &[0x10, 0, 0x88, 0xbe, 0, 0, 0, 1, 0x10, 0, 0, 1, 0, 0, 0, 0]),
        (47, &[0, 0, 0x22, 0xeb, 0x20, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0]),
        (17, &[0, 1, 0x12, 0xb5, 0, 0, 0, 0, 8, 0, 0, 0, 0, 0, 1, 0]),
    ];
    let mut file = header.to_vec();
    for (protocol, tunnel) in tunnels {
        let ip = [0x45, 0, 0xff, 0xff, 0, 0, 0, 0, 64, protocol, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2];
        let outer = [&frame[..12], &[8, 0], &ip, tunnel, frame].concat();
        let len = (outer.len() as u32).to_le_bytes();
        file.extend([&rest[..8], &len, &len, &outer].concat());
    }
    file
}

pub fn seeds() -> Seeds {
    let mut all = Vec::new();
    for recording in seeds::recordings() {
        let cut = rewritten(&recording, false);
        all.extend([[&cut, NEXT_FILE, &cut].concat(), mirrored(&recording)]);
        all.extend([cut, rewritten(&recording, true), recording]);
    }
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&all[2]).unwrap();
    all.push(gzip.finish().unwrap());
    all
}
