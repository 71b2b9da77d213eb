//! What stays the same about a packet wherever on its way it is captured.

use std::hash::{DefaultHasher, Hash, Hasher};

use softib_wire::mad::Header;
use softib_wire::packet::{Check, Dissection, Network};

use crate::address::Address;

/// A hash of it. It covers only headers, since each capture has its own snap length.
pub(super) fn identity(found: &Dissection<'_>) -> u64 {
    let (packet, headers) = (&found.packet, &found.packet.headers);
    let bth = headers.bth;
    let mut hasher = DefaultHasher::new();
    (Address::of(packet), ip_id(found), found.payload_len, found.icrc == Check::Bad)
        .hash(&mut hasher);
    (bth.opcode.0, bth.dest_qp, bth.psn.get()).hash(&mut hasher);
    headers.aeth.map(|aeth| (aeth.syndrome.into_bits(), aeth.msn)).hash(&mut hasher);
    headers.deth.map(|deth| deth.source_qp).hash(&mut hasher);
    // Management datagrams may all have one PSN.
    packet.payload.get(..Header::LEN).filter(|_| bth.dest_qp.get() <= 1).hash(&mut hasher);
    hasher.finish()
}

/// IPv4's identification, or else zero.
pub(super) fn ip_id(found: &Dissection<'_>) -> u16 {
    if let Network::Ipv4(ip, _) = found.packet.network { ip.id } else { 0 }
}
