//! Captures, explanations and reports.
#![forbid(unsafe_code)]

mod address;
pub mod capture;
pub mod decode;
pub mod diagnosis;
pub mod explain;
pub mod text;
