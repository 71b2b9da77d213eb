//! The target's side of direct placement: granting leases and revoking them.
//!
//! A copy by the sender costs a system call, which beats waking the target but not a ring that it polls. So only the
//! progress thread grants leases, and a program that spins on an empty completion queue takes them back.

use std::ops::Range;
use std::sync::Arc;

use rustix::process::PTracer;
use softib_ipc::lease::{LeaseTable, Terms};
use softib_ipc::packet_ring::RxRing;
use softib_ipc::ring::SharedAnnex;
use softib_os::pid_namespace;
use softib_os::pin::{Lessor, Subscription};
use softib_os::symbol::is_under_valgrind;
use softib_transport::{Access, Engine, LeaseCandidate, RkeyLease};
use softib_wire::{Mtu, Qpn, RKey};

use crate::memory::Memory;

#[derive(Debug)]
pub(crate) struct GrantedLeases {
    /// valgrind would not see a peer write, and would call the bytes uninitialised.
    are_withheld: bool,
    /// Whether the progress thread is the one taking packets in.
    pub are_offered: bool,
    /// The engine's count of revocations when the oldest lease that is still out was granted.
    granted_at: Option<u64>,
}

impl GrantedLeases {
    pub fn new() -> Self {
        Self { are_withheld: is_under_valgrind(), are_offered: false, granted_at: None }
    }

    /// Lets the sender of this request make more like it by itself.
    pub fn grant(
        &mut self,
        ring: &RxRing,
        request: LeaseCandidate,
        engine: &Engine,
        memory: &Memory,
    ) {
        // A schedule makes its choices as packets arrive.
        if self.are_withheld || engine.has_schedule() {
            return;
        }
        let Some((lease, region, offset)) = engine.lease(request) else { return };
        ring.page_changes
            .get_or_init(|| Subscription::new(Arc::new(RingLessor(ring.consumer.share_annex()))));
        memory.lend(region, offset, |address| {
            self.granted_at.get_or_insert(engine.revocations());
            let table = LeaseTable(ring.consumer.annex());
            table.grant(tag(lease.responder, lease.key), encode(&lease, address));
        });
    }

    #[inline]
    pub fn are_out(&self) -> bool {
        self.granted_at.is_some()
    }

    #[inline]
    pub fn are_stale(&self, engine: &Engine) -> bool {
        self.granted_at.is_some_and(|count| count != engine.revocations())
    }

    #[cold]
    pub fn revoke(&mut self, rings: &[RxRing]) {
        if self.granted_at.take().is_some() {
            for ring in rings {
                LeaseTable(ring.consumer.annex()).revoke_all();
            }
        }
    }
}

/// Revokes one ring's leases without the adapter's lock.
struct RingLessor(SharedAnnex);

impl Lessor for RingLessor {
    fn revoke(&self, _: Range<usize>) {
        LeaseTable(self.0.annex()).revoke_all();
    }
}

#[inline]
pub(crate) fn tag(responder: Qpn, key: RKey) -> u64 {
    u64::from(responder.get()) << 32 | u64::from(key.0)
}

fn encode(lease: &RkeyLease, address: u64) -> Terms {
    let peer = u64::from(lease.mtu.code()) << 32 | u64::from(lease.requester.get());
    [peer, lease.access.bits().into(), lease.max_message.into(), lease.iova, lease.length, address]
}

pub(crate) fn decode(
    responder: Qpn,
    key: RKey,
    [peer, access, max_message, iova, length, address]: Terms,
) -> Option<(RkeyLease, u64)> {
    let (requester, mtu) = (Qpn::new(peer as u32), Mtu::from_code((peer >> 32) as u8)?);
    let (access, max_message) = (Access::from_bits_truncate(access as u32), max_message as u32);
    Some((RkeyLease { responder, requester, key, access, mtu, max_message, iova, length }, address))
}

/// Yama lets a process at another's memory only if it descends from one that the other has named.
pub(crate) fn admit_descendants_of((namespace, id): (u64, u32)) {
    if let Some(ancestor) = pid_namespace::resolve(namespace, id) {
        // Without Yama there is no such call, and no need for it.
        let _ = rustix::process::set_ptracer(PTracer::ProcessID(ancestor));
    }
}
