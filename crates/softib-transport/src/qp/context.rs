//! The queue pair context, which requester, completer and responder all consult: who it is and whom it talks to.

use serde::{Deserialize, Serialize};
use softib_core::device::{DeviceId, Port};
use softib_core::site::SiteId;
use softib_wire::packet::{Bth, Opcode, Operation, Service};
use softib_wire::{Mtu, Psn, Qpn};

use crate::attributes::{Access, MigrationState, QpAttributes, QpKind, QpState};
use crate::event::{Discard, Endpoint, Event, EventSink};
use crate::handle::{CqId, PdId, QpId};
use crate::io::{Arrival, Destination};
use crate::memory::grant::Accessor;
use crate::notification::{AsyncKind, Element};
use crate::path::Path;
use crate::resources::Resources;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct QpContext {
    pub id: QpId,
    pub qpn: Qpn,
    pub kind: QpKind,
    pub device: DeviceId,
    pub pd: PdId,
    pub send_cq: CqId,
    pub recv_cq: CqId,
    /// Handed back in notifications.
    pub user_context: u64,
    pub max_message: u32,
    pub state: QpState,
    /// As last set. Migration rewrites those of the path.
    pub attributes: QpAttributes,
    pub path: Path,
    pub alternate: Option<Path>,
    /// See [`Destination::hint`].
    pub hint: u64,
    /// Whether any packet has come from the peer.
    pub has_heard: bool,
    pub created: SiteId,
    /// The last change, but for those to RTS that leave the path alone.
    pub modified: SiteId,
}

impl QpContext {
    #[inline]
    pub fn service(&self) -> Service {
        match self.kind {
            QpKind::Rc => Service::Rc,
            QpKind::Uc => Service::Uc,
            QpKind::Ud => Service::Ud,
            QpKind::XrcSend | QpKind::XrcRecv => Service::Xrc,
        }
    }

    #[inline]
    pub fn peer(&self) -> Qpn {
        self.attributes.dest_qpn.unwrap_or_default()
    }

    #[inline]
    pub fn mtu(&self) -> Mtu {
        self.attributes.path_mtu.unwrap_or(Mtu::B4096)
    }

    /// How many READs and atomics it may have in flight.
    #[inline]
    pub fn read_depth(&self) -> u8 {
        self.attributes.max_rd_atomic.unwrap_or(0)
    }

    #[inline]
    pub fn migration(&self) -> MigrationState {
        self.attributes.migration.unwrap_or_default()
    }

