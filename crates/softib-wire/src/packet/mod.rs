//! Packet headers, framing and CRCs (IBTA volume 1, chapters 5 and 9).
