//! A scratch directory, a user and an environment to run command lines in.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use super::{Output, Port, Process, compile, is_root, repository, rping};

const NOBODY: u32 = 65534;
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";
/// Only a hang should reach this, however busy the machine is.
const DEFAULT_LIMIT: Duration = Duration::from_secs(90);

/// Runs bash command lines in a scratch directory, as `nobody` if the tests run as root.
///
/// `softib` and whatever is installed or compiled are on the `PATH`. `$PORT` is a port of the
/// shell's own, or in [`Shell::pair`] of the pair's own.
pub struct Shell {
    // Declared first, so that it ends before its directory goes.
    fabric: Option<Process>,
    directory: TempDir,
    environment: BTreeMap<String, String>,
    port: Port,
    limit: Duration,
    namespace: Option<String>,
    keeps_root: bool,
    commands: AtomicU32,
    is_roce: bool,
}

/// How a server and its client ended.
pub struct Pair {
    pub server: Output,
    pub client: Output,
}

impl Shell {
    /// A shell outside any fabric, for lines that call `softib run` themselves.
    pub fn plain() -> Self {
        let directory = tempfile::Builder::new().prefix("softib-test-").tempdir().unwrap();
        let mut shell = Self {
            fabric: None,
            directory,
            environment: BTreeMap::new(),
            port: Port::claim(),
            limit: DEFAULT_LIMIT,
            namespace: None,
            keeps_root: false,
            commands: AtomicU32::new(0),
            is_roce: false,
        };
        shell.furnish();
        shell
    }

    /// A shell whose commands have the environment of `softib run OPTIONS`.
    #[track_caller]
    pub fn on_fabric(options: &str) -> Self {
        Self::plain().start_fabric(options)
    }

    /// Runs later commands in a network namespace made by `ip netns add`.
    #[must_use]
    pub fn in_namespace(mut self, name: &str) -> Self {
        self.namespace = Some(name.to_owned());
        self
    }

    /// Runs later commands as the tests' own user, which for setting up a network is root.
    #[must_use]
    pub fn privileged(mut self) -> Self {
        self.keeps_root = true;
        self
    }

    /// Starts `softib run OPTIONS`, and gives later commands its environment.
    #[must_use]
    #[track_caller]
    pub fn start_fabric(mut self, options: &str) -> Self {
        let log = std::env::var("SOFTIB_LOG").unwrap_or_else(|_| "warn".into());
        let hold = "sh -c 'env -0 && echo ready && exec sleep infinity'";
        let fabric = self.spawn(&format!("SOFTIB_LOG={log} softib run {options} -- {hold}"));
        fabric.wait_until("fabric", || fabric.stdout().ends_with("\0ready\n"));
        let variables = fabric.stdout();
        for (name, value) in variables.split('\0').filter_map(|it| it.split_once('=')) {
            if name != "SOFTIB_LOG" || log != "warn" {
                self.set(name, value);
            }
        }
        self.is_roce = options.contains("--link roce") || options.contains("--udp");
        self.fabric = Some(fabric);
        self
    }

    /// Replaces the time limit of each later command.
    #[must_use]
    pub fn within(mut self, seconds: u64) -> Self {
        self.limit = Duration::from_secs(seconds);
        self
    }

    /// Sets an environment variable for later commands.
    pub fn set(&mut self, name: &str, value: &str) {
        self.environment.insert(name.to_owned(), value.to_owned());
    }

    /// Its `$PORT`.
    pub fn port(&self) -> &Port {
        &self.port
    }

    pub fn is_roce(&self) -> bool {
        self.is_roce
    }

    /// The `softib run` that holds the fabric.
    pub fn fabric(&self) -> &Process {
        self.fabric.as_ref().expect("this shell has no fabric")
    }

    /// Ends the fabric, which completes its capture and report. Later commands run outside it.
    #[track_caller]
    pub fn stop_fabric(&mut self) -> Output {
        let fabric = self.fabric.take().expect("this shell has no fabric");
        fabric.signal(rustix::process::Signal::TERM);
        self.environment.retain(|name, _| name != "LD_PRELOAD" && !name.starts_with("SOFTIB_"));
        fabric.wait()
    }

