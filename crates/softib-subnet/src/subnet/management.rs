//! Hands each management datagram to whoever should answer it.

use softib_core::device::PortId;
use softib_core::errno::Errno;
use softib_core::route::{Frame, Route};
use softib_core::time::Instant;
use softib_wire::mad::smp::{self, SmInfo};
use softib_wire::mad::{self, Attribute, Class, Header, Method, Status, sa};
use softib_wire::{Lid, PKey, Qpn};

use super::administrator::Administrator;
use super::agent::KeyCheck;
use super::{Event, Output, Subnet};
use crate::umad::{AgentId, Datagram, Outcome, Owner, Registration, RetryPolicy};

impl Subnet {
    pub(super) fn register_administrators(&mut self) {
        let registration = Registration {
            qpn: Qpn::GSI,
            class: Class::SUBNET_ADMINISTRATION,
            class_version: sa::CLASS_VERSION,
            methods: u128::MAX,
            rmpp_version: mad::rmpp::VERSION,
            ..Registration::default()
        };
        for sm_port in self.manager.iter().flat_map(|manager| manager.sm_ports()) {
            self.transactions
                .register(sm_port, registration, Owner::Administrator)
                .expect("no other agent is there yet");
        }
    }

    /// Takes a datagram for queue pair 0 or 1 that is not the connection manager's.
    pub fn handle_mad(&mut self, now: Instant, at: PortId, frame: Frame) {
        let Some(is_roce) = self.network.get(at).map(|entry| entry.is_roce()) else { return };
        let header = Header::parse(&frame.payload).unwrap_or_default();
        let is_smp = header.class.is_subnet_management();
        let is_on_its_queue_pair = |datagram: &Datagram| {
            [datagram.source_qp, datagram.dest_qp].iter().all(|&qpn| (qpn == Qpn::SMI) == is_smp)
                && !(is_smp && is_roce)
        };
        match Datagram::from_frame(frame).filter(is_on_its_queue_pair) {
            Some(datagram) => {
                if let Some(response) = self.dispatch(now, at, datagram) {
                    let from = self.network.end_port(at);
                    self.network.outputs.push_back(Output::Transmit(from, response.into_frame()));
                }
            }
            None => self.network.report_refusal(at, &header, Status::BAD_VALUE),
        }
        self.run(now);
    }

    fn dispatch(&mut self, now: Instant, at: PortId, datagram: Datagram) -> Option<Datagram> {
        let (header, port) = (datagram.header(), self.network.end_port(at));
        let is_smp = header.class.is_subnet_management();
        let is_for_agents = !header.method.is_response() && header.method != Method::TRAP;
        if is_smp && (is_for_agents || header.method == Method::TRAP_REPRESS) {
            let key = self.check_m_key(now, at, &datagram)?;
            if header.method == Method::TRAP_REPRESS {
                self.traps.repress(port, &header);
                return None;
            }
            if header.attribute != SmInfo::ID {
                return Some(self.network.answer_smp(at, &datagram, key));
            }
        }
        if header.class == Class::PERFORMANCE && is_for_agents {
            return Some(self.network.answer_performance(at, &datagram));
        }
        let unclaimed = match header.base_version {
            Header::BASE_VERSION => self.transactions.handle(now, port, datagram)?,
            _ => datagram,
        };
        let expects_response = is_for_agents && header.method != Method::SEND;
        expects_response.then(|| self.answer_unclaimed(now, at, &unclaimed))
    }

    fn check_m_key(&mut self, now: Instant, at: PortId, request: &Datagram) -> Option<KeyCheck> {
        let key = self.network.check_m_key(now, at, request);
        if key == KeyCheck::Failed && self.manager.is_none() {
            self.traps.bad_m_key(now, &mut self.network, at, request);
        }
        (key != KeyCheck::Failed).then_some(key)
    }

