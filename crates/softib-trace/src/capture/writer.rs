//! Writes a fabric's packets as pcapng, with its events as comments.

use std::fmt;
use std::io::{self, Write};
use std::net::IpAddr;
use std::time::Duration;

use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};
use pcap_file::pcapng::blocks::opt_common::CommonOption;
use softib_core::device::LinkLayer;
use softib_core::route::{Frame, Route};
use softib_core::time::Instant;
use softib_fabric::fabric::Excerpt;
use softib_wire::packet::Position::Middle;
use softib_wire::packet::{
    EtherType, Ethernet, Grh, Headers, Icrc, Link, Lrh, Network, Operation, Packet, Udp,
};
use softib_wire::{Gid, Lid, Qpn};
use zerocopy::IntoBytes;

use super::erf;

/// Output is handed on in pieces of about this size, each ending with a whole block.
const BATCH_LEN: usize = 64 << 10;
/// What precedes the data in an Enhanced Packet Block.
const BLOCK_HEADER_LEN: usize = 28;
const MAX_COMMENT_LEN: usize = 2000;
const MAX_COMMENTS: usize = 32;
/// Of a frame that only carries comments: IEEE's number for local experiments.
const NOTE_TYPE: EtherType = EtherType(0x88b5);

/// A pcapng file being written.
///
/// The file only ever gets whole blocks, so it is readable whenever the writer is killed.
pub struct Writer<W: Write> {
    output: W,
    blocks: PcapNgWriter<Vec<u8>>,
    snap_len: usize,
    epoch: Duration,
    /// The latest packet, held back for the comments that follow it.
    held: Option<EnhancedPacketBlock<'static>>,
    /// The buffer of the packet before it.
    spare: Vec<u8>,
    /// Comments for the packet that is held, or else for the next one.
    comments: Vec<String>,
    comment_time: Instant,
}

impl<W: Write> Writer<W> {
    /// Starts a file. `epoch` is the time since 1970 at which the fabric's clock read zero.
    pub fn new(output: W, epoch: Duration, snap_len: Option<u32>) -> io::Result<Self> {
        let mut writer = Self {
            output,
            blocks: PcapNgWriter::new(Vec::new()).map_err(io::Error::other)?,
            snap_len: snap_len.map_or(usize::MAX, |len| len as usize),
            epoch,
            held: None,
            spare: Vec::new(),
            comments: Vec::new(),
            comment_time: Instant::default(),
        };
        writer.flush()?;
        Ok(writer)
    }

    /// Adds a packet, with a wrong ICRC if `corrupt`.
    pub fn frame(&mut self, time: Instant, frame: &Frame, corrupt: bool) -> io::Result<()> {
        let start = &frame.payload[..frame.payload.len().min(self.snap_len)];
        self.packet(
            time,
            &packet_of(&frame.route, frame.headers, start),
            frame.payload.len(),
            corrupt,
        )
        .map(drop)
    }

    /// Adds each packet of an excerpt that was taken with this file's snap length.
    pub fn excerpt(&mut self, time: Instant, excerpt: &Excerpt, corrupt: bool) -> io::Result<()> {
        let mut packet = packet_of(&excerpt.route, excerpt.headers, &[]);
        let (mut next, last) = (0, excerpt.count() - 1);
        while next <= last
            && let Some((headers, start, payload_len)) = excerpt.packet(next)
        {
            (packet.headers, packet.payload) = (headers, start);
            let cut = self.packet(time, &packet, payload_len as usize, corrupt)?;
            next += 1;
            let is_middle = headers.bth.opcode.operation().map(Operation::position) == Some(Middle);
            if let Some(payload_at) = cut.filter(|_| is_middle && self.comments.is_empty()) {
                let starts = (next..last).map_while(|index| excerpt.start(index));
                self.repeat_held(&headers, payload_at, starts)?;
                next = next.max(last);
            }
        }
        Ok(())
    }

