//! A private file that takes its place whole or not at all.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::format::is_export;

pub struct Draft {
    pub file: File,
    path: PathBuf,
    target: PathBuf,
}

impl Draft {
    pub fn begin(target: &Path) -> io::Result<Self> {
        check_replaceable(target)?;
        // A link is followed, and stays a link.
        let target = target.canonicalize().or_else(|_| std::path::absolute(target))?;
        let path = target.with_file_name(format!(".leafd-export-{:016x}", rand::random::<u64>()));
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        Ok(Self { file, path, target })
    }

    pub fn install(self) -> io::Result<()> {
        self.file.sync_all()?;
        check_replaceable(&self.target)?;
        fs::rename(&self.path, &self.target)?;
        File::open(self.target.parent().expect("a file is in a folder"))?.sync_all()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// A slip of the hand must not replace the store, or anything else.
fn check_replaceable(target: &Path) -> io::Result<()> {
    match target.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
        Ok(found) if found.is_file() && is_export(File::open(target)?)? => Ok(()),
        Ok(_) => Err(io::Error::other("it exists and is not an export, so it was left alone: choose another name")),
    }
}
