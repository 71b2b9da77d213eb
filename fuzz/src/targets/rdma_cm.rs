//! What programs write to the rdma_cm file, and ask of the connection manager under it, while the
//! messages between their hosts are lost, repeated and forged.

use std::os::fd::RawFd;

use serde::{Deserialize, Serialize};
use softib_cm::ib_cm::{self, Call, Connect, Listen, Lookup, Offer, Path, Service};
use softib_core::device::Port;
use softib_core::id::FileId;
use softib_fabric::fabric::{FileKind, Reply, Request};
use softib_transport::QpState;
use softib_wire::cm::{AprStatus, Failover};
use softib_wire::{Qpn, ServiceId};

use crate::kernel::{self, Mishap};
use crate::program::{self, ADDRESS};
use crate::seeds::{self, Seeds};
use softib_ipc::sysfs::DeviceFile;

// The commands of rdma/rdma_user_cm.h.
const CREATE_ID: u8 = 0;
const DESTROY_ID: u8 = 1;
const RESOLVE_ROUTE: u8 = 4;
const QUERY_ROUTE: u8 = 5;
const CONNECT: u8 = 6;
const LISTEN: u8 = 7;
const ACCEPT: u8 = 8;
const REJECT: u8 = 9;
const DISCONNECT: u8 = 10;
const INIT_QP_ATTR: u8 = 11;
const GET_EVENT: u8 = 12;
const SET_OPTION: u8 = 14;
const JOIN_IP_MCAST: u8 = 16;
const LEAVE_MCAST: u8 = 17;
const MIGRATE_ID: u8 = 18;
const QUERY: u8 = 19;
const BIND: u8 = 20;
const RESOLVE_ADDR: u8 = 21;
const JOIN_MCAST: u8 = 22;
const RESOLVE_IB_SERVICE: u8 = 23;
const WRITE_CM_EVENT: u8 = 24;

const LONGEST_BODY: usize = 320;

#[derive(Serialize, Deserialize)]
enum Step {
    /// The body is zeros, but for `pieces` at their offsets.
    Write {
        command: u8,
        pieces: Vec<(u16, Vec<u8>)>,
        cut: u8,
        room: u16,
    },
    /// A call on the ID that this host learned of `nth`.
    Call {
        nth: u8,
        call: Call,
    },
    Cm(ib_cm::Request),
    OtherHost,
    OtherFile,
    Mishap(Mishap),
}

struct Program {
    files: [RawFd; 2],
    cm: FileId,
    handles: Vec<ib_cm::Handle>,
}

pub fn run(bytes: &[u8]) {
    let Some((&choice, script)) = bytes.split_first() else { return };
    kernel::boot(choice);
    let mut programs = [1, 0].map(Program::start);
    programs.reverse();
    for step in crate::steps(script) {
        let program = &mut programs[kernel::with(|kernel| kernel.host) as usize];
        match step {
            Step::Write { command, pieces, cut, room } => program.write(command, pieces, cut, room),
            Step::Call { nth, call } => {
                if let Some(&handle) = program.handles.get(usize::from(nth)) {
                    program.ask(ib_cm::Request::Call(handle, call));
                    program.ask(ib_cm::Request::QpAttributes(handle, QpState::Rts));
                }
            }
            Step::Cm(request) => program.ask(request),
            Step::OtherHost => kernel::with(|kernel| kernel.host ^= 1),
            Step::OtherFile => program.files.reverse(),
            Step::Mishap(mishap) => kernel::with(|kernel| kernel.suffer(mishap)),
        }
    }
}

impl Program {
    fn start(host: u32) -> Self {
        kernel::with(|kernel| kernel.host = host);
        let files = [(); 2].map(|()| program::open(DeviceFile::RdmaCm).unwrap());
        let cm = kernel::with(|kernel| kernel.open_file(FileKind::Cm)).unwrap().1;
        Self { files, cm, handles: Vec::new() }
    }

    fn ask(&mut self, request: ib_cm::Request) {
        let handle = match kernel::with(|kernel| kernel.request(Request::Cm(self.cm, request))) {
            Ok(Reply::Cm(ib_cm::Reply::Created(handle))) => handle,
            Ok(Reply::Cm(ib_cm::Reply::Indication(device, told))) => {
                ib_cm::Handle { device, id: told.id }
            }
            _ => return,
        };
        if !self.handles.contains(&handle) {
            self.handles.push(handle);
        }
    }

