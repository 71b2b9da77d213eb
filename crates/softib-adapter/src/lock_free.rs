//! What can be used without the adapter's lock.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use softib_ipc::clock::Clock;
use softib_ipc::doorbell::Doorbell;
use softib_ipc::lock::Lock;
use softib_ipc::protocol::Peer;
use softib_os::pin::Lessor;

use crate::activity::Waits;
use crate::caller::FabricConnection;
use crate::checked_calls::CheckedCalls;
use crate::sites::Sites;

pub(crate) struct LockFreeState {
    pub identity: Peer,
    pub caller: FabricConnection,
    pub clock: Clock,
    pub doorbell: Doorbell,
    pub polls: AtomicU64,
    /// Whether a polling thread has given up its CPU, and will poll again as soon as it has one.
    pub is_yielding: AtomicBool,
    pub closed: AtomicBool,
    pub has_failing_data_verbs: AtomicBool,
    /// Whether the fabric may have yet to send a REP or an RTU for us.
    pub has_posted_accept: AtomicBool,
    pub checked_calls: Lock<CheckedCalls>,
    pub sites: Arc<Sites>,
    pub waits: Waits,
}

/// Every region is lent to the fabric, for as long as it might play this adapter.
impl Lessor for LockFreeState {
    fn revoke(&self, _: Range<usize>) {
        self.doorbell.takeover_words().wait_for_access();
    }
}
