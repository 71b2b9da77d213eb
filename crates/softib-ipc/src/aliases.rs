//! The machine's loopback addresses that stand for the IP addresses and ports of named nodes.
//!
//! The fabric appends each new alias to a file, and programs look them up there.

use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use softib_core::device::NodeId;
use softib_core::errno::Errno;

/// Beside the nodes' roots. The first record is the number of the first alias.
const FILE: &str = "aliases";
const RECORD: usize = 48;
/// Aliases lie in 127.128.0.0/9, short of its broadcast address.
const FIRST: u32 = Ipv4Addr::new(127, 128, 0, 0).to_bits();
const COUNT: u32 = (1 << 23) - 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Alias {
    /// The node whose programs use it.
    pub node: NodeId,
    /// What they see in its place.
    pub name: SocketAddr,
    pub role: Role,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    /// A socket of the node's is bound to it. One on `::` may take IPv4 too.
    Own { is_dual_stack: bool },
    /// The far end, as the node reaches it from its address `local`.
    Peer { local: IpAddr },
}

fn number_of(address: IpAddr) -> Option<u32> {
    let IpAddr::V4(address) = address.to_canonical() else { return None };
    address.to_bits().checked_sub(FIRST).filter(|&number| number < COUNT)
}

/// Whether an address that the kernel reports is worth looking up.
pub fn may_be_alias(address: IpAddr) -> bool {
    number_of(address).is_some()
}

/// `address` as a socket of IPv6 takes it, if `is_ipv6`.
pub fn in_family(address: SocketAddr, is_ipv6: bool) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(ip) if is_ipv6 => (ip.to_ipv6_mapped(), address.port()).into(),
        _ => address,
    }
}

/// `address` without IPv4's mapping into IPv6, and without a scope.
pub fn canonical(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}

pub fn wildcard(is_ipv6: bool) -> IpAddr {
    if is_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() }
}

/// Reads an address and port as /proc/net/tcp has them.
pub fn parse_in_proc(text: &str) -> Option<SocketAddr> {
    let (address, port) = text.split_once(':')?;
    let word =
        |at: usize| Some(u32::from_str_radix(address.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let ip = match address.len() {
        8 => IpAddr::from(word(0)?),
        _ => <[u8; 16]>::try_from([word(0)?, word(8)?, word(16)?, word(24)?].concat()).ok()?.into(),
    };
    Some((ip, u16::from_str_radix(port, 16).ok()?).into())
}

/// The fabric's side.
#[derive(Debug)]
pub struct Writer {
    file: File,
    first: u32,
    all: Vec<Alias>,
    known: FxHashMap<Alias, Ipv4Addr>,
}

impl Writer {
    /// Fabrics on one machine start far apart, by `spread`.
    pub fn create(roots: &Path, spread: u16) -> io::Result<Self> {
        let (file, first) = (File::create(roots.join(FILE))?, u32::from(spread) << 7);
        // The directory keeps other users out, but for programs of the run that gave up root.
        file.set_permissions(PermissionsExt::from_mode(0o644))?;
        file.write_all_at(&first.to_le_bytes(), 0)?;
        Ok(Self { file, first, all: Vec::new(), known: FxHashMap::default() })
    }

    pub fn address_of(&mut self, alias: Alias) -> io::Result<Ipv4Addr> {
        if let Some(&address) = self.known.get(&alias) {
            return Ok(address);
        }
        let index = self.all.len() as u32;
        if index == COUNT {
            return Err(Errno::EADDRNOTAVAIL.into());
        }
        let mut record = [0; RECORD];
        postcard::to_slice(&alias, &mut record).map_err(io::Error::other)?;
        self.file.write_all_at(&record, offset_of(index))?;
        let address = Ipv4Addr::from_bits(FIRST + (self.first + index) % COUNT);
        self.all.push(alias);
        self.known.insert(alias, address);
        Ok(address)
    }

    pub fn get(&self, address: IpAddr) -> Option<Alias> {
        self.all.get(index_of(address, self.first)? as usize).copied()
    }
}

fn index_of(address: IpAddr, first: u32) -> Option<u32> {
    Some((number_of(address)? + COUNT - first % COUNT) % COUNT)
}

fn offset_of(index: u32) -> u64 {
    (u64::from(index) + 1) * RECORD as u64
}

/// A program's side.
#[derive(Debug)]
pub struct Reader {
    file: File,
    first: u32,
}

impl Reader {
    /// `root` is that of any node. `None` if the fabric has made no alias yet.
    pub fn open(root: &Path) -> Option<Self> {
        let (file, mut first) = (File::open(root.join("..").join(FILE)).ok()?, [0; 4]);
        file.read_exact_at(&mut first, 0).ok()?;
        Some(Self { file, first: u32::from_le_bytes(first) })
    }

    pub fn get(&self, address: IpAddr) -> Option<Alias> {
        let mut record = [0; RECORD];
        self.file.read_exact_at(&mut record, offset_of(index_of(address, self.first)?)).ok()?;
        postcard::from_bytes(&record).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_aliases_are_read_back_across_the_end_of_the_range() {
        let roots = tempfile::tempdir().unwrap();
        let root = roots.path().join("0");
        std::fs::create_dir(&root).unwrap();
        let mut writer = Writer::create(roots.path(), u16::MAX).unwrap();
        let reader = Reader::open(&root).unwrap();
        let ip = IpAddr::from([0xff; 16]);
        for port in 65_300..=u16::MAX {
            let (node, role) = (NodeId(u32::MAX), Role::Peer { local: ip });
            let alias = Alias { node, name: (ip, port).into(), role };
            let address = writer.address_of(alias).unwrap();
            assert_eq!(writer.address_of(alias).unwrap(), address);
            assert!(address.is_loopback() && address.octets() != [127, 255, 255, 255]);
            assert_eq!([reader.get(address.into()), writer.get(address.into())], [Some(alias); 2]);
        }
        assert_eq!(reader.get([127, 200, 0, 0].into()), None);
        assert_eq!(reader.get([127, 0, 0, 1].into()), None);
    }
}
