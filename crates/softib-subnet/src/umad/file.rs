//! An open `umad` file: its agents, and the messages that wait to be read.

use std::collections::VecDeque;

use softib_core::device::{GidType, LinkLayer, Port, PortId};
use softib_core::errno::Errno;
use softib_core::id::FileId;
use softib_core::route::{GlobalRoute, Route};
use softib_core::time::{Duration, Instant};
use softib_wire::mad::{self, Header};
use softib_wire::{Gid, Lid, QKey, Qpn};

use super::{
    Address, AgentId, Datagram, Grh, MAX_MESSAGE_LEN, Message, Owner, Refused, Registration, Reply,
    Request, RetryPolicy, Transactions, UmadRecord, invalid,
};

/// As on Linux.
const MAX_AGENTS: usize = 32;
/// A program that stops reading loses what comes after this many bytes, as a full receive queue would.
const MAX_UNREAD: usize = 4 * MAX_MESSAGE_LEN;

pub struct File {
    id: FileId,
    pub port: PortId,
    /// The program numbers its agents by their places here.
    agents: [Option<(AgentId, Qpn)>; MAX_AGENTS],
    inbox: VecDeque<Message>,
    unread: usize,
    /// The records handed out since the program last showed that it had read them all.
    records: usize,
    awaits_fetch: bool,
}

impl File {
    pub fn new(id: FileId, port: PortId) -> Self {
        Self {
            id,
            port,
            agents: [None; MAX_AGENTS],
            inbox: VecDeque::new(),
            unread: 0,
            records: 0,
            awaits_fetch: false,
        }
    }

    pub fn poll_record(&mut self) -> Option<UmadRecord> {
        let next = self.inbox.front().filter(|_| !self.awaits_fetch)?;
        self.records += 1;
        self.awaits_fetch = self.records == UmadRecord::MAX_UNREAD || next.bytes.len() > mad::LEN;
        if self.awaits_fetch {
            Some(UmadRecord::Fetch)
        } else {
            self.take_next().map(UmadRecord::Message)
        }
    }

    fn take_next(&mut self) -> Option<Message> {
        let message = self.inbox.pop_front()?;
        self.unread -= message.bytes.len();
        Some(message)
    }

    pub fn handle(
        &mut self,
        now: Instant,
        port: &Port,
        transactions: &mut Transactions,
        request: Request,
    ) -> Result<Reply, Refused> {
        match request {
            Request::Register(registration) => {
                self.register(port, transactions, registration).map(Reply::Agent)
            }
            Request::Unregister { agent } => {
                transactions.unregister(self.agent(agent)?.0);
                self.agents[agent as usize] = None;
                Ok(Reply::Done)
            }
            Request::Send(message) => {
                let (agent, qpn) = self.agent(message.agent)?;
                let policy = RetryPolicy {
                    timeout: Duration::from_millis(message.timeout_ms.into()),
                    retries: message.retries,
                };
                transactions
                    .send(now, agent, outgoing(port, qpn, message)?, policy)
                    .map(|()| Reply::Done)
            }
            Request::Receive { room } => {
                self.receive(room as usize).ok_or((Errno::EAGAIN, String::new()))
            }
        }
    }

    fn agent(&self, number: u32) -> Result<(AgentId, Qpn), Refused> {
        let agent = self.agents.get(number as usize).copied().flatten();
        agent.map_or_else(|| invalid(format!("agent {number} is not registered")), Ok)
    }

    fn register(
        &mut self,
        port: &Port,
        transactions: &mut Transactions,
        registration: Registration,
    ) -> Result<u32, Refused> {
        if registration.qpn == Qpn::SMI && port.link_layer == LinkLayer::Roce {
            return Err((Errno::EPROTONOSUPPORT, "a RoCE port has no subnet management".into()));
        }
        let free = self.agents.iter().position(Option::is_none);
        let number =
            free.ok_or_else(|| (Errno::ENOMEM, format!("a file has at most {MAX_AGENTS} agents")))?;
        let agent = transactions.register(self.port, registration, Owner::File(self.id))?;
        self.agents[number] = Some((agent, registration.qpn));
        Ok(number as u32)
    }

