//! The connections to the fabric's socket.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::sockopt::set_socket_passcred;
use rustix::process::{Pid, PidfdFlags, Signal, getpid, pidfd_open, pidfd_send_signal};
use softib_core::errno::Errno;
use softib_core::id::ClientId;
use softib_fabric::event::Record;
use softib_ipc::channel::Channel;
use softib_ipc::protocol::{self, Answer};
use softib_os::credentials::{self, Credentials};
use softib_os::{pid_namespace, sigio};

use crate::admission;
use crate::poller::{Poller, Token};
use crate::store::{Store, Stored};

/// A watcher that falls this many events behind misses some, rather than filling our memory.
const WATCHER_BACKLOG: usize = 1 << 16;

#[derive(Debug)]
pub(crate) struct Session {
    pub channel: Channel,
    was_full: bool,
    /// `None` for one that our PID namespace does not show.
    pid: Option<Pid>,
    /// The same, provided that `/proc` knows it by that ID.
    pub in_proc: Option<Pid>,
    /// Whether its first message is to show who it is.
    is_unidentified: bool,
    process: Option<ProcessHandle>,
    pub role: Role,
}

/// Stands for an adapter's process, and never for another.
#[derive(Debug)]
enum ProcessHandle {
    /// Readable once the process has died, which a socket that a child inherited would not show.
    Pidfd(Stored),
    /// Does only for killing it: before Linux 5.3, under gVisor or valgrind, or from another PID namespace.
    Kill(Stored),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// It has yet to name its release.
    New,
    Control,
    Adapter(ClientId),
    Watcher {
        routine_events: bool,
    },
}

impl Session {
    /// Has the poller report the death of the session's process. Without a pidfd, the socket's hang-up has to do.
    pub fn watch_process(
        &mut self,
        id: u32,
        kill_handle: OwnedFd,
        poller: &Poller,
        store: &mut Store,
    ) -> io::Result<()> {
        let pidfd = self.pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        // The ID may have gone to another process since the call was made.
        self.process = Some(match pidfd.filter(|_| !self.is_dead()) {
            Some(pidfd) => {
                poller.watch_for_end(&pidfd, Token::Process(id))?;
                ProcessHandle::Pidfd(store.keep(pidfd))
            }
            None => ProcessHandle::Kill(store.keep(kill_handle)),
        });
        Ok(())
    }

    /// Whether the process has ended, even if the poller has yet to say so.
    pub fn is_dead(&self) -> bool {
        let pidfd = match &self.process {
            Some(ProcessHandle::Pidfd(pidfd)) => pidfd.duplicate().ok(),
            _ => None,
        };
        let mut ends = vec![PollFd::new(&self.channel, PollFlags::RDHUP)];
        ends.extend(pidfd.iter().map(|pidfd| PollFd::new(pidfd, PollFlags::IN)));
        rustix::event::poll(&mut ends, Some(&Timespec::default())).is_ok_and(|ready| ready != 0)
    }

    pub fn flush(&mut self, id: u32, poller: &Poller) {
        // A caller that died before its answer may have more to say, which the next read finds out.
        let _ = poller.flush(&mut self.channel, Token::Session(id), &mut self.was_full);
    }

    /// The thread with this ID, if it is one of the process's. In another PID namespace it has another.
    pub fn own_thread(&self, thread: u32) -> Option<Pid> {
        let path = format!("/proc/{}/task/{thread}", self.in_proc?.as_raw_pid());
        Pid::from_raw(thread.try_into().ok()?).filter(|_| Path::new(&path).exists())
    }

    pub fn hosts_this_fabric(&self) -> bool {
        self.pid == Some(getpid())
    }

    /// Cuts the program's power.
    pub fn kill(&self) -> io::Result<()> {
        match &self.process {
            Some(ProcessHandle::Pidfd(pidfd)) => {
                // It may have died already.
                let _ = pidfd_send_signal(pidfd.duplicate()?, Signal::KILL);
                Ok(())
            }
            Some(ProcessHandle::Kill(handle)) => sigio::kill_owner(handle.duplicate()?.as_fd()),
            None => Ok(()),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Sessions {
    listener: UnixListener,
    /// Given up for a moment when descriptors run out, so that a caller can be told.
    spare_descriptor: Option<UnixListener>,
    open: BTreeMap<u32, Session>,
    next: u32,
    refused_users: BTreeSet<u32>,
    /// Whether `/proc` shows our own PID namespace.
    has_own_proc: bool,
}

impl Sessions {
    pub fn new(listener: UnixListener, poller: &Poller) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        poller.watch(&listener, Token::Listener)?;
        let spare_descriptor = listener.try_clone().ok();
        Ok(Self {
            listener,
            spare_descriptor,
            open: BTreeMap::new(),
            next: 0,
            refused_users: BTreeSet::new(),
            has_own_proc: pid_namespace::current() != pid_namespace::UNKNOWN,
        })
    }

    /// Takes the next caller, if there is one.
    pub fn accept(&mut self, poller: &Poller, store: &mut Store) -> io::Result<()> {
        let accepted =
            self.listener.accept().inspect(|(socket, _)| store.make_room(socket.as_fd()));
        match accepted.and_then(|(socket, _)| self.admit(socket, poller)) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                // Turn the caller away, or it would wait, and we would spin, until a descriptor is free.
                if error.raw_os_error() == Some(Errno::EMFILE.0)
                    && self.spare_descriptor.take().is_some()
                {
                    drop(self.listener.accept());
                    self.spare_descriptor = self.listener.try_clone().ok();
                }
                Err(error)
            }
            _ => Ok(()),
        }
    }

