//! Turns datagrams, which are hostile until checked, into packets.

use std::net::SocketAddr;

use softib_core::route::{Frame, GlobalRoute, Route};
use softib_fabric::network::Event;
use softib_os::udp::{MAX_RECEIVED, Socket};
use softib_wire::packet::{Bth, Headers, Icrc};
use softib_wire::{Mtu, Qpn};

use super::seeds::Seeds;

#[derive(Debug)]
pub struct Packet<'a> {
    pub route: Route,
    pub headers: Headers,
    pub payload: &'a [u8],
}

impl Packet<'_> {
    pub fn to_frame(&self) -> Frame {
        Frame { route: self.route, headers: self.headers, payload: self.payload.to_vec() }
    }
}

#[derive(Debug)]
pub struct Inbox {
    pub socket: Socket,
    buffer: Box<[u8]>,
    seeds: Seeds,
}

impl Inbox {
    pub fn new(socket: Socket) -> Self {
        Self { socket, buffer: vec![0; MAX_RECEIVED].into(), seeds: Seeds::default() }
    }

    /// Takes one batch of datagrams from one sender, if any has come. Each is a packet, or the reason why not.
    pub fn receive(&mut self) -> Option<impl Iterator<Item = Result<Packet<'_>, Event>>> {
        let received = self.socket.receive(&mut self.buffer)?;
        let (from, to) = (received.from, self.socket.address());
        let global = GlobalRoute {
            is_roce_v1: false,
            sgid: from.ip().into(),
            dgid: to.ip().into(),
            flow_label: 0,
            hop_limit: received.marks.hop_limit,
            traffic_class: received.marks.traffic_class,
        };
        let route = Route { global: Some(global), ..Route::default() };
        let (seeds, mut last_id) = (&mut self.seeds, None);
        Some(received.datagrams(&self.buffer).map(move |datagram| {
            let length = datagram.len() as u32;
            let malformed = |reason| Event::Malformed { from, length, reason };
            if datagram.len() < Bth::LEN + Icrc::LEN {
                return Err(malformed("it is shorter than a BTH and an ICRC".to_owned()));
            }
            last_id = Some(
                identify(seeds, from, to, datagram, last_id)
                    .ok_or(Event::BadIcrc { from, length })?,
            );
            let (headers, payload) =
                split(&datagram[..datagram.len() - Icrc::LEN]).map_err(malformed)?;
            if to.ip().is_multicast() && headers.bth.dest_qp != Qpn::MULTICAST {
                return Err(malformed(
                    "it is sent to a group, but names one queue pair".to_owned(),
                ));
            }
            Ok(Packet { route, headers, payload })
        }))
    }
}

/// The IPv4 identification for which the ICRC is right. Within a batch, guessing it is quicker than solving for it.
fn identify(
    seeds: &mut Seeds,
    from: SocketAddr,
    to: SocketAddr,
    datagram: &[u8],
    last_id: Option<u16>,
) -> Option<u16> {
    let found = *datagram.last_chunk()?;
    let fits = |&id: &u16| seeds.icrc(from, to, id, datagram) == Some(found);
    last_id
        .map(|id| id.wrapping_add(1))
        .filter(fits)
        .or_else(|| Icrc::check_udp(from, to, datagram))
}

fn split(bytes: &[u8]) -> Result<(Headers, &[u8]), String> {
    let (headers, header_length) = Headers::parse(bytes).map_err(|error| error.to_string())?;
    let (padded, Bth { version, pad_count, .. }) = (&bytes[header_length..], headers.bth);
    if version != 0 {
        return Err(format!("its transport version is {version}, not 0"));
    }
    if padded.len() > Mtu::B4096.bytes() as usize {
        return Err(format!("its payload of {} bytes is beyond any MTU", padded.len()));
    }
    match padded.len().checked_sub(pad_count.into()) {
        Some(length) if padded.len() % 4 == 0 => Ok((headers, &padded[..length])),
        _ => {
            Err(format!("{} bytes, {pad_count} of them padding, are not whole words", padded.len()))
        }
    }
}
