//! Answers RDMA netlink's questions about a node's devices, as the `rdma` command and rdma-core's libraries ask them.

mod abi;
mod objects;

use softib_core::errno::Errno;
use softib_ipc::inventory::Inventory;
use softib_ipc::sysfs::{DeviceFile, RDMA_CM_ABI, UMAD_ABI};
use zerocopy::FromBytes;

use self::abi::{DEVICES, attr, command, system};
use self::objects::{Adapter, Attributes};
use crate::netlink::{self, Header, Message, Reply, attribute};

/// Where the answers come from.
pub trait Source {
    fn inventory(&self, has_queue_pairs: bool) -> Result<Inventory, Errno>;

    fn interface_index(&self, name: &str) -> u32;
}

/// The datagrams that answer the messages in `requests`, from a socket with this port.
pub fn answer(source: &impl Source, requests: &[u8], port: u32) -> Vec<Vec<u8>> {
    netlink::answer(requests, port, |header, body| {
        let found = Request { header, body }.answer(source)?;
        let mut messages = found.into_iter().map(|it| Message(header.kind, it.into_bytes()));
        match header.asks_for_dump() {
            true => Ok(Reply::Dump(messages.collect())),
            false => messages.next().map(Reply::One).ok_or(Errno::ENOENT),
        }
    })
}

struct Request<'a> {
    header: Header,
    body: &'a [u8],
}

impl Request<'_> {
    fn number(&self, kind: u16) -> Option<u32> {
        u32::read_from_bytes(attribute(self.body, 0, kind)?).ok()
    }

    fn chardev_type(&self) -> Option<&[u8]> {
        attribute(self.body, 0, attr::CHARDEV_TYPE)?.split(|&byte| byte == 0).next()
    }

    fn answer(&self, source: &impl Source) -> Result<Vec<Attributes>, Errno> {
        use command::*;
        let command = self
            .header
            .kind
            .checked_sub(DEVICES)
            .filter(|&it| it < 1 << 10)
            .ok_or(Errno::EINVAL)?;
        match command {
            SET | NEWLINK | DELLINK | SYS_SET | STAT_SET | STAT_DEL => return Err(Errno::EPERM),
            // Devices are shared between network namespaces, and a child gets copies of registered pages.
            SYS_GET => {
                return Ok(vec![
                    Attributes::new().with(system::NETNS_MODE, 1u8).with(system::COPY_ON_FORK, 1u8),
                ]);
            }
            // Every user of librdmacm asks this, so it must not cost a call to the fabric.
            GET_CHARDEV if self.chardev_type() == Some(b"rdma_cm") => {
                return Ok(vec![objects::device_file(DeviceFile::RdmaCm, RDMA_CM_ABI)]);
            }
            GET | PORT_GET | RES_GET | RES_QP_GET | GET_CHARDEV | STAT_GET | STAT_GET_STATUS => {}
            _ => return Err(Errno::EOPNOTSUPP),
        }
        let inventory = source.inventory(command == RES_QP_GET)?;
        let mut adapters = objects::adapters(&inventory);
        let is_dump = self.header.asks_for_dump();
        if is_dump && matches!(command, GET | RES_GET) {
            return Ok(adapters
                .map(|it| if command == GET { it.describe() } else { it.resources() })
                .collect());
        }
        let index = self.number(attr::DEV_INDEX);
        let adapter = adapters.find(|it| Some(it.index()) == index).ok_or(Errno::EINVAL)?;
        self.about(command, &adapter, source)
    }

    fn about(
        &self,
        command: u16,
        adapter: &Adapter<'_>,
        source: &impl Source,
    ) -> Result<Vec<Attributes>, Errno> {
        use command::*;
        let (is_dump, number) = (self.header.asks_for_dump(), self.number(attr::PORT_INDEX));
        let port = || adapter.device.port(u8::try_from(number?).ok()?);
        let port = || port().ok_or(Errno::EINVAL);
        let link = |port| adapter.link(port, |name| source.interface_index(name));
        let one = match command {
            GET => adapter.describe(),
            RES_GET => adapter.resources(),
            PORT_GET if is_dump => return Ok(adapter.device.ports.iter().map(link).collect()),
            PORT_GET => link(port()?),
            RES_QP_GET => {
                let port = number.map(|_| port()).transpose()?.map(|it| it.id.number);
                let wanted = (!is_dump)
                    .then(|| self.number(attr::RES_LQPN).ok_or(Errno::EINVAL))
                    .transpose()?;
                return Ok(adapter.queue_pairs(port, wanted));
            }
            GET_CHARDEV => match self.chardev_type().ok_or(Errno::EINVAL)? {
                // No provider could drive the file, so none is named.
                b"uverbs" => objects::device_file(DeviceFile::Uverbs(adapter.number), 1)
                    .with(attr::UVERBS_DRIVER_ID, 0u32),
                b"umad" => {
                    objects::device_file(DeviceFile::Umad(adapter.place_of(port()?)), UMAD_ABI)
                }
                b"issm" => {
                    objects::device_file(DeviceFile::Issm(adapter.place_of(port()?)), UMAD_ABI)
                }
                _ => return Err(Errno::ENOENT),
            },
            // No queue pair or region has counters of its own, and none is bound to any by itself.
            STAT_GET if is_dump => return Ok(Vec::new()),
            STAT_GET if self.number(attr::STAT_RES).is_some() => {
                adapter.name_port(port()?).with(attr::STAT_MODE, 0u32)
            }
            _ => adapter.hw_counters(port()?, command == STAT_GET),
        };
        Ok(vec![one])
    }
}

#[cfg(test)]
mod tests {
    use softib_core::device::NodeId;
    use softib_fabric::fabric::{Fabric, Options};
    use softib_ipc::inventory::DeviceUse;
    use softib_subnet::topology::Topology;
    use zerocopy::IntoBytes;

    use super::*;

    impl Source for Inventory {
        fn inventory(&self, _: bool) -> Result<Inventory, Errno> {
            Ok(self.clone())
        }

        fn interface_index(&self, _: &str) -> u32 {
            0
        }
    }

    #[test]
    fn a_request_that_is_cut_or_damaged_anywhere_gets_a_short_answer() {
        let node =
            Fabric::new(&Topology::single(Default::default(), Vec::new()), Options::default())
                .unwrap()
                .subnet()
                .node(NodeId(0));
        let inventory = Inventory { uses: vec![DeviceUse::default(); node.devices.len()], node };
        let body =
            Attributes::new().with(attr::DEV_INDEX, 0u32).with(attr::PORT_INDEX, 1u32).into_bytes();
        let request = |command| {
            let header =
                Header { length: 32, kind: DEVICES + command, flags: 0, sequence: 1, port: 0 };
            [header.as_bytes(), &body].concat()
        };
        let whole = answer(&inventory, &request(command::PORT_GET), 7);
        assert_eq!(attribute(&whole[0], 16, attr::DEV_NAME), Some(&b"softib0\0"[..]));
        for request in (0..32).map(request) {
            for at in 0..request.len() {
                assert_eq!(answer(&inventory, &request[..at], 7).len(), 0);
                for byte in [0, 3, 0xff] {
                    let mut damaged = request.clone();
                    damaged[at] = byte;
                    assert!(answer(&inventory, &damaged, 7).len() <= 2);
                }
            }
        }
    }
}
