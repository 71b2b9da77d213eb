//! Port counters for what crosses the network.

use super::{LoopbackHost, counter};

const MESSAGES: u64 = 20;
const SIZE: u64 = 10_000;

fn both_ends_count_the_same(options: &str) {
    let [server, client] = [(); 2].map(|()| LoopbackHost::new(options));
    let line = format!("ibv_uc_pingpong -g 1 -m 1024 -n {MESSAGES} -s {SIZE} -p $PORT");
    server.shell.pair_with(&client.shell, &line, &format!("{line} {}", server.address));

    // UC neither acknowledges nor resends, so the counts are exact.
    let packets = MESSAGES * SIZE.div_ceil(1024);
    for host in [server, client] {
        for way in ["sent", "received"] {
            assert_eq!(counter(&host.shell, &format!("{way}_packets")), packets, "{way}");
            assert_eq!(
                counter(&host.shell, &format!("{way}_bytes")),
                MESSAGES * SIZE + 24 * packets
            );
        }
    }
}

#[test]
fn packets_that_programs_send_and_take_themselves_are_counted() {
    both_ends_count_the_same("");
}

#[test]
fn packets_that_the_fabric_relays_are_counted() {
    both_ends_count_the_same("--capture traffic.pcapng");
}
