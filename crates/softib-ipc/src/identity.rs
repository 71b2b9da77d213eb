//! The files from which a named node's programs learn who they are, and where the other nodes are.

use std::fmt::Write as _;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;
use std::path::Path;
use std::{fs, io};

use softib_core::device::{Node, NodeId};
use softib_os::pid_namespace::{self, UNKNOWN};

use crate::directory::when_full;
use crate::interface::{self, Address};

/// The machine's files that a named node has its own of, under its root.
pub const OWN_FILES: [&str; 4] =
    ["/etc/hostname", "/proc/sys/kernel/hostname", "/proc/sys/kernel/random/boot_id", ETC_HOSTS];
/// For resolvers that read it without the C library.
const ETC_HOSTS: &str = "/etc/hosts";

/// In a node's root: its number and its addresses.
const INTERFACES: &str = "interfaces";
/// Beside the nodes' roots: a line `ADDRESS NAME` for each address of each named node.
const HOSTS: &str = "hosts";

/// Beside them too: the same, and then the machine's hosts.
const ALL_HOSTS: &str = "all-hosts";
/// And the fabric's network namespace.
const NAMESPACE: &str = "namespace";

/// Gives a node its identity. The default node keeps the machine's.
pub fn write(root: &Path, node: &Node) -> io::Result<()> {
    let Some(name) = &node.name else { return Ok(()) };
    write_named(root, node, name).map_err(when_full(root))
}

fn write_named(root: &Path, node: &Node, name: &str) -> io::Result<()> {
    for (file, text) in OWN_FILES.iter().zip([name, name, &boot_id(root)]) {
        let path = root.join(&file[1..]);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, format!("{text}\n"))?;
    }
    let hosts = root.join(&ETC_HOSTS[1..]);
    if !hosts.exists() {
        fs::hard_link(root.join("..").join(ALL_HOSTS), hosts)?;
    }
    update(root, node)
}

/// Shows the carrier of each interface as it is now.
pub fn update(root: &Path, node: &Node) -> io::Result<()> {
    if node.name.is_none() {
        return Ok(());
    }
    let bytes =
        postcard::to_stdvec(&(node.id, interface::of_node(node))).map_err(io::Error::other)?;
    let next = root.join(INTERFACES).with_extension("next");
    fs::write(&next, bytes)?;
    fs::rename(next, root.join(INTERFACES))
}

/// UCX takes processes with the same boot ID for neighbours that can share memory.
fn boot_id(root: &Path) -> String {
    let [high, low] = [0, 1].map(|half| {
        let mut hasher = DefaultHasher::new();
        (root, half).hash(&mut hasher);
        hasher.finish()
    });
    let hex = format!("{high:016x}{low:016x}");
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// Lists the named nodes, if there are any, for every node of the fabric to look up.
pub fn write_hosts(roots: &Path, nodes: impl IntoIterator<Item = Node>) -> io::Result<()> {
    let (mut text, mut has_names) = (String::new(), false);
    for node in nodes {
        has_names |= node.name.is_some();
        let held = interface::of_node(&node).into_iter().filter(|it| it.port.is_some());
        for (held, name) in held.zip(node.name.iter().cycle()) {
            writeln!(text, "{} {name}", held.address).map_err(io::Error::other)?;
        }
    }
    if !has_names {
        return Ok(());
    }
    let all = [text.as_bytes(), &fs::read(ETC_HOSTS).unwrap_or_default()].concat();
    fs::write(roots.join(HOSTS), text)
        .and_then(|()| fs::write(roots.join(ALL_HOSTS), all))
        .and_then(|()| fs::write(roots.join(NAMESPACE), network_namespace()))
        .map_err(when_full(roots))
}

/// Empty if the kernel has none, or makes up a name for each path, as gVisor does.
fn network_namespace() -> Vec<u8> {
    let name = fs::read_link("/proc/thread-self/ns/net").unwrap_or_default();
    let thread = rustix::thread::gettid().as_raw_pid();
    let again = fs::read_link(format!("/proc/{thread}/ns/net"));
    let is_made_up = again.is_ok_and(|again| again != name) && pid_namespace::current() != UNKNOWN;
    if is_made_up { Vec::new() } else { name.into_os_string().into_encoded_bytes() }
}

/// Whether this thread is in the fabric's network namespace. `root` is that of any node.
pub fn shares_network(root: &Path) -> bool {
    fs::read(root.join("..").join(NAMESPACE)).is_ok_and(|it| it == network_namespace())
}

/// The name of the named node whose root this is.
pub fn name(root: &Path) -> io::Result<String> {
    Ok(fs::read_to_string(root.join(&OWN_FILES[0][1..]))?.trim_end().to_owned())
}

/// The number of the named node whose root this is.
pub fn node_of(root: &Path) -> Option<NodeId> {
    Some(read_interfaces(root).ok()?.0)
}

/// The addresses of the named node whose root this is.
pub fn interfaces(root: &Path) -> io::Result<Vec<Address>> {
    Ok(read_interfaces(root)?.1)
}

fn read_interfaces(root: &Path) -> io::Result<(NodeId, Vec<Address>)> {
    postcard::from_bytes(&fs::read(root.join(INTERFACES))?).map_err(io::Error::other)
}

/// The first address and name of a node that satisfy `is_wanted`. `root` is that of any node.
pub fn find_host(
    root: &Path,
    is_wanted: impl Fn(IpAddr, &str) -> bool,
) -> Option<(IpAddr, String)> {
    let text = fs::read_to_string(root.join("..").join(HOSTS)).ok()?;
    text.lines().find_map(|line| {
        let (address, name) = line.split_once(' ')?;
        let address = address.parse().ok()?;
        is_wanted(address, name).then(|| (address, name.to_owned()))
    })
}
