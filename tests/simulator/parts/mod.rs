//! The simulated surroundings of a node: its machine, process, disk, store and registry.

pub mod disk;
pub mod link;
pub mod machine;
pub mod process;
pub mod registry;
pub mod store;

use std::sync::Arc;
use std::time::Duration;

use leafd::registry::records::ROLL;
use leafd_core::settling::{Place, Roll};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::Notify;

use self::process::Process;
use self::registry::Table;
use self::store::Database;
use crate::ledger::{Past, Segments, Snowflakes};
use crate::world::World;

/// What the nodes of one cluster share, and the ledgers that watch them.
pub struct Site {
    pub world: Arc<World>,
    /// Every server that has been the primary. The last one is now.
    pub databases: Mutex<Vec<Database>>,
    /// A shared SQLite file has none.
    pub has_runs: bool,
    pub unlocked: Notify,
    pub etcd: Option<Mutex<Table>>,
    pub segments: Mutex<Segments>,
    pub snowflakes: Mutex<Snowflakes>,
    pub past: Mutex<Past>,
}

impl Site {
    pub fn new(world: Arc<World>, has_etcd: bool, has_runs: bool) -> Arc<Self> {
        Arc::new(Self {
            world,
            databases: Mutex::new(vec![Database::default()]),
            has_runs,
            past: Mutex::default(),
            unlocked: Notify::new(),
            etcd: has_etcd.then(Mutex::default),
            segments: Mutex::default(),
            snowflakes: Mutex::default(),
        })
    }

    /// The primary.
    pub fn database(&self) -> MappedMutexGuard<'_, Database> {
        MutexGuard::map(self.databases.lock(), |all| all.last_mut().unwrap())
    }

    /// Whether for so long no fault has touched the process, and the store has been settled with nobody joining.
    pub fn is_calm_for(&self, process: &Process, length: Duration) -> bool {
        let (now, past) = (self.world.now(), self.past.lock());
        let database = self.database();
        let is_steady = database
            .contents
            .registry
            .read::<Roll>(ROLL)
            .map_or(past.losses.is_empty() && !past.has_dropped_tables, |roll| {
                roll.run == Some(database.run()) && roll.with_place(Place::Awaited).next().is_none()
            });
        let is_upset = past.last_upset.max(past.two_primaries).is_some_and(|at| now < at + length + process::RECOVERY);
        process.is_calm_for(length) && (!self.world.has_dealt() || is_steady && !is_upset)
    }

    pub fn upset(&self) {
        self.past.lock().last_upset = Some(self.world.now());
    }

    /// The table that has the workers.
    pub fn registry<T>(&self, with: impl FnOnce(&mut Table) -> T) -> T {
        match &self.etcd {
            Some(etcd) => with(&mut etcd.lock()),
            None => with(&mut self.database().contents.registry),
        }
    }
}
