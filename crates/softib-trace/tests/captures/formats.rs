//! One recording, saved in every form, reads the same.

use std::io::Write;

use flate2::write::GzEncoder;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapReader, PcapTsResolution, PcapWriter};
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;
use pcap_file::pcapng::blocks::opt_common::CommonOption;
use pcap_file::{DataLink, Endianness};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use softib_trace::decode::Style;

use crate::{explained, findings, json_lines, listing, recording, report};

pub fn frames(name: &str) -> Vec<PcapPacket<'static>> {
    let capture = recording(name);
    PcapReader::new(&capture[..]).unwrap().into_iter().map(Result::unwrap).collect()
}

/// A big-endian pcap with nanosecond times, of frames that `reframe` changed and then `snap` cut.
pub fn pcap(
    name: &str,
    datalink: DataLink,
    snap: usize,
    reframe: impl Fn(&[u8]) -> Vec<Vec<u8>>,
) -> Vec<u8> {
    let (endianness, ts_resolution) = (Endianness::Big, PcapTsResolution::NanoSecond);
    let header = PcapHeader { datalink, endianness, ts_resolution, ..PcapHeader::default() };
    let mut writer = PcapWriter::with_header(Vec::new(), header).unwrap();
    for frame in frames(name) {
        for data in reframe(frame.data()) {
            let packet = PcapPacket::new(
                frame.timestamp(),
                data.len() as u32,
                &data[..snap.min(data.len())],
            );
            writer.write_packet(&packet.unwrap()).unwrap();
        }
    }
    writer.into_inner()
}

