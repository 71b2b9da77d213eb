//! Management datagrams for programs: agents, transactions and multi-packet transfers.
