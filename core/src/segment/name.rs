//! Tag names.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::{Code, Refusal};

pub const DEFAULT_TAG: &str = "default";
const MAX_CHARS: usize = 128;
const JAVA_SERIALIZATION: &[u8] = b"\xAC\xED\x00\x05";

/// 1 to 128 characters, with no control character and no space at either end. Compared byte for byte.
/// A short one is held inline, which spares each look-up in a large table a cache miss.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TagName(SmolStr);

impl TagName {
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        let problem = match str::from_utf8(bytes) {
            Err(_) if bytes.starts_with(JAVA_SERIALIZATION) => {
                "must be text, and this is a serialized Java object: set the key serializer to StringRedisSerializer"
            }
            Err(_) => "must be UTF-8",
            Ok("") => "can't be empty",
            Ok(name) if name.chars().count() > MAX_CHARS => "can have at most 128 characters",
            Ok(name) if name.contains(char::is_control) => "can't hold a control character",
            Ok(name) if name.trim() != name => "can't start or end with a space",
            Ok(name) => return Ok(Self(name.into())),
        };
        Err(Code::Invalid.because(format!("a tag {problem}")))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl fmt::Display for TagName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

// A table of names can be searched with a request's bytes, unchecked: a bad name is simply not there.
impl Borrow<[u8]> for TagName {
    fn borrow(&self) -> &[u8] {
        self.as_bytes()
    }
}

impl Hash for TagName {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_bytes().hash(state);
    }
}

/// A Redis glob: `*`, `?`, `[a-z]`, `[^a]` and `\`.
pub struct Pattern(Vec<u8>);

impl Pattern {
    pub fn new(glob: &[u8]) -> Self {
        let mut translated = Vec::with_capacity(glob.len());
        let mut escaped = false;
        for byte in without_slashes(glob) {
            // The matcher gives these a meaning that Redis doesn't.
            if !escaped && matches!(byte, b'{' | b'}' | b'!') {
                translated.push(b'\\');
            }
            escaped = !escaped && byte == b'\\';
            translated.push(byte);
        }
        Self(translated)
    }

    pub fn matches(&self, text: &str) -> bool {
        fast_glob::glob_match(&self.0, without_slashes(text.as_bytes()).collect::<Vec<_>>())
    }
}

/// The matcher is for paths, where `*` stops at a slash. No tag holds the control character put in its place.
fn without_slashes(text: &[u8]) -> impl Iterator<Item = u8> {
    text.iter().map(|&byte| if byte == b'/' { 1 } else { byte })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn length_is_counted_in_characters() {
        assert!(TagName::parse("订".repeat(128).as_bytes()).is_ok());
        assert_eq!(TagName::parse("a".repeat(129).as_bytes()).unwrap_err().code, Code::Invalid);
    }

    #[test]
    fn patterns_match_as_in_redis() {
        for (glob, text, matches) in [
            ("*", "a/b", true),
            ("a*c", "a/b/c", true),
            ("a?b", "a/b", true),
            ("{user}:*", "{user}:1", true),
            ("{a,b}", "a", false),
            ("!a", "b", false),
            ("!a", "!a", true),
            ("[^a]x", "bx", true),
            ("[a-c]x", "dx", false),
            (r"a\*", "a*", true),
            (r"a\*", "ab", false),
        ] {
            assert_eq!(Pattern::new(glob.as_bytes()).matches(text), matches, "{glob} on {text}");
        }
    }
}
