//! Every refusal, drop, NAK and reject, as one type.
