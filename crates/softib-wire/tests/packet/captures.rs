//! Recordings of Linux, and any others in the directory `$SOFTIB_EXTRA_CAPTURES`.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use pcap_file::DataLink;
use pcap_file::pcap::PcapReader;
use softib_wire::cm::Datagram;
use softib_wire::mad::Class;
use softib_wire::packet::{Icrc, Network, Packet, Start};
use softib_wire::{Error, Qpn};

use crate::emitted;

/// Checks every RDMA packet of a file, and counts them.
fn check(path: &Path) -> usize {
    let mut reader = PcapReader::new(File::open(path).unwrap()).unwrap();
    let is_erf = reader.header().datalink == DataLink::ERF;
    let mut count = 0;
    while let Some(record) = reader.next_raw_packet() {
        let data = record.unwrap().data;
        let (start, bytes) =
            if is_erf { (Start::Lrh, &data[16..]) } else { (Start::Ethernet, &data[..]) };
        let packet = match Packet::parse(start, bytes) {
            Err(Error::Foreign { .. }) => continue,
            parsed => parsed.unwrap_or_else(|error| panic!("{}: {error}", path.display())),
        };
        let bytes = &bytes[..packet.wire_len()];
        assert_eq!(emitted(|buffer| packet.emit(buffer)), bytes, "{}", path.display());
        if let Network::Ipv4(_, udp) | Network::Ipv6(_, udp) = packet.network {
            let (from, to) = packet.network.gids().unwrap();
            let from = SocketAddr::new(from.to_ip(), udp.source_port);
            let to = SocketAddr::new(to.to_ip(), udp.destination_port);
            let id = if let Network::Ipv4(ip, _) = packet.network { ip.id } else { 0 };
            let datagram = &bytes[bytes.len() + 8 - usize::from(udp.len)..];
            assert_eq!(Icrc::check_udp(from, to, datagram), Some(id), "{}", path.display());
        }
        if packet.headers.bth.dest_qp == Qpn::GSI && packet.payload[1] == Class::COMMUNICATION.0 {
            let again = Datagram::parse(packet.payload).and_then(|datagram| datagram.to_bytes());
            assert_eq!(again.unwrap(), packet.payload, "{}", path.display());
        }
        count += 1;
    }
    assert!(count > 0, "{} has no RDMA packet", path.display());
    count
}

fn check_all(directory: PathBuf) -> usize {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.extension().is_some_and(|e| e == "pcap"))
        .map(|path| check(&path))
        .sum()
}

#[test]
fn every_recorded_packet_passes_its_crcs_and_is_encoded_again_the_same() {
    assert_eq!(check_all(concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/linux").into()), 243);
    if let Some(directory) = std::env::var_os("SOFTIB_EXTRA_CAPTURES") {
        println!("{} more packets", check_all(directory.into()));
    }
}
