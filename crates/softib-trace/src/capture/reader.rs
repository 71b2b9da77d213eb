//! Reads pcap and pcapng, gzipped or not, from a stream, in memory that does not grow.

use std::borrow::Cow;
use std::io::{self, Read};
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use pcap_file::pcap::{PcapParseError, PcapParser, PcapTsResolution};
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketOption;
use pcap_file::pcapng::blocks::opt_common::CommonOption;
use pcap_file::pcapng::{Block, PcapNgParseError, PcapNgParser, RawBlock, blocks};
use pcap_file::{DataLink, Endianness};

use super::Content;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const CHUNK_LEN: usize = 256 << 10;
/// A longer record means a damaged length.
const MAX_RECORD_LEN: usize = 16 << 20;

/// Why a capture could not be read to its end.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is empty")]
    Empty,
    #[error("it is not a pcap or pcapng capture: it starts with \"{}\"", .0.escape_ascii())]
    NotACapture(Vec<u8>),
    #[error("{cause} at byte {offset}, after frame {frames}")]
    Stopped { cause: String, offset: u64, frames: u64 },
}

/// One frame of a capture.
#[derive(Debug)]
pub struct Record<'a> {
    /// Counted from 1 over all protocols, as Wireshark does.
    pub frame: u64,
    /// Since the first frame.
    pub time: Duration,
    pub content: Content<'a>,
    pub comments: Vec<&'a str>,
}

/// A frame as its file has it.
struct Stored<'a> {
    /// Since 1970. pcapng's simple packets have none.
    time: Option<Duration>,
    link_type: DataLink,
    original_len: u32,
    data: Cow<'a, [u8]>,
    options: Vec<EnhancedPacketOption<'a>>,
}

enum Item<'a> {
    Packet(Stored<'a>),
    /// Not a packet, though Wireshark gives it a frame number.
    Numbered,
    Unnumbered,
}

enum Failure {
    /// The bytes end inside a record of at least this length.
    Incomplete(usize),
    Damaged(String),
}

/// An error and its sources on one line.
fn damaged(error: &dyn std::error::Error) -> Failure {
    let causes = std::iter::successors(Some(error), |error| error.source());
    let causes: Vec<_> = causes.map(ToString::to_string).collect();
    Failure::Damaged(format!("it is damaged ({})", causes.join(": ")))
}

impl From<PcapParseError> for Failure {
    fn from(error: PcapParseError) -> Self {
        match error {
            PcapParseError::IncompleteBuffer(needed, _) => Self::Incomplete(needed),
            error => damaged(&error),
        }
    }
}

impl From<PcapNgParseError> for Failure {
    fn from(error: PcapNgParseError) -> Self {
        match error {
            PcapNgParseError::IncompleteBuffer(needed, _) => Self::Incomplete(needed),
            error => damaged(&error),
        }
    }
}

enum Format {
    /// The file's header is still to come.
    Unknown,
    Pcap(PcapParser),
    PcapNg(PcapNgParser),
}

impl Format {
    fn next<'a>(&mut self, bytes: &'a [u8]) -> Result<(&'a [u8], Item<'a>), Failure> {
        match self {
            Self::Unknown if is_pcapng(bytes) => {
                let (rest, parser) = PcapNgParser::new(bytes)?;
                *self = Self::PcapNg(parser);
                Ok((rest, Item::Unnumbered))
            }
            Self::Unknown => {
                let (rest, parser) = PcapParser::new(bytes)?;
                *self = Self::Pcap(parser);
                Ok((rest, Item::Unnumbered))
            }
            Self::Pcap(parser) => {
                let ((rest, raw), header) = (parser.next_raw_packet(bytes)?, parser.header());
                let fraction = match header.ts_resolution {
                    PcapTsResolution::MicroSecond => Duration::from_micros(raw.ts_frac.into()),
                    PcapTsResolution::NanoSecond => Duration::from_nanos(raw.ts_frac.into()),
                };
                let stored = Stored {
                    time: Some(Duration::from_secs(raw.ts_sec.into()) + fraction),
                    // The upper half says whether frames keep their FCS.
                    link_type: (u32::from(header.datalink) & 0xffff).into(),
                    original_len: raw.orig_len,
                    data: raw.data,
                    options: Vec::new(),
                };
                Ok((rest, Item::Packet(stored)))
            }
            Self::PcapNg(parser) => {
                let (rest, block) = parser.next_raw_block(bytes)?;
                Ok((rest, item_of_block(parser, block)?))
            }
        }
    }
}

fn is_pcapng(bytes: &[u8]) -> bool {
    bytes.starts_with(&blocks::SECTION_HEADER_BLOCK.to_be_bytes())
}

fn is_pcap(bytes: &[u8]) -> bool {
    matches!(bytes, [0xa1, 0xb2, ..] | [_, _, 0xb2, 0xa1, ..])
}

fn item_of_block<'a>(parser: &PcapNgParser, raw: RawBlock<'a>) -> Result<Item<'a>, Failure> {
    match raw.type_ {
        blocks::ENHANCED_PACKET_BLOCK | blocks::SIMPLE_PACKET_BLOCK | blocks::PACKET_BLOCK => {}
        blocks::SYSTEMD_JOURNAL_EXPORT_BLOCK
        | blocks::CUSTOM_BLOCK_COPIABLE
        | blocks::CUSTOM_BLOCK_NON_COPIABLE => return Ok(Item::Numbered),
        _ => return Ok(Item::Unnumbered),
    }
    let block = raw.clone().try_into_block(parser.state()).or_else(|error| {
        let bare = without_options(raw, parser.state().endianness());
        bare.and_then(|raw| raw.try_into_block(parser.state()).ok()).ok_or_else(|| damaged(&error))
    })?;
    let (interface, time, original_len, data, options) = match block {
        Block::EnhancedPacket(b) => {
            (b.interface_id, Some(b.timestamp), b.original_len, b.data, b.options)
        }
        Block::Packet(b) => {
            (b.interface_id.into(), Some(b.timestamp), b.original_len, b.data, Vec::new())
        }
        Block::SimplePacket(b) => (0, None, b.original_len, b.data, Vec::new()),
        _ => return Ok(Item::Unnumbered),
    };
    Ok(parser.interfaces().get(interface as usize).map_or(Item::Numbered, |interface| {
        Item::Packet(Stored { time, link_type: interface.linktype, original_len, data, options })
    }))
}

