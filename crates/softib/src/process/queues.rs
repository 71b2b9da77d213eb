//! Queue pairs with their receive rings, and the requests on their way through them.

use std::collections::VecDeque;
use std::ops::Range;

use softib_proto::device::DeviceId;
use softib_proto::fabric::Request;
use softib_proto::transport::{
    Access, AhId, Capabilities, Completion, CompletionKind, CqId, Data, QpAttributes, QpId, QpInit,
    QpKind, QpState, SendFlags, SendRequest, Sge, Status, Target, Work,
};
use softib_wire::Qpn;

use super::{Id, Process};
use crate::{Error, Peer, Result};

/// Marks the ID of a receive, whose other bits are its slot in the ring.
const RECEIVE: u64 = 1 << 63;

pub(super) struct Queue {
    device: DeviceId,
    qp: QpId,
    cq: CqId,
    qpn: Qpn,
    depth: usize,
    /// Its region and the size of its `depth` slots.
    ring: (Id, usize),
    arrived: VecDeque<Completion>,
    /// In order. The first `posted` are with the adapter, and the others wait for room.
    operations: VecDeque<Id>,
    posted: usize,
    /// Why it carries nothing more.
    end: Option<End>,
}

#[derive(Clone, Copy)]
enum End {
    HungUp,
    Failed(Status),
}

pub(super) struct Operation {
    work: Work,
    target: Target,
    region: Id,
    piece: Sge,
    /// Whether its owner wants the bytes that came back.
    returns_bytes: bool,
    outcome: Option<Result<()>>,
    is_abandoned: bool,
}

/// The local side of a request.
pub enum Local<'a> {
    /// Bytes to copy in now.
    Bytes(&'a [u8]),
    /// Room for bytes to copy out afterwards.
    Room(usize),
    Memory(Id, Range<usize>),
}

pub struct Received {
    pub completion: Completion,
    pub bytes: Vec<u8>,
}

