//! One conversation, captured at two points.

use std::time::Duration;

use pcap_file::pcap::{PcapPacket, PcapWriter};
use serde_json::{Value, json};
use softib_trace::capture::Reader;
use softib_trace::explain::{Analysis, Sample};

use crate::formats::frames;
use crate::{explained, findings, read, recording};

type Frames = Vec<PcapPacket<'static>>;

fn later(frames: &Frames, by: Duration) -> Frames {
    let moved = |it: &PcapPacket<'_>| {
        PcapPacket::new(it.timestamp() + by, it.orig_len(), it.data().to_vec())
    };
    frames.iter().map(|frame| moved(frame).unwrap()).collect()
}

fn file(frames: &[PcapPacket<'_>]) -> Vec<u8> {
    let mut writer = PcapWriter::new(Vec::new()).unwrap();
    frames.iter().for_each(|frame| _ = writer.write_packet(frame).unwrap());
    writer.into_inner()
}

fn merged(one: Frames, other: Frames) -> Value {
    let mut all = [one, other].concat();
    all.sort_by_key(PcapPacket::timestamp);
    explained(&file(&all))
}

fn together(files: &[Vec<u8>]) -> Value {
    let samples = files.iter().map(|bytes| {
        let mut sample = Sample::default();
        read(bytes, |record| sample.add(record)).unwrap();
        (String::new(), sample)
    });
    let mut readers: Vec<_> = files.iter().map(|bytes| Reader::new(&bytes[..]).unwrap()).collect();
    let mut analysis = Analysis::new(false);
    analysis.add_captures(samples.collect(), |index, limit, visit| {
        readers[index].read_until(limit, visit).unwrap()
    });
    serde_json::to_value(analysis.finish(None)).unwrap()
}

/// The findings' kinds and counts, and what each end sent.
fn gist(report: &Value) -> Value {
    let findings = report["findings"].as_array().unwrap().iter();
    let findings: Vec<_> = findings.map(|it| json!([it["kind"], it["count"]])).collect();
    json!([findings, report["connections"][0]["active"], report["connections"][0]["passive"]])
}

#[test]
fn a_second_capture_adds_nothing_whatever_its_clock() {
    let names = "rping-ipv4 rping-ipv6 rc-rnr-nak rc-sequence-nak rc-read-response-lost cm-mra cm-req-silent-peer";
    for name in names.split(' ') {
        let expected = gist(&explained(&recording(name)));
        for skew in [Duration::from_micros(3), Duration::from_millis(40), Duration::from_secs(3600)]
        {
            let other = later(&frames(name), skew);
            assert_eq!(
                gist(&together(&[file(&other), recording(name)])),
                expected,
                "{name}, {skew:?}"
            );
            assert_eq!(gist(&merged(frames(name), other)), expected, "{name}, {skew:?}, merged");
        }
    }
}

#[test]
fn a_packet_that_only_the_sender_saw_takes_its_place_by_the_senders_clock() {
    let sent = later(&frames("rc-sequence-nak"), Duration::from_secs(7));
    let mut received = frames("rc-sequence-nak");
    received.remove(5);
    let report = together(&[file(&received), file(&sent)]);
    assert_eq!(findings(&report), ["sequence_nak [6,7,9]"]);
    assert_eq!(report["findings"][0]["frame_files"], json!([2, 1, 1]));
    assert_eq!(report["files"][1]["clock_lead"], 7.0);
}

#[test]
fn a_file_that_continues_another_holds_no_copies() {
    let all = frames("rping-ipv6");
    let rest = later(&all[3..].to_vec(), Duration::from_secs(1));
    let report = together(&[file(&all[..4]), file(&rest)]);
    assert_eq!(findings(&report), ["retransmission [4,1]"]);
}
