//! What a fabric is made of, and the files that describe one.
