//! What we make of Linux's own traffic.

use serde_json::json;
use softib_trace::decode::{Structure, Style};

use crate::{explained, findings, json_lines, listing, recording, report};

#[test]
fn healthy_recordings_have_no_findings() {
    for name in
        ["rping-ipv4", "rping-ipv6", "rping-vlan", "udaddy", "rc-multi-packet", "rc-atomic", "uc"]
    {
        assert_eq!(findings(&explained(&recording(name))), [""; 0], "{name}");
    }
}

#[test]
fn each_failure_has_its_cause_and_frames() {
    for (name, finding, words) in [
        ("cm-rej-no-listener", "rejected [1,2]", "nobody listens"),
        ("cm-rej-consumer", "rejected [1,2]", "\"not today\""),
        ("cm-mra", "slow_accept [1,2,3,4]", "wait up to 68.7 s"),
        (
            "cm-req-silent-peer",
            "cm_unanswered [1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16]",
            "16 times",
        ),
        ("rc-rnr-nak", "rnr_nak [4,5,6,7,8,9,10]", "3 RNR NAKs asking it to wait 655 ms"),
        ("rc-sequence-nak", "sequence_nak [6,8,10]", "Retransmitted: 3 packets"),
        ("rc-read-response-lost", "read_retry [7,10]", "retried a READ from 192.0.2.2"),
        ("rc-access-nak", "remote_access_nak [4,5]", "RC WRITE Only of frame 4"),
    ] {
        let capture = recording(name);
        assert_eq!(findings(&explained(&capture)), [finding], "{name}");
        let text = report(&capture).to_string();
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn a_connection_has_its_ends_and_what_they_agreed() {
    let capture = recording("rping-ipv4");
    let (report, packets) = (explained(&capture), json_lines(&capture));
    let [connection] = &report["connections"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(connection["state"], "disconnected");
    assert_eq!(connection["active"]["address"], "192.0.2.3");
    assert_eq!(connection["passive"]["port"], 7174);
    assert_eq!(connection["passive"]["qp"], packets[3]["dest_qp"]);
    assert_eq!(connection["agreed"]["mtu"], 1024);
    assert_eq!(connection["agreed"]["first_psn"], json!([packets[3]["psn"], packets[5]["psn"]]));
    assert_eq!(connection["setup_time"], packets[2]["time"]);
}

#[test]
fn a_request_shows_every_field() {
    let (text, _) = listing(&recording("rping-ipv4"), Style { verbose: true, json: false });
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for field in ["CM REQ to port 7174", "flow_label 0xc2087", "destination_port 7174", "icrc ok"] {
        assert!(text.contains(field), "{field}");
    }
}

#[test]
fn a_pasted_packet_is_recognised_from_any_first_header() {
    // The file's header and the record's come first. The packet has 14 + 20 + 8 + 20 bytes of headers.
    let packet = &recording("rping-ipv4")[40..][..322];
    for bytes in [packet, &packet[14..]] {
        let fields = serde_json::to_value(Structure::Packet.decode(bytes).unwrap()).unwrap();
        assert_eq!(
            (&fields["CRC"]["icrc"], &fields["MAD"]["attribute"]),
            (&json!("ok"), &json!(0x10))
        );
    }
    let mailbox = [&packet[62..318], &[0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 3], &[0; 244]].concat();
    let fields = serde_json::to_value(Structure::MadIfc.decode(&mailbox).unwrap()).unwrap();
    assert_eq!(fields["RDMA-CM"]["destination"], "192.0.2.2");
    assert_eq!(
        [&fields["Source, iPXE's layout"]["rqpn"], &fields["Source, mthca's layout"]["rqpn"]],
        [2, 3]
    );
    let error = Structure::Mad.decode(packet).err().unwrap();
    assert_eq!(error.to_string(), "a MAD has 256 bytes, but 322 were given");
}
