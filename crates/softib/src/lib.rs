//! InfiniBand and RoCE in user space.
#![forbid(unsafe_code)]
