//! Every kind of event, so that a misspelt one can be refused.

pub(super) const KINDS: &[&str] = &[
    "address_unresolved",
    "bad_m_key",
    "cm_backlog_full",
    "cm_call_refused",
    "cm_dropped",
    "cm_established",
    "cm_lookup_refused",
    "cm_malformed",
    "cm_no_listener",
    "cm_path_refused",
    "cm_rejected",
    "cm_repeated",
    "cm_stale_connection",
    "cm_timed_out",
    "cm_unusable_path",
    "completions_overlooked",
    "cq_overrun",
    "deregistered_in_use",
    "endless_rnr",
    "fabric_ended",
    "fault_applied",
    "fault_corrupt",
    "fault_delay",
    "fault_drop",
    "fault_duplicate",
    "fault_kill",
    "fault_trace",
    "fault_unplug",
    "fault_verb",
    "first_request",
    "join_refused",
    "left_undestroyed",
    "link_changed",
    "link_queue_full",
    "machine_too_slow",
    "mad_refused",
    "mad_timed_out",
    "mad_transfer_aborted",
    "message_lost",
    "missing_fence",
    "new_send_site",
    "no_path",
    "no_qp_owner",
    "not_a_mad",
    "not_our_address",
    "out_of_sequence",
    "packet_dropped",
    "path_migrated",
    "path_refused",
    "port_bad_pkey",
    "port_bad_qkey",
    "port_down",
    "qp_mismatch",
    "rdma_cm_backlog_full",
    "rdma_cm_no_port",
    "rdma_cm_other_address",
    "rdma_cm_other_qkey",
    "rdma_cm_other_transport",
    "rdma_cm_refused",
    "receiver_not_ready",
    "receives_overlap",
    "request_rejected",
    "request_unanswered",
    "resent",
    "rnr_stall",
    "schedule_choice",
    "send_buffer_changed",
    "service_refused",
    "srq_failed",
    "stale_registration",
    "surplus_acknowledgements",
    "too_many_delayed",
    "udp_bad_icrc",
    "udp_malformed",
    "udp_not_sent",
    "umad_refused",
    "unacknowledged_events",
    "unknown_gid",
    "unordered_writes",
    "verb_refused",
    "work_failed",
    "works_by_luck",
];

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fs;
    use std::path::Path;

    use super::KINDS;

    /// Adds the strings in each `Event::kind` under `path`.
    fn collect(path: &Path, kinds: &mut BTreeSet<String>) {
        if let Ok(entries) = fs::read_dir(path) {
            for entry in entries {
                collect(&entry.unwrap().path(), kinds);
            }
            return;
        }
        let source = fs::read_to_string(path).unwrap_or_default();
        let Some((_, methods)) = source.split_once("impl Event {") else { return };
        let Some((_, rest)) = methods.split_once("fn kind(&self)") else { return };
        let body = rest.split_once("\n    }\n").unwrap().0;
        kinds.extend(body.split('"').skip(1).step_by(2).map(str::to_owned));
    }

    #[test]
    fn the_list_has_the_kinds_of_every_crate() {
        let mut kinds = BTreeSet::new();
        for name in ["cm", "fabric", "subnet", "transport"] {
            collect(
                &Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../softib-{name}/src")),
                &mut kinds,
            );
        }
        kinds.retain(|kind| kind.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_'));
        assert_eq!(KINDS, Vec::from_iter(kinds));
    }
}
