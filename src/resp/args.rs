//! A cursor over a command's arguments.

use std::ops::RangeInclusive;

use leafd_core::segment::{Pattern, TagName};
use leafd_core::{Code, Refusal};

/// The most bytes in a pattern, a channel or a client's name.
const MAX_LABEL: usize = 512;

#[derive(Clone, Copy)]
pub struct Args<'w, 'a>(pub &'w [&'a [u8]]);

impl<'a> Args<'_, 'a> {
    pub fn left(&self) -> usize {
        self.0.len()
    }

    pub fn optional(&mut self) -> Option<&'a [u8]> {
        self.0.split_off_first().copied()
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Refusal> {
        self.optional().ok_or_else(|| Code::Err.because("syntax error: a value is missing at the end"))
    }

    pub fn tag(&mut self) -> Result<TagName, Refusal> {
        TagName::parse(self.bytes()?)
    }

    pub fn label(&mut self) -> Result<String, Refusal> {
        match self.bytes()? {
            bytes if bytes.len() <= MAX_LABEL => Ok(String::from_utf8_lossy(bytes).into_owned()),
            _ => Err(Code::Err.because(format!("a name or pattern can have at most {MAX_LABEL} bytes"))),
        }
    }

    pub fn pattern(&mut self) -> Result<Pattern, Refusal> {
        Ok(Pattern::new(self.label()?.as_bytes()))
    }

    /// The next argument in capitals, if there is one.
    pub fn keyword(&mut self) -> Option<String> {
        self.optional().map(|word| quote(word).to_ascii_uppercase())
    }

    pub fn integer(&mut self) -> Result<i64, Refusal> {
        let parsed = str::from_utf8(self.bytes()?).ok().and_then(|text| text.parse().ok());
        parsed.ok_or_else(|| Code::Err.because("value is not an integer or out of range"))
    }

    /// A number that is out of range is well-formed, so the error is not `ERR`.
    pub fn number(&mut self, what: &str, range: RangeInclusive<u64>) -> Result<u64, Refusal> {
        let number = self.integer()?;
        u64::try_from(number).ok().filter(|number| range.contains(number)).ok_or_else(|| {
            Code::Invalid.because(format!(
                "{what} must be {} to {}, and {number} is out of range",
                range.start(),
                range.end()
            ))
        })
    }
}

/// A client's word, short enough for an error.
pub fn quote(word: &[u8]) -> String {
    String::from_utf8_lossy(&word[..word.len().min(64)]).into_owned()
}

pub fn unexpected(keyword: &str) -> Refusal {
    Code::Err.because(format!("syntax error: '{keyword}' is not an option here"))
}
