//! Joining and leaving multicast groups.

use std::collections::BTreeMap;
use std::net::IpAddr;

use softib_core::device::{LinkLayer, PortId};
use softib_core::errno::Errno;
use softib_core::id::FileId;
use softib_core::route::{AddressVector, GlobalVector};
use softib_core::time::Instant;
use softib_subnet::subnet::{self, Group, Join, QueryId, Subnet};
use softib_wire::cm::PortSpace;
use softib_wire::{Gid, PKey, Qpn};

use super::id::{Id, Phase, PortBinding};
use super::ids::Ids;
use super::managers::Managers;
use super::slots::Slots;
use super::{Address, Detail, EventType, Handle, Notification, Parameters};
use crate::ib_cm::Refusal;

struct Membership {
    id: Handle,
    uid: u64,
    binding: PortBinding,
    send_only: bool,
    query: QueryId,
    /// Once the subnet has agreed.
    group: Option<Gid>,
    events_reported: u32,
}

/// A join that the subnet has yet to answer. It outlives a membership that ends first.
struct Joining {
    membership: Handle,
    port: PortId,
    send_only: bool,
}

#[derive(Default)]
pub(super) struct Memberships {
    slots: Slots<Membership>,
    joining: BTreeMap<QueryId, Joining>,
}

impl Memberships {
    pub fn join(
        &mut self,
        id: &mut Id,
        uid: u64,
        address: Address,
        send_only: bool,
        managers: &Managers,
        subnet: &mut Subnet,
    ) -> Result<Handle, Refusal> {
        id.require(&[Phase::Bound, Phase::AddressResolved])?;
        let binding = id.binding()?;
        if !id.is_datagram() {
            return Err(Refusal::invalid("only IDs for UD can join groups"));
        }
        let link = managers.port(binding.port).map(|port| port.link_layer).unwrap_or_default();
        let mgid = group_of(address, id.space, link, binding.pkey);
        if link == LinkLayer::Roce && !mgid.is_multicast() {
            return Err(Refusal::invalid(format!("{address} is not a multicast address")));
        }
        let join = Join { mgid, pkey: binding.pkey, qkey: id.fix_qkey(), send_only };
        let query = subnet.join(managers.now, binding.port, join);
        let new = Membership {
            id: id.handle,
            uid,
            binding,
            send_only,
            query,
            group: None,
            events_reported: 0,
        };
        let membership = self.slots.insert(|_| new);
        id.memberships.push(membership);
        self.joining.insert(query, Joining { membership, port: binding.port, send_only });
        Ok(membership)
    }

    /// Returns the member's ID and what to tell it. If it has left meanwhile, so does the port.
    pub fn finish_join(
        &mut self,
        query: QueryId,
        group: Result<Group, Errno>,
        managers: &Managers,
        subnet: &mut Subnet,
    ) -> Option<(Handle, Notification)> {
        let Joining { membership: handle, port, send_only } = self.joining.remove(&query)?;
        let Some(membership) = self.slots.get_mut(handle).filter(|found| found.query == query)
        else {
            if let Ok(group) = group {
                subnet.leave(managers.now, port, group.mgid, send_only);
            }
            return None;
        };
        membership.group = group.ok().map(|group| group.mgid);
        let (kind, status, detail) = match group {
            Ok(group) => {
                let parameters =
                    Parameters { qpn: Qpn::MULTICAST, qkey: group.qkey, ..Parameters::default() };
                let address = address_of(&group, port, membership.binding.sgid, managers);
                (EventType::MulticastJoin, 0, Detail::Datagram(parameters, Some(address)))
            }
            Err(errno) => (EventType::MulticastError, -errno.0, Detail::None),
        };
        Some((
            membership.id,
            Notification { uid: membership.uid, id: handle, kind, status, detail },
        ))
    }

    pub fn check(&self, handle: Handle, file: FileId, ids: &Ids) -> Result<(), Refusal> {
        match self.slots.get(handle) {
            None => Err(Refusal::new(Errno::ENOENT, "there is no such membership")),
            Some(found) if ids[found.id].file != file => {
                Err(Refusal::invalid("the membership is another channel's"))
            }
            Some(_) => Ok(()),
        }
    }

    pub fn count_event(&mut self, handle: Handle) {
        if let Some(membership) = self.slots.get_mut(handle) {
            membership.events_reported = membership.events_reported.wrapping_add(1);
        }
    }

    /// Returns the member's ID, and how many of the membership's notifications were handed out.
    pub fn leave(
        &mut self,
        now: Instant,
        handle: Handle,
        subnet: &mut Subnet,
    ) -> Option<(Handle, u32)> {
        let membership = self.slots.remove(handle)?;
        membership.leave(now, subnet);
        Some((membership.id, membership.events_reported))
    }

    pub fn leave_all(self, now: Instant, subnet: &mut Subnet) {
        for membership in self.slots.values() {
            membership.leave(now, subnet);
        }
    }
}

impl Membership {
    fn leave(&self, now: Instant, subnet: &mut Subnet) {
        if let Some(group) = self.group {
            subnet.leave(now, self.binding.port, group, self.send_only);
        }
    }
}

pub(super) fn address_of(
    group: &Group,
    port: PortId,
    sgid: Gid,
    managers: &Managers,
) -> AddressVector {
    let route = group.route.global.unwrap_or_default();
    let index = managers.port(port).and_then(|port| port.gid_index(sgid, false));
    let global = GlobalVector {
        dgid: group.mgid,
        sgid_index: index.unwrap_or(0),
        flow_label: route.flow_label,
        hop_limit: route.hop_limit,
        traffic_class: route.traffic_class,
    };
    AddressVector {
        port: port.number,
        dlid: group.mlid,
        service_level: group.route.service_level,
        source_path_bits: 0,
        static_rate: group.rate,
        global: Some(global),
    }
}

/// The GID of the group at `address`. Zero asks the administrator for a new group.
pub(super) fn group_of(address: Address, space: PortSpace, link: LinkLayer, pkey: PKey) -> Gid {
    /// The signature in the GIDs that an administrator assigns.
    const ASSIGNED: u16 = 0xa01b;
    let ip = match address {
        _ if address.is_wildcard() => return Gid::ZERO,
        Address::Ib(address) => return address.gid,
        Address::Ip(address) => address.ip(),
    };
    if matches!(ip, IpAddr::V6(v6) if v6.is_multicast() && v6.segments()[1] == ASSIGNED) {
        return ip.into();
    }
    let mut gid = subnet::ip_group(ip, link, pkey);
    if link == LinkLayer::InfiniBand && space == PortSpace::UDP {
        // rdma_cm's own signature keeps these groups apart from IPoIB's.
        gid.0[3] = 0x01;
    }
    gid
}
