//! MADs, CM messages, the adapters' structures, and the hexadecimal that they are pasted in.
//! `umad` and `rdma_cm` take MADs on to the agents.

use softib_trace::decode::{Structure, parse_hex};
use softib_wire::cm::Datagram;

use crate::assert_printable;
use crate::seeds::{self, Seeds};

pub fn run(bytes: &[u8]) {
    if let Err(error) = parse_hex(&String::from_utf8_lossy(bytes)) {
        assert_printable(&error.to_string());
    }
    let _ = Datagram::parse(bytes);
    let mut padded = bytes.to_vec();
    padded.resize(512, 0);
    // A mailbox starts with a MAD.
    for (structure, len) in [(Structure::EhcaAv, 64), (Structure::MadIfc, 512)] {
        assert_printable(&structure.decode(&padded[..len]).unwrap().to_string());
    }
    if let Ok(datagram) = Datagram::parse(&padded) {
        assert_eq!(Datagram::parse(&datagram.to_bytes().unwrap()), Ok(datagram));
    }
}

pub fn seeds() -> Seeds {
    let hex = [
        "0x01, 0x81, 0x01, 0x01,\n",
        "0181 0101 0000 0000\n0000 0000",
        "00000000: 0181 0101 0000 0000  ........\n00000008: 0011  ..\n",
        "00000000  01 81 01 01  |....|\n*\n00000010  00 11  |..|\n00000012\n",
        "\t0x0000:  4500 0134 0000 4000  E..4..@.\n",
    ];
    let requests = seeds::requests().into_iter().map(|header| header.to_bytes().to_vec());
    requests.chain(seeds::recorded_mads()).chain(hex.map(Vec::from)).collect()
}
