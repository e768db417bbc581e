//! `leafd import`: copies counters in from Redis or from another store. It only raises, so it can be run again.

mod tally;

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use leafd_core::records::Presence;
use leafd_core::segment::{Action, Job, Mark, NewTag, Pattern, Rows, TagName, Terms, plan};
use leafd_core::{Code, Fault, Refusal};

use self::tally::{Tally, report};
use crate::env::Env;
use crate::host::System;
use crate::local::{Directory, OpenError};
use crate::registry::records::NODES;
use crate::segments::{Reserver, StoreHealth, Witness, read_each};
use crate::settings::{self, Import, Settings};
use crate::store::{Access, Location, READ_BATCH, SqlStore, Store, WRITE_BATCH};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Settings(#[from] settings::Error),
    #[error(transparent)]
    Directory(#[from] OpenError),
    #[error("the source's URL is not valid: {0}")]
    Url(String),
    #[error("can't read from Redis: {0}")]
    Redis(#[from] redis::RedisError),
    #[error("can't read the source {0}: {1}")]
    Source(String, Fault),
    #[error(
        "the account may not read leafd_tags in the source {0}, so any tags and floors there would be left behind: \
         give it SELECT on the whole database"
    )]
    Hidden(String),
    #[error(
        "there is no store at {0}. Give the server's --store, --data-dir or --config; --data-dir may name a new one"
    )]
    NoStore(PathBuf),
    #[error("this data directory's node has lost its store, {0}: restore it, or give --adopt to make a new one")]
    StoreLost(PathBuf),
    #[error("this data directory's node serves from {0}: give its --store, or --adopt to fill the embedded store")]
    NotItsStore(String),
    #[error("can't write to the store: {0}. What was imported stays, and it is safe to run this again")]
    Store(String),
    #[error("{0} of the tags were refused")]
    Refused(u64),
}

pub async fn run(settings: &Settings, request: &Import) -> Result<(), Error> {
    let mut importer = Importer::open(settings, request).await?;
    let outcome = match request.url.trim().to_lowercase().split(':').next() {
        Some("redis" | "rediss" | "valkey" | "valkeys") => importer.copy_redis().await,
        _ => importer.copy_store().await,
    };
    importer.store.close().await;
    let caveat = if request.dry_run { "dry run, so nothing was changed: " } else { "" };
    report(format_args!("{caveat}{}", importer.tally));
    outcome?;
    if importer.tally.refused > 0 { Err(Error::Refused(importer.tally.refused)) } else { Ok(()) }
}

/// An import into a store that no server uses would look like a success, and every ID would repeat.
fn check_embedded(settings: &Settings, path: PathBuf, unmade: bool) -> Result<(), Error> {
    let node = Directory::peek(&settings.data_dir()?)?.store;
    match node.shared_store {
        _ if settings.adopt => Ok(()),
        Some(shared) => Err(Error::NotItsStore(shared)),
        None if unmade && node.has_embedded_store => Err(Error::StoreLost(path)),
        None if unmade && !settings.names_data_dir() => Err(Error::NoStore(path)),
        None => Ok(()),
    }
}

struct Importer<'a> {
    request: &'a Import,
    auto_tag: NewTag,
    reserver: Reserver,
    store: Arc<SqlStore>,
    /// A dry run on a store that a real run would have to make first.
    unmade: bool,
    tally: Tally,
}

