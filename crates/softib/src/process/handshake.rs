//! Brings a queue pair up in step with REQ, REP and RTU.

use softib_proto::cm::{self, Call, Transport};
use softib_proto::device::DeviceId;
use softib_proto::transport::{QpKind, QpState};
use softib_wire::cm::Failover;
use softib_wire::{Psn, ServiceId};

use super::sessions::{Phase, Session, Setup};
use super::{Id, Process};
use crate::options::time_code;
use crate::{Error, Options, Result};

/// 0.64 ms. The manager's own choice would stall a sender for 655 ms whenever the reader falls behind.
const RNR_TIMER: u8 = 12;
const RNR_RETRY_FOR_EVER: u8 = 7;

impl Process {
    /// Sends a REQ whose private data is `prefix` and then that of `options`.
    pub fn connect(
        &mut self,
        id: Id,
        device: DeviceId,
        (path, service_id): (cm::Path, ServiceId),
        prefix: &[u8],
        options: &Options,
    ) -> Result<()> {
        let handle = self.create_handle(id, device)?;
        self.sessions.insert(id, Session::new(handle, Phase::Connecting));
        let transport = if options.unreliable { Transport::Uc } else { Transport::Rc };
        let mut offer = self.set_up(id, transport, options)?;
        offer.private_data.splice(..0, prefix.iter().copied());
        let timeout = time_code(options.handshake_timeout);
        let connect = cm::Connect {
            transport,
            alternate: options.alternate.map(|alternate| alternate.record),
            remote_response_timeout: timeout,
            local_response_timeout: timeout,
            max_retries: options.handshake_retries,
            peer_to_peer: options.peer_to_peer,
            ..cm::Connect::new(service_id, path, offer)
        };
        self.call(handle, Call::Connect(Box::new(connect)))
    }

    /// Makes the queue, and what this end will say of itself.
    fn set_up(&mut self, id: Id, transport: Transport, options: &Options) -> Result<cm::Offer> {
        let kind = match transport {
            Transport::Rc => QpKind::Rc,
            Transport::Uc => QpKind::Uc,
            Transport::Xrc => {
                return Err(Error::invalid("this API does not accept XRC connections"));
            }
        };
        let device = self.session(id).handle.device;
        let limits = self.inspect(device, |device| device.limits);
        let reads = |limit| if kind == QpKind::Rc { limit } else { 0 };
        let offer = cm::Offer {
            qpn: self.create_queue(id, device, kind, options.depth, options.max_message)?,
            starting_psn: Psn::new(self.scramble()),
            responder_resources: reads(limits.max_qp_rd_atom),
            initiator_depth: reads(limits.max_qp_init_rd_atom),
            rnr_retry_count: RNR_RETRY_FOR_EVER,
            private_data: options.private_data.clone(),
            ..cm::Offer::default()
        };
        let session = self.session(id);
        session.accepts_paths = options.accepts_paths;
        session.ack_timeout = options.ack_timeout.map(time_code);
        session.setup = Some(Box::new(Setup { offer: offer.clone(), ready_to_send: None }));
        Ok(offer)
    }

    pub fn accept(&mut self, id: Id, request: &cm::Incoming, options: &Options) -> Result<()> {
        if let Some(outcome) = self.handshake_outcome(id) {
            return outcome;
        }
        self.session(id).phase = Phase::Connecting;
        self.set_up(id, request.transport, options)?;
        // The manager refuses once the requester has given up, and the REJ then says more.
        self.answer_request(id, request).or_else(|error| {
            self.read_indications();
            self.handshake_outcome(id).unwrap_or(Err(error))
        })
    }

    /// Also for the end of a peer-to-peer connection that turns out to be passive.
    pub(super) fn answer_request(&mut self, id: Id, request: &cm::Incoming) -> Result<()> {
        let session = self.session(id);
        session.private_data.clone_from(&request.offer.private_data);
        let is_refused = request.alternate.is_some() && !session.accepts_paths;
        let failover = if is_refused { Failover::REFUSED } else { Failover::ACCEPTED };
        let offer = self.make_ready_to_receive(id, !is_refused)?;
        self.tell(id, Call::Accept { offer, failover })
    }

    pub(super) fn confirm_reply(&mut self, id: Id, reply: cm::Offer) -> Result<()> {
        self.session(id).private_data = reply.private_data;
        self.make_ready_to_receive(id, true)?;
        self.establish(id)?;
        self.tell(id, Call::ReadyToUse { private_data: Vec::new() })
    }

    /// Returns our offer, cut down to what both ends can do.
    fn make_ready_to_receive(&mut self, id: Id, with_alternate: bool) -> Result<cm::Offer> {
        let init = self.attributes(id, QpState::Init)?;
        let mut receive = self.attributes(id, QpState::Rtr)?;
        let mut send = self.attributes(id, QpState::Rts)?;
        let setup = self.session(id).setup.as_mut().ok_or(Error::Disconnected)?;
        let offer = &mut setup.offer;
        for (ours, agreed) in [
            (&mut offer.responder_resources, &mut receive.max_dest_rd_atomic),
            (&mut offer.initiator_depth, &mut send.max_rd_atomic),
        ] {
            *agreed = agreed.map(|theirs| theirs.min(*ours));
            *ours = agreed.unwrap_or(0);
        }
        // The passive end's manager learns it only from the REP, which must wait for the queue pair.
        receive.rq_psn = Some(offer.starting_psn);
        receive.min_rnr_timer = receive.min_rnr_timer.and(Some(RNR_TIMER));
        if !with_alternate {
            (receive.alternate, send.migration) = (None, None);
        }
        setup.ready_to_send = Some(send);
        let offer = offer.clone();
        self.modify_queue(id, &init)?;
        self.modify_queue(id, &receive)?;
        Ok(offer)
    }

    pub(super) fn establish(&mut self, id: Id) -> Result<()> {
        let Some(attributes) = self.session(id).setup.take().and_then(|setup| setup.ready_to_send)
        else {
            return Ok(());
        };
        self.session(id).phase = Phase::Established;
        // Data that came early may already have failed the queue pair, and the first call then says how.
        if self.modify_queue(id, &attributes).is_err() {
            self.shut_queue(id);
        }
        Ok(())
    }
}
