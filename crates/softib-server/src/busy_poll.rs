//! Busy-polls the control rings of recent callers, so that their next request needs no wake-up.

use std::time::{Duration, Instant};

use softib_ipc::channel::Channel;
use softib_ipc::control_ring::ControlRing;
use softib_ipc::wake::WakeState;
use softib_ipc::yielding;

use crate::poller::Token;
use crate::sessions::Sessions;

/// How long a message that is in no hurry may lie in a control ring.
const PERIOD: Duration = Duration::from_millis(5);
/// For how many periods an unused control ring is still watched. On a busy machine its program may only lack a CPU.
const IDLE_PERIODS: u8 = 10;
/// How many idle turns to stay awake for a caller's next call. Turns, unlike time, scale with the machine.
const LINGER_TURNS: u32 = 64;

#[derive(Debug)]
struct Watched {
    session: u32,
    periods_left: u8,
}

#[derive(Debug, Default)]
pub(crate) struct BusyPoll {
    watched: Vec<Watched>,
    period_end: Option<Instant>,
    turns_left: u32,
    yields_left: u32,
}

impl BusyPoll {
    /// Counts a turn, and says whether it should be spent awake.
    pub fn lingers(&mut self) -> bool {
        self.yields_left = match self.yields_left {
            left @ 1.. if yielding::try_yield() => left - 1,
            _ => 0,
        };
        self.turns_left = self.turns_left.saturating_sub(1);
        self.yields_left != 0 || self.turns_left != 0
    }

    /// A step of a handshake is soon followed by the next, from a program that may need our CPU to take it.
    pub fn expect_handshake(&mut self) {
        self.yields_left = yielding::ROUNDS;
    }

    /// Due before an answer goes out, so that the caller finds us awake.
    pub fn watch(&mut self, session: u32, sessions: &Sessions) {
        let Some(channel) = sessions.get(session).map(|it| &it.channel) else { return };
        let Some(control_ring) = channel.control_ring() else { return };
        control_ring.announce(WakeState::Awake);
        match self.watched.iter_mut().find(|it| it.session == session) {
            Some(watched) => watched.periods_left = IDLE_PERIODS,
            None => self.watched.push(Watched { session, periods_left: IDLE_PERIODS }),
        }
        if channel.backlog() != 0 {
            // Any of them may be about to run, and must not wait for a CPU that we only idle on.
            let mut rings = self.channels(sessions).filter_map(|(_, it)| it.control_ring());
            let is_in_the_way = rings.any(ControlRing::shares_cpu);
            drop(rings);
            self.turns_left = if is_in_the_way { 0 } else { LINGER_TURNS };
        }
    }

    fn channels<'a>(&self, sessions: &'a Sessions) -> impl Iterator<Item = (u32, &'a Channel)> {
        self.watched.iter().filter_map(|it| Some((it.session, &sessions.get(it.session)?.channel)))
    }

    /// The watched control rings that hold a message.
    pub fn used_control_rings(&self, sessions: &Sessions) -> Vec<Token> {
        let used = self.channels(sessions).filter(|(_, it)| it.has_control_ring_message());
        used.map(|(session, _)| Token::ControlRing(session)).collect()
    }

    /// The watched sessions that have sent a message by either way.
    pub fn senders(&self, sessions: &Sessions) -> Vec<u32> {
        let senders = self.channels(sessions).filter(|(_, channel)| channel.has_incoming());
        senders.map(|(session, _)| session).collect()
    }

    /// Tells the callers that we are about to sleep, and returns for how long we may.
    pub fn pause(&mut self, sessions: &Sessions) -> Option<Duration> {
        if self.watched.is_empty() {
            return None;
        }
        let now = Instant::now();
        let is_new_period = self.period_end.take_if(|end| *end <= now).is_some();
        let mut has_message = false;
        self.watched.retain_mut(|watched| {
            let Some(channel) = sessions.get(watched.session).map(|it| &it.channel) else {
                return false;
            };
            watched.periods_left = watched.periods_left.saturating_sub(is_new_period.into());
            let stays = watched.periods_left != 0;
            if let Some(control_ring) = channel.control_ring() {
                control_ring.announce(if stays { WakeState::Polling } else { WakeState::Asleep });
            }
            has_message |= channel.has_control_ring_message();
            stays || channel.has_incoming()
        });
        if has_message {
            return Some(Duration::ZERO);
        }
        if self.watched.is_empty() {
            self.period_end = None;
            return None;
        }
        Some(*self.period_end.get_or_insert(now + PERIOD) - now)
    }
}
