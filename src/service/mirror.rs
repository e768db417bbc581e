//! Each thread's mirror of the tag table, for pipelines that name many tags.
//!
//! A look-up in the table takes a lock and counts a reference, and each of those waits for the cache miss before it.
//! A mirror is locked once for a whole batch, so the batch's tags can all be on their way from memory together.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::HashTable;
use parking_lot::{Mutex, MutexGuard};

use super::{Service, Tag};

pub(super) type Mirrors = thread_local::ThreadLocal<Mutex<HashTable<Arc<Tag>>>>;

/// Retiring a tag waits for this, so it is held only while a batch is answered. Locks are taken in the order mirror,
/// table, tag.
pub struct Mirror<'a> {
    service: &'a Service,
    tags: MutexGuard<'a, HashTable<Arc<Tag>>>,
}

/// A name whose tag is about to be wanted.
#[derive(Clone, Copy)]
pub struct Sought<'a> {
    name: &'a [u8],
    hash: u64,
}

impl Service {
    pub fn mirror(&self) -> Mirror<'_> {
        Mirror { service: self, tags: self.mirrors.get_or_default().lock() }
    }

    /// For a tag that has left the table. A thread that found it there has mirrored it before letting go of its lock.
    pub(super) fn unmirror(&self, tag: &Tag) {
        let hash = self.hash(tag.name.as_bytes());
        for mirror in &self.mirrors {
            if let Ok(entry) = mirror.lock().find_entry(hash, |mirrored| std::ptr::eq(&**mirrored, tag)) {
                entry.remove();
            }
        }
    }

    fn hash(&self, name: &[u8]) -> u64 {
        self.tags.hasher().hash_one(name)
    }
}

impl Mirror<'_> {
    /// Starts to bring the tag into the cache, and doesn't wait for it.
    #[inline]
    pub fn seek<'a>(&self, name: &'a [u8]) -> Sought<'a> {
        let hash = self.service.hash(name);
        self.tags.iter_hash(hash).next().inspect(|likely| prefetch(likely));
        Sought { name, hash }
    }

    /// `None` if the tag is not loaded.
    #[inline]
    pub fn get(&mut self, Sought { name, hash }: Sought) -> Option<&Arc<Tag>> {
        let service = self.service;
        let entry = match self.tags.find_entry(hash, |tag| tag.name.as_bytes() == name) {
            Ok(entry) => entry,
            Err(absent) => {
                absent.into_table().insert_unique(hash, service.loaded(name)?, |tag| service.hash(tag.name.as_bytes()))
            }
        };
        Some(entry.into_mut())
    }
}

#[inline]
fn prefetch(tag: &Tag) {
    const CACHE_LINE: usize = 64;
    for offset in (0..size_of::<Tag>()).step_by(CACHE_LINE) {
        branches::prefetch_read_data::<_, 0>(std::ptr::from_ref(tag).wrapping_byte_add(offset));
    }
}