    fn write(&self, command: u8, pieces: Vec<(u16, Vec<u8>)>, cut: u8, room: u16) {
        let mut body = vec![0; LONGEST_BODY];
        for (at, piece) in pieces {
            for (to, from) in body.iter_mut().skip(at.into()).zip(piece) {
                *to = from;
            }
        }
        // Pointers are the caller's promise, so they are the only fields that the fuzzer cannot choose.
        let (pointer_at, memory) = match command {
            SET_OPTION => (Some(0), body[24..].to_vec()),
            CREATE_ID => (Some(8), vec![0; room.into()]),
            DESTROY_ID | QUERY_ROUTE | INIT_QP_ATTR | GET_EVENT | JOIN_IP_MCAST | LEAVE_MCAST
            | MIGRATE_ID | QUERY | JOIN_MCAST => (Some(0), vec![0; room.into()]),
            _ => (None, Vec::new()),
        };
        if let Some(at) = pointer_at {
            body[at..][..8].copy_from_slice(&ADDRESS.to_ne_bytes());
        }
        match command {
            SET_OPTION => body[21..24].fill(0),
            MIGRATE_ID => body[12..16].copy_from_slice(&self.files[1].to_ne_bytes()),
            _ => {}
        }
        let length = LONGEST_BODY.saturating_sub(2 * usize::from(cut));
        let sizes = [length as u16, room].map(u16::to_ne_bytes);
        let bytes = [&u32::from(command).to_ne_bytes(), sizes.as_flattened(), &body].concat();
        program::call(self.files[0], memory, |program, file| {
            softib_devfile::write(program, file, &bytes)
        });
    }
}

fn write(command: u8, pieces: &[(u16, &[u8])]) -> Step {
    let pieces = pieces.iter().map(|(at, bytes)| (*at, bytes.to_vec())).collect();
    Step::Write { command, pieces, cut: 0, room: 512 }
}

/// Host b listens, and host a connects. `address` gives a host's socket address, and its size.
fn rdma_cm_session(space: u16, address: &dyn Fn(u32) -> (Vec<u8>, u8), answer: u8) -> Vec<Step> {
    let create = || write(CREATE_ID, &[(16, &space.to_ne_bytes()), (18, &[2])]);
    let event = || write(GET_EVENT, &[]);
    let ((own, size), (peer, _)) = (address(0), address(1));
    let parameters = [(0, &[0, 1][..]), (264, &[4, 0, 1, 1, 0, 7, 7, 1])];
    let group = [2, 0, 0, 0, 239, 0, 0, 1];
    vec![
        Step::OtherHost,
        create(),
        write(BIND, &[(4, &[size]), (8, &peer)]),
        write(LISTEN, &[]),
        Step::OtherHost,
        create(),
        write(SET_OPTION, &[(20, &[1]), (24, &[32])]),
        write(
            RESOLVE_ADDR,
            &[(4, &[200, 0, 0, 0, size, 0, size]), (16, &own[..size.into()]), (144, &peer)],
        ),
        event(),
        write(JOIN_MCAST, &[(20, &[16]), (24, &group)]),
        write(RESOLVE_ROUTE, &[(4, &[200])]),
        event(),
        write(QUERY, &[(12, &[1])]),
        write(CONNECT, &parameters),
        Step::OtherHost,
        event(),
        write(INIT_QP_ATTR, &[(8, &[1]), (12, &[2])]),
        match answer {
            ACCEPT => write(ACCEPT, &[(8, &[0, 2]), (272, parameters[1].1), (280, &[1])]),
            _ => write(REJECT, &[(0, &[1, 0, 0, 0, 9])]),
        },
        Step::OtherHost,
        event(),
        write(ACCEPT, &[]),
        write(QUERY_ROUTE, &[]),
        write(DISCONNECT, &[]),
        Step::Mishap(Mishap::Wait { doublings: 24 }),
        event(),
        write(LEAVE_MCAST, &[]),
        write(WRITE_CM_EVENT, &[(8, &[18])]),
        write(RESOLVE_IB_SERVICE, &[(8, &[7]), (80, &[1])]),
        Step::OtherFile,
        write(MIGRATE_ID, &[]),
        write(DESTROY_ID, &[]),
    ]
}

/// The client gives a path record in place of resolving its route.
fn own_path_session(mut steps: Vec<Step>, [sgid, dgid]: &[[u8; 16]; 2]) -> Vec<Step> {
    let option = (12, &[1, 0, 0, 0, 1, 0, 0, 0, 72, 0, 0, 0, 0x2b][..]);
    let rest = (72, &[0, 2, 0, 1, 0, 0, 0, 0, 0, 0x81, 0xff, 0xff, 0, 0, 0x81][..]);
    let resolves = |step: &Step| matches!(step, Step::Write { command: RESOLVE_ROUTE, .. });
    let index = steps.iter().position(resolves).unwrap();
    steps[index] = write(SET_OPTION, &[option, (40, dgid), (56, sgid), rest]);
    steps
}

