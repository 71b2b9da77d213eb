//! Management datagrams (IBTA volume 1, chapters 13 to 16).
