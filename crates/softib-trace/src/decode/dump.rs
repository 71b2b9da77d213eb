//! The structures of `softib decode --as`.

use softib_wire::adapter::{EhcaGrhLayout, EhcaUdAv, MadIfcLayout, MadIfcMailbox};
use softib_wire::packet::{Check, Dissection, EtherType, RawPacket, Start};
use softib_wire::{Error, mad};

use super::sections::{Sections, Value};

/// What some bytes are said to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Structure {
    Mad,
    Packet,
    EhcaAv,
    MadIfc,
}

#[derive(Debug, thiserror::Error)]
pub enum DumpError {
    #[error(transparent)]
    Wire(#[from] Error),
    #[error("{what} has {expected} bytes, but {len} were given")]
    Length { what: &'static str, expected: usize, len: usize },
    #[error(
        "these bytes are no packet: from an LRH, {native}; from an Ethernet header, {ethernet}"
    )]
    NoPacket { native: Error, ethernet: Error },
}

impl Structure {
    pub fn decode(self, bytes: &[u8]) -> Result<Sections, DumpError> {
        let (what, expected, fill): (_, _, fn(&mut Sections, &[u8]) -> _) = match self {
            Self::Packet => return packet(bytes),
            Self::Mad => ("a MAD", mad::LEN, |sections, bytes| {
                sections.mad(bytes);
                Ok(())
            }),
            Self::EhcaAv => ("an eHCA address vector", EhcaUdAv::LEN, ehca_av),
            Self::MadIfc => ("a MAD_IFC mailbox", MadIfcMailbox::LEN, mad_ifc),
        };
        if bytes.len() != expected {
            return Err(DumpError::Length { what, expected, len: bytes.len() });
        }
        let mut sections = Sections::default();
        fill(&mut sections, bytes)?;
        Ok(sections)
    }
}

/// Tries every first header, and believes a right ICRC most, then lengths that agree.
fn packet(bytes: &[u8]) -> Result<Sections, DumpError> {
    if let Ok(raw) = RawPacket::parse(bytes) {
        return Ok(Sections::of_raw_packet(&raw));
    }
    let starts = [Start::Lrh, Start::Ethernet, Start::Ip, Start::After(EtherType::ROCE)];
    let readings = starts.map(|start| Dissection::new(start, bytes));
    if let [Err(native), Err(ethernet), Err(_), Err(_)] = readings {
        return Err(DumpError::NoPacket { native, ethernet });
    }
    let trust = |found: &&Dissection<'_>| (found.icrc == Check::Ok, found.defect.is_none());
    Ok(readings.iter().flatten().max_by_key(trust).map(Sections::of_packet).unwrap_or_default())
}

fn ehca_av(sections: &mut Sections, bytes: &[u8]) -> Result<(), Error> {
    let vector = EhcaUdAv::parse(bytes)?;
    let fields = [
        ("sl", Value::decimal(vector.service_level)),
        ("lnh", Value::named(vector.lnh, if vector.is_global() { "GRH" } else { "no GRH" })),
        ("dlid", Value::decimal(vector.dlid.0)),
        ("slid_path_bits", Value::decimal(vector.source_path_bits)),
        ("ipd", Value::decimal(vector.inter_packet_delay)),
        ("pmtu", Value::decimal(vector.mtu_code)),
    ];
    sections.add("eHCA UD AV", fields);
    sections.grh("GRH, driver's layout", &vector.grh.to_grh(EhcaGrhLayout::Driver));
    sections.grh("GRH, standard layout", &vector.grh.to_grh(EhcaGrhLayout::Standard));
    Ok(())
}

fn mad_ifc(sections: &mut Sections, bytes: &[u8]) -> Result<(), Error> {
    sections.mad(&bytes[..mad::LEN]);
    for (layout, name, grh_name) in [
        (MadIfcLayout::Mthca, "Source, mthca's layout", "GRH, mthca's layout"),
        (MadIfcLayout::Ipxe, "Source, iPXE's layout", "GRH, iPXE's layout"),
    ] {
        let source = MadIfcMailbox::parse(layout, bytes)?.source;
        let fields = [
            ("my_qpn", Value::hex(source.local_qpn.get())),
            ("rqpn", Value::hex(source.remote_qpn.get())),
            ("sl", Value::decimal(source.service_level)),
            ("g", Value::decimal(source.grh.is_some())),
            ("ml_path", Value::decimal(source.path_bits)),
            ("rlid", Value::decimal(source.remote_lid.0)),
            ("pkey_indx", Value::decimal(source.pkey_index)),
        ];
        sections.add(name, fields);
        if let Some(grh) = &source.grh {
            sections.grh(grh_name, grh);
        }
    }
    Ok(())
}