/// A packet is worth reading even if, say, its comment is not UTF-8.
fn without_options(raw: RawBlock<'_>, endianness: Endianness) -> Option<RawBlock<'_>> {
    const CAPTURED_LEN_OFFSET: usize = 12;
    const DATA_OFFSET: usize = 20;
    let Cow::Borrowed(body) = raw.body else { return None };
    let len = *body.get(CAPTURED_LEN_OFFSET..)?.first_chunk()?;
    let len = match endianness {
        Endianness::Big => u32::from_be_bytes(len),
        Endianness::Little => u32::from_le_bytes(len),
    };
    let body = body.get(..DATA_OFFSET + (len as usize).next_multiple_of(4))?;
    Some(RawBlock { body: body.into(), ..raw })
}

/// Reads up to four bytes, and gives a stream that still starts with them.
fn peek<'r>(mut input: impl Read + 'r) -> Result<(Vec<u8>, Box<dyn Read + 'r>), ReadError> {
    let mut magic = Vec::new();
    match input.by_ref().take(4).read_to_end(&mut magic) {
        Ok(_) => Ok((magic.clone(), Box::new(io::Cursor::new(magic).chain(input)))),
        Err(error) => Err(ReadError::Stopped { cause: unreadable(&error), offset: 0, frames: 0 }),
    }
}

fn unreadable(error: &io::Error) -> String {
    format!("it cannot be read ({error})")
}

/// A capture being read.
pub struct Reader<'r> {
    input: Box<dyn Read + 'r>,
    format: Format,
    buffer: Vec<u8>,
    /// The bytes of `buffer` in use.
    filled: usize,
    /// Where in the uncompressed file `buffer` starts.
    offset: u64,
    frames: u64,
    first_time: Option<Duration>,
    time: Duration,
}

impl<'r> Reader<'r> {
    pub fn new(input: impl Read + 'r) -> Result<Self, ReadError> {
        let (mut magic, mut input) = peek(input)?;
        if magic.starts_with(&GZIP_MAGIC) {
            (magic, input) = peek(MultiGzDecoder::new(input))?;
        }
        if magic.is_empty() {
            return Err(ReadError::Empty);
        }
        if !is_pcap(&magic) && !is_pcapng(&magic) {
            return Err(ReadError::NotACapture(magic));
        }
        Ok(Self {
            input,
            format: Format::Unknown,
            buffer: vec![0; CHUNK_LEN],
            filled: 0,
            offset: 0,
            frames: 0,
            first_time: None,
            time: Duration::ZERO,
        })
    }

    /// Waits for more input and visits the frames that it completes. False at the end of the file.
    ///
    /// Between calls a caller may flush its output, so that a live pipe is shown as it comes.
    pub fn read_some(&mut self, mut visit: impl FnMut(&Record<'_>)) -> Result<bool, ReadError> {
        if !self.fill()? {
            let is_whole = self.filled == 0;
            return if is_whole { Ok(false) } else { Err(self.stopped("it is cut short".into())) };
        }
        let mut rest = &self.buffer[..self.filled];
        let failure = loop {
            let item;
            (rest, item) = match self.format.next(rest) {
                Ok(next) => next,
                Err(failure) => break failure,
            };
            self.frames += u64::from(!matches!(item, Item::Unnumbered));
            if let Item::Packet(stored) = item {
                if let Some(time) = stored.time {
                    self.time = time.saturating_sub(*self.first_time.get_or_insert(time));
                }
                visit(&stored.record(self.frames, self.time));
            }
        };
        let used = self.filled - rest.len();
        self.buffer.copy_within(used..self.filled, 0);
        self.filled -= used;
        self.offset += used as u64;
        match failure {
            Failure::Incomplete(..=MAX_RECORD_LEN) => Ok(true),
            Failure::Incomplete(len) => {
                Err(self.stopped(format!("it is damaged (a record claims {len} bytes)")))
            }
            Failure::Damaged(cause) => Err(self.stopped(cause)),
        }
    }

    fn fill(&mut self) -> Result<bool, ReadError> {
        if self.filled == self.buffer.len() {
            self.buffer.resize(self.filled + CHUNK_LEN, 0);
        }
        loop {
            match self.input.read(&mut self.buffer[self.filled..]) {
                Ok(count) => {
                    self.filled += count;
                    return Ok(count > 0);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    return Err(self.stopped("it is cut short".into()));
                }
                Err(error) => return Err(self.stopped(unreadable(&error))),
            }
        }
    }

    fn stopped(&self, cause: String) -> ReadError {
        ReadError::Stopped { cause, offset: self.offset, frames: self.frames }
    }
}

impl Stored<'_> {
    fn record(&self, frame: u64, time: Duration) -> Record<'_> {
        let comments = self.options.iter().filter_map(|option| match option {
            EnhancedPacketOption::Common(CommonOption::Comment(text)) => Some(&**text),
            _ => None,
        });
        let content = Content::new(self.link_type, &self.data, self.original_len as usize);
        Record { frame, time, content, comments: comments.collect() }
    }
}