    #[inline]
    pub fn destination(&mut self) -> Destination<'_> {
        let (qpn, mtu, is_reliable) = (self.peer(), self.mtu(), self.kind.is_reliable());
        Destination {
            port: self.path.port,
            route: &self.path.route,
            qpn,
            mtu,
            is_reliable,
            hint: &mut self.hint,
        }
    }

    #[inline(always)]
    pub fn bth(&self, operation: Operation, psn: Psn, length: u32) -> Bth {
        Bth {
            migrated: self.migration() == MigrationState::Migrated,
            pad_count: Bth::pad_for(length as usize),
            pkey: self.path.pkey,
            ..Bth::new(Opcode::new(self.service(), operation), self.peer(), psn)
        }
    }

    /// The peer, as a user of this side's keys.
    #[inline]
    pub fn remote_accessor(&self, needs: Access) -> Accessor {
        Accessor { pd: self.pd, through: Some(self.qpn), needs }
    }

    pub fn far_end(&self) -> Endpoint {
        Endpoint::destination(&self.path.route, self.peer())
    }

    pub fn raise(&self, kind: AsyncKind, events: &mut EventSink) {
        match self.kind {
            QpKind::XrcRecv => events.for_xrc_targets.push((self.qpn, kind)),
            _ => events.raise(self.device, kind, Element::Qp(self.user_context)),
        }
    }

    /// Makes its paths follow a port that has changed.
    pub fn refresh_paths(&mut self, port: &Port) {
        let attributes = &self.attributes;
        let path_bits = attributes.address.map_or(0, |address| address.source_path_bits);
        self.path.refresh(port, path_bits, attributes.pkey_index.unwrap_or(0));
        if let Some((path, alternate)) = self.alternate.as_mut().zip(attributes.alternate) {
            path.refresh(port, alternate.address.source_path_bits, alternate.pkey_index);
        }
        self.hint = 0;
    }

    /// Whether [`admit`](Self::admit) would take this RC packet and change nothing.
    #[inline(always)]
    pub fn admits_as_it_is(&self, arrival: &Arrival<'_>) -> bool {
        let bth = &arrival.headers.bth;
        bth.version == 0
            && self.kind == QpKind::Rc
            && self.state.receives()
            && self.has_heard
            && self.migration() != MigrationState::Rearm
            && self.path.leads_to_sender(arrival.port, arrival.route)
            && bth.pkey.matches(self.path.pkey)
    }

    /// Makes the checks that every packet must pass (IBTA 9.6), and follows a peer that has migrated.
    #[inline]
    pub fn admit(
        &mut self,
        arrival: &Arrival<'_>,
        resources: &mut Resources,
    ) -> Result<(), Discard> {
        let bth = &arrival.headers.bth;
        if !self.state.receives() {
            return Err(Discard::State(self.state));
        }
        if bth.opcode.service() != Some(self.service()) && !bth.opcode.is_cnp() {
            return Err(Discard::Service(self.kind));
        }
        if self.kind == QpKind::Ud {
            if arrival.port != self.path.port {
                return Err(Discard::OtherPort { expected: self.path.port.number });
            }
        } else if !self.path.leads_to_sender(arrival.port, arrival.route) {
            self.follow_peer(arrival, resources)?;
        }
        if !bth.pkey.matches(self.path.pkey) {
            return Err(Discard::PKey { sent: bth.pkey, expected: self.path.pkey });
        }
        if !bth.migrated && self.migration() == MigrationState::Rearm {
            self.attributes.migration = Some(MigrationState::Armed);
        }
        if !self.has_heard {
            self.has_heard = true;
            if self.state == QpState::Rtr && self.kind != QpKind::Ud {
                self.raise(AsyncKind::CommunicationEstablished, &mut resources.events);
            }
        }
        Ok(())
    }

    /// A packet from off the primary path is good only as a request to migrate (IBTA 17.2.8).
    #[cold]
    fn follow_peer(
        &mut self,
        arrival: &Arrival<'_>,
        resources: &mut Resources,
    ) -> Result<(), Discard> {
        let bth = &arrival.headers.bth;
        if bth.migrated && self.migration() != MigrationState::Migrated {
            let is_alternate = |path: Path| {
                path.leads_to_sender(arrival.port, arrival.route) && bth.pkey.matches(path.pkey)
            };
            if self.alternate.is_some_and(is_alternate) && self.migrate(resources) {
                return Ok(());
            }
            if self.migration() == MigrationState::Armed {
                self.raise(AsyncKind::PathMigrationError, &mut resources.events);
            }
        }
        if arrival.port != self.path.port {
            return Err(Discard::OtherPort { expected: self.path.port.number });
        }
        if let (Some(theirs), Some(ours)) = (arrival.route.global, self.path.route.global)
            && theirs.sgid == ours.dgid
            && theirs.is_roce_v1 != ours.is_roce_v1
        {
            return Err(Discard::RoceVersion { is_v1: theirs.is_roce_v1 });
        }
        Err(Discard::WrongSource { peer: self.far_end() })
    }

    /// Makes the alternate path the primary one, if migration is armed.
    pub fn migrate(&mut self, resources: &mut Resources) -> bool {
        let attributes = &mut self.attributes;
        let (Some(path), Some(alternate), Some(MigrationState::Armed | MigrationState::Rearm)) =
            (self.alternate, attributes.alternate, attributes.migration)
        else {
            return false;
        };
        attributes.address = Some(alternate.address);
        attributes.port = Some(alternate.port);
        attributes.pkey_index = Some(alternate.pkey_index);
        attributes.timeout = Some(alternate.timeout);
        attributes.migration = Some(MigrationState::Migrated);
        attributes.alternate = None;
        let from = self.far_end();
        (self.path, self.alternate, self.hint) = (path, None, 0);
        resources.events.report(Event::Migrated {
            qpn: self.qpn,
            port: alternate.port,
            from,
            to: self.far_end(),
        });
        resources.ready.unblock_all();
        self.raise(AsyncKind::PathMigrated, &mut resources.events);
        true
    }
}
