use softib::wire::adapter::{
    EhcaGrhLayout, EhcaUdAv, MadIfcLayout, MadIfcMailbox, MadIfcModifiers,
};
use softib::wire::cm::SidrStatus;
use softib::wire::mad::smp::{self, PortInfo};
use softib::wire::mad::{self, Class, Header, Layout, Method};
use softib::{Builder, DatagramSocket, Error, Peer, Service, Simulation};

use crate::{SERVER, on_every_fabric, pattern};

on_every_fabric! {
    async fn a_socket_is_found_by_sidr_and_answers_its_sender(server, client) {
        let asker = DatagramSocket::new(&client, 1).unwrap();
        assert!(matches!(asker.lookup(SERVER).await, Err(Error::LookupRefused { status: SidrStatus::UNSUPPORTED, .. })));
        let answerer = DatagramSocket::bind(&server, SERVER).unwrap();
        let peer = asker.lookup(SERVER).await.unwrap();
        assert_eq!(peer.qpn(), answerer.qpn());

        let question = pattern(client.ports()[0].mtu.bytes() as usize, 0);
        assert!(matches!(asker.send_to(&[&question[..], b"!"].concat(), &peer).await, Err(Error::TooLong { .. })));
        asker.send_to(&question, &peer).await.unwrap();
        let (message, sender) = answerer.recv_from().await.unwrap();
        assert!(message.data == question);
        answerer.send_to(b"answer", &sender).await.unwrap();
        assert_eq!(asker.recv_from().await.unwrap().0.data, b"answer");
    }

    async fn an_address_survives_as_an_ehca_vector(server, client) {
        let (sender, receiver) = (DatagramSocket::new(&client, 1).unwrap(), DatagramSocket::bind_service(&server, 1, Service::assigned()).unwrap());
        let path = client.path_to(server.ports()[0].addresses[0]).await.unwrap();
        let (peer, _) = sender.lookup_service(path, receiver.service_id().unwrap(), &[]).await.unwrap();
        for layout in [EhcaGrhLayout::Driver, EhcaGrhLayout::Standard] {
            let vector = EhcaUdAv::parse(&peer.to_ehca(&client, layout).unwrap().to_bytes()).unwrap();
            let peer = Peer::from_ehca(&client, 1, &vector, layout, receiver.qpn(), receiver.qkey()).unwrap();
            sender.send_to(b"by vector", &peer).await.unwrap();
            assert_eq!(receiver.recv_from().await.unwrap().0.data, b"by vector");
        }
    }
}

#[test]
fn a_datagram_goes_where_a_driver_s_ehca_vector_says() {
    let mut simulation = Simulation::new(["server", "client"]).unwrap();
    let (server, client) = (simulation.node("server").unwrap(), simulation.node("client").unwrap());
    let (sender, receiver) =
        (DatagramSocket::new(&client, 1).unwrap(), DatagramSocket::new(&server, 1).unwrap());
    // Service level 3, and 10 Gb/s of a link of 100.
    let mut bytes = [0; 64];
    (bytes[0], bytes[9], bytes[11]) = (3, 9, 5);
    bytes[2..4].copy_from_slice(&server.ports()[0].lid.0.to_be_bytes());
    let (vector, layout) = (EhcaUdAv::parse(&bytes).unwrap(), EhcaGrhLayout::Driver);
    let peer =
        Peer::from_ehca(&client, 1, &vector, layout, receiver.qpn(), receiver.qkey()).unwrap();
    assert_eq!(peer.to_ehca(&client, layout).unwrap().to_bytes()[..24], bytes[..24]);

    simulation.run(sender.send_to(b"hello", &peer)).unwrap();
    let (message, back) = simulation.run(receiver.recv_from()).unwrap();
    let back = back.to_ehca(&server, layout).unwrap();
    assert_eq!(
        (&message.data[..], back.service_level, back.dlid),
        (&b"hello"[..], 3, client.ports()[0].lid)
    );
}

#[test]
fn mad_ifc_reads_port_info_and_honours_the_m_key_modifier() {
    let topology = "version = 1\n[subnet]\nm_key = 9\nm_key_protection = 2\n[[node]]\nname = \"a\"";
    let node = Builder::new().topology(topology).simulate().unwrap().node("a").unwrap();
    let mut request = [0; mad::LEN];
    Header::new(Class::SUBNET, smp::CLASS_VERSION, Method::GET, 0x0015).emit(&mut request).unwrap();
    for layout in [MadIfcLayout::Mthca, MadIfcLayout::Ipxe] {
        let mailbox = MadIfcMailbox { mad: request, source: Default::default() }.to_bytes(layout);
        let run = |opcode_modifier, port| {
            node.mad_ifc(layout, MadIfcModifiers::from_raw(layout, opcode_modifier, port), &mailbox)
        };
        let info = PortInfo::parse(&run(3, 1).unwrap(), smp::DATA_OFFSET).unwrap();
        assert_eq!((info.lid, info.m_key), (node.ports()[0].lid, 9));
        assert_eq!(run(0, 1).unwrap_err().kind(), std::io::ErrorKind::PermissionDenied);
        assert_eq!(run(3, 2).unwrap_err().to_string(), "the device has no port 2");
    }
}

#[test]
fn a_path_as_fast_as_its_link_needs_no_ehca_delay_at_any_rate() {
    for rate in ["1xSDR", "4xQDR", "4xFDR", "12xFDR", "2xHDR", "4xNDR"] {
        let topology =
            format!("version = 1\nrate = '{rate}'\nnode = [{{ name = 'a' }}, {{ name = 'b' }}]");
        let mut simulation = Builder::new().topology(topology).simulate().unwrap();
        let (a, b) = (simulation.node("a").unwrap(), simulation.node("b").unwrap());
        let socket = DatagramSocket::new(&b, 1).unwrap();
        let path = simulation.run(a.path_to(b.ports()[0].addresses[0])).unwrap();
        let peer = Peer::new(&a, path, socket.qpn(), socket.qkey()).unwrap();
        assert_eq!(
            peer.to_ehca(&a, EhcaGrhLayout::Driver).unwrap().inter_packet_delay,
            0,
            "{rate}"
        );
    }
}
