//! rdma_cm's client of the subnet administrator, built-in or real: paths, groups and services.

use softib_core::device::{PortId, PortState, admitting_key};
use softib_core::errno::Errno;
use softib_core::rate::rate_code;
use softib_core::route::{GlobalRoute, Route};
use softib_core::time::{Duration, Instant};
use softib_wire::mad::sa::{self, McMemberRecord, PathRecord, ServiceRecord};
use softib_wire::mad::{Attribute, Class, Header, Layout, Method, Status, rmpp};
use softib_wire::{Gid, Mtu, PKey, Qpn};

use super::manager::PACKET_LIFE;
use super::queries::Question;
use super::{
    Answer, Event, Group, Join, Output, Path, PathQuery, QueryId, Refusal, ServiceQuery, Subnet,
};
use crate::umad::{Datagram, Owner, Registration, RetryPolicy};

/// Linux's default time to live.
const ROCE_HOP_LIMIT: u8 = 64;
const RETRY_POLICY: RetryPolicy = RetryPolicy { timeout: Duration::from_secs(2), retries: 3 };
const FULL_MEMBER: u8 = 1;
const SEND_ONLY_FULL_MEMBER: u8 = 8;

impl Subnet {
    /// Asks for a path. The answer comes as an [`Output::Answer`].
    pub fn query_path(&mut self, now: Instant, port: PortId, query: PathQuery) -> QueryId {
        self.sweep_if_changed();
        let id = self.queries.next_id();
        let (network, entry) = (&self.network, &self.network[port]);
        let PathQuery { sgid, dgid, pkey, service_id } = query;
        let request = PathRecord {
            sgid,
            dgid,
            pkey,
            service_id,
            reversible: true,
            num_paths: 1,
            ..PathRecord::default()
        };
        let owner = network.port_by_gid(dgid);
        let found = match owner {
            _ if entry.is_roce() => {
                let mtu =
                    owner.map_or(entry.mtu(), |owner| entry.mtu().min(network[owner].mtu())).code();
                let rate = rate_code(entry.rate.megabits());
                Ok(PathRecord {
                    hop_limit: ROCE_HOP_LIMIT,
                    mtu,
                    rate,
                    packet_life: PACKET_LIFE,
                    ..request
                })
            }
            _ if entry.state() != PortState::Active
                && (owner != Some(port) || self.manager.is_none()) =>
            {
                Err(Refusal::PortNotActive { state: entry.state() })
            }
            _ if self.manager.is_none() => {
                let fields = ["service_id", "dgid", "sgid", "reversible", "num_paths", "pkey"];
                // The service ID's second half has the bit after its first.
                let mask = PathRecord::mask(&fields) | PathRecord::mask(&["service_id"]) << 1;
                self.queries.asked.insert(id, (port, Question::Path { dgid }));
                self.ask(now, id, port, Method::GET, &request, mask);
                return id;
            }
            Some(owner) => network.path(port, owner, network[owner].info.lid, Some(pkey)),
            None => Err(Refusal::UnknownGid),
        };
        self.finish_path(id, port, dgid, found);
        id
    }

    fn finish_path(
        &mut self,
        id: QueryId,
        port: PortId,
        dgid: Gid,
        found: Result<PathRecord, Refusal>,
    ) {
        let path = found.map(|record| {
            let PathRecord {
                sgid,
                dgid,
                slid,
                dlid,
                flow_label,
                hop_limit,
                traffic_class,
                pkey,
                rate,
                ..
            } = record;
            let global = Some(GlobalRoute {
                sgid,
                dgid,
                flow_label,
                hop_limit,
                traffic_class,
                is_roce_v1: false,
            });
            let route = Route { slid, dlid, service_level: record.sl, global };
            Path { route, pkey, mtu: mtu_of(record.mtu), rate, packet_life: record.packet_life }
        });
        let path = path
            .map_err(|cause| self.refuse(port, |port| Event::PathRefused { port, dgid, cause }));
        self.answer(id, port, Answer::Path(path));
    }

