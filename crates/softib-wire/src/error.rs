//! Why bytes could not be read or written.

/// A failure to parse or emit. It names the field, and offsets count from the start of the caller's buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The buffer ends inside a field.
    #[error("{field} at offset {offset} needs {needed} bytes, but {available} remain")]
    Truncated {
        /// The header or field.
        field: &'static str,
        /// Where it starts.
        offset: usize,
        /// Its size.
        needed: usize,
        /// The bytes left from `offset` on.
        available: usize,
    },
    /// A field holds a value that makes the rest unreadable, or that does not fit it.
    #[error("{field} at offset {offset} cannot be {value:#x}")]
    Invalid {
        /// The field.
        field: &'static str,
        /// Where it starts.
        offset: usize,
        /// The value found.
        value: u64,
    },
    /// The caller gave more bytes than a field holds.
    #[error("{field} holds {limit} bytes, but {length} were given")]
    TooLong {
        /// The field.
        field: &'static str,
        /// The bytes given.
        length: usize,
        /// The bytes that fit.
        limit: usize,
    },
    /// The other fields call for one that the caller did not give.
    #[error("{field} belongs at offset {offset}, but none was given")]
    Missing {
        /// The header or field.
        field: &'static str,
        /// Where it would start.
        offset: usize,
    },
    /// The packet may be sound, but it belongs to another protocol.
    #[error("not an InfiniBand transport packet: {field} at offset {offset} is {value:#x}")]
    Foreign {
        /// The field that names the protocol.
        field: &'static str,
        /// Where it starts.
        offset: usize,
        /// The value found.
        value: u64,
    },
    /// An entry of a table of fields ties together sizes that cannot go together.
    #[error("{field} of {bits} bits is unaligned or cannot have a member of {member_len} bytes")]
    BadField {
        /// The entry's name.
        field: &'static str,
        /// Its size on the wire.
        bits: u32,
        /// The size of its member.
        member_len: usize,
    },
}
