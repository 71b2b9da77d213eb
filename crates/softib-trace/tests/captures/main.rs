//! Reading, writing, decoding and explaining captures.

mod blocks;
mod formats;
mod points;
mod recordings;
mod scenes;
mod tunnels;

use serde_json::Value;
use softib_trace::capture::{ReadError, Reader, Record};
use softib_trace::decode::{Listing, Style};
use softib_trace::explain::{Analysis, Report};

fn recording(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../../testdata/linux/{name}.pcap", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

fn read(capture: &[u8], mut visit: impl FnMut(&Record<'_>)) -> Result<(), ReadError> {
    let mut reader = Reader::new(capture)?;
    while reader.read_some(&mut visit)? {}
    Ok(())
}

/// The listing of all that is readable, and why it stopped.
fn listing(capture: &[u8], style: Style) -> (String, Option<String>) {
    let mut listing = Listing { output: Vec::new(), style };
    let error = read(capture, |record| listing.add(record).unwrap()).err();
    (String::from_utf8(listing.output).unwrap(), error.map(|error| error.to_string()))
}

fn json_lines(capture: &[u8]) -> Vec<Value> {
    let (text, error) = listing(capture, Style { json: true, verbose: true });
    assert_eq!(error, None);
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn report(capture: &[u8]) -> Report {
    let mut analysis = Analysis::new(true);
    let error = read(capture, |record| analysis.add(record)).err();
    analysis.finish(error.map(|error| error.to_string()))
}

fn explained(capture: &[u8]) -> Value {
    serde_json::to_value(report(capture)).unwrap()
}

/// Each finding as `kind [frames]`.
fn findings(report: &Value) -> Vec<String> {
    let brief =
        |finding: &Value| format!("{} {}", finding["kind"].as_str().unwrap(), finding["frames"]);
    report["findings"].as_array().unwrap().iter().map(brief).collect()
}
