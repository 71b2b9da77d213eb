//! The fields of a packet.

use softib_wire::packet::{
    Bth, Dissection, Grh, Headers, Ipv4, Link, Lrh, Network, RawHeader, RawPacket, Udp,
};

use super::sections::{Sections, Value};
use super::summary::mad_of;

impl Sections {
    pub(super) fn of_packet(found: &Dissection<'_>) -> Self {
        let (mut sections, packet) = (Self::default(), &found.packet);
        sections.link(&packet.link);
        sections.network(&packet.network);
        sections.bth(&packet.headers.bth);
        sections.destination_headers(&packet.headers);
        sections.operation_headers(&packet.headers);
        match mad_of(packet) {
            Some(mad) => sections.mad(mad),
            None if packet.payload.is_empty() => {}
            None => sections.add("Payload", [("data", Value::Bytes(packet.payload.into()))]),
        }
        sections.add("CRC", [("icrc", Value::text(found.icrc.name()))]);
        if let Link::InfiniBand(_) = packet.link {
            sections.add("CRC", [("vcrc", Value::text(found.vcrc.name()))]);
        }
        if let Some(defect) = found.defect {
            sections.add_error("Malformed", defect);
        }
        sections
    }

    pub(super) fn of_raw_packet(packet: &RawPacket<'_>) -> Self {
        let mut sections = Self::default();
        sections.lrh(&packet.lrh);
        match packet.header {
            RawHeader::EtherType(kind) => {
                sections.add("RWH", [("ether_type", Value::named(kind.0, kind))])
            }
            RawHeader::Ipv6(ip) => sections.grh("IPv6", &ip),
        }
        sections.add("Payload", [("data", Value::Bytes(packet.payload.into()))]);
        sections
    }

    fn link(&mut self, link: &Link) {
        let mac =
            |address: [u8; 6]| Value::Text(address.map(|byte| format!("{byte:02x}")).join(":"));
        match link {
            Link::InfiniBand(lrh) => self.lrh(lrh),
            Link::Ethernet(ethernet, vlans) => {
                let fields = [
                    ("destination", mac(ethernet.destination)),
                    ("source", mac(ethernet.source)),
                    ("ether_type", Value::named(ethernet.ether_type.0, ethernet.ether_type)),
                ];
                self.add("Ethernet", fields);
                for (name, vlan) in ["VLAN", "Inner VLAN"].into_iter().zip(vlans.iter().flatten()) {
                    let fields = [
                        ("priority", Value::decimal(vlan.priority)),
                        ("drop_eligible", Value::decimal(vlan.drop_eligible)),
                        ("id", Value::decimal(vlan.id)),
                        ("ether_type", Value::named(vlan.ether_type.0, vlan.ether_type)),
                    ];
                    self.add(name, fields);
                }
            }
            _ => {}
        }
    }

    fn lrh(&mut self, lrh: &Lrh) {
        let fields = [
            ("virtual_lane", Value::decimal(lrh.virtual_lane)),
            ("version", Value::decimal(lrh.version)),
            ("service_level", Value::decimal(lrh.service_level)),
            ("next_header", Value::named(lrh.next_header as u8, format!("{:?}", lrh.next_header))),
            ("dlid", Value::decimal(lrh.dlid.0)),
            ("packet_words", Value::decimal(lrh.packet_words)),
            ("slid", Value::decimal(lrh.slid.0)),
        ];
        self.add("LRH", fields);
    }

    fn network(&mut self, network: &Network) {
        match network {
            Network::Grh(grh) => self.grh("GRH", grh),
            Network::Ipv4(ip, _) => self.ipv4(ip),
            Network::Ipv6(ip, _) => self.grh("IPv6", ip),
            _ => {}
        }
        if let Network::Ipv4(_, udp) | Network::Ipv6(_, udp) = network {
            self.udp(udp);
        }
    }

    pub(super) fn grh(&mut self, name: &'static str, grh: &Grh) {
        let fields = [
            ("version", Value::decimal(grh.version)),
            ("traffic_class", Value::hex(grh.traffic_class)),
            ("flow_label", Value::hex(grh.flow_label)),
            ("payload_length", Value::decimal(grh.payload_len)),
            ("next_header", Value::hex(grh.next_header)),
            ("hop_limit", Value::decimal(grh.hop_limit)),
            ("source", Value::text(grh.sgid)),
            ("destination", Value::text(grh.dgid)),
        ];
        self.add(name, fields);
    }

