//! A port's counters of transport errors and congestion, under the names that ConnectX adapters give them.

use softib_subnet::subnet::Counters;
use softib_transport::{Cause, Discard, Event, Loss, Status, Violation};

/// A value for each of [`COUNTERS`].
pub type HwCounters = [u64; COUNTERS.len()];

pub struct HwCounter {
    pub name: &'static str,
    pub counts: fn(&Event) -> bool,
    /// What the fabric has counted, and not the adapters.
    in_fabric: fn(&Counters) -> u64,
}

const fn counter(name: &'static str, counts: fn(&Event) -> bool) -> HwCounter {
    HwCounter { name, counts, in_fabric: |_| 0 }
}

const fn fabric_counter(name: &'static str, in_fabric: fn(&Counters) -> u64) -> HwCounter {
    HwCounter { name, counts: |_| false, in_fabric }
}

/// A port's totals, from what its adapters and the fabric have counted.
pub fn totals(adapters: HwCounters, fabric: &Counters) -> HwCounters {
    std::array::from_fn(|index| adapters[index] + (COUNTERS[index].in_fabric)(fabric))
}

fn failed_with(event: &Event, status: Status) -> bool {
    matches!(event, Event::Failed { cause, .. } if cause.status() == status)
}

pub const COUNTERS: [HwCounter; 18] = [
    counter("out_of_buffer", |event| {
        matches!(
            event,
            Event::Rejected { violation: Violation::NoReceive, .. }
                | Event::Dropped { discard: Discard::NoReceive, .. }
        )
    }),
    counter("out_of_sequence", |event| match event {
        Event::OutOfSequence { psn, expected, .. } => psn.since(*expected) > 0,
        _ => matches!(event, Event::MessageLost { .. }),
    }),
    counter(
        "duplicate_request",
        |event| matches!(event, Event::OutOfSequence { psn, expected, .. } if psn.since(*expected) <= 0),
    ),
    counter("rnr_nak_retry_err", |event| {
        matches!(
            event,
            Event::RnrWait { .. } | Event::Failed { cause: Cause::NeverReady { .. }, .. }
        )
    }),
    counter("packet_seq_err", |event| matches!(event, Event::Resent { loss: Loss::Request, .. })),
    counter("implied_nak_seq_err", |event| {
        matches!(event, Event::Resent { loss: Loss::Response, .. })
    }),
    counter("local_ack_timeout_err", |event| {
        matches!(event, Event::Resent { loss: Loss::Timeout, .. })
            || failed_with(event, Status::RetryExceeded)
    }),
    counter("roce_adp_retrans", |event| {
        matches!(event, Event::Resent { loss: Loss::Suspected, .. })
    }),
    counter("req_cqe_error", |event| matches!(event, Event::Failed { .. })),
    counter("req_remote_access_errors", |event| failed_with(event, Status::RemoteAccess)),
    counter("req_remote_invalid_request", |event| failed_with(event, Status::RemoteInvalidRequest)),
    counter("req_transport_retries_exceeded", |event| failed_with(event, Status::RetryExceeded)),
    counter("req_rnr_retries_exceeded", |event| failed_with(event, Status::RnrRetryExceeded)),
    counter("resp_local_length_error", |event| {
        matches!(event, Event::Rejected { violation: Violation::ReceiveTooSmall { .. }, .. })
    }),
    counter("resp_remote_access_errors", |event| {
        matches!(event, Event::Rejected { violation: Violation::Denied(_), .. })
    }),
    fabric_counter("np_ecn_marked_roce_packets", |port| port.ecn_marked),
    fabric_counter("np_cnp_sent", |port| port.cnps_sent),
    fabric_counter("rp_cnp_handled", |port| port.cnps_handled),
];
