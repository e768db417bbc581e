//! The kinds of tag, and how each turns a position in its sequence into an ID.
//!
//! The store counts in *values*. A buffer counts in *positions*, which are consecutive for every kind. The two differ
//! only on a strided tag.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Scrambler;
use crate::{Code, Refusal};

/// The first value that can't be reserved: `max_id` is a signed 64-bit column that must stay above every ID.
pub const END_OF_VALUES: u64 = i64::MAX as u64;

/// Stored as JSON, from which the fingerprint is taken: a change to this shape is a change of format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Plain,
    Strict,
    Scrambled {
        digits: u8,
        key: Key,
    },
    Strided {
        stride: u64,
        offset: u64,
    },
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key(#[serde(with = "hex")] pub [u8; 16]);

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Key(hidden)")
    }
}

/// Tells one kind and key from another, and reveals neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint(pub i64);

impl Kind {
    pub fn scrambled(digits: u64, key: Key) -> Result<Self, Refusal> {
        match digits {
            6..=18 => Ok(Self::Scrambled { digits: digits as u8, key }),
            _ => Err(Code::Invalid.because("DIGITS must be 6 to 18")),
        }
    }

    pub fn strided(stride: u64, offset: u64) -> Result<Self, Refusal> {
        if !(2..=1_000_000).contains(&stride) {
            Err(Code::Invalid.because("STRIDE must be 2 to 1000000"))
        } else if offset >= stride {
            Err(Code::Invalid.because("OFFSET must be less than STRIDE"))
        } else {
            Ok(Self::Strided { stride, offset })
        }
    }

    /// For a kind that was read from the store.
    pub fn checked(self) -> Option<Self> {
        match self {
            Self::Scrambled { digits, key } => Self::scrambled(digits.into(), key).ok(),
            Self::Strided { stride, offset } => Self::strided(stride, offset).ok(),
            other => Some(other),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Strict => "strict",
            Self::Scrambled { .. } => "scrambled",
            Self::Strided { .. } => "strided",
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a kind is plain data")
    }

    pub fn fingerprint(&self) -> Fingerprint {
        let digest = ring::digest::digest(&ring::digest::SHA256, self.to_json().as_bytes());
        Fingerprint(i64::from_be_bytes(*digest.as_ref().first_chunk().expect("SHA-256 has 32 bytes")))
    }

    /// The first position whose value is `value` or more.
    pub fn position(&self, value: u64) -> u64 {
        match *self {
            Self::Strided { stride, offset } => value.saturating_sub(offset).div_ceil(stride),
            _ => value,
        }
    }

    pub fn value(&self, position: u64) -> u64 {
        match *self {
            Self::Strided { stride, offset } => position * stride + offset,
            _ => position,
        }
    }

    fn scrambler(&self) -> Option<Scrambler> {
        if let Self::Scrambled { digits, key } = self { Some(Scrambler::new(key, *digits)) } else { None }
    }

    pub fn ids(&self, positions: Range<u64>) -> impl Iterator<Item = u64> {
        let scrambler = self.scrambler();
        positions.map(move |at| scrambler.as_ref().map_or_else(|| self.value(at), |scrambler| scrambler.scramble(at)))
    }

    pub fn id(&self, position: u64) -> u64 {
        self.ids(position..position + 1).next().expect("the range has one position")
    }

    /// How many IDs there are from `value` on.
    pub fn left(&self, value: u64) -> u64 {
        let end = match *self {
            Self::Scrambled { digits, .. } => Scrambler::count(digits) + 1,
            _ => END_OF_VALUES,
        };
        self.position(end).saturating_sub(self.position(value.max(1)))
    }

    pub fn check_consecutive(&self) -> Result<(), Refusal> {
        match self {
            Self::Plain | Self::Strict => Ok(()),
            _ => Err(Code::Invalid.because(format!("a {} tag has no consecutive IDs: use MNEXTID", self.name()))),
        }
    }
}
