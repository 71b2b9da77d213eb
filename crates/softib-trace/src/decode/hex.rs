//! Bytes from hexadecimal as people paste it.

/// Far more than any structure that we decode. It bounds what a `*` line can ask for.
const MAX_LEN: usize = 1 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HexError {
    #[error("there are no hexadecimal digits")]
    Empty,
    #[error("{word:?} on line {line} is not hexadecimal")]
    NotHex { word: String, line: usize },
    #[error("{word:?} on line {line} has an odd number of digits")]
    Odd { word: String, line: usize },
    #[error("line {line} starts at offset {offset:#x}, but {len:#x} bytes come before it")]
    Gap { line: usize, offset: usize, len: usize },
}

/// Reads plain digits, C arrays, and the dumps of xxd, hexdump -C, tcpdump -xx and Wireshark.
pub fn parse_hex(text: &str) -> Result<Vec<u8>, HexError> {
    let text = text.trim_start_matches('\u{feff}');
    let bytes = match (numbered_lines(text), elements_of_array(text)) {
        (lines, _) if has_offsets(&lines) => parse_dump(&lines)?,
        (_, Some(elements)) => parse_plain(&numbered_lines(&elements))?,
        (lines, None) => parse_plain(&lines)?,
    };
    if bytes.is_empty() { Err(HexError::Empty) } else { Ok(bytes) }
}

fn numbered_lines(text: &str) -> Vec<(&str, usize)> {
    text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()).collect()
}

/// What a lone C array's declaration has between its braces, without comments. Lines keep their numbers.
fn elements_of_array(text: &str) -> Option<String> {
    let (declaration, mut rest) =
        text.split_once('{').filter(|(it, _)| it.trim_end().ends_with("] ="))?;
    let line_ends = |skipped: &str| "\n".repeat(skipped.matches('\n').count());
    let mut elements = line_ends(declaration);
    while let Some((code, after)) = rest.split_once("/*").filter(|(code, _)| !code.contains('}')) {
        let comment;
        (comment, rest) = after.split_once("*/")?;
        elements.extend([code, " ", &line_ends(comment)]);
    }
    let (code, after) = rest.split_once('}')?;
    (!after.contains('{')).then(|| elements + code)
}

fn digits_of(word: &str) -> &str {
    word.strip_prefix("0x").or(word.strip_prefix("0X")).unwrap_or(word)
}

fn bytes_of(word: &str, line: usize) -> Result<Vec<u8>, HexError> {
    let digits: Option<Vec<_>> = digits_of(word).chars().map(|c| c.to_digit(16)).collect();
    let digits = digits.ok_or_else(|| HexError::NotHex { word: word.into(), line })?;
    match digits.as_chunks() {
        (pairs, []) => Ok(pairs.iter().map(|[high, low]| (high << 4 | low) as u8).collect()),
        ([], [digit]) => Ok(vec![*digit as u8]),
        _ => Err(HexError::Odd { word: word.into(), line }),
    }
}

fn parse_plain(lines: &[(&str, usize)]) -> Result<Vec<u8>, HexError> {
    let mut bytes = Vec::new();
    for &(text, line) in lines {
        let text = text.replace("\\x", " ");
        for word in text.split(|c: char| c.is_whitespace() || ",:;-{}[]\"".contains(c)) {
            bytes.extend(bytes_of(word, line)?);
        }
    }
    Ok(bytes)
}

/// Whether the first line starts with an offset of zero that does not look like the data after it.
fn has_offsets(lines: &[(&str, usize)]) -> bool {
    let [(first_line, _), _, ..] = lines else { return false };
    let mut words = first_line.split_whitespace();
    let Some((first, second)) = words.next().zip(words.next()) else { return false };
    let digits = digits_of(first).trim_end_matches(':');
    digits.len() >= 4
        && digits.bytes().all(|digit| digit == b'0')
        && (first.ends_with(':') || first.len() != second.len())
}

fn parse_dump(lines: &[(&str, usize)]) -> Result<Vec<u8>, HexError> {
    let (mut bytes, mut row_start, mut row_len, mut repeats) = (Vec::new(), 0, usize::MAX, false);
    for &(text, line) in lines {
        let (word, rest) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
        if word == "*" {
            repeats = true;
            continue;
        }
        let offset = usize::from_str_radix(digits_of(word).trim_end_matches(':'), 16);
        let offset = offset.map_err(|_| HexError::NotHex { word: word.into(), line })?;
        let row = row_start..bytes.len();
        while repeats && !row.is_empty() && bytes.len() < offset.min(MAX_LEN) {
            bytes.extend_from_within(row.clone());
        }
        if offset > bytes.len() || offset < row_start {
            return Err(HexError::Gap { line, offset, len: bytes.len() });
        }
        // Letters beside the row before may have passed for digits.
        bytes.truncate(offset);
        if offset > row_start {
            row_len = row_len.min(offset - row_start);
        }
        (row_start, repeats) = (offset, false);
        let digits = rest.trim_start().split("   ").next().unwrap_or_default();
        let words = digits.split_whitespace().map_while(|word| bytes_of(word, line).ok());
        bytes.extend(words.flatten().take(row_len));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_gives_the_same_bytes() {
        for text in [
            "0000616263640aff",
            "\u{feff}00 00 61 62\r\n63 64 0A FF\r\n",
            "0000 6162\n6364 0aff",
            "00:00:61:62:63:64:0a:ff",
            "{ 0x0, 0x00, 0x61, 0x62, 0x63, 0x64, 0xa, 0xff };",
            "unsigned char a[] = {\n  0x00, 0x00, 0x61, 0x62, /* ..}b */\n  0x63, 0x64, 0x0a, 0xff\n};\nunsigned int a_len = 8;",
            r#""\x00\x00\x61\x62\x63\x64\x0a\xff""#,
            "00000000: 0000  ..\n00000002: 6162  ab\n00000004: 6364  cd\n00000006: 0aff  ..",
            "0000: 0000 6162  a[] = {1}\n0004: 6364 0aff  ....",
            "\t0x0000:  0000 6162 6364\n\t0x0006:  0aff",
            "0000   00 00 61 62 63   ..abc\n0005   64 0a ff         d..",
            "00000000  00  |.|\n*\n00000002  61  |a|\n00000003  62\n00000004  63\n00000005  64\n00000006  0a\n00000007  ff\n00000008",
        ] {
            assert_eq!(parse_hex(text).as_deref(), Ok(&b"\0\0abcd\n\xff"[..]), "{text}");
        }
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        let error = |text| parse_hex(text).unwrap_err().to_string();
        assert_eq!(error("00\n0g"), "\"0g\" on line 2 is not hexadecimal");
        assert_eq!(error("abc"), "\"abc\" on line 1 has an odd number of digits");
        assert_eq!(
            error("0000: 01\n0010: 02"),
            "line 2 starts at offset 0x10, but 0x1 bytes come before it"
        );
        assert_eq!(
            error("char a[] = {1};\nchar b[] = {2};"),
            "\"char\" on line 1 is not hexadecimal"
        );
        assert_eq!(error(" "), "there are no hexadecimal digits");
    }
}
