//! `softib decode`, `softib explain` and `--capture`, with tshark as the judge.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::harness::{Shell, repository};

/// tshark's field, and ours. tshark 4.0 misreads a REQ's flow label and packet rate.
const FIELDS: &str = "
    frame.number /frame                 lrh.vl LRH/virtual_lane             lrh.sl LRH/service_level
    lrh.lnh LRH/next_header             lrh.dlid LRH/dlid                   lrh.slid LRH/slid
    lrh.pktlen LRH/packet_words         grh.tclass GRH/traffic_class        grh.flowlabel GRH/flow_label
    grh.paylen GRH/payload_length       grh.sgid GRH/source                 grh.dgid GRH/destination
    bth.opcode /opcode                  bth.destqp /dest_qp                 bth.psn /psn
    bth.p_key /pkey                     bth.se BTH/solicited                bth.m BTH/migrated
    bth.padcnt BTH/pad_count            bth.a BTH/ack_request               deth.q_key DETH/qkey
    deth.srcqp /source_qp               aeth.syndrome /syndrome             aeth.msn AETH/msn
    reth.va RETH/address|AtomicETH/address                                  reth.r_key RETH/rkey|AtomicETH/rkey
    reth.dmalen RETH/length             atomiceth.swapdt AtomicETH/swap_or_add
    atomiceth.cmpdt AtomicETH/compare   atomicacketh.origremdt AtomicAckETH/original
    immdt ImmDt/immediate               mad.mgmtclass MAD/class             mad.method MAD/method
    mad.status MAD/status               mad.transactionid MAD/transaction_id
    mad.attributeid MAD/attribute       cm.req REQ/local_comm_id            cm.req.serviceid REQ/service_id
    cm.req.localcaguid REQ/local_ca_guid                                    cm.req.localqpn REQ/local_qpn
    cm.req.startpsn REQ/starting_psn    cm.req.pppmtu REQ/path_mtu          cm.req.retrcount REQ/retry_count
    cm.req.responderres REQ/responder_resources                             cm.req.initdepth REQ/initiator_depth
    cm.req.rnrretrcount REQ/rnr_retry_count                                 cm.req.maxcmretr REQ/max_cm_retries
    cm.rep REP/local_comm_id            cm.rep.localqpn REP/local_qpn       cm.rep.startpsn REP/starting_psn
    cm.rep.rnrretrcount REP/rnr_retry_count                                 cm.rej.reason REJ/reason
    cm.rtu.localcommid RTU/local_comm_id                                    cm.req.remoteqpneecn DREQ/remote_qpn
    cm.drsp.remotecommid DREP/remote_comm_id                                sminfo.guid SmInfo/guid
    pathrecord.dgid PathRecord/dgid     pathrecord.dlid PathRecord/dlid     pathrecord.mtu PathRecord/mtu
";

/// tshark takes some RC payloads for NFS, iSER or SMB, and calls them malformed.
const TSHARK: &str =
    "tshark --disable-protocol rpcordma --disable-protocol iser --disable-protocol smb_direct";

/// Numbers in decimal, whichever way they are written.
fn normal(field: &str, text: &str) -> String {
    let digits = text.strip_prefix("0x").or((field == "immdt").then_some(text));
    match (digits.and_then(|digits| u64::from_str_radix(digits, 16).ok()), text) {
        (Some(number), _) => number.to_string(),
        (_, "True" | "False") => u8::from(text == "True").to_string(),
        _ => text.into(),
    }
}

fn ours(packet: &Value, places: &str) -> String {
    let pointer = |place: &str| {
        if place.starts_with('/') { place.into() } else { format!("/headers/{place}") }
    };
    let value = places.split('|').find_map(|place| packet.pointer(&pointer(place)));
    normal("", &value.map_or(String::new(), |value| value.to_string().replace('"', "")))
}

/// Compares every packet of a file in the shell's directory, and gives ours.
fn agree_with_tshark(shell: &Shell, file: &str) -> Vec<Value> {
    let words: Vec<_> = FIELDS.split_whitespace().collect();
    let fields = words.as_chunks::<2>().0;
    let options: String =
        fields[1..].iter().map(|[name, _]| format!(" -e infiniband.{name}")).collect();
    let theirs = shell.run(&format!(
        "{TSHARK} -r {file} -Y infiniband -T fields -E occurrence=f -e frame.number{options}"
    ));
    let listing = shell.run(&format!("softib decode --json -v {file}")).stdout;
    let packets: Vec<Value> =
        listing.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(packets.len(), theirs.stdout.lines().count(), "{file}");
    assert!(!packets.is_empty(), "{file}");
    for (packet, line) in packets.iter().zip(theirs.stdout.lines()) {
        for ([name, places], text) in fields.iter().zip(line.split('\t')) {
            assert_eq!(ours(packet, places), normal(name, text), "{name} in {file}: {packet}");
        }
    }
    packets
}

