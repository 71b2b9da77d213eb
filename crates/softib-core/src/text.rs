//! The text of a file that a user saved.

use std::borrow::Cow;

/// UTF-8, or UTF-16 after its byte order mark. A lone CR ends a line too.
///
/// Bytes that make no character become U+FFFD, so that they do no harm in a comment.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text }
}