    fn answer_unclaimed(&mut self, now: Instant, at: PortId, request: &Datagram) -> Datagram {
        let (header, port) = (request.header(), self.network.end_port(at));
        if let Some(response) = self.network.answer_vendor_class(at, request) {
            return response;
        }
        let is_sm_port = self
            .manager
            .as_ref()
            .is_some_and(|manager| manager.sm_port(&self.network, port) == Some(port));
        let status = match header.class {
            _ if header.base_version != Header::BASE_VERSION => Status::BAD_VERSION,
            Class::SUBNET_ADMINISTRATION if is_sm_port => Status::BAD_VERSION,
            class if class.is_subnet_management() && is_sm_port && header.method == Method::GET => {
                Status::OK
            }
            _ => Status::BAD_ATTRIBUTE,
        };
        let mut response = self.network.response(at, request, status);
        if status == Status::OK {
            response.put(smp::DATA_OFFSET, &self.network.sm_info(now, port));
        }
        response
    }

    /// Hands `mad` straight to the port's own agents, as an adapter's MAD_IFC command does.
    ///
    /// `sender` is the LID that a trap for a wrong M_Key names. Such a request gets no response: `EACCES`.
    pub fn mad_ifc(
        &mut self,
        now: Instant,
        port: PortId,
        mad: &[u8; mad::LEN],
        check_m_key: bool,
        sender: Lid,
    ) -> Result<[u8; mad::LEN], Errno> {
        let entry = self.network.get(port).ok_or(Errno::EINVAL)?;
        let header = Header::parse(mad).map_err(|_| Errno::EINVAL)?;
        let route = Route { slid: sender, dlid: entry.info.lid, ..Route::default() };
        let request = Datagram::new(route, PKey::DEFAULT, &header).with_bytes(mad.to_vec());
        let response = match header.class {
            _ if header.method.is_response() => return Err(Errno::EINVAL),
            class if class.is_subnet_management() && !entry.is_roce() => {
                let key = if check_m_key {
                    self.check_m_key(now, port, &request)
                } else {
                    Some(KeyCheck::Passed)
                };
                self.network.answer_smp(port, &request, key.ok_or(Errno::EACCES)?)
            }
            Class::PERFORMANCE => self.network.answer_performance(port, &request),
            _ => self.network.response(port, &request, Status::BAD_ATTRIBUTE),
        };
        self.run(now);
        response.into_frame().payload.try_into().map_err(|_| Errno::EIO)
    }

    /// Passes on all that the last call set in motion.
    pub(super) fn run(&mut self, now: Instant) {
        if self.manager.is_none() {
            for port in std::mem::take(&mut self.network.changed_links) {
                self.traps.link_changed(now, &mut self.network, port);
            }
        }
        while let Some((port, outcome)) = self.transactions.poll_outcome() {
            match outcome {
                Outcome::Transmit(datagram) => {
                    self.network.outputs.push_back(Output::Transmit(port, datagram.into_frame()))
                }
                Outcome::Received(Owner::File(file), agent, datagram) => {
                    self.deliver(file, agent, datagram, false)
                }
                Outcome::Received(Owner::Administrator, agent, request) => {
                    self.administer(now, port, agent, &request)
                }
                Outcome::Received(Owner::Queries, _, response) => {
                    self.handle_answer(&response, false)
                }
                Outcome::TimedOut(owner, agent, request) => {
                    let Header { class, attribute, transaction_id, .. } = request.header();
                    self.network.report(
                        port,
                        Event::MadTimedOut {
                            port: self.port_name(port),
                            class,
                            attribute,
                            transaction_id,
                        },
                    );
                    match owner {
                        Owner::File(file) => self.deliver(file, agent, request, true),
                        Owner::Queries => self.handle_answer(&request, true),
                        Owner::Administrator => {}
                    }
                }
                Outcome::Aborted { transaction_id, status } => {
                    self.network.report(
                        port,
                        Event::TransferAborted {
                            port: self.port_name(port),
                            transaction_id,
                            status,
                        },
                    );
                }
            }
        }
    }

    fn administer(&mut self, now: Instant, sm_port: PortId, agent: AgentId, request: &Datagram) {
        self.sweep_if_changed();
        let Self { network, manager: Some(manager), services, .. } = self else { return };
        let response = Administrator { now, sm_port, network, manager, services }.answer(request);
        // This fails for a repeated request whose first answer is still on its way, or when too many are. The
        // asker then tries again.
        let _ = self.transactions.send(now, agent, response, RetryPolicy::default());
    }
}
