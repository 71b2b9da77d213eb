//! Whole messages, with descriptors, over a Unix stream socket.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::thread::Timespec;

/// The most descriptors that one message carries.
pub const MAX_DESCRIPTORS: usize = 8;
/// The longest message. The status of the largest fabric fits.
const MAX_MESSAGE: usize = 256 << 20;
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
const MOST_PAUSES: u32 = 5000;
const READ_SIZE: usize = 8 << 10;
/// The message's length, in four bytes, and its number of descriptors.
const PREFIX: usize = 5;

/// Whether a call may wait for the other end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Yes,
    No,
}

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
}

impl Channel {
    pub fn new(socket: impl Into<OwnedFd>) -> Self {
        Self {
            socket: socket.into(),
            received: Vec::new(),
            received_descriptors: VecDeque::new(),
            unsent: VecDeque::new(),
        }
    }

    /// Queues a message for [`Self::flush`].
    pub fn push(&mut self, bytes: &[u8], descriptors: Vec<OwnedFd>) {
        assert!(descriptors.len() <= MAX_DESCRIPTORS);
        let length = u32::try_from(bytes.len()).unwrap_or(u32::MAX);
        let bytes = [&length.to_le_bytes()[..], &[descriptors.len() as u8], bytes].concat();
        self.unsent.push_back(Message { bytes, descriptors });
    }

    /// How many messages the socket has yet to take.
    pub fn backlog(&self) -> usize {
        self.unsent.len()
    }

    pub fn flush(&mut self, wait: Wait) -> io::Result<()> {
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
                Ok(sent) if sent == message.bytes.len() => drop(self.unsent.pop_front()),
                Ok(sent) => {
                    message.bytes.drain(..sent);
                    message.descriptors.clear();
                }
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) if wait == Wait::No => break,
                // Too many of this user's descriptors are on their way, which passes as their receivers run.
                Err(Errno::TOOMANYREFS) if wait == Wait::Yes && pauses.next().is_some() => {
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

    /// The next message among the bytes that were already read.
    pub fn take_received(&mut self) -> io::Result<Option<Message>> {
        let Some((&[length @ .., descriptors], rest)) = self.received.split_first_chunk::<PREFIX>()
        else {
            return Ok(None);
        };
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_MESSAGE || self.received_descriptors.len() > 2 * MAX_DESCRIPTORS {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "the other end does not speak softib's protocol",
            ));
        }
        let Some(bytes) = rest.get(..length).map(<[u8]>::to_vec) else { return Ok(None) };
        self.received.drain(..PREFIX + length);
        let count = usize::from(descriptors).min(self.received_descriptors.len());
        Ok(Some(Message { bytes, descriptors: self.received_descriptors.drain(..count).collect() }))
    }

    /// Reads once, and says whether anything came.
    pub fn read(&mut self, wait: Wait) -> io::Result<bool> {
        let flags = if wait == Wait::Yes {
            RecvFlags::CMSG_CLOEXEC
        } else {
            RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT
        };
        let mut bytes = [0; READ_SIZE];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = loop {
            match rustix::net::recvmsg(
                &self.socket,
                &mut [IoSliceMut::new(&mut bytes)],
                &mut control,
                flags,
            ) {
                Ok(received) if received.bytes == 0 => return Err(Errno::CONNRESET.into()),
                Ok(received) => break received,
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) if wait == Wait::No => return Ok(false),
                Err(error) => return Err(error.into()),
            }
        };
        self.received.extend_from_slice(&bytes[..received.bytes]);
        for message in control.drain() {
            // A message that lost some of its descriptors gets none, so that the rest are not mistaken for them.
            if let (RecvAncillaryMessage::ScmRights(descriptors), false) =
                (message, received.flags.contains(ReturnFlags::CTRUNC))
            {
                self.received_descriptors.extend(descriptors);
            }
        }
        Ok(true)
    }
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
