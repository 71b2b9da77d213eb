//! Gathers packets into batches that the kernel segments, and gives each its ICRC.

use std::io;
use std::net::IpAddr;

use softib_core::errno::Errno;
use softib_core::route::{Frame, Route};
use softib_fabric::fabric::QPNS_PER_BLOCK;
use softib_fabric::network::Event;
use softib_os::udp::{MAX_BATCH, MAX_SEGMENTS, Marks, Socket};
use softib_wire::packet::{Bth, Headers, Icrc};

use super::Endpoint;
use super::seeds::Seeds;
use crate::channel::Wait;

/// Packets for different processes leave by different source ports, so that receive offload seldom joins them.
const SOURCE_PORTS: usize = 8;

/// What the packets of a batch share. The receiver steers a whole batch to one process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Flow {
    from: IpAddr,
    to: IpAddr,
    marks: Marks,
    block: u32,
    is_corrupt: bool,
}

impl Flow {
    fn of(route: &Route, headers: &Headers) -> Self {
        let global = route.global.unwrap_or_default();
        Self {
            from: global.sgid.to_ip(),
            to: global.dgid.to_ip(),
            marks: Marks { traffic_class: global.traffic_class, hop_limit: global.hop_limit },
            block: headers.bth.dest_qp.get() / QPNS_PER_BLOCK,
            is_corrupt: false,
        }
    }
}

#[derive(Debug)]
pub struct Outbox {
    endpoint: Endpoint,
    wait: Wait,
    sockets: [Option<Socket>; SOURCE_PORTS],
    /// The batch: `filled` bytes of packets, each `segment` long but perhaps the last. Their ICRCs are still to come.
    buffer: Box<[u8]>,
    filled: usize,
    segment: usize,
    flow: Option<Flow>,
    seeds: Seeds,
    /// Why the latest batch to fail was not sent.
    pub failure: Option<Event>,
}

impl Outbox {
    /// With `wait`, a full socket holds the sender up for a moment before it loses packets.
    pub fn new(endpoint: Endpoint, wait: Wait) -> Self {
        let buffer = vec![0; MAX_BATCH].into();
        Self {
            endpoint,
            wait,
            sockets: Default::default(),
            buffer,
            filled: 0,
            segment: 0,
            flow: None,
            seeds: Seeds::default(),
            failure: None,
        }
    }

    /// Adds a packet of at most one MTU, whose payload `fill` writes. If that fails, nothing is added.
    #[inline]
    pub fn push<E>(
        &mut self,
        route: &Route,
        headers: &Headers,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.push_in(Flow::of(route, headers), *headers, length, fill)
    }

    pub fn push_frame(&mut self, frame: &Frame, is_corrupt: bool) {
        let flow = Flow { is_corrupt, ..Flow::of(&frame.route, &frame.headers) };
        let Ok(()) = self.push_in::<std::convert::Infallible>(
            flow,
            frame.headers,
            frame.payload.len(),
            |payload| {
                payload.copy_from_slice(&frame.payload);
                Ok(())
            },
        );
    }

    fn push_in<E>(
        &mut self,
        flow: Flow,
        mut headers: Headers,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        headers.bth.pad_count = Bth::pad_for(length);
        let size = headers.wire_len() + length + usize::from(headers.bth.pad_count) + Icrc::LEN;
        if !self.can_append(flow, size) {
            self.flush();
            self.segment = size;
        }
        let packet = self.buffer.get_mut(self.filled..self.filled + size);
        let Some(Ok((start, packet))) =
            packet.map(|packet| headers.emit(packet).map(|start| (start, packet)))
        else {
            self.fail(flow, Errno::EINVAL);
            return Ok(());
        };
        let (payload, trailer) = packet[start..].split_at_mut(length);
        fill(payload)?;
        trailer.fill(0);
        self.filled += size;
        self.flow = Some(flow);
        Ok(())
    }

    fn can_append(&self, flow: Flow, size: usize) -> bool {
        self.flow == Some(flow)
            && self.endpoint.has_segmentation
            && size <= self.segment
            && self.filled.is_multiple_of(self.segment)
            && self.filled + size <= MAX_BATCH.min(MAX_SEGMENTS * self.segment)
    }

    /// Sends what has been gathered. What the kernel refuses is lost, as on any network.
    #[inline]
    pub fn flush(&mut self) {
        let Some(flow) = self.flow.take() else { return };
        match self.send_batch(flow).map_err(Errno::from) {
            // A full queue is congestion, which the transport deals with.
            Ok(()) | Err(Errno::EAGAIN | Errno::ENOBUFS | Errno::EINTR) => {}
            Err(errno) => self.fail(flow, errno),
        }
        self.filled = 0;
    }

    fn fail(&mut self, flow: Flow, errno: Errno) {
        self.failure = Some(Event::NotSent { from: flow.from, to: flow.to, errno });
    }

    fn send_batch(&mut self, flow: Flow) -> io::Result<()> {
        let local = self.endpoint.local();
        if flow.from != local.ip() || flow.to.is_ipv4() != local.is_ipv4() {
            return Err(Errno::EADDRNOTAVAIL.into());
        }
        let socket = match &mut self.sockets[flow.block as usize % SOURCE_PORTS] {
            Some(socket) => socket,
            vacant => {
                let socket = Socket::sender(local)?;
                socket.send_multicast_by(self.endpoint.interface_index)?;
                vacant.insert(socket)
            }
        };
        let (to, segment, wait) = (self.endpoint.socket_address(flow.to), self.segment, self.wait);
        let mut send = |batch: &mut [u8]| {
            for (id, packet) in batch.chunks_mut(segment).enumerate() {
                let icrc = self.seeds.icrc(socket.address(), to, id as u16, packet);
                if let (Some(icrc), Some(trailer)) = (icrc, packet.last_chunk_mut()) {
                    // A change to every byte, so that no other identification makes it right.
                    *trailer = if flow.is_corrupt { icrc.map(|byte| !byte) } else { icrc };
                }
            }
            socket.send(to, flow.marks, batch, segment, wait)
        };
        let batch = &mut self.buffer[..self.filled];
        match send(batch).map_err(Errno::from) {
            // Older kernels refuse to segment for an interface without checksum offload.
            Err(Errno::EIO | Errno::EINVAL) if batch.len() > segment => {
                batch.chunks_mut(segment).try_for_each(send)?;
                self.endpoint.has_segmentation = false;
                Ok(())
            }
            result => Ok(result?),
        }
    }
}
