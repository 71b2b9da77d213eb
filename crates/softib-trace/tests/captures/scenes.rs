//! Traffic that no recording has, written by our own writer.

use std::time::Duration;

use pcap_file::pcapng::{Block, PcapNgReader};
use serde_json::json;
use softib_core::route::{Frame, GlobalRoute, Route};
use softib_core::time::Instant;
use softib_fabric::fabric::Excerpt;
use softib_trace::capture::Writer;
use softib_wire::cm::{CommId, Datagram, Message, Rep, Req, Rtu};
use softib_wire::packet::{
    Aeth, Bth, Headers, NakCode, Opcode, Operation, Reth, Service, Syndrome,
};
use softib_wire::{Gid, Lid, Mtu, Psn, QKey, Qpn};

use crate::{explained, findings, json_lines, report};

const ERF_LEN: usize = 16;

/// A port's LID, and one of its queue pairs.
type End = (u16, u32);
const A: End = (1, 0x11);
const B: End = (2, 0x22);

fn frame(from: End, to: End, headers: Headers, payload: Vec<u8>) -> Frame {
    Frame {
        route: Route { slid: Lid(from.0), dlid: Lid(to.0), ..Route::default() },
        headers,
        payload,
    }
}

fn rc(from: End, to: End, operation: Operation, psn: u32, syndrome: Syndrome) -> Frame {
    let bth = Bth::new(Opcode::new(Service::Rc, operation), Qpn::new(to.1), Psn::new(psn));
    let reth = Some(Reth { length: 3000, ..Reth::default() });
    frame(
        from,
        to,
        Headers { aeth: Some(Aeth { syndrome, msn: 0 }), reth, ..Headers::new(bth) },
        Vec::new(),
    )
}

fn send(from: End, to: End, psn: u32) -> Frame {
    Frame { payload: b"hello".into(), ..rc(from, to, Operation::SendOnly, psn, Syndrome::ACK) }
}

fn answer(from: End, to: End, psn: u32, syndrome: Syndrome) -> Frame {
    rc(from, to, Operation::Acknowledge, psn, syndrome)
}

fn ack(from: End, to: End, psn: u32) -> Frame {
    answer(from, to, psn, Syndrome::ACK)
}

fn cm(from: End, to: End, message: impl Into<Message>) -> Frame {
    let headers = Headers::datagram(Qpn::GSI, QKey::GSI, Qpn::GSI);
    frame(from, to, headers, Datagram::new(1, message).to_bytes().unwrap().into())
}

fn req(from: End, to: End) -> Frame {
    let req = Req {
        local_comm_id: CommId(from.1),
        local_qpn: Qpn::new(from.1),
        path_mtu: 3,
        ..Req::default()
    };
    cm(from, to, req)
}

fn rep(from: End, to: End) -> Frame {
    let (local_comm_id, remote_comm_id) = (CommId(from.1), CommId(to.1));
    cm(
        from,
        to,
        Rep {
            local_comm_id,
            remote_comm_id,
            local_qpn: Qpn::new(from.1),
            rnr_retry_count: 1,
            ..Rep::default()
        },
    )
}

fn written(snap_len: Option<u32>, write: impl FnOnce(&mut Writer<&mut Vec<u8>>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, Duration::from_secs(1_800_000_000), snap_len).unwrap();
    write(&mut writer);
    writer.flush().unwrap();
    bytes
}

/// The frames, a millisecond apart.
fn capture(frames: impl IntoIterator<Item = Frame>) -> Vec<u8> {
    written(None, |writer| {
        for (frame, index) in frames.into_iter().zip(0..) {
            writer.frame(Instant(index * 1_000_000), &frame, false).unwrap();
        }
    })
}

fn found(frames: impl IntoIterator<Item = Frame>) -> Vec<String> {
    findings(&explained(&capture(frames)))
}

#[test]
fn a_route_without_lids_is_written_as_roce() {
    let over = |from: &str, to: &str, lids| {
        let [sgid, dgid] = [from, to].map(|ip| Gid::from(ip.parse::<std::net::IpAddr>().unwrap()));
        let mut frame = if lids { send(A, B, 0) } else { send((0, 1), (0, 2), 0) };
        frame.route.global = Some(GlobalRoute { sgid, dgid, ..GlobalRoute::default() });
        frame
    };
    let frames = [
        send(A, B, 0),
        over("fe80::1", "fe80::2", true),
        over("10.0.0.1", "10.0.0.2", false),
        over("fd00::1", "fd00::2", false),
    ];
    let lines = json_lines(&capture(frames));
    let seen: Vec<_> = lines
        .iter()
        .map(|line| json!([line["framing"], line["source"], line["icrc"], line["length"]]))
        .collect();
    let expected = [
        ("infiniband", "LID 1"),
        ("infiniband", "LID 1"),
        ("rocev2", "10.0.0.1"),
        ("rocev2", "fd00::1"),
    ];
    assert_eq!(seen, expected.map(|(framing, source)| json!([framing, source, "ok", 5])));
}