    /// Joins a group, creating it if need be. The answer comes as an [`Output::Answer`].
    pub fn join(&mut self, now: Instant, port: PortId, join: Join) -> QueryId {
        self.sweep_if_changed();
        let id = self.queries.next_id();
        let entry = &self.network[port];
        let request = McMemberRecord {
            qkey: join.qkey,
            pkey: join.pkey,
            ..self.membership(port, join.mgid, join.send_only)
        };
        let mask = McMemberRecord::mask(&[
            "mgid",
            "port_gid",
            "join_state",
            "qkey",
            "pkey",
            "sl",
            "flow_label",
            "traffic_class",
        ]);
        let joined = match &mut self.manager {
            _ if entry.state() != PortState::Active => {
                Err(Refusal::PortNotActive { state: entry.state() })
            }
            _ if entry.is_roce() && !join.mgid.is_multicast() => Err(Refusal::NotMulticast),
            _ if entry.is_roce() => {
                let (mtu, rate) = (entry.mtu().code(), rate_code(entry.rate.megabits()));
                Ok(McMemberRecord { hop_limit: ROCE_HOP_LIMIT, mtu, rate, ..request })
            }
            Some(manager) => manager.join(&mut self.network, port, &request, mask),
            None => {
                self.queries.asked.insert(id, (port, Question::Join(request)));
                self.ask(now, id, port, Method::SET, &request, mask);
                return id;
            }
        };
        self.finish_join(id, port, &request, joined);
        id
    }

    fn finish_join(
        &mut self,
        id: QueryId,
        port: PortId,
        request: &McMemberRecord,
        joined: Result<McMemberRecord, Refusal>,
    ) {
        let group = joined.map(|record| {
            let McMemberRecord {
                mgid,
                mlid,
                qkey,
                pkey,
                rate,
                flow_label,
                hop_limit,
                traffic_class,
                ..
            } = record;
            *self.queries.memberships.entry((port, mgid, request.join_state)).or_default() += 1;
            let global = Some(GlobalRoute {
                is_roce_v1: false,
                sgid: request.port_gid,
                dgid: mgid,
                flow_label,
                hop_limit,
                traffic_class,
            });
            let route = Route {
                slid: self.network[port].info.lid,
                dlid: mlid,
                service_level: record.sl,
                global,
            };
            Group { mgid, mlid, route, qkey, pkey, mtu: mtu_of(record.mtu), rate }
        });
        let mgid = request.mgid;
        let group = group
            .map_err(|cause| self.refuse(port, |port| Event::JoinRefused { port, mgid, cause }));
        self.answer(id, port, Answer::Joined(group));
    }

    /// Undoes one successful [`Subnet::join`]. The port stays a member until the last is undone.
    pub fn leave(&mut self, now: Instant, port: PortId, mgid: Gid, send_only: bool) {
        let request = self.membership(port, mgid, send_only);
        let key = (port, mgid, request.join_state);
        let Some(count) = self.queries.memberships.remove(&key) else { return };
        if count > 1 {
            self.queries.memberships.insert(key, count - 1);
        } else if let Some(manager) = &mut self.manager {
            // It fails only if a program has already left through the administrator, or on RoCE.
            let _ = manager.leave(&mut self.network, port, &request);
        } else if !self.network[port].is_roce() {
            let (id, mask) =
                (self.queries.next_id(), McMemberRecord::mask(&["mgid", "port_gid", "join_state"]));
            self.ask(now, id, port, Method::DELETE, &request, mask);
        }
    }

    /// Asks an InfiniBand port's administrator for service records. The answer comes as an [`Output::Answer`].
    pub fn query_services(&mut self, now: Instant, port: PortId, query: &ServiceQuery) -> QueryId {
        self.sweep_if_changed();
        let (id, entry, wanted) = (self.queries.next_id(), &self.network[port], query.template());
        let found = if entry.state() != PortState::Active {
            Err(Refusal::PortNotActive { state: entry.state() })
        } else if self.manager.is_some() {
            let is_wanted = |record: &ServiceRecord| {
                query.id.is_none_or(|id| id == record.service_id)
                    && (query.name.is_none() || record.name == wanted.name)
            };
            Ok(self.services.records(now, entry.island).filter(is_wanted).collect())
        } else {
            let field = |is_given, name| if is_given { ServiceRecord::mask(&[name]) } else { 0 };
            let mask =
                field(query.id.is_some(), "service_id") | field(query.name.is_some(), "name");
            self.queries.asked.insert(id, (port, Question::Services(query.clone())));
            self.ask(now, id, port, Method::GET_TABLE, &wanted, mask);
            return id;
        };
        self.finish_services(id, port, query, found);
        id
    }

