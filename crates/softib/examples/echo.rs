//! An echo server and its client. The same two functions run in a simulation and on live fabrics.
//!
//!     cargo run --example echo                  # simulated with 10% loss, then on a private fabric
//!     e=target/debug/examples/echo
//!     softib run -- sh -c "$e serve 0.0.0.0:7471 & sleep 1; $e ask 127.0.0.1:7471"

use std::{env, thread};

use softib::{Builder, Connection, Fabric, Listener, Node, Result, Wait};

const ADDRESS: &str = "127.0.1.1:7471";

/// Serves one client.
async fn serve(listener: Listener) -> Result<()> {
    let connection = listener.accept().await?;
    while let Some(message) = connection.recv().await? {
        connection.send(&message.data).await?;
    }
    Ok(())
}

async fn ask(node: &Node, address: &str) -> Result<()> {
    let connection = Connection::connect(node, address).await?;
    for word in ["one", "two", "three"] {
        connection.send(word.as_bytes()).await?;
        let echo = connection.recv().await?.ok_or(softib::Error::Disconnected)?;
        println!("{} came back at {:?}", echo.data.escape_ascii(), node.now());
    }
    connection.disconnect().await
}

fn on_both_kinds_of_fabric() -> Result<()> {
    println!("simulated, with loss:");
    let mut simulation =
        Builder::new().nodes(["server", "client"]).fault("drop any rate=10%").simulate()?;
    simulation.spawn(serve(Listener::bind(&simulation.node("server")?, ADDRESS)?));
    let client = simulation.node("client")?;
    simulation.run(ask(&client, ADDRESS))?;

    println!("live:");
    let fabric = Fabric::new(["server", "client"])?;
    let listener = Listener::bind(&fabric.node("server")?, ADDRESS)?;
    let server = thread::spawn(|| serve(listener).wait());
    ask(&fabric.node("client")?, ADDRESS).wait()?;
    server.join().expect("the server does not panic")
}

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match &arguments[..] {
        [role, address] if role == "serve" => {
            serve(Listener::bind(&Node::from_environment()?, address)?).wait()
        }
        [role, address] if role == "ask" => ask(&Node::from_environment()?, address).wait(),
        [] => on_both_kinds_of_fabric(),
        _ => Err(std::io::Error::other("usage: echo [serve ADDRESS | ask ADDRESS]").into()),
    }
}
