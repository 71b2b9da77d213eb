//! MADs, CM messages, the adapters' structures, and the hexadecimal that they are pasted in.
#![no_main]

use softib_trace::decode::{Structure, parse_hex};
use softib_wire::cm::Datagram;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = parse_hex(&String::from_utf8_lossy(bytes));
    let _ = Structure::Packet.decode(bytes).map(|sections| sections.to_string());
    let mut padded = bytes.to_vec();
    padded.resize(512, 0);
    for (structure, len) in [(Structure::EhcaAv, 64), (Structure::MadIfc, 512)] {
        structure.decode(&padded[..len]).unwrap().to_string();
    }
    if let Ok(datagram) = Datagram::parse(&padded) {
        assert_eq!(Datagram::parse(&datagram.emit().unwrap()), Ok(datagram));
    }
});
