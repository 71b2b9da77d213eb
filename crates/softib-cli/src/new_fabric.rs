//! The options that describe a new fabric.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use softib_core::capability::Capability;
use softib_core::device::{InterfaceAddress, LinkLayer};
use softib_fabric::fabric::{Fabric, Options};
use softib_ipc::Clock;
use softib_ipc::directory::{Directory, Mark};
use softib_ipc::network::Endpoint;
use softib_server::Server;
use softib_subnet::topology::{Profile, Topology};

use crate::choices::ScheduleArgs;
use crate::diagnose::ReportArgs;
use crate::limit::Limit;
use crate::message::BadUsage;
use crate::observer::Observers;
use crate::recorder::CaptureArgs;
use crate::{library, output_file, topology_file};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Link {
    /// InfiniBand, or `ib` for short
    #[value(alias = "ib")]
    Infiniband,
    /// RoCEv2
    Roce,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Manager {
    /// Bring the ports up at once
    Builtin,
    /// Leave the ports in INIT, for a real subnet manager
    None,
}

#[derive(Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Fabric")]
pub struct FabricArgs {
    /// The link layer [default: infiniband]
    #[arg(long, value_name = "LAYER", conflicts_with = "topology")]
    link: Option<Link>,
    /// Hosts on one switch, such as a,b,c, at 127.0.1.1, 127.0.1.2 and so on
    #[arg(long, value_name = "NAMES", value_delimiter = ',', conflicts_with = "topology")]
    nodes: Vec<String>,
    /// Read the fabric from TOML, the output of ibnetdiscover or iblinkinfo, an ibsim file, or Slurm's topology.conf
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// Make every device like a real adapter: connectx-5, connectx-7, e810, soft-roce, or what `ibv_devinfo -v` printed
    #[arg(long, value_name = "NAME|FILE")]
    profile: Option<String>,
    /// Take capabilities from every device, such as odp,atomics; repeatable
    #[arg(long, value_name = "CAPABILITIES", value_delimiter = ',')]
    hide: Vec<Capability>,
    /// Be a RoCEv2 port on the real network, at this local address or interface
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["link", "nodes", "topology", "sm"])]
    udp: Option<String>,
    /// The subnet manager [default: builtin]
    #[arg(long, value_name = "MANAGER")]
    sm: Option<Manager>,
    /// The most connection requests that may wait for one listener [default: 1024]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    backlog: Option<u32>,
    /// Break the fabric by this rule, such as 'drop any rate=5%'; repeatable
    #[arg(long = "fault", value_name = "RULE")]
    faults: Vec<String>,
    /// The seed for the fault rules' choices [default: 0]
    #[arg(long, value_name = "NUMBER")]
    seed: Option<u64>,
    /// Run protocol timers this many times faster
    #[arg(long, value_name = "FACTOR", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    time_scale: Option<u32>,
    /// Set a limit of every device, such as max_inline_data=64; repeatable
    #[arg(long = "limit", value_name = "NAME=NUMBER", value_parser = Limit::parse)]
    limits: Vec<Limit>,
    /// Look for hazards too, and exit with 66 after any error or hazard. Poison what is left undefined
    #[arg(long)]
    pub strict: bool,
    /// Do not look for errors, and take no call stacks
    #[arg(long, conflicts_with = "strict")]
    no_checks: bool,
    #[command(flatten)]
    pub schedule: ScheduleArgs,
    #[command(flatten)]
    capture: CaptureArgs,
}

impl FabricArgs {
    /// Whether any option asks for a new fabric.
    pub fn is_given(&self) -> bool {
        *self != Self::default()
    }

