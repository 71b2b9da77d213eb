//! Turns what a connection manager says of a connection into notifications.

use softib_core::errno::Errno;
use softib_wire::cm::{AprStatus, SidrStatus};

use super::channels::Channels;
use super::id::{Id, Phase};
use super::incoming::mirrored;
use super::managers::Managers;
use super::output::Outputs;
use super::{Detail, Event, EventType, Output, Parameters};
use crate::ib_cm::{Call, IndicationKind, Service};

pub(super) fn indicate(
    id: &mut Id,
    indication: IndicationKind,
    managers: &mut Managers,
    channels: &mut Channels,
    outputs: &mut Outputs,
) {
    let notification = match (id.phase, indication) {
        (Phase::Disconnected, IndicationKind::TimewaitExit) => {
            Some((EventType::TimewaitExit, 0, Detail::None))
        }
        (Phase::Connecting, indication) => translate(id, indication, managers, outputs),
        _ => None,
    };
    if let Some((kind, status, detail)) = notification {
        if kind == EventType::Disconnected {
            id.phase = Phase::Disconnected;
        }
        match id.uid {
            Some(_) => channels.notify(id, kind, status, detail),
            None => id.missed = Some(Box::new((kind, status, detail))),
        }
    }
}

fn translate(
    id: &mut Id,
    indication: IndicationKind,
    managers: &mut Managers,
    outputs: &mut Outputs,
) -> Option<(EventType, i32, Detail)> {
    use IndicationKind::*;
    let (cm, timed_out) = (id.cm?, -Errno::ETIMEDOUT.0);
    Some(match indication {
        Reply { offer, .. } => {
            managers.arm_mra(cm);
            (EventType::ConnectResponse, 0, Detail::Connection(mirrored(offer)))
        }
        ReadyToUse { .. } | Established => (EventType::Established, 0, Detail::None),
        Rejected { reason, private_data, .. } => {
            let parameters = Parameters { private_data, ..Parameters::default() };
            (EventType::Rejected, reason.0.into(), Detail::Connection(parameters))
        }
        RequestTimedOut | ReplyTimedOut | LookupTimedOut => {
            (EventType::Unreachable, timed_out, Detail::None)
        }
        DisconnectRequest { .. } | DisconnectReply { .. } => {
            (EventType::Disconnected, 0, Detail::None)
        }
        DisconnectTimedOut => (EventType::Disconnected, timed_out, Detail::None),
        LookupAnswered(service) => take_service(id, service, managers, outputs)?,
        // Nothing could tell the program, so its queue pair would never load the path.
        PathProposed { .. } => {
            let (status, info, private_data) = (AprStatus::UNSUPPORTED, Vec::new(), Vec::new());
            let _ = managers.call(cm, Call::AnswerPath { status, info, private_data });
            return None;
        }
        _ => return None,
    })
}

fn take_service(
    id: &mut Id,
    service: Service,
    managers: &Managers,
    outputs: &mut Outputs,
) -> Option<(EventType, i32, Detail)> {
    let Service { status, qpn, qkey, ece, private_data, .. } = service;
    let parameters = Parameters { private_data, ..Parameters::default() };
    if status != SidrStatus::SUCCESS {
        return Some((EventType::Unreachable, status.0.into(), Detail::Datagram(parameters, None)));
    }
    let (port, path, own) = (id.binding?.port, *id.paths.first()?, *id.qkey.get_or_insert(qkey));
    if own != qkey {
        let event = Event::OtherQKey { peer: path.destination(), answered: qkey, own };
        outputs.push_back(Output::Event(Some(id.file), event));
        return Some((
            EventType::AddressError,
            -Errno::EINVAL.0,
            Detail::Datagram(parameters, None),
        ));
    }
    let address = path.address_vector(managers.get(port.device)?.device(), port.number).ok();
    let detail = Detail::Datagram(Parameters { qpn, qkey, ece, ..parameters }, address);
    Some((EventType::Established, 0, detail))
}
