//! Reads pcap and pcapng, gzipped or not, from a stream, in memory that does not grow.

use std::borrow::Cow;
use std::hash::Hasher;
use std::io::{self, Read};
use std::ops::Range;
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use rustc_hash::FxHasher;

use super::Content;
use super::format::{self, Failure, Format, Item, Stored, Timestamp};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// What else Wireshark unpacks, by the program that does it.
const OTHER_COMPRESSION: [(&str, [u8; 4]); 2] =
    [("zstd", [0x28, 0xb5, 0x2f, 0xfd]), ("lz4", [0x04, 0x22, 0x4d, 0x18])];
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
    #[error("it is compressed with {0}: pipe it in from `{0} -dc`")]
    Compressed(&'static str),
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
    pub timestamp: Timestamp,
    /// The same for all frames of one interface or mirror.
    pub point: u64,
    pub content: Content<'a>,
    pub comments: Vec<Cow<'a, str>>,
}

/// Where a reader has stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    /// It has to wait for more input.
    More,
    /// Before a frame of this time.
    At(Timestamp),
    End,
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
    /// The bytes of `buffer` that are not yet taken.
    unread: Range<usize>,
    needs_input: bool,
    /// Where in the uncompressed file they start.
    offset: u64,
    frames: u64,
    first_time: Option<Timestamp>,
    time: Timestamp,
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
        if let Some((program, _)) = OTHER_COMPRESSION.iter().find(|(_, known)| magic == known) {
            return Err(ReadError::Compressed(program));
        }
        if !format::is_known(&magic) {
            return Err(ReadError::NotACapture(magic));
        }
        Ok(Self {
            input,
            format: Format::Unknown,
            buffer: vec![0; CHUNK_LEN],
            unread: 0..0,
            needs_input: true,
            offset: 0,
            frames: 0,
            first_time: None,
            time: 0,
        })
    }

    /// Waits for more input and visits the frames that it completes. False at the end of the file.
    ///
    /// Between calls a caller may flush its output, so that a live pipe is shown as it comes.
    pub fn read_some(&mut self, visit: impl FnMut(&Record<'_>)) -> Result<bool, ReadError> {
        Ok(self.read_until(Timestamp::MAX, visit)? != Next::End)
    }

    /// The same, but it stops before a frame that is later than `limit`.
    pub fn read_until(
        &mut self,
        limit: Timestamp,
        mut visit: impl FnMut(&Record<'_>),
    ) -> Result<Next, ReadError> {
        if std::mem::take(&mut self.needs_input) && !self.fill()? {
            self.needs_input = true;
            let is_whole = self.unread.is_empty();
            return if is_whole {
                Ok(Next::End)
            } else {
                Err(self.stopped("it is cut short".into()))
            };
        }
        let failure = loop {
            let (rest, item) = match self.format.next(&self.buffer[self.unread.clone()]) {
                Ok(next) => next,
                Err(failure) => break failure,
            };
            if let Item::Packet(stored) = &item {
                self.time = stored.time.unwrap_or(self.time);
                if self.time > limit {
                    return Ok(Next::At(self.time));
                }
                self.first_time = self.first_time.or(stored.time);
                visit(&self.record(stored));
            }
            self.frames += u64::from(!matches!(item, Item::Unnumbered));
            let used = self.unread.len() - rest.len();
            self.unread.start += used;
            self.offset += used as u64;
        };
        self.needs_input = true;
        let damage = match failure {
            Failure::Incomplete(missing) if self.unread.len() + missing <= MAX_RECORD_LEN => {
                return Ok(Next::More);
            }
            Failure::Incomplete(missing) => {
                format!("a record claims {} bytes", self.unread.len() + missing)
            }
            Failure::Damaged(cause) => cause.into(),
        };
        Err(self.stopped(format!("it is damaged ({damage})")))
    }

    fn record<'a>(&self, stored: &'a Stored<'_>) -> Record<'a> {
        let mut point = FxHasher::default();
        point.write_u32(stored.interface);
        let content =
            Content::new(stored.link_type, stored.data, stored.original_len as usize, &mut point);
        Record {
            frame: self.frames + 1,
            time: elapsed(self.first_time.unwrap_or(self.time), self.time),
            timestamp: self.time,
            point: point.finish(),
            content,
            comments: stored.comments().map(String::from_utf8_lossy).collect(),
        }
    }

    fn fill(&mut self) -> Result<bool, ReadError> {
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        if self.unread.end == self.buffer.len() {
            self.buffer.resize(self.unread.end + CHUNK_LEN, 0);
        }
        loop {
            match self.input.read(&mut self.buffer[self.unread.end..]) {
                Ok(count) => {
                    self.unread.end += count;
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

/// Zero if `to` is the earlier.
pub(crate) fn elapsed(from: Timestamp, to: Timestamp) -> Duration {
    Duration::from_nanos((to - from).clamp(0, u64::MAX.into()) as u64)
}
