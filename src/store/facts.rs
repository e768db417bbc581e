//! What a store records about itself when it is made.

use leafd_core::records::FORMAT;
use leafd_core::{Fault, Token};
use serde::de::DeserializeOwned;

use super::connection::{Param, Session};
use super::{Location, TableName};
use crate::registry::records::{FORMAT_KEY, LEAFS_TABLE, STORE_ID, parse};

/// The registry's key for the name of Leaf's table. A store of format 1 lacks it.
pub const TABLE: &str = "table";

pub struct Facts {
    pub id: Option<Token>,
    table: Option<String>,
    /// Whether Leaf's table was there first. A store of format 1 doesn't say.
    pub found_leafs_table: Option<bool>,
}

impl Facts {
    /// One query, so that they are of one moment. A newer format is refused.
    pub async fn read(session: &mut Session<'_>) -> Result<Self, Fault> {
        let keys = [FORMAT_KEY, STORE_ID, TABLE, LEAFS_TABLE].map(Param::from);
        let rows = session.fetch("SELECT name, content FROM leafd_registry WHERE name IN (?, ?, ?, ?)", &keys).await?;
        let found = rows.iter().map(|row| Ok((row.text(0)?, row.text(1)?))).collect::<Result<Vec<_>, Fault>>()?;
        if let Some((_, format)) = found.iter().find(|(key, _)| key == FORMAT_KEY)
            && !format.parse().is_ok_and(|format| (1..=FORMAT).contains(&format))
        {
            return Err(Fault::Misconfigured(format!(
                "the store has format {}, and this leafd reads formats up to {FORMAT}: upgrade leafd",
                format.escape_debug()
            )));
        }
        Ok(Self {
            id: value(&found, STORE_ID)?,
            table: value(&found, TABLE)?,
            found_leafs_table: value(&found, LEAFS_TABLE)?,
        })
    }

    /// P1: `leafd_tags` holds the marks of one table's tags, and nodes on two tables would count each tag twice.
    pub fn check_table(&self, Location { table, table_setting, .. }: &Location) -> Result<(), Fault> {
        match self.table.clone().or_else(|| self.id.map(|_| TableName::default().to_string())) {
            Some(recorded) if recorded != table.as_str() => Err(Fault::Misconfigured(format!(
                "this store keeps its tags in the table {recorded:?}, not in {table}: set {table_setting} to that name"
            ))),
            _ => Ok(()),
        }
    }
}

fn value<T: DeserializeOwned>(found: &[(String, String)], key: &str) -> Result<Option<T>, Fault> {
    found.iter().find(|(name, _)| name == key).map(|(_, text)| Ok(parse(key, text.clone())?.value)).transpose()
}
