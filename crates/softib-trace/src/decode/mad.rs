//! The fields of a management datagram.

use softib_wire::cm::{self, Datagram, IpHeader, Message, PortSpace};
use softib_wire::fields::{self, Field};
use softib_wire::mad::{
    self, Attribute, Class, Component, Header, Layout, performance, rmpp, sa, smp,
};
use softib_wire::{Gid, ServiceId};

use super::sections::{Sections, Value};

/// An attribute that we can take apart.
#[derive(Clone, Copy)]
pub(super) struct Known {
    pub name: &'static str,
    show: fn(&mut Sections, &'static str, &[u8], usize),
}

macro_rules! find {
    ($id:expr, $($attribute:ty),*) => {
        match $id {
            $(<$attribute>::ID => {
                Some(Known { name: <$attribute>::NAME, show: Sections::layout::<$attribute> })
            })*
            _ => None,
        }
    };
}

#[rustfmt::skip]
pub(super) fn attribute(header: &Header) -> Option<Known> {
    match header.class {
        Class::SUBNET | Class::SUBNET_DIRECTED => find!(header.attribute,
            smp::Notice, smp::NodeDescription, smp::NodeInfo, smp::SwitchInfo, smp::GuidInfo,
            smp::PortInfo, smp::PKeyTable, smp::SlToVlTable, smp::VlArbitrationTable,
            smp::LinearForwardingTable, smp::MulticastForwardingTable, smp::SmInfo),
        Class::SUBNET_ADMINISTRATION => find!(header.attribute,
            mad::ClassPortInfo, smp::Notice, sa::NodeRecord, sa::PortInfoRecord,
            sa::SlToVlTableRecord, sa::SwitchInfoRecord, sa::LinearForwardingTableRecord,
            sa::MulticastForwardingTableRecord, sa::SmInfoRecord, sa::LinkRecord,
            sa::GuidInfoRecord, sa::ServiceRecord, sa::PKeyTableRecord, sa::PathRecord,
            sa::VlArbitrationTableRecord, sa::McMemberRecord, sa::InformInfoRecord),
        Class::PERFORMANCE => find!(header.attribute,
            mad::ClassPortInfo, performance::PortCounters, performance::PortCountersExtended),
        _ => None,
    }
}

/// The addresses that rdma_cm puts in front of a request's private data, and the user's part.
pub(crate) fn ip_header(service_id: ServiceId, private_data: &[u8]) -> Option<(IpHeader, &[u8])> {
    PortSpace::split(service_id).and_then(|_| IpHeader::parse(private_data).ok())
}

impl Sections {
    pub(super) fn mad(&mut self, bytes: &[u8]) {
        let header = match Header::parse(bytes) {
            Ok(header) => header,
            Err(error) => return self.add_error("MAD", error),
        };
        let known = attribute(&header);
        let attribute = match known {
            Some(known) => Value::named(header.attribute, known.name),
            None if header.class == Class::COMMUNICATION => {
                Value::named(header.attribute, cm::Kind(header.attribute))
            }
            None => Value::hex(header.attribute),
        };
        let fields = [
            ("base_version", Value::decimal(header.base_version)),
            ("class", Value::named(header.class.0, header.class)),
            ("class_version", Value::decimal(header.class_version)),
            ("method", Value::named(header.method.0, header.method)),
            ("status", Value::named(header.status.0, header.status)),
            ("class_specific", Value::hex(header.class_specific)),
            ("transaction_id", Value::wide(header.transaction_id)),
            ("attribute", attribute),
            ("modifier", Value::hex(header.modifier)),
        ];
        self.add("MAD", fields);
        let data_offset = match header.class {
            Class::COMMUNICATION => match Datagram::parse(bytes) {
                Ok(datagram) => return self.cm(&datagram.message),
                Err(error) => {
                    self.add_error("CM", error);
                    Header::LEN
                }
            },
            Class::SUBNET | Class::SUBNET_DIRECTED => self.smp_header(&header, bytes),
            Class::SUBNET_ADMINISTRATION => {
                self.layout::<rmpp::Header>("RMPP", bytes, rmpp::HEADER_OFFSET);
                self.layout::<sa::Header>("SA", bytes, sa::HEADER_OFFSET);
                sa::DATA_OFFSET
            }
            Class::PERFORMANCE => performance::DATA_OFFSET,
            _ => Header::LEN,
        };
        // A later segment of a table may start in the middle of a record.
        let is_continued = rmpp::data_offset(header.class).is_some()
            && rmpp::Header::parse(bytes, rmpp::HEADER_OFFSET).is_ok_and(|h| h.active && !h.first);
        match known.filter(|_| !is_continued) {
            Some(known) => (known.show)(self, known.name, bytes, data_offset),
            None => {
                let data = bytes.get(data_offset..).unwrap_or_default();
                self.add("Attribute", [("data", Value::Bytes(data.into()))]);
            }
        }
    }

