//! Reads a child process's memory over an RC queue pair, and compares the bytes.

use std::ffi::c_int;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use super::stock::{Failure, Result, at, check, ensure, make};
use crate::abi::*;

/// Many packets, and within the least limit on locked memory that is common.
const LENGTH: usize = 32 << 10;
const IBV_QPT_RC: u32 = 2;
const IBV_MTU_1024: u32 = 3;
const IBV_WR_RDMA_READ: u32 = 4;
const LOCAL_WRITE_AND_REMOTE_READ: u32 = 1 | 4;
/// The states on the way to RTS, each with the attributes that it requires.
const STEPS: [(u32, usize); 3] = [(1, 0x39), (2, 0x12_9181), (3, 0x1_2e01)];

/// One end, which has told the other its queue pair, key and address.
struct End {
    context: &'static ibv_context,
    channel: usize,
    cq: usize,
    qp: usize,
    local: ibv_sge,
    remote: Rdma,
}

pub fn run() -> Result {
    let expected: Vec<u8> = (0..LENGTH).map(|index| (index % 251) as u8).collect();
    let (mut socket, mut childs) = UnixStream::pair()?;
    // SAFETY: the process has one thread.
    match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error().into()),
        0 => {
            drop(socket);
            End::connect(&mut childs, expected.leak())?;
            // Its adapter serves the read meanwhile.
            return Ok(childs.read(&mut [0]).map(drop)?);
        }
        _ => drop(childs),
    }
    let found = vec![0; LENGTH].leak();
    End::connect(&mut socket, found)?.read()?;
    ensure(*found == expected, "the bytes that arrived are not those that were sent")
}

fn exchange(socket: &mut UnixStream, own: [u64; 3]) -> Result<[u64; 3]> {
    let mut theirs = [[0; 8]; 3];
    socket
        .write_all(own.map(u64::to_ne_bytes).as_flattened())
        .and_then(|()| socket.read_exact(theirs.as_flattened_mut()))
        .map_err(|_| Failure("the other process has failed".into()))?;
    Ok(theirs.map(u64::from_ne_bytes))
}

impl End {
    fn connect(socket: &mut UnixStream, bytes: &mut [u8]) -> Result<Self> {
        let (address, access) = (at(bytes), LOCAL_WRITE_AND_REMOTE_READ);
        let mut port = ibv_port_attr::default();
        // SAFETY: these are the functions' arguments and results, and nothing is ever freed.
        unsafe {
            let device = *(make(c"ibv_get_device_list", &[0])? as *const usize);
            ensure(device != 0, "there is no device")?;
            let context = make(c"ibv_open_device", &[device])?;
            check(c"ibv_query_port", &[context, 1, at(&mut port)])?;
            let pd = make(c"ibv_alloc_pd", &[context])?;
            let region = make(c"ibv_reg_mr", &[pd, address, bytes.len(), access as usize])?;
            let (region, channel) =
                (&*(region as *const ibv_mr), make(c"ibv_create_comp_channel", &[context])?);
            let cq = make(c"ibv_create_cq", &[context, 1, 0, channel, 0])?;
            let mut initial = ibv_qp_init_attr {
                send_cq: cq as _,
                recv_cq: cq as _,
                cap: ibv_qp_cap { max_send_wr: 1, max_send_sge: 1, ..Default::default() },
                qp_type: IBV_QPT_RC,
                sq_sig_all: 1,
                ..Default::default()
            };
            let qp = make(c"ibv_create_qp", &[pd, at(&mut initial)])?;
            let (lkey, rkey, qpn) =
                (region.lkey.get(), region.rkey.get(), (*(qp as *const ibv_qp)).qp_num);
            let [qpn, rkey, remote_addr] =
                exchange(socket, [qpn.into(), rkey.into(), address as u64])?;
            let mut attributes = ibv_qp_attr {
                path_mtu: IBV_MTU_1024,
                dest_qp_num: qpn as u32,
                qp_access_flags: access,
                ah_attr: ibv_ah_attr { dlid: port.lid, port_num: 1, ..Default::default() },
                max_rd_atomic: 1,
                max_dest_rd_atomic: 1,
                port_num: 1,
                timeout: 18,
                retry_cnt: 7,
                ..Default::default()
            };
            for (state, mask) in STEPS {
                attributes.qp_state = state;
                check(c"ibv_modify_qp", &[qp, at(&mut attributes), mask])?;
            }
            // Both are ready.
            exchange(socket, [0; 3])?;
            let local = ibv_sge { addr: address as u64, length: bytes.len() as u32, lkey };
            let remote = Rdma { remote_addr, rkey: rkey as u32 };
            Ok(Self { context: &*(context as *const ibv_context), channel, cq, qp, local, remote })
        }
    }

    fn read(&self) -> Result {
        let mut request = ibv_send_wr {
            sg_list: &self.local,
            num_sge: 1,
            opcode: IBV_WR_RDMA_READ,
            wr: Remote { rdma: self.remote },
            ..Default::default()
        };
        let (ops, mut unused, mut completion) = (&self.context.ops, 0usize, ibv_wc::default());
        let unused = at(&mut unused);
        // SAFETY: these are the functions' arguments. The header's inline ones call through this table.
        unsafe {
            let inline = |function: Function, a: usize, b: usize, c: usize| {
                type Verb = unsafe extern "C" fn(usize, usize, usize) -> c_int;
                std::mem::transmute::<Function, Verb>(function)(a, b, c)
            };
            ensure(inline(ops.req_notify_cq, self.cq, 0, 0) == 0, "ibv_req_notify_cq failed")?;
            let posted = inline(ops.post_send, self.qp, at(&mut request), unused);
            ensure(posted == 0, "ibv_post_send failed")?;
            check(c"ibv_get_cq_event", &[self.channel, unused, unused])?;
            let found = inline(ops.poll_cq, self.cq, 1, at(&mut completion));
            ensure(found == 1, "ibv_poll_cq found no completion")?;
        }
        ensure(completion.status == 0, &format!("the READ ended in status {}", completion.status))
    }
}
