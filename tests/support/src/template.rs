//! Initialised database folders, made once and copied: a copy is many times cheaper.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;

use crate::run;

/// Fills `data` with what `initialise` puts there, which is run once for each build of `server`.
pub(crate) fn fill(data: &Path, server: &Path, initialise: impl FnOnce()) {
    let mut build = DefaultHasher::new();
    (server, fs::metadata(server).unwrap().modified().unwrap()).hash(&mut build);
    // Beside the test binaries, so that `cargo clean` removes it.
    let cache = std::env::current_exe().unwrap().with_file_name(format!("database-{:x}", build.finish()));
    let lock = File::create(cache.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if cache.exists() {
        drop(lock);
        return copy(&cache, data);
    }
    initialise();
    let draft = cache.with_extension("draft");
    copy(data, &draft);
    fs::rename(draft, cache).unwrap();
}

/// Makes `to` a copy of the folder `from`, whatever was there.
pub(crate) fn copy(from: &Path, to: &Path) {
    if to.exists() {
        fs::remove_dir_all(to).unwrap();
    }
    run(Command::new("cp").args(["-R", "--sparse=always", "--preserve=mode"]).arg(from).arg(to));
}
