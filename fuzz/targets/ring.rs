//! A ring whose other end scribbles over the shared memory.
#![no_main]

use std::fs::File;
use std::os::unix::fs::FileExt;

use serde::Deserialize;
use softib_os::ring::{Consumer, HEAD_CAPACITY, MAX_PAYLOAD, Producer};

#[derive(Deserialize)]
enum Step {
    Push { head: u8, payload: u16 },
    Pop,
    Scribble { word: u16, bytes: [u8; 8] },
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut producer, memory) = Producer::create().unwrap();
    let mut consumer = Consumer::open(&memory).unwrap();
    let memory = File::from(memory);
    for step in softib_fuzz::steps(bytes) {
        match step {
            Step::Push { head, payload } if producer.has_room() => {
                let head = &[0; HEAD_CAPACITY][..usize::from(head).min(HEAD_CAPACITY)];
                let _ =
                    producer.push(head, usize::from(payload).min(MAX_PAYLOAD), |_| Ok::<_, ()>(()));
            }
            Step::Push { .. } => {}
            Step::Pop => _ = consumer.pop(|_, payload| payload.to_vec()),
            Step::Scribble { word, bytes } => _ = memory.write_at(&bytes, 8 * u64::from(word)),
        }
    }
});
