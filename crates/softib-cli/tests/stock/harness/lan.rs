//! Hosts in network namespaces, with no route out.

use std::sync::atomic::{AtomicU32, Ordering};

use super::{Shell, has_root, repository};

/// Namespaces made by scripts/lib/lan. Host N has the address 203.0.113.N.
pub struct Lan {
    pub root: Shell,
    pub name: String,
}

impl Lan {
    pub fn new(hosts: u32, mtu: u32) -> Option<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        has_root().then(|| {
            let name =
                format!("softib-{}.{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
            let lan = Self { root: Shell::plain().privileged(), name };
            lan.root.install(&repository("scripts/lib/lan"), "lan");
            lan.root.run(&format!("lan up {} {hosts} {mtu}", lan.name));
            lan
        })
    }

    pub fn shell(&self, host: u32) -> Shell {
        Shell::plain().in_namespace(&format!("{}-{host}", self.name))
    }

    /// The packets and bytes that each host has dropped.
    pub fn losses(&self) -> Vec<(u64, u64)> {
        let counters = self.root.run(&format!("lan lost {}", self.name)).stdout;
        let pairs = counters.lines().map(|line| line.split_once(' ').unwrap());
        pairs.map(|(packets, bytes)| (packets.parse().unwrap(), bytes.parse().unwrap())).collect()
    }
}

impl Drop for Lan {
    fn drop(&mut self) {
        self.root.spawn(&format!("lan down {}", self.name)).wait();
    }
}
