//! The records of pcap and the blocks of pcapng.

use pcap_parser::nom::{self, IResult, Needed};
use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{Block, OptionCode, PcapError, PcapHeader, PcapNGOption};

/// The packet block of the first pcapng files. It differs from its successor only in its first word.
const OBSOLETE_PACKET: u32 = 2;
/// Blocks that Wireshark numbers as frames: the journal's, custom ones, and sysdig's events.
const NUMBERED: [u32; 6] =
    [pcap_parser::SJE_MAGIC, pcap_parser::CB_MAGIC, pcap_parser::DCB_MAGIC, 0x204, 0x216, 0x221];
const MAX_INTERFACES: usize = 1 << 16;
const NANOSECONDS: i128 = 1_000_000_000;

/// Nanoseconds since 1970.
pub type Timestamp = i128;

/// A frame as its file has it.
pub(super) struct Stored<'a> {
    /// pcapng's simple packets have none.
    pub time: Option<Timestamp>,
    pub interface: u32,
    pub link_type: u16,
    pub original_len: u32,
    pub data: &'a [u8],
    pub options: Vec<PcapNGOption<'a>>,
}

impl Stored<'_> {
    pub fn comments(&self) -> impl Iterator<Item = &[u8]> {
        let comments = self.options.iter().filter(|option| option.code == OptionCode::Comment);
        comments.filter_map(|option| option.as_bytes().ok())
    }
}

pub(super) enum Item<'a> {
    Packet(Stored<'a>),
    /// Not a packet, though Wireshark gives it a frame number.
    Numbered,
    Unnumbered,
}

pub(super) enum Failure {
    /// The bytes end inside a record, this many or more before its end.
    Incomplete(usize),
    Damaged(&'static str),
}

type Parsed<'a, T> = IResult<&'a [u8], T, PcapError<&'a [u8]>>;

fn framed<'a, T>(parsed: Parsed<'a, T>) -> Result<(&'a [u8], T), Failure> {
    parsed.map_err(|error| match error {
        nom::Err::Incomplete(Needed::Size(missing)) => Failure::Incomplete(missing.get()),
        nom::Err::Incomplete(Needed::Unknown) => Failure::Incomplete(1),
        _ => Failure::Damaged("a header makes no sense"),
    })
}

pub(super) enum Format {
    /// The file's header is still to come.
    Unknown,
    Pcap(PcapHeader),
    PcapNg(Section),
}

#[derive(Default)]
pub(super) struct Section {
    is_big_endian: bool,
    interfaces: Vec<Interface>,
}

struct Interface {
    link_type: u16,
    snap_len: u32,
    ticks_per_second: i128,
    offset_seconds: i64,
}

pub(super) fn is_known(magic: &[u8]) -> bool {
    is_section(magic) || matches!(magic, [0xa1, 0xb2, ..] | [_, _, 0xb2, 0xa1, ..])
}

fn is_section(bytes: &[u8]) -> bool {
    bytes.starts_with(&pcap_parser::SHB_MAGIC.to_be_bytes())
}

impl Format {
    /// Gives the bytes after the item too. Only an item that is no packet changes the state.
    pub fn next<'a>(&mut self, bytes: &'a [u8]) -> Result<(&'a [u8], Item<'a>), Failure> {
        match self {
            Self::Unknown | Self::PcapNg(_) if is_section(bytes) => {
                let (rest, header) = framed(pcap_parser::parse_sectionheaderblock(bytes))?;
                let is_big_endian = header.big_endian();
                *self = Self::PcapNg(Section { is_big_endian, ..Section::default() });
                Ok((rest, Item::Unnumbered))
            }
            Self::Unknown => {
                let (rest, header) = framed(pcap_parser::parse_pcap_header(bytes))?;
                *self = Self::Pcap(header);
                Ok((rest, Item::Unnumbered))
            }
            Self::Pcap(header) => pcap_record(header, bytes),
            Self::PcapNg(section) => section.next(bytes),
        }
    }
}

