//! What the fuzz targets share.

use serde::de::DeserializeOwned;

/// Reads the fuzzer's bytes as a script, skipping those that start no step.
pub fn steps<Step: DeserializeOwned>(mut bytes: &[u8]) -> impl Iterator<Item = Step> {
    std::iter::from_fn(move || {
        loop {
            match postcard::take_from_bytes(bytes) {
                Ok((step, rest)) => {
                    bytes = rest;
                    return Some(step);
                }
                Err(_) => bytes = bytes.get(1..)?,
            }
        }
    })
}
