//! Profiles: what a real adapter reports, for our devices to report and enforce.

mod devinfo;
mod reading;
#[cfg(test)]
mod tests;

use softib_core::capability::Hidden;
use softib_core::device::{Limits, LinkLayer};
use softib_core::model::{Driver, Model};
use softib_core::rate::Rate;
use softib_wire::Mtu;

use super::builder::{Cause, name_in_series};
use super::{DeviceSpec, Error, GidLayout, Include, Topology};

/// Each file names the sources of its figures.
const SHIPPED: [(&str, &str); 4] = [
    ("connectx-5", include_str!("../../../profiles/connectx-5.txt")),
    ("connectx-7", include_str!("../../../profiles/connectx-7.txt")),
    ("e810", include_str!("../../../profiles/e810.txt")),
    ("soft-roce", include_str!("../../../profiles/soft-roce.txt")),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Profile {
    /// That of a host's first device. Further ones count up from it.
    pub name: String,
    pub vendor_id: u32,
    pub part_id: u16,
    pub model: Model,
    pub limits: Limits,
    pub gid_layout: GidLayout,
    /// What its ports are unless they are told otherwise.
    pub link: LinkLayer,
    /// This and the MTU are known only of a port that was active.
    pub rate: Option<Rate>,
    mtu: Option<Mtu>,
}

impl Profile {
    /// The longest file, in bytes.
    const MAX_FILE_SIZE: usize = 16 << 20;

    /// The shipped profile called `name`, or else the one in that file.
    pub fn find(name: &str, read: Include<'_>) -> Result<Self, Error> {
        if let Some((_, text)) = SHIPPED.iter().find(|(it, _)| it.eq_ignore_ascii_case(name)) {
            return Self::parse(name, text.as_bytes());
        }
        let contents = read(name).map_err(|error| {
            let names = SHIPPED.map(|(name, _)| name).join(", ");
            Error::new(format!(
                "cannot read the profile {name:?}: {error}; the profiles are {names}, or a file"
            ))
        })?;
        Self::parse(name, &contents)
    }

    /// Reads what `ibv_devinfo -v` printed. `file_name` is only for errors.
    pub fn parse(file_name: &str, contents: &[u8]) -> Result<Self, Error> {
        let parse = || {
            if contents.len() > Self::MAX_FILE_SIZE {
                let most = Self::MAX_FILE_SIZE >> 20;
                return Err(Error::new(format!("a profile holds at most {most} MiB")));
            }
            let text = softib_core::text::decode(contents);
            reading::profile(&devinfo::devices(&text)?)
        };
        parse().map_err(|error| Error { file: Some(file_name.into()), ..error })
    }

    /// An MTU of one link layer says nothing of the other.
    pub fn mtu_on(&self, link: LinkLayer) -> Option<Mtu> {
        self.mtu.filter(|_| link == self.link)
    }

    /// Makes an adapter one of these, in all but its name and its links.
    pub(super) fn apply_to(&self, device: &mut DeviceSpec) -> Result<(), Cause> {
        let is_only_roce = matches!(self.model.driver, Driver::Irdma | Driver::Rxe);
        for port in &mut device.ports {
            match &mut port.ethernet {
                Some(ethernet) => ethernet.layout = self.gid_layout,
                None if is_only_roce => {
                    return Err(format!(
                        "the profile's adapter, {}, has only RoCE ports, but this fabric needs InfiniBand",
                        self.name
                    ));
                }
                None => {}
            }
        }
        let (identity, hidden) =
            (&mut device.identity, self.model.hidden.union(device.stated.hidden));
        (identity.vendor_id, identity.part_id) = (self.vendor_id, self.part_id);
        identity.model = Model { hidden, ..self.model.clone() };
        device.limits = device.stated.limits.over(self.limits);
        Ok(())
    }
}

impl Topology {
    /// Makes every adapter one of `profile`'s kind. Those that the topology has named keep their names.
    pub fn set_profile(&mut self, profile: &Profile) -> Result<(), Error> {
        let mut stated_names = vec![Vec::new(); self.hosts.len()];
        for device in self.devices.iter().filter(|device| device.stated.has_name) {
            if let Some(host) = device.host {
                stated_names[host.0 as usize].push(device.identity.name.clone());
            }
        }
        let (mut taken, mut counts) = (stated_names, vec![0; self.hosts.len()]);
        for device in &mut self.devices {
            let Some(host) = device.host.map(|host| host.0 as usize) else { continue };
            profile.apply_to(device).map_err(Error::new)?;
            if !device.stated.has_name {
                let is_taken = |name: &str| taken[host].iter().any(|it| it == name);
                let name = name_in_series(&profile.name, counts[host], is_taken);
                let identity = &mut device.identity;
                if let Some(start) = identity.description.strip_suffix(&identity.name) {
                    identity.description = format!("{start}{name}");
                }
                identity.name.clone_from(&name);
                taken[host].push(name);
            }
            counts[host] += 1;
        }
        Ok(())
    }

    /// Gives every port the rate and MTU of `profile`'s, where those are known.
    pub fn set_speeds(&mut self, profile: &Profile) {
        for port in self.devices.iter_mut().flat_map(|device| &mut device.ports) {
            let link =
                if port.ethernet.is_some() { LinkLayer::Roce } else { LinkLayer::InfiniBand };
            port.mtu = profile.mtu_on(link).unwrap_or(port.mtu);
            port.rate = profile.rate.unwrap_or(port.rate);
        }
    }

    /// Takes capabilities from every adapter.
    pub fn hide(&mut self, hidden: Hidden) {
        for device in &mut self.devices {
            device.identity.model.hidden = device.identity.model.hidden.union(hidden);
        }
    }
}