fn pcap_record<'a>(header: &PcapHeader, bytes: &'a [u8]) -> Result<(&'a [u8], Item<'a>), Failure> {
    let (rest, record) = framed(match (header.is_modified_format(), header.is_bigendian()) {
        (true, _) => pcap_parser::parse_pcap_frame_modified(bytes),
        (_, true) => pcap_parser::parse_pcap_frame_be(bytes),
        _ => pcap_parser::parse_pcap_frame(bytes),
    })?;
    let unit = if header.is_nanosecond_precision() { 1 } else { 1000 };
    let stored = Stored {
        time: Some(i128::from(record.ts_sec) * NANOSECONDS + i128::from(record.ts_usec) * unit),
        interface: 0,
        // The upper half says whether frames keep their FCS.
        link_type: header.network.0 as u16,
        original_len: record.origlen,
        data: record.data,
        options: Vec::new(),
    };
    Ok((rest, Item::Packet(stored)))
}

impl Section {
    /// Looks inside only the blocks that bear on packets.
    fn next<'a>(&mut self, bytes: &'a [u8]) -> Result<(&'a [u8], Item<'a>), Failure> {
        let (rest, raw) = framed(match self.is_big_endian {
            true => pcap_parser::parse_unknownblock_be(bytes),
            false => pcap_parser::parse_unknownblock_le(bytes),
        })?;
        if raw.block_len1 != raw.block_len2 {
            return Err(Failure::Damaged("a block's two lengths differ"));
        }
        let kind = if self.is_big_endian { raw.block_type.swap_bytes() } else { raw.block_type };
        let block = &bytes[..bytes.len() - rest.len()];
        let item = match kind {
            pcap_parser::IDB_MAGIC | pcap_parser::EPB_MAGIC | pcap_parser::SPB_MAGIC => {
                let parsed = match self.is_big_endian {
                    true => pcap_parser::parse_block_be(block),
                    false => pcap_parser::parse_block_le(block),
                };
                parsed.ok().and_then(|(_, block)| self.take(block))
            }
            OBSOLETE_PACKET => self.obsolete_packet(raw.data),
            _ if NUMBERED.contains(&kind) => Some(Item::Numbered),
            _ => Some(Item::Unnumbered),
        };
        Ok((rest, item.ok_or(Failure::Damaged("a block does not hold what it claims"))?))
    }

    fn take<'a>(&mut self, block: Block<'a>) -> Option<Item<'a>> {
        Some(match block {
            Block::InterfaceDescription(block) if self.interfaces.len() < MAX_INTERFACES => {
                let base: i128 = if block.if_tsresol & 0x80 == 0 { 10 } else { 2 };
                // The library reads this option as little-endian in any file.
                let offset = block.if_tsoffset;
                self.interfaces.push(Interface {
                    link_type: block.linktype.0 as u16,
                    snap_len: if block.snaplen == 0 { u32::MAX } else { block.snaplen },
                    ticks_per_second: base.saturating_pow((block.if_tsresol & 0x7f).into()),
                    offset_seconds: if self.is_big_endian { offset.swap_bytes() } else { offset },
                });
                Item::Unnumbered
            }
            Block::EnhancedPacket(block) => {
                let data = &block.data[..block.packet_data().len()];
                let ticks = Some([block.ts_high, block.ts_low]);
                self.packet(block.if_id, ticks, block.origlen, data, block.options)
            }
            Block::SimplePacket(block) => {
                let len = self.interfaces.first()?.snap_len.min(block.origlen) as usize;
                let data = &block.data[..len.min(block.data.len())];
                self.packet(0, None, block.origlen, data, Vec::new())
            }
            _ => return None,
        })
    }

    fn obsolete_packet<'a>(&self, body: &'a [u8]) -> Option<Item<'a>> {
        let (header, data) = body.split_first_chunk::<20>()?;
        let number = if self.is_big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
        let [first, high, low, len, original_len] =
            std::array::from_fn(|index| number(header.as_chunks().0[index]));
        let interface = if self.is_big_endian { first >> 16 } else { first & 0xffff };
        let data = data.get(..len as usize)?;
        Some(self.packet(interface, Some([high, low]), original_len, data, Vec::new()))
    }

    fn packet<'a>(
        &self,
        interface: u32,
        ticks: Option<[u32; 2]>,
        original_len: u32,
        data: &'a [u8],
        options: Vec<PcapNGOption<'a>>,
    ) -> Item<'a> {
        let Some(about) = self.interfaces.get(interface as usize) else { return Item::Numbered };
        let time = ticks.map(|[high, low]| {
            let ticks = i128::from(high) << 32 | i128::from(low);
            ticks * NANOSECONDS / about.ticks_per_second
                + i128::from(about.offset_seconds) * NANOSECONDS
        });
        let link_type = about.link_type;
        Item::Packet(Stored { time, interface, link_type, original_len, data, options })
    }
}
