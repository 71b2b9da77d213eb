//! The whole fabric as one machine, driven by typed requests.