    /// Follows the held packet, which is cut short, with its like: they differ only in their PSNs and payloads.
    ///
    /// Most packets of a long message are such, and copying a block is several times quicker than making one.
    fn repeat_held<'a>(
        &mut self,
        headers: &Headers,
        payload_at: usize,
        starts: impl Iterator<Item = &'a [u8]>,
    ) -> io::Result<()> {
        let mut starts = starts.peekable();
        if starts.peek().is_none() {
            return Ok(());
        }
        let begin = self.blocks.get_ref().len();
        self.write_held()?;
        let (output, captured_len) = (self.blocks.get_mut(), self.spare.len());
        let (block, bth_at) = (begin..output.len(), payload_at - headers.wire_len());
        let mut bth = headers.bth;
        for start in starts {
            let data_at = output.len() + BLOCK_HEADER_LEN;
            output.extend_from_within(block.clone());
            let data = &mut output[data_at..][..captured_len];
            bth.psn = bth.psn.plus(1);
            overwrite(data, bth_at, &bth.to_bytes());
            overwrite(data, payload_at, start);
        }
        Ok(())
    }

    /// The packet holds as much of its `payload_len` bytes as the snap length can show.
    ///
    /// If that is not all, it says where in the captured data the payload begins.
    fn packet(
        &mut self,
        time: Instant,
        packet: &Packet<'_>,
        payload_len: usize,
        corrupt: bool,
    ) -> io::Result<Option<usize>> {
        if self.held.is_some() {
            self.release()?;
        }
        let is_native = matches!(packet.link, Link::InfiniBand(_));
        let (link_type, front) =
            if is_native { (DataLink::ERF, erf::Header::LEN) } else { (DataLink::ETHERNET, 0) };
        let mut data = std::mem::take(&mut self.spare);
        data.resize(front + packet.wire_len(), 0);
        let start = packet.payload;
        let (len, cut) = if start.len() == payload_len {
            let len = packet.emit(&mut data[front..]).map_err(io::Error::other)?;
            // This byte is in the ICRC whether or not a VCRC follows it.
            data[front + len - Icrc::LEN] ^= u8::from(corrupt);
            (len, None)
        } else {
            let whole = u16::try_from(payload_len).map_err(io::Error::other)?;
            let at = packet.emit_headers(whole, &mut data[front..]).map_err(io::Error::other)?;
            data[front + at..][..start.len()].copy_from_slice(start);
            let missing = payload_len.next_multiple_of(4) - start.len().next_multiple_of(4);
            (packet.wire_len() + missing, Some(front + at))
        };
        let (timestamp, captured_len) = (self.timestamp(time), len.min(self.snap_len));
        if is_native {
            data[..front]
                .copy_from_slice(erf::Header::infiniband(timestamp, captured_len, len).as_bytes());
        }
        data.truncate(front + captured_len);
        self.hold(link_type, timestamp, data, front + len).map(|()| cut)
    }

    /// Adds a comment to the packet before it, or if that has been flushed, to the one after it.
    ///
    /// With neither by the next flush, the comment gets a frame of its own.
    pub fn comment(&mut self, time: Instant, mut text: String) -> io::Result<()> {
        if self.comments.len() == MAX_COMMENTS {
            self.release()?;
        }
        text.truncate(text.floor_char_boundary(MAX_COMMENT_LEN));
        self.comments.push(text);
        self.comment_time = time;
        Ok(())
    }

    /// Describes the first interface at once: tcpdump opens no file without one.
    pub fn declare(&mut self, link: LinkLayer) -> io::Result<()> {
        self.interface(if link == LinkLayer::Roce { DataLink::ETHERNET } else { DataLink::ERF })?;
        self.flush()
    }

    /// Writes out everything so far. Call it before going idle, and at the end.
    pub fn flush(&mut self) -> io::Result<()> {
        self.release()?;
        self.hand_on()?;
        self.output.flush()
    }

    fn timestamp(&self, time: Instant) -> Duration {
        self.epoch + Duration::from_nanos(time.0)
    }

    fn interface(&mut self, link_type: DataLink) -> io::Result<u32> {
        let interfaces = self.blocks.interfaces();
        let known = interfaces.iter().position(|interface| interface.linktype == link_type);
        let interface_id = known.unwrap_or(interfaces.len()) as u32;
        if known.is_none() {
            let mut interface = InterfaceDescriptionBlock::new(link_type, 0);
            interface.options = vec![
                InterfaceDescriptionOption::IfName("softib".into()),
                InterfaceDescriptionOption::IfTsResol(InterfaceTsResolution::NANO),
            ];
            self.blocks.write_pcapng_block(interface).map_err(io::Error::other)?;
        }
        Ok(interface_id)
    }

    fn hold(
        &mut self,
        link_type: DataLink,
        timestamp: Duration,
        data: Vec<u8>,
        len: usize,
    ) -> io::Result<()> {
        let interface_id = self.interface(link_type)?;
        let (original_len, data, options) = (len as u32, data.into(), Vec::new());
        self.held =
            Some(EnhancedPacketBlock { interface_id, timestamp, original_len, data, options });
        Ok(())
    }

    /// It has the file's first link type, since tcpdump reads only one.
    fn hold_note(&mut self) -> io::Result<()> {
        let header = Ethernet { ether_type: NOTE_TYPE, ..Ethernet::default() }.to_bytes();
        let mut note = [&header[..], b"softib event"].concat();
        let timestamp = self.timestamp(self.comment_time);
        let link_type =
            self.blocks.interfaces().first().map_or(DataLink::ETHERNET, |it| it.linktype);
        if link_type == DataLink::ERF {
            note = erf::wrap_ethernet(timestamp, &note);
        }
        let len = note.len();
        self.hold(link_type, timestamp, note, len)
    }

    fn release(&mut self) -> io::Result<()> {
        if self.held.is_none() && !self.comments.is_empty() {
            self.hold_note()?;
        }
        self.write_held()?;
        if self.blocks.get_ref().len() >= BATCH_LEN { self.hand_on() } else { Ok(()) }
    }

    /// Leaves its data in `spare`.
    fn write_held(&mut self) -> io::Result<()> {
        let Some(mut block) = self.held.take() else { return Ok(()) };
        let comments = self.comments.drain(..).map(|text| CommonOption::Comment(text.into()));
        block.options.extend(comments.map(EnhancedPacketOption::Common));
        self.spare = std::mem::take(&mut block.data).into_owned();
        let block = EnhancedPacketBlock { data: self.spare[..].into(), ..block };
        self.blocks.write_pcapng_block(block).map(drop).map_err(io::Error::other)
    }

    fn hand_on(&mut self) -> io::Result<()> {
        let result = self.output.write_all(self.blocks.get_ref());
        self.blocks.get_mut().clear();
        result
    }
}

