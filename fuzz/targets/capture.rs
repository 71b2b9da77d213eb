//! Capture files, through the listing and the explanation.
#![no_main]

use softib_trace::capture::Reader;
use softib_trace::decode::{Listing, Style};
use softib_trace::explain::Analysis;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(mut reader) = Reader::new(bytes) else { return };
    let mut listing = Listing { output: Vec::new(), style: Style::default() };
    let mut analysis = Analysis::new(true);
    while let Ok(true) = reader.read_some(|record| {
        listing.add(record).unwrap();
        analysis.add(record);
    }) {}
    let report = analysis.finish(None);
    let text = format!("{report}{}{}", report.html(""), String::from_utf8(listing.output).unwrap());
    assert!(text.chars().all(|c| c == '\n' || !c.is_control()));
});