    /// The path of `name` in the commands' working directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
        fs::set_permissions(self.path(name), Permissions::from_mode(0o644)).unwrap();
    }

    /// Copies a file or directory of the repository to the same path here, for the commands to own.
    #[track_caller]
    pub fn copy_in(&self, path: &str) {
        let mut copy = Command::new("cp");
        copy.args(["-r", "--parents", path]).arg(self.directory.path()).current_dir(repository(""));
        assert!(copy.status().unwrap().success(), "cannot copy {path}");
        if is_root() {
            let top = self.path(path.split('/').next().unwrap());
            let owner = format!("{NOBODY}:{NOBODY}");
            assert!(
                Command::new("chown").args(["-R", &owner]).arg(top).status().unwrap().success()
            );
        }
    }

    /// Puts `file` in `bin/` as `name`, since `nobody` may not be able to reach the checkout.
    pub fn install(&self, file: &Path, name: &str) {
        let target = self.path("bin").join(name);
        if !target.exists() && fs::hard_link(file, &target).is_err() {
            // A copy made by this process could still be open in a child, and so not run.
            let status = Command::new("cp").arg(file).arg(&target).status().unwrap();
            assert!(status.success(), "cannot copy {}", file.display());
        }
    }

    /// Compiles `source`, a C file or a directory of them under tests/stock/c/, and installs it
    /// under its name without the extension. `compiler` is, say, `cc -libverbs` or `mpicc`.
    #[track_caller]
    pub fn compile(&self, source: &str, compiler: &str) {
        let source = repository("crates/softib-cli/tests/stock/c").join(source);
        let name = source.file_stem().unwrap().to_str().unwrap();
        self.install(&compile::compile(&source, compiler), name);
    }

    /// Runs `line`, which must succeed.
    #[track_caller]
    pub fn run(&self, line: &str) -> Output {
        self.spawn(line).succeed()
    }

    /// Starts `line`.
    pub fn spawn(&self, line: &str) -> Process {
        self.spawn_on(&self.port, line)
    }

    /// Starts `line` and waits until it listens on `$PORT`, by TCP or by rdma_cm.
    #[track_caller]
    pub fn serve(&self, line: &str) -> Process {
        self.serve_on(&self.port, line)
    }

    /// Runs `client` once `server` listens on `$PORT`. Both must succeed.
    #[track_caller]
    pub fn pair(&self, server: &str, client: &str) -> Pair {
        self.pair_with(self, server, client)
    }

    /// Like [`Shell::pair`], with the client in the shell `other`.
    #[track_caller]
    pub fn pair_with(&self, other: &Self, server: &str, client: &str) -> Pair {
        let port = Port::claim();
        let server = self.serve_on(&port, server);
        let client = other.spawn_on(&port, client).succeed();
        Pair { server: server.succeed(), client }
    }

    /// A [`Shell::pair`] whose client is the server's line with `127.0.0.1` at its end.
    #[track_caller]
    pub fn mirrored(&self, line: &str) -> Pair {
        self.pair(line, &format!("{line} 127.0.0.1"))
    }

    /// What `softib status --json` prints.
    #[track_caller]
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.run("softib status --json").stdout).unwrap()
    }

    /// Like [`Shell::spawn`], with `port` as `$PORT`.
    pub fn spawn_on(&self, port: &Port, line: &str) -> Process {
        let mut command = self.bash();
        command.args(["-o", "pipefail", "-c", line]).current_dir(self.directory.path());
        command.env_clear().envs(&self.environment).env("PORT", port.to_string());
        let log = self.path("log").join(self.commands.fetch_add(1, Ordering::Relaxed).to_string());
        Process::spawn(command.stdin(Stdio::null()), line, &log, self.limit)
    }

    /// Like [`Shell::serve`], with `port` as `$PORT`.
    #[track_caller]
    pub fn serve_on(&self, port: &Port, line: &str) -> Process {
        let server = self.spawn_on(port, line);
        server.wait_until("listener", || {
            port.has_tcp_listener(server.id())
                || self.fabric.is_some() && has_cm_listener(&self.status(), port.number)
                || self.environment.contains_key("SOFTIB_NODE")
                    && self.spawn_on(port, "softib wait --timeout 0 $PORT").wait().status == 0
        });
        server
    }

    fn bash(&self) -> Command {
        let mut command = Command::new("/usr/bin/nsenter");
        command.args(self.namespace.iter().map(|name| format!("--net=/run/netns/{name}")));
        // So that nothing is left behind even if the tests are killed.
        command.args(["setpriv", "--pdeathsig=TERM"]);
        if is_root() && !self.keeps_root {
            command.args([format!("--reuid={NOBODY}"), format!("--regid={NOBODY}")]);
            command.arg("--clear-groups");
        }
        command.arg("bash");
        command
    }

    fn furnish(&mut self) {
        for name in ["", "bin", "log", "tmp"] {
            fs::create_dir_all(self.path(name)).unwrap();
            if is_root() {
                chown(self.path(name), Some(NOBODY), Some(NOBODY)).unwrap();
            }
        }
        let chosen = std::env::var_os("SOFTIB");
        let softib = Path::new(chosen.as_deref().unwrap_or(env!("CARGO_BIN_EXE_softib").as_ref()));
        self.install(softib, "softib");
        rping::install(self);
        let home = self.directory.path().to_str().unwrap().to_owned();
        self.set("HOME", &home);
        self.set("TMPDIR", &format!("{home}/tmp"));
        self.set("PATH", &format!("{home}/bin:{SYSTEM_PATH}"));
        self.set("LC_ALL", "C.UTF-8");
    }
}

fn has_cm_listener(status: &Value, port: u16) -> bool {
    let nodes = status["nodes"].as_array().unwrap().iter();
    nodes.flat_map(|node| node["listeners"].as_array().unwrap()).any(|it| it["port"] == port)
}
