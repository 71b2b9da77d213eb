//! Describes a fabric, to simulate or to start.

use softib_core::capability::{Capability, Hidden};
use softib_core::device::LinkLayer;
use softib_fabric::fabric::Options;
use softib_ipc::network::Endpoint;
use softib_subnet::topology::{Profile, Topology};

use crate::{Error, Fabric, Result, Simulation};

/// Describes a fabric. By default it has one InfiniBand node, which answers to 127.0.0.1 and ::1.
///
/// ```
/// let simulation = softib::Builder::new().nodes(["a", "b"]).fault("drop any rate=5%").seed(7).simulate()?;
/// # Ok::<(), softib::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Builder {
    shape: Shape,
    link: LinkLayer,
    profile: Option<String>,
    hidden: Vec<String>,
    pub(crate) options: Options,
    time_scale: Option<u32>,
}

#[derive(Debug, Clone, Default)]
enum Shape {
    #[default]
    Single,
    Star(Vec<String>),
    File(String),
    Udp(String),
}

impl Builder {
    /// The default fabric.
    pub fn new() -> Self {
        Self::default()
    }

    /// Nodes on one switch, with the addresses 127.0.1.1, 127.0.1.2 and so on.
    pub fn nodes(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { shape: Shape::Star(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// The fabric that `text` describes, in any format that `softib run --topology` reads.
    pub fn topology(self, text: impl Into<String>) -> Self {
        Self { shape: Shape::File(text.into()), ..self }
    }

    /// One node with a RoCEv2 port on the real network, as `softib run --udp` makes. It cannot be simulated.
    ///
    /// `address` is a local IP address or the name of an interface. Starting takes its UDP port 4791.
    pub fn udp(self, address: impl ToString) -> Self {
        Self { shape: Shape::Udp(address.to_string()), ..self }
    }

    /// Makes the ports RoCEv2. A topology states its own link layers instead.
    pub fn roce(self) -> Self {
        Self { link: LinkLayer::Roce, ..self }
    }

    /// Makes every device like a real adapter, as `softib run --profile` does.
    ///
    /// `profile` is a name, such as `connectx-7`, or the text that `ibv_devinfo -v` printed.
    pub fn profile(self, profile: impl Into<String>) -> Self {
        Self { profile: Some(profile.into()), ..self }
    }

    /// Takes a capability from every device, as `softib run --hide` does.
    pub fn hide(mut self, capability: impl Into<String>) -> Self {
        self.hidden.push(capability.into());
        self
    }

    /// Adds a rule in the language of `softib run --fault`.
    pub fn fault(mut self, rule: impl Into<String>) -> Self {
        self.options.faults.push(rule.into());
        self
    }

    /// Seeds the fault rules and all else that is random. The default is 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.options.seed = seed;
        self
    }

    /// Runs a live fabric's clock `factor` times as fast as real time. A simulation never waits anyway.
    pub fn time_scale(self, factor: u32) -> Self {
        Self { time_scale: Some(factor), ..self }
    }

    /// Makes a simulation of the fabric.
    pub fn simulate(self) -> Result<Simulation> {
        Simulation::of(&self.build_topology(None)?, self.options)
    }

    /// Starts the fabric on a thread of this program.
    pub fn start(self) -> Result<Fabric> {
        if self.time_scale == Some(0) {
            return Err(Error::invalid("the time scale must be at least 1"));
        }
        let endpoint = match &self.shape {
            Shape::Udp(address) => Some(Endpoint::find(address).map_err(std::io::Error::from)?),
            _ => None,
        };
        let topology = self.build_topology(endpoint.as_ref())?;
        Fabric::of(&topology, self.options, self.time_scale.unwrap_or(1), endpoint)
    }

    fn build_topology(&self, endpoint: Option<&Endpoint>) -> Result<Topology> {
        let find = |text: &String| match text.contains('\n') {
            true => Profile::parse("profile", text.as_bytes()),
            false => Profile::find(text, &|_| Err(std::io::ErrorKind::NotFound.into())),
        };
        let profile = self.profile.as_ref().map(find).transpose().map_err(Error::invalid)?;
        let link = profile
            .as_ref()
            .filter(|_| self.link != LinkLayer::Roce)
            .map_or(self.link, |it| it.link);
        let mut topology = endpoint.map_or_else(|| self.shape(link), |it| Ok(it.topology()))?;
        if let Some(profile) = &profile {
            topology.set_profile(profile).map_err(Error::invalid)?;
            if matches!(self.shape, Shape::Single | Shape::Star(_)) {
                topology.set_speeds(profile);
            }
        }
        let hidden = self.hidden.iter().map(|name| name.parse::<Capability>());
        topology.hide(hidden.collect::<Result<Hidden, _>>().map_err(Error::invalid)?);
        Ok(topology)
    }

    fn shape(&self, link: LinkLayer) -> Result<Topology> {
        match &self.shape {
            Shape::Single => Ok(Topology::single(link, Vec::new())),
            Shape::Star(names) => Topology::star(names, link),
            Shape::File(_) if self.link == LinkLayer::Roce => {
                return Err(Error::invalid(
                    "a topology states its own link layers, so `roce` cannot apply",
                ));
            }
            Shape::Udp(_) => return Err(Error::invalid("a real network cannot be simulated")),
            Shape::File(text) => Topology::parse("topology", text.as_bytes()),
        }
        .map_err(Error::invalid)
    }
}

impl Fabric {
    /// InfiniBand nodes on one switch, with the addresses 127.0.1.1 and on. [`Builder`] makes any other fabric.
    pub fn new(names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        Builder::new().nodes(names).start()
    }
}

impl Simulation {
    /// InfiniBand nodes on one switch, with the addresses 127.0.1.1 and on. [`Builder`] makes any other fabric.
    pub fn new(names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        Builder::new().nodes(names).simulate()
    }
}
