use std::io::ErrorKind;
use std::time::Duration;

use futures_util::future::join;
use softib::wire::ServiceId;
use softib::wire::cm::{Kind, RejectReason, SidrStatus};
use softib::{DatagramSocket, Error, Listener, LookupListener, Node, Options, Path, Service};

use crate::{on_every_fabric, pair};

const SERVICE: ServiceId = ServiceId(0x77);
const PATIENCE: Duration = Duration::from_secs(60);

async fn path(from: &Node, to: &Node) -> Path {
    from.path_to(to.ports()[0].addresses[0]).await.unwrap()
}

on_every_fabric! {
    async fn a_handshake_taken_step_by_step_fills_every_message(server, client) {
        let listener = Listener::bind_service(&server, Service::new(SERVICE)).unwrap();
        let passive = async {
            let request = listener.request().await?;
            assert!(matches!(request.acknowledge(PATIENCE, &[0; 223]), Err(Error::TooLong { limit: 222, .. })));
            request.acknowledge(PATIENCE, &[2; 222])?;
            request.accept(&Options::new().private_data(&[3; 196])).await
        };
        let active = async {
            let options = Options::new().private_data(&[1; 92]);
            let reply = options.request_service(&client, path(&client, &server).await, SERVICE).await?;
            assert_eq!(reply.private_data(), [3; 196]);
            reply.acknowledge(PATIENCE, &[4; 222])?;
            reply.confirm(&[5; 224]).await
        };
        let (Ok(passive), Ok(active)) = join(passive, active).await else { panic!("no connection") };
        assert_eq!(passive.private_data(), [1; 92]);
        assert_eq!(active.private_data_in(Kind::MRA).unwrap(), [2; 222]);
        assert_eq!(passive.private_data_in(Kind::MRA).unwrap(), [4; 222]);
        assert_eq!(passive.private_data_in(Kind::RTU).unwrap(), [5; 224]);
        assert_eq!(active.private_data_in(Kind::RTU), None);
        active.send(b"ready").await.unwrap();
    }

    async fn a_reply_can_be_rejected_for_any_reason(server, client) {
        let listener = Listener::bind_service(&server, Service::new(SERVICE)).unwrap();
        let passive = async { listener.request().await?.accept(&Options::new()).await };
        let active = async {
            let reply = Options::new().request_service(&client, path(&client, &server).await, SERVICE).await?;
            reply.reject_with(RejectReason::INVALID_MTU, &[3], &[6; 148])
        };
        let (Err(Error::Rejected { reason, info, private_data, .. }), Ok(())) = join(passive, active).await else { panic!("not rejected") };
        assert_eq!((reason, info, private_data), (RejectReason::INVALID_MTU, vec![3], vec![6; 148]));
    }

    async fn an_established_connection_fills_its_four_messages(server, client) {
        let (passive, active) = pair(&server, &client, &Options::new()).await;
        let messages = [(Kind::LAP, 168, &active, &passive), (Kind::APR, 148, &passive, &active), (Kind::DREQ, 220, &active, &passive), (Kind::DREP, 224, &passive, &active)];
        for (kind, room, sender, _) in messages {
            assert!(matches!(sender.set_private_data_in(kind, &vec![0; room + 1]), Err(Error::TooLong { .. })));
            sender.set_private_data_in(kind, &vec![kind.0 as u8; room]).unwrap();
        }
        assert_eq!(active.set_private_data_in(Kind::RTU, b"late").unwrap_err().to_string(), "an established connection sends no RTU");
        active.load_alternate(path(&client, &server).await).await.unwrap();
        active.disconnect().await.unwrap();
        for (kind, room, _, receiver) in messages {
            assert_eq!(receiver.private_data_in(kind), Some(vec![kind.0 as u8; room]), "{kind}");
        }
    }

    async fn dropping_a_connection_sends_the_private_data_of_its_dreq(server, client) {
        let (passive, active) = pair(&server, &client, &Options::new()).await;
        active.set_private_data_in(Kind::DREQ, b"bye").unwrap();
        drop(active);
        passive.closed().await.unwrap();
        assert_eq!(passive.private_data_in(Kind::DREQ).unwrap()[..4], *b"bye\0");
    }

    async fn a_program_answers_or_refuses_each_lookup(server, client) {
        let listener = LookupListener::bind_service(&server, Service::new(SERVICE)).unwrap();
        let (asker, socket) = (DatagramSocket::new(&client, 1).unwrap(), DatagramSocket::new(&server, 1).unwrap());
        let path = path(&client, &server).await;
        let ask = || asker.lookup_service(path, SERVICE, &[7; 216]);

        let answer = async {
            let lookup = listener.request().await?;
            assert_eq!((lookup.service_id(), lookup.port(), lookup.private_data()), (SERVICE, 1, &[7; 216][..]));
            lookup.answer(&socket, &[8; 136])
        };
        let (peer, private_data) = join(answer, ask()).await.1.unwrap();
        assert_eq!((peer.qpn(), peer.qkey(), private_data), (socket.qpn(), socket.qkey(), vec![8; 136]));

        let refuse = async { listener.request().await?.refuse(SidrStatus::NO_QP, &[9; 136]) };
        let Err(Error::LookupRefused { status, private_data, .. }) = join(refuse, ask()).await.1 else { panic!("not refused") };
        assert_eq!((status, private_data), (SidrStatus::NO_QP, vec![9; 136]));

        let (mistake, outcome) = join(async { listener.request().await?.answer(&asker, &[]) }, ask()).await;
        assert_eq!(mistake.unwrap_err().kind(), ErrorKind::InvalidInput);
        assert!(matches!(outcome, Err(Error::LookupRefused { status: SidrStatus::REJECT, .. })));
    }
}
