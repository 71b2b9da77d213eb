//! What all families of `netlink(7)` share: messages, attributes, dumps and acknowledgements.

use softib_core::errno::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// libmnl's users read into one page.
const LONGEST_DATAGRAM: usize = 4096;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Header {
    pub length: u32,
    pub kind: u16,
    pub flags: u16,
    pub sequence: u32,
    pub port: u32,
}

impl Header {
    pub fn asks_for_dump(self) -> bool {
        i32::from(self.flags) & libc::NLM_F_DUMP != 0
    }
}

/// A message's type, and all that follows its header.
pub(crate) struct Message(pub u16, pub Vec<u8>);

impl Message {
    pub fn with(mut self, kind: u16, value: &[u8]) -> Self {
        self.1.extend([4 + value.len() as u16, kind].as_bytes());
        self.1.extend(value);
        self.1.resize(self.1.len().next_multiple_of(4), 0);
        self
    }

    pub fn with_text(self, kind: u16, text: &str) -> Self {
        self.with(kind, format!("{text}\0").as_bytes())
    }
}

/// The attribute `wanted` of a message whose fixed part has this size.
pub(crate) fn attribute(body: &[u8], fixed: usize, wanted: u16) -> Option<&[u8]> {
    let mut rest = body.get(fixed..)?;
    loop {
        let ([length, kind], _) = <[u16; 2]>::read_from_prefix(rest).ok()?;
        let value = rest.get(4..length.into())?;
        if kind == wanted {
            return Some(value);
        }
        rest = rest.get(usize::from(length).next_multiple_of(4)..)?;
    }
}

pub(crate) enum Reply {
    One(Message),
    Dump(Vec<Message>),
}

/// The datagrams that answer the messages in `requests`, from a socket with this port.
pub(crate) fn answer(
    mut requests: &[u8],
    port: u32,
    mut reply: impl FnMut(Header, &[u8]) -> Result<Reply, Errno>,
) -> Vec<Vec<u8>> {
    let mut datagrams = Vec::<Vec<u8>>::new();
    while let Ok((header, _)) = Header::read_from_prefix(requests)
        && let Some(body) = requests.get(size_of::<Header>()..header.length as usize)
    {
        let framed = |Message(kind, body), flags: i32| {
            let length = (size_of::<Header>() + body.len()) as u32;
            [Header { length, kind, flags: flags as u16, port, ..header }.as_bytes(), &body]
                .concat()
        };
        let status = |errno: i32| {
            framed(
                Message(
                    libc::NLMSG_ERROR as u16,
                    [(-errno).as_bytes(), header.as_bytes()].concat(),
                ),
                0,
            )
        };
        match reply(header, body) {
            Ok(Reply::One(message)) => {
                datagrams.push(framed(message, 0));
                datagrams
                    .extend((i32::from(header.flags) & libc::NLM_F_ACK != 0).then(|| status(0)));
            }
            Ok(Reply::Dump(messages)) => {
                let earlier = datagrams.len();
                for message in messages.into_iter().map(|it| framed(it, libc::NLM_F_MULTI)) {
                    match datagrams[earlier..].last_mut() {
                        Some(last) if last.len() + message.len() <= LONGEST_DATAGRAM => {
                            last.extend(message)
                        }
                        _ => datagrams.push(message),
                    }
                }
                datagrams
                    .push(framed(Message(libc::NLMSG_DONE as u16, vec![0; 4]), libc::NLM_F_MULTI));
            }
            Err(errno) => datagrams.push(status(errno.0)),
        }
        requests = requests.get((header.length as usize).next_multiple_of(4)..).unwrap_or_default();
    }
    datagrams
}
