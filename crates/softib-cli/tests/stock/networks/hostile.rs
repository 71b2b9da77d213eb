//! Bad datagrams, sent over loopback to a fabric that the test has started.

use std::fs;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::Duration;

use softib_wire::cm::{CommId, Datagram, IpHeader, Path, PortSpace, Req};
use softib_wire::packet::{Bth, Headers, Icrc, Opcode, Operation, Service, Udp};
use softib_wire::{Guid, Lid, PKey, Psn, QKey, Qpn};

use super::{LoopbackHost, failures, loopback_address};
use crate::harness::{Port, Process, eventually};
use crate::programs::Pinging;

/// A third party on a loopback address of its own.
struct Stranger {
    socket: UdpSocket,
    target: SocketAddr,
    _claim: Port,
}

impl Stranger {
    fn to(host: &LoopbackHost) -> Self {
        let (address, claim) = loopback_address();
        let socket = UdpSocket::bind((address, Udp::ROCE_PORT)).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let target = SocketAddr::new(host.address.parse().unwrap(), Udp::ROCE_PORT);
        Self { socket, target, _claim: claim }
    }

    fn ip(&self) -> IpAddr {
        self.socket.local_addr().unwrap().ip()
    }

    fn packet(&self, headers: &Headers, payload: &[u8]) -> Vec<u8> {
        let mut bytes = vec![0; headers.wire_len()];
        headers.emit(&mut bytes).unwrap();
        bytes.extend(payload);
        let from = self.socket.local_addr().unwrap();
        let mut icrc = Icrc::for_udp(from, self.target, 0, bytes.len() + Icrc::LEN).unwrap();
        icrc.update(&bytes);
        bytes.extend(icrc.finish());
        bytes
    }

    fn send(&self, datagram: &[u8]) {
        self.socket.send_to(datagram, self.target).unwrap();
    }

    /// A REQ for rdma_cm's `port`, unlike any with another `number`.
    fn request(&self, number: u32, port: u16) -> Vec<u8> {
        let header =
            IpHeader { source: SocketAddr::new(self.ip(), 1), destination: self.target.ip() };
        let request = Req {
            local_comm_id: CommId(number + 1),
            local_ca_guid: Guid(1),
            local_qpn: Qpn::new(number + 2),
            service_id: PortSpace::TCP.service_id(port),
            pkey: PKey::DEFAULT,
            path_mtu: 3,
            local_cm_response_timeout: 20,
            remote_cm_response_timeout: 20,
            max_cm_retries: 15,
            primary_path: Path {
                local_lid: Lid::PERMISSIVE,
                remote_lid: Lid::PERMISSIVE,
                local_gid: self.ip().into(),
                remote_gid: self.target.ip().into(),
                hop_limit: 64,
                ..Path::default()
            },
            private_data: softib_wire::cm::Area::new(&header.to_bytes().unwrap()).unwrap(),
            ..Req::default()
        };
        let mad = Datagram::new(number.into(), request).to_bytes().unwrap();
        self.packet(&Headers::datagram(Qpn::GSI, QKey::GSI, Qpn::GSI), &mad)
    }
}

fn resident_kib(process: &Process) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

#[test]
fn bad_datagrams_are_dropped_and_counted() {
    let (server, client) = (LoopbackHost::new(""), LoopbackHost::new(""));
    let traffic = Pinging::between(&server.shell, &client.shell, &server.address);
    let stranger = Stranger::to(&server);
    let qpn =
        server.shell.status()["nodes"][0]["queue_pairs"][0]["number"].as_u64().unwrap() as u32;
    let send_to = |qpn| {
        let bth =
            Bth::new(Opcode::new(Service::Rc, Operation::SendOnly), Qpn::new(qpn), Psn::new(0));
        stranger.packet(&Headers::new(bth), b"intruder")
    };
    let mut corrupt = send_to(qpn);
    corrupt[Bth::LEN] ^= 1;

    for (datagram, kind) in [
        (b"short".to_vec(), "udp_malformed"),
        (corrupt, "udp_bad_icrc"),
        (send_to(0xab_cdef), "no_qp_owner"),
        (send_to(qpn), "packet_dropped"),
    ] {
        (0..3).for_each(|_| stranger.send(&datagram));
        let is_counted = eventually(Duration::from_secs(30), || failures(&server.shell, kind) == 3);
        assert!(is_counted, "{kind}: {}", server.shell.status()["failures"]);
    }
    traffic.assert_goes_on();
}

#[test]
fn a_flood_of_requests_takes_bounded_memory_and_spares_established_connections() {
    let (server, client) = (LoopbackHost::new(""), LoopbackHost::new(""));
    let traffic = Pinging::between(&server.shell, &client.shell, &server.address);
    let (open, closed) = (Port::claim(), Port::claim());
    let listener = server.shell.serve_on(&open, "ucmatose -p $PORT");
    listener.signal(rustix::process::Signal::STOP);
    let stranger = Stranger::to(&server);

    // Each burst ends with a REQ that is rejected. Waiting for that keeps the socket from dropping the flood.
    let flood = |bursts: std::ops::Range<u32>| {
        for burst in bursts {
            (0..49).for_each(|index| {
                stranger.send(&stranger.request(burst * 50 + index, open.number))
            });
            let last = burst * 50 + 49;
            stranger.send(&stranger.request(last, closed.number));
            let mut answer = [0; 300];
            let is_last = |answer: &[u8]| {
                Datagram::parse(&answer[20..276]).unwrap().header.transaction_id == u64::from(last)
            };
            while stranger.socket.recv(&mut answer).map(|_| !is_last(&answer)).unwrap() {}
        }
        resident_kib(server.shell.fabric())
    };
    let (early, late) = (flood(0..400), flood(400..2000));

    assert!(late < early + 2048, "80,000 more REQs took the fabric from {early} to {late} KiB");
    let connections = server.shell.status()["nodes"][0]["connections"].as_array().unwrap().len();
    assert!(connections > 1, "the flood never reached the listener");
    traffic.assert_goes_on();
}
