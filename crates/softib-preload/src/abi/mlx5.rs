//! The structs of mlx5dv.h that we read or fill.

use super::declare::c_structs;

/// The start of the C struct, which grows with each release. `comp_mask` says how much of the rest is valid.
#[repr(C)]
pub struct mlx5dv_context {
    pub version: u8,
    pub flags: u64,
    pub comp_mask: u64,
}

c_structs! {
    struct mlx5dv_context_attr {
        flags: u32,
        comp_mask: u64,
    }
}
