//! Schedules' tokens. No fuzzer guesses a checksum, so each input is also tried with the right one.

use softib_core::schedule::{BadToken, Kind, Schedule};

use crate::reach::mark;
use crate::seeds::Seeds;

const CHECKSUM: crc::Crc<u16> = crc::Crc::<u16>::new(&crc::CRC_16_IBM_SDLC);

pub fn run(bytes: &[u8]) {
    let body = String::from_utf8_lossy(bytes);
    for token in [format!("{body}:{:04x}", CHECKSUM.checksum(body.as_bytes())), body.to_string()] {
        match token.parse::<Schedule>() {
            Ok(schedule) => {
                mark(if schedule.listed().is_some() { "listed" } else { "drawn" });
                assert_eq!(schedule.to_string().parse(), Ok(schedule));
            }
            Err(error) => {
                mark(if error == BadToken::Damaged { "damaged" } else { "other release" });
                crate::assert_printable(&error.to_string());
            }
        }
    }
    if let Err(error) = body.parse::<Kind>() {
        crate::assert_printable(&error.to_string());
    }
}

pub fn seeds() -> Seeds {
    let token = Schedule::drawn(0).to_string();
    let release = token.split(':').next().unwrap();
    let rests = ["0:all", "18446744073709551615:all-1f", "1:none", "7:d5c6def3.0.ffffffff"];
    let bodies = rests.map(|rest| format!("{release}:{rest}")).into_iter();
    bodies.chain(["0.0.0:1:all".into(), "late-response".into()]).map(Vec::from).collect()
}
