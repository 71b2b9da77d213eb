//! Files that users keep, and JSON that their scripts read, against the first release's samples.
//!
//! testdata/kept/README.md describes the samples.

use serde_json::{Deserializer, Value};

use crate::harness::{Shell, read};

/// Their wording may change.
const PROSE: [&str; 6] = ["advice", "error", "message", "stopped", "summary", "text"];
/// These differ from one run of the scene to the next.
const VOLATILE: [&str; 10] = [
    "time",
    "process",
    "processes",
    "number",
    "local",
    "peer",
    "sent_packets",
    "sent_bytes",
    "received_packets",
    "received_bytes",
];

fn with_samples() -> Shell {
    let shell = Shell::plain();
    shell.copy_in("testdata/kept");
    shell
}

fn output(shell: &Shell, line: &str) -> String {
    shell.run(&format!("cd testdata/kept && {line}")).stdout
}

fn values(text: &str) -> Value {
    Deserializer::from_str(text).into_iter::<Value>().map(Result::unwrap).collect()
}

/// Where `now` departs from `kept`, if it does. Objects may gain fields. Of the fields that are
/// `loose`, only the type is compared.
fn difference(kept: &Value, now: &Value, loose: &[&str]) -> Option<String> {
    match (kept, now) {
        (Value::Object(kept), Value::Object(now)) => kept.iter().find_map(|(name, kept)| {
            let Some(now) = now.get(name) else { return Some(format!("/{name} is gone")) };
            let is_alike = std::mem::discriminant(kept) == std::mem::discriminant(now)
                || kept.is_null() && PROSE.contains(&name.as_str());
            if is_alike && loose.contains(&name.as_str()) {
                return None;
            }
            difference(kept, now, loose).map(|rest| format!("/{name}{rest}"))
        }),
        (Value::Array(kept), Value::Array(now)) if kept.len() == now.len() => {
            kept.iter().zip(now).enumerate().find_map(|(index, (kept, now))| {
                difference(kept, now, loose).map(|rest| format!("/{index}{rest}"))
            })
        }
        _ => (kept != now).then(|| format!(" was {kept}, and is {now}")),
    }
}

#[track_caller]
fn assert_kept(sample: &str, now: &str, loose: &[&str]) {
    let kept = values(&read(&format!("testdata/kept/{sample}")));
    if let Some(difference) = difference(&kept, &values(now), loose) {
        panic!("{sample}: {difference}");
    }
}

#[test]
fn a_stored_topology_gives_the_same_fabric() {
    let shell = with_samples();
    // The changelog's upgrade step.
    output(&shell, "sed -i 's/ mlx[45]_/ softib/' cluster.net");
    for file in ["every-key.toml", "fat-tree.toml", "cluster.net"] {
        let status =
            output(&shell, &format!("softib run --topology {file} -- softib status --json"));
        assert_kept(&format!("{file}.json"), &status, &[]);
    }
}

#[test]
fn every_stored_rule_is_accepted() {
    let line = "softib run --topology every-key.toml -- xargs -a rules.txt -L 1 softib fault";
    output(&with_samples(), line);
}

#[test]
fn every_stored_suppression_is_accepted() {
    output(&with_samples(), "softib run --suppress suppressions.txt -- true");
}

#[test]
fn a_finding_keeps_its_severity_and_its_sites() {
    let shell = Shell::plain();
    shell.copy_in("recipes/tutorial");
    shell.run("cp recipes/tutorial/* . && cc -g -o store store.c -lrdmacm -libverbs");
    let first = shell.run("softib run --report now -- ./pair >&2; head -n 1 now").stdout;
    let loose = [&PROSE[..], &VOLATILE, &["file", "line", "module", "offset"]].concat();
    assert_kept("sites.jsonl", &first, &loose);
}

#[test]
fn a_stored_capture_decodes_and_explains_the_same() {
    let shell = with_samples();
    assert_kept("decode.jsonl", &output(&shell, "softib decode --json -v scene.pcapng"), &PROSE);
    assert_kept("explain.json", &output(&shell, "softib explain --json scene.pcapng"), &PROSE);
}

#[test]
fn the_status_and_the_report_of_a_run_keep_their_fields() {
    let (shell, loose) = (with_samples(), [&PROSE[..], &VOLATILE].concat());
    let status = output(&shell, "softib run --topology every-key.toml --report now -- ./scene");
    assert_kept("status.json", &status, &loose);
    // Ending the scene's last programs may add lines.
    assert_kept("report.jsonl", &output(&shell, "head -n 3 now"), &loose);
}

#[test]
fn a_field_may_be_added_but_not_removed_retyped_or_changed() {
    let kept = values(r#"{"a": [{"b": 1, "text": "x"}]}"#);
    let against = |now: &str| difference(&kept, &values(now), &PROSE);
    assert_eq!(against(r#"{"a": [{"b": 1, "text": "y", "c": 2}]}"#), None);
    assert_eq!(against(r#"{"a": [{"b": 1}]}"#).unwrap(), "/0/a/0/text is gone");
    assert!(against(r#"{"a": [{"b": 1, "text": 1}]}"#).is_some());
    assert!(against(r#"{"a": [{"b": 2, "text": "x"}]}"#).is_some());
    assert!(against(r#"{"a": []}"#).is_some());
}
