//! Where the node's tree takes the place of the machine's.

use softib_ipc::sysfs::PCI_DOMAIN;

use crate::hooks::interfaces::has_node_network;

/// Entries of one of the machine's directories, which come from the node's tree with all that is below them.
pub struct Mount {
    directory: &'static [u8],
    name: Name,
    /// Whether the machine's entry is hidden even if the node has none of that name.
    pub is_opaque: bool,
}

enum Name {
    Is(&'static [u8]),
    StartsWith(&'static [u8]),
    /// The domain of our PCI addresses, after this.
    OurDomain(&'static [u8]),
    Any,
}

const fn opaque(directory: &'static [u8], name: Name) -> Mount {
    Mount { directory, name, is_opaque: true }
}

const fn if_present(directory: &'static [u8], name: Name) -> Mount {
    Mount { directory, name, is_opaque: false }
}

/// A directory that `softib-server` adds outside these needs a line here, and in [`may_lead_in`].
static MOUNTS: [Mount; 10] = [
    opaque(b"/dev", Name::Is(b"infiniband")),
    opaque(b"/sys/class", Name::StartsWith(b"infiniband")),
    opaque(b"/sys/class/misc", Name::Is(b"rdma_cm")),
    opaque(b"/sys/devices/virtual/misc", Name::Is(b"rdma_cm")),
    opaque(b"/sys/devices", Name::OurDomain(b"pci")),
    opaque(b"/sys/bus/pci/devices", Name::OurDomain(b"")),
    opaque(b"/sys/class/pci_bus", Name::OurDomain(b"")),
    if_present(b"/sys/bus/pci/drivers", Name::Any),
    if_present(b"/sys/class", Name::Is(b"net")),
    if_present(b"/sys/devices/virtual", Name::Is(b"net")),
];

impl Name {
    fn matches(&self, name: &[u8]) -> bool {
        match *self {
            Self::Is(whole) => name == whole,
            Self::StartsWith(start) => name.starts_with(start),
            Self::OurDomain(start) => name
                .strip_prefix(start)
                .and_then(|rest| rest.strip_prefix(PCI_DOMAIN.as_bytes()))
                .is_some_and(|rest| rest.starts_with(b":")),
            Self::Any => true,
        }
    }
}

/// A process in a network namespace of its own sees the kernel's interfaces.
pub fn mount(directory: &[u8], name: &[u8]) -> Option<&'static Mount> {
    find(directory, name).filter(|_| name != b"net" || has_node_network())
}

fn find(directory: &[u8], name: &[u8]) -> Option<&'static Mount> {
    MOUNTS.iter().find(|it| it.directory == directory && it.name.matches(name))
}

/// Whether this canonical path is a directory of the machine's that has a mount in it or below it. `/` is not.
pub fn is_shared(path: &[u8]) -> bool {
    let leads_to = |it: &Mount| matches!(it.directory.strip_prefix(path), Some([] | [b'/', ..]));
    path.len() > 1 && MOUNTS.iter().any(leads_to)
}

pub fn components(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !matches!(name, [] | [b'.']))
}

/// Whether the path may pass a mount, or a shared directory that some machines lack. Every path pays for this test.
#[inline]
pub fn may_lead_in(path: &[u8]) -> bool {
    // Unknown at the start of a relative path, and after `..`.
    let mut parent = path.starts_with(b"/").then_some(&b""[..]);
    for name in components(path) {
        let parents: &[&[u8]] = match name {
            b"net" | b"misc" => &[b"class", b"virtual"],
            b"pci" => &[b"bus"],
            b"pci_bus" => &[b"class"],
            b"devices" | b"drivers" => &[b"pci"],
            b"rdma_cm" => &[b"misc"],
            _ if name.starts_with(b"infiniband") => &[b"class", b"dev"],
            _ if Name::OurDomain(b"pci").matches(name) || Name::OurDomain(b"").matches(name) => {
                return true;
            }
            _ => &[],
        };
        if parents.iter().any(|&wanted| parent.is_none_or(|parent| parent == wanted)) {
            return true;
        }
        parent = (name != b"..").then_some(name);
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_test_passes_every_mount() {
        for Mount { directory, name, .. } in &MOUNTS {
            let name = match *name {
                Name::Is(name) | Name::StartsWith(name) => name.to_vec(),
                Name::OurDomain(start) => [start, PCI_DOMAIN.as_bytes(), b":00"].concat(),
                Name::Any => b"mlx5_core".to_vec(),
            };
            assert!(find(directory, &name).is_some() && is_shared(directory));
            assert!(may_lead_in(&[directory, &b"/"[..], &name].concat()));
        }
        for path in ["//sys/./class//infiniband_mad", "infiniband", "/sys/class/tty/../net"] {
            assert!(may_lead_in(path.as_bytes()), "{path}");
        }
    }

    #[test]
    fn ordinary_paths_fail_the_quick_test() {
        for path in [
            "",
            "/",
            "/sys/class",
            "/dev/null",
            "/sys/devices/system/cpu/online",
            "/usr/include/infiniband/verbs.h",
            "src/net/http",
        ] {
            assert!(!may_lead_in(path.as_bytes()), "{path}");
        }
    }
}
