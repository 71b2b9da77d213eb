//! The InfiniBand connection manager (IBTA volume 1, chapter 12).
