//! A simulated process: an engine, its memory, and a link that takes time to send.

use std::cell::RefCell;
use std::collections::BTreeSet;

use softib_core::device::{NodeId, PortId};
use softib_core::route::Frame;
use softib_core::time::{Duration, Instant};
use softib_transport::{
    AccessFault, Atomic, Awaited, Destination, Engine, MemoryAccess, MemoryId, PacketOutput,
    Payload, Room, Span,
};
use softib_wire::Mtu;
use softib_wire::packet::Headers;

use crate::driver;
use crate::fabric::{Fabric, Notice};
use crate::link::FlowId;

/// 100 Gb/s.
const PICOSECONDS_PER_BYTE: u64 = 80;
const HEADER_BYTES: u64 = 32;
/// How far the link may run ahead of the clock.
const BACKLOG: Duration = Duration::from_micros(8);

/// Stretches of zeroed memory, which take room only as far as they have been written.
#[derive(Debug, Default)]
pub struct Memory {
    stretches: Vec<(usize, Vec<u8>)>,
    free: Vec<MemoryId>,
}

impl Memory {
    pub fn allocate(&mut self, length: usize) -> MemoryId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.stretches.push((0, Vec::new()));
            MemoryId(self.stretches.len() as u32 - 1)
        });
        self.stretches[id.0 as usize].0 = length;
        id
    }

    pub fn free(&mut self, id: MemoryId) {
        self.stretches[id.0 as usize] = (0, Vec::new());
        self.free.push(id);
    }

    pub fn bytes(
        &mut self,
        id: MemoryId,
        offset: u64,
        length: usize,
    ) -> Result<&mut [u8], AccessFault> {
        let (limit, bytes) = self.stretches.get_mut(id.0 as usize).ok_or(AccessFault)?;
        let end =
            (offset as usize).checked_add(length).filter(|end| end <= limit).ok_or(AccessFault)?;
        if bytes.len() < end {
            bytes.resize(end, 0);
        }
        Ok(&mut bytes[offset as usize..end])
    }

    fn span(&mut self, span: Span) -> Result<&mut [u8], AccessFault> {
        self.bytes(span.memory, span.offset, span.length as usize)
    }
}

pub(super) struct Process {
    pub node: NodeId,
    pub engine: Engine,
    memory: RefCell<Memory>,
    outbox: Outbox,
    /// Its entry in the world's agenda.
    pub alarm: Option<(Instant, u64)>,
    pub is_dead: bool,
}

#[derive(Default)]
struct Outbox {
    /// Each with the time that its last byte leaves.
    frames: Vec<(Instant, PortId, Frame)>,
    busy_until: Instant,
    paused: BTreeSet<FlowId>,
}

impl Process {
    pub fn new(node: NodeId, engine: Engine) -> Self {
        Self {
            node,
            engine,
            memory: RefCell::default(),
            outbox: Outbox::default(),
            alarm: None,
            is_dead: false,
        }
    }

    pub fn memory(&mut self) -> &mut Memory {
        self.memory.get_mut()
    }

    fn parts<'a>(&'a mut self, now: Instant, fabric: &'a Fabric) -> (&'a mut Engine, Wire<'a>) {
        (&mut self.engine, Wire { now, fabric, memory: &self.memory, outbox: &mut self.outbox })
    }

    pub fn pause(&mut self, flow: FlowId, is_paused: bool) {
        if is_paused {
            self.outbox.paused.insert(flow);
        } else {
            self.outbox.paused.remove(&flow);
        }
        self.engine.unblock_all();
    }

    pub fn receive(&mut self, now: Instant, port: PortId, frame: &Frame, fabric: &Fabric) {
        if !self.outbox.paused.is_empty() {
            self.engine.unblock_all();
        }
        let (arrival, payload) = (driver::arrival(port, frame), &frame.payload);
        let (engine, mut wire) = self.parts(now, fabric);
        engine.handle_packet(
            now,
            arrival,
            &mut Arrived { memory: wire.memory, payload },
            &mut wire,
        );
    }

    pub fn wake(&mut self, now: Instant, fabric: &Fabric) {
        let (engine, mut wire) = self.parts(now, fabric);
        if engine.poll_timeout().is_some_and(|deadline| deadline <= now) {
            engine.handle_timeout(now, &mut wire);
            self.end_due_delays(now);
        }
    }

    pub fn end_due_delays(&mut self, now: Instant) {
        self.engine.end_due_delays(now, &mut Arrived { memory: &self.memory, payload: &[] });
    }

    pub fn transmit(
        &mut self,
        now: Instant,
        fabric: &Fabric,
    ) -> impl Iterator<Item = (Instant, PortId, Frame)> + use<'_> {
        if self.engine.has_schedule() && self.engine.has_async_event() {
            self.end_due_delays(now);
        }
        let (engine, mut wire) = self.parts(now, fabric);
        if engine.has_transmit() {
            engine.transmit(now, &mut wire);
        }
        self.outbox.frames.drain(..)
    }

    pub fn next_wake(&self, now: Instant) -> Option<Instant> {
        // What is left to send on an idle link is paused, and the end of that wakes us.
        let has_room = Some(self.outbox.busy_until).filter(|&free| free > now);
        self.engine
            .poll_timeout()
            .into_iter()
            .chain(has_room.filter(|_| self.engine.has_transmit()))
            .min()
    }

    pub fn notice(&mut self, now: Instant, notice: Notice, fabric: &Fabric) {
        for (port, frame) in driver::handle_notice(&mut self.engine, now, notice) {
            self.receive(now, port, &frame, fabric);
        }
    }

    pub fn kill(&mut self, now: Instant) {
        self.is_dead = true;
        self.engine.fail(now);
    }
}

