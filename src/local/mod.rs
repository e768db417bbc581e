//! What this node must remember across a crash: its identity, its marks and its grant.

mod directory;
mod journal;

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::directory::{Directory, OpenError};
use crate::ids::grant::{Grant, Token};
use crate::ids::layout::Layout;
use crate::ids::name::TagName;
use crate::ids::rows::Mark;
use crate::ids::time::Time;
use crate::registry::records::Cluster;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: Token,
    /// What tells this directory from a copy of it: see [`Directory::identity`].
    pub home: String,
    /// Recorded with the first snowflake worker.
    pub layout: Option<Layout>,
    /// No snowflake ID from this directory has a later time.
    pub used: Time,
    pub grant: Option<Grant>,
    /// The serial of the report being sent, saved before it is.
    pub pending: Option<Token>,
    /// The cluster as it was last checked, and where its registry was then. The grant is good only there.
    pub cluster: Option<Cluster>,
    pub registry: Vec<String>,
    /// Where the store was when this node last served from it, unless it was the embedded one.
    pub shared_store: Option<String>,
    /// A start with `--adopt` has had its effect, and none has gone without the flag since.
    #[serde(default)]
    pub adopted: bool,
    /// The embedded store has been made, so an empty one is damage and not a first start.
    pub has_embedded_store: bool,
    /// The embedded store was copied along with this state, and must not pass for the original.
    pub embedded_store_is_copy: bool,
}

impl Node {
    /// Keeps the marks, and gives up everything that the original may still be using.
    pub fn become_new(&mut self, id: Token) {
        (self.id, self.grant, self.pending) = (id, None, None);
    }
}

/// The whole state, or the part of it that has changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Saved {
    pub node: Option<Node>,
    pub marks: BTreeMap<TagName, Mark>,
}

impl Saved {
    pub fn apply(&mut self, changes: Self) {
        self.node = changes.node.or(self.node.take());
        self.marks.extend(changes.marks);
    }
}

#[async_trait]
pub trait Disk: Send + Sync {
    /// Keeps all of the changes or none. After `Ok` they survive a power cut. Writes take effect in the order of calls.
    async fn write(&self, changes: Saved) -> io::Result<()>;
}

/// The state in memory. A change shows at once, and is durable once a [`flush`](Self::flush) after it returns `Ok`.
pub struct Local {
    state: Mutex<State>,
    /// The disk, and the version that it holds.
    disk: tokio::sync::Mutex<(Box<dyn Disk>, u64)>,
}

#[derive(Default)]
struct State {
    node: Node,
    marks: BTreeMap<TagName, Mark>,
    version: u64,
    /// The versions at which the node, and each mark that is not yet saved, last changed.
    node_version: u64,
    unsaved: BTreeMap<TagName, u64>,
}

impl Local {
    pub fn new(disk: Box<dyn Disk>, saved: Saved) -> Self {
        let state = State { node: saved.node.unwrap_or_default(), marks: saved.marks, ..State::default() };
        Self { state: Mutex::new(state), disk: tokio::sync::Mutex::new((disk, 0)) }
    }

    pub fn node(&self) -> Node {
        self.state.lock().node.clone()
    }

    pub fn change_node(&self, change: impl FnOnce(&mut Node)) {
        let mut state = self.state.lock();
        let before = state.node.clone();
        change(&mut state.node);
        if state.node != before {
            state.version += 1;
            state.node_version = state.version;
        }
    }

    pub fn mark(&self, name: &TagName) -> Mark {
        self.state.lock().marks.get(name).copied().unwrap_or_default()
    }

    pub fn raise_mark(&self, name: &TagName, to: Mark) {
        let state = &mut *self.state.lock();
        let old = state.marks.get(name).copied().unwrap_or_default();
        if old.raised_to(to) != old {
            state.marks.insert(name.clone(), old.raised_to(to));
            state.version += 1;
            state.unsaved.insert(name.clone(), state.version);
        }
    }

    /// Up to `count` marks, in order of name.
    pub fn marks_after(&self, name: Option<&TagName>, count: usize) -> Vec<(TagName, Mark)> {
        let range = (name.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let state = self.state.lock();
        state.marks.range::<TagName, _>(range).take(count).map(|(name, mark)| (name.clone(), *mark)).collect()
    }

    /// Callers that come during a write share the next one.
    pub async fn flush(&self) -> io::Result<()> {
        let wanted = self.state.lock().version;
        let (disk, written) = &mut *self.disk.lock().await;
        if *written >= wanted {
            return Ok(());
        }
        let (version, changes) = {
            let state = self.state.lock();
            let node = (state.node_version > *written).then(|| state.node.clone());
            let marks = state.unsaved.keys().map(|name| (name.clone(), state.marks[name])).collect();
            (state.version, Saved { node, marks })
        };
        disk.write(changes).await?;
        *written = version;
        self.state.lock().unsaved.retain(|_, changed| *changed > version);
        Ok(())
    }
}
