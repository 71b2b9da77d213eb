//! Looks inside GRE, ERSPAN and VXLAN, in which switches send on what they mirror.

use std::hash::{Hash, Hasher};

use etherparse::{IpNumber, LaxNetSlice, LaxSlicedPacket, UdpHeaderSlice};
use softib_wire::packet::{EtherType, Start};

/// IANA's port, and the older one that Linux has as its default.
const VXLAN_PORTS: [u16; 2] = [4789, 8472];
const VXLAN_LEN: usize = 8;

/// GRE's flags for a checksum, a key and a sequence number, each of which adds a word (RFC 2890).
const GRE_OPTIONS: u16 = 0xb000;
const GRE_SEQUENCE: u16 = 0x1000;
const BRIDGED_ETHERNET: u16 = 0x6558;
const ERSPAN_1_OR_2: u16 = 0x88be;
const ERSPAN_3: u16 = 0x22eb;
/// What Mellanox's switches mirror with, and the length of the header that they add.
const SPECTRUM: u16 = 0x8949;
const SPECTRUM_LEN: usize = 22;

/// The packet that `bytes` carries. What tells one mirror from another goes to `point`.
pub(super) fn unwrap<'a>(
    start: Start,
    bytes: &'a [u8],
    point: &mut impl Hasher,
) -> Option<(Start, &'a [u8])> {
    let sliced = match start {
        Start::Ethernet => LaxSlicedPacket::from_ethernet(bytes).ok()?,
        Start::Ip => LaxSlicedPacket::from_ip(bytes).ok()?,
        Start::After(ether_type) => LaxSlicedPacket::from_ether_type(ether_type.0.into(), bytes),
        _ => return None,
    };
    match sliced.net.as_ref()? {
        LaxNetSlice::Ipv4(ip) if ip.header().fragments_offset().value() == 0 => {
            ip.header().source().hash(point);
        }
        LaxNetSlice::Ipv6(ip) if !ip.is_payload_fragmented() => ip.header().source().hash(point),
        _ => return None,
    }
    let carried = sliced.ip_payload()?;
    match carried.ip_number {
        IpNumber::GRE => in_gre(carried.payload, point),
        IpNumber::UDP => {
            let udp = UdpHeaderSlice::from_slice(carried.payload).ok()?;
            let inner = carried.payload.get(udp.slice().len() + VXLAN_LEN..)?;
            VXLAN_PORTS.contains(&udp.destination_port()).then_some((Start::Ethernet, inner))
        }
        _ => None,
    }
}

fn in_gre<'a>(bytes: &'a [u8], point: &mut impl Hasher) -> Option<(Start, &'a [u8])> {
    let half_word =
        |bytes: &[u8], at: usize| Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    let (flags, protocol) = (half_word(bytes, 0)?, half_word(bytes, 2)?);
    let body = bytes.get(4 + 4 * (flags & GRE_OPTIONS).count_ones() as usize..)?;
    let session = || Some(half_word(body, 2)? & 0x3ff);
    let (start, header_len) = match protocol {
        BRIDGED_ETHERNET => (Start::Ethernet, 0),
        // Type I has neither a sequence number nor a header.
        ERSPAN_1_OR_2 if flags & GRE_SEQUENCE == 0 => (Start::Ethernet, 0),
        ERSPAN_1_OR_2 => {
            (session()?, body.get(4..8)?).hash(point);
            (Start::Ethernet, 8)
        }
        ERSPAN_3 => {
            let last = half_word(body, 10)?;
            let (frame_type, direction, has_subheader) =
                (last >> 10 & 0x1f, last & 8, last & 1 != 0);
            (session()?, direction).hash(point);
            let start = if frame_type == 2 { Start::Ip } else { Start::Ethernet };
            (start, if has_subheader { 20 } else { 12 })
        }
        SPECTRUM => (Start::Ethernet, SPECTRUM_LEN),
        other => (Start::After(EtherType(other)), 0),
    };
    Some((start, body.get(header_len..)?))
}
