//! The commands that make and end connections.

use softib_transport::QpKind;
use softib_wire::QKey;
use softib_wire::cm::{Failover, IpHeader, RejectReason, SidrStatus};

use super::id::{Id, Phase};
use super::managers::{Managers, User};
use super::{Address, Parameters};
use crate::ib_cm::{Call, Connect, Lookup, Offer, Refusal, Service, Transport};

/// The greatest value of a 3-bit count.
const MAX_RETRIES: u8 = 7;
const REQ_PRIVATE_DATA: usize = 92;
pub(super) const REP_PRIVATE_DATA: u8 = 196;
const SIDR_REQ_PRIVATE_DATA: usize = 216;

pub(super) fn connect(
    id: &mut Id,
    parameters: Parameters,
    managers: &mut Managers,
) -> Result<(), Refusal> {
    let (Phase::RouteResolved, Some(to), Some(&path)) =
        (id.phase, id.destination, id.paths.first())
    else {
        return Err(id.wrong_phase());
    };
    let (service_id, private_data) = (to.service_id(id.space), id.request_data(&parameters)?);
    let call = if id.is_datagram() {
        Call::Lookup(Box::new(Lookup::new(service_id, path, private_data)))
    } else {
        let transport = match id.kind {
            Some(QpKind::Rc) => Transport::Rc,
            Some(QpKind::Uc) => Transport::Uc,
            Some(QpKind::XrcSend) => Transport::Xrc,
            _ => return Err(Refusal::invalid("only RC, UC, UD and XRC senders can connect")),
        };
        let retry_count = parameters.retry_count.min(MAX_RETRIES);
        let offer = Offer { private_data, ..id.offer(parameters) };
        let connect = Connect { transport, retry_count, ..Connect::new(service_id, path, offer) };
        Call::Connect(Box::new(connect))
    };
    let cm = managers.create_with(id.binding()?.port.device, User::Id(id.handle), call)?;
    (id.cm, id.phase) = (Some(cm), Phase::Connecting);
    Ok(())
}

/// As on Linux, an accept that fails rejects the connection.
pub(super) fn accept(
    id: &mut Id,
    uid: u64,
    parameters: Option<Parameters>,
    managers: &mut Managers,
) -> Result<(), Refusal> {
    id.require(&[Phase::Connecting])?;
    let (cm, names_uid) = (id.cm()?, parameters.is_some());
    let call = match parameters {
        _ if id.is_datagram() => id.service(parameters.unwrap_or_default()).map(Call::AnswerLookup),
        Some(given) => Ok(Call::Accept { offer: id.offer(given), failover: Failover::ACCEPTED }),
        None => Ok(Call::ReadyToUse { private_data: Vec::new() }),
    };
    if let Err(refusal) = call.and_then(|call| managers.call(cm, call)) {
        let _ = reject(id, RejectReason::CONSUMER_DEFINED, Vec::new(), managers);
        return Err(refusal);
    }
    if names_uid {
        id.uid = Some(uid);
    }
    Ok(())
}

pub(super) fn reject(
    id: &Id,
    reason: RejectReason,
    private_data: Vec<u8>,
    managers: &mut Managers,
) -> Result<(), Refusal> {
    if !matches!(reason, RejectReason::CONSUMER_DEFINED | RejectReason::VENDOR_OPTION_NOT_SUPPORTED)
    {
        return Err(Refusal::invalid(format!("a program cannot reject with reason {reason}")));
    }
    let call = if id.is_datagram() {
        Call::AnswerLookup(Service {
            status: SidrStatus::REJECT,
            private_data,
            ..Service::default()
        })
    } else {
        Call::Reject { reason, info: Vec::new(), private_data }
    };
    managers.call(id.cm()?, call)
}

/// Starts a disconnect or confirms the peer's. If there is neither to do, that is no error.
pub(super) fn disconnect(id: &Id, managers: &mut Managers) -> Result<(), Refusal> {
    if id.phase == Phase::Listening && id.binding.is_some() {
        return Ok(());
    }
    let cm = id.cm()?;
    if managers.call(cm, Call::Disconnect { private_data: Vec::new() }).is_err() {
        let _ = managers.call(cm, Call::ConfirmDisconnect { private_data: Vec::new() });
    }
    Ok(())
}

impl Id {
    /// How much private data it may connect with, if nothing else could make that fail.
    pub fn room_to_connect(&self, managers: &Managers) -> Option<u8> {
        let manager = managers.get(self.binding?.port.device)?;
        let is_ready = self.phase == Phase::RouteResolved
            && self.destination.is_some()
            && matches!(self.kind, Some(QpKind::Rc | QpKind::Uc | QpKind::XrcSend))
            && self.paths.first()?.address_vector(manager.device(), 0).is_ok();
        let header = self.request_data(&Parameters::default()).ok().filter(|_| is_ready)?;
        u8::try_from(REQ_PRIVATE_DATA - header.len()).ok()
    }

    fn offer(&self, parameters: Parameters) -> Offer {
        Offer {
            qpn: parameters.qpn,
            starting_psn: self.psn,
            responder_resources: parameters.responder_resources,
            initiator_depth: parameters.initiator_depth,
            rnr_retry_count: parameters.rnr_retry_count.min(MAX_RETRIES),
            flow_control: parameters.flow_control,
            srq: parameters.srq,
            ece: parameters.ece,
            private_data: parameters.private_data,
        }
    }

    fn service(&mut self, parameters: Parameters) -> Result<Service, Refusal> {
        let Parameters { qpn, qkey, ece, private_data, .. } = parameters;
        if self.has_ib_address() && qkey != QKey(0) && *self.qkey.get_or_insert(qkey) != qkey {
            let reason = format!("Q_Key {qkey} is not the {} that the ID has", self.fix_qkey());
            return Err(Refusal::invalid(reason));
        }
        Ok(Service { qpn, qkey: self.fix_qkey(), ece, private_data, ..Service::default() })
    }

    /// The program's private data, after the header that IP addresses need.
    fn request_data(&self, parameters: &Parameters) -> Result<Vec<u8>, Refusal> {
        let mut data = match (self.source, self.destination) {
            (Some(Address::Ip(source)), Some(Address::Ip(to))) => {
                IpHeader { source, destination: to.ip() }.to_bytes()?.to_vec()
            }
            _ => Vec::new(),
        };
        let area = if self.is_datagram() { SIDR_REQ_PRIVATE_DATA } else { REQ_PRIVATE_DATA };
        let (length, limit) = (parameters.private_data.len(), area - data.len());
        if length > limit {
            return Err(softib_wire::Error::TooLong { field: "private data", length, limit }.into());
        }
        data.extend(&parameters.private_data);
        Ok(data)
    }
}
