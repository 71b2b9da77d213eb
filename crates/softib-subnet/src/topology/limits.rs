//! The limits that a topology states, over those of a device's profile.

use serde::Deserialize;
use softib_core::device::Limits;

macro_rules! limit_changes {
    ($($field:ident: $type:ty,)*) => {
        /// Some of the fields of [`Limits`].
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
        #[serde(deny_unknown_fields, expecting = "a table of limits")]
        pub struct LimitChanges {
            $($field: Option<$type>,)*
        }

        impl LimitChanges {
            pub fn over(&self, base: Limits) -> Limits {
                Limits { $($field: self.$field.unwrap_or(base.$field),)* }
            }
        }
    };
}

limit_changes! {
    max_qp: u32,
    max_qp_wr: u32,
    max_sge: u32,
    max_inline_data: u32,
    max_cq: u32,
    max_cqe: u32,
    max_mr: u32,
    max_mr_size: u64,
    max_mw: u32,
    max_pd: u32,
    max_ah: u32,
    max_srq: u32,
    max_srq_wr: u32,
    max_srq_sge: u32,
    max_qp_rd_atom: u8,
    max_qp_init_rd_atom: u8,
    max_mcast_grp: u32,
    max_mcast_qp_attach: u32,
    max_msg_sz: u32,
    max_dm_size: u64,
    memlock: u64,
}
