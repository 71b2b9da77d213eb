//! Asks the local port for its NodeInfo, through libibumad.

use super::stock::{Result, at, check, ensure, load, make, number};

const DIRECTED_SMP: u8 = 0x81;
const GET: u8 = 1;
const GET_RESPONSE: u8 = 0x81;
const NODE_INFO: u8 = 0x11;
const CHANNEL_ADAPTER: u8 = 1;
const PERMISSIVE_LID: usize = 0xffff;
const MAD_LEN: usize = 256;
const TIMEOUT_MS: usize = 10_000;

pub fn run() -> Result {
    load(c"libibumad.so.3")?;
    let mut request = [0; MAD_LEN];
    request[..4].copy_from_slice(&[1, DIRECTED_SMP, 1, GET]);
    request[17] = NODE_INFO;
    // The route has no hop, and both of its LIDs are permissive.
    request[32..36].fill(0xff);
    let (mut room, mut length) = ([0u64; 64], MAD_LEN as u32);
    let buffer = at(&mut room);
    // SAFETY: these are the functions' arguments, and the buffer holds libibumad's header and a datagram.
    let (status, response) = unsafe {
        check(c"umad_init", &[])?;
        let port = number(c"umad_open_port", &[0, 0])?;
        let agent = number(c"umad_register", &[port, DIRECTED_SMP.into(), 1, 0, 0])?;
        let mad = make(c"umad_get_mad", &[buffer])? as *mut [u8; MAD_LEN];
        mad.write(request);
        check(c"umad_set_addr", &[buffer, PERMISSIVE_LID, 0, 0, 0])?;
        check(c"umad_send", &[port, agent, buffer, MAD_LEN, TIMEOUT_MS, 0])?;
        number(c"umad_recv", &[port, buffer, at(&mut length), 2 * TIMEOUT_MS])?;
        (number(c"umad_status", &[buffer])?, mad.read())
    };
    ensure(status == 0, "the query got no answer")?;
    let is_right = response[3] == GET_RESPONSE && response[66] == CHANNEL_ADAPTER;
    ensure(is_right, "the answer is not an adapter's NodeInfo")
}
