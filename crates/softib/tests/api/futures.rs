use std::mem;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join;
use softib::wire::ServiceId;
use softib::{
    Access, Connection, DatagramSocket, Error, Fabric, Listener, LookupListener, Memory, Node,
    Options, Path, Peer, Reply, Request, Service, Task, XrcQueue,
};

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

#[test]
fn a_fabric_lasts_as_long_as_what_waits_on_it() {
    let lone_node = || Fabric::new(["server"]).unwrap().first_node().unwrap();
    let lookups = LookupListener::bind_service(&lone_node(), Service::assigned()).unwrap();
    let queue = XrcQueue::new(&lone_node(), &Options::new()).unwrap();
    // Long enough for the news of a fabric that had ended.
    std::thread::sleep(Duration::from_millis(100));
    assert!(lookups.request().now_or_never().is_none());
    assert!(queue.recv().now_or_never().is_none());
}

/// `scripts/api` cannot see this promise, since rustdoc does not show it.
#[test]
fn every_future_is_send() {
    macro_rules! assert_send {
        ($($future:expr),* $(,)?) => {{ $(let _: &dyn Send = &$future;)* }};
    }
    let _ = |connection: &Connection, memory: &Memory, path: Path| {
        let remote = memory.remote();
        assert_send!(
            connection.send(&[]),
            connection.send_with_immediate(&[], 0),
            connection.recv(),
            connection.write(&[], remote),
            connection.write_with_immediate(&[], remote, 0),
            connection.write_from(memory, 0..0, remote),
            connection.read(remote, 0),
            connection.read_into(remote, memory, 0..0),
            connection.fetch_add(remote, 0),
            connection.compare_swap(remote, 0, 0),
            connection.load_alternate(path),
            connection.disconnect(),
            connection.closed(),
        );
    };
    let _ = |node: &Node, options: &Options, path: Path, service: ServiceId| {
        assert_send!(
            node.sleep(Duration::ZERO),
            node.path_to(path.source().to_ip()),
            node.path_between(path.source(), path.destination()),
            Connection::connect(node, SERVER),
            options.connect(node, SERVER),
            options.connect_service(node, path, service),
            options.request_service(node, path, service),
            options.rendezvous(node, path, service),
        );
    };
    let _ = |listener: &Listener, request: Request, reply: Reply, options: &Options| {
        assert_send!(
            listener.accept(),
            listener.request(),
            request.accept(options),
            reply.confirm(&[]),
        );
    };
    let _ = |socket: &DatagramSocket, peer: &Peer, path: Path, service: ServiceId| {
        assert_send!(
            socket.lookup(SERVER),
            socket.lookup_service(path, service, &[]),
            socket.send_to(&[], peer),
            socket.recv_from(),
        );
    };
    let _ = |lookups: &LookupListener, queue: &XrcQueue, task: Task<()>| {
        let _: &dyn Unpin = &task;
        assert_send!(lookups.request(), queue.recv(), task);
    };
}
