use std::net::{IpAddr, UdpSocket};

use rustix::event::{PollFd, PollFlags, Timespec};
use softib_core::errno::Errno;
use softib_core::route::{Frame, GlobalRoute, Route};
use softib_fabric::network::Event;
use softib_wire::packet::{Bth, Headers, Icrc};
use softib_wire::{Gid, QKey, Qpn};

use super::{Endpoint, Error, Inbox, Outbox};
use crate::channel::Wait;

/// An endpoint on loopback, at a port that the kernel chooses.
fn loopback() -> (Endpoint, Inbox) {
    let mut endpoint = Endpoint::find("127.0.0.1").unwrap();
    endpoint.port = 0;
    let socket = endpoint.bind().unwrap();
    endpoint.port = socket.address().port();
    (endpoint, Inbox::new(socket))
}

fn frame(endpoint: &Endpoint, length: usize) -> Frame {
    let gid = Gid::from(endpoint.local().ip());
    let global = GlobalRoute {
        sgid: gid,
        dgid: gid,
        flow_label: 0,
        hop_limit: 9,
        traffic_class: 0x60,
        is_roce_v1: false,
    };
    let mut headers = Headers::datagram(Qpn::new(0x123), QKey(7), Qpn::new(0x456));
    headers.bth.pad_count = Bth::pad_for(length);
    let payload = (0..length).map(|index| (index + length) as u8).collect();
    Frame { route: Route { global: Some(global), ..Route::default() }, headers, payload }
}

/// The next `count` datagrams, and how many batches they came in.
fn take(inbox: &mut Inbox, count: usize) -> (Vec<Result<Frame, Event>>, usize) {
    let (mut taken, mut batches) = (Vec::new(), 0);
    while taken.len() < count {
        let patience = Timespec { tv_sec: 10, tv_nsec: 0 };
        assert_eq!(
            rustix::event::poll(&mut [PollFd::new(&inbox.socket, PollFlags::IN)], Some(&patience)),
            Ok(1)
        );
        taken.extend(inbox.receive().unwrap().map(|packet| packet.map(|packet| packet.to_frame())));
        batches += 1;
    }
    (taken, batches)
}

#[test]
fn packets_arrive_whole_and_in_order_with_or_without_segmentation() {
    let lengths = [&[4096; 16][..], &[4095, 4096, 13, 4096, 0, 1], &[8; 70]].concat();
    for (has_segmentation, expected_batches) in [(true, 6), (false, lengths.len())] {
        let (mut endpoint, mut inbox) = loopback();
        endpoint.has_segmentation = has_segmentation;
        let frames: Vec<_> = lengths.iter().map(|&length| frame(&endpoint, length)).collect();
        let mut outbox = Outbox::new(endpoint, Wait::Yes);
        frames.iter().for_each(|frame| outbox.push_frame(frame, false));
        outbox.flush();

        let (taken, batches) = take(&mut inbox, frames.len());
        assert_eq!(taken, frames.into_iter().map(Ok).collect::<Vec<_>>());
        assert_eq!((batches, outbox.failure), (expected_batches, None));
    }
}

#[test]
fn a_packet_whose_payload_cannot_be_read_is_not_sent() {
    let (endpoint, mut inbox) = loopback();
    let frame = frame(&endpoint, 8);
    let mut outbox = Outbox::new(endpoint, Wait::Yes);
    assert_eq!(
        outbox.push(&frame.route, &frame.headers, 100, |_| Err("unmapped")),
        Err("unmapped")
    );
    outbox.push_frame(&frame, false);
    outbox.flush();
    assert_eq!(take(&mut inbox, 1).0, [Ok(frame)]);
}

#[test]
fn a_corrupted_packet_is_dropped_at_every_length() {
    let (endpoint, mut inbox) = loopback();
    let mut outbox = Outbox::new(endpoint.clone(), Wait::Yes);
    for length in (0..=4096).step_by(4) {
        outbox.push_frame(&frame(&endpoint, length), true);
        outbox.flush();
        assert!(matches!(take(&mut inbox, 1).0[..], [Err(Event::BadIcrc { .. })]), "{length}");
    }
}

#[test]
fn a_malformed_datagram_is_dropped_with_its_reason_even_under_a_right_icrc() {
    let (endpoint, mut inbox) = loopback();
    let stranger = UdpSocket::bind("127.0.0.1:0").unwrap();
    // The opcode and flags of a BTH, and the length of the datagram.
    for (front, length, expected) in [
        ([0x04, 0], 0, "shorter"),
        ([0x04, 0], 15, "shorter"),
        ([0x0a, 0], 20, "RETH"),
        ([0x04, 0x01], 16, "version is 1"),
        ([0x04, 0x30], 16, "3 of them padding"),
        ([0x04, 0], 17, "whole words"),
        ([0x04, 0], 5000, "beyond any MTU"),
    ] {
        let mut datagram = [&front[..], &[0; 5000]].concat();
        datagram.truncate(length);
        if let Some((covered, trailer)) = datagram.split_last_chunk_mut() {
            let mut icrc =
                Icrc::for_udp(stranger.local_addr().unwrap(), endpoint.local(), 0, length).unwrap();
            icrc.update(covered);
            *trailer = icrc.finish();
        }
        stranger.send_to(&datagram, endpoint.local()).unwrap();
        let event = take(&mut inbox, 1).0.remove(0).unwrap_err();
        assert!(event.kind() == "udp_malformed" && event.to_string().contains(expected), "{event}");
    }
}

#[test]
fn a_source_gid_other_than_the_bound_address_is_reported() {
    let (endpoint, _inbox) = loopback();
    let mut frame = frame(&endpoint, 0);
    frame.route.global.as_mut().unwrap().sgid = Gid::ZERO;
    let mut outbox = Outbox::new(endpoint, Wait::Yes);
    outbox.push_frame(&frame, false);
    outbox.flush();
    assert!(matches!(outbox.failure, Some(Event::NotSent { errno: Errno::EADDRNOTAVAIL, .. })));
}

#[test]
fn a_taken_port_is_named() {
    let (endpoint, _inbox) = loopback();
    assert!(matches!(endpoint.bind(), Err(Error::Taken(address)) if address == endpoint.local()));
}

#[test]
fn a_group_takes_only_packets_for_the_multicast_queue_pair() {
    let (endpoint, _inbox) = loopback();
    let group = IpAddr::from([239, 1, 1, 1]);
    assert!(endpoint.join("ff05::1".parse().unwrap()).unwrap().is_none());
    let mut inbox = Inbox::new(endpoint.join(group).unwrap().unwrap());
    let mut for_one = frame(&endpoint, 8);
    for_one.route.global.as_mut().unwrap().dgid = group.into();
    let mut for_all = for_one.clone();
    for_all.headers.bth.dest_qp = Qpn::MULTICAST;
    let mut outbox = Outbox::new(endpoint, Wait::Yes);
    for frame in [&for_one, &for_all, &for_all] {
        outbox.push_frame(frame, false);
    }
    outbox.flush();

    let taken = take(&mut inbox, 3).0;
    assert!(matches!(taken[0], Err(Event::Malformed { .. })));
    assert_eq!(taken[1..], [Ok(for_all.clone()), Ok(for_all)]);
}