fn explain(shell: &Shell, file: &str) -> Value {
    serde_json::from_str(&shell.run(&format!("softib explain --json {file}")).stdout).unwrap()
}

fn with_recording(name: &str) -> Shell {
    let shell = Shell::plain();
    shell.write("in.pcap", fs::read(repository(&format!("testdata/linux/{name}.pcap"))).unwrap());
    shell
}

#[test]
fn decode_agrees_with_tshark_on_every_recording() {
    let shell = Shell::plain();
    let extra = std::env::var_os("SOFTIB_EXTRA_CAPTURES").map(PathBuf::from);
    let entries = extra
        .into_iter()
        .chain([repository("testdata/linux")])
        .flat_map(|it| fs::read_dir(it).unwrap());
    for path in entries.map(|entry| entry.unwrap().path()) {
        let name = path.file_name().unwrap().to_str().unwrap();
        if name.ends_with(".pcap") {
            shell.write(name, fs::read(&path).unwrap());
            assert!(agree_with_tshark(&shell, name).iter().all(|packet| packet["icrc"] == "ok"));
        }
    }
}

#[test]
fn decode_reads_what_wiresharks_tools_write_and_pipes() {
    let shell = with_recording("rping-vlan");
    let plain = shell.run("softib decode in.pcap").stdout;
    for line in [
        "editcap -F pcapng in.pcap - | gzip | softib decode -",
        "editcap -F nsecpcap in.pcap - | softib decode -",
    ] {
        assert_eq!(shell.run(line).stdout, plain, "{line}");
    }
    shell
        .run("editcap -s 80 in.pcap cut.pcapng; softib decode cut.pcapng")
        .assert_contains("[cut]");
    shell
        .run("tshark -r in.pcap -c 1 -x | softib decode --as packet -")
        .assert_contains("icrc  ok");
}

#[test]
fn a_truncated_capture_is_explained_as_far_as_it_goes() {
    let shell = with_recording("rc-access-nak");
    let output = shell.spawn("head -c 1500 in.pcap | softib explain - --html page.html").wait();
    assert_eq!(output.status, 1);
    output
        .assert_contains("remote access error")
        .assert_contains("cut short at byte 1222, after frame 5");
    assert!(fs::read_to_string(shell.path("page.html")).unwrap().contains("remote access error"));
}

fn rping_is_captured(link: &str) {
    let mut shell = Shell::on_fabric(&format!("--link {link} --capture run.pcapng"));
    let options = "-a 127.0.0.1 -p $PORT -C 3 -S 10000 -V";
    shell.pair(&format!("rping -s {options}"), &format!("rping -c {options}"));
    shell.stop_fabric();

    assert!(agree_with_tshark(&shell, "run.pcapng").iter().all(|packet| packet["icrc"] == "ok"));
    assert_eq!(shell.run(&format!("{TSHARK} -r run.pcapng -Y _ws.malformed")).stdout, "");
    let report = explain(&shell, "run.pcapng");
    assert_eq!(report["findings"], serde_json::json!([]));
    // The server reads each ping from the client and writes it back.
    assert!(report["connections"][0]["passive"]["bytes"].as_u64().unwrap() >= 30_000, "{report}");
}

#[test]
fn a_run_on_infiniband_is_captured() {
    rping_is_captured("ib");
}

#[test]
fn a_run_on_roce_is_captured() {
    rping_is_captured("roce");
}

#[test]
fn every_tool_opens_a_capture_of_nothing_or_of_only_an_event() {
    let shell = Shell::plain();
    for (options, frames) in [
        ("-- true", 0),
        ("--link roce -- true", 0),
        ("--fault 'fail ibv_alloc_pd' -- sh -c 'ibv_rc_pingpong; sleep 0.2; ibstat; sminfo'", 3),
    ] {
        shell.run(&format!("softib run --capture run.pcapng {options}"));
        for reader in
            ["tcpdump -qr - <run.pcapng | sed /0x0/d", "editcap run.pcapng - | tshark -r -"]
        {
            let count = shell.run(&format!("{reader} | wc -l")).stdout;
            assert_eq!(count.trim().parse::<u32>().unwrap().min(3), frames, "{options}: {reader}");
        }
    }
}

