//! Mistakes that pass on a lenient device, and fail on an adapter under Linux.

use crate::failures::{assert_says, explain, explain_on, shell};
use crate::harness::has_root;

#[test]
fn a_packet_longer_than_a_link_of_its_path_is_lost() {
    let narrow_port = r#"
        switch = [{ name = "top", mtu = 1024 }]
        node = [{ name = "a", switch = "top" }]"#;
    let narrow_roce_port = r#"node = [{ name = "a", mtu = 1024, link_layer = "roce" }]"#;
    let narrow_link_between = r#"
        switch = [{ name = "near" }, { name = "far" }]
        node = [{ name = "a", device = [{ switch = "near" }, { switch = "far" }] }]
        link = [{ ends = ["near", "far"], mtu = 1024 }]"#;
    for (topology, device) in [(narrow_port, 0), (narrow_roce_port, 0), (narrow_link_between, 1)] {
        let output = explain_on(topology, &format!("failures exceed_the_path_mtu {device}"));
        assert_says(&output, &["1025", "1024", "RETRY_EXC_ERR"]);
    }
}

#[test]
fn a_privileged_qkey_needs_the_capability() {
    let output = explain("", "set_a_privileged_qkey");
    assert_eq!(output.stdout, "1 1\n");
    assert_says(&output, &["ibv_modify_qp", "EPERM", "CAP_NET_RAW"]);
    if has_root() {
        let output = shell().privileged().run("softib run -- failures set_a_privileged_qkey");
        assert_eq!(output.stdout, "0 0\n");
    }
}

#[test]
fn a_roce_destination_must_have_a_neighbor() {
    let topology = |routed| {
        format!(
            r#"network = [{{ name = "east", routed = {routed} }}, {{ name = "west", routed = {routed} }}]
            node = [
                {{ name = "a", network = "east", addresses = ["10.1.0.1/24", "fd00:1::1"] }},
                {{ name = "b", network = "east", addresses = ["10.1.0.2/24"] }},
                {{ name = "c", network = "west", addresses = ["10.2.0.1/24"] }},
            ]"#
        )
    };
    let (timed_out, unreachable) = (Some((110, "nobody has")), Some((101, "has no route")));
    for (routed, address, failure) in [
        (false, "10.1.0.1", None),
        (false, "10.1.0.2", None),
        (false, "10.1.0.3", timed_out),
        (false, "10.2.0.1", timed_out),
        (false, "fd00:1::3", timed_out),
        (false, "fd00:2::1", unreachable),
        (true, "10.1.0.3", timed_out),
        (true, "10.2.0.1", None),
        // The router answers for these, and the packets are lost later.
        (true, "10.2.0.9", None),
        (true, "fd00:2::9", None),
    ] {
        let output = explain_on(&topology(routed), &format!("failures find_a_neighbor {address}"));
        assert_eq!(output.stdout, format!("{}\n", failure.map_or(0, |it| it.0)), "{address}");
        if let Some((_, cause)) = failure {
            assert_says(&output, &["ibv_modify_qp", address, cause]);
        }
    }
}

#[test]
fn on_roce_the_route_sets_the_hop_limit() {
    assert_eq!(explain("--link roce", "choose_a_hop_limit").stderr, "");
}

#[test]
fn a_regions_flags_are_checked_before_its_memory() {
    assert_says(&explain("", "register_with_two_mistakes"), &["need IBV_ACCESS_LOCAL_WRITE too"]);
}

#[test]
fn only_infiniband_has_alternate_paths() {
    assert_eq!(explain("", "load_an_alternate_path").stderr, "");
    assert_says(&explain("--link roce", "load_an_alternate_path"), &["no alternate path on RoCE"]);
}

#[test]
fn a_datagram_does_not_find_a_receive_that_was_posted_after_it_came() {
    assert_says(&explain("", "post_receives_too_late"), &["no receive"]);
    let relayed = explain(crate::faults::RELAY_ALL, "post_receives_too_late after-polling");
    assert_says(&relayed, &["no receive"]);
}

#[test]
fn the_processes_of_a_device_share_its_limits() {
    // The parent's `open_device` takes one protection domain, and so does the child's.
    for (limit, value, kind, counts) in [
        ("max_pd", 7, "pd", "3 3\n"),
        ("max_dm_size", 320, "dm", "3 2\n"),
        ("max_mcast_grp", 5, "group", "3 2\n"),
        ("max_mcast_qp_attach", 5, "attach", "3 2\n"),
    ] {
        let output = explain(&format!("--limit {limit}={value}"), &format!("share_a_limit {kind}"));
        assert_eq!(output.stdout, counts, "{limit}");
        assert_says(&output, &["ENOMEM", limit]);
    }
}

#[test]
fn the_kernel_does_not_find_an_object_with_a_damaged_handle() {
    assert_says(&explain("", "damage_handles"), &["ibv_modify_qp", "ENOENT", "the handle field"]);
}

#[test]
fn timestamps_never_go_back() {
    for options in ["", "--time-scale 100"] {
        assert_eq!(explain(options, "read_timestamps").stderr, "");
    }
}

#[test]
fn a_rule_makes_a_shared_receive_queue_fail() {
    for rule in ["fail srq", "fail srq node=a at=1ms"] {
        let output = explain("--nodes a,b", &format!("lose_an_srq 'softib fault {rule}'"));
        assert_says(&output, &["SRQ_ERR"]);
    }
}
