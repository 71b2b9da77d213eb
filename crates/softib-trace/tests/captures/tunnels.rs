//! RoCE as switches mirror it.

use pcap_file::DataLink;

use crate::formats::{brief, pcap};
use crate::{explained, findings, json_lines, recording};

const GRE: u8 = 47;
const ERSPAN_2: &[u8] = &[0x10, 0, 0x88, 0xbe, 0, 0, 0, 1, 0x10, 0, 0, 7, 0, 0, 0, 0];
const VXLAN: &[u8] = &[0, 1, 0x12, 0xb5, 0, 0, 0, 0, 8, 0, 0, 0, 0, 0, 1, 0];

/// An Ethernet frame from the switch with that last byte of its address.
fn from_switch(switch: u8, protocol: u8, header: &[u8], inner: &[u8]) -> Vec<u8> {
    let [high, low] = (20 + (header.len() + inner.len()) as u16).to_be_bytes();
    let ip = [0x45, 0, high, low, 0, 0, 0, 0, 64, protocol, 0, 0, 10, 0, 0, switch, 10, 0, 0, 99];
    [&[2; 12][..], &[8, 0], &ip, header, inner].concat()
}

fn mirrored(name: &str, wrap: impl Fn(&[u8]) -> Vec<Vec<u8>>) -> Vec<u8> {
    pcap(name, DataLink::ETHERNET, usize::MAX, wrap)
}

#[test]
fn every_tunnel_gives_the_same_listing() {
    let erspan_3 = |last: &[u8]| [&[0, 0, 0x22, 0xeb, 0x20][..], &[0; 9], last].concat();
    // Each with how much of the frame it leaves out.
    let tunnels = [
        (GRE, vec![0, 0, 0x88, 0xbe], 0),
        (GRE, ERSPAN_2.into(), 0),
        (GRE, erspan_3(&[0, 0]), 0),
        (GRE, erspan_3(&[0, 1, 0, 0, 0, 0, 0, 0, 0, 0]), 0),
        (GRE, erspan_3(&[8, 0]), 14),
        (GRE, [&[0xb0, 0, 0x65, 0x58][..], &[0; 12]].concat(), 0),
        (GRE, vec![0, 0, 8, 0], 14),
        (GRE, [&[0, 0, 0x89, 0x49][..], &[0; 22]].concat(), 0),
        (17, VXLAN.into(), 0),
    ];
    let expected = brief(&recording("rping-ipv4"));
    for (protocol, header, skipped) in tunnels {
        let wrap = |frame: &[u8]| from_switch(1, protocol, &header, &frame[skipped..]);
        assert_eq!(brief(&mirrored("rping-ipv4", |it| vec![wrap(it)])), expected, "{header:?}");
        let twice = |frame: &[u8]| vec![from_switch(2, GRE, ERSPAN_2, &wrap(frame))];
        assert_eq!(brief(&mirrored("rping-ipv4", twice)), expected, "{header:?}");
    }
}

#[test]
fn what_a_switch_cuts_is_not_malformed() {
    let cut = |frame: &[u8]| vec![from_switch(1, GRE, ERSPAN_2, &frame[..frame.len().min(192)])];
    let capture = mirrored("rc-sequence-nak", cut);
    assert!(json_lines(&capture).iter().all(|line| line["error"].is_null()));
    assert_eq!(findings(&explained(&capture)), ["sequence_nak [6,8,10]"]);
}

#[test]
fn a_packet_that_two_switches_mirror_counts_once() {
    let both = |frame: &[u8]| {
        let switches = if frame.len() > 200 { 1..=2 } else { 1..=1 };
        switches.map(|switch| from_switch(switch, GRE, ERSPAN_2, frame)).collect()
    };
    let report = explained(&mirrored("rping-ipv6", both));
    assert_eq!(findings(&report), [""; 0]);
    assert_eq!(report["totals"]["packets"], 29);
}
