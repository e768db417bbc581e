//! The data directory: one process at a time.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use leafd_core::records::NodeState;
use tokio::sync::Mutex;

use super::journal::Journal;
use super::{Disk, Saved};

const STATE: &str = "node.state";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("the data directory {0} is locked by another leafd: stop that one, or give this one its own --data-dir")]
    Locked(PathBuf),
    #[error(
        "can't use {0}: {1}. If the store is whole, moving this file away starts a new node without its marks, \
         which is safe as long as the store was never restored from a backup"
    )]
    Damaged(PathBuf, io::Error),
    #[error("can't use {0}: {1}")]
    Io(PathBuf, io::Error),
}

#[derive(Clone)]
pub struct Directory {
    lock: Arc<File>,
    journal: Arc<Mutex<Journal>>,
}

impl Directory {
    /// Makes the directory, private to this user because the embedded store holds keys.
    pub fn create(path: &Path) -> Result<(), OpenError> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| OpenError::Io(path.into(), error))
    }

    /// What is saved of the node that has the directory, and may be running on it.
    pub fn peek(path: &Path) -> Result<NodeState, OpenError> {
        let state = path.join(STATE);
        match Journal::read(&state) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(OpenError::Io(state, error)),
            saved => Ok(saved.unwrap_or_default().node.unwrap_or_default()),
        }
    }

    pub fn open(path: &Path) -> Result<(Self, Saved), OpenError> {
        Self::create(path)?;
        let failed = |error| OpenError::Io(path.into(), error);
        let lock = File::options().create(true).append(true).open(path.join("lock")).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::Locked(path.into()),
            TryLockError::Error(error) => failed(error),
        })?;
        let state = path.join(STATE);
        let (journal, saved) = Journal::open(&state).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => OpenError::Damaged(state, error),
            _ => OpenError::Io(state, error),
        })?;
        Ok((Self { lock: Arc::new(lock), journal: Arc::new(Mutex::new(journal)) }, saved))
    }

    /// The lock file's inode and birth time, which a copy of the directory doesn't share.
    pub fn id(&self) -> io::Result<String> {
        let metadata = self.lock.metadata()?;
        let born = metadata.created().or_else(|_| metadata.modified())?;
        Ok(format!("{}:{}", metadata.ino(), born.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos()))
    }

    pub async fn close(&self) -> io::Result<()> {
        self.journal.lock().await.seal()
    }
}

#[async_trait]
impl Disk for Directory {
    async fn write(&self, changes: Saved) -> io::Result<()> {
        // The guard goes with the work, so writes stay in order even if this caller is cancelled.
        let mut journal = self.journal.clone().lock_owned().await;
        tokio::task::spawn_blocking(move || journal.append(changes)).await?
    }
}
