//! The library that `softib run` preloads.
