//! The text of a file that a user saved.

use std::borrow::Cow;

/// UTF-8, or UTF-16 after its byte order mark, with any line ends.
///
/// A terminal's colours and a web page's no-break spaces, which come with copied text, are undone. Bytes that make no
/// character become U+FFFD, so that they do no harm in a comment.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let (mut text, ..) = encoding_rs::UTF_8.decode(bytes);
    for (found, plain) in [("\r\n", "\n"), ("\r", "\n"), ("\u{a0}", " ")] {
        if text.contains(found) {
            text = text.replace(found, plain).into();
        }
    }
    if text.contains("\x1b[") {
        anstream::adapter::strip_str(&text).to_string().into()
    } else {
        text
    }
}