#[test]
fn comments_go_to_the_nearest_packet_or_a_frame_of_their_own() {
    let bytes = written(None, |writer| {
        writer.frame(Instant(0), &send(A, B, 0), true).unwrap();
        writer.comment(Instant(1), "after".into()).unwrap();
        writer.flush().unwrap();
        writer.comment(Instant(2), "before".into()).unwrap();
        writer.frame(Instant(3), &send(A, B, 0), false).unwrap();
        writer.flush().unwrap();
        writer.comment(Instant(4), "alone".into()).unwrap();
    });
    let report = explained(&bytes);
    let comment = |frame, text| json!({ "frame": frame, "count": 1, "text": text });
    assert_eq!(
        report["comments"],
        json!([comment(1, "after"), comment(2, "before"), comment(3, "alone")])
    );
    assert_eq!(findings(&report), ["bad_icrc [1]"]);
}

#[test]
fn a_snap_length_keeps_the_true_length() {
    let bytes =
        written(Some(22), |writer| writer.frame(Instant(0), &send(A, B, 0), false).unwrap());
    let line = &json_lines(&bytes)[0];
    assert_eq!(json!([line["length"], line["icrc"], line["error"]]), json!([5, "unknown", null]));
}

#[test]
fn an_excerpt_of_a_run_gives_the_start_of_each_whole_packet() {
    let Frame { route, headers, .. } = send(A, B, 7);
    let payload: Vec<u8> = (0..1369).map(|index| (index % 251) as u8).collect();
    let packets = |snap_length: u32| {
        let starts = payload.chunks(256).flat_map(|it| it.iter().take(snap_length as usize));
        let (run, bytes) = (Some(Mtu::B256), starts.copied().collect());
        let excerpt = Excerpt { route, headers, length: 1369, run, snap_length, bytes };
        let file =
            written(Some(snap_length), |it| it.excerpt(Instant(0), &excerpt, false).unwrap());
        let (mut reader, mut packets) = (PcapNgReader::new(&file[..]).unwrap(), Vec::new());
        while let Some(block) = reader.next_block() {
            if let (Block::EnhancedPacket(packet), _) = block.unwrap() {
                packets.push((packet.original_len, packet.data[ERF_LEN..].to_vec()));
            }
        }
        (packets, json_lines(&file))
    };
    let (whole, lines) = packets(1000);
    let seen =
        lines.iter().map(|line| json!([line["opcode"], line["psn"], line["length"], line["icrc"]]));
    let middles = (8..12).map(|psn| json!([1, psn, 256, "ok"]));
    let expected =
        [json!([0, 7, 256, "ok"])].into_iter().chain(middles).chain([json!([2, 12, 89, "ok"])]);
    assert_eq!(Vec::from_iter(seen), Vec::from_iter(expected));
    for snap_length in [1, 18, 21, 88, 89, 114, 255, 280] {
        let cut = |(length, bytes): &(u32, Vec<u8>)| {
            (*length, bytes.iter().copied().take(snap_length).collect())
        };
        assert_eq!(packets(snap_length as u32).0, Vec::from_iter(whole.iter().map(cut)));
    }
}

#[test]
fn without_the_cm_the_two_directions_are_paired_by_psn() {
    let (c, d) = ((1, 0x33), (2, 0x44));
    // The capture starts with the answer to a request that it lacks.
    let frames = [
        ack(B, A, 99),
        send(A, B, 100),
        send(c, d, 500),
        send(d, c, 7),
        ack(d, c, 500),
        ack(B, A, 100),
        ack(c, d, 7),
    ];
    let report = explained(&capture(frames));
    let connections = report["connections"].as_array().unwrap().iter();
    let ends: Vec<_> = connections
        .map(|c| {
            json!([
                c["active"]["qp"],
                c["passive"]["qp"],
                c["active"]["packets"],
                c["passive"]["packets"]
            ])
        })
        .collect();
    assert_eq!(ends, [json!([0x11, 0x22, 1, 2]), json!([0x33, 0x44, 2, 2])]);
    assert_eq!(findings(&report), [""; 0]);
}

#[test]
fn a_resend_is_a_warning_if_it_is_answered_and_a_failure_if_not() {
    let twice = || [send(A, B, 0xffffff), send(A, B, 0), send(A, B, 0xffffff), send(A, B, 0)];
    assert_eq!(found(twice().into_iter().chain([ack(B, A, 0)])), ["retransmission [1,3]"]);
    assert_eq!(found(twice().into_iter().chain(twice())), ["no_response [1,3,5,7]"]);
}

#[test]
fn reordering_a_gap_and_a_new_life_of_a_queue_pair_are_no_findings() {
    assert_eq!(found([1, 3, 2, 6, 0x90_0000, 0x90_0001].map(|psn| send(A, B, psn))), [""; 0]);
}

