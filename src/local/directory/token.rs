//! The token file, which tells a data directory from a copy of it, and from a backup that was restored over it.
//!
//! It is an empty file that is often made anew under a new name, and the journal records which file it is. A copy has
//! another file under that name. So has a restored backup, or else it has a newer token left over.
//!
//! A renewal takes four steps, each durable before the next:
//!
//! 1. Make a draft. Drafts count for nothing until the journal names them.
//! 2. Record it in the journal, with the names of the tokens that it replaces.
//! 3. Give it its final name.
//! 4. Remove the others.
//!
//! So a crash leaves only tokens that the journal knows. No write is acknowledged before step 4 is over, so a backup
//! that lacks such a write has never heard of the token that came with it.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

const PREFIX: &str = "token-";
const DRAFT: &str = ".new";

/// What a file keeps through `chown`, `chmod`, `touch`, a rename and a remount, and a copy of it doesn't share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    inode: u64,
    /// Since 1970, if the file system says.
    born_ns: Option<u64>,
}

impl Identity {
    pub fn of(file: &Metadata) -> Self {
        let born = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Self { inode: file.ino(), born_ns: born.and_then(|born| born.as_nanos().try_into().ok()).filter(|&ns| ns > 0) }
    }

    /// In format 1, a directory's id was the identity of its lock file.
    fn in_format_1(id: &str) -> Option<Self> {
        let (inode, born) = id.split_once(':')?;
        Some(Self { inode: inode.parse().ok()?, born_ns: Some(born.parse().ok()?) })
    }

    fn matches(self, other: Self) -> bool {
        self.inode == other.inode && self.born_ns.zip(other.born_ns).is_none_or(|(one, other)| one == other)
    }
}

/// The tokens and drafts in a directory, by name.
pub type Found = BTreeMap<String, Identity>;

/// The journal's record of the token.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenFile {
    name: String,
    identity: Identity,
    /// The one id that it vouches for. So a copy that has a token of its own stays a copy until it saves its new id.
    directory_id: String,
    /// Files that a crash may have kept from being removed.
    replaces: Vec<String>,
}

impl TokenFile {
    /// Step 1.
    pub fn draft(directory: &Path, directory_id: &str) -> io::Result<Self> {
        let replaces = find(directory, None)?.into_keys().collect();
        let name = format!("{PREFIX}{:016x}", rand::random::<u64>());
        let path = directory.join(format!("{name}{DRAFT}"));
        let file = File::create_new(&path)?;
        let synced = file.sync_all().and_then(|()| File::open(directory)?.sync_all()).and_then(|()| file.metadata());
        let metadata = synced.inspect_err(|_| drop(fs::remove_file(&path)))?;
        Ok(Self { name, identity: Identity::of(&metadata), directory_id: directory_id.into(), replaces })
    }

    /// Steps 3 and 4.
    pub fn install(&self, directory: &Path) -> io::Result<()> {
        fs::rename(directory.join(self.draft_name()), directory.join(&self.name))?;
        // Otherwise a power cut could leave only the draft, and a restore would find no newer token.
        File::open(directory)?.sync_all()?;
        remove(directory, &self.replaces)
    }

    /// Makes the directory a copy, whatever its journal says.
    pub fn revoke(&self, directory: &Path) -> io::Result<()> {
        remove(directory, &[self.draft_name(), self.name.clone()])
    }

    fn draft_name(&self) -> String {
        format!("{}{DRAFT}", self.name)
    }
}

fn remove(directory: &Path, names: &[String]) -> io::Result<()> {
    for name in names {
        if_present(fs::remove_file(directory.join(name)))?;
    }
    File::open(directory)?.sync_all()
}

pub fn find(directory: &Path, recorded: Option<&TokenFile>) -> io::Result<Found> {
    let mut names = Vec::new();
    for entry in fs::read_dir(directory)? {
        names.extend(entry?.file_name().into_string().ok().filter(|name| is_token_or_draft(name)));
    }
    // A listing can miss a file that a running node is renaming. Looking for it in this order can't.
    names.extend(recorded.into_iter().flat_map(|token| [token.draft_name(), token.name.clone()]));
    let mut found = Found::new();
    for name in names {
        found.extend(if_present(fs::metadata(directory.join(&name)))?.map(|file| (name, Identity::of(&file))));
    }
    Ok(found)
}

