//! Replies, and their bytes in RESP2 and RESP3.

use std::borrow::Cow;

use bytes::{BufMut, BytesMut};
use leafd_core::Refusal;
use redis_protocol::resp2::encode::extend_encode_borrowed;
use redis_protocol::resp2::types::BorrowedFrame;

use crate::decimal::{Form, write_id};

#[derive(Debug)]
pub enum Reply {
    Simple(&'static str),
    Error(Refusal),
    Integer(i64),
    /// An integer, or a bulk string if a JavaScript client would round it.
    Number(u64),
    Bulk(Vec<u8>),
    Nil,
    Array(Vec<Reply>),
    /// A flat array in RESP2.
    Map(Vec<(Cow<'static, str>, Reply)>),
    /// An array in RESP2.
    Push(Vec<Reply>),
    /// Several replies to one command.
    Each(Vec<Reply>),
}

impl Reply {
    pub const OK: Self = Self::Simple("OK");

    pub fn text(text: impl ToString) -> Self {
        Self::Bulk(text.to_string().into_bytes())
    }

    pub fn texts(texts: impl IntoIterator<Item: ToString>) -> Self {
        Self::Array(texts.into_iter().map(Self::text).collect())
    }

    pub fn map(fields: impl IntoIterator<Item = (&'static str, Self)>) -> Self {
        Self::Map(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }

    pub fn or_nil<T>(value: Option<T>, reply: impl FnOnce(T) -> Self) -> Self {
        value.map_or(Self::Nil, reply)
    }

    pub fn write(&self, out: &mut BytesMut, resp3: bool) {
        let mut all = |kind, replies: &[Self]| {
            write_header(out, kind, replies.len() as i64);
            replies.iter().for_each(|reply| reply.write(out, resp3));
        };
        match self {
            Self::Array(replies) => all(b'*', replies),
            Self::Push(replies) => all(if resp3 { b'>' } else { b'*' }, replies),
            Self::Each(replies) => replies.iter().for_each(|reply| reply.write(out, resp3)),
            Self::Map(fields) => {
                write_header(out, if resp3 { b'%' } else { b'*' }, fields.len() as i64 * if resp3 { 1 } else { 2 });
                for (name, value) in fields {
                    write_frame(out, &BorrowedFrame::BulkString(name.as_bytes()));
                    value.write(out, resp3);
                }
            }
            Self::Simple(text) => write_frame(out, &BorrowedFrame::SimpleString(text.as_bytes())),
            // The encoder doesn't escape, and a line break in quoted text would forge a reply.
            Self::Error(refusal) => {
                write_frame(out, &BorrowedFrame::Error(&refusal.to_string().replace(char::is_control, " ")));
            }
            Self::Bulk(bytes) => write_frame(out, &BorrowedFrame::BulkString(bytes)),
            Self::Nil if resp3 => out.put_slice(b"_\r\n"),
            Self::Nil => write_frame(out, &BorrowedFrame::Null),
            Self::Integer(number) => write_header(out, b':', *number),
            Self::Number(number) => write_id(out, *number, Form::Exact),
        }
    }
}

/// Not through redis-protocol, which counts digits with a float and miscounts just below 10^15 to 10^18.
pub fn write_header(out: &mut BytesMut, kind: u8, number: i64) {
    out.put_u8(kind);
    out.put_slice(itoa::Buffer::new().format(number).as_bytes());
    out.put_slice(b"\r\n");
}

fn write_frame(out: &mut BytesMut, frame: &BorrowedFrame) {
    extend_encode_borrowed(out, frame, false).expect("the buffer grows to fit");
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use redis_protocol::resp2::decode::decode;
    use redis_protocol::resp2::types::OwnedFrame;

    use super::*;
    use leafd_core::Code;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_reply_is_one_frame_whatever_it_quotes(
            text in "[a\r\n+:$ ]{0,12}",
            size in prop_oneof![0usize..12, 98usize..102, 998usize..1002],
            number in prop_oneof![any::<i64>(), Just(999_999_999_999_998)],
        ) {
            let replies = vec![Reply::Error(Code::Err.because(&text)), Reply::Bulk(vec![b'\n'; size]), Reply::Integer(number)];
            let mut out = BytesMut::new();
            Reply::Array(replies).write(&mut out, false);
            let error = OwnedFrame::Error(format!("ERR {}", text.replace(['\r', '\n'], " ")));
            let expected = vec![error, OwnedFrame::BulkString(vec![b'\n'; size]), OwnedFrame::Integer(number)];
            prop_assert_eq!(decode(&out).unwrap(), Some((OwnedFrame::Array(expected), out.len())));
        }
    }
}