#[test]
fn a_packet_lost_before_the_capture_point_shows_in_its_nak() {
    let nak = answer(B, A, 2, Syndrome::Nak(NakCode::PSN_SEQUENCE_ERROR));
    let frames = [send(A, B, 1), send(A, B, 3), nak, send(A, B, 2), send(A, B, 3), ack(B, A, 3)];
    assert_eq!(found(frames), ["sequence_nak [3,4]"]);
}

#[test]
fn a_read_is_seen_to_resume_even_if_the_mtu_is_unknown() {
    let read = |psn| rc(A, B, Operation::ReadRequest, psn, Syndrome::ACK);
    let data = |operation, psn| rc(B, A, operation, psn, Syndrome::ACK);
    let frames = [
        read(0),
        data(Operation::ReadResponseFirst, 0),
        data(Operation::ReadResponseLast, 2),
        read(1),
    ];
    assert_eq!(found(frames), ["read_retry [4]"]);
}

#[test]
fn a_new_request_with_a_used_psn_is_no_retransmission() {
    let read = |psn| rc(A, B, Operation::ReadRequest, psn, Syndrome::ACK);
    let data = |psn| rc(B, A, Operation::ReadResponseMiddle, psn, Syndrome::ACK);
    let write = |address| {
        let mut frame = rc(A, B, Operation::WriteOnly, 0, Syndrome::ACK);
        frame.headers.reth = Some(Reth { address, ..Reth::default() });
        frame
    };
    let saying = |text: &str| Frame { payload: text.into(), ..send(A, B, 0) };
    for (frames, finding) in [
        (
            vec![read(0), data(0), data(1), data(2), send(A, B, 1), send(A, B, 2)],
            "psn_reused [3,5]",
        ),
        (vec![read(0), send(A, B, 1), data(0), data(1)], "psn_reused [2,4]"),
        (vec![req(A, B), rep(B, A), read(0), send(A, B, 2)], "psn_reused [3,4]"),
        (vec![write(8), ack(B, A, 0), write(16)], "psn_reused [1,3]"),
        (vec![saying("hello"), saying("hi")], "psn_reused [1,2]"),
        (vec![write(8), write(8)], "retransmission [1,2]"),
    ] {
        assert_eq!(found(frames), [finding]);
    }
    let changed = report(&capture([saying("hello"), ack(B, A, 0), saying("world")])).to_string();
    assert!(changed.contains("changed its buffer, or this is a new request"), "{changed}");
}

#[test]
fn advice_on_infiniband_is_not_about_ethernet() {
    let nak = answer(B, A, 0, Syndrome::Nak(NakCode::PSN_SEQUENCE_ERROR));
    let frames = [req(B, A), req(B, A), send(A, B, 0), send(A, B, 0), nak];
    let text = report(&capture(frames)).to_string();
    assert!(text.contains("3 findings") && text.contains("ibqueryerrors"), "{text}");
    assert!(["flow control", "ECN", "UDP"].iter().all(|word| !text.contains(word)), "{text}");
}

#[test]
fn a_responder_that_expects_a_distant_psn_was_set_up_wrong() {
    let nak = answer(B, A, 0x50_0000, Syndrome::Nak(NakCode::PSN_SEQUENCE_ERROR));
    assert_eq!(found([send(A, B, 0x60_0000), nak]), ["psn_mismatch [2]"]);
}

#[test]
fn more_rnr_naks_than_the_agreed_retries_are_a_failure() {
    let stall = || [send(A, B, 0), answer(B, A, 0, Syndrome::RnrNak { timer: 12 })];
    let connected = || [req(A, B), rep(B, A)].into_iter();
    assert_eq!(found(connected().chain(stall())), ["rnr_nak [3,4]"]);
    assert_eq!(found(connected().chain(stall()).chain(stall())), ["rnr_retry_exceeded [3,4,5,6]"]);
}

#[test]
fn a_request_that_is_answered_late_is_a_retry() {
    let report = explained(&capture([req(A, B), req(A, B), rep(B, A), send(A, B, 0)]));
    assert_eq!(findings(&report), ["cm_retry [1,2]"]);
    assert_eq!(report["connections"][0]["state"], "established");
}

#[test]
fn crossed_requests_make_one_connection() {
    let rtu = Rtu { local_comm_id: CommId(A.1), remote_comm_id: CommId(B.1), ..Rtu::default() };
    let report = explained(&capture([req(A, B), req(B, A), rep(B, A), cm(A, B, rtu)]));
    assert_eq!(report["connections"].as_array().unwrap().len(), 1);
    assert_eq!(report["connections"][0]["state"], "established");
}

#[test]
fn a_long_connection_is_drawn_by_its_start_its_trouble_and_its_end() {
    let exchanges =
        |psns: std::ops::Range<u32>| psns.flat_map(|psn| [send(A, B, psn), ack(B, A, psn)]);
    let page =
        report(&capture(exchanges(0..1000).chain(exchanges(999..2000)))).html("long").to_string();
    assert_eq!(page.matches("class='arrow").count(), 20 + 4 + 1 + 4 + 4);
    assert!(page.contains("1,976 packets not shown") && page.contains("PSN 0x3e7 (again)"));
}
