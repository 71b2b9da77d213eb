//! Rules that break a fabric on demand.
