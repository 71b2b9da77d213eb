use std::time::Duration;

use futures_util::future::join;
use softib::wire::cm::AprStatus;
use softib::{Access, Builder, Connection, Error, Listener, Node, Options, Path, TransferError};

use crate::{SERVER, next, pattern};

const LENGTH: usize = 4 << 20;

fn two_rails() -> Builder {
    Builder::new().topology(include_str!("../../examples/two_rails.toml"))
}

fn on_two_rails(test: impl AsyncFn(Node, Node)) {
    let mut simulation = two_rails().simulate().unwrap();
    simulation.run(test(simulation.node("server").unwrap(), simulation.node("client").unwrap()));
    let fabric = two_rails().start().unwrap();
    softib::Wait::wait(test(fabric.node("server").unwrap(), fabric.node("client").unwrap()));
}

fn impatient() -> Options {
    Options::new().ack_timeout(Duration::from_millis(4))
}

async fn rail(port: usize, server: &Node, client: &Node) -> Path {
    client.path_to(server.ports()[port].addresses[0]).await.unwrap()
}

async fn connect(
    server: &Node,
    client: &Node,
    passive: Options,
    active: Options,
) -> (Connection, Connection) {
    let listener = Listener::bind(server, SERVER).unwrap();
    let accept = async { listener.request().await?.accept(&passive).await };
    let (passive, active) = join(accept, active.connect(client, SERVER)).await;
    let (passive, active) = (passive.unwrap(), active.unwrap());
    active.send(b"hello").await.unwrap();
    assert_eq!(next(&passive).await, b"hello");
    (passive, active)
}

/// Writes while every packet over `switch` after the 100th is lost.
async fn write_through_a_cut(
    server: &Node,
    connection: &Connection,
    switch: &str,
    salt: usize,
) -> softib::Result<()> {
    let (target, data) = (server.register(LENGTH, Access::WRITE)?, pattern(LENGTH, salt));
    server.fault(&format!("drop any node={switch} after=100"))?;
    connection.write(&data, target.remote()).await?;
    let mut arrived = vec![0; LENGTH];
    target.read(0, &mut arrived)?;
    assert!(arrived == data);
    Ok(())
}

#[test]
fn a_write_that_is_cut_ends_on_the_alternate_path_of_the_req() {
    on_two_rails(async |server, client| {
        let right = rail(1, &server, &client).await;
        let (passive, active) =
            connect(&server, &client, impatient(), impatient().alternate(right)).await;
        write_through_a_cut(&server, &active, "left", 0).await.unwrap();
        passive.send(b"moved").await.unwrap();
        assert_eq!(next(&active).await, b"moved");
        assert_eq!((active.migrations(), passive.migrations()), (1, 1));
        assert_eq!(active.path().unwrap().destination(), right.destination());
        assert_eq!(active.alternate().unwrap(), None);
        join(active.disconnect(), passive.closed()).await.1.unwrap();
    });
}

#[test]
fn a_connection_moves_there_and_back_on_paths_loaded_by_lap() {
    on_two_rails(async |server, client| {
        let (passive, active) = connect(&server, &client, impatient(), impatient()).await;
        for (round, (port, cut)) in [(1, "left"), (0, "right")].into_iter().enumerate() {
            client.fault("heal").unwrap();
            active.load_alternate(rail(port, &server, &client).await).await.unwrap();
            write_through_a_cut(&server, &active, cut, round).await.unwrap();
            passive.send(b"moved").await.unwrap();
            assert_eq!(next(&active).await, b"moved");
            assert_eq!(active.migrations() as usize, round + 1);
        }
    });
}

#[test]
fn without_the_peer_s_consent_a_cut_is_fatal() {
    on_two_rails(async |server, client| {
        let right = rail(1, &server, &client).await;
        let (_passive, active) = connect(
            &server,
            &client,
            impatient().refuse_alternates(),
            impatient().alternate(right),
        )
        .await;
        assert!(matches!(
            active.load_alternate(right).await,
            Err(Error::PathRefused { status: AprStatus::REJECT, .. })
        ));
        let outcome = write_through_a_cut(&server, &active, "left", 0).await;
        assert!(
            matches!(outcome, Err(Error::Transfer(TransferError::RetryExceeded))),
            "{outcome:?}"
        );
    });
}

#[test]
fn a_lap_that_times_out_can_be_tried_again() {
    let mut simulation = two_rails().fault("drop cm.lap count=16").simulate().unwrap();
    let (server, client) = (simulation.node("server").unwrap(), simulation.node("client").unwrap());
    simulation.run(async {
        let (_passive, active) = connect(&server, &client, Options::new(), Options::new()).await;
        let right = rail(1, &server, &client).await;
        assert!(matches!(active.load_alternate(right).await, Err(Error::TimedOut)));
        active.load_alternate(right).await.unwrap();
        assert_eq!(active.alternate().unwrap().unwrap().destination(), right.destination());
    });
}
