//! Asks the fabric for paths, without the adapter's lock: traffic on known paths never waits for the fabric.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use softib_fabric::fabric::{Resolution, TapOrders};
use softib_ipc::connection::unexpected;
use softib_ipc::doorbell::PeerDoorbell;
use softib_ipc::packet_ring::TxRing;
use softib_ipc::protocol::{Answer, Call, Peer, exactly};
use softib_ipc::ring::Producer;
use softib_ipc::tap::TapWriter;
use softib_os::thread::uncancellable;

use crate::path_cache::Question;
use crate::ring_windows::RingWindows;
use crate::shared::Shared;
use crate::tap::Tap;

/// Makes every pending path, and sends what waits for it. The caller holds no lock.
#[cold]
pub(crate) fn resolve_paths(shared: &Shared) {
    let _turn = shared.resolver.lock();
    let mut state = shared.lock();
    while let Some(question) = state.tx.paths.next_question() {
        drop(state);
        let outcome = uncancellable(|| ask(shared, question));
        state = shared.lock();
        if shared.lock_free.closed.load(Relaxed) {
            return;
        }
        let paths = &mut state.tx.paths;
        match outcome {
            // The new ring may lead to a peer whose death we have been told of meanwhile.
            _ if paths.is_void(question) => uncancellable(|| drop(outcome)),
            Ok(Found { resolution, orders, peer, new_ring }) => {
                if let Some(ring) = new_ring {
                    RingWindows::add(&mut paths.rings, ring);
                }
                let ring = paths.ring_to(peer);
                paths.answer(question, ring.map(|ring| (resolution, orders, ring)));
            }
            Err(error) => {
                paths.answer(question, None);
                state.tx.failure = Some(error);
            }
        }
        state.follow_up();
    }
}

/// The fabric's answer, with the peer whose ring the path takes, and that ring if it is new.
struct Found {
    resolution: Resolution,
    orders: Option<TapOrders>,
    peer: Peer,
    new_ring: Option<TxRing>,
}

fn ask(shared: &Shared, question: Question) -> io::Result<Found> {
    let (resolution, orders) =
        match shared.lock_free.caller.call(&question.to_call(), Vec::new())?.0 {
            Answer::Resolved(resolution, orders) => (resolution, orders),
            other => return Err(unexpected(&other)),
        };
    let relayed =
        |resolution| Found { resolution, orders: None, peer: Peer::Fabric, new_ring: None };
    let (Resolution::Direct { client, .. } | Resolution::Tapped { client, .. }) = resolution else {
        return Ok(relayed(resolution));
    };
    let peer = Peer::Adapter(client);
    let has_ring = shared.lock().tx.paths.ring_to(peer).is_some();
    let tapped = orders.as_ref().map_or(Ok(()), |orders| open_tap(shared, orders));
    Ok(match tapped.and_then(|()| (!has_ring).then(|| connect(shared, peer)).transpose()) {
        Ok(new_ring) => Found { resolution, orders, peer, new_ring },
        // The peer has just died, or descriptors ran out. The fabric delivers if anyone can, and else says why.
        Err(_) => relayed(Resolution::Relay { owner: Some(client) }),
    })
}

fn open_tap(shared: &Shared, orders: &TapOrders) -> io::Result<()> {
    if shared.lock().tx.tap.is_none() {
        let (writer, file) = TapWriter::create()?;
        shared.lock_free.caller.call(&Call::OpenTap, vec![file])?;
        let tap = Box::new(Tap::new(writer, orders, shared.lock_free.clock));
        shared.lock().tx.tap = Some(tap);
    }
    Ok(())
}

fn connect(shared: &Shared, peer: Peer) -> io::Result<TxRing> {
    let (ring, file) = Producer::create()?;
    let (_, descriptors) = shared.lock_free.caller.call(&Call::Connect(peer), vec![file])?;
    Ok(TxRing::new(peer, ring, PeerDoorbell::open(exactly(descriptors)?)?))
}
