use super::*;

impl Rig {
    fn post(&mut self, channel: Channel, request: Request) -> Result<Reply, Errno> {
        let request = fabric::Request::PromisedRdmaCm(channel.file, request);
        let answer = self.fabric.handle_request(self.now, channel.client, request);
        self.drain();
        let fabric::Reply::RdmaCm(reply) = answer? else { panic!("not rdma_cm's reply") };
        Ok(reply)
    }

    #[track_caller]
    fn promise(&mut self, channel: Channel, kind: EventType) -> (Handle, Promise) {
        let EventRecord { notification, prefetch, .. } = self.read(channel).unwrap();
        assert_eq!(notification.kind, kind);
        (notification.id, prefetch.unwrap().promise.unwrap())
    }

    /// Checks that the fabric replies as it promised.
    #[track_caller]
    fn keep(&mut self, channel: Channel, promise: Promise, request: Request) {
        let promised = promise.reply(&request).unwrap();
        assert_eq!(self.post(channel, request), Ok(promised));
    }

    fn reserve(&mut self, channel: Channel, count: u8) -> Reservation {
        let Reply::Reserved(reservation) = self.tell(channel, Request::Reserve(count)) else {
            panic!()
        };
        reservation
    }
}

fn with_data(qpn: u32, length: usize) -> Parameters {
    Parameters { private_data: vec![0; length], ..with_qpn(qpn) }
}

#[test]
fn a_connection_is_made_and_ended_on_promises_alone() {
    let (mut rig, server, client) = Rig::pair(LinkLayer::Roce);
    rig.listen(server, TCP, at(SERVER), 0);
    let id = rig.reserve(client, 1).handles[0];
    rig.post(client, Request::CreateReserved { id, uid: 1, space: TCP, kind: None }).unwrap();
    rig.post(client, resolve_address(id, None, at(SERVER))).unwrap();
    let (_, promise) = rig.promise(client, EventType::AddressResolved);
    rig.keep(client, promise, Request::ResolveRoute(id));

    let (_, promise) = rig.promise(client, EventType::RouteResolved);
    assert_eq!(promise.reply(&Request::Connect(id, with_data(1, 57))), None);
    rig.keep(client, promise, Request::Connect(id, with_data(1, 56)));
    let (passive, promise) = rig.promise(server, EventType::ConnectRequest);
    let accept =
        |length| Request::Accept { id: passive, uid: 2, parameters: Some(with_data(2, length)) };
    assert_eq!(promise.reply(&accept(197)), None);
    rig.keep(server, promise, accept(196));
    let (_, promise) = rig.promise(client, EventType::ConnectResponse);
    rig.keep(client, promise, Request::Accept { id, uid: 0, parameters: None });

    // The server has yet to read its first event.
    rig.keep(client, Promise::Disconnect, Request::Disconnect(id));
    rig.expect(server, EventType::Established);
    for (channel, id) in [(server, passive), (client, id)] {
        let (_, promise) = rig.promise(channel, EventType::Disconnected);
        rig.keep(channel, promise, Request::Disconnect(id));
        rig.keep(channel, promise, Request::Destroy(id));
    }
    assert_eq!((rig.outdated, rig.complaints), (0, vec![]));
}

#[test]
fn an_accept_that_crosses_a_reject_is_followed_by_that_reject() {
    let (mut rig, server, client) = Rig::pair(LinkLayer::InfiniBand);
    rig.listen(server, TCP, at(SERVER), 0);
    let active = rig.connect(client, TCP, SERVER, 1);
    let (id, _) = rig.promise(server, EventType::ConnectRequest);
    rig.tell(client, Request::Destroy(active));
    let accept = Request::Accept { id, uid: 7, parameters: Some(with_qpn(2)) };
    assert_eq!(rig.post(server, accept), Err(Errno::EINVAL));
    assert_eq!(rig.expect(server, EventType::Rejected).uid, 7);
}

#[test]
fn a_promised_resolution_that_fails_becomes_an_event() {
    let (mut rig, _, client) = Rig::pair(LinkLayer::Roce);
    let id = rig.create(client, TCP);
    let foreign = resolve_address(id, Some(at("192.0.2.1:0")), at(SERVER));
    assert_eq!(rig.post(client, foreign), Err(Errno::EADDRNOTAVAIL));
    assert_eq!(rig.expect(client, EventType::AddressError).status, -Errno::EADDRNOTAVAIL.0);
    rig.assert_said("no port of this node has");
}

#[test]
fn reserved_handles_are_one_files_until_it_closes() {
    let (mut rig, first, _) = Rig::pair(LinkLayer::Roce);
    let second = rig.open(0);
    let reserved = rig.reserve(first, 2);
    assert_eq!(reserved.handles, [Handle(1), Handle(0)]);
    assert_eq!(rig.reserve(first, 2), reserved);
    assert_eq!(rig.create(second, TCP), Handle(2));
    let steal = Request::CreateReserved { id: Handle(0), uid: 1, space: TCP, kind: None };
    assert_eq!(rig.ask(second, steal), Err(Errno::EINVAL));
    rig.fabric.close_file(rig.now, first.file);
    assert_eq!(rig.create(second, TCP), Handle(0));
}

#[test]
fn ports_are_no_longer_promised_well_before_they_run_out() {
    let (mut rig, first, _) = Rig::pair(LinkLayer::Roce);
    assert!(rig.reserve(first, 1).has_ports);
    for _ in 0..60 {
        let other = rig.open(0);
        rig.reserve(other, u8::MAX);
    }
    assert!(rig.outdated > 0 && !rig.reserve(first, 1).has_ports);
}
