//! Packets in every framing. What parses must be written again to something that parses the same.

use softib_trace::decode::Structure;
use softib_wire::packet::*;

use crate::seeds::{self, Seeds};

pub fn run(bytes: &[u8]) {
    let _ = (RawPacket::parse(bytes), UdHeader::parse(bytes));
    if let Ok(sections) = Structure::Packet.decode(bytes) {
        crate::assert_printable(&sections.to_string());
    }
    for start in [Start::Lrh, Start::Ethernet, Start::Ip, Start::After(EtherType::ROCE)] {
        let _ = Packet::parse(start, bytes);
        let Ok(Dissection { packet, .. }) = Dissection::new(start, bytes) else { continue };
        if let Some(again) = emitted(&packet) {
            assert_eq!(Packet::parse(start, &again).unwrap().payload, packet.payload);
        }
    }
}

fn emitted(packet: &Packet<'_>) -> Option<Vec<u8>> {
    let mut bytes = vec![0; packet.wire_len()];
    packet.emit(&mut bytes).ok().map(|_| bytes)
}

pub fn seeds() -> Seeds {
    let mut all = Vec::new();
    for recording in seeds::recordings() {
        seeds::for_each_packet(&recording, |packet| {
            let (sgid, dgid) = packet.network.gids().unwrap();
            let (grh, lrh) = (Network::Grh(Grh::new(sgid, dgid)), Link::InfiniBand(Lrh::default()));
            let payload = &packet.payload[..packet.payload.len().min(256)];
            let (link, ip) = (packet.link, packet.network);
            let framings =
                [(link, ip), (link, grh), (Link::None, ip), (lrh, grh), (lrh, Network::None)];
            for (link, network) in framings {
                all.extend(emitted(&Packet::new(link, network, packet.headers, payload)));
            }
        });
    }
    all
}
