//! Everything that an engine's queue pairs share. Each part keeps its own state, and knows nothing of this whole.

use softib_core::device::Device;
use softib_core::site::{Role, SiteId};
use softib_core::time::Instant;
use softib_wire::{Qpn, RKey};

use crate::address::AhTable;
use crate::devices::DeviceTable;
use crate::event::{EventSink, WindowFault, WindowProblem};
use crate::handle::{CqId, PdId, QpId};
use crate::io::Span;
use crate::memory::keys::KeyTable;
use crate::memory::region::RegionTable;
use crate::memory::window::WindowTable;
use crate::queues::cq::{CqTable, Cqe};
use crate::queues::receive::SrqTable;
use crate::read_mostly::ReadMostly;
use crate::schedule::state::{ScheduleState, Surroundings};
use crate::scheduler::{ReadyList, Timers};
use crate::state_log::StateLog;
use crate::work::Bind;

#[derive(Debug)]
pub(crate) struct Resources {
    /// The latest time that the engine was told.
    pub now: Instant,
    pub is_strict: bool,
    pub has_checks: bool,
    /// The queue pairs that may have requests waiting, so that deregistering need not visit the idle ones.
    pub busy: Vec<QpId>,
    pub schedule: Option<Box<ScheduleState>>,
    pub devices: DeviceTable,
    pub keys: ReadMostly<KeyTable>,
    pub regions: ReadMostly<RegionTable>,
    pub windows: ReadMostly<WindowTable>,
    /// Counts the changes to queue pairs and ports, which may take a right away from a peer.
    pub revocations: u64,
    pub cqs: CqTable,
    pub srqs: SrqTable,
    pub ahs: AhTable,
    pub ready: ReadyList,
    pub timers: Timers<QpId>,
    pub events: EventSink,
    pub log: StateLog,
    /// The queue pairs that the log must describe anew.
    pub changed: Vec<Qpn>,
    /// Those that owed replies when they were last logged.
    pub replying: Vec<QpId>,
    /// The payload being sent. It is kept here to spare an allocation.
    pub gathered: Vec<Span>,
}

impl Resources {
    pub fn new(devices: Vec<Device>, seed: u64) -> Self {
        Self {
            now: Instant::default(),
            is_strict: false,
            has_checks: true,
            busy: Vec::new(),
            schedule: None,
            devices: DeviceTable::new(devices),
            keys: KeyTable::new(seed).into(),
            regions: ReadMostly::default(),
            windows: ReadMostly::default(),
            revocations: 0,
            cqs: CqTable::default(),
            srqs: SrqTable::default(),
            ahs: AhTable::default(),
            ready: ReadyList::default(),
            timers: Timers::default(),
            events: EventSink::default(),
            log: StateLog::default(),
            changed: Vec::new(),
            replying: Vec::new(),
            gathered: Vec::new(),
        }
    }

    /// Notes a change of a queue pair's state or attributes, which may take a right away from its peer.
    pub fn note_change(&mut self, qpn: Qpn) {
        self.revocations += 1;
        if !self.log.is_full() {
            self.changed.push(qpn);
        }
    }

    /// Without windows the keys may be another engine's too, so these two then leave them alone.
    pub fn bind_window(
        &mut self,
        by: (PdId, Qpn),
        bind: &Bind,
        site: SiteId,
    ) -> Result<(), WindowFault> {
        if self.windows.is_empty() {
            return Err(WindowFault { key: bind.key, problem: WindowProblem::NoWindow });
        }
        self.windows.bind(&mut self.regions, &mut self.keys, by, bind)?;
        self.keys.sites.note_made(bind.key, (Role::Bound, site));
        Ok(())
    }

    pub fn invalidate_window(&mut self, by: (PdId, Qpn), key: RKey) -> Result<(), WindowFault> {
        let id = self.windows.find_to_invalidate(&self.keys, by, key)?;
        self.windows.invalidate(&mut self.regions, &mut self.keys, id, key);
        Ok(())
    }

    /// `site` is where the request was posted.
    #[inline(always)]
    pub fn complete(&mut self, cq: CqId, cqe: Cqe, site: SiteId) {
        match self.scheduling() {
            None => self.cqs.complete(self.now, cq, cqe, &mut self.events),
            Some((schedule, mut at, cqs)) => schedule.complete((cq, cqe, site), cqs, &mut at),
        }
    }

    /// The schedule, if there is one, with all that it works on.
    #[inline(always)]
    pub fn scheduling(&mut self) -> Option<(&mut ScheduleState, Surroundings<'_>, &mut CqTable)> {
        let Self { schedule, now, events, timers, cqs, .. } = self;
        Some((schedule.as_deref_mut()?, Surroundings { now: *now, events, timers }, cqs))
    }
}
