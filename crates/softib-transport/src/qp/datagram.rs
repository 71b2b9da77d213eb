//! Unreliable datagrams (IBTA 9.8.3).

use softib_core::device::LinkLayer;
use softib_core::route::{GlobalRoute, Route};
use softib_wire::Psn;
use softib_wire::packet::{Deth, Grh, Headers, Network, Operation, Udp};

use super::context::QpContext;
use super::execute::Receiving;
use super::segment::Outgoing;
use crate::completion::{Completion, CompletionFlags, CompletionKind, POISON};
use crate::event::{Cause, Discard, Violation};
use crate::io::{Arrival, Destination, MemoryAccess, PacketOutput, Room, Span};
use crate::memory::grant::Accessor;
use crate::path::path_bits_mask;
use crate::queues::send::{SendWqe, WqeData};
use crate::resources::Resources;
use crate::scheduler::Turn;
use crate::work::{SendFlags, Target, Work};

/// Every receive begins with room for a GRH, whether or not one came.
const GRH_AREA: usize = 40;
/// A Q_Key with this bit in a send request stands for the queue pair's own.
const CONTROLLED_QKEY: u32 = 1 << 31;
const ICRC_LEN: usize = 4;

/// `More` means that the datagram has left.
#[inline]
pub(crate) fn send_datagram(
    context: &QpContext,
    wqe: &SendWqe,
    data: WqeData<'_>,
    psn: Psn,
    resources: &mut Resources,
    output: &mut dyn PacketOutput,
) -> Result<Turn, Cause> {
    let (Target::Datagram { ah: id, qpn, qkey }, Work::Send { immediate }) = (wqe.target, wqe.work)
    else {
        return Err(Cause::ForeignAddressHandle);
    };
    let ah = resources.ahs.held(id);
    if ah.pd != context.pd {
        return Err(Cause::ForeignAddressHandle);
    }
    if ah.path.port != context.path.port {
        return Err(Cause::AddressHandlePort {
            handle: ah.path.port.number,
            qp: context.path.port.number,
        });
    }
    if wqe.length > ah.mtu.bytes() {
        return Err(Cause::DatagramTooLong { length: wqe.length, mtu: ah.mtu });
    }
    let (path, mut hint) = (ah.path, if ah.hint.0 == qpn { ah.hint.1 } else { 0 });
    let to = &mut Destination {
        port: path.port,
        route: &path.route,
        qpn,
        mtu: ah.mtu,
        is_reliable: false,
        hint: &mut hint,
    };
    if output.room(to) == Room::Full {
        return Ok(Turn::Blocked(hint));
    }
    let operation = immediate.map_or(Operation::SendOnly, |_| Operation::SendOnlyWithImmediate);
    let own_qkey = context.attributes.qkey.filter(|_| qkey.0 & CONTROLLED_QKEY != 0);
    let deth = Some(Deth { qkey: own_qkey.unwrap_or(qkey), source_qp: context.qpn });
    let mut headers =
        Headers { deth, immediate, ..Headers::new(context.bth(operation, psn, wqe.length)) };
    headers.bth.dest_qp = qpn;
    headers.bth.solicited = wqe.flags.contains(SendFlags::SOLICITED);
    let outgoing = Outgoing { headers: &headers, data, bytes: (0, wqe.length), run: None };
    outgoing.send(Accessor::local(context.pd, false), to, resources, output)?;
    resources.ahs.held(id).hint = (qpn, hint);
    Ok(Turn::More)
}

/// Why a datagram was not received.
pub(crate) enum Undelivered {
    Dropped(Discard),
    /// The receive was at fault.
    Failed(Violation),
}