    fn receive(&mut self, room: usize) -> Option<Reply> {
        (self.records, self.awaits_fetch) = (0, false);
        let next = self.inbox.front()?;
        let length = next.bytes.len();
        if length > room {
            let start = Message { bytes: next.bytes[..length.min(mad::LEN)].to_vec(), ..*next };
            return Some(Reply::TooLong { start, length: length as u32 });
        }
        self.take_next().map(Reply::Message)
    }

    /// Queues what an agent received, or the header of its own request that timed out.
    pub fn deliver(
        &mut self,
        port: &Port,
        agent: AgentId,
        mut datagram: Datagram,
        timed_out: bool,
    ) {
        let Some(number) =
            self.agents.iter().position(|held| held.is_some_and(|(id, _)| id == agent))
        else {
            return;
        };
        if timed_out {
            datagram = datagram.turned_back(Header::LEN);
        }
        if self.unread + datagram.bytes.len() <= MAX_UNREAD {
            self.unread += datagram.bytes.len();
            let address = sender(port, &datagram);
            self.inbox.push_back(Message {
                agent: number as u32,
                timed_out,
                address,
                bytes: datagram.bytes,
                ..Message::default()
            });
        }
    }

    pub fn close(self, transactions: &mut Transactions) {
        for (agent, _) in self.agents.into_iter().flatten() {
            transactions.unregister(agent);
        }
    }
}

fn path_mask(port: &Port) -> u16 {
    (1 << port.lmc) - 1
}

fn outgoing(
    port: &Port,
    source_qp: Qpn,
    Message { address, bytes, .. }: Message,
) -> Result<Datagram, Refused> {
    if bytes.len() < mad::rmpp::PAYLOAD_OFFSET {
        return invalid(format!("the message has only {} bytes", bytes.len()));
    }
    let Some(&pkey) = port.pkeys.get(usize::from(address.pkey_index)) else {
        return invalid(format!("the port has no P_Key index {}", address.pkey_index));
    };
    let global = match address.grh {
        None if port.link_layer == LinkLayer::Roce => {
            return invalid("an address on RoCE needs a GRH");
        }
        None => None,
        Some(Grh { gid: dgid, gid_index, hop_limit, traffic_class, flow_label }) => {
            let Some(&sgid) =
                port.gids.get(usize::from(gid_index)).filter(|&&gid| gid != Gid::ZERO)
            else {
                return invalid(format!("the port has no GID at index {gid_index}"));
            };
            Some(GlobalRoute {
                is_roce_v1: port.gid_type(gid_index.into()) == Some(GidType::RoceV1),
                sgid,
                dgid,
                flow_label: flow_label & 0xf_ffff,
                hop_limit,
                traffic_class,
            })
        }
    };
    let is_smp = source_qp == Qpn::SMI;
    let slid = match address.lid {
        Lid::PERMISSIVE if is_smp => Lid::PERMISSIVE,
        _ => Lid(port.lid.0 | u16::from(address.path_bits) & path_mask(port)),
    };
    let route =
        Route { slid, dlid: address.lid, service_level: address.service_level & 0xf, global };
    // A Q_Key with its top bit set stands for the sending queue pair's own.
    let qkey = if address.qkey.0 >> 31 == 1 { QKey::GSI } else { address.qkey };
    Ok(Datagram {
        route,
        source_qp,
        dest_qp: if is_smp { Qpn::SMI } else { address.qpn },
        qkey,
        pkey,
        bytes,
    })
}

fn sender(port: &Port, datagram: &Datagram) -> Address {
    let route = &datagram.route;
    let grh = route.global.map(|global| Grh {
        gid: global.sgid,
        gid_index: port.gid_index(global.dgid, global.is_roce_v1).unwrap_or(0),
        hop_limit: u8::MAX,
        traffic_class: global.traffic_class,
        flow_label: global.flow_label,
    });
    Address {
        qpn: datagram.source_qp,
        qkey: QKey(0),
        lid: route.slid,
        service_level: route.service_level,
        path_bits: (route.dlid.0 & path_mask(port)) as u8,
        pkey_index: softib_core::device::admitting_key(&port.pkeys, datagram.pkey).unwrap_or(0)
            as u16,
        grh,
    }
}
