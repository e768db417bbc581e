//! A tag's two rows, in SQL.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::connection::{Param, Pool, Row, Session};
use super::dialect::Dialect;
use super::schema::{Schema, columns};
use super::{Access, Location, READ_BATCH, Store, Transaction};
use crate::fault::{Fault, within};
use crate::ids::kind::{Fingerprint, Kind};
use crate::ids::name::TagName;
use crate::ids::rows::{LeafRow, Mark, OwnRow, Rows};

/// For a statement that waits for no lock.
pub(super) const QUICK: Duration = Duration::from_secs(3);
/// For one that reads a whole table, or may wait out a frozen node's lock.
const SLOW: Duration = Duration::from_secs(12);
const OWN_COLUMNS: &str = "tag, kind, step, description, rate, disabled, floor_id, high_id, fingerprint";

pub struct SqlStore {
    pub(super) pool: Pool,
    pub(super) writable: bool,
    schema: Mutex<Option<Arc<Schema>>>,
}

impl SqlStore {
    pub fn new(location: Location) -> Self {
        Self { pool: Pool::new(location), writable: true, schema: Mutex::new(None) }
    }

    /// A store to copy from: opening it makes no file and no table.
    pub fn source(location: Location) -> Self {
        Self { writable: false, ..Self::new(location.existing()) }
    }

    /// Whether the database has no `leaf_alloc` yet.
    pub async fn is_blank(&self) -> Result<bool, Fault> {
        Ok(within(SLOW, columns(&self.pool, "leaf_alloc")).await?.is_empty())
    }

    /// Whether the account is denied `leafd_tags`. MySQL says so even if there is no such table.
    pub async fn hides_own_tags(&self) -> bool {
        let probe = within(QUICK, self.pool.fetch("SELECT tag FROM leafd_tags WHERE 1 = 0", &[])).await;
        matches!(probe, Err(Fault::Denied(_)))
    }

    /// The tags, and the names of deleted tags whose marks live on. Not all need be valid.
    pub async fn marked_names(&self) -> Result<BTreeSet<String>, Fault> {
        self.names_where("kind IS NOT NULL OR high_id > 1", Some).await
    }

    /// Every name in `leaf_alloc`, and those in `leafd_tags` that meet the condition.
    async fn names_where<T: Ord>(&self, condition: &str, read: fn(String) -> Option<T>) -> Result<BTreeSet<T>, Fault> {
        let own = format!("SELECT tag FROM leafd_tags WHERE {condition}");
        // Sorted as they come, so that a long list keeps no thread from serving.
        let mut names = BTreeSet::new();
        for row in self.fetch_both("SELECT biz_tag FROM leaf_alloc", &own, &[]).await? {
            names.extend(read(row.text(0)?));
            tokio::task::consume_budget().await;
        }
        Ok(names)
    }

    pub(super) fn schema(&self) -> Result<Arc<Schema>, Fault> {
        self.schema.lock().clone().ok_or_else(|| Fault::Unavailable("it has not been reached yet".into()))
    }

    fn select_leaf(&self, schema: &Schema) -> String {
        let (dialect, description) = (self.pool.dialect(), schema.description.as_deref().unwrap_or("''"));
        let (max_id, step) = (dialect.integer("max_id"), dialect.integer("step"));
        format!("SELECT biz_tag, {max_id}, {step}, {description} FROM leaf_alloc")
    }

    /// The rows of a query on `leaf_alloc`, then of one on `leafd_tags`. Two queries, since a UNION can trip over
    /// the tables' collations.
    async fn fetch_both(&self, leaf: &str, own: &str, params: &[Param<'_>]) -> Result<Vec<Row>, Fault> {
        let schema = self.schema()?;
        within(SLOW, async {
            let mut rows = self.pool.fetch(leaf, params).await?;
            if schema.access != Access::LeafOnly {
                rows.extend(self.pool.fetch(own, params).await?);
            }
            Ok(rows)
        })
        .await
    }

    async fn lock_rows(&self, name: &TagName) -> Result<SqlTransaction<'_>, Fault> {
        let (schema, dialect, tag) = (self.schema()?, self.pool.dialect(), [name.as_str().into()]);
        let mut session = self.pool.session().await?.begin().await?;
        let select_own = format!("SELECT {OWN_COLUMNS} FROM leafd_tags WHERE tag = ?");
        let mut own = Vec::new();
        if schema.access == Access::Full {
            let lock_own = format!("{select_own}{}", dialect.for_update());
            own = session.fetch(&lock_own, &tag).await?;
            // A server can lock only a row that is there. SQLite has locked the whole file.
            if own.is_empty() && dialect != Dialect::Sqlite {
                let insert = format!("INSERT INTO leafd_tags (tag) VALUES (?) {}", dialect.unless_present("tag"));
                session.execute(&insert, &tag).await?;
                own = session.fetch(&lock_own, &tag).await?;
            }
        }
        let lock_leaf = format!("{} WHERE biz_tag = ?{}", self.select_leaf(&schema), dialect.for_update());
        let leaf = session.fetch(&lock_leaf, &tag).await?;
        if schema.access == Access::ReadOnly {
            own = session.fetch(&select_own, &tag).await?;
        }

        let mut found = Rows { own: own.first().map(own_row).transpose()?.unwrap_or_default(), ..Rows::default() };
        for row in leaf {
            // The table's collation may ignore case, accents or trailing spaces.
            match row.text(0)? {
                stored if stored != name.as_str() => found.namesake = Some(stored),
                _ if found.leaf.is_none() => found.leaf = Some(leaf_row(&row)?),
                _ => return Err(Fault::Rejected("leaf_alloc has the tag twice: make biz_tag its primary key".into())),
            }
        }
        Ok(SqlTransaction { session, schema, name: name.clone(), found, has_own_row: !own.is_empty() })
    }
}

