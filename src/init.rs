//! `leafd init`: makes a store, once.

use leafd_core::records::NodeState;
use leafd_core::segment::Kind;
use leafd_core::settling::{Run, Seat};
use leafd_core::{Fault, Token};

use crate::local::{Directory, Disk, Saved};
use crate::registry::records::ROLL;
use crate::remembered::{self, is_adopting, recall};
use crate::report;
use crate::settings::{self, Settings};
use crate::store::{Access, SqlStore, Store};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Settings(#[from] settings::Error),
    #[error(transparent)]
    Remembered(#[from] remembered::Error),
    #[error("there is a store at {0} already ({1}), and nothing was changed. A store needs leafd init only once")]
    Exists(String, Token),
    #[error(
        "the account may not make or write the leafd_* tables at {0}: give it CREATE, SELECT, INSERT, UPDATE and \
         DELETE. To serve only the plain tags in Leaf's table, start the node without leafd init"
    )]
    Restricted(String),
    #[error("can't make a store at {0}: {1}")]
    Store(String, Fault),
}

pub async fn run(settings: &Settings) -> Result<(), Error> {
    let location = settings.location()?;
    let store = SqlStore::new(location.clone());
    let outcome = make(settings, &store).await;
    store.close().await;
    outcome
}

async fn make(settings: &Settings, store: &SqlStore) -> Result<(), Error> {
    let (location, options) = (settings.location()?, settings.options(settings.listen)?);
    let failed = |fault| Error::Store(location.to_string(), fault);
    let check_id = async |own: Option<Token>| match store.recorded_id().await.map_err(failed)? {
        Some(id) if Some(id) != own => Err(Error::Exists(location.to_string(), id)),
        _ => Ok(()),
    };
    // Before it is opened, which would upgrade an older store.
    check_id(None).await?;
    let Access::Unmade { has_leaf_table } = store.open().await.map_err(failed)? else {
        check_id(None).await?;
        return Err(Error::Restricted(location.to_string()));
    };
    let memory = recall(settings, has_leaf_table).await?.into_iter().next();
    let replaces_a_store = memory.is_some();
    if let Some(memory) = memory
        && !is_adopting(settings)?
    {
        return Err(remembered::Error::Remembered(memory).into());
    }

    if options.shared_store.is_none() {
        settings.make_data_dir()?;
    }
    let (id, kind) = (Token::from(rand::random::<u64>()), options.auto_tag.kind);
    store.make_with_stride(id, Some(&kind).filter(|&kind| *kind != Kind::Plain)).await.map_err(failed)?;
    // Another init, or a node, may have been quicker.
    check_id(Some(id)).await?;
    if store.open().await.map_err(failed)? != Access::Full {
        return Err(Error::Restricted(location.to_string()));
    }
    if options.shared_store.is_none() {
        tie_to_directory(settings, store).await.map_err(failed)?;
    }

    let (table, joint) = (location.table(), if has_leaf_table { " beside" } else { ", and" });
    report(format_args!("made the store {id} at {location}: the tables leafd_tags and leafd_registry{joint} {table}"));
    if let Kind::Strided { stride, offset } = kind {
        report(format_args!("every node and import on it needs --auto-stride {stride} --auto-offset {offset}"));
    }
    if store.shares_leafs_table() {
        report(format_args!("Java Leaf may be using {table}, so for snowflake IDs each node needs --worker-range"));
    }
    if replaces_a_store {
        report(format_args!("it takes the place of another store, so start the nodes once with --adopt too"));
    }
    Ok(())
}

/// P1: names the directory's node, and puts it on the roll of the embedded store that has just been made. So a copy
/// from before the node's first start waits for an operator like any other.
pub async fn tie_to_directory(settings: &Settings, store: &SqlStore) -> Result<(), Fault> {
    let failed = |error: &dyn std::error::Error| Fault::Unavailable(error.to_string());
    let path = settings.data_dir().map_err(|error| failed(&error))?;
    let (directory, saved) = Directory::open(&path).map_err(|error| failed(&error))?;
    // A node that has lost its store and adopts this one writes the roll itself.
    let (None, Some(id)) = (saved.node, store.view().await?.id) else { return Ok(()) };
    let mut node = NodeState::default();
    (node.worker.id, node.worker.directory_id) = (rand::random::<u64>().into(), directory.id());
    let seat = Seat { node: node.worker.id, fresh: rand::random::<u64>().into(), ..Seat::default() };
    let roll = seat.first_roll(id, Run::of(&node.worker.directory_id), None);
    directory.write(Saved { node: Some(node), ..Saved::default() }).await.map_err(|error| failed(&error))?;
    directory.close().await.map_err(|error| failed(&error))?;
    store.registry().replace(ROLL, &mut None, roll).await.map(drop)
}