/// Exact, so that no file of the user's is ever removed.
fn is_token_or_draft(name: &str) -> bool {
    let digits = name.strip_suffix(DRAFT).unwrap_or(name).strip_prefix(PREFIX);
    digits.is_some_and(|digits| digits.len() == 16 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

pub fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound, StaleNetworkFileHandle};
    match outcome {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | StaleNetworkFileHandle) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Whether the state that holds `saved_id` and `recorded` was last written in the directory that has these files.
pub fn is_original(saved_id: &str, recorded: Option<&TokenFile>, found: &Found, lock: Option<Identity>) -> bool {
    let mut tokens = found.keys().filter(|name| !name.ends_with(DRAFT));
    let Some(token) = recorded else {
        // A token beside a journal of format 1 shows that a backup from before the upgrade was restored.
        let same_lock = Identity::in_format_1(saved_id).zip(lock).is_some_and(|(saved, lock)| saved.matches(lock));
        return same_lock && tokens.next().is_none();
    };
    let is_it = |name: &String| found.get(name).is_some_and(|file| file.matches(token.identity));
    token.directory_id == saved_id
        && (is_it(&token.name) || is_it(&token.draft_name()))
        && tokens.all(|name| *name == token.name || token.replaces.contains(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOCK: Identity = Identity { inode: 1000, born_ns: Some(5) };

    /// What is durable in a directory, on a file system that reuses an inode as soon as it can.
    #[derive(Clone, Debug)]
    struct Model {
        saved_id: String,
        recorded: Option<TokenFile>,
        files: Found,
        /// Counts the writes that were acknowledged.
        acknowledged: u32,
        clock: u64,
        has_birth_times: bool,
    }

    impl Model {
        fn format_1(has_birth_times: bool) -> Self {
            let saved_id = "1000:5".into();
            Self { saved_id, recorded: None, files: Found::new(), acknowledged: 0, clock: 10, has_birth_times }
        }

        fn is_original(&self) -> bool {
            let lock = Identity { born_ns: LOCK.born_ns.filter(|_| self.has_birth_times), ..LOCK };
            is_original(&self.saved_id, self.recorded.as_ref(), &self.files, Some(lock))
        }

        fn make(&mut self, name: String) -> Identity {
            self.clock += 1;
            let inode = (1..).find(|&inode| self.files.values().all(|file| file.inode != inode)).unwrap();
            *self.files.entry(name).or_insert(Identity { inode, born_ns: self.has_birth_times.then_some(self.clock) })
        }

        /// Every state that a power cut can leave during a renewal, and last the one after it.
        fn renewal(&self, id: &str) -> Vec<Self> {
            let (name, mut next) = (format!("{PREFIX}{:016x}", self.clock), self.clone());
            let identity = next.make(format!("{name}{DRAFT}"));
            let mut states = vec![next.clone()];
            let replaces = Vec::from_iter(self.files.keys().cloned());
            let token = TokenFile { name, identity, directory_id: id.into(), replaces };
            next.recorded = Some(token.clone());
            states.push(next.clone());
            next.files.remove(&token.draft_name());
            next.files.insert(token.name, identity);
            // Any of the removals may be lost.
            for removed in 0..1 << token.replaces.len() {
                let mut state = next.clone();
                for (_, name) in token.replaces.iter().enumerate().filter(|(bit, _)| removed & 1 << bit != 0) {
                    state.files.remove(name);
                }
                states.push(state);
            }
            states.push(Self { acknowledged: self.acknowledged + 1, ..states[states.len() - 1].clone() });
            states
        }

        /// As `cp -a` does it, or with `delete` as `rsync --delete` does: files that are still there are kept.
        fn restored(&self, backup: &Self, delete: bool) -> Self {
            let mut state = Self { recorded: backup.recorded.clone(), ..self.clone() };
            state.files.retain(|name, _| !delete || backup.files.contains_key(name));
            for name in backup.files.keys() {
                state.make(name.clone());
            }
            state
        }
    }

    /// Visits every history of so many renewals, each cut short anywhere or not at all.
    fn explore(history: &mut Vec<Model>, renewals: u32, visit: &mut impl FnMut(&[Model])) {
        visit(history);
        let last = history[history.len() - 1].clone();
        for state in if renewals > 0 { last.renewal(&last.saved_id) } else { Vec::new() } {
            history.push(state);
            explore(history, renewals - 1, visit);
            history.pop();
        }
    }

    #[test]
    fn no_series_of_crashes_looks_like_a_copy() {
        for has_birth_times in [true, false] {
            explore(&mut vec![Model::format_1(has_birth_times)], 4, &mut |history| {
                assert!(history[history.len() - 1].is_original(), "{history:#?}");
            });
        }
    }

    #[test]
    fn a_restore_that_loses_a_renewal_is_a_copy_wherever_the_backup_and_the_crash_fell() {
        let mut restores = 0;
        for (has_birth_times, delete) in [(true, false), (true, true), (false, false)] {
            explore(&mut vec![Model::format_1(has_birth_times)], 4, &mut |history| {
                let now = &history[history.len() - 1];
                // With its newer token deleted, a backup of format 1 has only the lock to go by.
                let judged = history.iter().filter(|backup| !delete || backup.recorded.is_some());
                for backup in judged.filter(|backup| backup.acknowledged < now.acknowledged) {
                    assert!(!now.restored(backup, delete).is_original(), "{backup:#?} over {now:#?}");
                    restores += 1;
                }
            });
        }
        assert!(restores > 1000, "{restores}");
    }

    #[test]
    fn a_copy_stays_one_until_its_new_id_is_saved() {
        let backup = Model::format_1(true).renewal("1000:5").pop().unwrap();
        let copy = backup.renewal("1000:5").pop().unwrap().restored(&backup, false);
        let mut states = copy.renewal("fresh");
        assert!(states.iter().all(|state| !state.is_original()));
        assert!(Model { saved_id: "fresh".into(), ..states.pop().unwrap() }.is_original());
    }

    #[test]
    fn format_1_is_judged_by_its_lock() {
        let judge = |id, lock| is_original(id, None, &Found::new(), lock);
        assert!(judge("1000:5", Some(LOCK)) && judge("1000:6", Some(Identity { born_ns: None, ..LOCK })));
        assert!(!judge("1000:6", Some(LOCK)) && !judge("1001:5", Some(LOCK)));
        assert!(!judge("1000:5", None) && !judge("", Some(LOCK)));
    }
}