fn path_between(from: &Port, to: &Port) -> Path {
    let (sgid, dgid, slid, dlid) = (from.gids[0], to.gids[0], from.lid, to.lid);
    Path { sgid, dgid, slid, dlid, ..Path::default() }
}

/// Both hosts connect, and their delayed requests cross.
fn peer_to_peer_session() -> Vec<Step> {
    let [a, b] = kernel::with(|kernel| [0, 1].map(|host| kernel.port(host)));
    let mut steps = vec![Step::Mishap(Mishap::Fault(3))];
    for (from, to) in [(&a, &b), (&b, &a)] {
        let connect = Connect::new(ServiceId(7), path_between(from, to), Offer::default());
        let call = Call::Connect(Connect { peer_to_peer: true, ..connect }.into());
        let create = Step::Cm(ib_cm::Request::Create(from.id.device));
        steps.extend([create, Step::Call { nth: 0, call }, Step::OtherHost]);
    }
    steps.push(Step::Mishap(Mishap::Wait { doublings: 11 }));
    steps
}

fn cm_session(is_lookup: bool) -> Vec<Step> {
    let [a, b] = kernel::with(|kernel| [0, 1].map(|host| kernel.port(host)));
    let (path, service) = (path_between(&a, &b), ServiceId(7));
    let offer = || Offer { qpn: Qpn::new(0x100), ..Offer::default() };
    let call = |nth, call| Step::Call { nth, call };
    let other_host = || [Step::OtherHost, Step::Cm(ib_cm::Request::NextIndication)];
    let none = Vec::new;
    let mut steps = vec![
        Step::OtherHost,
        Step::Cm(ib_cm::Request::Create(b.id.device)),
        call(0, Call::Listen(Listen::new(service))),
        Step::OtherHost,
        Step::Cm(ib_cm::Request::Create(a.id.device)),
    ];
    let connect = Connect { alternate: Some(path), ..Connect::new(service, path, offer()) };
    let calls = match is_lookup {
        true => vec![
            Call::Lookup(Lookup::new(service, path, none()).into()),
            Call::AnswerLookup(Service::default()),
        ],
        false => vec![
            Call::Connect(connect.into()),
            Call::Accept { offer: offer(), failover: Failover::ACCEPTED },
            Call::ReadyToUse { private_data: none() },
            Call::NotifyMigrated,
            Call::ProposePath { path, private_data: none() },
            Call::AnswerPath { status: AprStatus(0), info: none(), private_data: none() },
            Call::Disconnect { private_data: none() },
            Call::ConfirmDisconnect { private_data: none() },
        ],
    };
    for (turn, next) in calls.into_iter().enumerate() {
        steps.push(call(turn as u8 % 2, next));
        steps.extend(other_host());
    }
    steps
}

pub fn seeds() -> Seeds {
    let mut all = Vec::new();
    for choice in [0, 1, 2] {
        kernel::boot(choice);
        let gids = kernel::with(|kernel| [0, 1].map(|host| kernel.port(host).gids[0].0));
        let ip = |host| ([&[2, 0, 0x20, 0, 127, 0, 1, 1 + host as u8][..], &[0; 8]].concat(), 16);
        let ib = |host| {
            let service = [0, 0, 0, 0, 1, 0x3f, 0x20, 0];
            let front = [27, 0, 0xff, 0xff, 0, 0, 0, 0];
            ([&front[..], &gids[host as usize], &service, &[0xff; 8], &[0; 8]].concat(), 48)
        };
        let sessions = [
            rdma_cm_session(0x106, &ip, ACCEPT),
            rdma_cm_session(0x106, &ip, REJECT),
            rdma_cm_session(0x111, &ip, ACCEPT),
            rdma_cm_session(0x13f, &ib, ACCEPT),
            own_path_session(rdma_cm_session(0x106, &ip, ACCEPT), &gids),
            peer_to_peer_session(),
            cm_session(false),
            cm_session(true),
        ];
        for steps in sessions {
            all.push([vec![choice], seeds::script(&steps)].concat());
            for cut in (5..steps.len()).step_by(3) {
                let forge =
                    Mishap::Forge { packet: 0, edits: vec![(17, 0x11)], is_reflected: true };
                let rest = [forge, Mishap::Fault(cut as u8)].map(Step::Mishap);
                let parts = [&steps[..cut], &rest, &steps[cut..]].map(seeds::script);
                all.push([vec![choice], parts.concat()].concat());
            }
        }
    }
    all
}
