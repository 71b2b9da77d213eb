//! A packet's transport headers, taken together.

use super::cursor::{Reader, Writer};
use super::{Aeth, AtomicEth, Bth, Deth, Extensions, Feth, Opcode, Rdeth, Reth, Xrceth};
use crate::{Error, Psn, QKey, Qpn, RKey};

/// The BTH and the extension headers that its opcode calls for.
///
/// ```
/// use softib_wire::packet::{Aeth, Bth, Headers, Opcode, Operation, Service, Syndrome};
/// use softib_wire::{Psn, Qpn};
///
/// let opcode = Opcode::new(Service::Rc, Operation::Acknowledge);
/// let ack = Headers {
///     aeth: Some(Aeth { syndrome: Syndrome::ACK, msn: 1 }),
///     ..Headers::new(Bth::new(opcode, Qpn::new(0x11), Psn::new(100)))
/// };
/// let mut bytes = [0; Headers::MAX_LEN];
/// let len = ack.emit(&mut bytes)?;
/// assert_eq!(Headers::parse(&bytes[..len])?, (ack, 16));
/// # Ok::<(), softib_wire::Error>(())
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Headers {
    /// On every packet.
    pub bth: Bth,
    /// On RD packets.
    pub rdeth: Option<Rdeth>,
    /// On UD packets and RD requests.
    pub deth: Option<Deth>,
    /// On XRC requests.
    pub xrceth: Option<Xrceth>,
    /// On a FLUSH.
    pub feth: Option<Feth>,
    /// On the packet that starts a WRITE, and on READ, FLUSH and ATOMIC WRITE requests.
    pub reth: Option<Reth>,
    /// On atomic requests.
    pub atomic: Option<AtomicEth>,
    /// On every response but a READ Response Middle.
    pub aeth: Option<Aeth>,
    /// The value that an atomic found.
    pub atomic_ack: Option<u64>,
    /// Immediate data, read as a big-endian number.
    pub immediate: Option<u32>,
    /// The key that a SEND with Invalidate invalidates.
    pub invalidate: Option<RKey>,
}

impl Headers {
    /// The size of the longest headers, those of an RD atomic.
    pub const MAX_LEN: usize = 52;

    /// `bth` and nothing else.
    #[inline]
    pub const fn new(bth: Bth) -> Self {
        Self {
            bth,
            rdeth: None,
            deth: None,
            xrceth: None,
            feth: None,
            reth: None,
            atomic: None,
            aeth: None,
            atomic_ack: None,
            immediate: None,
            invalidate: None,
        }
    }

    /// The headers of a UD SEND Only in the default partition, with PSN 0.
    #[inline]
    pub const fn datagram(dest_qp: Qpn, qkey: QKey, source_qp: Qpn) -> Self {
        let bth = Bth::new(Opcode::UD_SEND_ONLY, dest_qp, Psn::new(0));
        Self { deth: Some(Deth { qkey, source_qp }), ..Self::new(bth) }
    }

    /// Their size on the wire.
    #[inline]
    pub const fn wire_len(&self) -> usize {
        self.bth.opcode.header_len()
    }

    /// Reads the headers at the start of `bytes`, and says how long they are.
    #[inline(always)]
    pub fn parse(bytes: &[u8]) -> Result<(Self, usize), Error> {
        let mut reader = Reader::new(bytes);
        Ok((Self::read(&mut reader)?, reader.offset))
    }

    /// Writes the headers that the opcode calls for, and says how long they are.
    ///
    /// One that it calls for and that is `None` is an error. Others are left out.
    #[inline(always)]
    pub fn emit(&self, buffer: &mut [u8]) -> Result<usize, Error> {
        let mut writer = Writer::new(buffer);
        self.write(&mut writer)?;
        Ok(writer.offset)
    }

    #[inline(always)]
    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let bth: Bth = reader.header()?;
        let has = |extension| bth.opcode.extensions().contains(extension);
        Ok(Self {
            bth,
            rdeth: reader.header_if(has(Extensions::RDETH))?,
            deth: reader.header_if(has(Extensions::DETH))?,
            xrceth: reader.header_if(has(Extensions::XRCETH))?,
            feth: reader.header_if(has(Extensions::FETH))?,
            reth: reader.header_if(has(Extensions::RETH))?,
            atomic: reader.header_if(has(Extensions::ATOMIC))?,
            aeth: reader.header_if(has(Extensions::AETH))?,
            atomic_ack: reader.header_if(has(Extensions::ATOMIC_ACK))?,
            immediate: reader.header_if(has(Extensions::IMMEDIATE))?,
            invalidate: reader.header_if(has(Extensions::INVALIDATE))?,
        })
    }

    #[inline(always)]
    pub(crate) fn write(&self, writer: &mut Writer<'_>) -> Result<(), Error> {
        let has = |extension| self.bth.opcode.extensions().contains(extension);
        writer.header(&self.bth)?;
        writer.header_if(has(Extensions::RDETH), self.rdeth)?;
        writer.header_if(has(Extensions::DETH), self.deth)?;
        writer.header_if(has(Extensions::XRCETH), self.xrceth)?;
        writer.header_if(has(Extensions::FETH), self.feth)?;
        writer.header_if(has(Extensions::RETH), self.reth)?;
        writer.header_if(has(Extensions::ATOMIC), self.atomic)?;
        writer.header_if(has(Extensions::AETH), self.aeth)?;
        writer.header_if(has(Extensions::ATOMIC_ACK), self.atomic_ack)?;
        writer.header_if(has(Extensions::IMMEDIATE), self.immediate)?;
        writer.header_if(has(Extensions::INVALIDATE), self.invalidate)
    }
}
