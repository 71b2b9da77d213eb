//! The Rust bindings' own tests and examples, as published.

use std::fs;

use super::received_bytes;
use crate::harness::{Shell, cached};

const TWO_NODES: &str = "--nodes a,b --link roce";

#[test]
#[ignore = "needs a download: scripts/test projects"]
fn the_tests_of_sideway_pass() {
    let Some(tests) = cached("sideway/tests") else { return };
    let shell = Shell::on_fabric("--link roce").within(300);
    let mut passed = 0;
    for program in fs::read_dir(tests).unwrap().map(|entry| entry.unwrap().path()) {
        // That one runs the compiler, and uses no device.
        if !program.ends_with("compiletest") {
            let output = shell.run(&program.display().to_string());
            passed += output.stdout.lines().filter(|line| line.ends_with("... ok")).count();
        }
    }
    assert_eq!(passed, 68);
    assert!(received_bytes(&shell)[0][0] > 0);
}

#[test]
#[ignore = "needs a download: scripts/test projects"]
fn the_examples_of_sideway_run() {
    let Some(examples) = cached("sideway/examples") else { return };
    let examples = examples.display();
    let shell = Shell::on_fabric(TWO_NODES);
    shell.run(&format!("{examples}/ibv_devinfo")).assert_contains("softib0");
    shell.run(&format!("{examples}/show_gids")).assert_contains("127.0.1.1");
    for name in ["rc_pingpong", "rc_pingpong_split"] {
        let line = format!("{examples}/{name} -d softib0 -g 1 -p $PORT");
        let pair = shell.pair(&line, &format!("ssh b {line} 127.0.1.1"));
        pair.client.assert_contains("1000 iters");
    }
    let received = received_bytes(&shell);
    assert!(received.iter().all(|ports| ports[0] > 2 * 1000 * 1024), "{received:?}");
    let cmtime = format!("{examples}/cmtime -p $PORT");
    shell.pair(
        &format!("{cmtime} -b 127.0.1.1"),
        &format!("ssh b {cmtime} -b 127.0.1.2 -s 127.0.1.1"),
    );
}

#[test]
#[ignore = "needs a download: scripts/test projects"]
fn the_example_of_ibverbs_runs() {
    let Some(example) = cached("ibverbs/examples/loopback") else { return };
    let output = Shell::on_fabric("--link roce").run(&example.display().to_string());
    output.assert_contains("sent\n").assert_contains("received\n");
}
