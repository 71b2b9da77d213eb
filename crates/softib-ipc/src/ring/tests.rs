use super::*;

fn ring() -> (Producer, Consumer) {
    let (producer, file) = Producer::create().unwrap();
    (producer, Consumer::open(file).unwrap())
}

fn record(index: usize) -> (Vec<u8>, Vec<u8>) {
    let payload = [0, 1, 40, 57, 4096, MAX_PAYLOAD - 1, MAX_PAYLOAD][index % 7];
    (vec![index as u8; index % (HEAD_CAPACITY + 1)], vec![!index as u8; payload])
}

fn push(producer: &mut Producer, (head, payload): &(Vec<u8>, Vec<u8>)) {
    let Ok(()) = producer.push(head, payload.len(), copying(payload));
}

fn pop(consumer: &mut Consumer) -> Option<(Vec<u8>, Vec<u8>)> {
    consumer.pop(|head, payload| (head.to_vec(), payload.to_vec())).unwrap()
}

#[test]
fn records_of_every_size_arrive_intact_through_a_full_ring() {
    let (mut producer, mut consumer) = ring();
    let mut sent = 0;
    for received in 0..3000 {
        while producer.has_room() {
            push(&mut producer, &record(sent));
            sent += 1;
        }
        assert!(consumer.producer_wants_room());
        assert!(pop(&mut consumer) == Some(record(received)), "record {received}");
    }
}

#[test]
fn a_ring_full_of_data_still_takes_heads_and_loses_nothing() {
    for data in [record(0), record(6)] {
        let (mut producer, mut consumer) = ring();
        let mut sent = Vec::new();
        while producer.has_room_for_head() {
            sent.push(if producer.has_room() { data.clone() } else { (vec![9], Vec::new()) });
            push(&mut producer, sent.last().unwrap());
        }
        assert!(
            sent.iter().filter(|(head, _)| head == &[9]).count()
                >= <Producer>::RESERVED_RECORDS as usize
        );
        assert!(std::iter::from_fn(|| pop(&mut consumer)).eq(sent));
    }
}

#[test]
fn a_half_written_record_is_never_seen() {
    let (mut producer, mut consumer) = ring();
    assert_eq!(producer.push(&[1], 100, |_| Err("fault")), Err("fault"));
    assert_eq!(pop(&mut consumer), None);
    push(&mut producer, &record(4));
    assert_eq!(pop(&mut consumer), Some(record(4)));
}

#[test]
fn impossible_lengths_are_reported() {
    let (producer, mut consumer) = ring();
    producer.memory.word(RECORDS_AT).store(0xff_ffff << 40 | 1, Release);
    assert_eq!(consumer.pop(|_, _| ()), Err(Corrupt { head: 0, payload: 0xff_ffff }));
}

#[test]
fn a_ring_is_answered_only_once_its_consumer_says_so() {
    let (mut producer, mut consumer) = ring();
    push(&mut producer, &record(1));
    pop(&mut consumer);
    assert!(!producer.is_answered());
    consumer.publish_answered();
    assert!(producer.is_answered());
}

#[test]
fn records_stay_intact_while_the_window_changes_and_its_memory_is_given_back() {
    let (mut producer, file) = Producer::<SIZE>::create().unwrap();
    let mut consumer = Consumer::open(&file).unwrap();
    let resident = || 512 * rustix::fs::fstat(&file).unwrap().st_blocks as usize;
    let (mut in_flight, mut sent) = (std::collections::VecDeque::new(), 0);
    for limit in [SIZE, LEAST_RESIDENT, 50_000, SIZE - 1, 40_000, SIZE, LEAST_RESIDENT] {
        for round in 0..600 {
            producer.limit_resident(limit);
            while in_flight.len() <= round % 40 && producer.has_room() {
                let (head, mut payload) = record(sent);
                payload.truncate(producer.longest_payload());
                in_flight.push_back((head, payload));
                push(&mut producer, in_flight.back().unwrap());
                sent += 1;
            }
            assert!(
                !in_flight.is_empty() && producer.has_room_for_head(),
                "{limit}, round {round}"
            );
            let kept = if round % 3 == 0 { in_flight.len() / 2 } else { 0 };
            while in_flight.len() > kept {
                assert!(pop(&mut consumer) == in_flight.pop_front(), "{limit}, round {round}");
            }
            producer.trim();
        }
        assert_eq!(pop(&mut consumer), None);
        assert!(resident() <= limit + 4 * rustix::param::page_size(), "{} for {limit}", resident());
    }
}
