//! An adapter's tap: a ring by which it tells the fabric of packets that it has sent straight to a peer.
//!
//! The fabric reads it from time to time, even after the adapter was killed, so a record wakes nobody.

use std::io;
use std::os::fd::OwnedFd;

use softib_core::time::Instant;
use softib_os::{Source, Target};
use softib_wire::Mtu;
use softib_wire::packet::Headers;

use crate::error::invalid;
use crate::ring::{self, Consumer, Producer, size_with_bulk};
use crate::wake::barrier;

const BULK: usize = 1 << 20;
const SIZE: usize = size_with_bulk(BULK);
/// The ring has room for one record in each this many bytes of bulk.
const BULK_PER_RECORD: usize = 512;
/// In bytes. Each line comes from another core, and so is fetched a record or two early.
const READ_AHEAD: usize = 2048;
/// No more than this are ever in the ring at once.
pub const RECORDS: usize = BULK / BULK_PER_RECORD;

/// What a record says of a packet or a run, besides its headers and payload.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sent {
    pub time: Instant,
    /// As in [`crate::protocol::Call::Resolve`].
    pub path: u16,
    pub run: Option<Mtu>,
    /// The index of the path's rule that it was lost to.
    pub loss: Option<u8>,
}

#[derive(Debug)]
pub struct TapWriter {
    pub producer: Producer<SIZE>,
    /// The room used since the fabric was last called.
    used: usize,
}

impl TapWriter {
    /// A new tap, and the descriptor for its reader.
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        Producer::create().map(|(producer, file)| (Self { producer, used: 0 }, file))
    }

    /// Adds a record with the first `snap_length` bytes of each packet's payload. Needs room in the ring.
    ///
    /// Says whether to wake the fabric, which is due each time that a quarter of the ring has been filled.
    #[must_use]
    pub fn push(
        &mut self,
        sent: Sent,
        headers: &Headers,
        payload: Source<'_>,
        snap_length: u32,
    ) -> bool {
        let mut emitted = [0; Headers::MAX_LEN];
        let Ok(headers_length) = headers.emit(&mut emitted) else { return false };
        let stride = sent.run.map_or(usize::MAX, |mtu| mtu.bytes() as usize);
        let starts = (0..payload.len()).step_by(stride).filter_map(|at| {
            payload.part(at, (payload.len() - at).min(stride).min(snap_length as usize))
        });
        let parts = [Source::from(&emitted[..headers_length])].into_iter().chain(starts);
        let length = parts.clone().map(|part| part.len()).sum();
        let fill = |into: Target<'_>| {
            let mut at = 0;
            for part in parts {
                if let Some(target) = into.part(at, part.len()) {
                    target.copy_from(part);
                }
                at += part.len();
            }
            Ok::<_, std::convert::Infallible>(())
        };
        let Ok(()) = self.producer.push(&encode(sent, payload.len() as u32), length, fill);
        self.used += length.max(BULK_PER_RECORD);
        let is_due = self.used >= BULK / 4;
        if is_due {
            self.used = 0;
        }
        is_due
    }
}

/// A record, as the fabric gets it.
#[derive(Debug, PartialEq, Eq)]
pub struct TapRecord {
    pub sent: Sent,
    pub headers: Headers,
    /// Of the whole payload.
    pub length: u32,
    /// The start of each packet's payload.
    pub bytes: Vec<u8>,
}

#[derive(Debug)]
pub struct TapReader(Consumer<SIZE>);

impl TapReader {
    pub fn open(file: OwnedFd) -> io::Result<Self> {
        Consumer::open(file).map(Self)
    }

    /// After an error the tap is useless.
    pub fn pop(&mut self) -> io::Result<Option<TapRecord>> {
        let read = |head: &[u8], payload: Source<'_>| {
            let (sent, length) =
                decode(head).ok_or_else(|| invalid("a tap's record is malformed"))?;
            payload.prepare_to_read_beyond(READ_AHEAD);
            let mut emitted = [0; Headers::MAX_LEN];
            Target::from(&mut emitted[..]).copy_from(payload);
            let emitted = &emitted[..payload.len().min(Headers::MAX_LEN)];
            let (headers, at) = Headers::parse(emitted).map_err(invalid)?;
            let bytes =
                payload.part(at, payload.len() - at).map(Source::to_vec).unwrap_or_default();
            Ok(TapRecord { sent, headers, length, bytes })
        };
        self.0.pop(read).map_err(invalid)?.transpose()
    }

    /// Whether the adapter found the tap full, and so needs waking now that records were taken.
    pub fn writer_wants_room(&self) -> bool {
        barrier();
        self.0.producer_wants_room()
    }
}

fn encode(Sent { time, path, run, loss }: Sent, length: u32) -> [u8; 16] {
    let mut head = [0; 16];
    head[..8].copy_from_slice(&time.0.to_le_bytes());
    head[8..12].copy_from_slice(&length.to_le_bytes());
    head[12..14].copy_from_slice(&path.to_le_bytes());
    head[14..].copy_from_slice(&[run.map_or(0, Mtu::code), loss.unwrap_or(u8::MAX)]);
    head
}

fn decode(head: &[u8]) -> Option<(Sent, u32)> {
    let (&time, rest) = head.split_first_chunk()?;
    let (&length, rest) = rest.split_first_chunk()?;
    let (&path, &[run, loss]) = rest.split_first_chunk()? else { return None };
    let sent = Sent {
        time: Instant(u64::from_le_bytes(time)),
        path: u16::from_le_bytes(path),
        run: Mtu::from_code(run),
        loss: (loss != u8::MAX).then_some(loss),
    };
    let length = u32::from_le_bytes(length);
    (length as usize <= ring::MAX_PAYLOAD).then_some((sent, length))
}

#[cfg(test)]
mod tests {
    use softib_wire::{QKey, Qpn};

    use super::*;

    #[test]
    fn a_record_holds_the_start_of_each_packet_and_the_fabric_is_called_before_the_tap_is_full() {
        let (mut writer, file) = TapWriter::create().unwrap();
        let mut reader = TapReader::open(file).unwrap();
        let headers = Headers::datagram(Qpn::GSI, QKey::GSI, Qpn::GSI);
        let sent = Sent { time: Instant(7), path: 300, run: Some(Mtu::B256), loss: Some(2) };
        let payload = [vec![1; 256], vec![2; 256], vec![3; 2]].concat();
        let (mut records, mut calls) = (0, 0);
        while writer.producer.has_room() {
            calls += u32::from(writer.push(sent, &headers, payload[..].into(), 3));
            records += 1;
        }
        assert!(calls == 3 && records <= RECORDS && reader.writer_wants_room());
        let expected =
            TapRecord { sent, headers, length: 514, bytes: vec![1, 1, 1, 2, 2, 2, 3, 3] };
        for _ in 0..records {
            assert_eq!(reader.pop().unwrap().as_ref(), Some(&expected));
        }
        assert_eq!(reader.pop().unwrap(), None);
    }
}
