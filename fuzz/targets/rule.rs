//! Fault rules.
#![no_main]

use softib_proto::fault::Rule;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Err(error) = text.parse::<Rule>() {
        assert!(!error.to_string().is_empty());
    }
});
