//! The simulated surroundings of a node: its machine, process, disk, store and registry.

pub mod disk;
pub mod link;
pub mod machine;
pub mod process;
pub mod registry;
pub mod store;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use self::registry::Table;
use self::store::Database;
use crate::ledger::{Segments, Snowflakes};
use crate::world::World;

/// What the nodes of one cluster share, and the ledgers that watch them.
pub struct Site {
    pub world: Arc<World>,
    pub database: Mutex<Database>,
    pub unlocked: Notify,
    pub etcd: Option<Mutex<Table>>,
    pub segments: Mutex<Segments>,
    pub snowflakes: Mutex<Snowflakes>,
}

impl Site {
    pub fn new(world: Arc<World>, has_etcd: bool) -> Arc<Self> {
        Arc::new(Self {
            world,
            database: Mutex::default(),
            unlocked: Notify::new(),
            etcd: has_etcd.then(Mutex::default),
            segments: Mutex::default(),
            snowflakes: Mutex::default(),
        })
    }

    /// The table that has the workers.
    pub fn registry<T>(&self, with: impl FnOnce(&mut Table) -> T) -> T {
        match &self.etcd {
            Some(etcd) => with(&mut etcd.lock()),
            None => with(&mut self.database.lock().contents.registry),
        }
    }
}
