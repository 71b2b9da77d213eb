//! A packet as a line of `softib decode --json`. docs/captures.md lists the fields, which we keep.

use std::borrow::Cow;

use serde::Serialize;
use softib_wire::packet::{Dissection, Link, Network, Packet};

use super::Sections;
use super::summary::summary;
use crate::address::Address;
use crate::capture::Record;

#[derive(Serialize)]
pub(super) struct Line<'a> {
    frame: u64,
    time: f64,
    framing: &'static str,
    source: Address,
    destination: Address,
    opcode: u8,
    dest_qp: u32,
    psn: u32,
    pkey: u16,
    length: usize,
    icrc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    vcrc: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source_qp: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    syndrome: Option<u8>,
    summary: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    comments: &'a [Cow<'a, str>],
    #[serde(skip_serializing_if = "Option::is_none")]
    headers: Option<Sections>,
}

impl<'a> Line<'a> {
    pub fn new(record: &'a Record<'a>, found: &Dissection<'_>, verbose: bool) -> Self {
        let (packet, headers) = (&found.packet, &found.packet.headers);
        let [source, destination] = Address::of(packet);
        Self {
            frame: record.frame,
            time: crate::text::seconds(record.time),
            framing: framing(packet),
            source,
            destination,
            opcode: headers.bth.opcode.0,
            dest_qp: headers.bth.dest_qp.get(),
            psn: headers.bth.psn.get(),
            pkey: headers.bth.pkey.0,
            length: found.payload_len,
            icrc: found.icrc.name(),
            vcrc: matches!(packet.link, Link::InfiniBand(_)).then_some(found.vcrc.name()),
            source_qp: headers.deth.map(|deth| deth.source_qp.get()),
            syndrome: headers.aeth.map(|aeth| aeth.syndrome.into_bits()),
            summary: summary(found).to_string(),
            error: found.defect.map(|defect| defect.to_string()),
            comments: &record.comments,
            headers: verbose.then(|| Sections::of_packet(found)),
        }
    }
}

fn framing(packet: &Packet<'_>) -> &'static str {
    match (packet.link, packet.network) {
        (Link::InfiniBand(_), _) => "infiniband",
        (_, Network::Grh(_)) => "rocev1",
        _ => "rocev2",
    }
}
