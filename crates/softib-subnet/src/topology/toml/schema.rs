//! The tables and keys of a topology file. docs/topologies.md describes them.

use std::net::Ipv6Addr;

use serde::Deserialize;
use toml::Spanned;

use crate::topology::LimitChanges;

pub type Text = Spanned<String>;

#[derive(Deserialize)]
pub struct Versioned {
    pub version: Option<Spanned<u32>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    #[serde(rename = "version")]
    pub _checked_before: Option<u32>,
    #[serde(default)]
    pub faults: Vec<Text>,
    pub link_layer: Option<LinkLayer>,
    pub mtu: Option<Spanned<u32>>,
    pub rate: Option<Text>,
    #[serde(default)]
    pub limits: LimitChanges,
    pub profile: Option<Text>,
    pub hide: Option<Vec<Text>>,
    #[serde(default)]
    pub subnet: Subnet,
    pub fat_tree: Option<Spanned<FatTree>>,
    #[serde(default)]
    pub node: Vec<Spanned<Node>>,
    #[serde(default)]
    pub switch: Vec<Switch>,
    #[serde(default)]
    pub link: Vec<Link>,
    #[serde(default)]
    pub network: Vec<Network>,
    #[serde(default)]
    pub partition: Vec<Partition>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkLayer {
    #[serde(alias = "ib")]
    InfiniBand,
    Roce,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subnet {
    pub prefix: Option<Spanned<Ipv6Addr>>,
    pub lmc: Option<Spanned<u8>>,
    pub m_key: Option<u64>,
    pub m_key_protection: Option<Spanned<u8>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FatTree {
    #[serde(default)]
    pub hosts: usize,
    pub ports: usize,
}

/// A node or a device with one port may hold that port's keys itself. Serde's `flatten` would lose
/// the spans and the check for unknown keys.
macro_rules! with_port_keys {
    ($(pub struct $name:ident { $($(#[$meta:meta])* pub $field:ident: $type:ty,)* })*) => {$(
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($(#[$meta])* pub $field: $type,)*
            switch: Option<Text>,
            network: Option<Text>,
            #[serde(default)]
            addresses: Vec<Text>,
            #[serde(default)]
            gids: Vec<Text>,
            #[serde(default)]
            moving_gids: Option<Spanned<bool>>,
            link_layer: Option<LinkLayer>,
            mtu: Option<Spanned<u32>>,
            rate: Option<Text>,
        }

        impl $name {
            pub fn port_keys(&self) -> PortKeys<'_> {
                PortKeys {
                    switch: self.switch.as_ref(),
                    network: self.network.as_ref(),
                    addresses: &self.addresses,
                    gids: &self.gids,
                    moving_gids: self.moving_gids.as_ref(),
                    link_layer: self.link_layer,
                    mtu: self.mtu.as_ref(),
                    rate: self.rate.as_ref(),
                }
            }
        }
    )*};
}

with_port_keys! {
    pub struct Node {
        pub name: Text,
        pub limits: Option<LimitChanges>,
        pub profile: Option<Text>,
        pub hide: Option<Vec<Text>>,
        #[serde(default)]
        pub device: Vec<Spanned<Device>>,
    }

    pub struct Device {
        pub name: Option<String>,
        pub guid: Option<Spanned<u64>>,
        pub description: Option<String>,
        pub limits: Option<LimitChanges>,
        pub profile: Option<Text>,
        pub hide: Option<Vec<Text>>,
        #[serde(default)]
        pub port: Vec<Port>,
    }

    pub struct Port {
        pub guid: Option<Spanned<u64>>,
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct PortKeys<'a> {
    pub switch: Option<&'a Text>,
    pub network: Option<&'a Text>,
    pub addresses: &'a [Text],
    pub gids: &'a [Text],
    pub moving_gids: Option<&'a Spanned<bool>>,
    pub link_layer: Option<LinkLayer>,
    pub mtu: Option<&'a Spanned<u32>>,
    pub rate: Option<&'a Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Switch {
    pub name: Text,
    pub ports: Option<usize>,
    pub guid: Option<Spanned<u64>>,
    pub description: Option<String>,
    pub mtu: Option<Spanned<u32>>,
    pub rate: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Link {
    pub ends: Spanned<Vec<Text>>,
    pub bandwidth: Option<Text>,
    pub latency: Option<Text>,
    pub mtu: Option<Spanned<u32>>,
    pub rate: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Network {
    pub name: Text,
    #[serde(default)]
    pub routed: bool,
    pub bandwidth: Option<Text>,
    pub latency: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Partition {
    pub key: Spanned<u16>,
    #[serde(default)]
    pub full: Vec<Text>,
    #[serde(default)]
    pub limited: Vec<Text>,
}
