//! What each context owns, so that closing it releases everything, as the kernel would.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use softib_core::device::DeviceId;
use softib_core::site::SiteId;
use softib_fabric::fabric::Request;
use softib_fabric::program::Event;
use softib_transport::xrc::Request as XrcRequest;
use softib_transport::{AhId, CqId, MrId, MwId, PdId, QpId, SrqId, XrcDomainId};
use softib_wire::{Gid, Lid, Qpn};

use super::shard::Shard;
use super::{lock, registration};
use crate::abi::ibv_context;
use crate::runtime::guard::Result;
use crate::runtime::process::Process;
use crate::runtime::process_local::ProcessLocal;

/// Ordered so that users come before what they use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Membership {
        qp: QpId,
        device: DeviceId,
        group: Gid,
        lid: Lid,
    },
    Qp(Shard, QpId, Qpn),
    /// With the address of the handle, since a process may hold several.
    XrcTarget(Qpn, u64),
    /// With its number, if it is for XRC.
    Srq(SrqId, Option<Qpn>),
    XrcDomain(XrcDomainId, u64),
    Ah(AhId),
    Window(MwId),
    Region(MrId),
    DeviceMemory {
        device: DeviceId,
        address: usize,
        length: u64,
    },
    /// The program does not know of it.
    CqPart(Shard, CqId),
    Cq(CqId),
    Pd(PdId),
}

impl Resource {
    pub fn noun(&self) -> &'static str {
        match self {
            Self::Membership { .. } => "multicast membership",
            Self::Qp(..) | Self::XrcTarget(..) => "queue pair",
            Self::XrcDomain(..) => "XRC domain",
            Self::Srq(..) => "shared receive queue",
            Self::Ah(_) => "address handle",
            Self::Window(_) => "memory window",
            Self::Region(_) => "memory region",
            Self::DeviceMemory { .. } => "device memory allocation",
            Self::Cq(_) | Self::CqPart(..) => "completion queue",
            Self::Pd(_) => "protection domain",
        }
    }

    pub fn destroy(self, process: &Process) -> Result<()> {
        let adapter = match self {
            Self::Qp(shard, ..) | Self::CqPart(shard, _) => shard.adapter(process),
            _ => &process.adapter,
        };
        match self {
            Self::Membership { qp, device, group, lid } => {
                adapter.with(|engine, _| engine.detach_multicast(qp, group, lid))?;
                // A fabric that is gone has no groups left to leave.
                let _ = adapter.request(Request::DetachMulticast { device, group });
            }
            Self::Qp(_, id, qpn) => {
                adapter.with(|engine, _| engine.destroy_qp(id))?;
                adapter.tell(Request::QueuePair(qpn, None));
                adapter.release_qpn(qpn);
            }
            // These fail only if the fabric is gone, and then so are the objects.
            Self::XrcTarget(qpn, handle) => {
                adapter.with(|engine, _| engine.unwatch_target(handle));
                let _ = adapter.request(Request::Xrc(XrcRequest::CloseTarget(qpn)));
            }
            Self::XrcDomain(id, _) => {
                _ = adapter.request(Request::Xrc(XrcRequest::CloseDomain(id)))
            }
            Self::Srq(id, number) => {
                adapter.with(|engine, _| engine.destroy_srq(id))?;
                if let Some(number) = number {
                    adapter.release_qpn(number);
                }
            }
            Self::Ah(id) => adapter.with(|engine, _| engine.destroy_ah(id))?,
            Self::Window(id) => adapter.with(|engine, _| engine.dealloc_window(id))?,
            Self::Region(id) => registration::release(process, id)?,
            Self::DeviceMemory { device, length, .. } => {
                adapter.with(|engine, _| engine.release_device_memory(device, length));
            }
            Self::Cq(id) | Self::CqPart(_, id) => {
                adapter.with(|engine, _| engine.destroy_cq(id))?
            }
            Self::Pd(id) => adapter.with(|engine, _| engine.dealloc_pd(id))?,
        }
        lock(RESOURCES.of(process)).owners.remove(&self);
        Ok(())
    }
}

static RESOURCES: ProcessLocal<Mutex<Table>> = ProcessLocal::new();

#[derive(Default)]
struct Table {
    /// The address of each resource's context, and the call that made it.
    owners: BTreeMap<Resource, (usize, SiteId)>,
    last_handle: u32,
}

/// Records that `context` owns `resource`, and returns a number for its `handle` field.
pub(super) fn insert(process: &Process, context: *const ibv_context, resource: Resource) -> u32 {
    let site = process.adapter.site();
    let mut table = lock(RESOURCES.of(process));
    table.owners.insert(resource, (context.addr(), site));
    table.last_handle = table.last_handle.wrapping_add(1);
    table.last_handle
}

/// Destroys all that `context` still owns.
pub fn release_all(process: &Process, context: *const ibv_context) {
    let table = lock(RESOURCES.of(process));
    let owned = table.owners.iter().filter(|(_, (owner, _))| *owner == context.addr());
    let owned: Vec<Resource> = owned.map(|(resource, _)| *resource).collect();
    drop(table);
    for resource in owned {
        // Users go first, so nothing is busy.
        let _ = resource.destroy(process);
    }
}

/// Says what the program left undestroyed at exit.
pub fn report_leftovers(process: &Process) {
    const LISTED_SITES: usize = 8;
    let table = lock(RESOURCES.of(process));
    let left =
        table.owners.iter().filter(|(resource, _)| !matches!(resource, Resource::CqPart(..)));
    let (nouns, sites): (Vec<&str>, BTreeSet<SiteId>) =
        left.map(|(resource, &(_, site))| (resource.noun(), site)).unzip();
    drop(table);
    let count = |same: &[&str]| (same.len(), same[0].to_owned());
    let objects: Vec<_> = nouns.chunk_by(PartialEq::eq).map(count).collect();
    if !objects.is_empty() {
        let failed_verb = process.first_failed_verb.get().map(|verb| verb.to_string());
        let created = sites.into_iter().take(LISTED_SITES).collect();
        process.adapter.report(Event::Leftovers { objects, failed_verb, created });
    }
}
