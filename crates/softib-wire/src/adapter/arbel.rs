//! The MAD_IFC command of Mellanox's Arbel, which hands a MAD to a port's management agent.

use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, transmute};

use crate::packet::Grh;
use crate::packet::cursor::{Header, Reader, public_codec, word};
use crate::{Error, Lid, Qpn, mad};

/// The two published layouts of MAD_IFC's input. We have tried neither on a card.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum MadIfcLayout {
    /// That of Linux's mthca driver, which fills these fields in.
    #[default]
    Mthca,
    /// That of iPXE's header, where the remote QPN and what follows it come a word earlier.
    Ipxe,
}

/// How the MAD in a [`MadIfcMailbox`] was received.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct MadIfcSource {
    /// `my_qpn`: the queue pair that received it.
    pub local_qpn: Qpn,
    /// `rqpn`: the queue pair that sent it.
    pub remote_qpn: Qpn,
    /// `sl`, 4 bits.
    pub service_level: u8,
    /// `ml_path`: the low bits of the LID that it was sent to, 7 bits.
    pub path_bits: u8,
    /// `rlid`: the sender's LID.
    pub remote_lid: Lid,
    /// `pkey_indx`: the place of its P_Key in the port's table.
    pub pkey_index: u16,
    /// Its GRH, if the `g` bit is set.
    pub grh: Option<Grh>,
}

/// MAD_IFC's input mailbox. The output mailbox is simply the response MAD.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct MadIfcMailbox {
    /// The request.
    pub mad: [u8; mad::LEN],
    /// Where it came from. It counts only with [`MadIfcModifiers::has_source`].
    pub source: MadIfcSource,
}

word!(Route {
    #[bits(4)]
    service_level: u8,
    #[bits(4)]
    __: u8,
    has_grh: bool,
    #[bits(7)]
    path_bits: u8,
    remote_lid: u16,
});

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct MailboxWire {
    mad: [u8; mad::LEN],
    words: [U32; 16],
    grh: [u8; Grh::LEN],
    reserved: [u8; 152],
}

impl MadIfcLayout {
    /// The words that hold the remote QPN, the route and the P_Key index.
    const fn words(self) -> [usize; 3] {
        match self {
            Self::Mthca => [2, 3, 4],
            Self::Ipxe => [1, 2, 3],
        }
    }
}

impl MadIfcMailbox {
    /// Its size.
    pub const LEN: usize = 512;

    /// Reads it from the start of `bytes`.
    pub fn parse(layout: MadIfcLayout, bytes: &[u8]) -> Result<Self, Error> {
        let wire: MailboxWire = Reader::new(bytes).read("MAD_IFC mailbox")?;
        let [remote_qpn, route, pkey_index] = layout.words().map(|index| wire.words[index].get());
        let route = Route::from_bits(route.into());
        let source = MadIfcSource {
            local_qpn: Qpn::new(wire.words[0].get()),
            remote_qpn: Qpn::new(remote_qpn),
            service_level: route.service_level(),
            path_bits: route.path_bits(),
            remote_lid: Lid(route.remote_lid()),
            pkey_index: pkey_index as u16,
            grh: route.has_grh().then(|| Grh::from_wire(transmute!(wire.grh))),
        };
        Ok(Self { mad: wire.mad, source })
    }

    /// Its bytes. A value too wide for its field loses its high bits.
    pub fn to_bytes(&self, layout: MadIfcLayout) -> [u8; Self::LEN] {
        let (source, [remote_qpn, route, pkey_index]) = (&self.source, layout.words());
        let mut wire = MailboxWire { mad: self.mad, ..MailboxWire::new_zeroed() };
        wire.words[0] = source.local_qpn.get().into();
        wire.words[remote_qpn] = source.remote_qpn.get().into();
        wire.words[route] = Route::new()
            .with_service_level(source.service_level & 0xf)
            .with_has_grh(source.grh.is_some())
            .with_path_bits(source.path_bits & 0x7f)
            .with_remote_lid(source.remote_lid.0)
            .into_bits();
        wire.words[pkey_index] = u32::from(source.pkey_index).into();
        if let Some(grh) = source.grh {
            wire.grh = grh.to_bytes();
        }
        transmute!(wire)
    }
}

