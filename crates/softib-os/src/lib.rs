//! softib's use of the operating system.
