//! `softib doctor`: what this machine allows, found out by trying it.

use std::ffi::OsStr;
use std::net::Ipv4Addr;
use std::process::{Command, ExitCode};
use std::{env, fmt, fs};

use anyhow::{Context, Result, bail, ensure};
use softib_ipc::directory::Directory;
use softib_ipc::ring::Producer;
use softib_os::remote::{self, Copying};
use softib_os::udp::{Numbering, probe_numbering};

use crate::{environment, library, output, self_test};

#[derive(clap::Args)]
pub struct Args {
    /// Run this test of the preload library's, inside a run
    #[arg(long, hide = true)]
    test: Option<String>,
}

/// A required check's error, when it could not be made.
#[derive(Debug)]
struct NotTried(&'static str);

impl fmt::Display for NotTried {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it was not tried, since {} does not load", self.0)
    }
}

/// A check says what it found, or else what is wrong and how to mend it.
struct Check {
    name: &'static str,
    /// Whether programs fail without it.
    is_required: bool,
    run: fn() -> Result<String>,
}

const CHECKS: [Check; 13] = [
    Check { name: "preloading", is_required: true, run: preloading },
    Check { name: "shared memory", is_required: true, run: shared_memory },
    Check { name: "/proc", is_required: true, run: proc_files },
    Check { name: "stock libraries", is_required: false, run: stock_libraries },
    Check { name: "transfer", is_required: true, run: transfer },
    Check { name: "rdma_cm", is_required: true, run: connection },
    Check { name: "management", is_required: true, run: management },
    Check { name: "descriptors", is_required: false, run: descriptors },
    Check { name: "/dev/shm", is_required: false, run: shm_directory },
    Check { name: "direct placement", is_required: false, run: direct_placement },
    Check { name: "stopped processes", is_required: false, run: stopped_processes },
    Check { name: "UDP offload", is_required: false, run: udp_offload },
    Check { name: "UDP buffers", is_required: false, run: udp_buffers },
];

pub fn run(args: &Args) -> Result<ExitCode> {
    if let Some(name) = &args.test {
        return self_test::run_here(name);
    }
    let (mut status, mut lines) = (ExitCode::SUCCESS, String::new());
    for check in CHECKS {
        let (verdict, text) = match (check.run)() {
            Ok(text) => ("ok", text),
            Err(error) if check.is_required && !error.is::<NotTried>() => {
                status = ExitCode::FAILURE;
                ("FAILED", format!("{error:#}"))
            }
            Err(error) => ("limited", format!("{error:#}")),
        };
        lines += &format!("{verdict:<8}{}: {text}\n", check.name);
    }
    output::print(lines)?;
    Ok(status)
}

/// The dynamic linker complains of a preload that it cannot load, and carries on.
fn loads(library: impl AsRef<OsStr>) -> Result<bool> {
    let mut command = Command::new(env::current_exe()?);
    environment::leave(&mut command);
    let output = command.arg("--version").env("LD_PRELOAD", library).output()?;
    Ok(output.status.success() && output.stderr.is_empty())
}

fn preloading() -> Result<String> {
    let directory = Directory::private()?;
    let parent = softib_ipc::directory::place_of(directory.path());
    library::install(directory.path())?;
    ensure!(
        loads(library::path_in(directory.path()))?,
        "the library does not load from {}; set TMPDIR to another directory",
        parent.display()
    );
    Ok(format!("the library loads from {}", parent.display()))
}

fn shared_memory() -> Result<String> {
    <Producer>::create().context("memfd_create is refused; allow it in the seccomp profile")?;
    let ring = softib_ipc::ring::SIZE >> 10;
    Ok(format!("up to {ring} KiB each way for two processes that talk, none of it in /dev/shm"))
}

fn shm_directory() -> Result<String> {
    const AMPLE_MIB: u64 = 256;
    const ADVICE: &str = "softib needs none, but MPI and UCX may run short";
    let status = rustix::fs::statvfs("/dev/shm")
        .with_context(|| format!("{ADVICE}; mount a tmpfs there"))?;
    let free = status.f_bavail.saturating_mul(status.f_frsize) >> 20;
    ensure!(
        free >= AMPLE_MIB,
        "{free} MiB are free; {ADVICE}; give a container --shm-size={AMPLE_MIB}m"
    );
    Ok(format!("{free} MiB are free"))
}

