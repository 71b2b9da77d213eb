//! Packets in every framing. What parses must be written again to something that parses the same.
#![no_main]

use softib_wire::packet::{Dissection, Packet, RawPacket, Start, UdHeader};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = (RawPacket::parse(bytes), UdHeader::parse(bytes));
    for start in [Start::Lrh, Start::Ethernet, Start::Ip] {
        let _ = Packet::parse(start, bytes);
        let Ok(Dissection { packet, .. }) = Dissection::new(start, bytes) else { continue };
        let mut again = vec![0; packet.wire_len()];
        if packet.emit(&mut again).is_ok() {
            assert_eq!(Packet::parse(start, &again).unwrap().payload, packet.payload);
        }
    }
});
