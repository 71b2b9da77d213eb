use std::io::ErrorKind;
use std::time::Duration;

use futures_util::future::{join, select, try_join, try_join_all};
use softib::wire::ServiceId;
use softib::wire::cm::RejectReason;
use softib::{Builder, Connection, Error, Listener, Node, Options, Service, Simulation};

use crate::{SERVER, next, on_every_fabric, pair};

fn reason<T>(outcome: softib::Result<T>) -> RejectReason {
    match outcome.map(drop) {
        Err(Error::Rejected { reason, .. }) => reason,
        other => panic!("not rejected: {other:?}"),
    }
}

fn two_nodes() -> (Simulation, Node, Node) {
    let simulation = Simulation::new(["server", "client"]).unwrap();
    let (server, client) = (simulation.node("server").unwrap(), simulation.node("client").unwrap());
    (simulation, server, client)
}

on_every_fabric! {
    async fn both_ends_see_the_other_s_address_and_private_data(server, client) {
        let listener = Listener::bind(&server, "0.0.0.0:0").unwrap();
        let address = (server.ports()[0].addresses[0], listener.local_addr().unwrap().port());
        let accept = async {
            let request = listener.request().await.unwrap();
            assert_eq!(request.private_data(), [7; 56]);
            request.accept(&Options::new().private_data(&[9; 196])).await.unwrap()
        };
        let (passive, active) = join(accept, Options::new().private_data(&[7; 56]).connect(&client, address)).await;
        let active = active.unwrap();
        assert_eq!(active.private_data(), [9; 196]);
        assert_eq!(active.peer_addr(), Some(address.into()));
        assert_eq!((passive.peer_addr(), passive.local_addr()), (active.local_addr(), active.peer_addr()));
    }

    async fn a_rejection_says_who_refused(server, client) {
        assert_eq!(reason(Connection::connect(&client, SERVER).await), RejectReason::INVALID_SERVICE_ID);
        let listener = Listener::bind(&server, SERVER).unwrap();
        let reject = async { listener.request().await.unwrap().reject(b"busy").unwrap() };
        let ((), outcome) = join(reject, Connection::connect(&client, SERVER)).await;
        let Err(Error::Rejected { reason, private_data, .. }) = outcome else { panic!("{outcome:?}") };
        assert_eq!((reason, &private_data[..5]), (RejectReason::CONSUMER_DEFINED, &b"busy\0"[..]));
    }

    async fn what_was_sent_before_a_hang_up_is_still_received(server, client) {
        let (passive, active) = pair(&server, &client, &Options::new()).await;
        active.send(b"last words").await.unwrap();
        drop(active);
        passive.closed().await.unwrap();
        assert_eq!(next(&passive).await, b"last words");
        assert_eq!(passive.recv().await.unwrap(), None);
        assert!(matches!(passive.send(b"hello?").await, Err(Error::Disconnected)));
    }

    async fn both_ends_may_hang_up_at_once(server, client) {
        let (passive, active) = pair(&server, &client, &Options::new()).await;
        assert!(matches!(join(passive.disconnect(), active.disconnect()).await, (Ok(()), Ok(()))));
    }

    async fn bad_arguments_are_refused_by_name(server, client) {
        let listener = Listener::bind(&server, SERVER).unwrap();
        assert_eq!(Listener::bind(&server, "0.0.0.0:7471").unwrap_err().kind(), ErrorKind::AddrInUse);
        assert_eq!(Listener::bind(&client, SERVER).unwrap_err().kind(), ErrorKind::AddrNotAvailable);
        let error = Options::new().private_data(&[0; 57]).connect(&client, SERVER).await.unwrap_err();
        assert_eq!(error.to_string(), "private data of 57 bytes is longer than the 56 that fit");
        assert!(matches!(Connection::connect(&client, "127.0.1.9:1").await, Err(Error::Unreachable)));
        let too_deep = Options::new().depth(u32::MAX).connect(&client, SERVER).await;
        assert_eq!(too_deep.unwrap_err().kind(), ErrorKind::InvalidInput);
        drop(listener);
        Listener::bind(&server, SERVER).unwrap();
    }

    async fn masks_and_compare_data_choose_the_listener(server, client) {
        let family = |data: &[u8]| Service::new(ServiceId(0x1200)).mask(!0xff).compare(data, &[0xff]);
        let [first, second] = [b"a", b"b"].map(|data| Listener::bind_service(&server, family(data)).unwrap());
        let overlapping = Listener::bind_service(&server, Service::new(ServiceId(0x1234)));
        assert_eq!(overlapping.unwrap_err().kind(), ErrorKind::AddrInUse);

        let path = client.path_to(server.ports()[0].addresses[0]).await.unwrap();
        let connect = async |id, data: &[u8]| Options::new().private_data(data).connect_service(&client, path, ServiceId(id)).await;
        for (listener, id, data) in [(&second, 0x1234, b"b!"), (&first, 0x12ff, b"a!")] {
            let refuse = async { assert_eq!(listener.request().await.unwrap().service_id(), ServiceId(id)) };
            assert_eq!(reason(join(refuse, connect(id, data)).await.1), RejectReason::CONSUMER_DEFINED);
        }
        assert_eq!(reason(connect(0x1234, b"c").await), RejectReason::INVALID_SERVICE_ID);
        assert_eq!(reason(connect(0x1334, b"a").await), RejectReason::INVALID_SERVICE_ID);
    }

    async fn an_assigned_service_id_can_be_connected_to(server, client) {
        let [one, other] = [(); 2].map(|()| Listener::bind_service(&server, Service::assigned()).unwrap());
        assert_ne!(one.service_id(), other.service_id());
        let path = client.path_between(client.ports()[0].gids[0], server.ports()[0].gids[0]).await.unwrap();
        let options = Options::new();
        let (passive, active) = join(other.accept(), options.connect_service(&client, path, other.service_id())).await;
        assert_eq!(passive.unwrap().path().unwrap().destination(), active.unwrap().path().unwrap().source());
    }

    async fn two_peers_that_both_connect_get_one_connection(server, client) {
        let meet = async |node: &Node, other: &Node, name: &[u8]| {
            let path = node.path_to(other.ports()[0].addresses[0]).await.unwrap();
            let options = Options::new().private_data(name).handshake(Duration::from_millis(100), 15);
            options.rendezvous(node, path, ServiceId(0x77)).await.unwrap()
        };
        let (one, other) = join(meet(&server, &client, b"S"), meet(&client, &server, b"C")).await;
        assert_eq!((one.private_data()[0], other.private_data()[0]), (b'C', b'S'));
        one.send(b"forth").await.unwrap();
        other.send(b"back").await.unwrap();
        assert_eq!((next(&other).await, next(&one).await), (b"forth".to_vec(), b"back".to_vec()));
    }

    async fn a_crash_fails_the_node_and_tells_nobody(server, client) {
        let (passive, active) = pair(&server, &client, &Options::new().ack_timeout(Duration::from_millis(1))).await;
        client.fault("crash server").unwrap();
        assert!(matches!(passive.recv().await, Err(Error::DeviceFailed)));
        let error = active.send(b"hello?").await.unwrap_err();
        assert!(matches!(error, Error::Transfer(softib::TransferError::RetryExceeded)), "{error:?}");
    }
}

