//! A client for the stock `rping -s`.
//!
//!     cargo build --example rping_client
//!     softib run -- sh -c 'rping -s -v -C 3 & sleep 1; target/debug/examples/rping_client 127.0.0.1:7174 3'
//!
//! In each round the server reads a text from our memory, and writes it back to another place.

use std::{env, io};

use softib::{Access, Connection, Error, Memory, Node, Result, Wait};

/// The server's default buffer size.
const SIZE: usize = 64;

/// Tells the server where `memory` is, and waits until it has finished with it.
fn lend(connection: &Connection, memory: &Memory) -> Result<()> {
    let description = [&memory.remote().to_bytes()[..], &(SIZE as u32).to_be_bytes()].concat();
    connection.send(&description).wait()?;
    connection.recv().wait()?.map(drop).ok_or(Error::Disconnected)
}

fn main() -> Result<()> {
    let address = env::args().nth(1).unwrap_or_else(|| "127.0.0.1:7174".to_owned());
    let rounds: u32 =
        env::args().nth(2).map_or(Ok(3), |count| count.parse()).map_err(io::Error::other)?;

    let node = Node::from_environment()?;
    let (source, sink) = (node.register(SIZE, Access::READ)?, node.register(SIZE, Access::WRITE)?);
    let connection = Connection::connect(&node, address).wait()?;
    for round in 0..rounds {
        let text = format!("rdma-ping-{round}: from Rust\0");
        source.write(0, text.as_bytes())?;
        lend(&connection, &source)?;
        lend(&connection, &sink)?;

        let mut echo = vec![0; text.len()];
        sink.read(0, &mut echo)?;
        if echo != text.as_bytes() {
            return Err(io::Error::other(format!(
                "round {round} came back as {}",
                echo.escape_ascii()
            ))
            .into());
        }
        println!("ping data: {}", text.trim_end_matches('\0'));
    }
    connection.disconnect().wait()
}
