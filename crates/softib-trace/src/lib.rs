//! Captures, explanations and reports.
#![forbid(unsafe_code)]
