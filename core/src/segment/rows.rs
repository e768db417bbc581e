//! What the store holds for one tag.

use serde::{Deserialize, Serialize};

use super::{Fingerprint, Kind, TagName};
use crate::{Code, Refusal};

/// How far a tag is known to have been reserved. The store, each node and etcd keep one each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// The first value that was not reserved.
    pub high: u64,
    /// Set from the tag's first range on.
    pub fingerprint: Option<Fingerprint>,
    /// No node may give a value below this, whatever it has buffered.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub floor: u64,
    /// etcd has recorded that values below this may be reserved.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub allowance: u64,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl Mark {
    pub fn raised_to(self, other: Self) -> Self {
        Self {
            high: self.high.max(other.high),
            fingerprint: self.fingerprint.or(other.fingerprint),
            floor: self.floor.max(other.floor),
            allowance: self.allowance.max(other.allowance),
        }
    }

    /// The mark of a tag whose allowance may all have been reserved.
    pub fn spent(self) -> Self {
        Self { high: self.high.max(self.allowance), allowance: 0, ..self }
    }
}

/// A row of `leaf_alloc`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeafRow {
    pub max_id: u64,
    pub step: u64,
    pub description: String,
}

/// A row of `leafd_tags`. A missing row reads as the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OwnRow {
    pub kind: Kind,
    /// A plain tag's step and description are in its [`LeafRow`].
    pub step: u64,
    pub description: String,
    pub rate: u64,
    pub disabled: bool,
    pub mark: Mark,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rows {
    pub leaf: Option<LeafRow>,
    pub own: OwnRow,
    /// Another tag, which the table's collation can't tell from this one.
    pub namesake: Option<String>,
}

impl Rows {
    pub fn exists(&self) -> bool {
        self.leaf.is_some() || self.own.kind != Kind::Plain
    }

    /// Where the tag's counter stands: the first value that it says is free.
    pub fn counter(&self) -> u64 {
        self.leaf.as_ref().map_or(self.own.mark.high, |leaf| leaf.max_id)
    }

    /// The first value that is free by both rows. 0 is never issued.
    pub fn next(&self) -> u64 {
        self.counter().max(self.own.mark.high).max(1)
    }

    /// What the two rows say together.
    pub fn mark(&self) -> Mark {
        Mark { high: self.counter().max(self.own.mark.high), ..self.own.mark }
    }

    pub fn step(&self) -> u64 {
        self.leaf.as_ref().map_or(self.own.step, |leaf| leaf.step)
    }

    pub fn description(&self) -> &str {
        self.leaf.as_ref().map_or(&self.own.description, |leaf| &leaf.description)
    }

    pub fn check_exists(&self, name: &TagName) -> Result<(), Refusal> {
        if self.exists() { Ok(()) } else { Err(no_such_tag(name, self.namesake.as_deref())) }
    }

    /// P1: a tag that has given IDs as one kind, or under one key, never gives them as another.
    pub fn check_kind(&self, name: &TagName, known: Mark) -> Result<(), Refusal> {
        let kind = &self.own.kind;
        if self.leaf.is_some() && *kind != Kind::Plain {
            return Err(Code::Invalid.because(format!(
                "tag '{name}' is {} but has a row in Leaf's table too, which Java Leaf could serve: delete that row",
                kind.name()
            )));
        }
        let mut fingerprints = known.fingerprint.into_iter().chain(self.own.mark.fingerprint);
        if self.exists() && fingerprints.any(|fingerprint| fingerprint != kind.fingerprint()) {
            return Err(other_kind(name));
        }
        Ok(())
    }

    pub fn check_servable(&self, name: &TagName, known: Mark) -> Result<(), Refusal> {
        self.check_exists(name)?;
        self.check_kind(name, known)?;
        if self.own.disabled {
            return Err(Code::Disabled.because(format!("tag '{name}' is switched off: TAG ENABLE switches it on")));
        }
        Ok(())
    }
}

pub fn no_such_tag(name: &TagName, namesake: Option<&str>) -> Refusal {
    Code::NoTag.because(match namesake {
        Some(other) if TagName::parse(other.as_bytes()).is_err() => {
            format!("no tag '{name}', but Leaf's table has {other:?}, which is not a valid name: mend that row")
        }
        Some(other) => format!("no tag '{name}', but there is '{other}': use that spelling, or TAG CREATE"),
        None => format!("no tag '{name}': make it with TAG CREATE"),
    })
}

pub fn other_kind(name: &TagName) -> Refusal {
    Code::Invalid.because(format!(
        "tag '{name}' has given IDs as another kind or under another key, and they could repeat: \
         restore its row in leafd_tags, or use a new name"
    ))
}
