//! What kind of adapter each device of a topology file is: its `profile`, `limits` and `hide`.

use std::rc::Rc;

use softib_core::capability::{Capability, Hidden};
use softib_core::device::{DeviceId, NodeId};

use super::schema::Text;
use super::{Loader, Placed, at, refuse};
use crate::topology::builder::Cause;
use crate::topology::{LimitChanges, Profile};

const MAX_PROFILES: usize = 64;

/// The keys that a device takes from its node, and a node from the file, unless it has its own.
#[derive(Clone, Default)]
pub(super) struct Kind<'a> {
    /// With the key that named it.
    pub profile: Option<(Rc<Profile>, &'a Text)>,
    limits: LimitChanges,
    hidden: Hidden,
}

impl<'a> Loader<'a> {
    pub(super) fn kind_within(
        &mut self,
        outer: &Kind<'a>,
        profile: Option<&'a Text>,
        limits: Option<LimitChanges>,
        hide: Option<&[Text]>,
    ) -> Result<Kind<'a>, Placed> {
        let capability = |name: &Text| at(name, name.get_ref().parse::<Capability>());
        let hidden = hide.map(|names| names.iter().map(capability).collect()).transpose()?;
        let profile = profile.map(|key| Ok((self.profile(key)?, key))).transpose()?;
        Ok(Kind {
            profile: profile.or_else(|| outer.profile.clone()),
            limits: limits.unwrap_or(outer.limits),
            hidden: hidden.unwrap_or(outer.hidden),
        })
    }

    /// Each is read once, however many devices name it.
    fn profile(&mut self, key: &'a Text) -> Result<Rc<Profile>, Placed> {
        let name = key.get_ref().as_str();
        if let Some(known) = self.profiles.get(name) {
            return Ok(Rc::clone(known));
        }
        if self.profiles.len() == MAX_PROFILES {
            return refuse(key, format!("a topology names at most {MAX_PROFILES} profiles"));
        }
        let found = Profile::find(name, self.read_file).map_err(|error| error.to_string());
        let profile = Rc::new(at(key, found)?);
        self.profiles.insert(name, Rc::clone(&profile));
        Ok(profile)
    }

    /// Adds an adapter, which without a `name` gets its profile's.
    pub(super) fn add_adapter(
        &mut self,
        host: NodeId,
        name: Option<&str>,
        ports: usize,
        kind: &Kind<'a>,
    ) -> Result<DeviceId, Cause> {
        let usual = kind.profile.as_ref().map(|(it, _)| self.builder.unused_name(host, &it.name));
        let device = self.builder.add_adapter(host, name.or(usual.as_deref()), ports)?;
        let stated = &mut self.builder.device(device).stated;
        (stated.has_name, stated.limits, stated.hidden) =
            (name.is_some(), kind.limits, kind.hidden);
        Ok(device)
    }

    /// Due once the adapter's ports are set up.
    pub(super) fn finish_adapter(&mut self, id: DeviceId, kind: &Kind<'a>) -> Result<(), Placed> {
        let device = self.builder.device(id);
        if let Some((profile, key)) = &kind.profile {
            return at(key, profile.apply_to(device));
        }
        device.limits = kind.limits.over(device.limits);
        device.identity.model.hidden = kind.hidden;
        Ok(())
    }
}