impl<'a> Importer<'a> {
    async fn open(settings: &Settings, request: &'a Import) -> Result<Self, Error> {
        let (location, options) = (settings.location()?, settings.options(settings.listen)?);
        let no_file = location.unmade_file().is_some();
        if let Some(path) = location.path().filter(|_| settings.embedded()) {
            check_embedded(settings, path, no_file)?;
            if !request.dry_run {
                Directory::create(&settings.data_dir()?)?;
            }
        }
        report(format_args!("importing into {location}"));
        let store = Arc::new(if request.dry_run { SqlStore::source(location) } else { SqlStore::new(location) });
        let env = Env::new(options, Arc::new(System));
        let (health, witness) =
            (StoreHealth::new(env.clone()), settings.etcd()?.map(|etcd| Witness::new(env.clone(), etcd)));
        // It keeps no marks, so it can run beside a server that has the data directory.
        let reserver = Reserver::new(env.clone(), store.clone(), health.clone(), witness, None);
        let unmade =
            request.dry_run && (no_file || store.is_blank().await.map_err(|fault| Error::Store(fault.to_string()))?);
        if !unmade {
            let opened = async {
                if let (Access::Unmade { .. }, false) = (store.open().await?, request.dry_run) {
                    store.make(env.host.random().into()).await?;
                }
                if request.dry_run { Ok(()) } else { health.open(&*store).await }
            };
            opened.await.map_err(|fault| Error::Store(fault.to_string()))?;
        }
        Ok(Self { request, auto_tag: env.options.auto_tag.clone(), reserver, store, unmade, tally: Tally::new() })
    }

    async fn copy_redis(&mut self) -> Result<(), Error> {
        let patience = Some(Duration::from_secs(30));
        let config =
            redis::AsyncConnectionConfig::new().set_response_timeout(patience).set_connection_timeout(patience);
        let client = redis::Client::open(self.request.url.trim())?;
        let mut redis = client.get_multiplexed_async_connection_with_config(&config).await?;
        let mut cursor = 0u64;
        loop {
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(&self.request.pattern).arg("COUNT").arg(READ_BATCH);
            let (next, keys): (u64, Vec<Vec<u8>>) = scan.query_async(&mut redis).await?;
            for keys in keys.chunks(READ_BATCH) {
                // MGET gives nil for another type, where GET fails; with one key it works on a cluster's node too.
                let mut reads = redis::pipe();
                for key in keys {
                    reads.cmd("MGET").arg(key);
                }
                let values: Vec<(Option<Vec<u8>>,)> = reads.query_async(&mut redis).await?;
                let jobs = keys.iter().zip(values).filter_map(|(key, (value,))| {
                    self.counter(key, value).map_err(|why| self.tally.skip(&String::from_utf8_lossy(key), &why)).ok()
                });
                let jobs = jobs.collect();
                self.apply(jobs).await?;
            }
            if next == 0 {
                return Ok(());
            }
            cursor = next;
        }
    }

    fn counter(&self, key: &[u8], value: Option<Vec<u8>>) -> Result<(TagName, Job), String> {
        let name = TagName::parse(key).map_err(|refusal| refusal.message.clone())?;
        let value = value.ok_or("it is not a string, or has just expired")?;
        let value: i64 =
            str::from_utf8(&value).ok().and_then(|text| text.parse().ok()).ok_or("it is not an integer")?;
        let value = u64::try_from(value).map_err(|_| "it is negative")?;
        let make = Some(self.auto_tag.clone());
        Ok((name, Job { make, ..Action::Raise(value.saturating_add(self.request.margin)).into() }))
    }

    async fn copy_store(&mut self) -> Result<(), Error> {
        let location = Location::parse(&self.request.url, None, None);
        let location = location.map_err(|cause| Error::Url(format!("{cause}; or redis://")))?;
        let (source, unread) = (SqlStore::source(location.clone()), |fault| Error::Source(location.to_string(), fault));
        source.open().await.map_err(unread)?;
        if source.hides_own_tags().await {
            return Err(Error::Hidden(location.to_string()));
        }
        let (stored, pattern) =
            (source.stored_names().await.map_err(unread)?, Pattern::new(self.request.pattern.as_bytes()));
        let valid =
            |name: &String| TagName::parse(name.as_bytes()).map_err(|bad| self.tally.skip(name, &bad.message)).ok();
        let names: Vec<TagName> = stored.iter().filter(|name| pattern.matches(name)).filter_map(valid).collect();
        for names in names.chunks(READ_BATCH) {
            let mut jobs = Vec::new();
            for (name, rows) in names.iter().zip(source.read(names).await.map_err(unread)?) {
                match rows.check_kind(name, Mark::default()).map(|()| self.continuation(&rows)) {
                    Ok(Some(job)) => jobs.push((name.clone(), job)),
                    Ok(None) => self.tally.refuse(name, "the margin would use up all the IDs that it has left"),
                    Err(refusal) => self.tally.skip(name.as_str(), &refusal.message),
                }
            }
            self.apply(jobs).await?;
        }
        // A Leaf table has no registry.
        for (_, node) in source.registry().read_all::<Presence>(NODES).await.unwrap_or_default() {
            let address = node.value.address;
            report(format_args!("the node at {address:?} still serves from the source: stop it, and import again"));
        }
        source.close().await;
        Ok(())
    }

