//! All that makes an agent send a trap, and what a manager may answer, on a subnet with no built-in manager.

use serde::{Deserialize, Serialize};
use softib_core::device::{DeviceId, LinkLayer, NodeId, PortId};
use softib_core::id::FileId;
use softib_core::route::Frame;
use softib_core::time::Instant;
use softib_subnet::subnet::{Manager, Output, Subnet, Violation};
use softib_subnet::topology::Topology;
use softib_subnet::umad;
use softib_wire::Lid;
use softib_wire::mad::smp::{self, Notice, PortInfo};
use softib_wire::mad::{self, Attribute, Class, Header, Layout, Method};

use crate::reach::mark;
use crate::seeds::{self, Seeds};

/// More than any trap is sent.
const MOST_TIMEOUTS: usize = 100;

/// Ports count the two hosts', and then the switch's own.
#[derive(Serialize, Deserialize)]
enum Step {
    /// Reads a port's PortInfo, and writes it back with these values and then these bytes.
    Configure {
        port: u8,
        lid: u16,
        sm_lid: u16,
        m_key: u8,
        edits: Vec<(u8, u8)>,
    },
    /// Asks with an M_Key of 0.
    Ask {
        port: u8,
    },
    Violate {
        port: u8,
        is_pkey: bool,
    },
    Cable {
        port: u8,
        is_in: bool,
    },
    Issm {
        port: u8,
        is_held: bool,
    },
    /// Sends one of the traps so far back to its port as a TrapRepress, with some bytes replaced.
    Repress {
        trap: u8,
        edits: Vec<(u8, u8)>,
    },
    Wait {
        doublings: u8,
    },
}

struct Scene {
    subnet: Subnet,
    ports: [PortId; 3],
    now: Instant,
    traps: Vec<(PortId, Frame)>,
}

pub fn run(bytes: &[u8]) {
    let topology = Topology::star(&["a", "b"], LinkLayer::InfiniBand).unwrap();
    let subnet = Subnet::new(&topology, Manager::None);
    let [a, b] = [0, 1].map(|node| subnet.node(NodeId(node)).devices[0].ports[0].id);
    let switch = topology.devices.iter().position(|device| device.host.is_none()).unwrap();
    let ports = [a, b, PortId { device: DeviceId(switch as u32), number: 0 }];
    let mut scene = Scene { subnet, ports, now: Instant(0), traps: Vec::new() };
    for step in crate::steps(bytes) {
        scene.take(step);
        scene.carry();
    }
    for _ in 0..MOST_TIMEOUTS {
        let Some(deadline) = scene.subnet.poll_timeout() else { return };
        scene.now = scene.now.max(deadline);
        scene.subnet.handle_timeout(scene.now);
        scene.carry();
    }
    panic!("a trap is repeated for ever");
}

impl Scene {
    fn port(&self, index: u8) -> PortId {
        self.ports[usize::from(index) % self.ports.len()]
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Configure { port, lid, sm_lid, m_key, edits } => {
                let Some(mut mad) = self.ask(port, get_port_info(), false) else { return };
                let info = PortInfo {
                    lid: Lid(lid),
                    master_sm_lid: Lid(sm_lid),
                    m_key: m_key.into(),
                    m_key_protect_bits: 2,
                    port_state: 0,
                    port_physical_state: 0,
                    ..PortInfo::parse(&mad, smp::DATA_OFFSET).unwrap()
                };
                info.emit(&mut mad, smp::DATA_OFFSET).unwrap();
                edit(&mut mad, Method::SET, edits);
                self.ask(port, mad, false);
            }
            Step::Ask { port } => _ = self.ask(port, get_port_info(), true),
            Step::Violate { port, is_pkey } => {
                let violation = if is_pkey { Violation::PKey } else { Violation::QKey };
                self.subnet.count_violation(self.now, self.port(port), violation);
            }
            Step::Cable { port, is_in } => self.subnet.set_link(self.now, self.port(port), is_in),
            Step::Issm { port, is_held: false } => {
                self.subnet.close_file(self.now, FileId((port % 2).into()));
            }
            Step::Issm { port, is_held: true } => {
                let (file, node) = (FileId((port % 2).into()), NodeId((port % 2).into()));
                let _ = self.subnet.open_file(self.now, file, node, umad::Kind::Issm(0));
            }
            Step::Repress { trap, edits } => {
                let Some((port, mut frame)) = self.traps.get(usize::from(trap)).cloned() else {
                    return;
                };
                edit(&mut frame.payload, Method::TRAP_REPRESS, edits);
                frame.route = frame.route.reversed();
                let was_due = self.subnet.poll_timeout().is_some();
                self.subnet.handle_mad(self.now, port, frame);
                if was_due && self.subnet.poll_timeout().is_none() {
                    mark("repressed");
                }
            }
            Step::Wait { doublings } => {
                self.now = crate::later(self.now, doublings);
                self.subnet.handle_timeout(self.now);
            }
        }
    }

    fn ask(&mut self, port: u8, mad: [u8; mad::LEN], checks_key: bool) -> Option<[u8; mad::LEN]> {
        self.subnet.mad_ifc(self.now, self.port(port), &mad, checks_key, Lid(9)).ok()
    }

    fn carry(&mut self) {
        while let Some(output) = self.subnet.poll_output() {
            let Output::Transmit(from, mut frame) = output else { continue };
            if Header::parse(&frame.payload).unwrap().method == Method::TRAP {
                self.note_trap(from, &frame);
            }
            if let Ok(hops) = self.subnet.carry(self.now, from, &mut frame) {
                hops.to.iter().for_each(|&at| self.subnet.handle_mad(self.now, at, frame.clone()));
            }
        }
    }

    fn note_trap(&mut self, from: PortId, frame: &Frame) {
        let notice = Notice::parse(&frame.payload, smp::DATA_OFFSET).unwrap();
        assert!(notice.issuer_lid == frame.route.slid && frame.route.dlid.is_unicast());
        mark(match notice.trap_number {
            128 => "link state",
            144 => "capabilities",
            256 => "bad M_Key",
            257 => "bad P_Key",
            258 => "bad Q_Key",
            other => panic!("trap {other}"),
        });
        if self.traps.iter().any(|(_, earlier)| earlier == frame) {
            mark("repeated");
        } else {
            self.traps.push((from, frame.clone()));
        }
    }
}

fn get_port_info() -> [u8; mad::LEN] {
    let mut mad = [0; mad::LEN];
    let header = Header::new(Class::SUBNET, smp::CLASS_VERSION, Method::GET, PortInfo::ID);
    mad[..Header::LEN].copy_from_slice(&header.to_bytes());
    mad
}

fn edit(mad: &mut [u8], method: Method, edits: Vec<(u8, u8)>) {
    mad[3] = method.0;
    edits.into_iter().for_each(|(at, byte)| mad[usize::from(at)] = byte);
}

pub fn seeds() -> Seeds {
    let causes = [
        (2, 0, Step::Cable { port: 1, is_in: false }),
        (1, 0, Step::Issm { port: 1, is_held: true }),
        (1, 7, Step::Ask { port: 1 }),
        (0, 0, Step::Violate { port: 0, is_pkey: true }),
        (2, 0, Step::Violate { port: 2, is_pkey: false }),
    ];
    let session = |(port, m_key, cause)| {
        let lid = u16::from(port) + 1;
        seeds::script(&[
            Step::Configure { port, lid, sm_lid: 1, m_key, edits: vec![(200, 0)] },
            cause,
            Step::Wait { doublings: 21 },
            Step::Repress { trap: 0, edits: vec![(200, 0)] },
        ])
    };
    causes.map(session).into()
}
