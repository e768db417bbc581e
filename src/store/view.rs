//! Which store this is, which run of it, and whether that is settled: one query, made in every transaction.

use leafd_core::records::Entry;
use leafd_core::segment::Kind;
use leafd_core::settling::{Roll, Run};
use leafd_core::{Fault, Token};

use super::connection::Session;
use super::schema::Schema;
use crate::registry::records::{ROLL, STORE_ID, STRIDE, parse};

/// An account that can't write the `leafd_*` tables sees none of this.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub id: Option<Token>,
    /// SQLite has none.
    pub run: Option<Run>,
    pub roll: Option<Entry<Roll>>,
    pub stride: Option<Kind>,
}

impl View {
    pub(super) async fn read(session: &mut Session<'_>, schema: &Schema) -> Result<Self, Fault> {
        if !schema.reads_registry {
            return Ok(Self::default());
        }
        let keys = [STORE_ID, ROLL, STRIDE];
        let values = keys.map(|key| format!("(SELECT content FROM leafd_registry WHERE name = '{key}')"));
        let run = session.pool.dialect.run();
        let sql = format!("SELECT {}, {}", values.join(", "), run.unwrap_or("'none'"));
        let row = session.fetch(&sql, &[]).await?.remove(0);
        let text = |column| row.text(column).map(|text| Some(text).filter(|text| !text.is_empty()));
        // Nothing may be written until a dump is all there, or its own rows would be refused.
        let (Some(id), Some(facts)) = (text(0)?, text(3)?) else {
            return Err(Fault::Unavailable("its tables are being restored".into()));
        };
        Ok(Self {
            id: Some(parse(STORE_ID, id)?.value),
            run: run.map(|_| Run::of(&facts)),
            roll: text(1)?.map(|text| parse(ROLL, text)).transpose()?,
            stride: text(2)?.map(|text| parse(STRIDE, text)).transpose()?.map(|entry| entry.value),
        })
    }
}