impl Process {
    pub fn create_queue(
        &mut self,
        id: Id,
        device: DeviceId,
        kind: QpKind,
        depth: u32,
        slot: usize,
    ) -> Result<Qpn> {
        let domain = self.domain(device)?;
        let qpn = self.backend.allocate_qpn()?;
        let capabilities = Capabilities {
            max_send_wr: depth,
            max_recv_wr: depth,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let created = self.backend.with(|engine, now| {
            let cq = engine.create_cq(device, depth.saturating_mul(2), id.0)?;
            let init = QpInit {
                kind,
                send_cq: cq,
                recv_cq: Some(cq),
                srq: None,
                capabilities,
                signal_all: true,
                context: id.0,
            };
            let qp =
                engine.arm_cq(now, cq, false).and_then(|()| engine.create_qp(domain, qpn, init));
            qp.map(|(qp, _)| (qp, cq)).or_else(|errno| engine.destroy_cq(cq).and(Err(errno)))
        });
        let (qp, cq) = created.inspect_err(|_| self.backend.release_qpn(qpn))?;
        let (depth, ring) = (depth as usize, self.next_id());
        let (arrived, operations) = Default::default();
        let queue = Queue {
            device,
            qp,
            cq,
            qpn,
            depth,
            ring: (ring, slot),
            arrived,
            operations,
            posted: 0,
            end: None,
        };
        self.queues.insert(id, queue);
        self.register(ring, device, depth.saturating_mul(slot), Access::empty())?;
        Ok(qpn)
    }

    fn queue(&mut self, id: Id) -> &mut Queue {
        self.queues.get_mut(&id).expect("its handle keeps it")
    }

    pub fn qpn(&mut self, id: Id) -> Qpn {
        self.queue(id).qpn
    }

    pub fn modify_queue(&mut self, id: Id, attributes: &QpAttributes) -> Result<()> {
        let Queue { qp, qpn, depth, .. } = *self.queue(id);
        let summary = self.backend.with(|engine, now| {
            engine.modify_qp(now, qp, attributes).map(|()| engine.summary(qp))
        })?;
        self.backend.tell(Request::QueuePair(qpn, summary));
        if attributes.state == Some(QpState::Init) {
            (0..depth).try_for_each(|slot| self.post_receive(id, slot))?;
        }
        Ok(())
    }

    fn post_receive(&mut self, id: Id, slot: usize) -> Result<()> {
        let Queue { qp, ring: (ring, size), .. } = *self.queue(id);
        let piece = self.piece(ring, &(slot * size..(slot + 1) * size))?;
        Ok(self.backend.with(|engine, _| engine.post_recv(qp, RECEIVE | slot as u64, &[piece]))?)
    }

    /// Fails all that is under way. What has already arrived can still be taken.
    pub(super) fn shut_queue(&mut self, id: Id) {
        if !self.queues.contains_key(&id) {
            return;
        }
        self.collect(id);
        self.queue(id).end.get_or_insert(End::HungUp);
        let qp = self.queue(id).qp;
        if self
            .backend
            .with(|engine, _| engine.summary(qp))
            .is_some_and(|qp| qp.state != QpState::Reset)
        {
            // A device that has failed has put it there already.
            let _ = self.modify_queue(id, &QpAttributes::to_state(QpState::Error));
        }
        self.collect(id);
    }

    pub(super) fn remove_queue(&mut self, id: Id) {
        let Some(queue) = self.queues.remove(&id) else { return };
        // Nothing else refers to either, so neither can be busy.
        let _ = self
            .backend
            .with(|engine, _| engine.destroy_qp(queue.qp).and(engine.destroy_cq(queue.cq)));
        self.backend.tell(Request::QueuePair(queue.qpn, None));
        self.backend.release_qpn(queue.qpn);
        self.release_region(queue.ring.0);
        queue
            .operations
            .into_iter()
            .for_each(|operation| self.finish(operation, Err(Error::Disconnected)));
    }

    /// Starts the request `id`, which then runs to its end whatever becomes of its owner.
    pub fn start(
        &mut self,
        id: Id,
        queue: Id,
        work: Work,
        local: Local<'_>,
        to: Option<&Peer>,
    ) -> Result<()> {
        let Queue { device, end, .. } = *self.queue(queue);
        if let Some(end) = end {
            return Err(end.into());
        }
        let returns_bytes = matches!(local, Local::Room(_));
        let (region, piece) = self.prepare(device, local)?;
        let target = to.map_or(Ok(Target::Connected), |peer| self.address(device, peer));
        let target = target.inspect_err(|_| self.release_region(region))?;
        let operation = Operation {
            work,
            target,
            region,
            piece,
            returns_bytes,
            outcome: None,
            is_abandoned: false,
        };
        self.operations.insert(id, operation);
        self.queue(queue).operations.push_back(id);
        self.post_waiting(queue);
        Ok(())
    }

    fn prepare(&mut self, device: DeviceId, local: Local<'_>) -> Result<(Id, Sge)> {
        let range = match &local {
            Local::Bytes(bytes) => 0..bytes.len(),
            Local::Room(length) => 0..*length,
            Local::Memory(_, range) => range.clone(),
        };
        let limit = self.inspect(device, |device| device.limits.max_msg_sz);
        Error::check_length("a message", range.len(), limit as usize)?;
        if let Local::Memory(region, _) = local {
            let piece = self.piece(region, &range)?;
            self.hold_region(region);
            return Ok((region, piece));
        }
        let region = self.take_buffer(device, range.len())?;
        if let Local::Bytes(bytes) = local {
            self.write_region(region, 0, bytes)?;
        }
        Ok((region, self.piece(region, &range)?))
    }

    fn address(&mut self, device: DeviceId, peer: &Peer) -> Result<Target> {
        let domain = self.domain(device)?;
        let ah: AhId = self.backend.with(|engine, _| engine.create_ah(domain, &peer.address))?;
        Ok(Target::Datagram { ah, qpn: peer.qpn, qkey: peer.qkey })
    }

    fn post_waiting(&mut self, queue: Id) {
        loop {
            let Queue { qp, depth, posted, end, ref operations, .. } = *self.queue(queue);
            let Some(&id) = operations.get(posted).filter(|_| posted < depth) else { return };
            let Operation { work, target, piece, .. } = self.operations[&id];
            let pieces = [piece];
            let data = Data::Registered(&pieces[..usize::from(piece.length > 0)]);
            let request = SendRequest { id: id.0, work, data, flags: SendFlags::SIGNALED, target };
            let outcome = match end {
                Some(end) => Err(end.into()),
                None => self
                    .backend
                    .with(|engine, now| engine.post_send(now, qp, &request))
                    .map_err(Error::from),
            };
            if outcome.is_ok() {
                self.queue(queue).posted += 1;
            } else {
                self.queue(queue).operations.remove(posted);
                self.finish(id, outcome);
            }
        }
    }

    /// Takes in the queue's completions. Arming comes first, so that none falls between.
    pub(super) fn collect(&mut self, id: Id) {
        let Some(&Queue { cq, .. }) = self.queues.get(&id) else { return };
        let completions: Vec<_> = self.backend.with(|engine, now| {
            let _ = engine.arm_cq(now, cq, false);
            std::iter::from_fn(|| engine.poll_cq(cq)).collect()
        });
        for completion in completions {
            self.complete(id, completion);
        }
        self.post_waiting(id);
        self.waiters.wake(id);
    }

    fn complete(&mut self, id: Id, completion: Completion) {
        let queue = self.queue(id);
        let outcome = match (completion.status, queue.end) {
            (Status::Success, _) => Ok(()),
            (Status::Flushed, Some(End::HungUp)) => Err(Error::Disconnected),
            (status, end) => {
                // The two work queues flush in either order, so the cause may come after its effects.
                if matches!(end, None | Some(End::Failed(Status::Flushed))) {
                    queue.end = Some(End::Failed(status));
                }
                Err(Error::transfer(status))
            }
        };
        if completion.id & RECEIVE == 0 {
            queue.operations.pop_front();
            queue.posted -= 1;
            self.finish(Id(completion.id), outcome);
        } else if outcome.is_ok() {
            queue.arrived.push_back(completion);
        }
    }

    fn finish(&mut self, id: Id, outcome: Result<()>) {
        let Some(operation) = self.operations.get_mut(&id) else { return };
        operation.outcome = Some(outcome);
        if operation.is_abandoned {
            self.abandon_operation(id);
        }
        self.waiters.wake(id);
    }

    /// Frees a request if it has finished, or else leaves it to be freed when it does.
    pub(super) fn abandon_operation(&mut self, id: Id) {
        let Some(operation) = self.operations.get_mut(&id) else { return };
        operation.is_abandoned = true;
        if operation.outcome.is_some() {
            let Operation { region, target, .. } = *operation;
            self.operations.remove(&id);
            self.release_region(region);
            if let Target::Datagram { ah, .. } = target {
                let _ = self.backend.with(|engine, _| engine.destroy_ah(ah));
            }
        }
    }

    /// The outcome of a request that has finished, with the bytes of its [`Local::Room`].
    pub fn take_outcome(&mut self, id: Id) -> Option<Result<Vec<u8>>> {
        let operation = self.operations.get_mut(&id)?;
        let outcome = std::mem::replace(operation.outcome.as_mut()?, Ok(()));
        let length =
            if operation.returns_bytes && outcome.is_ok() { operation.piece.length } else { 0 };
        let (region, mut bytes) = (operation.region, vec![0; length as usize]);
        Some(outcome.and_then(|()| self.read_region(region, 0, &mut bytes)).map(|()| bytes))
    }

    /// The next message, or `Disconnected` after the last.
    pub fn take_received(&mut self, id: Id) -> Option<Result<Received>> {
        let queue = self.queue(id);
        let Queue { ring: (ring, size), end, .. } = *queue;
        let Some(completion) = queue.arrived.pop_front() else {
            return end.map(|end| Err(end.into()));
        };
        let slot = (completion.id & !RECEIVE) as usize;
        let length = if completion.kind == CompletionKind::Receive { completion.length } else { 0 };
        let mut bytes = vec![0; length as usize];
        let read = self.read_region(ring, slot * size, &mut bytes);
        if end.is_none() {
            // The slot was free, so only a failed device refuses it, and the next call reports that.
            let _ = self.post_receive(id, slot);
        }
        Some(read.map(|()| Received { completion, bytes }))
    }
}

impl From<End> for Error {
    fn from(end: End) -> Self {
        match end {
            End::HungUp => Self::Disconnected,
            End::Failed(status) => Self::transfer(status),
        }
    }
}