/// As much of `bytes` as `data` reaches.
fn overwrite(data: &mut [u8], at: usize, bytes: &[u8]) {
    let room = data.get_mut(at..).unwrap_or_default();
    let len = room.len().min(bytes.len());
    room[..len].copy_from_slice(&bytes[..len]);
}

fn packet_of<'a>(route: &Route, headers: Headers, payload: &'a [u8]) -> Packet<'a> {
    let grh = route.global.map(|global| Grh {
        traffic_class: global.traffic_class,
        flow_label: global.flow_label,
        hop_limit: global.hop_limit,
        ..Grh::new(global.sgid, global.dgid)
    });
    let (link, network) = match grh {
        Some(grh) if (route.slid, route.dlid) == (Lid(0), Lid(0)) => {
            let (source, destination) = (mac_address(grh.sgid), mac_address(grh.dgid));
            let ethernet = Ethernet { source, destination, ..Ethernet::default() };
            let network = match route.global.is_some_and(|global| global.is_roce_v1) {
                true => Network::Grh(grh),
                false => Network::roce_v2(grh, Udp::port_of_flow(grh.flow_label)),
            };
            (Link::Ethernet(ethernet, [None; 2]), network)
        }
        _ => {
            let is_management = headers.bth.dest_qp == Qpn::SMI;
            let lrh = Lrh {
                virtual_lane: if is_management { Lrh::MANAGEMENT_LANE } else { 0 },
                service_level: route.service_level,
                dlid: route.dlid,
                slid: route.slid,
                ..Lrh::default()
            };
            (Link::InfiniBand(lrh), grh.map_or(Network::None, Network::Grh))
        }
    };
    Packet::new(link, network, headers, payload)
}

/// The fabric has no MAC addresses, so make one up from the IP address.
fn mac_address(gid: Gid) -> [u8; 6] {
    let [.., a, b, c, d] = gid.0;
    match gid.to_ip() {
        IpAddr::V4(ip) if ip.is_multicast() => [0x01, 0x00, 0x5e, b & 0x7f, c, d],
        IpAddr::V6(ip) if ip.is_multicast() => [0x33, 0x33, a, b, c, d],
        _ => [0x02, 0x00, a, b, c, d],
    }
}

impl<W: Write> fmt::Debug for Writer<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("snap_len", &self.snap_len).finish_non_exhaustive()
    }
}