    /// Reads and checks all that describes the fabric. It may wait, so signals must not be caught yet.
    pub fn plan(&self) -> Result<Plan> {
        let read = |name: &str| topology_file::read(Path::new(name));
        let profile = self.profile.as_deref().map(|name| Profile::find(name, &read)).transpose()?;
        let link = match self.link {
            Some(Link::Roce) => LinkLayer::Roce,
            None if self.sm.is_none() => profile.as_ref().map(|it| it.link).unwrap_or_default(),
            _ => LinkLayer::InfiniBand,
        };
        ensure!(
            self.link != Some(Link::Roce) || self.sm.is_none(),
            BadUsage("RoCE has no subnet manager, so --sm does not go with --link roce")
        );
        let defaults = Options::default();
        let options = Options {
            built_in_manager: self.sm != Some(Manager::None),
            seed: self.seed.unwrap_or(defaults.seed),
            faults: self.faults.clone(),
            backlog_limit: self.backlog.unwrap_or(defaults.backlog_limit),
            strict: self.strict,
            no_checks: self.no_checks,
            schedule: self.schedule.schedule.clone(),
            time_scale: self.time_scale.unwrap_or(1),
            capture: self.capture.path().is_some(),
            snap_length: self.capture.snap_length,
        };
        let endpoint = self.udp.as_deref().map(Endpoint::find).transpose()?;
        let mut topology =
            endpoint.as_ref().map_or_else(|| self.topology(link), |it| Ok(it.topology()))?;
        if let Some(profile) = &profile {
            topology.set_profile(profile)?;
            if self.topology.is_none() && endpoint.is_none() {
                topology.set_speeds(profile);
            }
        }
        topology.hide(self.hide.iter().copied().collect());
        for device in &mut topology.devices {
            self.limits.iter().try_for_each(|limit| limit.apply(&mut device.limits))?;
        }
        let fabric = Fabric::new(&topology, options)?;
        let link_layer = if topology.has_roce() { LinkLayer::Roce } else { LinkLayer::InfiniBand };
        Ok(Plan { fabric, link_layer, endpoint, time_scale: self.time_scale.unwrap_or(1) })
    }

    /// Does the waiting that [`Self::open_outputs`] would else do with signals caught.
    pub fn await_readers(&self, reports: &ReportArgs) -> Vec<File> {
        output_file::await_readers(reports.outputs().into_iter().chain([self.capture.path()]))
    }

    pub fn capture_path(&self) -> Option<&Path> {
        self.capture.path()
    }

    /// Keeps one option's output from overwriting another's file.
    pub fn ensure_distinct_files(&self, reports: &ReportArgs) -> Result<()> {
        let own = [
            ("--topology", self.topology.as_deref()),
            ("--profile", self.profile.as_deref().map(Path::new).filter(|path| path.exists())),
            ("--capture", self.capture.path()),
        ];
        output_file::ensure_distinct(&[&own[..], &reports.files()].concat())
    }

    /// Comes last, so that a fabric that cannot start leaves an earlier run's files alone.
    pub fn open_outputs(&self, reports: &ReportArgs, observers: &mut Observers) -> Result<()> {
        self.ensure_distinct_files(reports)?;
        observers.recorder = self.capture.start(observers.epoch)?;
        observers.recorder.declare(observers.link_layer);
        observers.choices = self.schedule.start()?;
        observers.diagnoser.open_outputs(reports)
    }

    fn topology(&self, link: LinkLayer) -> Result<Topology> {
        if let Some(path) = &self.topology {
            topology_file::load(path)
        } else if self.nodes.is_empty() {
            Ok(Topology::single(link, host_addresses()))
        } else {
            let is_count = matches!(&self.nodes[..], [only] if only.parse::<u64>().is_ok());
            ensure!(!is_count, BadUsage("--nodes takes names, such as a,b,c, and not a count"));
            Ok(Topology::star(&self.nodes, link)?)
        }
    }
}

/// A fabric that has no files or sockets yet.
pub struct Plan {
    fabric: Fabric,
    link_layer: LinkLayer,
    endpoint: Option<Endpoint>,
    time_scale: u32,
}

impl Plan {
    /// Makes the fabric live in `directory`, with the preload library beside it.
    pub fn start(
        self,
        directory: Directory,
        mut observers: Observers,
    ) -> Result<Server<Observers>> {
        library::install(directory.path())?;
        Mark::prepare(directory.path()).with_context(|| {
            format!(
                "cannot start the fabric in {}",
                softib_ipc::directory::place_of(directory.path()).display()
            )
        })?;
        observers.epoch = SystemTime::now();
        observers.link_layer = self.link_layer;
        let clock = Clock::start(self.time_scale);
        let mut server = Server::new(directory, self.fabric, clock, observers)
            .context("cannot start the fabric")?;
        self.endpoint.map(|endpoint| server.join_network(endpoint)).transpose()?;
        Ok(server)
    }
}

/// Where a sandbox hides them, the node still answers to the loopback addresses.
fn host_addresses() -> Vec<InterfaceAddress> {
    let addresses = softib_os::interfaces::host_addresses().unwrap_or_default().into_iter();
    addresses
        .map(|host| InterfaceAddress {
            address: host.address,
            prefix_length: host.prefix_length,
            interface: host.interface,
        })
        .collect()
}
