//! Finds one command at the start of some bytes: an array of bulk strings, or an inline line.
//!
//! redis-protocol has no inline commands and no limits, and allocates for every array, so it is the oracle in the
//! tests here rather than the parser. Every verdict rests on a prefix, so it doesn't matter how the bytes were split.

use smallvec::SmallVec;

use crate::gateway::Limits;

pub type Words<'a> = SmallVec<[&'a [u8]; 4]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Broken {
    #[error("invalid multibulk length")]
    ArrayLength,
    #[error("invalid bulk length")]
    BulkLength,
    #[error("expected '$', got '{}'", .0.escape_ascii())]
    NotBulk(u8),
    #[error("a bulk string does not end with CR LF where its length says")]
    BulkEnd,
    #[error("too many arguments: the limit, max_arguments, is {0}")]
    TooManyArguments(usize),
    #[error("too big a command: the limit, max_command_bytes, is {0}")]
    TooBig(usize),
    #[error("unbalanced quotes in request")]
    Quotes,
    #[error("this is a TLS handshake, and the port does not speak TLS")]
    Tls,
    /// A web page can make a browser send one here, with commands in its body.
    #[error("this is an HTTP request, and the port speaks the Redis protocol")]
    Http,
}

/// Calls `command` with the words and the length of the first command, once it is whole. A blank one has no words.
#[inline]
pub fn parse<T>(
    input: &[u8],
    limits: &Limits,
    command: impl FnOnce(&[&[u8]], usize) -> T,
) -> Result<Option<T>, Broken> {
    let unquoted;
    let mut words = Words::new();
    let length = match input {
        [] | [0x16] => None,
        [b'*', ..] => array(input, limits, &mut words)?,
        [0x16, 0x03, ..] => return Err(Broken::Tls),
        _ => {
            let Some(line) = line(input, limits)? else { return Ok(None) };
            if line.iter().any(|byte| matches!(byte, b'"' | b'\'')) {
                unquoted = unquote(line).ok_or(Broken::Quotes)?;
                words.extend(unquoted.iter().map(Vec::as_slice));
            } else {
                words.extend(line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()));
            }
            check_inline(&words, limits)?;
            Some(line.len() + 1)
        }
    };
    Ok(length.map(|length| command(&words, length)))
}

/// The length of a first command that is a whole array. Its words borrow only from `input`, so they can be kept.
#[inline]
pub(super) fn framed<'a>(input: &'a [u8], limits: &Limits, words: &mut Words<'a>) -> Option<usize> {
    input.starts_with(b"*").then(|| array(input, limits, words).ok()?)?
}

#[inline(always)]
fn array<'a>(input: &'a [u8], limits: &Limits, words: &mut Words<'a>) -> Result<Option<usize>, Broken> {
    let Some((count, mut at)) = length(input, 1, Broken::ArrayLength)? else { return Ok(None) };
    if count > limits.arguments {
        return Err(Broken::TooManyArguments(limits.arguments));
    }
    for _ in 0..count {
        match input.get(at) {
            None => return Ok(None),
            Some(b'$') => {}
            Some(&other) => return Err(Broken::NotBulk(other)),
        }
        let Some((size, start)) = length(input, at + 1, Broken::BulkLength)? else { return Ok(None) };
        at = start + size + 2;
        if at > limits.command_bytes {
            return Err(Broken::TooBig(limits.command_bytes));
        }
        match input.get(start..at) {
            None => return Ok(None),
            Some([word @ .., b'\r', b'\n']) => words.push(word),
            Some(_) => return Err(Broken::BulkEnd),
        }
    }
    Ok(Some(at))
}

/// The number at `start`, and where the line after it begins.
#[inline]
fn length(input: &[u8], start: usize, broken: Broken) -> Result<Option<(usize, usize)>, Broken> {
    let (mut number, mut at) = (0, start);
    loop {
        match input[at..] {
            [digit @ b'0'..=b'9', ..] if at - start < 18 => number = number * 10 + usize::from(digit - b'0'),
            [b'\r', b'\n', ..] if at > start => return Ok(Some((number, at + 2))),
            [] | [b'\r'] => return Ok(None),
            _ => return Err(broken),
        }
        at += 1;
    }
}

fn line<'a>(input: &'a [u8], limits: &Limits) -> Result<Option<&'a [u8]>, Broken> {
    match input.iter().take(limits.command_bytes).position(|&byte| byte == b'\n') {
        None if input.len() >= limits.command_bytes => Err(Broken::TooBig(limits.command_bytes)),
        end => Ok(end.map(|end| &input[..end])),
    }
}

