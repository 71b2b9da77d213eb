//! Waits for any of the fabric's descriptors.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};
use softib_core::id::{ClientId, FileId};
use softib_ipc::channel::{Channel, Wait};

/// What a descriptor belongs to, in the order of handling: what was closed is free before anyone asks for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Token {
    File(FileId),
    Process(u32),
    /// Has no descriptor: the session's control ring holds a message.
    ControlRing(u32),
    Session(u32),
    NoticeSocket(ClientId),
    Network,
    /// The socket, by its descriptor, of one multicast group of that network.
    Group(u32),
    Gateway,
    Listener,
    Doorbell,
    Timer,
    Interrupt,
}

impl Token {
    fn encode(self) -> EventData {
        let (kind, number) = match self {
            Self::File(file) => (0, file.0),
            Self::Process(session) => (1, session.into()),
            Self::ControlRing(session) | Self::Session(session) => (2, session.into()),
            Self::NoticeSocket(client) => (3, client.0.into()),
            Self::Listener => (4, 0),
            Self::Doorbell => (5, 0),
            Self::Timer => (6, 0),
            Self::Gateway => (20, 0),
            Self::Interrupt => (7, 0),
            Self::Network => (8, 0),
            Self::Group(descriptor) => (9, descriptor.into()),
        };
        EventData::new_u64(number << 8 | kind)
    }

    /// `None` if it only says that a file's pipe has room.
    fn of(&epoll::Event { flags, data, .. }: &epoll::Event) -> Option<Self> {
        let token = Self::decode(data);
        (!matches!(token, Self::File(_)) || flags.contains(EventFlags::ERR)).then_some(token)
    }

    fn decode(data: EventData) -> Self {
        let number = data.u64() >> 8;
        match data.u64() as u8 {
            0 => Self::File(FileId(number)),
            1 => Self::Process(number as u32),
            2 => Self::Session(number as u32),
            3 => Self::NoticeSocket(ClientId(number as u32)),
            4 => Self::Listener,
            20 => Self::Gateway,
            5 => Self::Doorbell,
            6 => Self::Timer,
            8 => Self::Network,
            9 => Self::Group(number as u32),
            _ => Self::Interrupt,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Poller {
    epoll: OwnedFd,
    /// epoll's own timeout counts whole milliseconds, which is too coarse for a delay rule.
    timer: OwnedFd,
    alarm: Option<Instant>,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &timer, Token::Timer.encode(), EventFlags::IN | EventFlags::ET)?;
        Ok(Self { epoll, timer, alarm: None })
    }

    /// Reports `token` while the descriptor is readable or hung up.
    pub fn watch(&self, descriptor: impl AsFd, token: Token) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, descriptor, token.encode(), EventFlags::IN)?)
    }

    /// Reports `token` once, when a pidfd's process has died or a pipe has lost its last reader.
    pub fn watch_for_end(&self, descriptor: impl AsFd, token: Token) -> io::Result<()> {
        // gVisor tells of a pipe's end only those who ask about room in it.
        let flags = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        Ok(epoll::add(&self.epoll, descriptor, token.encode(), flags)?)
    }

    /// Reports `token` each time that a full socket has room again.
    pub fn watch_for_room(&self, descriptor: impl AsFd, token: Token) {
        let _ = epoll::add(
            &self.epoll,
            descriptor,
            token.encode(),
            EventFlags::OUT | EventFlags::ONESHOT,
        );
    }

    pub fn forget(&self, descriptor: impl AsFd) {
        let _ = epoll::delete(&self.epoll, descriptor);
    }

    /// Writes what the socket takes. While more is left, `token` is also reported when it has room.
    pub fn flush(
        &self,
        channel: &mut Channel,
        token: Token,
        was_full: &mut bool,
    ) -> io::Result<()> {
        channel.flush(Wait::No)?;
        let full = channel.backlog() != 0;
        if std::mem::replace(was_full, full) != full {
            let flags = if full { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
            epoll::modify(&self.epoll, channel, token.encode(), flags)?;
        }
        Ok(())
    }

    /// The ready tokens, in order. It may return early with none.
    pub fn wait(&mut self, timeout: Option<Duration>) -> io::Result<Vec<Token>> {
        let at_once = timeout == Some(Duration::ZERO);
        if let (Some(timeout), false) = (timeout, at_once) {
            self.wake_within(timeout.min(Duration::from_secs(3600)))?;
        }
        let mut events = [MaybeUninit::uninit(); 256];
        let mut tokens: Vec<_> =
            match epoll::wait(&self.epoll, &mut events, at_once.then_some(&Timespec::default())) {
                Ok((events, _)) => events.iter().filter_map(Token::of).collect(),
                Err(Errno::INTR) => Vec::new(),
                Err(error) => return Err(error.into()),
            };
        if tokens.contains(&Token::Timer) {
            self.alarm = None;
        }
        tokens.sort_unstable();
        Ok(tokens)
    }

    fn wake_within(&mut self, timeout: Duration) -> io::Result<()> {
        const CLOSE_ENOUGH: Duration = Duration::from_micros(20);
        let deadline = Instant::now() + timeout;
        if self.alarm.is_none_or(|alarm| deadline + CLOSE_ENOUGH < alarm) {
            let it_value = Timespec::try_from(timeout).map_err(io::Error::other)?;
            let setting = Itimerspec { it_interval: Timespec::default(), it_value };
            rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting)?;
            self.alarm = Some(deadline);
        }
        Ok(())
    }
}
