//! The `umadN` files, at version 5 of Linux's interface: C structs in, typed requests out.

use softib_core::errno::Errno;
use softib_fabric::fabric;
use softib_fabric::fabric::FileRecord;
use softib_ipc::file_pipe::{self, MAD_LEN};
use softib_subnet::umad::{Address, Grh, MAX_MESSAGE_LEN, Message, Registration, Reply, Request};
use softib_wire::mad::{self, Class, Header};
use softib_wire::{Gid, Lid, QKey, Qpn};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::declare::c_structs;
use crate::file::{File, Kind};
use crate::process::Process;

const IOCTL_TYPE: u32 = 0x1b;
const REGISTER: u32 = libc::_IOWR::<ib_user_mad_reg_req>(IOCTL_TYPE, 1) as u32;
const UNREGISTER: u32 = libc::_IOW::<u32>(IOCTL_TYPE, 2) as u32;
const ENABLE_PKEY: u32 = libc::_IO(IOCTL_TYPE, 3) as u32;
const REGISTER_2: u32 = libc::_IOWR::<ib_user_mad_reg_req2>(IOCTL_TYPE, 4) as u32;
/// The only flag of [`REGISTER_2`].
const USER_RMPP: u32 = 1;

c_structs! {
    /// `qpn`, `qkey`, `lid` and `flow_label` are big-endian.
    struct ib_user_mad_hdr {
        id: u32,
        status: u32,
        timeout_ms: u32,
        retries: u32,
        length: u32,
        qpn: u32,
        qkey: u32,
        lid: u16,
        sl: u8,
        path_bits: u8,
        grh_present: u8,
        gid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
        gid: [u8; 16],
        flow_label: u32,
        pkey_index: u16,
        reserved: [u8; 6],
    }

    struct ib_user_mad_reg_req {
        id: u32,
        method_mask: [u8; 16],
        qpn: u8,
        mgmt_class: u8,
        mgmt_class_version: u8,
        oui: [u8; 3],
        rmpp_version: u8,
        _padding: u8,
    }

    struct ib_user_mad_reg_req2 {
        id: u32,
        qpn: u32,
        mgmt_class: u8,
        mgmt_class_version: u8,
        res: u16,
        flags: u32,
        method_mask: [u64; 2],
        oui: u32,
        rmpp_version: u8,
        reserved: [u8; 3],
    }
}

/// The header ends before its P_Key index until the program asks for that.
fn header_len(file: File<'_>) -> usize {
    match file.kind {
        Kind::UmadWithPKeyIndex => size_of::<ib_user_mad_hdr>(),
        _ => std::mem::offset_of!(ib_user_mad_hdr, pkey_index),
    }
}

fn request(process: &impl Process, file: File<'_>, request: Request) -> Result<Reply, Errno> {
    match process.request(fabric::Request::Umad(file.id, request))? {
        fabric::Reply::Umad(reply) => Ok(reply),
        _ => Err(Errno::EPROTO),
    }
}

pub fn write(process: &impl Process, file: File<'_>, written: &[u8]) -> Result<usize, Errno> {
    let (start, bytes) = written.split_at_checked(header_len(file)).ok_or(Errno::EINVAL)?;
    if bytes.len() > MAX_MESSAGE_LEN {
        return Err(Errno::ENOMEM);
    }
    let mut header = ib_user_mad_hdr::default();
    header.as_mut_bytes()[..start.len()].copy_from_slice(start);
    let message = Message {
        agent: header.id,
        timed_out: false,
        timeout_ms: header.timeout_ms,
        retries: header.retries,
        address: address_of(&header),
        bytes: bytes.to_vec(),
    };
    send(process, file, message).map(|()| written.len())
}

fn send(process: &impl Process, file: File<'_>, message: Message) -> Result<(), Errno> {
    let accepted = &process.state().umad_sends;
    let header = Header::parse(&message.bytes).map_err(|_| Errno::EINVAL)?;
    // Only a program that waits for a response cannot tell when its request went out.
    let is_plain_request = message.timeout_ms != 0
        && !header.method.is_response()
        && message.bytes.len() == mad::LEN
        && message.address.grh.is_none();
    let (agent, pkey_index) = ((file.id, message.agent), message.address.pkey_index);
    let transaction = header.transaction_id as u32;
    if is_plain_request && accepted.try_extend(agent, pkey_index, transaction) {
        process.tell(fabric::Request::Umad(file.id, Request::Send(message)));
        return Ok(());
    }
    request(process, file, Request::Send(message))?;
    if is_plain_request {
        accepted.insert(agent, pkey_index, transaction);
    }
    Ok(())
}

/// A buffer that holds only the first datagram of a longer message gets that, and `ENOSPC`.
pub fn read(process: &impl Process, file: File<'_>, buffer: &mut [u8]) -> Result<usize, Errno> {
    let _ticket = process.state().commands.lock();
    let parts = buffer.split_at_mut_checked(header_len(file));
    let (start, room) = parts.filter(|(_, room)| room.len() >= mad::LEN).ok_or(Errno::EINVAL)?;
    let receive = Request::Receive { room: room.len().try_into().unwrap_or(u32::MAX) };
    if !file_pipe::is_readable(file.pipe)? {
        return Err(Errno::EAGAIN);
    }
    let reply = match file_pipe::read::<MAD_LEN>(file.pipe)?.0 {
        FileRecord::Mad(message) => Reply::Message(message),
        FileRecord::Fetch => request(process, file, receive)?,
        FileRecord::CmEvent(_) => return Err(Errno::EPROTO),
    };
    let (message, length) = match reply {
        Reply::Message(message) => (message, None),
        Reply::TooLong { start, length } => (start, Some(length as usize)),
        _ => return Err(Errno::EPROTO),
    };
    room.get_mut(..message.bytes.len()).ok_or(Errno::EINVAL)?.copy_from_slice(&message.bytes);
    let total = start.len() + length.unwrap_or(message.bytes.len());
    start.copy_from_slice(&header_of(&message, total).as_bytes()[..start.len()]);
    if length.is_some() { Err(Errno::ENOSPC) } else { Ok(total) }
}

