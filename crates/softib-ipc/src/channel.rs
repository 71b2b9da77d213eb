//! Whole messages, with descriptors, over a Unix stream socket.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::thread::Timespec;
pub use softib_os::Wait;

use crate::control_ring::ControlRing;
use crate::wake::{WakeEpoch, WakeState};

/// The most descriptors that one message carries.
pub const MAX_DESCRIPTORS: usize = 8;
/// The longest message. The status of the largest fabric fits.
const MAX_MESSAGE: usize = 256 << 20;
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
const MOST_PAUSES: u32 = 5000;
/// For a request and its call site.
const SPARE_BUFFERS: usize = 2;
const READ_SIZE: usize = 8 << 10;
/// The message's length, in four bytes, and its number of descriptors.
const PREFIX: usize = 5;

#[derive(Debug)]
pub struct Message {
    pub bytes: Vec<u8>,
    /// Fewer than were sent, if this process has run out of descriptors.
    pub descriptors: Vec<OwnedFd>,
}

#[derive(Debug)]
pub struct Channel {
    socket: OwnedFd,
    received: Vec<u8>,
    received_descriptors: VecDeque<OwnedFd>,
    /// Each with its prefix, less what the socket has taken.
    unsent: VecDeque<Message>,
    /// Those of messages that went by the control ring, and so are small.
    spare_buffers: Vec<Vec<u8>>,
    /// Whether the socket has taken a part of the first of them.
    is_midway: bool,
    /// How many messages have gone and come by the socket, wrapping.
    sent: u32,
    taken: u32,
    control_ring: Option<ControlRing>,
    /// The sleep of the peer's that an empty message has been sent to end.
    woken: Option<WakeEpoch>,
    put_back: Option<Message>,
}

