//! What a program may ask about an ID: its two ends, and the attributes for its queue pair.

use softib_core::device::PortId;
use softib_transport::{Access, QpAttributes, QpState};
use softib_wire::PKey;

use super::id::{Id, Phase};
use super::managers::Managers;
use super::{Address, Description, EventType, Prefetch};
use crate::ib_cm::{self, Refusal};

pub(super) fn description(id: &Id, managers: &Managers) -> Description {
    let with_device = |port: PortId| {
        let device = managers.get(port.device)?.device();
        Some((port, device.node_guid, device.index))
    };
    Description {
        space: id.space,
        source: id.source,
        // Binding gives the destination its family.
        destination: id.destination.or(id.source.map(Address::wildcard)),
        port: id.binding.and_then(|binding| with_device(binding.port)),
        sgid: id.binding.map(|binding| binding.sgid).unwrap_or_default(),
        dgid: id.binding.map(|binding| binding.dgid).unwrap_or_default(),
        pkey: id.binding.map_or(PKey(0), |binding| binding.pkey),
        paths: id.paths.clone(),
    }
}

pub(super) fn qp_attributes(
    id: &mut Id,
    state: QpState,
    managers: &Managers,
) -> Result<QpAttributes, Refusal> {
    let binding = id.binding()?;
    if !id.is_datagram() {
        if id.phase == Phase::Listening {
            return Err(Refusal::invalid(
                "a listener has no queue pair: give one to the ID that each request brings",
            ));
        }
        if let Some(cm) = id.cm
            && let Some(manager) = managers.get(cm.device)
        {
            let attributes = manager.try_qp_attributes(cm.id, state)?;
            return Ok(QpAttributes {
                rq_psn: (state == QpState::Rtr).then_some(id.psn),
                timeout: attributes.timeout.map(|own| id.settings.ack_timeout.unwrap_or(own)),
                ..attributes
            });
        }
    }
    // Before there is a connection, a queue pair can be given only its place.
    let pkey = managers.port(binding.port).and_then(|port| ib_cm::find_pkey(port, binding.pkey));
    let missing = || Refusal::invalid(ib_cm::PathFault::PKey(binding.pkey).to_string());
    Ok(QpAttributes {
        pkey_index: Some(pkey.ok_or_else(missing)?.0),
        port: Some(binding.port.number),
        qkey: id.is_datagram().then(|| id.fix_qkey()),
        access: (!id.is_datagram()).then_some(Access::empty()),
        ..QpAttributes::to_state(state)
    })
}

/// What librdmacm will ask about the ID once it has read an event of this kind. It promises nothing yet.
pub(super) fn prefetch(id: &mut Id, kind: EventType, managers: &Managers) -> Option<Prefetch> {
    let states: &[_] = match kind {
        EventType::AddressResolved | EventType::RouteResolved => &[QpState::Init],
        EventType::ConnectRequest | EventType::ConnectResponse => {
            &[QpState::Init, QpState::Rtr, QpState::Rts]
        }
        EventType::Disconnected => &[],
        _ => return None,
    };
    id.is_prefetched = true;
    // Asking for a datagram queue pair's attributes fixes its Q_Key.
    let states = if id.is_datagram() { &[] } else { states };
    let qp_attributes = (states.iter())
        .filter_map(|&state| Some((state, qp_attributes(id, state, managers).ok()?)))
        .collect();
    let description = description(id, managers);
    Some(Prefetch { description, qp_attributes, promise: None, has_backlog_to_spare: false })
}
