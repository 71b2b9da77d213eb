//! Stock programs on a fabric that is broken on purpose, and what softib says of it.

use serde_json::Value;

use crate::harness::Shell;
use crate::programs::MPI_OVER_VERBS;

/// A rule that counts sends all data through the fabric process. This one never hits.
pub const RELAY_ALL: &str = "--fault 'drop data nth=1000000000000'";
const BAD_NETWORK: &str =
    "--fault 'drop any rate=5%' --fault 'duplicate any rate=1%' --fault 'corrupt any rate=1%'";
const RPING: [&str; 2] =
    ["rping -s -C 100 -S 5000 -p $PORT", "rping -c -a 127.0.1.1 -C 100 -S 5000 -V -v -p $PORT"];

pub fn report(shell: &Shell) -> Vec<Value> {
    let text = std::fs::read_to_string(shell.path("report.jsonl")).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn count(report: &[Value], kind: &str) -> u64 {
    report
        .iter()
        .filter(|line| line["kind"] == kind)
        .map(|line| line["count"].as_u64().unwrap())
        .sum()
}

#[test]
fn rping_survives_loss_duplication_and_corruption() {
    for link in ["ib", "roce"] {
        let options = format!(
            "--nodes a,b --link {link} --time-scale 50 --seed 1 --report report.jsonl {BAD_NETWORK}"
        );
        let mut shell = Shell::on_fabric(&options);
        let server = shell.serve(RPING[0]);
        shell.run(&format!("softib run --node b -- {}", RPING[1])).assert_contains("rdma-ping-99:");
        drop(server);
        shell.stop_fabric();
        let report = report(&shell);
        assert!(
            count(&report, "fault_drop") > 20 && count(&report, "fault_corrupt") > 0,
            "{report:?}"
        );
    }
}

#[test]
fn rules_that_senders_judge_hit_their_share_of_a_stream_and_each_hit_is_told() {
    let rules =
        "--fault 'drop data rate=1%' --fault 'corrupt write rate=2%' --fault 'drop data node=c'";
    let mut shell = Shell::on_fabric(&format!(
        "--nodes a,b,c --time-scale 20 --capture run.pcapng --report report.jsonl {rules}"
    ));
    let options = "-p $PORT -C 40 -S 60000 -V";
    shell.pair(
        &format!("rping -s {options}"),
        &format!("softib run --node b -- rping -c -a 127.0.1.1 {options}"),
    );
    shell.stop_fabric();
    let (report, listing) = (report(&shell), shell.run("softib decode --json run.pcapng").stdout);
    let (dropped, corrupted) = (count(&report, "fault_drop"), count(&report, "fault_corrupt"));
    assert_eq!(listing.matches(r#""icrc":"bad""#).count() as u64, corrupted);
    assert_eq!(listing.matches("was lost to the rule `drop data rate=1%`").count() as u64, dropped);
    let packets = listing.lines().count() as u64;
    assert!(
        corrupted > 0 && (packets / 400..packets / 40).contains(&dropped),
        "{dropped} of {packets}"
    );
}

#[test]
fn a_long_stream_survives_light_loss() {
    let shell = Shell::on_fabric("--time-scale 20 --fault 'drop data rate=1%'");
    shell.mirrored("ib_write_bw -F -N -m 256 -s 4096 -n 1000 -p $PORT");
    assert!(shell.status()["failures"]["fault_drop"].as_u64().unwrap() > 100);
}

#[test]
fn an_mpi_job_survives_loss_duplication_and_corruption() {
    let shell = Shell::on_fabric(&format!("--time-scale 50 {BAD_NETWORK}"));
    shell.compile("collectives.c", "mpicc");
    let line = format!("mpirun -n 3 --oversubscribe {MPI_OVER_VERBS} collectives");
    shell.spawn(&line).within(300).succeed().assert_contains("3 ranks, 0 wrong values");
    shell.fabric().wait_for_output("fault_corrupt");
}

#[test]
fn rping_survives_delay_and_reordering() {
    let rules = "--fault 'delay any by=2ms jitter=1ms' --fault 'reorder data rate=10%' --fault 'delay completions by=1ms'";
    let shell = Shell::on_fabric(&format!("--nodes a --time-scale 10 {rules}"));
    shell.pair(RPING[0], RPING[1]).client.assert_contains("rdma-ping-99:");
}

#[test]
fn a_corrupted_packet_has_a_bad_icrc_in_the_capture() {
    let mut shell = Shell::on_fabric(
        "--nodes a --time-scale 50 --capture run.pcapng --fault 'corrupt rc.write nth=2'",
    );
    shell.pair(RPING[0], RPING[1]);
    shell.stop_fabric().assert_contains("dropped for a bad ICRC");
    assert_eq!(
        shell.run("softib decode --json run.pcapng").stdout.matches(r#""icrc":"bad""#).count(),
        1
    );
}

#[test]
fn rules_come_and_go_on_a_live_fabric() {
    let shell = Shell::on_fabric("--nodes a,b --time-scale 200");
    shell.run("softib fault down a && ibv_devinfo").assert_contains("PORT_DOWN");
    shell.run("softib fault 'up a' && ibv_devinfo").assert_contains("PORT_ACTIVE");

    shell.run("softib fault partition a b");
    assert_eq!(shell.status()["faults"][0], "partition a b");
    let _server = shell.serve("rping -s -C 1 -p $PORT");
    let client = "softib run --node b --explain -- rping -c -a 127.0.1.1 -C 1 -V -v -p $PORT";
    shell
        .spawn(client)
        .wait()
        .assert_contains("CM REQ was lost to the rule `partition a b`")
        .assert_lacks("ping data");
    shell.run("softib fault heal");
    shell.run(client).assert_contains("ping data");
}

#[test]
fn a_wrong_rule_or_limit_gets_one_line_with_the_right_one() {
    let shell = Shell::plain();
    shell
        .write("fabric.toml", "version = 1\nfaults = [\"drop cm.rqe\"]\nnode = [{ name = \"a\" }]");
    for (line, text) in [
        ("softib run --fault 'drop any rate=5' -- true", "did you mean `drop any rate=5%`?"),
        (
            "softib run --nodes left,right --fault 'crash rihgt' -- true",
            "did you mean `crash right`?",
        ),
        ("softib run --topology fabric.toml -- true", "line 2"),
        ("softib run -- softib fault down a", "did you mean `down softib0`?"),
        ("softib fault heal", "there is no fabric here"),
        ("softib run --limit max_qps=1 -- true", "max_qp, "),
        ("softib run --report missing/file -- true", "cannot create missing/file"),
    ] {
        let output = shell.spawn(line).wait();
        assert!(
            output.status != 0 && output.stderr.lines().count() == 1,
            "{line}: {}",
            output.stderr
        );
        output.assert_contains(text);
    }
}

#[test]
fn only_a_command_that_fails_gets_a_summary() {
    let shell = Shell::plain();
    let client = "rping -c -a 127.0.0.1 -C 1 >/dev/null 2>&1";
    assert_eq!(shell.run(&format!("softib run -- sh -c '{client}; true'")).stderr, "");
    assert_eq!(shell.spawn("softib run -- sh -c 'ibv_devices; false'").wait().stderr, "");

    let output = shell
        .spawn(&format!("softib run --report report.jsonl -- sh -c '{client}; exit 3'"))
        .wait();
    assert!(
        output.status == 3
            && output.stderr.lines().filter(|it| !it.contains("rping+")).count() <= 9,
        "{}",
        output.stderr
    );
    output.assert_contains("asked for port 7174, but nobody listens there");
    let first = &report(&shell)[0];
    assert_eq!(
        (&first["kind"], &first["count"], &first["repeat"]),
        (&"cm_no_listener".into(), &1.into(), &false.into())
    );
    assert!(first["time"].is_f64() && first["message"].is_string() && first["advice"].is_string());
}