    fn finish_services(
        &mut self,
        id: QueryId,
        port: PortId,
        query: &ServiceQuery,
        found: Result<Vec<ServiceRecord>, Refusal>,
    ) {
        let found = found
            .and_then(|all| if all.is_empty() { Err(Refusal::NoSuchService) } else { Ok(all) });
        let service = query.to_string();
        let found = found.map_err(|cause| {
            self.refuse(port, |port| Event::ServiceRefused { port, service, cause })
        });
        self.answer(id, port, Answer::Services(found));
    }

    /// Sends a request to the real administrator.
    fn ask<T: Attribute>(
        &mut self,
        now: Instant,
        id: QueryId,
        port: PortId,
        method: Method,
        record: &T,
        component_mask: u64,
    ) {
        let entry = &self.network[port];
        let route = Route {
            slid: entry.info.lid,
            dlid: entry.info.master_sm_lid,
            service_level: entry.info.master_sm_sl,
            global: None,
        };
        let pkey = admitting_key(&entry.pkeys, PKey::DEFAULT)
            .map_or(PKey::DEFAULT, |index| entry.pkeys[index]);
        let header = Header::new(Class::SUBNET_ADMINISTRATION, sa::CLASS_VERSION, method, T::ID);
        let mut request =
            Datagram::new(route, pkey, &Header { transaction_id: id.0.into(), ..header });
        request.put(sa::HEADER_OFFSET, &sa::Header { component_mask, ..sa::Header::default() });
        request.put(sa::DATA_OFFSET, record);
        let sender =
            Registration { qpn: Qpn::GSI, rmpp_version: rmpp::VERSION, ..Registration::default() };
        let known = self.transactions.agent_of(port, Owner::Queries);
        let agent =
            known.map_or_else(|| self.transactions.register(port, sender, Owner::Queries), Ok);
        if agent
            .and_then(|agent| self.transactions.send(now, agent, request.clone(), RETRY_POLICY))
            .is_err()
        {
            self.handle_answer(&request, true);
        }
        self.run(now);
    }

    /// Takes the real administrator's response, or the request that it did not answer.
    pub(super) fn handle_answer(&mut self, message: &Datagram, timed_out: bool) {
        let header = message.header();
        let id = QueryId(header.transaction_id as u32);
        let outcome = match header.status {
            _ if timed_out => Err(Refusal::NoAnswer { lid: message.route.dlid }),
            Status::OK => Ok(()),
            status => Err(Refusal::Status { status }),
        };
        match self.queries.asked.remove(&id) {
            Some((port, Question::Path { dgid })) => {
                self.finish_path(id, port, dgid, outcome.map(|()| message.get(sa::DATA_OFFSET)))
            }
            Some((port, Question::Join(request))) => {
                self.finish_join(id, port, &request, outcome.map(|()| message.get(sa::DATA_OFFSET)))
            }
            Some((port, Question::Services(query))) => {
                self.finish_services(id, port, &query, outcome.map(|()| records_in(message)))
            }
            None => {}
        }
    }

    fn membership(&self, port: PortId, mgid: Gid, send_only: bool) -> McMemberRecord {
        let join_state = if send_only { SEND_ONLY_FULL_MEMBER } else { FULL_MEMBER };
        McMemberRecord {
            mgid,
            port_gid: self.network[port].gid(),
            join_state,
            ..McMemberRecord::default()
        }
    }

    fn refuse(&mut self, port: PortId, event: impl FnOnce(String) -> Event) -> Errno {
        let event = event(self.network.port_name(port));
        let errno = event.errno();
        self.network.report(port, event);
        errno
    }

    fn answer(&mut self, query: QueryId, port: PortId, answer: Answer) {
        if let Some(node) = self.network[port.device].host {
            self.network.outputs.push_back(Output::Answer { node, query, answer });
        }
    }
}

/// The records of a response to `GET_TABLE`.
fn records_in<T: Layout>(response: &Datagram) -> Vec<T> {
    let stride = 8 * usize::from(response.get::<sa::Header>(sa::HEADER_OFFSET).attribute_offset);
    let table = response.bytes.get(sa::DATA_OFFSET..).filter(|_| stride != 0).unwrap_or_default();
    table.chunks(stride.max(1)).filter_map(|record| T::parse(record, 0).ok()).collect()
}

fn mtu_of(code: u8) -> Mtu {
    Mtu::from_code(code).unwrap_or(Mtu::B256)
}
