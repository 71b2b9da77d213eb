//! All that programs can tell the fabric: requests, the commands of the rdma_cm and umad files,
//! and packets, which reach the connection manager and the management agents.
#![no_main]

use serde::Deserialize;
use softib_proto::device::{LinkLayer, NodeId};
use softib_proto::fabric::{Fabric, FileId, FileKind, Options, Output, Request};
use softib_proto::route::{Frame, Route};
use softib_proto::time::{Duration, Instant};
use softib_proto::topology::Topology;
use softib_proto::{cm, rdma_cm, umad};
use softib_wire::packet::Headers;
use softib_wire::{Lid, QKey, Qpn, mad};

#[derive(Deserialize)]
enum Step {
    Request(Request),
    RdmaCm(rdma_cm::Request),
    Cm(cm::Request),
    Umad(umad::Request),
    Frame(Frame),
    NetworkFrame(Frame),
    Mad { dlid: u8, start: Vec<u8> },
    Close(u8),
    Wait { doublings: u8 },
    OtherNode,
    Detach,
}

fn mad_frame(slid: Lid, dlid: u8, mut payload: Vec<u8>) -> Frame {
    payload.resize(mad::LEN, 0);
    let qpn = if mad::Class(payload[1]).is_subnet_management() { Qpn::SMI } else { Qpn::GSI };
    let dlid = if dlid == u8::MAX { Lid::PERMISSIVE } else { Lid(dlid.into()) };
    let route = Route { slid, dlid, ..Route::default() };
    Frame { route, headers: Headers::datagram(qpn, QKey::GSI, qpn), payload }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let link =
        if bytes.first() == Some(&u8::MAX) { LinkLayer::Roce } else { LinkLayer::InfiniBand };
    let mut fabric =
        Fabric::new(&Topology::star(&["a", "b"], link).unwrap(), Options::default()).unwrap();
    let mut now = Instant(0);
    let mut programs = [0, 1].map(|node| {
        let client = fabric.attach(NodeId(node), "fuzz".into());
        let port = fabric.subnet().node(NodeId(node)).devices[0].ports[0].clone();
        let files = [0, 1, 2].map(|index| FileId(u64::from(3 * node + index)));
        for (file, kind) in
            files.into_iter().zip([FileKind::RdmaCm, FileKind::Cm, FileKind::Umad(port.id)])
        {
            fabric.handle_request(now, client, Request::Open { file, kind }).unwrap();
        }
        (client, port, files)
    });
    for step in softib_fuzz::steps(bytes) {
        let (client, ref port, [rdma_cm, cm, umad]) = programs[0];
        let mut ask = |request| _ = fabric.handle_request(now, client, request);
        match step {
            Step::Request(request) => ask(request),
            Step::RdmaCm(request) => ask(Request::RdmaCm(rdma_cm, request)),
            Step::Cm(request) => ask(Request::Cm(cm, request)),
            Step::Umad(request) => ask(Request::Umad(umad, request)),
            Step::Frame(frame) => fabric.handle_frame(now, port.id, frame),
            Step::NetworkFrame(frame) => fabric.handle_network_frame(now, frame),
            Step::Mad { dlid, start } => {
                fabric.handle_frame(now, port.id, mad_frame(port.lid, dlid, start))
            }
            Step::Close(file) => fabric.close_file(now, FileId(file.into())),
            Step::Wait { doublings } => {
                now = now + Duration::from_micros(1 << (doublings % 26));
                fabric.handle_timeout(now);
            }
            Step::OtherNode => programs.reverse(),
            Step::Detach => fabric.detach(now, client),
        }
        while let Some(output) = fabric.poll_output() {
            if let Output::Event(record) = output {
                let _ = (record.to_string(), record.event.advice());
            }
        }
    }
});