fn address_of(header: &ib_user_mad_hdr) -> Address {
    Address {
        qpn: Qpn::new(u32::from_be(header.qpn)),
        qkey: QKey(u32::from_be(header.qkey)),
        lid: Lid(u16::from_be(header.lid)),
        service_level: header.sl,
        path_bits: header.path_bits,
        pkey_index: header.pkey_index,
        grh: (header.grh_present != 0).then_some(Grh {
            gid: Gid(header.gid),
            gid_index: header.gid_index,
            hop_limit: header.hop_limit,
            traffic_class: header.traffic_class,
            flow_label: u32::from_be(header.flow_label),
        }),
    }
}

fn header_of(message: &Message, length: usize) -> ib_user_mad_hdr {
    let (address, grh) = (&message.address, message.address.grh.unwrap_or_default());
    ib_user_mad_hdr {
        id: message.agent,
        status: if message.timed_out { Errno::ETIMEDOUT.0 as u32 } else { 0 },
        length: length as u32,
        qpn: address.qpn.get().to_be(),
        lid: address.lid.0.to_be(),
        sl: address.service_level,
        path_bits: address.path_bits,
        grh_present: address.grh.is_some().into(),
        gid_index: grh.gid_index,
        hop_limit: grh.hop_limit,
        traffic_class: grh.traffic_class,
        gid: grh.gid.0,
        flow_label: grh.flow_label.to_be(),
        pkey_index: address.pkey_index,
        ..ib_user_mad_hdr::default()
    }
}

pub fn ioctl(
    process: &impl Process,
    file: File<'_>,
    command: u32,
    argument: u64,
) -> Result<(), Errno> {
    match command {
        ENABLE_PKEY => Kind::UmadWithPKeyIndex.mark(file.pipe),
        REGISTER => update(process, argument, |asked| register(process, file, asked)),
        REGISTER_2 => update(process, argument, |asked| register_2(process, file, asked)),
        UNREGISTER => {
            let mut agent = 0u32;
            process.copy_in(argument, agent.as_mut_bytes())?;
            process.state().umad_sends.remove((file.id, agent));
            request(process, file, Request::Unregister { agent }).map(drop)
        }
        _ => Err(Errno::ENOTTY),
    }
}

/// Changes the struct at `address`, even if `change` then fails.
fn update<T: FromBytes + IntoBytes + Immutable>(
    process: &impl Process,
    address: u64,
    change: impl FnOnce(&mut T) -> Result<(), Errno>,
) -> Result<(), Errno> {
    let mut value = T::new_zeroed();
    process.copy_in(address, value.as_mut_bytes())?;
    let outcome = change(&mut value);
    process.copy_out(address, value.as_bytes())?;
    outcome
}

fn register(
    process: &impl Process,
    file: File<'_>,
    asked: &mut ib_user_mad_reg_req,
) -> Result<(), Errno> {
    let [high, middle, low] = asked.oui;
    let registration = Registration {
        qpn: Qpn::new(asked.qpn.into()),
        class: Class(asked.mgmt_class),
        class_version: asked.mgmt_class_version,
        methods: methods(zerocopy::transmute!(asked.method_mask)),
        oui: u32::from_be_bytes([0, high, middle, low]),
        rmpp_version: asked.rmpp_version,
        user_rmpp: false,
    };
    asked.id = agent_for(process, file, registration)?;
    Ok(())
}

/// Unknown flags are refused, and replaced by the known ones.
fn register_2(
    process: &impl Process,
    file: File<'_>,
    asked: &mut ib_user_mad_reg_req2,
) -> Result<(), Errno> {
    if asked.flags & !USER_RMPP != 0 {
        asked.flags = USER_RMPP;
        return Err(Errno::EINVAL);
    }
    let registration = Registration {
        qpn: Qpn::new(asked.qpn.min(Qpn::MULTICAST.get())),
        class: Class(asked.mgmt_class),
        class_version: asked.mgmt_class_version,
        methods: methods(asked.method_mask),
        oui: asked.oui,
        rmpp_version: asked.rmpp_version,
        user_rmpp: asked.flags == USER_RMPP,
    };
    asked.id = agent_for(process, file, registration)?;
    Kind::UmadWithPKeyIndex.mark(file.pipe)
}

fn methods([low, high]: [u64; 2]) -> u128 {
    u128::from(high) << 64 | u128::from(low)
}

fn agent_for(
    process: &impl Process,
    file: File<'_>,
    registration: Registration,
) -> Result<u32, Errno> {
    match request(process, file, Request::Register(registration))? {
        Reply::Agent(agent) => Ok(agent),
        _ => Err(Errno::EPROTO),
    }
}

#[test]
#[cfg(feature = "stock")]
fn our_structs_match_the_header() {
    assert_eq!(softib_layout::complaints(&["rdma/ib_user_mad.h"], LAYOUTS), "");
}