struct Arrived<'a> {
    memory: &'a RefCell<Memory>,
    payload: &'a [u8],
}

impl MemoryAccess for Arrived<'_> {
    fn place(&mut self, skip: u32, to: Span) -> Result<(), AccessFault> {
        let part =
            self.payload.get(skip as usize..).and_then(|rest| rest.get(..to.length as usize));
        self.memory.borrow_mut().span(to)?.copy_from_slice(part.ok_or(AccessFault)?);
        Ok(())
    }

    fn copy_payload(&mut self, skip: u32, into: &mut [u8]) -> bool {
        let part = self.payload.get(skip as usize..).and_then(|rest| rest.get(..into.len()));
        part.map(|part| into.copy_from_slice(part)).is_some()
    }

    fn write(&mut self, to: Span, bytes: &[u8]) -> Result<(), AccessFault> {
        Arrived { memory: self.memory, payload: bytes }.place(0, to)
    }

    fn atomic(&mut self, at: Span, operation: Atomic) -> Result<u64, AccessFault> {
        let mut memory = self.memory.borrow_mut();
        let word = memory.span(at)?.first_chunk_mut().ok_or(AccessFault)?;
        let found = u64::from_ne_bytes(*word);
        *word = operation.applied_to(found).to_ne_bytes();
        Ok(found)
    }
}

struct Wire<'a> {
    now: Instant,
    fabric: &'a Fabric,
    memory: &'a RefCell<Memory>,
    outbox: &'a mut Outbox,
}

impl Wire<'_> {
    fn is_busy(&self) -> bool {
        self.outbox.busy_until > self.now + BACKLOG
    }
}

impl PacketOutput for Wire<'_> {
    fn room(&mut self, to: &mut Destination<'_>) -> Room {
        if !self.fabric.slows(to.port, to.route) {
            *to.hint = 0;
            return if self.is_busy() { Room::Full } else { Room::Packet };
        }
        // Queue pairs wait in one list for each hint, and a paused flow must hold up no other.
        let flow = FlowId::new(to.port, to.route);
        let pause = self.outbox.paused.iter().position(|&paused| paused == flow);
        *to.hint = pause.map_or(0, |index| index as u64 + 1);
        if self.is_busy() || pause.is_some() { Room::Full } else { Room::Paced(1) }
    }

    fn has_room_for_acknowledgement(&mut self, to: &mut Destination<'_>) -> bool {
        *to.hint = 0;
        !self.is_busy()
    }

    fn is_queued(&mut self, to: &mut Destination<'_>, awaited: Awaited) -> bool {
        self.fabric.is_queued(to.port, to.route, to.qpn, awaited)
    }

    fn send(
        &mut self,
        to: &mut Destination<'_>,
        headers: &Headers,
        payload: Payload<'_>,
        _: Option<Mtu>,
    ) -> Result<(), AccessFault> {
        let mut bytes = Vec::with_capacity(payload.length() as usize);
        match payload {
            Payload::Bytes(inline) => bytes.extend_from_slice(inline),
            Payload::Spans(spans) => {
                for &span in spans {
                    bytes.extend_from_slice(self.memory.borrow_mut().span(span)?);
                }
            }
        }
        let takes = (bytes.len() as u64 + HEADER_BYTES) * PICOSECONDS_PER_BYTE / 1000;
        self.outbox.busy_until = self.outbox.busy_until.max(self.now) + Duration::from_nanos(takes);
        let frame = Frame { route: *to.route, headers: *headers, payload: bytes };
        self.outbox.frames.push((self.outbox.busy_until, to.port, frame));
        Ok(())
    }
}
