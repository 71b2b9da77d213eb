//! Cuts a connection's path in the middle of a write, which then ends on the alternate path.
//!
//!     cargo run --example failover

use std::time::Duration;

use softib::{Access, Builder, Listener, Options, RemoteMemory, Result};

const LENGTH: usize = 8 << 20;

fn main() -> Result<()> {
    let mut simulation = Builder::new().topology(include_str!("two_rails.toml")).simulate()?;
    let (server, client) = (simulation.node("server")?, simulation.node("client")?);
    let [left, right] = [0, 1].map(|port| server.ports()[port].addresses[0]);

    let target = server.register(LENGTH, Access::WRITE)?;
    let listener = Listener::bind(&server, (left, 7471))?;
    let answer = Options::new().private_data(&target.remote().to_bytes());
    simulation
        .spawn(async move { listener.request().await?.accept(&answer).await?.closed().await });

    let data: Vec<u8> = (0..LENGTH).map(|index| (index % 251) as u8).collect();
    simulation.run(async {
        let options = Options::new()
            .alternate(client.path_to(right).await?)
            .ack_timeout(Duration::from_millis(1));
        let connection = options.connect(&client, (left, 7471)).await?;
        let remote =
            RemoteMemory::from_bytes(&connection.private_data()).expect("the server sent it");
        println!("connected to {}", connection.path()?.destination());

        client.fault("down left at=200us")?;
        connection.write(&data, remote).await?;
        println!(
            "wrote {LENGTH} bytes by {:?}, with {} migration",
            client.now(),
            connection.migrations()
        );
        println!("now connected to {}", connection.path()?.destination());
        connection.disconnect().await
    })?;

    let mut arrived = vec![0; LENGTH];
    target.read(0, &mut arrived)?;
    assert!(arrived == data);
    println!("every byte arrived");
    Ok(())
}