impl Channel {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        Self {
            socket: socket.into(),
            received: Vec::new(),
            received_descriptors: VecDeque::new(),
            unsent: VecDeque::new(),
            spare_buffers: Vec::new(),
            is_midway: false,
            sent: 0,
            taken: 0,
            control_ring: None,
            woken: None,
            put_back: None,
        }
    }

    /// From now on an empty message only wakes its receiver, who never sees it.
    pub fn add_control_ring(&mut self, control_ring: ControlRing) {
        self.control_ring = Some(control_ring);
    }

    pub fn control_ring(&self) -> Option<&ControlRing> {
        self.control_ring.as_ref()
    }

    /// Whether the next message waits in the control ring, or was put back.
    pub fn has_control_ring_message(&self) -> bool {
        self.put_back.is_some()
            || self.control_ring.as_ref().is_some_and(|it| it.has_next(self.taken))
    }

    /// Makes the message that was just taken the next again.
    pub fn put_back(&mut self, message: Message) {
        self.put_back = Some(message);
    }

    /// Whether the control ring shows that a message has come by either way.
    pub fn has_incoming(&self) -> bool {
        self.has_control_ring_message()
            || self.control_ring.as_ref().is_some_and(|it| it.socket_has_more_than(self.taken))
    }

    /// Queues a message for [`Self::flush`].
    pub fn push(&mut self, bytes: &[u8], descriptors: Vec<OwnedFd>) {
        let Ok(()) = self.push_with::<Infallible>(descriptors, |buffer| {
            buffer.extend_from_slice(bytes);
            Ok(())
        });
    }

    /// The same for the bytes that `write` appends to a buffer.
    pub fn push_with<E>(
        &mut self,
        descriptors: Vec<OwnedFd>,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        assert!(descriptors.len() <= MAX_DESCRIPTORS);
        let mut bytes = self.spare_buffers.pop().unwrap_or_default();
        bytes.clear();
        bytes.extend([0, 0, 0, 0, descriptors.len() as u8]);
        write(&mut bytes)?;
        let length = u32::try_from(bytes.len() - PREFIX).unwrap_or(u32::MAX);
        bytes[..size_of::<u32>()].copy_from_slice(&length.to_le_bytes());
        self.unsent.push_back(Message { bytes, descriptors });
        Ok(())
    }

    /// How many messages the socket has yet to take.
    pub fn backlog(&self) -> usize {
        self.unsent.len()
    }

    pub fn flush(&mut self, wait: Wait) -> io::Result<()> {
        self.flush_to_control_ring(WakeState::Awake);
        self.write(wait)
    }

    /// Like [`Self::flush`], but does not wake a peer that will look within a few milliseconds anyway.
    pub fn flush_unhurried(&mut self, wait: Wait) -> io::Result<()> {
        self.flush_to_control_ring(WakeState::Polling);
        self.write(wait)
    }

    fn flush_to_control_ring(&mut self, needed: WakeState) {
        let Some(control_ring) = &mut self.control_ring else { return };
        control_ring.release();
        if self.is_midway || control_ring.peer_state() == WakeState::Asleep {
            return;
        }
        let backlog = self.unsent.len();
        while let Some(Message { bytes, descriptors }) = self.unsent.front()
            && descriptors.is_empty()
            && bytes.len() > PREFIX
            && control_ring.push(&bytes[PREFIX..], self.sent)
        {
            let sent = self.unsent.pop_front().map(|message| message.bytes);
            self.spare_buffers.extend(sent.filter(|_| self.spare_buffers.len() < SPARE_BUFFERS));
        }
        // Only now, since the peer may have stopped looking just before it could see them.
        let epoch = control_ring.peer_epoch();
        if self.unsent.len() != backlog
            && epoch.state() < needed
            && (self.woken.replace(epoch) != Some(epoch) || epoch.state() == WakeState::Asleep)
        {
            self.push(&[], Vec::new());
        }
    }

    fn write(&mut self, wait: Wait) -> io::Result<()> {
        let flags = if wait == Wait::Yes {
            SendFlags::NOSIGNAL
        } else {
            SendFlags::NOSIGNAL | SendFlags::DONTWAIT
        };
        let mut pauses = 0..MOST_PAUSES;
        while let Some(message) = self.unsent.front_mut() {
            let descriptors: Vec<_> = message.descriptors.iter().map(AsFd::as_fd).collect();
            let mut space =
                [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !descriptors.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(&descriptors));
            }
            match rustix::net::sendmsg(
                &self.socket,
                &[IoSlice::new(&message.bytes)],
                &mut control,
                flags,
            ) {
                Ok(sent) if sent == message.bytes.len() => {
                    self.unsent.pop_front();
                    (self.is_midway, self.sent) = (false, self.sent.wrapping_add(1));
                    if let Some(control_ring) = &self.control_ring {
                        control_ring.count_socket_messages(self.sent);
                    }
                }
                Ok(sent) => {
                    self.is_midway = true;
                    message.bytes.drain(..sent);
                    message.descriptors.clear();
                }
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN | Errno::TOOMANYREFS) if wait == Wait::No => break,
                // Too many of this user's descriptors are on their way, which passes as their receivers run.
                Err(Errno::TOOMANYREFS) if pauses.next().is_some() => {
                    let _ = rustix::thread::nanosleep(&PAUSE);
                }
                // None of it was sent. Sent later, its answer would be taken for that of another message.
                Err(error) if wait == Wait::Yes && !message.descriptors.is_empty() => {
                    self.unsent.pop_front();
                    return Err(error.into());
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// The next message, or `None` if that would mean waiting. A closed socket is an error.
    pub fn receive(&mut self, wait: Wait) -> io::Result<Option<Message>> {
        loop {
            if let Some(message) = self.take_received()? {
                return Ok(Some(message));
            }
            if !self.read(wait)? {
                return Ok(None);
            }
        }
    }

    /// The next message in the control ring, or among the bytes that were already read.
    pub fn take_received(&mut self) -> io::Result<Option<Message>> {
        if let Some(message) = self.put_back.take() {
            return Ok(Some(message));
        }
        loop {
            if let Some(control_ring) = &mut self.control_ring
                && let Some(bytes) = control_ring.pop(self.taken).map_err(|_| gibberish())?
            {
                return Ok(Some(Message { bytes, descriptors: Vec::new() }));
            }
            match self.take_from_socket()? {
                Some(message) if message.bytes.is_empty() && self.control_ring.is_some() => {}
                other => return Ok(other),
            }
        }
    }

    fn take_from_socket(&mut self) -> io::Result<Option<Message>> {
        let Some((&[length @ .., descriptors], rest)) = self.received.split_first_chunk::<PREFIX>()
        else {
            return Ok(None);
        };
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_MESSAGE || self.received_descriptors.len() > 2 * MAX_DESCRIPTORS {
            return Err(gibberish());
        }
        let Some(bytes) = rest.get(..length).map(<[u8]>::to_vec) else { return Ok(None) };
        self.received.drain(..PREFIX + length);
        self.taken = self.taken.wrapping_add(1);
        let count = usize::from(descriptors).min(self.received_descriptors.len());
        Ok(Some(Message { bytes, descriptors: self.received_descriptors.drain(..count).collect() }))
    }

    /// Reads once, and says whether anything came.
    pub fn read(&mut self, wait: Wait) -> io::Result<bool> {
        // The buffer is not on the stack, which may be a program's small one.
        let start = self.received.len();
        self.received.resize(start + READ_SIZE, 0);
        let length = self.read_at(start, wait);
        self.received.truncate(start + length.as_ref().map_or(0, |&length| length));
        length.map(|length| length != 0)
    }

    fn read_at(&mut self, start: usize, wait: Wait) -> io::Result<usize> {
        let flags = if wait == Wait::Yes {
            RecvFlags::CMSG_CLOEXEC
        } else {
            RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT
        };
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = loop {
            match rustix::net::recvmsg(
                &self.socket,
                &mut [IoSliceMut::new(&mut self.received[start..])],
                &mut control,
                flags,
            ) {
                Ok(received) if received.bytes == 0 => return Err(Errno::CONNRESET.into()),
                Ok(received) => break received,
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) if wait == Wait::No => return Ok(0),
                Err(error) => return Err(error.into()),
            }
        };
        for message in control.drain() {
            // A message that lost some of its descriptors gets none, so that the rest are not mistaken for them.
            if let (RecvAncillaryMessage::ScmRights(descriptors), false) =
                (message, received.flags.contains(ReturnFlags::CTRUNC))
            {
                self.received_descriptors.extend(descriptors);
            }
        }
        Ok(received.bytes)
    }
}

