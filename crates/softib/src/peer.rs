//! Where a datagram goes.

use softib_core::device::Port;
use softib_core::route::{AddressVector, GlobalRoute, GlobalVector};
use softib_transport::CompletionFlags;
use softib_wire::adapter::{EhcaGrh, EhcaGrhLayout, EhcaUdAv};
use softib_wire::cm::PortSpace;
use softib_wire::packet::Grh;
use softib_wire::{QKey, Qpn};

use crate::process::Received;
use crate::{Error, Node, Path, Result};

/// Where a datagram goes: an address handle, a queue pair and its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Peer {
    pub(crate) address: AddressVector,
    pub(crate) qpn: Qpn,
    pub(crate) qkey: QKey,
}

impl Peer {
    /// The queue pair `qpn` at the far end of `path`.
    pub fn new(node: &Node, path: Path, qpn: Qpn, qkey: QKey) -> Result<Self> {
        let address =
            node.inspect(|device| path.record.address_vector(device, 1)).map_err(Error::invalid)?;
        Ok(Self { address, qpn, qkey })
    }

    /// Its queue pair's number.
    pub fn qpn(&self) -> Qpn {
        self.qpn
    }

    /// The key that datagrams to it carry.
    pub fn qkey(&self) -> QKey {
        self.qkey
    }

    /// The queue pair `qpn` where the address vector of an IBM eHCA leads, from the device's port `port`.
    pub fn from_ehca(
        node: &Node,
        port: u8,
        vector: &EhcaUdAv,
        layout: EhcaGrhLayout,
        qpn: Qpn,
        qkey: QKey,
    ) -> Result<Self> {
        let own = node.port(port)?;
        let Grh { sgid, dgid, flow_label, hop_limit, traffic_class, .. } =
            vector.grh.to_grh(layout);
        let global = vector.is_global().then(|| {
            let foreign = || {
                Error::invalid(format!("port {port} does not have the vector's source GID {sgid}"))
            };
            let sgid_index = own.gid_index(sgid, false).ok_or_else(foreign)?;
            Result::<_>::Ok(GlobalVector { dgid, sgid_index, flow_label, hop_limit, traffic_class })
        });
        let address = AddressVector {
            port,
            dlid: vector.dlid,
            service_level: vector.service_level,
            source_path_bits: vector.source_path_bits,
            static_rate: vector.rate_code(link_units(&own)),
            global: global.transpose()?,
        };
        Ok(Self { address, qpn, qkey })
    }

    /// Its address handle, as the driver of an IBM eHCA would lay it out.
    pub fn to_ehca(&self, node: &Node, layout: EhcaGrhLayout) -> Result<EhcaUdAv> {
        let AddressVector { port, dlid, service_level, source_path_bits, static_rate, global } =
            self.address;
        let own = node.port(port)?;
        let GlobalVector { dgid, sgid_index, flow_label, hop_limit, traffic_class } =
            global.unwrap_or_default();
        let sgid = global.and(own.gids.get(usize::from(sgid_index))).copied().unwrap_or_default();
        let grh = Grh { flow_label, hop_limit, traffic_class, ..Grh::new(sgid, dgid) };
        // The adapter has no codes for today's rates, and needs none for a path as fast as its link.
        let is_slower = softib_core::rate::rate_of_code(static_rate)
            .is_some_and(|rate| rate < own.rate().megabits());
        let delay =
            EhcaUdAv::delay_for_rate(if is_slower { static_rate } else { 0 }, link_units(&own));
        Ok(EhcaUdAv {
            service_level,
            lnh: if global.is_some() { EhcaUdAv::GLOBAL } else { 0 },
            dlid,
            source_path_bits,
            inter_packet_delay: delay.map_err(Error::invalid)?,
            mtu_code: own.max_mtu.code(),
            grh: EhcaGrh::new(&grh, layout).map_err(Error::invalid)?,
        })
    }

    /// The way back to the sender of a datagram, whose first 40 bytes it takes off.
    pub(crate) fn take_sender(
        port: &Port,
        Received { completion, bytes, .. }: &mut Received,
    ) -> Self {
        let area: Vec<u8> = bytes.drain(..Grh::LEN.min(bytes.len())).collect();
        let area = area.first_chunk().filter(|_| completion.flags.contains(CompletionFlags::GRH));
        let global = area.map(|area| {
            let route = GlobalRoute::of_datagram(area, port.link_layer);
            GlobalVector {
                hop_limit: u8::MAX,
                ..route.way_back(port.gid_index(route.dgid, route.is_roce_v1).unwrap_or(0))
            }
        });
        let address = AddressVector {
            port: port.id.number,
            dlid: completion.slid,
            service_level: completion.service_level,
            source_path_bits: completion.dlid_path_bits,
            static_rate: 0,
            global,
        };
        Self { address, qpn: completion.source_qpn, qkey: PortSpace::DEFAULT_QKEY }
    }
}

const UNIT_MEGABITS: u32 = 2500;

/// The port's rate in multiples of 2.5 Gb/s.
fn link_units(port: &Port) -> u32 {
    port.rate().megabits().div_ceil(UNIT_MEGABITS)
}
