//! A running command, and what it leaves when it ends.

use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;
use std::{fmt, thread};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::eventually;

const LINES_SHOWN: usize = 60;

/// A command in a process group of its own. Dropping it ends the group, and in a failing test
/// prints what the command wrote.
pub struct Process {
    child: Child,
    line: String,
    log: PathBuf,
    limit: Duration,
    is_reaped: bool,
}

impl Process {
    pub(super) fn spawn(command: &mut Command, line: &str, log: &Path, limit: Duration) -> Self {
        let file = |stream| File::create(log.with_extension(stream)).unwrap();
        let child = command.stdout(file("out")).stderr(file("err")).process_group(0).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start `{line}`: {error}"));
        Self { child, line: line.to_owned(), log: log.to_owned(), limit, is_reaped: false }
    }

    /// Replaces the shell's time limit for each later wait.
    #[must_use]
    pub fn within(mut self, seconds: u64) -> Self {
        self.limit = Duration::from_secs(seconds);
        self
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Signals the command and whatever it started.
    pub fn signal(&self, signal: Signal) {
        // The leader stays unreaped until the end, so the group's number cannot be reused.
        let _ = kill_process_group(Pid::from_child(&self.child), signal);
    }

    pub fn is_running(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        matches!(waitid(WaitId::Pid(Pid::from_child(&self.child)), options), Ok(None))
    }

    pub fn stdout(&self) -> String {
        self.read("out")
    }

    pub fn stderr(&self) -> String {
        self.read("err")
    }

    /// Waits for `condition`, failing the test if the command ends or the time runs out first.
    #[track_caller]
    pub fn wait_until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let mut holds = false;
        let in_time = eventually(self.limit, || {
            let has_ended = !self.is_running();
            holds = condition();
            holds || has_ended
        });
        assert!(in_time, "`{}`: no {what} within {:?}", self.line, self.limit);
        assert!(holds, "`{}` ended with no {what}", self.line);
    }

    /// Waits for `text` on either stream. C programs need `stdbuf -oL` to write it promptly.
    #[track_caller]
    pub fn wait_for_output(&self, text: &str) {
        let is_written = || self.stdout().contains(text) || self.stderr().contains(text);
        self.wait_until(&format!("output {text:?}"), is_written);
    }

    /// Waits for the command to end, with any status.
    #[track_caller]
    pub fn wait(mut self) -> Output {
        let in_time = eventually(self.limit, || !self.is_running());
        assert!(in_time, "`{}` still runs after {:?}", self.line, self.limit);
        self.reap()
    }

    /// Waits for the command to end with status 0.
    #[track_caller]
    pub fn succeed(self) -> Output {
        let output = self.wait();
        assert!(output.status == 0, "{output}");
        output
    }

    /// Ends the command with SIGKILL.
    pub fn kill(mut self) -> Output {
        self.reap()
    }

    fn reap(&mut self) -> Output {
        self.signal(Signal::KILL);
        let status = self.child.wait().unwrap();
        self.is_reaped = true;
        Output {
            line: self.line.clone(),
            status: status.code().or(status.signal().map(|signal| 128 + signal)).unwrap(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    fn read(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.log.with_extension(stream)).unwrap_or_default())
            .into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_reaped {
            return;
        }
        // SIGTERM first, so that `softib run` and mpirun clear up after themselves.
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
        let _ = eventually(Duration::from_secs(5), || !self.is_running());
        let output = self.reap();
        if thread::panicking() {
            eprintln!("{output}");
        }
    }
}

/// How a command ended.
pub struct Output {
    line: String,
    /// As a shell gives it: 128 plus the number of a fatal signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Whether either stream has `text`.
    pub fn contains(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    #[track_caller]
    pub fn assert_contains(&self, text: &str) -> &Self {
        assert!(self.contains(text), "expected {text:?} from {self}");
        self
    }

    #[track_caller]
    pub fn assert_lacks(&self, text: &str) -> &Self {
        assert!(!self.contains(text), "did not expect {text:?} from {self}");
        self
    }

    /// For programs that report a failure and still exit with 0.
    #[track_caller]
    pub fn assert_no_complaint(&self) -> &Self {
        let text = format!("{}{}", self.stdout, self.stderr).to_lowercase();
        for word in ["error", "fail", "mismatch", "couldn't", "unable"] {
            assert!(!text.contains(word), "did not expect {word:?} from {self}");
        }
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "`{}`, status {}", self.line, self.status)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let hidden = text.lines().count().saturating_sub(LINES_SHOWN);
            for (index, line) in text.lines().enumerate() {
                match index.checked_sub(LINES_SHOWN / 4) {
                    Some(0) if hidden > 0 => writeln!(f, "  {name}: ({hidden} lines left out)")?,
                    Some(past_head) if past_head < hidden => {}
                    _ => writeln!(f, "  {name}: {}", line.replace('\0', " "))?,
                }
            }
        }
        Ok(())
    }
}