#[async_trait]
impl Store for SqlStore {
    async fn open(&self) -> Result<Access, Fault> {
        if self.writable {
            self.pool.make_private_file();
        }
        let open = async {
            loop {
                match Schema::open(&self.pool, self.writable).await {
                    // Nodes that start together race to make the tables.
                    Err(Fault::Busy(_)) => tokio::time::sleep(Duration::from_millis(20)).await,
                    outcome => return outcome,
                }
            }
        };
        let schema = within(SLOW, open).await?;
        Ok(self.schema.lock().insert(schema.into()).access)
    }

    async fn lock(&self, name: &TagName) -> Result<(Box<dyn Transaction + '_>, Rows), Fault> {
        let transaction = within(SLOW, self.lock_rows(name)).await?;
        let found = transaction.found.clone();
        Ok((Box::new(transaction), found))
    }

    async fn read(&self, names: &[TagName]) -> Result<Vec<Rows>, Fault> {
        let (schema, Some(last)) = (self.schema()?, names.last()) else { return Ok(Vec::new()) };
        // Padded to a few lengths, so that the statements stay prepared.
        let length = [1, 8, 64, READ_BATCH].into_iter().find(|&length| length >= names.len()).expect("a whole batch");
        let padded = names.iter().chain(std::iter::repeat(last)).take(length);
        let params: Vec<Param> = padded.map(|name| name.as_str().into()).collect();
        let list = vec!["?"; length].join(", ");

        let mut found: HashMap<String, Rows> = HashMap::new();
        within(QUICK, async {
            let mut session = self.pool.session().await?;
            let select_leaf = format!("{} WHERE biz_tag IN ({list})", self.select_leaf(&schema));
            for row in session.fetch(&select_leaf, &params).await? {
                found.entry(row.text(0)?).or_default().leaf = Some(leaf_row(&row)?);
            }
            if schema.access != Access::LeafOnly {
                let select_own = format!("SELECT {OWN_COLUMNS} FROM leafd_tags WHERE tag IN ({list})");
                for row in session.fetch(&select_own, &params).await? {
                    found.entry(row.text(0)?).or_default().own = own_row(&row)?;
                }
            }
            session.release();
            Ok(())
        })
        .await?;
        Ok(names.iter().map(|name| found.get(name.as_str()).cloned().unwrap_or_default()).collect())
    }

    async fn names(&self) -> Result<Vec<TagName>, Fault> {
        Ok(Vec::from_iter(self.names_where("kind IS NOT NULL", |name| TagName::parse(name.as_bytes()).ok()).await?))
    }

    async fn count(&self) -> Result<u64, Fault> {
        let (leaf, own) = ("SELECT COUNT(*) FROM leaf_alloc", "SELECT COUNT(*) FROM leafd_tags WHERE kind IS NOT NULL");
        self.fetch_both(leaf, own, &[]).await?.iter().map(|row| row.count(0)).sum()
    }

    async fn other_spelling(&self, name: &TagName) -> Result<Option<String>, Fault> {
        let tag = if self.pool.dialect() == Dialect::MySql { "CAST(tag AS CHAR)" } else { "tag" };
        let leaf = "SELECT biz_tag FROM leaf_alloc WHERE LOWER(biz_tag) = LOWER(?) LIMIT 1";
        let own = format!("SELECT tag FROM leafd_tags WHERE kind IS NOT NULL AND LOWER({tag}) = LOWER(?) LIMIT 1");
        let rows = self.fetch_both(leaf, &own, &[name.as_str().into()]).await?;
        Ok(rows.first().map(|row| row.text(0)).transpose()?.filter(|stored| stored != name.as_str()))
    }

    async fn digest(&self) -> Result<i64, Fault> {
        let (schema, dialect) = (self.schema()?, self.pool.dialect());
        let description = schema.description.as_deref().unwrap_or("''");
        let leaf = dialect.digest("leaf_alloc", &format!("biz_tag, step, {description}"));
        let own = dialect.digest("leafd_tags", "tag, kind, step, description, rate, disabled, floor_id");
        let sums = self.fetch_both(&leaf, &own, &[]).await?;
        // SQLite's count starts again on each connection.
        let seed = if dialect == Dialect::Sqlite { self.pool.connections_made().into() } else { 0 };
        sums.iter().try_fold(seed, |digest: i64, row| Ok(digest.rotate_left(21) ^ row.integer(0)?.unwrap_or(0)))
    }