/// What MAD_IFC's opcode modifier and input modifier say.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct MadIfcModifiers {
    /// The port, counted from 1.
    pub port: u8,
    /// Answer whatever the M_Key.
    pub skip_m_key_check: bool,
    /// Answer whatever the B_Key.
    pub skip_b_key_check: bool,
    /// The mailbox's [`MadIfcSource`] is filled in.
    pub has_source: bool,
    /// The sender's LID, given with the source.
    pub remote_lid: Lid,
}

#[bitfield_struct::bitfield(u8, debug = false)]
struct OpcodeModifier {
    skip_m_key_check: bool,
    skip_b_key_check: bool,
    mthca_has_source: bool,
    #[bits(5)]
    __: u8,
}

#[bitfield_struct::bitfield(u32, debug = false)]
struct InputModifier {
    port: u8,
    ipxe_has_source: bool,
    #[bits(7)]
    __: u8,
    remote_lid: u16,
}

impl MadIfcModifiers {
    /// The meaning of the two numbers.
    pub const fn from_raw(layout: MadIfcLayout, opcode_modifier: u8, input_modifier: u32) -> Self {
        let opcode = OpcodeModifier::from_bits(opcode_modifier);
        let input = InputModifier::from_bits(input_modifier);
        Self {
            port: input.port(),
            skip_m_key_check: opcode.skip_m_key_check(),
            skip_b_key_check: opcode.skip_b_key_check(),
            has_source: match layout {
                MadIfcLayout::Mthca => opcode.mthca_has_source(),
                MadIfcLayout::Ipxe => input.ipxe_has_source(),
            },
            remote_lid: Lid(input.remote_lid()),
        }
    }

    /// The opcode modifier and the input modifier.
    pub fn to_raw(&self, layout: MadIfcLayout) -> (u8, u32) {
        let opcode = OpcodeModifier::new()
            .with_skip_m_key_check(self.skip_m_key_check)
            .with_skip_b_key_check(self.skip_b_key_check)
            .with_mthca_has_source(self.has_source && layout == MadIfcLayout::Mthca);
        let input = InputModifier::new()
            .with_port(self.port)
            .with_ipxe_has_source(self.has_source && layout == MadIfcLayout::Ipxe)
            .with_remote_lid(self.remote_lid.0);
        (opcode.into_bits(), input.into_bits())
    }
}

/// The register through which a driver starts a command.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct CommandRegister {
    /// The bus address of the input mailbox.
    pub input_address: u64,
    /// See [`MadIfcModifiers`].
    pub input_modifier: u32,
    /// The bus address of the output mailbox.
    pub output_address: u64,
    /// Comes back in the command's event.
    pub token: u16,
    /// The result; 0 is success.
    pub status: u8,
    /// Set by the driver to start, and cleared by the adapter when done.
    pub go: bool,
    /// Asks for an event when done.
    pub event: bool,
    /// 4 bits. See [`MadIfcModifiers`].
    pub opcode_modifier: u8,
    /// The command, 12 bits.
    pub opcode: u16,
}

impl CommandRegister {
    /// Where it is in the adapter's first memory region.
    pub const OFFSET: usize = 0x8_0680;
    /// The opcode of MAD_IFC.
    pub const MAD_IFC: u16 = 0x24;
}

word!(Token { token: u16, __: u16 });

word!(Control {
    status: u8,
    go: bool,
    event: bool,
    #[bits(6)]
    __: u8,
    #[bits(4)]
    opcode_modifier: u8,
    #[bits(12)]
    opcode: u16,
});

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct RegisterWire(U64, U32, U64, Token, Control);

impl Header for CommandRegister {
    const NAME: &'static str = "command register";
    type Wire = RegisterWire;

    fn from_wire(RegisterWire(input, modifier, output, token, control): RegisterWire) -> Self {
        Self {
            input_address: input.get(),
            input_modifier: modifier.get(),
            output_address: output.get(),
            token: token.token(),
            status: control.status(),
            go: control.go(),
            event: control.event(),
            opcode_modifier: control.opcode_modifier(),
            opcode: control.opcode(),
        }
    }

    fn to_wire(&self) -> RegisterWire {
        RegisterWire(
            self.input_address.into(),
            self.input_modifier.into(),
            self.output_address.into(),
            Token::new().with_token(self.token),
            Control::new()
                .with_status(self.status)
                .with_go(self.go)
                .with_event(self.event)
                .with_opcode_modifier(self.opcode_modifier & 0xf)
                .with_opcode(self.opcode & 0xfff),
        )
    }
}

public_codec!(CommandRegister: 28);