#[test]
fn only_an_mra_lets_an_answer_be_slow() {
    for is_acknowledged in [true, false] {
        let (mut simulation, server, client) = two_nodes();
        let listener = Listener::bind(&server, SERVER).unwrap();
        let passive = simulation.spawn(async move {
            let request = listener.request().await?;
            if is_acknowledged {
                request.acknowledge(Duration::from_secs(600), &[])?;
            }
            server.sleep(Duration::from_secs(300)).await?;
            request.accept(&Options::new()).await
        });
        match simulation.run(join(passive, Connection::connect(&client, SERVER))) {
            (Ok(_), Ok(_)) => assert!(is_acknowledged),
            (Err(_), Err(Error::TimedOut)) => assert!(!is_acknowledged),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn first_data_stands_for_a_lost_rtu() {
    let (mut simulation, server, client) = two_nodes();
    simulation.fault("drop cm.rtu").unwrap();
    let listener = Listener::bind(&server, SERVER).unwrap();
    simulation.spawn(async move {
        let connection = Connection::connect(&client, SERVER).await?;
        connection.send(b"early").await?;
        connection.closed().await
    });
    assert_eq!(simulation.run(async { next(&listener.accept().await.unwrap()).await }), b"early");
    assert!(simulation.now() < Duration::from_millis(1));
}

#[test]
fn a_partition_times_connections_out_until_it_is_healed() {
    let mut simulation = Builder::new()
        .nodes(["server", "client"])
        .fault("partition server client")
        .simulate()
        .unwrap();
    let (server, client) = (simulation.node("server").unwrap(), simulation.node("client").unwrap());
    let _listener = Listener::bind(&server, SERVER)
        .map(|listener| simulation.spawn(async move { listener.accept().await }));
    assert!(matches!(simulation.run(Connection::connect(&client, SERVER)), Err(Error::TimedOut)));
    assert_eq!(
        simulation.take_events().iter().filter(|event| event.kind == "fault_drop").count(),
        16
    );
    simulation.fault("heal").unwrap();
    simulation.run(Connection::connect(&client, SERVER)).unwrap();
}

#[test]
fn a_listener_passes_over_requests_that_were_given_up() {
    let (mut simulation, server, client) = two_nodes();
    let listener = Listener::bind(&server, SERVER).unwrap();
    let patient = Options::new().private_data(b"patient");
    simulation.run(async {
        let impatient = Box::pin(Connection::connect(&client, SERVER));
        drop(select(impatient, Box::pin(client.sleep(Duration::from_millis(1)))).await);
        client.sleep(Duration::from_millis(1)).await.unwrap();
        let next = async { listener.request().await.unwrap().private_data().to_vec() };
        assert!(join(next, patient.connect(&client, SERVER)).await.0.starts_with(b"patient"));
    });
}

#[test]
fn a_requester_that_falls_silent_holds_up_no_other() {
    let (mut simulation, server, client) = two_nodes();
    let listener = Listener::bind_service(&server, Service::assigned()).unwrap();
    let service = listener.service_id();
    let accepted = simulation.spawn(async move { listener.accept().await });
    simulation.run(async {
        let path = client.path_to(server.ports()[0].addresses[0]).await.unwrap();
        let _unanswered = Options::new().request_service(&client, path, service).await.unwrap();
        let active = Options::new().connect_service(&client, path, service).await.unwrap();
        active.send(b"second").await.unwrap();
        assert_eq!(next(&accepted.await.unwrap()).await, b"second");
    });
    assert!(simulation.now() < Duration::from_millis(1));
}

#[test]
fn a_crowd_is_accepted_with_its_addresses_and_private_data() {
    let (mut simulation, server, client) = two_nodes();
    let listener = Listener::bind(&server, SERVER).unwrap();
    let options =
        Vec::from_iter((0..200).map(|index| Options::new().depth(1).private_data(&[index])));
    let connect = try_join_all(options.iter().map(|options| options.connect(&client, SERVER)));
    let accept = try_join_all(options.iter().map(|_| listener.accept()));
    let (passive, active) = simulation.run(try_join(accept, connect)).unwrap();
    for passive in passive {
        let index = usize::from(passive.private_data()[0]);
        assert_eq!(passive.peer_addr(), active[index].local_addr());
    }
}
