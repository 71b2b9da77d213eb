use super::*;

/// Takes the next notification, and checks that its prefetch says what the fabric does.
#[track_caller]
fn prefetched(rig: &mut Rig, channel: Channel, states: &[QpState]) -> Handle {
    let Some(EventRecord { notification, prefetch: Some(prefetch), .. }) = rig.read(channel) else {
        panic!("no prefetch")
    };
    let id = notification.id;
    let attributes = states.iter().map(|&state| Request::QpAttributes(id, state));
    for request in attributes.chain([Request::Query(id)]) {
        assert_eq!(prefetch.answer(&request), Some(rig.tell(channel, request)));
    }
    let has_address_only = notification.kind == EventType::AddressResolved;
    assert_eq!(prefetch.promise == Some(Promise::ResolveRoute), has_address_only);
    id
}

const ALL: &[QpState] = &[QpState::Init, QpState::Rtr, QpState::Rts];

#[test]
fn prefetches_answer_all_that_a_handshake_asks_and_it_voids_none() {
    let (mut rig, server, client) = Rig::pair(LinkLayer::Roce);
    rig.listen(server, TCP, at(SERVER), 0);
    let id = rig.create(client, TCP);
    rig.tell(client, resolve_address(id, None, at(SERVER)));
    prefetched(&mut rig, client, &[QpState::Init]);
    rig.tell(client, Request::ResolveRoute(id));
    prefetched(&mut rig, client, &[QpState::Init]);
    rig.tell(client, Request::Connect(id, with_qpn(1)));
    let passive = prefetched(&mut rig, server, ALL);
    rig.tell(server, Request::Accept { id: passive, uid: 2, parameters: Some(with_qpn(2)) });
    prefetched(&mut rig, client, ALL);
    rig.tell(client, Request::Accept { id, uid: 0, parameters: None });
    rig.expect(server, EventType::Established);
    assert_eq!(rig.outdated, 0);
}

#[test]
fn a_prefetch_is_voided_by_the_peer_or_by_a_command_that_overtakes_it() {
    let (mut rig, server, client) = Rig::pair(LinkLayer::InfiniBand);
    rig.listen(server, TCP, at(SERVER), 0);
    let active = rig.connect(client, TCP, SERVER, 1);
    prefetched(&mut rig, server, ALL);
    rig.tell(client, Request::Destroy(active));
    assert_eq!(rig.outdated, 1);

    let id = rig.create(client, TCP);
    rig.tell(client, resolve_address(id, None, at(SERVER)));
    rig.tell(client, Request::ResolveRoute(id));
    assert_eq!(rig.outdated, 2);
}