    async fn close(&self) {
        let _ = tokio::time::timeout(QUICK, self.pool.close()).await;
    }
}

struct SqlTransaction<'a> {
    session: Session<'a>,
    schema: Arc<Schema>,
    name: TagName,
    found: Rows,
    has_own_row: bool,
}

impl SqlTransaction<'_> {
    async fn write_own(&mut self, own: &OwnRow) -> Result<(), Fault> {
        let tag = self.name.as_str().into();
        let kind = (own.kind != Kind::Plain).then(|| own.kind.to_json());
        let sql = if self.has_own_row {
            "UPDATE leafd_tags SET kind = ?, step = ?, description = ?, rate = ?, disabled = ?, floor_id = ?, \
             high_id = ?, fingerprint = ? WHERE tag = ?"
        } else {
            "INSERT INTO leafd_tags (kind, step, description, rate, disabled, floor_id, high_id, fingerprint, tag) \
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        };
        let params = [
            Param::Text(kind.as_deref()),
            own.step.into(),
            own.description.as_str().into(),
            own.rate.into(),
            u64::from(own.disabled).into(),
            own.floor.into(),
            own.mark.high.into(),
            Param::Integer(own.mark.fingerprint.map(|fingerprint| fingerprint.0)),
            tag,
        ];
        one_row(self.session.execute(sql, &params).await?)
    }

    /// Writes only the columns that changed: the table is Java Leaf's too.
    async fn write_leaf(&mut self, leaf: &LeafRow) -> Result<(), Fault> {
        let old = self.found.leaf.as_ref();
        let mut columns = vec![("max_id", Param::from(leaf.max_id))];
        if old.is_none_or(|old| old.step != leaf.step) {
            columns.push(("step", leaf.step.into()));
        }
        if old.map_or("", |old| &old.description) != leaf.description {
            let missing = || Fault::Rejected("leaf_alloc has no column for a description".into());
            columns.push((self.schema.description.as_deref().ok_or_else(missing)?, leaf.description.as_str().into()));
        }
        let (names, mut params): (Vec<&str>, Vec<Param>) = columns.into_iter().unzip();
        params.push(self.name.as_str().into());
        let sql = if old.is_some() {
            let stamp = if self.schema.stamps_time { ", update_time = CURRENT_TIMESTAMP" } else { "" };
            format!("UPDATE leaf_alloc SET {} = ?{stamp} WHERE biz_tag = ?", names.join(" = ?, "))
        } else {
            format!("INSERT INTO leaf_alloc ({}, biz_tag) VALUES ({}?)", names.join(", "), "?, ".repeat(names.len()))
        };
        one_row(self.session.execute(&sql, &params).await?)
    }
}

#[async_trait]
impl Transaction for SqlTransaction<'_> {
    async fn commit(mut self: Box<Self>, rows: &Rows) -> Result<(), Fault> {
        within(SLOW, async {
            if self.schema.access == Access::Full && rows.own != self.found.own {
                self.write_own(&rows.own).await?;
            } else if rows.leaf.is_none() && rows.own != self.found.own {
                return Err(Fault::Denied("the account may not write leafd_tags".into()));
            }
            if let Some(leaf) = rows.leaf.as_ref().filter(|_| rows.leaf != self.found.leaf) {
                self.write_leaf(leaf).await?;
            }
            self.session.commit().await
        })
        .await
    }

    async fn abandon(self: Box<Self>) {
        let _ = tokio::time::timeout(QUICK, self.session.abandon()).await;
    }
}

/// P2: a write that a trigger or a row policy swallowed has reserved nothing.
fn one_row(matched: u64) -> Result<(), Fault> {
    if matched == 1 { Ok(()) } else { Err(Fault::Unavailable(format!("a write to one row matched {matched}"))) }
}

fn leaf_row(row: &Row) -> Result<LeafRow, Fault> {
    Ok(LeafRow { max_id: row.count(1)?, step: row.count(2)?, description: row.text(3)? })
}

fn own_row(row: &Row) -> Result<OwnRow, Fault> {
    let kind = match row.text(1)? {
        json if json.is_empty() => Some(Kind::Plain),
        json => serde_json::from_str(&json).ok().and_then(Kind::checked),
    };
    Ok(OwnRow {
        // The column's text holds the key, so the error leaves it out.
        kind: kind.ok_or_else(|| Fault::Rejected("the tag's kind in leafd_tags is damaged".into()))?,
        step: row.count(2)?,
        description: row.text(3)?,
        rate: row.count(4)?,
        disabled: row.count(5)? != 0,
        floor: row.count(6)?,
        mark: Mark { high: row.count(7)?, fingerprint: row.integer(8)?.map(Fingerprint) },
    })
}
