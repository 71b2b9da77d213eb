//! The messages of the connection manager (IBTA volume 1, chapter 12).
