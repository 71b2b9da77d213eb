//! Stock programs over slow links. The rates themselves are tested in the simulator, and measured by scripts/bench.

use crate::harness::Shell;

/// Runs a perftest program from b to a, and returns its MiB/s.
fn perftest(shell: &Shell, program: &str) -> f64 {
    let line = format!("{program} -F -N -p $PORT");
    let client = shell.pair(&line, &format!("softib run --node b -- {line} 127.0.1.1")).client;
    let figures = client.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let mut rates =
        figures.filter(|words| words.len() == 5).filter_map(|words| words[3].parse().ok());
    rates.next_back().expect("a line of figures")
}

#[test]
fn a_throttle_bounds_every_transport_and_shows_in_port_xmit_wait() {
    let shell = Shell::on_fabric("--nodes a,b --fault 'throttle a to=20Mb/s'");
    // The UC sender runs ahead by what fits in its ring and the link's queue.
    for (program, most) in [
        ("ib_write_bw -s 400000 -n 5", 2.6),
        ("ib_read_bw -s 100000 -n 5 -q 4", 2.6),
        ("ib_send_bw -b -s 50000 -n 5 -q 4", 5.2),
        ("ib_write_bw -c UC -s 100000 -n 30", 3.5),
    ] {
        let rate = perftest(&shell, program);
        assert!(rate > 0.0 && rate <= most, "{program}: {rate} MiB/s");
    }
    let wait = "softib run --node b -- perfquery | grep PortXmitWait";
    assert!(!shell.run(wait).stdout.ends_with(".0\n"));
    shell.run("softib fault heal; softib run --node b -- perfquery -R");
    perftest(&shell, "ib_write_bw -s 400000 -n 5");
    assert!(shell.run(wait).stdout.ends_with(".0\n"));
    let failures = shell.status()["failures"].to_string();
    assert!(!failures.contains("resent"), "{failures}");
}

#[test]
fn a_standing_queue_on_roce_shows_as_marks_and_cnps() {
    let mut shell = Shell::on_fabric(
        "--nodes a,b --link roce --capture run.pcapng --snap-length 128 --fault 'throttle a to=10Mb/s'",
    );
    perftest(&shell, "ib_write_bw -s 100000 -n 5");
    let status = shell.status();
    let in_sysfs = shell.run("cat /sys/class/infiniband/softib0/ports/1/hw_counters/np_cnp_sent");
    let counter = |node: usize, name: &str| {
        status["nodes"][node]["ports"][0]["counters"][name].as_u64().unwrap()
    };
    shell.stop_fabric();
    let count = |filter| {
        shell.run(&format!("tshark -r run.pcapng -Y '{filter}'")).stdout.lines().count() as u64
    };
    let cnps = count("infiniband.bth.opcode == 0x81");
    assert!(
        cnps > 0 && (counter(0, "cnps_sent"), counter(1, "cnps_handled")) == (cnps, cnps),
        "{status}"
    );
    assert_eq!(in_sysfs.stdout, format!("{cnps}\n"));
    assert_eq!(count("ip.dsfield.ecn == 3"), counter(0, "ecn_marked_packets"));
    shell.run("softib decode run.pcapng").assert_contains("CNP").assert_lacks("malformed");
}

#[test]
fn a_run_that_passes_says_that_the_machine_cannot_keep_up() {
    let line = "ib_write_bw -F -N -s 1000000 -D 1 -p $PORT";
    Shell::plain()
        .run(&format!(
            "softib run --fault 'throttle softib0 to=10Tb/s' -- sh -c \"{line} & softib wait $PORT; {line} 127.0.0.1; wait\""
        ))
        .assert_contains("this machine cannot keep up with the 10Tb/s link of softib0/1");
}
