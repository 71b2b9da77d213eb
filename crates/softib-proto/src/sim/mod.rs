//! Many nodes in one thread, on virtual time.
