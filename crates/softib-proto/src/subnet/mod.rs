//! Ports, links and switches, with their management agents.