    fn admit(&mut self, socket: UnixStream, poller: &Poller) -> io::Result<()> {
        let caller = credentials::of_peer(socket.as_fd())?;
        if !self.is_admitted(caller)? {
            return Ok(());
        }
        // gVisor says this of every caller.
        let is_unidentified = caller.process == Some(getpid());
        if is_unidentified {
            set_socket_passcred(&socket, true)?;
        }
        let id = self.next;
        self.next = id.wrapping_add(1);
        poller.watch(&socket, Token::Session(id))?;
        let session = Session {
            channel: Channel::new(socket),
            was_full: false,
            pid: caller.process,
            in_proc: caller.process.filter(|_| self.has_own_proc),
            is_unidentified,
            process: None,
            role: Role::New,
        };
        self.open.insert(id, session);
        Ok(())
    }

    /// Only a user's first refusal is an error: anyone can call root's fabric, and must not be able to fill its log.
    fn is_admitted(&mut self, caller: Credentials) -> io::Result<bool> {
        let is_allowed = admission::is_allowed(caller, |process| self.is_member(process));
        let user = caller.user.as_raw();
        if is_allowed || !self.refused_users.insert(user) {
            return Ok(is_allowed);
        }
        let text = format!("it runs as user {user}, and a fabric serves only its own user");
        Err(io::Error::new(io::ErrorKind::PermissionDenied, text))
    }

    /// Says whether the session may be read, now that we know whose it is. After an error it must be ended.
    pub fn identify(&mut self, id: u32, poller: &Poller) -> io::Result<bool> {
        let Some(session) = self.open.get(&id).filter(|session| session.is_unidentified) else {
            return Ok(true);
        };
        let caller = match credentials::of_sender(session.channel.as_fd()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
            caller => caller.ok(),
        };
        let is_admitted = match caller {
            Some(caller) => caller.process == Some(getpid()) || self.is_admitted(caller)?,
            None => false,
        };
        if !is_admitted {
            self.remove(id, poller);
            return Ok(false);
        }
        let (pid, has_own_proc) = (caller.and_then(|caller| caller.process), self.has_own_proc);
        let session = self.get_mut(id)?;
        set_socket_passcred(&session.channel, false)?;
        (session.pid, session.in_proc) = (pid, pid.filter(|_| has_own_proc));
        session.is_unidentified = false;
        Ok(true)
    }

    /// Of our callers only adapters and `softib run` count: any other's socket may have outlived it.
    fn is_member(&self, process: Pid) -> bool {
        let is_alive =
            |it: &Session| it.process.is_some() || matches!(it.role, Role::Watcher { .. });
        process == getpid() || self.open.values().any(|it| it.pid == Some(process) && is_alive(it))
    }

    pub fn get(&self, id: u32) -> Option<&Session> {
        self.open.get(&id)
    }

    pub fn get_mut(&mut self, id: u32) -> io::Result<&mut Session> {
        Ok(self.open.get_mut(&id).ok_or(Errno::ENOENT)?)
    }

    pub fn remove(&mut self, id: u32, poller: &Poller) -> Option<Session> {
        let session = self.open.remove(&id)?;
        // Closing is not enough where a forked child of the fabric's process has copies.
        poller.forget(&session.channel);
        Some(session)
    }

    pub fn is_watched_for_routine_events(&self) -> bool {
        self.open.values().any(|session| session.role == Role::Watcher { routine_events: true })
    }

    pub fn tell_watchers(&mut self, record: &Record, poller: &Poller) {
        let event = || Answer::Event(Box::new(record.clone()));
        for (&id, session) in &mut self.open {
            if let Role::Watcher { routine_events } = session.role
                && (routine_events || record.event.is_failure())
                && session.channel.backlog() < WATCHER_BACKLOG
                && protocol::push(&mut session.channel, &event(), Vec::new()).is_ok()
            {
                session.flush(id, poller);
            }
        }
    }
}
