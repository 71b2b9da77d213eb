use std::mem;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join;
use softib::{Access, Connection, Error, Fabric, Listener, Options};

use crate::{SERVER, next, on_every_fabric, pair, pattern};

on_every_fabric! {
    async fn a_send_that_was_dropped_or_forgotten_still_arrives_intact(server, client) {
        let (passive, active) = pair(&server, &client, &Options::new().depth(1)).await;
        for round in 0..10 {
            let mut data = pattern(50_000, round);
            let mut send = Box::pin(active.send(&data));
            let _ = send.as_mut().now_or_never();
            if round % 2 == 0 { mem::forget(send) } else { drop(send) }
            data.fill(0);
        }
        for round in 0..10 {
            assert!(next(&passive).await == pattern(50_000, round));
        }
    }

    async fn memory_outlives_its_handle_while_a_read_fills_it(server, client) {
        let (_passive, active) = pair(&server, &client, &Options::new()).await;
        let source = server.register(1 << 20, Access::READ).unwrap();
        source.write(0, &pattern(1 << 20, 0)).unwrap();
        let doomed = client.register(1 << 20, Access::NONE).unwrap();
        let _ = active.read_into(source.remote(), &doomed, 0..1 << 20).now_or_never();
        drop(doomed);
        let (successor, mut found) = (client.register(1 << 20, Access::NONE).unwrap(), vec![1; 1 << 20]);
        assert_eq!(active.read(source.remote(), 3).await.unwrap(), [0, 1, 2]);
        successor.read(0, &mut found).unwrap();
        assert!(found.iter().all(|byte| *byte == 0));
    }

    async fn a_dropped_receive_loses_no_message(server, client) {
        let (passive, active) = pair(&server, &client, &Options::new()).await;
        let mut receive = Box::pin(passive.recv());
        assert!(receive.as_mut().now_or_never().is_none());
        active.send(b"kept").await.unwrap();
        drop(receive);
        assert_eq!(next(&passive).await, b"kept");
    }

    async fn a_dropped_accept_loses_no_connection(server, client) {
        let listener = Listener::bind(&server, SERVER).unwrap();
        let accept_fitfully = async {
            loop {
                if let Some(outcome) = listener.accept().now_or_never() {
                    break outcome;
                }
                server.sleep(Duration::from_micros(100)).await?;
            }
        };
        try_join(accept_fitfully, Connection::connect(&client, SERVER)).await.unwrap();
    }

    async fn a_dropped_connect_is_withdrawn(server, client) {
        let listener = Listener::bind(&server, SERVER).unwrap();
        let connect = Box::pin(Connection::connect(&client, SERVER));
        let request = match futures_util::future::select(connect, Box::pin(listener.request())).await {
            futures_util::future::Either::Right((request, _)) => request.unwrap(),
            futures_util::future::Either::Left((outcome, _)) => panic!("{outcome:?}"),
        };
        assert!(matches!(request.accept(&Options::new()).await, Err(Error::Rejected { .. })));
    }

    async fn sleeping_takes_its_time(_server, client) {
        let start = client.now();
        client.sleep(Duration::from_millis(5)).await.unwrap();
        assert!(client.now() - start >= Duration::from_millis(5));
    }
}

#[test]
fn tasks_move_between_tokio_s_threads() {
    let fabric = Fabric::new(["server", "client"]).unwrap();
    let (listener, client) = (
        Listener::bind(&fabric.node("server").unwrap(), SERVER).unwrap(),
        fabric.node("client").unwrap(),
    );
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).build().unwrap();
    runtime.spawn(async move {
        while let Ok(connection) = listener.accept().await {
            tokio::spawn(async move {
                while let Ok(Some(message)) = connection.recv().await {
                    let _ = connection.send(&message.data).await;
                }
            });
        }
    });
    let clients = [0, 1, 2, 3, 4, 5, 6, 7].map(|salt| {
        let client = client.clone();
        runtime.spawn(async move {
            let connection = Connection::connect(&client, SERVER).await.unwrap();
            for length in 0..50 {
                connection.send(&pattern(length * 100, salt)).await.unwrap();
                assert!(next(&connection).await == pattern(length * 100, salt));
            }
        })
    });
    clients.into_iter().for_each(|client| runtime.block_on(client).unwrap());
}