fn pcapng(name: &str, endianness: Endianness, comment: Option<&'static str>) -> Vec<u8> {
    let mut writer = PcapNgWriter::with_endianness(Vec::new(), endianness).unwrap();
    writer.write_pcapng_block(InterfaceDescriptionBlock::new(DataLink::ETHERNET, 0)).unwrap();
    for frame in frames(name) {
        let comment =
            comment.map(|text| EnhancedPacketOption::Common(CommonOption::Comment(text.into())));
        let block = EnhancedPacketBlock {
            interface_id: 0,
            timestamp: frame.timestamp(),
            original_len: frame.orig_len(),
            data: frame.data().into(),
            options: comment.into_iter().collect(),
        };
        writer.write_pcapng_block(block).unwrap();
    }
    writer.into_inner()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn brief(capture: &[u8]) -> (String, Option<String>) {
    listing(capture, Style::default())
}

#[test]
fn every_container_and_link_type_gives_the_same_listing() {
    for (name, ip_offset) in [("rping-ipv4", 14), ("rping-ipv6", 14), ("rping-vlan", 18)] {
        let linked = |datalink, reframe: &dyn Fn(&[u8]) -> Vec<u8>| {
            pcap(name, datalink, usize::MAX, |frame| vec![reframe(frame)])
        };
        let original = recording(name);
        let forms = [
            gzip(&original),
            [gzip(&original[..1000]), gzip(&original[1000..])].concat(),
            pcapng(name, Endianness::Big, None),
            gzip(&pcapng(name, Endianness::Little, None)),
            // With a frame check sequence.
            linked(DataLink::Unknown(0x2400_0001), &|frame| [frame, &[1, 2, 3, 4]].concat()),
            linked(DataLink::RAW, &|frame| frame[ip_offset..].into()),
            linked(DataLink::NULL, &|frame| [&[2, 0, 0, 0], &frame[ip_offset..]].concat()),
            linked(DataLink::LINUX_SLL, &|frame| [&[0; 14], &frame[12..]].concat()),
            linked(DataLink::LINUX_SLL2, &|frame| {
                [&frame[12..14], &[0; 18], &frame[14..]].concat()
            }),
            // Ethernet after one extension header, and padded.
            linked(DataLink::ERF, &|frame| {
                let len = (frame.len() as u16).to_be_bytes();
                [&[0; 8][..], &[0x82, 4, 0, 0, 0, 0], &len, &[0; 8 + 2], frame, &[0; 5]].concat()
            }),
        ];
        assert_eq!(brief(&original).0.lines().count(), 29);
        for (index, form) in forms.iter().enumerate() {
            assert_eq!(brief(form), brief(&original), "{name}, form {index}");
        }
    }
}

#[test]
fn a_snap_length_leaves_the_headers_and_the_findings() {
    let cut = |snap| pcap("rc-sequence-nak", DataLink::ETHERNET, snap, |frame| vec![frame.into()]);
    let whole = json_lines(&recording("rc-sequence-nak"));
    let bth_only = json_lines(&cut(54));
    assert_eq!(bth_only.len(), whole.len());
    for (cut, whole) in bth_only.iter().zip(&whole) {
        assert_eq!((&cut["psn"], &cut["length"]), (&whole["psn"], &whole["length"]));
        assert_eq!(cut["icrc"], "unknown");
    }
    for snap in [96, 200] {
        assert_eq!(findings(&explained(&cut(snap))), ["sequence_nak [6,8,10]"]);
    }
    assert_eq!(explained(&cut(200))["connections"][0]["agreed"]["mtu"], 1024);
}

#[test]
fn a_packet_captured_on_two_interfaces_is_no_retransmission() {
    let twice = explained(&pcap("rping-ipv4", DataLink::ETHERNET, usize::MAX, |frame| {
        vec![frame.into(); 2]
    }));
    assert_eq!(findings(&twice), [""; 0]);
    assert_eq!(twice["totals"]["copies"], 29);
}

#[test]
fn a_broken_file_yields_its_start_and_says_where_it_stopped() {
    let stop = |capture: &[u8]| {
        let (text, error) = brief(capture);
        (text.lines().count(), error.unwrap())
    };
    let mut capture = recording("rping-ipv4");
    assert_eq!(stop(&capture[..800]), (2, "it is cut short at byte 700, after frame 2".into()));
    let packed = gzip(&capture);
    assert!(stop(&packed[..packed.len() - 40]).0 > 20);
    capture[700 + 11] = 0x7f;
    assert_eq!(
        stop(&capture).1,
        "it is damaged (a record claims 2130706770 bytes) at byte 700, after frame 2"
    );
    assert!(stop(b"\x28\xb5\x2f\xfd").1.ends_with("`zstd -dc`"));
    assert_eq!(stop(b"").1, "it is empty");
    assert_eq!(
        stop(b"\x1b[2J").1,
        r#"it is not a pcap or pcapng capture: it starts with "\x1b[2J""#
    );
}

#[test]
fn a_comment_stays_text_and_a_broken_one_costs_no_packet() {
    let mut capture = pcapng("udaddy", Endianness::Little, Some("<b>\x1b[2J"));
    assert!(brief(&capture).0.contains(r"# <b>\u{1b}[2J"));
    let explained = report(&capture);
    assert!(explained.to_string().contains(r"frame 1 and 5 more: <b>\u{1b}[2J"));
    let page = explained.html("<script>.pcap").to_string();
    assert!(page.contains(r"&#60;b&#62;\u{1b}[2J") && !page.contains("<script"));

    let at = capture.windows(3).position(|bytes| bytes == b"<b>").unwrap();
    capture[at] = 0xff;
    assert_eq!(json_lines(&capture).len(), 6);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_damage_causes_a_panic_or_a_control_character(
        // Packets that are cut have no ICRC to keep their damage from the analysis.
        mut capture in select(vec![
            pcapng("cm-mra", Endianness::Little, Some("note")),
            pcap("rping-ipv4", DataLink::ETHERNET, 70, |frame| vec![frame.into()]),
            pcap("rc-rnr-nak", DataLink::ETHERNET, 200, |frame| vec![frame.into()]),
        ]),
        changes in proptest::collection::vec(any::<(Index, u8)>(), 1..12),
    ) {
        for (at, byte) in changes {
            *at.get_mut(&mut capture) = byte;
        }
        let report = report(&capture);
        let text = format!("{report}{}{}", report.html(""), listing(&capture, Style { verbose: true, json: false }).0);
        prop_assert!(text.chars().all(|c| c == '\n' || !c.is_control()));
    }
}
