//! The name of Leaf's table.

use std::fmt;
use std::str::FromStr;

/// PostgreSQL cuts a longer name short without an error.
const MOST_BYTES: usize = 63;

/// It holds no quote, backslash or question mark, so it can't end its quotes or pass for a parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableName(String);

impl TableName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for TableName {
    fn default() -> Self {
        Self("leaf_alloc".into())
    }
}

impl FromStr for TableName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim();
        let is_allowed = |letter: char| letter.is_alphanumeric() || "_-$ ".contains(letter);
        if name.contains('.') {
            Err("write only the table's name, and choose its database or schema in the store's URL")
        } else if !(1..=MOST_BYTES).contains(&name.len()) || !name.chars().all(is_allowed) {
            Err("write up to 63 bytes of letters, digits, spaces, _, - and $, with no SQL quotes")
        } else if ["leafd_tags", "leafd_registry"].iter().any(|own| name.eq_ignore_ascii_case(own)) {
            Err("that is one of leafd's own tables: name the one with biz_tag, max_id and step")
        } else {
            Ok(Self(name.into()))
        }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}