fn proc_files() -> Result<String> {
    let seen = fs::read_link("/proc/self").context("it is not mounted; mount it")?;
    ensure!(
        seen.as_os_str() == std::process::id().to_string().as_str(),
        "it shows another PID namespace; mount it anew"
    );
    Ok("mounted".to_owned())
}

fn stock_libraries() -> Result<String> {
    let libraries = [
        ("libibverbs.so.1", "libibverbs1"),
        ("librdmacm.so.1", "librdmacm1"),
        ("libibumad.so.3", "libibumad3"),
    ];
    let mut packages = Vec::new();
    for (library, package) in libraries {
        if !loads(library)? {
            packages.push(package);
        }
    }
    ensure!(
        packages.is_empty(),
        "C programs need more of rdma-core; on Debian or Ubuntu, install {}",
        packages.join(" ")
    );
    Ok("libibverbs, librdmacm and libibumad load".to_owned())
}

fn transfer() -> Result<String> {
    self_test::run("transfer")?;
    Ok("one process reads another's memory over a queue pair".to_owned())
}

fn connection() -> Result<String> {
    const LIBRARY: &str = "librdmacm.so.1";
    ensure!(loads(LIBRARY)?, NotTried(LIBRARY));
    self_test::run("connection")?;
    Ok("librdmacm connects and disconnects".to_owned())
}

fn management() -> Result<String> {
    const LIBRARY: &str = "libibumad.so.3";
    ensure!(loads(LIBRARY)?, NotTried(LIBRARY));
    self_test::run("query")?;
    Ok("a port answers a query through libibumad".to_owned())
}

fn descriptors() -> Result<String> {
    const AMPLE: u64 = 1024;
    const FOR_ITSELF: u64 = 64;
    const FOR_EACH_PROCESS: u64 = 3;
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    let processes = limit.unwrap_or(u64::MAX).saturating_sub(FOR_ITSELF) / FOR_EACH_PROCESS;
    let text = format!("the hard limit lets a fabric hold about {processes} processes");
    ensure!(limit.is_none_or(|limit| limit >= AMPLE), "{text}; raise `ulimit -Hn`");
    Ok(text)
}

fn setting(name: &str) -> Option<u64> {
    fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()?.trim().parse().ok()
}

/// Returns Yama's scope, if one process of a run may reach another's memory. Else `effect` is what follows.
fn reaches_other_processes(effect: &str) -> Result<u64> {
    let (mut copy, original) = ([0], [1]);
    let into = Copying::Into((&mut copy[..]).into());
    ensure!(
        remote::copy(rustix::process::getpid(), original.as_ptr() as u64, into).is_ok(),
        "process_vm_readv is refused, {effect}; allow it in the seccomp profile"
    );
    let scope = setting("kernel.yama.ptrace_scope").unwrap_or(0);
    ensure!(scope <= 1, "kernel.yama.ptrace_scope is {scope}, {effect}; set it to 1");
    Ok(scope)
}

fn direct_placement() -> Result<String> {
    const EFFECT: &str = "so a lone READ or WRITE must wake its target, which is slower";
    Ok(match reaches_other_processes(EFFECT)? {
        0 => "allowed",
        _ => "allowed within one `softib run`; Yama refuses it on a fabric from `softib up`",
    }
    .to_owned())
}

fn stopped_processes() -> Result<String> {
    reaches_other_processes("so requests to a stopped process wait until it continues")?;
    Ok("requests to them complete".to_owned())
}

fn udp_offload() -> Result<String> {
    match probe_numbering((Ipv4Addr::LOCALHOST, 0).into()) {
        Numbering::AsAssumed => Ok("--udp can send in batches".to_owned()),
        Numbering::SinglesOnly => {
            bail!("--udp sends one packet a call, which is slower; a newer kernel may do better")
        }
        Numbering::Unpredictable => {
            bail!("this kernel's IPv4 identification cannot be foreseen; use --udp with IPv6")
        }
        Numbering::Unknown => bail!(
            "it could not be tried; bring the loopback interface up, and allow socket filters"
        ),
    }
}

fn udp_buffers() -> Result<String> {
    const AMPLE: u64 = 4 << 20;
    let limit = setting("net.core.rmem_max").context("net.core.rmem_max cannot be read here")?;
    ensure!(
        limit >= AMPLE,
        "net.core.rmem_max is {limit}, which slows bulk transfers over --udp; set it to {AMPLE}"
    );
    Ok(format!("net.core.rmem_max is {limit}"))
}
