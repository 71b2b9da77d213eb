//! The C structs of libibverbs, under their C names. A test holds them against the real headers.
//!
//! A field that changes while C code may hold the struct is a `Cell`.
#![allow(non_camel_case_types, non_snake_case, dead_code, reason = "these mirror C headers")]

mod context;
mod declare;
mod device;
mod memory;
mod mlx5;
mod queue;
mod work;

pub use context::*;
pub use declare::{Function, Gid};
pub use device::*;
pub use memory::*;
pub use mlx5::*;
pub use queue::*;
pub use work::*;

#[test]
#[cfg(feature = "stock")]
fn our_structs_match_the_headers() {
    let headers = ["infiniband/verbs.h", "infiniband/sa.h", "infiniband/mlx5dv.h"];
    let all = [
        context::LAYOUTS,
        device::LAYOUTS,
        memory::LAYOUTS,
        mlx5::LAYOUTS,
        queue::LAYOUTS,
        work::LAYOUTS,
    ];
    for layouts in all {
        assert_eq!(softib_layout::complaints(&headers, layouts), "");
    }
}
