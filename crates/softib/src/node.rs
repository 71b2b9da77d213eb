//! A process's place on a fabric.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use softib_adapter::Adapter;
use softib_core::device::{self, DeviceId, LinkLayer, PortState};
use softib_core::errno::Errno;
use softib_fabric::fabric::{Reply, Request};
use softib_wire::adapter::{MadIfcLayout, MadIfcMailbox, MadIfcModifiers};
use softib_wire::{Gid, Guid, Lid, Mtu, mad};

use crate::backend::live;
use crate::process::Shared;
use crate::server_thread::ServerThread;
use crate::{Error, Result};

/// A process on one of a fabric's nodes, using one of its devices: the first, unless another is chosen.
///
/// Clones are the same process. It exits when they, and all that was made from them, have been dropped.
#[derive(Clone)]
pub struct Node {
    pub(crate) shared: Shared,
    pub(crate) device: DeviceId,
    name: Option<Arc<str>>,
    /// A private fabric lasts as long as its nodes. Only the user's handles hold it, so it ends on the user's thread.
    pub(crate) fabric: Option<Arc<ServerThread>>,
}

/// A port of a device, as it was when asked.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Counted from 1.
    pub number: u8,
    /// Whether it carries data.
    pub is_active: bool,
    /// Whether it is RoCEv2, and not InfiniBand.
    pub is_roce: bool,
    /// Its GUID.
    pub guid: Guid,
    /// Its first LID; zero on RoCE.
    pub lid: Lid,
    /// The entries of its GID table that are in use.
    pub gids: Vec<Gid>,
    /// The IP addresses that it is found by.
    pub addresses: Vec<IpAddr>,
    /// The most that a packet, and so a datagram, carries.
    pub mtu: Mtu,
}

impl Node {
    /// The node that the enclosing `softib run` put this program on. Outside one, fails with `NotFound`.
    pub fn from_environment() -> Result<Self> {
        Self::new(live::start(Adapter::from_environment()?)?)
    }

    pub(crate) fn new((shared, node): (Shared, device::Node)) -> Result<Self> {
        let device = node
            .devices
            .iter()
            .find(|it| !it.removed)
            .ok_or_else(|| Error::invalid("the node has no device"))?;
        Ok(Self {
            shared,
            device: device.id,
            name: node.name.as_deref().map(Into::into),
            fabric: None,
        })
    }

    /// The node's name. The default fabric's one node has none.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The same process, using the node's device called `name`, such as `softib1`.
    pub fn with_device(&self, name: &str) -> Result<Self> {
        let find = |engine: &mut softib_transport::Engine, _| {
            engine
                .devices()
                .find(|device| device.name == name && !device.removed)
                .map(|device| device.id)
        };
        let device = self.shared.lock().backend.with(find);
        let device = device
            .ok_or_else(|| Error::invalid(format!("the node has no device called {name:?}")))?;
        Ok(Self { device, ..self.clone() })
    }

    /// The device's ports.
    pub fn ports(&self) -> Vec<Port> {
        let gids = |port: &device::Port| {
            let mut gids: Vec<_> =
                port.gids.iter().copied().filter(|gid| *gid != Gid::ZERO).collect();
            gids.dedup();
            gids
        };
        let describe = |port: &device::Port| Port {
            number: port.id.number,
            is_active: port.state == PortState::Active,
            is_roce: port.link_layer == LinkLayer::Roce,
            guid: port.guid,
            lid: port.lid,
            gids: gids(port),
            addresses: port.addresses.iter().map(|own| own.address).collect(),
            mtu: port.active_mtu,
        };
        self.inspect(|device| device.ports.iter().map(describe).collect())
    }

    pub(crate) fn inspect<R>(&self, look: impl FnOnce(&device::Device) -> R) -> R {
        self.shared.lock().inspect(self.device, look)
    }

    pub(crate) fn port(&self, number: u8) -> Result<device::Port> {
        let port = self.inspect(|device| device.port(number).cloned());
        port.ok_or_else(|| Error::invalid(format!("the device has no port {number}")))
    }

    /// Refuses a thing that `maker` made, unless that is this process and device.
    pub(crate) fn check_owns(&self, thing: &str, maker: &Self) -> Result<()> {
        if self.shared.is(&maker.shared) && self.device == maker.device {
            return Ok(());
        }
        Err(Error::invalid(format!("the {thing} belongs to another process, or to another device")))
    }

    pub(crate) fn request(&self, request: Request) -> Result<Reply> {
        self.shared.lock().backend.request(request)
    }

    /// The time since the fabric began, on its own clock.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.shared.lock().backend.now().0)
    }

    /// Waits on the fabric's clock, which may be virtual or sped up.
    pub async fn sleep(&self, duration: Duration) -> Result<()> {
        let (sleep, ()) = self.shared.create(|process, id| {
            process.start_sleep(id, duration);
            Ok(())
        })?;
        sleep.wait(|process, id| (!process.is_asleep(id)).then_some(Ok(()))).await
    }

    /// Puts a rule in the language of `softib run --fault` into force on the whole fabric.
    pub fn fault(&self, rule: &str) -> Result<()> {
        fault_outcome(self.request(Request::Fault(rule.to_owned()))?)
    }

    /// Runs the MAD_IFC command of Mellanox's Arbel: hands the MAD in `mailbox` to a port's management agent, and
    /// returns the response. It fails if the agent gives none, as with a wrong M_Key.
    pub fn mad_ifc(
        &self,
        layout: MadIfcLayout,
        modifiers: MadIfcModifiers,
        mailbox: &[u8; MadIfcMailbox::LEN],
    ) -> Result<[u8; mad::LEN]> {
        let port = self.port(modifiers.port)?.id;
        let mailbox = MadIfcMailbox::parse(layout, mailbox).map_err(Error::invalid)?;
        match self.request(Request::MadIfc { port, mad: mailbox.mad.to_vec(), modifiers })? {
            Reply::Mad(response) => response.try_into().map_err(|_| Errno::EPROTO.into()),
            _ => Err(Errno::EPROTO.into()),
        }
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("name", &self.name).finish_non_exhaustive()
    }
}

pub(crate) fn fault_outcome(reply: Reply) -> Result<()> {
    match reply {
        Reply::Fault(outcome) => outcome.map_err(Error::invalid),
        _ => Err(Errno::EPROTO.into()),
    }
}
