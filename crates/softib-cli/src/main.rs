//! The `softib` command.
#![forbid(unsafe_code)]

fn main() {}
