//! Two fabrics that meet over UDP, on loopback addresses.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};

use futures_util::future::join;
use softib::{Access, Builder, Listener, Options, Wait};

use crate::{next, pattern};

/// An address that a test in another process is unlikely to have.
fn address(host: u8) -> Ipv4Addr {
    let [.., high, low] = std::process::id().to_be_bytes();
    Ipv4Addr::new(127, high | 0x80, low, host)
}

#[test]
fn two_fabrics_send_write_and_read() {
    let fabrics = [1, 2].map(|host| Builder::new().udp(address(host)).start().unwrap());
    let [server, client] = fabrics.each_ref().map(|fabric| fabric.first_node().unwrap());
    let (service, options) = (SocketAddr::from((address(1), 7471)), Options::new());
    let listener = Listener::bind(&server, service).unwrap();
    let (target, data) = (server.register(300_000, Access::ALL).unwrap(), pattern(300_000, 1));

    Wait::wait(async {
        let accept = async { listener.request().await?.accept(&options).await };
        let (passive, active) = join(accept, options.connect(&client, service)).await;
        let (passive, active) = (passive.unwrap(), active.unwrap());
        active.send(b"hello").await.unwrap();
        assert_eq!(next(&passive).await, b"hello");
        active.write(&data, target.remote()).await.unwrap();
        assert!(active.read(target.remote(), 300_000).await.unwrap() == data);
    });
}

#[test]
fn an_address_must_be_local_and_free_and_cannot_be_simulated() {
    let kind = |builder: Builder| io::Error::from(builder.start().unwrap_err()).kind();
    let builder = Builder::new().udp(address(3));
    let _holder = builder.clone().start().unwrap();
    assert_eq!(kind(builder.clone()), ErrorKind::AddrInUse);
    assert_eq!(kind(Builder::new().udp("0.0.0.0")), ErrorKind::AddrNotAvailable);
    assert!(builder.simulate().unwrap_err().to_string().contains("cannot be simulated"));
}