#[test]
fn a_capture_of_both_link_layers_splits_as_the_manual_says() {
    let shell = Shell::plain();
    let ports = "[{}, { link_layer = 'roce', addresses = ['10.0.0.1'] }]";
    shell.write("both.toml", format!("version = 1\nnode = [{{ name = 'a', device = {ports} }}]"));
    shell.run("softib run --topology both.toml --capture run.pcapng -- sh -c 'sminfo; rping -c -a 10.0.0.1; true'");
    let manual = crate::harness::read("docs/captures.md");
    for line in manual.lines().filter(|line| line.contains("| editcap -T")) {
        shell.run(line);
    }
    shell.run("tcpdump -nr - <roce.pcapng").assert_contains("10.0.0.1.4791: UDP");
    shell.run("tcpdump -r - <ib.pcapng && tshark -r ib.pcapng").assert_contains("SMInfo");
}

#[test]
fn captures_of_both_ends_are_explained_as_one() {
    let shell = with_recording("rping-ipv6");
    shell.run("editcap -t 0.3 in.pcap late.pcap && mergecap -w merged.pcapng in.pcap late.pcap");
    let alone = explain(&shell, "in.pcap");
    for files in ["in.pcap late.pcap", "late.pcap - <in.pcap", "merged.pcapng"] {
        let report = explain(&shell, files);
        assert_eq!(report["findings"], alone["findings"], "{files}");
        assert_eq!(
            report["connections"][0]["active"], alone["connections"][0]["active"],
            "{files}"
        );
        assert_eq!(report["totals"]["copies"], alone["totals"]["packets"], "{files}");
    }
    shell
        .run("softib explain in.pcap late.pcap")
        .assert_contains("late.pcap, whose clock is 0.300000 s ahead");
}

#[test]
fn a_killed_run_leaves_its_packets_and_events() {
    let shell = Shell::plain();
    let run = shell.spawn("exec softib run --capture run.pcapng --snap-length 200 -- sh -c 'rping -c -a 127.0.0.1; sleep 100'");
    let has_reject = || shell.spawn("softib decode run.pcapng").wait().contains("CM REJ");
    run.wait_until("the reject is in the file", has_reject);
    run.kill();

    let frames = shell.run("tshark -r run.pcapng -T fields -e frame.cap_len -e frame.comment");
    frames.assert_contains("200\t").assert_contains("7174");
    assert_eq!(explain(&shell, "run.pcapng")["findings"][0]["kind"], "rejected");
}

/// Checks that the writes in a capture have no gap, and that no ACK comes before its packet. Returns their number.
fn count_writes_in_order(shell: &Shell) -> u64 {
    let listing = shell.run("softib decode --json run.pcapng").stdout;
    let (mut writes, mut last_psn, mut last_time) = (0, None, 0.0);
    for packet in listing.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let (psn, time) = (packet["psn"].as_u64().unwrap(), packet["time"].as_f64().unwrap());
        assert!(time >= std::mem::replace(&mut last_time, time), "{packet}");
        let behind = last_psn.map(|last: u64| last.wrapping_sub(psn) & 0xff_ffff);
        match packet["opcode"].as_u64().unwrap() {
            0x11 => assert!(behind.is_some_and(|behind| behind < 1 << 23), "{packet}"),
            _ => {
                assert!(behind.is_none_or(|behind| behind == 0xff_ffff), "{packet}");
                (writes, last_psn) = (writes + 1, Some(psn));
            }
        }
    }
    writes
}

#[test]
fn a_stream_is_captured_whole_and_in_order_even_if_both_ends_are_killed() {
    // A tap holds 2,048 records, or 1 MiB.
    for (snap, size) in [("--snap-length 128", 600), ("", 20_000)] {
        let mut shell = Shell::on_fabric(&format!("--nodes a,b --capture run.pcapng {snap}"));
        let line = format!("exec ib_write_bw -F -m 512 -s {size} -D 100 -p $PORT");
        let server = shell.serve(&line);
        let client = shell.spawn(&format!(
            "exec softib run --node b -- sh -c \"echo \\$\\$ >pid; {line} 127.0.1.1\""
        ));
        let sent =
            || shell.status()["nodes"][1]["ports"][0]["counters"]["sent_packets"].as_u64().unwrap();
        client.wait_until("the taps have gone round", || sent() > 6000);
        shell.run("kill -KILL $(cat pid)");
        client.wait();
        server.kill();
        let sent = sent();
        shell.stop_fabric();
        // The last run may have been recorded and not yet counted.
        assert!((sent..=sent + 40).contains(&count_writes_in_order(&shell)));
    }
}
