use std::io::ErrorKind;

use futures_util::future::{join, try_join_all};
use softib::{Access, Error, Options, RemoteMemory, TransferError};

use crate::{next, on_every_fabric, pair, pattern};

on_every_fabric! {
    async fn messages_of_every_size_arrive_in_order_past_a_full_queue(server, client) {
        let (passive, active) = pair(&server, &client, &Options::new().depth(2)).await;
        let messages = [0, 1, 255, 256, 257, 4095, 4096, 4097, 65_535, 65_536].map(|length| pattern(length, length));
        let receive = async {
            for message in &messages {
                assert!(next(&passive).await == *message);
            }
        };
        join(try_join_all(messages.iter().map(|message| active.send(message))), receive).await.0.unwrap();
    }

    async fn writes_and_reads_touch_only_their_range(server, client) {
        let (_passive, active) = pair(&server, &client, &Options::new()).await;
        let (target, data) = (server.register(300_002, Access::ALL).unwrap(), pattern(300_000, 1));
        let remote = RemoteMemory::from_bytes(&target.remote().to_bytes()).unwrap();
        active.write(&data, remote.offset(1)).await.unwrap();
        assert!(active.read(remote, 300_002).await.unwrap() == [&[0], &data[..], &[0]].concat());

        let local = client.register(10, Access::NONE).unwrap();
        active.read_into(remote.offset(1), &local, 3..7).await.unwrap();
        active.write_from(&local, 2..8, remote).await.unwrap();
        let mut found = [0xff; 7];
        target.read(0, &mut found).unwrap();
        assert_eq!(found, [0, data[0], data[1], data[2], data[3], 0, data[5]]);
    }

    async fn immediates_arrive_with_sends_and_writes(server, client) {
        let (passive, active) = pair(&server, &client, &Options::new()).await;
        let target = server.register(4, Access::WRITE).unwrap();
        active.send_with_immediate(b"text", 0x0102_0304).await.unwrap();
        active.write_with_immediate(b"data", target.remote(), 5).await.unwrap();
        for (data, immediate) in [(&b"text"[..], 0x0102_0304), (b"", 5)] {
            let message = passive.recv().await.unwrap().unwrap();
            assert_eq!((&message.data[..], message.immediate), (data, Some(immediate)));
        }
    }

    async fn atomics_return_the_value_before(server, client) {
        let (_passive, active) = pair(&server, &client, &Options::new()).await;
        let word = server.register(8, Access::ATOMIC).unwrap();
        let found = try_join_all((0..100).map(|_| active.fetch_add(word.remote(), 2))).await.unwrap();
        assert_eq!(found, Vec::from_iter((0..200).step_by(2)));
        assert_eq!(active.compare_swap(word.remote(), 1, 7).await.unwrap(), 200);
        assert_eq!(active.compare_swap(word.remote(), 200, 9).await.unwrap(), 200);
        let mut bytes = [0; 8];
        word.read(0, &mut bytes).unwrap();
        assert_eq!(u64::from_ne_bytes(bytes), 9);
    }

    async fn a_wrong_right_bound_or_key_fails_the_connection(server, client) {
        let (readable, writable) = (server.register(8, Access::READ).unwrap(), server.register(8, Access::WRITE).unwrap());
        let stale = server.register(8, Access::WRITE).unwrap().remote();
        for to in [readable.remote(), writable.remote().offset(1), stale] {
            let (_passive, active) = pair(&server, &client, &Options::new()).await;
            assert!(matches!(active.write(&[1; 8], to).await, Err(Error::Transfer(TransferError::RemoteAccess))));
            assert!(matches!(active.send(b"more").await, Err(Error::Transfer(TransferError::RemoteAccess))));
        }
    }

    async fn an_overlong_message_fails_both_ends(server, client) {
        let (passive, active) = pair(&server, &client, &Options::new().max_message(10)).await;
        assert!(matches!(active.send(&[0; 11]).await, Err(Error::Transfer(TransferError::InvalidRequest))));
        assert!(matches!(passive.recv().await, Err(Error::Transfer(TransferError::Length))));
    }

    async fn a_bad_local_range_is_refused_and_changes_nothing(server, client) {
        let (passive, active) = pair(&server, &client, &Options::new()).await;
        let (own, foreign) = (client.register(8, Access::ALL).unwrap(), server.register(8, Access::ALL).unwrap());
        let errors = [
            own.write(1, &[0; 8]),
            own.read(usize::MAX, &mut [0; 2]),
            active.write_from(&own, 0..9, foreign.remote()).await,
            active.read_into(foreign.remote(), &foreign, 0..8).await,
            active.read(foreign.remote(), usize::MAX).await.map(drop),
        ];
        assert_eq!(errors.map(|error| error.unwrap_err().kind()), [ErrorKind::InvalidInput; 5]);
        assert_eq!(client.register(1 << 60, Access::ALL).unwrap_err().kind(), ErrorKind::OutOfMemory);
        active.send(b"alive").await.unwrap();
        assert_eq!(next(&passive).await, b"alive");
    }

    async fn an_unreliable_connection_loses_what_is_dropped(server, client) {
        let (passive, active) = pair(&server, &client, &Options::new().transport(softib::Transport::Uc)).await;
        client.fault("drop uc nth=1").unwrap();
        active.send(b"lost").await.unwrap();
        active.send(b"kept").await.unwrap();
        assert_eq!(next(&passive).await, b"kept");
    }
}
