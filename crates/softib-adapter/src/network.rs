//! An adapter's share of a real network: it sends by itself, and takes what the kernel steers to it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use softib_core::time::Instant;
use softib_fabric::fabric::{QPNS_PER_BLOCK, Request};
use softib_ipc::network::Inbox;
use softib_ipc::port_counters::Traffic;
use softib_ipc::protocol::Call;
use softib_os::udp::Socket;
use softib_transport::{Arrival, Engine};

use crate::caller::FabricConnection;
use crate::link::TxState;
use crate::memory::{Arrived, Memory};
use crate::poll_policy::Batch;

/// After this many empty looks in a row, a polling program looks at the socket only now and then.
/// Each look is a system call, which traffic within the node should not pay for.
const QUIET_AFTER: u32 = 4096;
const POLLS_PER_QUIET_LOOK: u32 = 32;

#[derive(Debug)]
pub(crate) struct Listening {
    inbox: Inbox,
    empty_polls: u32,
}

impl Listening {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        Ok(Self { inbox: Inbox::new(Socket::adopt(socket)?), empty_polls: 0 })
    }

    pub fn socket(&self) -> io::Result<OwnedFd> {
        self.inbox.socket.as_fd().try_clone_to_owned()
    }

    pub fn rouse(&mut self) {
        self.empty_polls = 0;
    }

    #[inline]
    fn wants_look(&self) -> bool {
        self.empty_polls < QUIET_AFTER || self.empty_polls.is_multiple_of(POLLS_PER_QUIET_LOOK)
    }

    /// Counts a poll, and says whether the socket is worth a look.
    #[inline]
    pub fn count_poll(&mut self) -> bool {
        self.empty_polls = self.empty_polls.wrapping_add(1);
        self.wants_look()
    }

    /// Returns how many datagrams came.
    pub fn take_in(
        &mut self,
        now: Instant,
        batch: Batch,
        (engine, memory, tx): (&mut Engine, &Memory, &mut TxState),
        caller: &FabricConnection,
    ) -> usize {
        if matches!(batch, Batch::Some) && !self.wants_look() {
            return 0;
        }
        let Some(port) = engine.devices().find_map(|device| Some(device.ports.first()?.id)) else {
            return 0;
        };
        let mut taken = 0;
        while taken < batch as usize
            && let Some(packets) = self.inbox.receive()
        {
            let mut steered_block = None;
            for packet in packets {
                taken += 1;
                let packet = match packet {
                    Ok(packet) => packet,
                    Err(event) => {
                        caller.tell(Request::Report(event.into()));
                        continue;
                    }
                };
                // Receive offload may have joined another process's packets to ours.
                let block = packet.headers.bth.dest_qp.get() / QPNS_PER_BLOCK;
                if *steered_block.get_or_insert(block) != block {
                    caller.send(&Call::Stray(packet.to_frame()), Vec::new());
                    continue;
                }
                let length = packet.payload.len() as u32;
                tx.counters.add_from_network(Traffic { packets: 1, bytes: length.into() });
                let arrival = Arrival {
                    port,
                    route: &packet.route,
                    headers: &packet.headers,
                    length,
                    run: None,
                };
                let mut payload = Arrived { memory, payload: packet.payload.into() };
                engine.handle_packet(now, arrival, &mut payload, &mut tx.with(memory));
            }
        }
        if taken != 0 {
            self.rouse();
        }
        taken
    }
}
