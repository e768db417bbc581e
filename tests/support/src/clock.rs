//! A wall clock that a test can step, through libfaketime. The monotonic clocks are left alone.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

/// Give it to [`NodeBuilder::clock`](crate::NodeBuilder::clock). It starts out right.
pub struct FakeClock(TempDir);

impl Default for FakeClock {
    fn default() -> Self {
        Self::offset_ms(0)
    }
}

impl FakeClock {
    pub fn offset_ms(offset: i64) -> Self {
        let clock = Self(tempfile::tempdir().unwrap());
        clock.set_offset_ms(offset);
        clock
    }

    /// Puts the clock so far ahead of the true time, or behind it, at once.
    pub fn set_offset_ms(&self, offset: i64) {
        // Renamed into place, since the process reads the file at every look at the clock.
        let draft = self.0.path().join("draft");
        fs::write(&draft, format!("{:+.3}\n", offset as f64 / 1000.0)).unwrap();
        fs::rename(draft, self.file()).unwrap();
    }

    /// The variables that put a process on this clock.
    pub fn env(&self) -> [(&'static str, OsString); 5] {
        [
            ("LD_PRELOAD", library().into()),
            ("FAKETIME_TIMESTAMP_FILE", self.file().into()),
            ("FAKETIME_NO_CACHE", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
            ("FAKETIME_DISABLE_SHM", "1".into()),
        ]
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("offset")
    }
}

fn library() -> PathBuf {
    let per_architecture = fs::read_dir("/usr/lib").unwrap().map(|entry| entry.unwrap().path());
    per_architecture
        .chain(["/usr/lib".into(), "/usr/local/lib".into()])
        .map(|dir| dir.join("faketime/libfaketimeMT.so.1"))
        .find(|file| file.exists())
        .expect("libfaketime is not installed: run scripts/test")
}
