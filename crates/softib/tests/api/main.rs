//! The public API, as its users call it.

mod connecting;
mod datagrams;
mod exploration;
mod futures;
mod groups;
mod paths;
mod private_data;
mod profiles;
mod shared_queues;
mod simulation;
mod slow_links;
mod transfers;
mod udp;
mod windows;
mod xrc;

use softib::{Connection, Listener, Node, Options};

const SERVER: &str = "127.0.1.1:7471";

/// Runs each async test in a simulation and on a live fabric, with both link layers.
#[macro_export]
macro_rules! on_every_fabric {
    ($(async fn $name:ident($server:ident, $client:ident) $body:block)*) => {$(
        #[test]
        fn $name() {
            async fn test($server: softib::Node, $client: softib::Node) $body

            let builder = softib::Builder::new().nodes(["server", "client"]);
            for builder in [builder.clone(), builder.roce()] {
                let mut simulation = builder.clone().simulate().unwrap();
                simulation.run(test(simulation.node("server").unwrap(), simulation.node("client").unwrap()));
                let fabric = builder.start().unwrap();
                softib::Wait::wait(test(fabric.node("server").unwrap(), fabric.node("client").unwrap()));
            }
        }
    )*};
}

/// The server's end and the client's.
async fn pair(server: &Node, client: &Node, options: &Options) -> (Connection, Connection) {
    let listener = Listener::bind(server, SERVER).unwrap();
    let accept = async { listener.request().await?.accept(options).await };
    let (passive, active) =
        futures_util::future::join(accept, options.connect(client, SERVER)).await;
    (passive.unwrap(), active.unwrap())
}

async fn next(connection: &Connection) -> Vec<u8> {
    connection.recv().await.unwrap().expect("a message").data
}

/// Bytes that differ from place to place, and from one `salt` to the next.
fn pattern(length: usize, salt: usize) -> Vec<u8> {
    (0..length).map(|index| ((index + salt * 7) % 251) as u8).collect()
}
