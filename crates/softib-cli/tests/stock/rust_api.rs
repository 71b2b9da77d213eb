//! The examples of the `softib` crate, alone and against stock programs.

use std::path::Path;

use crate::harness::{Shell, not_run};

/// `cargo test --workspace` builds the examples.
fn install(shell: &Shell, name: &str) -> bool {
    let example = Path::new(env!("CARGO_BIN_EXE_softib")).with_file_name("examples").join(name);
    if example.exists() {
        shell.install(&example, &format!("example-{name}"));
    } else {
        not_run("the examples are not built; `cargo build --examples` builds them");
    }
    example.exists()
}

on_both_links! {
    the_rping_client_talks_to_stock_rping(shell) {
        if install(shell, "rping_client") {
            let pair = shell.pair("rping -s -v -C 5 -p $PORT", "example-rping_client 127.0.0.1:$PORT 5");
            pair.server.assert_contains("server ping data: rdma-ping-4: from Rust");
            pair.client.assert_contains("ping data: rdma-ping-4: from Rust");
        }
    }

    the_echo_server_serves_another_process_and_a_stock_client(shell) {
        if install(shell, "echo") {
            let server = "example-echo serve 0.0.0.0:$PORT";
            shell.pair(server, "example-echo ask 127.0.0.1:$PORT").client.assert_contains("three came back");
            shell.pair(server, "rdma_client -s 127.0.0.1 -p $PORT").client.assert_contains("end 0");
        }
    }
}

#[test]
fn the_examples_that_bring_their_own_fabric_run() {
    let shell = Shell::plain();
    if install(&shell, "echo") && install(&shell, "failover") {
        assert_eq!(shell.run("example-echo").stdout.matches("three came back").count(), 2);
        shell
            .run("example-failover")
            .assert_contains("with 1 migration")
            .assert_contains("every byte arrived");
        assert_eq!(shell.run("find $TMPDIR -mindepth 2").stdout, "");
    }
}
