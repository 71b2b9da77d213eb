//! What programs do with the umad files, and so every MAD that the agents can be sent.

use std::os::fd::RawFd;

use serde::{Deserialize, Serialize};
use softib_wire::mad::{self, Class, Header, Method};

use crate::kernel::{self, Mishap};
use crate::program::{self, ADDRESS};
use crate::seeds::{self, Seeds};
use softib_ipc::sysfs::DeviceFile;

/// The ioctls of rdma/ib_user_mad.h: register, unregister, enable P_Keys, and register again.
const IOCTLS: [u32; 4] = [0xc01c_1b01, 0x4004_1b02, 0x1b03, 0xc028_1b04];
const HEADER_LEN: usize = 64;

#[derive(Serialize, Deserialize)]
enum Step {
    Ioctl(u8, Vec<u8>),
    /// The bytes are padded with zeros to a whole MAD, and then by `more`.
    Write {
        header: Vec<u8>,
        mad: Vec<u8>,
        more: i16,
    },
    Read {
        room: u16,
    },
    /// Writes back what was last read, as a response and with some bytes replaced.
    Answer {
        edits: Vec<(u16, u8)>,
        more: u16,
    },
    HoldIssm,
    OtherHost,
    Mishap(Mishap),
}

pub fn run(bytes: &[u8]) {
    let Some((&choice, script)) = bytes.split_first() else { return };
    kernel::boot(choice);
    let [b, a] = [1, 0].map(|host| {
        kernel::with(|kernel| kernel.host = host);
        program::open(DeviceFile::Umad(0)).unwrap()
    });
    let mut last_read = Vec::new();
    for step in crate::steps(script) {
        take(step, [a, b][kernel::with(|kernel| kernel.host) as usize], &mut last_read);
    }
}

fn take(step: Step, fd: RawFd, last_read: &mut Vec<u8>) {
    let write = |bytes: &[u8]| {
        program::call(fd, Vec::new(), |program, file| softib_devfile::write(program, file, bytes))
    };
    match step {
        Step::Ioctl(which, mut argument) => {
            argument.resize(64, 0);
            let request = IOCTLS[usize::from(which) % IOCTLS.len()];
            program::call(fd, argument, |program, file| {
                softib_devfile::ioctl(program, file, request, ADDRESS)
            });
        }
        Step::Write { mut header, mad, more } => {
            header.resize(HEADER_LEN, 0);
            header.extend(mad);
            header.resize((HEADER_LEN + mad::LEN).saturating_add_signed(more.into()), 0);
            write(&header);
        }
        Step::Read { room } => {
            let mut buffer = vec![0; room.into()];
            let read = program::call(fd, Vec::new(), |program, file| {
                softib_devfile::read(program, file, &mut buffer)
            });
            if let Some(Ok(length)) = read {
                *last_read = buffer[..length].to_vec();
            }
        }
        Step::Answer { edits, more } => {
            let mut bytes = last_read.clone();
            bytes.resize(HEADER_LEN + mad::LEN + usize::from(more % 16_384), 0);
            bytes[HEADER_LEN + 3] |= 0x80;
            for (at, byte) in edits {
                bytes[usize::from(at) % (HEADER_LEN + mad::LEN)] = byte;
            }
            write(&bytes);
        }
        Step::HoldIssm => _ = program::open(DeviceFile::Issm(0)),
        Step::OtherHost => kernel::with(|kernel| kernel.host ^= 1),
        Step::Mishap(mishap) => kernel::with(|kernel| kernel.suffer(mishap)),
    }
}

fn register(header: &Header, methods: u8) -> Step {
    let qpn = u8::from(!header.class.is_subnet_management());
    let rmpp = u8::from(header.class == Class::SUBNET_ADMINISTRATION || header.class.has_oui());
    let mut argument = vec![0, 0, 0, 0, qpn, 0, 0, 0, header.class.0, header.class_version];
    argument.resize(40, 0);
    (argument[16], argument[32], argument[36]) = (methods, header.class.has_oui().into(), rmpp);
    Step::Ioctl(3, argument)
}

fn send(request: &Header, lid: u16, body: &[u8], more: i16) -> Step {
    let mut header = vec![0; 30];
    (header[8], header[12]) = (100, 1);
    if !request.class.is_subnet_management() {
        (header[23], header[24], header[25]) = (1, 0x80, 1);
    }
    header[28..].copy_from_slice(&lid.to_be_bytes());
    Step::Write { header, mad: [&request.to_bytes(), body].concat(), more }
}

pub fn seeds() -> Seeds {
    kernel::boot(0);
    let [a, b] = kernel::with(|kernel| [0, 1].map(|host| kernel.port(host)));
    let switch = (1..).find(|lid| ![a.lid.0, b.lid.0].contains(lid)).unwrap();
    let read = || Step::Read { room: 4000 };
    let mut all = Vec::new();
    for mut request in seeds::requests() {
        let mut body = vec![0; mad::LEN - Header::LEN];
        let lids = match request.class {
            Class::SUBNET_DIRECTED => vec![u16::MAX],
            Class::SUBNET_ADMINISTRATION => vec![a.sm_lid.0],
            _ => vec![b.lid.0, switch],
        };
        if request.class == Class::SUBNET_DIRECTED {
            (request.class_specific, body[105], body[106]) = (2, 1, 2);
            body[8..12].fill(0xff);
        }
        for lid in lids {
            // A valid Set is hard to guess, so set what was got.
            let set = Step::Answer { edits: vec![(HEADER_LEN as u16 + 3, Method::SET.0)], more: 0 };
            let steps = [register(&request, 0), send(&request, lid, &body, 0), read(), set];
            let choice = if lid == u16::MAX { 2 } else { 0 };
            all.push([vec![choice], seeds::script(&steps)].concat());
        }
    }
    // Long messages between two programs, in a vendor's class.
    let request = Header::new(Class(0x30), 1, Method::GET, 1);
    let body = [1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1];
    for rule in 0..10 {
        let steps = [
            Step::OtherHost,
            Step::HoldIssm,
            register(&request, 0b10),
            Step::OtherHost,
            register(&request, 0),
            Step::Mishap(Mishap::Fault(rule)),
            send(&request, b.lid.0, &body, 900),
            Step::Mishap(Mishap::Wait { doublings: 21 }),
            Step::Mishap(Mishap::Forge { packet: 1, edits: vec![(25, 2)], is_reflected: false }),
            Step::OtherHost,
            Step::Read { room: 320 },
            read(),
            Step::Answer { edits: vec![(HEADER_LEN as u16 + 26, 1)], more: 700 },
            Step::OtherHost,
            read(),
        ];
        all.push([vec![0], seeds::script(&steps)].concat());
    }
    all
}