fn gibberish() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the other end does not speak softib's protocol")
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn messages_larger_than_the_socket_arrive_whole_with_their_own_descriptors() {
        let (first, second) = UnixStream::pair().unwrap();
        let descriptor = first.try_clone().unwrap().into();
        let (mut sender, mut receiver) = (Channel::new(first), Channel::new(second));
        sender.push(&vec![7; 1 << 20], Vec::new());
        sender.push(b"next", vec![descriptor]);
        let mut seen = Vec::new();
        for _ in 0..1000 {
            sender.flush(Wait::No).unwrap();
            seen.extend(
                receiver
                    .receive(Wait::No)
                    .unwrap()
                    .map(|message| (message.bytes.len(), message.descriptors.len())),
            );
        }
        assert_eq!(seen, [(1 << 20, 0), (4, 1)]);
    }

    fn with_control_ring() -> (Channel, Channel) {
        let (first, second) = UnixStream::pair().unwrap();
        let (mut sender, mut receiver) = (Channel::new(first), Channel::new(second));
        let (control_ring, file) = ControlRing::create().unwrap();
        sender.add_control_ring(control_ring);
        receiver.add_control_ring(ControlRing::open(file).unwrap());
        (sender, receiver)
    }

    #[test]
    fn messages_keep_their_order_whichever_way_each_goes() {
        let (mut sender, mut receiver) = with_control_ring();
        let message =
            |index: usize| vec![index as u8; [1, 8, 20_000, 13, 900, 900, 900][index % 7]];
        let mut by_control_ring = 0;
        for batch in (0..2000).step_by(10) {
            for index in batch..batch + 10 {
                let wake_state = if index % 11 < 2 { WakeState::Asleep } else { WakeState::Awake };
                receiver.control_ring().unwrap().announce(wake_state);
                sender.push(&message(index), Vec::new());
                sender.flush(Wait::No).unwrap();
            }
            for index in batch..batch + 10 {
                by_control_ring += usize::from(receiver.has_control_ring_message());
                assert!(receiver.has_incoming());
                assert_eq!(receiver.receive(Wait::No).unwrap().unwrap().bytes, message(index));
            }
            assert!(!receiver.has_incoming());
            receiver.flush(Wait::No).unwrap();
        }
        assert!((500..1500).contains(&by_control_ring), "{by_control_ring}");
    }

    #[test]
    fn only_an_unhurried_message_waits_for_a_receiver_that_will_look_later() {
        let (mut sender, mut receiver) = with_control_ring();
        receiver.control_ring().unwrap().announce(WakeState::Polling);
        sender.push(b"unhurried", Vec::new());
        sender.flush_unhurried(Wait::No).unwrap();
        assert!(!receiver.read(Wait::No).unwrap());
        sender.push(b"urgent", Vec::new());
        sender.flush(Wait::No).unwrap();
        assert!(receiver.read(Wait::No).unwrap());
        let mut take = || receiver.take_received().unwrap().unwrap().bytes;
        assert_eq!([take(), take()], [&b"unhurried"[..], b"urgent"]);
    }

    #[test]
    fn a_receiver_is_woken_once_for_each_sleep() {
        let (mut sender, mut receiver) = with_control_ring();
        for sleeps in 1..=2 {
            receiver.control_ring().unwrap().announce(WakeState::Polling);
            for message in [b"one", b"two", b"six"] {
                sender.push(message, Vec::new());
                sender.flush(Wait::No).unwrap();
            }
            assert_eq!(sender.sent, sleeps);
            let mut take = || receiver.receive(Wait::No).unwrap().unwrap().bytes;
            assert_eq!([take(), take(), take()], [b"one", b"two", b"six"]);
        }
    }

    #[test]
    fn a_stranger_is_refused_before_memory_is_spent_on_it() {
        let (mut stranger, socket) = UnixStream::pair().unwrap();
        stranger.write_all(b"GET / HTTP/1.1\r\n").unwrap();
        assert_eq!(
            Channel::new(socket).receive(Wait::Yes).unwrap_err().kind(),
            io::ErrorKind::InvalidData
        );
    }
}
