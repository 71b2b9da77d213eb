//! Connections by IP address and port, on top of the connection manager.
