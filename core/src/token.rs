//! Random names.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A random name for a node, a store, a cluster or a report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Token(#[serde(with = "hex")] [u8; 8]);

impl From<u64> for Token {
    fn from(random: u64) -> Self {
        Self(random.to_be_bytes())
    }
}

impl From<Token> for i64 {
    fn from(token: Token) -> Self {
        Self::from_be_bytes(token.0)
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}
