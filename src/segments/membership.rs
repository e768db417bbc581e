//! This node's place on its store's roll: what it remembers, and whether it may reserve just now.

use std::sync::Arc;

use leafd_core::settling::{Place, Roll, Run, Version};
use leafd_core::snowflake::{Record, WorkerId};
use leafd_core::{Fault, Token};
use tokio::sync::Notify;

use crate::env::Env;
use crate::local::Local;
use crate::store::{Store, View};
use crate::waiting::Watched;

/// What the settler last found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Unchecked,
    /// The store has no runs, or is still at format 1. With etcd, each reservation waits for the witness.
    Unguarded,
    Present,
    /// The store is settled, but this node is not on its roll yet. The text says why.
    Joining(String),
    Unsettled {
        /// Each node's name and address.
        awaited: Vec<(Token, String)>,
        message: String,
    },
}

impl Status {
    /// Why the node reserves nothing.
    pub fn refusal(&self) -> Option<&str> {
        match self {
            Self::Unguarded | Self::Present => None,
            Self::Unchecked => Some("this node is checking that its store has lost nothing: try again"),
            Self::Joining(message) | Self::Unsettled { message, .. } => Some(message),
        }
    }
}

#[derive(Default)]
pub struct State {
    pub status: Status,
    node: Token,
    /// The store that the pairing has allowed.
    pub store: Option<Token>,
    /// The newest roll of that store that this node has seen.
    pub memory: Option<Roll>,
    /// The settling under which a tag's rows were found below a mark.
    loss: Option<Version>,
    /// The last record that this node may have been granted, if the store is its registry.
    pub grant: Option<(WorkerId, Record)>,
}

/// Leave to reserve in one transaction: the roll that it was given under, in a store that has one.
pub struct Leave(pub Option<Roll>);

impl Leave {
    pub fn settling(&self) -> Option<Version> {
        self.0.as_ref().map(|roll| roll.version.first())
    }

    /// How many nodes may be reserving.
    pub fn nodes(&self) -> Option<u64> {
        self.0.as_ref().map(|roll| roll.with_place(Place::Present).count() as u64)
    }
}

pub struct Membership {
    env: Arc<Env>,
    store: Arc<dyn Store>,
    local: Arc<Local>,
    /// The run of a store that is a file in this data directory.
    directory: Run,
    pub state: Watched<State>,
    /// Has the settler look at the store now, and at etcd.
    pub look_at_store: Notify,
    pub look_at_etcd: Notify,
}

impl Membership {
    pub fn new(env: Arc<Env>, store: Arc<dyn Store>, local: Arc<Local>, directory_id: &str) -> Arc<Self> {
        let (directory, state) = (Run::of(directory_id), Watched::default());
        Arc::new(Self {
            env,
            store,
            local,
            directory,
            state,
            look_at_store: Notify::new(),
            look_at_etcd: Notify::new(),
        })
    }

    /// An embedded store's run lasts as long as its data directory, wherever a copy of the file is opened.
    pub fn run(&self, view: &View) -> Option<Run> {
        let is_embedded = self.env.options.shared_store.is_none() || view.roll.is_some();
        view.run.or(is_embedded.then_some(self.directory))
    }

    pub fn memory(&self) -> Option<Roll> {
        self.state.lock().memory.clone()
    }

    /// Says which store the node is on. What it remembers of any other is of no use there.
    pub fn pair(&self, store: Option<Token>) {
        let state = &mut *self.state.lock();
        if std::mem::replace(&mut state.store, store) != store {
            state.memory = self.local.roll().filter(|roll| Some(roll.store) == store);
        }
    }

    /// From now on the node reserves under no earlier settling. It is on disk after the next flush.
    pub fn remember(&self, roll: &Roll) {
        let state = &mut *self.state.lock();
        let newest = state.memory.as_ref().map_or_else(|| roll.clone(), |memory| memory.newest(roll));
        if state.store == Some(roll.store) && state.memory.as_ref() != Some(&newest) {
            self.local.set_roll(&newest);
            state.memory = Some(newest);
        }
    }

    /// Takes the node's present name. Returns its store, its memory, and whether it has found rows lost since.
    pub fn recall(&self, node: Token) -> (Option<Token>, Option<Roll>, bool) {
        let state = &mut *self.state.lock();
        let settling = state.memory.as_ref().map(|memory| memory.version.first());
        (state.node, state.loss) = (node, state.loss.filter(|&loss| Some(loss) == settling));
        (state.store, state.memory.clone(), state.loss.is_some())
    }

    pub fn is_held_back(&self) -> bool {
        self.state.lock().status.refusal().is_some()
    }

    pub async fn admitted(&self) {
        self.state.wait_for(|state| state.status.refusal().is_none().then_some(())).await;
    }

    /// P1: every reservation, and every grant from the store, asks this of the store as its transaction sees it.
    pub fn admit(&self, view: &View) -> Result<Leave, Fault> {
        let state = self.state.lock();
        let roll = view.roll.as_ref().map(|roll| &roll.value);
        let is_admitted = match (self.run(view), roll) {
            (Some(run), Some(roll)) => roll.admits(state.node, run, state.memory.as_ref()),
            _ => state.status == Status::Unguarded,
        };
        if is_admitted && view.id == state.store && state.loss.is_none() {
            return Ok(Leave(roll.cloned()));
        }
        drop(state);
        Err(self.doubt())
    }

    /// Runs `work` unless the node has heard of a later settling than its leave's. So what `work` adds to the marks
    /// is either part of the node's answer to that roll call, or never served.
    pub fn under<T>(&self, leave: &Leave, work: impl FnOnce() -> T) -> Result<T, Fault> {
        let state = self.state.lock();
        if leave.0.is_none() || state.memory.as_ref().map(|memory| memory.version.first()) == leave.settling() {
            return Ok(work());
        }
        drop(state);
        Err(self.doubt())
    }

    /// P1: a node that is still on the roll after its commit was not struck off before it. An embedded store's one
    /// node never is.
    pub async fn confirm(&self, leave: &Leave) -> Result<(), Fault> {
        if leave.0.is_none() || self.env.options.shared_store.is_none() {
            return Ok(());
        }
        let now = self.admit(&self.store.view().await?)?;
        if now.settling() == leave.settling() { Ok(()) } else { Err(self.doubt()) }
    }

    /// A tag's rows are below a mark, so others may be too: the run must be ended, and the store settled again.
    pub fn found_loss(&self, leave: &Leave) -> Fault {
        self.state.lock().loss = leave.settling();
        self.doubt()
    }

    /// Holds reservations back until the settler has looked again.
    pub fn doubt(&self) -> Fault {
        self.look_at_store.notify_one();
        self.state.change(|state| {
            if state.status.refusal().is_none() {
                state.status = Status::Unchecked;
            }
            Fault::Unsettled(state.status.refusal().unwrap_or_default().into())
        })
    }
}
