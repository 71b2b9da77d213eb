//! The transfer libraries of inference servers, between two nodes.

use super::received_bytes;
use crate::harness::{Shell, cached, read};

/// What the programs move at a time.
const SIZE: u64 = 16 << 20;
const LINKS: [&str; 2] = ["infiniband", "roce"];

fn copy_program(shell: &Shell, name: &str) {
    shell.write(name, read(&format!("crates/softib-cli/tests/stock/python/{name}")));
}

/// Each node has two NICs, and `rule` takes the second of one away in the middle of a write.
fn mooncake_fails_over(rule: &str) {
    let Some(python) = cached("mooncake/bin/python") else { return };
    for link in LINKS {
        let shell = Shell::plain().within(300);
        let nodes =
            ["a", "b"].map(|name| format!("[[node]]\nname = '{name}'\ndevice = [{{}}, {{}}]\n"));
        shell.write("two.toml", format!("version = 1\nlink_layer = '{link}'\n{}", nodes.concat()));
        copy_program(&shell, "mooncake_failover.py");
        let shell = shell.start_fabric("--topology two.toml");

        let output = shell.run(&format!("{} mooncake_failover.py '{rule}'", python.display()));

        assert_eq!(output.stdout, "healthy: intact\nfailing: intact\nfailed: intact\n");
        let status = shell.status();
        let lost = status["failures"]["packet_dropped"].as_u64();
        assert!(lost > Some(0), "{link}: nothing was under way when the port failed: {status}");
        let received = received_bytes(&shell);
        assert!(received[1].iter().all(|&bytes| bytes > SIZE / 8), "{link}: {received:?}");
        let has_all = |ports: &Vec<u64>| ports.iter().sum::<u64>() > 3 * SIZE;
        assert!(received.iter().all(has_all), "{link}: {received:?}");
    }
}

#[test]
#[ignore = "needs a download: scripts/test projects"]
fn mooncake_survives_the_loss_of_its_own_nic() {
    mooncake_fails_over("down a/softib1 after=500");
}

#[test]
#[ignore = "needs a download: scripts/test projects"]
fn mooncake_survives_the_loss_of_its_peers_nic() {
    mooncake_fails_over("down b/softib1 after=500");
}

#[test]
#[ignore = "needs a download: scripts/test projects"]
fn nixl_writes_and_reads() {
    let Some(python) = cached("nixl/bin/python") else { return };
    for link in LINKS {
        let shell = Shell::on_fabric(&format!("--nodes a,b --link {link}")).within(300);
        copy_program(&shell, "nixl_transfer.py");
        shell
            .run(&format!("{} nixl_transfer.py", python.display()))
            .assert_contains("both ways: intact");
        let received = received_bytes(&shell);
        assert!(received.iter().all(|ports| ports[0] > SIZE), "{link}: {received:?}");
    }
}
