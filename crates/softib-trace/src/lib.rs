//! Captures, explanations and reports.
#![forbid(unsafe_code)]

pub mod capture;
