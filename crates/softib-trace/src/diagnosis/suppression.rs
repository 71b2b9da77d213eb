//! Files that silence findings, in the form of the sanitizers' own: `KIND:PATTERN` on each line.

use softib_core::spelling::nearest;

use super::kinds::KINDS;
use crate::symbols::{Call, Frame};
use crate::text::printable;

#[derive(Debug, Default)]
pub struct Suppressions(Vec<Rule>);

#[derive(Debug)]
struct Rule {
    kinds: Vec<&'static str>,
    /// For a function, a source file or a library. Without one, the rule takes every finding of its kinds.
    place: Option<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {}", printable(problem))]
pub struct BadSuppression {
    line: usize,
    problem: String,
}

impl Suppressions {
    pub fn parse(bytes: &[u8]) -> Result<Self, BadSuppression> {
        let mut rules = Vec::new();
        for (index, line) in softib_core::text::decode(bytes).lines().enumerate() {
            let rule = without_comment(line).trim();
            if !rule.is_empty() {
                rules.push(
                    Rule::parse(rule)
                        .map_err(|problem| BadSuppression { line: index + 1, problem })?,
                );
            }
        }
        Ok(Self(rules))
    }

    pub(super) fn silence(&self, kind: &str, calls: &[Call]) -> bool {
        let frames = || calls.iter().flat_map(|call| call.frames.iter());
        self.0.iter().filter(|rule| rule.kinds.contains(&kind)).any(|rule| {
            rule.place.as_ref().is_none_or(|pattern| frames().any(|frame| is_in(frame, pattern)))
        })
    }
}

/// Only a `#` that begins a word begins a comment: the name of a closure may hold one.
fn without_comment(line: &str) -> &str {
    let begins_word = |at: &usize| line[..*at].chars().next_back().is_none_or(char::is_whitespace);
    &line[..line.match_indices('#').map(|(at, _)| at).find(begins_word).unwrap_or(line.len())]
}

impl Rule {
    fn parse(text: &str) -> Result<Self, String> {
        if text.contains(['\0', char::REPLACEMENT_CHARACTER]) {
            return Err("this is not UTF-8 text".into());
        }
        let (kind, place) = match text.split_once(':') {
            Some((kind, place)) => (kind.trim(), Some(place.trim())),
            None => (text, None),
        };
        let pattern = kind.to_lowercase();
        let kinds: Vec<_> = KINDS.iter().copied().filter(|it| matches(&pattern, it)).collect();
        if kind.is_empty() || kind.contains(char::is_whitespace) {
            Err("a line is KIND or KIND:PATTERN, such as work_failed:my_function".into())
        } else if kinds.is_empty() {
            let (kind, nearest) =
                (&kind[..kind.floor_char_boundary(64)], nearest(kind, KINDS.iter().copied()));
            Err(format!("no finding is of the kind `{kind}`; did you mean `{nearest}`?"))
        } else if place == Some("") {
            Err(format!("a function, file or library must follow `{kind}:`"))
        } else if place.is_some_and(|place| place.starts_with(['"', '\''])) {
            Err("a pattern takes no quotes".into())
        } else {
            Ok(Self { kinds, place: place.filter(|&place| place != "*").map(str::to_owned) })
        }
    }
}

/// Whether `pattern` names the frame's function, file or library, in full or as people abbreviate them.
fn is_in(frame: &Frame, pattern: &str) -> bool {
    let is_tail = |name: &str, separator: &str| {
        let mut tails = name.match_indices(separator).map(|(at, _)| &name[at + separator.len()..]);
        matches(pattern, name) || tails.any(|tail| matches(pattern, tail))
    };
    let is_function = |name: &str| {
        let mut without_parameters = name.match_indices(['(', '<']).map(|(at, _)| &name[..at]);
        is_tail(name, "::") || without_parameters.any(|name| is_tail(name, "::"))
    };
    let is_module = |path: &str| {
        let mut without_version =
            path.match_indices(".so").flat_map(|(at, _)| [&path[..at], &path[..at + 3]]);
        is_tail(path, "/") || without_version.any(|path| is_tail(path, "/"))
    };
    frame.function.as_deref().is_some_and(is_function)
        || frame.file.as_deref().is_some_and(|file| is_tail(file, "/"))
        || frame.module.as_deref().is_some_and(is_module)
}

/// Whether `pattern` is all of `text`, where `*` stands for any characters.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    between.is_some_and(|text| {
        middle.split('*').try_fold(text, |text, piece| Some(text.split_once(piece)?.1)).is_some()
    })
}

#[cfg(test)]
mod tests {
    use softib_core::site::Role;

    use super::*;

    fn silences(file: &str) -> bool {
        let frame = Frame {
            function: Some("net::Sender::flush(int, char const*)".into()),
            file: Some("/src/net/sender.cc".into()),
            line: Some(7),
            module: Some("/usr/lib/libnet.so.2".into()),
            offset: 0,
        };
        let call = Call { role: Role::Posted, process: "a[1]".into(), frames: [frame].into() };
        Suppressions::parse(file.as_bytes()).unwrap().silence("work_failed", &[call])
    }

    #[test]
    fn a_rule_takes_a_kind_in_a_function_a_file_or_a_library() {
        let places = "* flush Sender::flush net::Sender::flush net::* fl*sh sender.cc net/*.cc libnet libnet.so libnet.so.2";
        for place in places.split(' ') {
            assert!(silences(&format!("work_failed:{place}")), "{place}");
            assert!(silences(&format!("*:{place}")), "{place}");
            assert!(!silences(&format!("cm_*:{place}")), "{place}");
        }
        for place in ["lush", "flus", "Sender", "ender.cc", "libne", "net.so", "f*h*h"] {
            assert!(!silences(&format!("work_failed:{place}")), "{place}");
        }
    }

    #[test]
    fn a_file_may_come_from_any_editor() {
        assert!(silences(
            "\u{feff}# ours\r\n\r\ncm_rejected\r\n\tWork_Failed : flush  # issue 7\r\n"
        ));
        assert!(silences("cm_rejected\rwork_failed"));
        assert!(!silences("# work_failed"));
    }

    #[test]
    fn a_wrong_line_is_named() {
        let refusal = |file: &[u8]| Suppressions::parse(file).unwrap_err().to_string();
        assert_eq!(
            refusal(b"# ours\r\n\r\nwork_faild:flush"),
            "line 3: no finding is of the kind `work_faild`; did you mean `work_failed`?"
        );
        assert!(
            refusal(b"work_failed flush").starts_with("line 1: a line is KIND or KIND:PATTERN")
        );
        assert!(
            refusal(b"resent\nwork_failed:").starts_with("line 2: a function, file or library")
        );
        assert_eq!(refusal(b"w\0o\0"), "line 1: this is not UTF-8 text");
        let utf16: Vec<_> = "\u{feff}resent".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert!(Suppressions::parse(&utf16).unwrap().silence("resent", &[]));
    }
}
