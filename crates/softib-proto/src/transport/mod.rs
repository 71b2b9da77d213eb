//! An adapter: queue pairs, completion queues and memory keys (IBTA volume 1, chapters 9 to 11).
