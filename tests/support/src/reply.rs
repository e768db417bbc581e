//! RESP2 and RESP3 replies, parsed strictly and apart from the server's own codec.

use std::io::{self, BufRead, ErrorKind};

/// The accessors panic on any other kind of reply, so each is also an assertion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Simple(String),
    Error(String),
    Int(i64),
    /// A bulk or verbatim string. Bytes that are not UTF-8 are replaced; `Client::read_raw` keeps them.
    Bulk(String),
    Nil,
    /// An array, a set or a push.
    Array(Vec<Reply>),
    Map(Vec<(Reply, Reply)>),
}

impl Reply {
    /// Reads one reply, and appends its bytes to `raw`.
    pub(crate) fn read(input: &mut impl BufRead, raw: &mut Vec<u8>) -> io::Result<Self> {
        let start = raw.len();
        input.read_until(b'\n', raw)?;
        if !raw[start..].ends_with(b"\n") {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let line = String::from_utf8_lossy(&raw[start..]).into_owned();
        let (kind, rest) = line.strip_suffix("\r\n").and_then(|l| l.split_at_checked(1)).expect("a RESP line");
        let number = || rest.parse::<i64>().unwrap_or_else(|_| panic!("not a RESP number: {line:?}"));
        Ok(match kind {
            "+" => Self::Simple(rest.into()),
            "-" => Self::Error(rest.into()),
            ":" => Self::Int(number()),
            "_" => Self::Nil,
            "$" | "*" if rest == "-1" => Self::Nil,
            "$" | "=" => {
                let start = raw.len();
                raw.resize(start + number() as usize + 2, 0);
                input.read_exact(&mut raw[start..])?;
                let body = raw[start..].strip_suffix(b"\r\n").expect("CR LF after a bulk string");
                let format = if kind == "=" { "txt:".len() } else { 0 };
                Self::Bulk(String::from_utf8_lossy(&body[format..]).into_owned())
            }
            "*" | "~" | ">" => Self::Array((0..number()).map(|_| Self::read(input, raw)).collect::<Result<_, _>>()?),
            "%" => {
                let pairs = (0..number()).map(|_| Ok((Self::read(input, raw)?, Self::read(input, raw)?)));
                Self::Map(pairs.collect::<io::Result<_>>()?)
            }
            _ => panic!("not a RESP reply: {line:?}"),
        })
    }

    #[track_caller]
    pub fn ok(&self) {
        assert_eq!(*self, Self::Simple("OK".into()));
    }

    #[track_caller]
    pub fn int(&self) -> i64 {
        match self {
            Self::Int(number) => *number,
            other => panic!("expected an integer, got {other:?}"),
        }
    }

    /// A string, or an integer in decimal.
    #[track_caller]
    pub fn text(&self) -> String {
        match self {
            Self::Simple(text) | Self::Bulk(text) => text.clone(),
            Self::Int(number) => number.to_string(),
            other => panic!("expected text, got {other:?}"),
        }
    }

    /// A number, whether it came as an integer or as a string.
    #[track_caller]
    pub fn id(&self) -> i64 {
        match self {
            Self::Int(id) => *id,
            other => other.text().parse().unwrap_or_else(|_| panic!("expected an ID, got {other:?}")),
        }
    }

    /// The IDs of an array, or the one ID.
    #[track_caller]
    pub fn ids(&self) -> Vec<i64> {
        match self {
            Self::Array(items) => items.iter().map(Self::id).collect(),
            one => vec![one.id()],
        }
    }

    #[track_caller]
    pub fn items(&self) -> &[Reply] {
        match self {
            Self::Array(items) => items,
            other => panic!("expected an array, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn texts(&self) -> Vec<String> {
        self.items().iter().map(Self::text).collect()
    }

    /// A field of a map, or of RESP2's flat form of one.
    #[track_caller]
    pub fn field(&self, name: &str) -> &Reply {
        let value = match self {
            Self::Map(pairs) => pairs.iter().find(|(key, _)| key.text() == name).map(|(_, value)| value),
            flat => flat.items().chunks_exact(2).find(|pair| pair[0].text() == name).map(|pair| &pair[1]),
        };
        value.unwrap_or_else(|| panic!("no field {name} in {self:?}"))
    }

    /// The first word of an error.
    pub fn code(&self) -> Option<&str> {
        match self {
            Self::Error(message) => message.split(' ').next(),
            _ => None,
        }
    }

    /// Asserts an error with this code that holds `word`, in any letter case.
    #[track_caller]
    pub fn refused(&self, code: &str, word: &str) {
        let named = matches!(self, Self::Error(message) if message.to_lowercase().contains(&word.to_lowercase()));
        assert!(self.code() == Some(code) && named, "expected {code} with {word:?}, got {self:?}");
    }
}