    /// Says where the attribute starts.
    fn smp_header(&mut self, header: &Header, bytes: &[u8]) -> usize {
        self.layout::<smp::Keys>("SMP", bytes, smp::KEYS_OFFSET);
        if header.class == Class::SUBNET_DIRECTED {
            let [pointer, hops] = header.class_specific.to_be_bytes();
            let path = |offset: usize| {
                let ports =
                    bytes.iter().skip(offset).take(usize::from(hops.min(smp::MAX_HOPS)) + 1);
                Value::Text(ports.map(u8::to_string).collect::<Vec<_>>().join(","))
            };
            let fields = [
                ("hop_pointer", Value::decimal(pointer)),
                ("hop_count", Value::decimal(hops)),
                ("initial_path", path(smp::INITIAL_PATH_OFFSET)),
                ("return_path", path(smp::RETURN_PATH_OFFSET)),
            ];
            self.add("SMP", fields);
        }
        smp::DATA_OFFSET
    }

    fn layout<L: Layout>(&mut self, name: &'static str, bytes: &[u8], offset: usize) {
        if let Err(error) = L::parse(bytes, offset) {
            return self.add_error(name, error);
        }
        L::components(|component| {
            if component.name != "reserved" {
                self.add(name, [(component.name, value_of(component, &bytes[offset..]))]);
            }
        });
    }

    fn cm(&mut self, message: &Message) {
        let name = message.kind().name().unwrap_or("CM");
        let mut rdma_cm = None;
        if let Message::Req(cm::Req { service_id, .. })
        | Message::SidrReq(cm::SidrReq { service_id, .. }) = *message
        {
            rdma_cm =
                ip_header(service_id, message.private_data()).zip(PortSpace::split(service_id));
        }
        message.for_each_field(|field| {
            let value = match field.value {
                cm::Value::Bytes(bytes) => Value::Bytes(bytes.into()),
                cm::Value::Number { text, .. } if is_wide(field.name) => Value::text(text),
                cm::Value::Number { raw, .. }
                    if ["flow_label", "vendor_id"].contains(&field.name) =>
                {
                    Value::hex(raw as u32)
                }
                cm::Value::Number { raw, text } => match text.to_string().as_str() {
                    "true" | "false" => Value::Decimal(raw as u32),
                    text => Value::named(raw as u32, text),
                },
                other => Value::text(format_args!("{other:?}")),
            };
            self.add(field.group.unwrap_or(name), [(field.name, value)]);
        });
        if let Some(((header, _), (space, port))) = rdma_cm {
            let fields = [
                ("port_space", Value::named(space.0, space)),
                ("source", Value::text(header.source.ip())),
                ("source_port", Value::decimal(header.source.port())),
                ("destination", Value::text(header.destination)),
                ("destination_port", Value::decimal(port)),
            ];
            self.add("RDMA-CM", fields);
        }
    }
}

/// Whether a CM field has more than 32 bits.
fn is_wide(name: &str) -> bool {
    name.ends_with("_gid") || name.ends_with("_guid") || name == "service_id"
}

fn value_of(Component { name, offset, bits, .. }: Component, bytes: &[u8]) -> Value {
    if bits > 64 {
        let bytes = bytes.get(offset / 8..(offset + bits) / 8).unwrap_or_default();
        return match bytes.try_into() {
            Ok(gid) if name.ends_with("gid") => Value::text(Gid(gid)),
            _ => Value::Bytes(bytes.into()),
        };
    }
    let mut number = [0; 8];
    let field = Field::new(name, 0..number.len(), 0, offset as u32, bits as u32);
    match (fields::unpack(&[field], bytes, &mut number), u64::from_be_bytes(number)) {
        (Err(error), _) => Value::text(error),
        (_, number) if bits > 32 => Value::wide(number),
        (_, number) if name.contains("mask") || name.ends_with("key") => Value::hex(number as u32),
        (_, number) => Value::Decimal(number as u32),
    }
}
