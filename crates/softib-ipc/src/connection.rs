//! The calling end of a fabric's socket.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::net::sockopt::set_socket_passcred;
use softib_fabric::event::Record;
use softib_fabric::fabric::{Reply, Request};

use crate::channel::{Channel, Message, Wait};
use crate::control_ring::ControlRing;
use crate::directory;
use crate::inventory::Inventory;
use crate::protocol::{self, Answer, Call, GREETING, SocketCall, exactly};
use crate::wake::{WakeState, barrier};

/// How often a caller looks for its answer before it sleeps: some tens of microseconds.
const SPINS: usize = 1000;

/// A connection to a fabric. By itself it can inspect and steer the fabric, but carries no traffic.
#[derive(Debug)]
pub struct Control {
    channel: Channel,
}

impl Control {
    pub fn connect(directory: &Path) -> io::Result<Self> {
        let mut control = Self { channel: Channel::new(directory::connect(directory)?) };
        control.channel.push(GREETING.as_bytes(), Vec::new());
        // Under gVisor the fabric learns who we are only from a message.
        set_socket_passcred(&control, true)?;
        let greeting = match control.exchange() {
            Err(_) if directory::is_foreign(directory) => {
                let text = "the fabric is root's, and none of its runs started this program";
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, text));
            }
            answer => answer?.bytes,
        };
        if greeting != GREETING.as_bytes() {
            let theirs = String::from_utf8_lossy(&greeting);
            let text =
                format!("the fabric runs {theirs}, but this program was built with {GREETING}");
            return Err(io::Error::new(io::ErrorKind::Unsupported, text));
        }
        set_socket_passcred(&control, false)?;
        Ok(control)
    }

    pub fn request(&mut self, request: Request) -> io::Result<Reply> {
        match self.call(&Call::Request(request), Vec::new())?.0 {
            Answer::Reply(reply) => Ok(reply),
            other => Err(unexpected(&other)),
        }
    }

    /// The directory with this node's `sys` and `dev`, and the node's name.
    pub fn prepare_node(&mut self, node: Option<&str>) -> io::Result<(PathBuf, Option<String>)> {
        match self.call(&Call::Prepare { node: node.map(str::to_owned) }, Vec::new())?.0 {
            Answer::Prepared { root, name } => Ok((root, name)),
            other => Err(unexpected(&other)),
        }
    }

    /// A descriptor of that directory, for a caller who may not follow its path.
    pub fn open_node(&mut self, node: Option<&str>) -> io::Result<OwnedFd> {
        let call = Call::OpenNode { node: node.map(str::to_owned) };
        let [root] = protocol::exactly(self.call(&call, Vec::new())?.1)?;
        Ok(root)
    }

    /// See [`Call::Socket`].
    pub fn prepare_socket(
        &mut self,
        node: &str,
        socket: BorrowedFd<'_>,
        call: SocketCall,
        address: SocketAddr,
    ) -> io::Result<Option<SocketAddr>> {
        let call = Call::Socket { node: node.to_owned(), call, address };
        match self.call(&call, vec![socket.try_clone_to_owned()?])?.0 {
            Answer::Socket(real) => Ok(real),
            other => Err(unexpected(&other)),
        }
    }

    /// The text of a file in the node's tree. If `path` is a directory, the fabric fills it.
    pub fn read_sysfs(&mut self, node: Option<&str>, path: &str) -> io::Result<Vec<u8>> {
        let call = Call::ReadSysfs { node: node.map(str::to_owned), path: path.to_owned() };
        match self.call(&call, Vec::new())?.0 {
            Answer::Text(text) => Ok(text),
            other => Err(unexpected(&other)),
        }
    }

    pub fn inventory(
        &mut self,
        node: Option<&str>,
        has_queue_pairs: bool,
    ) -> io::Result<Inventory> {
        let call = Call::Inventory { node: node.map(str::to_owned), has_queue_pairs };
        match self.call(&call, Vec::new())?.0 {
            Answer::Inventory(inventory) => Ok(inventory),
            other => Err(unexpected(&other)),
        }
    }

    pub fn watch(mut self, routine_events: bool) -> io::Result<Watch> {
        self.call(&Call::Watch { routine_events }, Vec::new())?;
        Ok(Watch(self.channel))
    }

    /// Ends the fabric, and returns once it has cleared up.
    pub fn shut_down(mut self) -> io::Result<()> {
        self.call(&Call::Shutdown, Vec::new())?;
        while self.channel.receive(Wait::Yes).is_ok() {}
        Ok(())
    }

    pub fn call(
        &mut self,
        call: &Call,
        descriptors: Vec<OwnedFd>,
    ) -> io::Result<(Answer, Vec<OwnedFd>)> {
        protocol::push(&mut self.channel, call, descriptors)?;
        let message = self.exchange()?;
        match protocol::decode(&message)? {
            Answer::Refused(errno) => Err(errno.into()),
            Answer::Failed(reason) => Err(io::Error::other(reason)),
            answer @ Answer::Attached { .. } => {
                // A process that is short of descriptors or memory does without.
                if let Ok(control_ring) = exactly(message.descriptors).and_then(ControlRing::open) {
                    self.channel.add_control_ring(control_ring);
                }
                Ok((answer, Vec::new()))
            }
            answer => Ok((answer, message.descriptors)),
        }
    }

    /// Like [`Self::tell`], but it leaves with the next message.
    pub fn tell_with_next(&mut self, request: Request) {
        // Only encoding could fail, and then the fabric does without.
        let _ = protocol::push(&mut self.channel, &Call::Tell(request), Vec::new());
    }

    pub fn tell(&mut self, request: Request) -> io::Result<()> {
        let can_wait = request.is_bookkeeping()
            || matches!(request, Request::QueuePair(..) | Request::DefineSite(_));
        let flush = if can_wait { Channel::flush_unhurried } else { Channel::flush };
        protocol::push(&mut self.channel, &Call::Tell(request), Vec::new())?;
        flush(&mut self.channel, Wait::Yes).map_err(gone)
    }

    /// Like [`Self::tell`], but the fabric is certain to serve it before any call that anyone makes later and waits for.
    ///
    /// The fabric first looks into the control rings that it watches. If ours is not among them, we wait.
    pub fn post(&mut self, request: Request) -> io::Result<()> {
        self.tell(request)?;
        barrier();
        match self.channel.control_ring().map(ControlRing::peer_state) {
            Some(WakeState::Polling | WakeState::Awake) => Ok(()),
            Some(WakeState::Asleep) | None => self.call(&Call::Flush, Vec::new()).map(drop),
        }
    }

    /// Makes a call that has no answer.
    pub fn send(&mut self, call: &Call, descriptors: Vec<OwnedFd>) -> io::Result<()> {
        protocol::push(&mut self.channel, call, descriptors)?;
        self.channel.flush(Wait::Yes).map_err(gone)
    }

    fn announce(&self, wake_state: WakeState) {
        if let Some(control_ring) = self.channel.control_ring() {
            control_ring.announce(wake_state);
        }
    }

    fn exchange(&mut self) -> io::Result<Message> {
        // A fabric that is awake on another CPU answers sooner than we could fall asleep.
        let is_prompt =
            |fabric: &ControlRing| fabric.peer_state() == WakeState::Awake && !fabric.shares_cpu();
        let spins = self.channel.control_ring().is_some_and(is_prompt);
        self.announce(if spins { WakeState::Awake } else { WakeState::Asleep });
        self.channel.flush(Wait::Yes).map_err(gone)?;
        if spins {
            for _ in (0..SPINS).take_while(|_| !self.channel.has_incoming()) {
                std::hint::spin_loop();
            }
            self.announce(WakeState::Asleep);
        }
        self.channel
            .receive(Wait::Yes)
            .map_err(gone)?
            .ok_or_else(|| gone(io::ErrorKind::UnexpectedEof.into()))
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

/// A fabric's events, as they happen. The descriptor is readable while one may be waiting.
#[derive(Debug)]
pub struct Watch(Channel);

#[derive(Debug)]
pub enum Seen {
    Event(Box<Record>),
    /// Follows the events from before [`Watch::stop`].
    End,
}

impl Watch {
    /// What has come, without waiting. An error means that the fabric has ended.
    pub fn take(&mut self) -> io::Result<Option<Seen>> {
        let Some(message) = self.0.receive(Wait::No).map_err(gone)? else { return Ok(None) };
        Ok(Some(match protocol::decode(&message)? {
            Answer::Event(record) => Seen::Event(record),
            _ => Seen::End,
        }))
    }

    pub fn stop(&mut self) -> io::Result<()> {
        protocol::push(&mut self.0, &Call::Unwatch, Vec::new())?;
        self.0.flush(Wait::Yes).map_err(gone)
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Has no OS error number, so that a program sees `EIO`, as it does when a device is removed.
fn gone(cause: io::Error) -> io::Error {
    io::Error::new(
        io::ErrorKind::ConnectionAborted,
        format!("the fabric has ended ({})", cause.kind()),
    )
}

pub fn unexpected(answer: &Answer) -> io::Error {
    protocol::invalid(format_args!("the fabric gave the wrong kind of answer: {answer:?}"))
}
