//! Runs: several consecutive packets of one message, carried as one.

use std::ops::Range;

use softib_wire::packet::{Bth, Extensions, Headers, Opcode, Operation, Position};
use softib_wire::{Mtu, Psn};

/// The packets that a run of `length` bytes stands for, each with its share of the payload.
pub fn split_run(
    headers: &Headers,
    length: u32,
    mtu: Mtu,
) -> impl Iterator<Item = (Headers, Range<u32>)> + use<> {
    let run = *headers;
    (0..mtu.packets(length)).map(move |index| packet_of_run(&run, length, mtu, index))
}

/// The one of those with this index.
pub fn packet_of_run(run: &Headers, length: u32, mtu: Mtu, index: u32) -> (Headers, Range<u32>) {
    let start = index * mtu.bytes();
    let bytes = start..start + (length - start).min(mtu.bytes());
    let mut packet = narrow(run, index == 0, bytes.end == length);
    packet.bth.psn = run.bth.psn.plus(index);
    packet.bth.pad_count = Bth::pad_for(bytes.len());
    (packet, bytes)
}

fn narrow(run: &Headers, is_first: bool, is_last: bool) -> Headers {
    let Some((service, operation)) = run.bth.opcode.service().zip(run.bth.opcode.operation())
    else {
        return *run;
    };
    let whole = operation.position();
    let position = Position::new(whole.starts() && is_first, whole.ends() && is_last);
    let opcode = Opcode::new(service, operation.at(position));
    let has = |extension| opcode.extensions().contains(extension);
    Headers {
        bth: Bth {
            opcode,
            solicited: run.bth.solicited && is_last,
            ack_request: run.bth.ack_request && is_last,
            ..run.bth
        },
        reth: run.reth.filter(|_| has(Extensions::RETH)),
        aeth: run.aeth.filter(|_| has(Extensions::AETH)),
        immediate: run.immediate.filter(|_| has(Extensions::IMMEDIATE)),
        invalidate: run.invalidate.filter(|_| has(Extensions::INVALIDATE)),
        ..*run
    }
}

/// What a responder or completer works on: one packet, or a run at the queue pair's own MTU.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Packets<'a> {
    pub headers: &'a Headers,
    pub operation: Operation,
    pub count: u32,
    /// Where these bytes start in the payload that arrived.
    pub skip: u32,
    pub length: u32,
}

/// Whether a run was dealt with whole. Anything unusual is left to its single packets, so that
/// there is only one way to fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(crate) enum Handled {
    Whole,
    NeedsSplitting,
}

/// How far `psn` is past `base`.
#[inline]
pub(crate) fn distance(base: Psn, psn: Psn) -> u32 {
    psn.minus(base.get()).get()
}