#[inline]
pub(crate) fn receive_datagram(
    Receiving { context, receiver, resources }: Receiving<'_>,
    arrival: &Arrival<'_>,
    memory: &mut dyn MemoryAccess,
) -> Result<(), Undelivered> {
    let (headers, route, length) = (arrival.headers, arrival.route, arrival.length);
    let port = resources
        .devices
        .tables(context.device)
        .and_then(|tables| tables.port(arrival.port.number));
    let (Some(deth), Ok(port)) = (headers.deth, port) else {
        return Err(Undelivered::Dropped(Discard::Malformed));
    };
    let expected = context.attributes.qkey.unwrap_or_default();
    if deth.qkey != expected {
        return Err(Undelivered::Dropped(Discard::QKey { sent: deth.qkey, expected }));
    }
    if length > port.active_mtu.bytes() {
        return Err(Undelivered::Dropped(Discard::TooLong { length, mtu: port.active_mtu }));
    }
    let (link_layer, dlid_path_bits) = (port.link_layer, route.dlid.0 as u8 & path_bits_mask(port));
    if !receiver.acquire(context, resources) {
        return Err(Undelivered::Dropped(Discard::NoReceive));
    }
    receiver.check_room(GRH_AREA as u32, length).map_err(Undelivered::Failed)?;
    if route.global.is_some() || resources.is_strict {
        let mut area = [if resources.is_strict { POISON } else { 0 }; GRH_AREA];
        if let Some(global) = &route.global {
            write_network_header(&mut area, global, link_layer, arrival);
        }
        let write =
            |done: u32, to: Span| memory.write(to, &area[done as usize..][..to.length as usize]);
        receiver.fill(&resources.keys, (0, GRH_AREA as u32), write).map_err(Undelivered::Failed)?;
    }
    let place = |done, to| memory.place(done, to);
    receiver
        .fill(&resources.keys, (GRH_AREA as u32, length), place)
        .map_err(Undelivered::Failed)?;
    let mut flags = CompletionFlags::empty();
    flags.set(CompletionFlags::GRH, route.global.is_some());
    flags.set(CompletionFlags::IMMEDIATE, headers.immediate.is_some());
    let completion = Completion {
        kind: CompletionKind::Receive,
        flags,
        length: GRH_AREA as u32 + length,
        immediate: headers.immediate.unwrap_or(0),
        source_qpn: deth.source_qp,
        pkey_index: context.attributes.pkey_index.unwrap_or(0),
        slid: route.slid,
        service_level: reported_level(route, link_layer),
        dlid_path_bits: if route.is_multicast() { 0 } else { dlid_path_bits },
        ..Completion::default()
    };
    receiver.complete(context, resources, completion, headers.bth.solicited);
    Ok(())
}

/// RoCE has no service level on the wire. ConnectX adapters use the field to say which IP header
/// came (IBTA A17.4.5.1 asks for such a flag), and programs have come to rely on that.
fn reported_level(route: &Route, link_layer: LinkLayer) -> u8 {
    const UDP_OVER_IPV6: u8 = 0b1001;
    const UDP_OVER_IPV4: u8 = 0b1010;
    match (link_layer, route.global) {
        (LinkLayer::Roce, Some(global)) if global.is_roce_v1 => 0,
        (LinkLayer::Roce, Some(global)) if global.dgid.to_ip().is_ipv4() => UDP_OVER_IPV4,
        (LinkLayer::Roce, _) => UDP_OVER_IPV6,
        (LinkLayer::InfiniBand, _) => route.service_level,
    }
}

/// Puts the GRH or IP header at the end of `area`. An IPv4 header leaves the first half undefined.
fn write_network_header(
    area: &mut [u8; GRH_AREA],
    &GlobalRoute { sgid, dgid, flow_label, hop_limit, traffic_class, is_roce_v1 }: &GlobalRoute,
    link_layer: LinkLayer,
    arrival: &Arrival<'_>,
) {
    let grh = Grh { flow_label, hop_limit, traffic_class, ..Grh::new(sgid, dgid) };
    let network = match link_layer {
        LinkLayer::Roce if !is_roce_v1 => Network::roce_v2(grh, Udp::port_of_flow(flow_label)),
        _ => Network::Grh(grh),
    };
    let transport =
        arrival.headers.wire_len() + (arrival.length as usize).next_multiple_of(4) + ICRC_LEN;
    let mut put = |header: &[u8]| area[GRH_AREA - header.len()..].copy_from_slice(header);
    match network.fitted(transport) {
        Ok(Network::Grh(grh) | Network::Ipv6(grh, _)) => put(&grh.to_bytes()),
        Ok(Network::Ipv4(ip, _)) => put(&ip.to_bytes()),
        _ => {}
    }
}