    fn ipv4(&mut self, ip: &Ipv4) {
        let fields = [
            ("type_of_service", Value::hex(ip.type_of_service)),
            ("total_length", Value::decimal(ip.total_len)),
            ("id", Value::hex(ip.id)),
            ("fragment", Value::hex(ip.fragment)),
            ("time_to_live", Value::decimal(ip.time_to_live)),
            ("protocol", Value::decimal(ip.protocol)),
            ("checksum", Value::hex(ip.checksum)),
            ("source", Value::text(ip.source)),
            ("destination", Value::text(ip.destination)),
        ];
        self.add("IPv4", fields);
    }

    fn udp(&mut self, udp: &Udp) {
        let fields = [
            ("source_port", Value::decimal(udp.source_port)),
            ("destination_port", Value::decimal(udp.destination_port)),
            ("length", Value::decimal(udp.len)),
            ("checksum", Value::hex(udp.checksum)),
        ];
        self.add("UDP", fields);
    }

    fn bth(&mut self, bth: &Bth) {
        let fields = [
            ("opcode", Value::named(bth.opcode.0, bth.opcode)),
            ("solicited", Value::decimal(bth.solicited)),
            ("migrated", Value::decimal(bth.migrated)),
            ("pad_count", Value::decimal(bth.pad_count)),
            ("version", Value::decimal(bth.version)),
            ("pkey", Value::hex(bth.pkey.0)),
            ("fecn", Value::decimal(bth.fecn)),
            ("becn", Value::decimal(bth.becn)),
            ("dest_qp", Value::hex(bth.dest_qp.get())),
            ("ack_request", Value::decimal(bth.ack_request)),
            ("psn", Value::hex(bth.psn.get())),
        ];
        self.add("BTH", fields);
    }

    /// The extension headers that the service adds.
    fn destination_headers(&mut self, headers: &Headers) {
        if let Some(rdeth) = headers.rdeth {
            self.add("RDETH", [("ee_context", Value::hex(rdeth.ee_context))]);
        }
        if let Some(deth) = headers.deth {
            let source = Value::hex(deth.source_qp.get());
            self.add("DETH", [("qkey", Value::hex(deth.qkey.0)), ("source_qp", source)]);
        }
        if let Some(xrceth) = headers.xrceth {
            self.add("XRCETH", [("srq", Value::hex(xrceth.srq))]);
        }
    }

    /// The extension headers that the operation adds.
    fn operation_headers(&mut self, headers: &Headers) {
        if let Some(feth) = headers.feth {
            self.add("FETH", [("selectivity", Value::decimal(feth.selectivity))]);
            self.add("FETH", [("placement", Value::hex(feth.placement))]);
        }
        if let Some(reth) = headers.reth {
            let fields = [
                ("address", Value::wide(reth.address)),
                ("rkey", Value::hex(reth.rkey.0)),
                ("length", Value::decimal(reth.length)),
            ];
            self.add("RETH", fields);
        }
        if let Some(atomic) = headers.atomic {
            let fields = [
                ("address", Value::wide(atomic.address)),
                ("rkey", Value::hex(atomic.rkey.0)),
                ("swap_or_add", Value::wide(atomic.swap_or_add)),
                ("compare", Value::wide(atomic.compare)),
            ];
            self.add("AtomicETH", fields);
        }
        if let Some(aeth) = headers.aeth {
            let syndrome = Value::named(aeth.syndrome.into_bits(), aeth.syndrome);
            self.add("AETH", [("syndrome", syndrome), ("msn", Value::decimal(aeth.msn))]);
        }
        if let Some(original) = headers.atomic_ack {
            self.add("AtomicAckETH", [("original", Value::wide(original))]);
        }
        if let Some(immediate) = headers.immediate {
            self.add("ImmDt", [("immediate", Value::hex(immediate))]);
        }
        if let Some(rkey) = headers.invalidate {
            self.add("IETH", [("rkey", Value::hex(rkey.0))]);
        }
    }
}