    /// `None` if the margin would exhaust the tag, which nothing could undo.
    fn continuation(&self, rows: &Rows) -> Option<Job> {
        let own = &rows.own;
        let (kind, description) = (own.kind.clone(), rows.description().into());
        let make = NewTag { kind, start: 1, step: rows.step(), description, rate: own.rate, disabled: own.disabled };
        let mark = Mark { high: rows.next().saturating_add(self.request.margin), ..own.mark };
        if own.kind.left(mark.high) == 0 && own.kind.left(rows.next()) > 0 {
            return None;
        }
        // A deleted tag stays deleted, but its name must not count from 1 again.
        Some(Job { make: rows.exists().then_some(make), ..Action::Continue(own.kind.clone(), mark).into() })
    }

    async fn apply(&mut self, jobs: Vec<(TagName, Job)>) -> Result<(), Error> {
        let names: Vec<TagName> = jobs.iter().map(|(name, _)| name.clone()).collect();
        let found = match self.unmade {
            true => vec![Ok(Rows::default()); names.len()],
            false => read_each(&*self.store, &names).await.map_err(|fault| Error::Store(fault.to_string()))?,
        };
        let mut needed = Vec::new();
        for ((name, job), found) in jobs.into_iter().zip(found) {
            if let (Action::Raise(above), Ok(found)) = (&job.action, &found) {
                self.tally.compare(&name, above - self.request.margin, *above, found);
            }
            let foresee = |found| Ok((plan(&name, &found, Mark::default(), &job, &Terms::default())?, found));
            match found.map_err(Refusal::from).and_then(foresee) {
                Ok((plan, found)) if plan.rows == found => self.tally.unchanged += 1,
                Ok(_) if !self.request.dry_run => needed.push((name, job)),
                outcome => self.count(&name, outcome.map(|(plan, _)| (plan.rows, plan.made)))?,
            }
        }
        let mut batches: VecDeque<BTreeMap<_, _>> =
            needed.chunks(WRITE_BATCH).map(|jobs| jobs.iter().cloned().collect()).collect();
        while let Some(batch) = batches.pop_front() {
            let outcomes = match self.reserver.run(&batch).await {
                Ok(outcomes) => outcomes,
                // Any one of the tags may be why.
                Err(_) if batch.len() > 1 => {
                    batches.extend(batch.into_iter().map(|job| [job].into()));
                    continue;
                }
                Err(fault) => vec![Err(fault.into())],
            };
            for (name, outcome) in batch.keys().zip(outcomes) {
                self.count(name, outcome.map(|outcome| (outcome.rows, outcome.made)))?;
            }
        }
        self.tally.report_progress();
        Ok(())
    }

    /// `outcome` has the tag's new rows, and whether it was made.
    fn count(&mut self, name: &TagName, outcome: Result<(Rows, bool), Refusal>) -> Result<(), Error> {
        match outcome {
            Ok((rows, made)) => self.tally.count(name, &rows, made),
            Err(refusal) if refusal.code == Code::Invalid => self.tally.refuse(name, &refusal.message),
            Err(refusal) => return Err(Error::Store(refusal.message.clone())),
        }
        Ok(())
    }
}
