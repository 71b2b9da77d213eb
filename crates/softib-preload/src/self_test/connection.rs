//! Connects two threads through librdmacm, and hangs up.

use std::net::Ipv4Addr;

use super::stock::{Failure, Result, at, check, load};
use crate::abi::{ibv_qp_cap, ibv_qp_init_attr};

const RDMA_PS_TCP: usize = 0x106;
const IBV_QPT_RC: u32 = 2;
const PORT: u16 = 7471;
const TIMEOUT_MS: usize = 10_000;

pub fn run() -> Result {
    load(c"librdmacm.so.1")?;
    let listener = listen()?;
    // If it fails, the process must end at once, or the other side would wait.
    let server = std::thread::Builder::new().spawn(move || {
        if let Err(Failure(text)) = serve(listener) {
            eprintln!("{text}");
            std::process::exit(1);
        }
    })?;
    let client = new_id()?;
    // SAFETY: these are the functions' arguments.
    unsafe {
        check(c"rdma_resolve_addr", &[client, 0, at(&mut address()), TIMEOUT_MS])?;
        check(c"rdma_resolve_route", &[client, TIMEOUT_MS])?;
        create_qp(client)?;
        check(c"rdma_connect", &[client, 0])?;
        check(c"rdma_disconnect", &[client])?;
        server.join().map_err(|_| Failure("the server's thread panicked".into()))?;
        check(c"rdma_destroy_id", &[listener])
    }
}

fn address() -> libc::sockaddr_in {
    let sin_addr = libc::in_addr { s_addr: Ipv4Addr::LOCALHOST.to_bits().to_be() };
    let (sin_family, sin_port) = (libc::AF_INET as u16, PORT.to_be());
    libc::sockaddr_in { sin_family, sin_port, sin_addr, sin_zero: [0; 8] }
}

/// Without a channel, each call on it waits for its event.
fn new_id() -> Result<usize> {
    let mut id = 0usize;
    // SAFETY: these are the function's arguments.
    unsafe { check(c"rdma_create_id", &[0, at(&mut id), 0, RDMA_PS_TCP]) }?;
    Ok(id)
}

fn listen() -> Result<usize> {
    let id = new_id()?;
    // SAFETY: these are the functions' arguments.
    unsafe {
        check(c"rdma_bind_addr", &[id, at(&mut address())])?;
        check(c"rdma_listen", &[id, 1])?;
    }
    Ok(id)
}

fn serve(listener: usize) -> Result {
    let mut id = 0usize;
    // SAFETY: these are the functions' arguments.
    unsafe {
        check(c"rdma_get_request", &[listener, at(&mut id)])?;
        create_qp(id)?;
        check(c"rdma_accept", &[id, 0])?;
        check(c"rdma_disconnect", &[id])
    }
}

fn create_qp(id: usize) -> Result {
    let cap = ibv_qp_cap { max_send_wr: 1, max_recv_wr: 1, ..Default::default() };
    let mut attributes = ibv_qp_init_attr { cap, qp_type: IBV_QPT_RC, ..Default::default() };
    // SAFETY: these are the function's arguments.
    unsafe { check(c"rdma_create_qp", &[id, 0, at(&mut attributes)]) }
}
