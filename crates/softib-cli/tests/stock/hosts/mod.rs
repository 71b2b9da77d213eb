//! Where softib runs: sandboxes, containers, tight limits, and old kernels and C libraries.

mod descriptors;
mod doctor;
mod gvisor;
mod old_systems;
mod pid_namespaces;

/// A line for `sh` that connects by rdma_cm, and checks what it moves.
const RPING: &str = "rping -s -C 3 & softib wait 7174 && rping -c -a 127.0.0.1 -C 3 -V && wait $!";

/// A line for `sh` on a fabric with nodes `a` and `b`, in which a crash must kill just the server on `b`.
const CRASH: &str = "softib run --node b -- rping -s & softib run --node b -- softib wait 7174 \
                     && softib fault crash b; wait $!; echo status $?";
