//! The messages of the connection manager (IBTA volume 1, chapter 12).
//!
//! ```
//! use softib_wire::cm::{Area, CommId, Datagram, Message, Rtu};
//!
//! let private_data = Area::new(b"ready")?;
//! let rtu = Rtu { local_comm_id: CommId(1), remote_comm_id: CommId(2), private_data };
//! let bytes = Datagram::new(7, rtu.clone()).to_bytes()?;
//! assert_eq!(Datagram::parse(&bytes)?.message, Message::Rtu(rtu));
//! # Ok::<(), softib_wire::Error>(())
//! ```

mod datagram;
mod ip;
mod layout;
mod messages;
mod path;
mod values;

pub use datagram::{Datagram, Message};
pub use ip::{IpHeader, PortSpace};
pub use layout::{Field, Value};
pub use messages::{Apr, Drep, Dreq, Lap, Mra, Rej, Rep, Req, Rtu, SidrRep, SidrReq};
pub use path::Path;
pub use values::{
    AprStatus, Area, CommId, Failover, Kind, RejectReason, Sequence, SidrStatus, Subject,
    TransportType,
};

/// The version of the communication management class.
pub const CLASS_VERSION: u8 = 2;
/// The size of the additional information in a REJ, APR or SIDR_REP.
pub const INFO_LEN: usize = 72;