fn check_inline(words: &[&[u8]], limits: &Limits) -> Result<(), Broken> {
    match words {
        [first, ..] if first.eq_ignore_ascii_case(b"POST") => Err(Broken::Http),
        [first, ..] if first.get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b"Host:")) => Err(Broken::Http),
        _ if words.len() > limits.arguments => Err(Broken::TooManyArguments(limits.arguments)),
        _ => Ok(()),
    }
}

/// Redis's quoting: `"..."` with `\n`, `\xff` and the like, and `'...'` with only `\'`.
#[cold]
fn unquote(mut rest: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    loop {
        rest = rest.trim_ascii_start();
        if rest.is_empty() {
            return Some(words);
        }
        let (mut word, mut quote) = (Vec::new(), None);
        loop {
            let (byte, taken) = match (quote, rest) {
                (None, []) => break,
                (Some(_), []) => return None,
                (None, [space, ..]) if space.is_ascii_whitespace() => break,
                (None, [opening @ (b'"' | b'\''), after @ ..]) => {
                    (quote, rest) = (Some(*opening), after);
                    continue;
                }
                (Some(opening), [closing, after @ ..]) if *closing == opening => {
                    rest = after.first().is_none_or(u8::is_ascii_whitespace).then_some(after)?;
                    break;
                }
                (Some(b'"'), [b'\\', b'x', high, low, ..]) if let Ok(byte) = hex::decode([*high, *low]) => (byte[0], 4),
                (Some(b'"'), [b'\\', escaped, ..]) => {
                    let control = b"abtnr".iter().position(|letter| letter == escaped);
                    (control.map_or(*escaped, |index| b"\x07\x08\t\n\r"[index]), 2)
                }
                (Some(b'\''), [b'\\', b'\'', ..]) => (b'\'', 2),
                (_, [byte, ..]) => (*byte, 1),
            };
            word.push(byte);
            rest = &rest[taken..];
        }
        words.push(word);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use redis_protocol::resp2::types::OwnedFrame;
    use redis_protocol::resp2::{decode::decode, encode::encode, types::Resp2Frame};

    use super::*;

    type Parsed = Result<Option<(Vec<Vec<u8>>, usize)>, Broken>;

    fn parsed(input: &[u8]) -> Parsed {
        let limits = Limits { arguments: 8, command_bytes: 400, ..crate::settings::Settings::default().limits() };
        parse(input, &limits, |words, length| (words.iter().map(|word| word.to_vec()).collect(), length))
    }

    #[test]
    fn inline_commands_are_split_as_redis_splits_them() {
        for (line, words) in [
            (&b"  INCR \t a\r\n"[..], &[&b"INCR"[..], b"a"][..]),
            (b"\r\n", &[]),
            (b"ECHO \"a b\\n\\x41\\\"\" ''\n", &[b"ECHO", b"a b\nA\"", b""]),
            (b"ECHO 'it\\'s \\n' #x\n", &[b"ECHO", b"it's \\n", b"#x"]),
        ] {
            assert_eq!(parsed(line), Ok(Some((words.iter().map(|word| word.to_vec()).collect(), line.len()))));
        }
    }

    #[test]
    fn broken_input_is_refused_without_waiting_for_more() {
        for (input, cause) in [
            (&b"*9\r\n"[..], Broken::TooManyArguments(8)),
            (b"*-1", Broken::ArrayLength),
            (b"*1\r\n*", Broken::NotBulk(b'*')),
            (b"*1\r\n$999999999999\r\n", Broken::TooBig(400)),
            (b"*1\r\n$9999999999999999999", Broken::BulkLength),
            (b"*1\r\n$1\r\nab\r", Broken::BulkEnd),
            (&[b'a'; 400], Broken::TooBig(400)),
            (b"ECHO \"a\"b\n", Broken::Quotes),
            (b"host:x\r\n", Broken::Http),
        ] {
            assert_eq!(parsed(input), Err(cause), "{}", input.escape_ascii());
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_agrees_with_redis_protocol_on_whole_cut_and_altered_commands(
            words in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..30), 1..=8),
            place: prop::sample::Index,
            byte in prop::sample::select(&b"*$\r\n0123-x"[..]),
        ) {
            let frame = OwnedFrame::Array(words.iter().cloned().map(OwnedFrame::BulkString).collect());
            let mut bytes = vec![0; frame.encode_len(false)];
            encode(&mut bytes, &frame, false).unwrap();
            prop_assert_eq!(parsed(&bytes), Ok(Some((words, bytes.len()))));
            prop_assert_eq!(parsed(&bytes[..place.index(bytes.len())]), Ok(None));

            *place.get_mut(&mut bytes[1..]) = byte;
            if let Ok(Some((words, length))) = parsed(&bytes) {
                let frame = OwnedFrame::Array(words.into_iter().map(OwnedFrame::BulkString).collect());
                prop_assert_eq!(decode(&bytes).unwrap(), Some((frame, length)));
            }
        }
    }
}
