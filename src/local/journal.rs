//! The file that holds a node's state, laid out so that damage can be told from a write that a crash cut short.
//!
//! ```text
//! header  magic (8) | format (4) | file size (8) | sealed (8) | CRC-32 of those (4)
//! frames  from offset 512, each: length (4) | CRC-32 (4) | JSON of a `Saved`
//! zeros   up to the file size
//! ```
//!
//! Numbers are big-endian. The frames before `sealed` were durable when the header was written, so a fault in one of
//! them is damage. Only the frame at `sealed` can be torn, and nothing was served on the strength of a torn frame.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};

use super::Saved;

const MAGIC: &[u8; 8] = b"leafd\0ns";
const FORMAT: u32 = 1;
const HEADER_BYTES: usize = 32;
const FIRST_FRAME: usize = 512;
const LEAST_SIZE: usize = 64 * 1024;

pub struct Journal {
    path: PathBuf,
    file: File,
    size: usize,
    end: usize,
}

impl Journal {
    pub fn open(path: &Path) -> io::Result<(Self, Saved)> {
        if !path.try_exists()? {
            return Ok((Self::create(path, &Saved::default())?, Saved::default()));
        }
        let bytes = fs::read(path)?;
        let (saved, end) = parse(&bytes)?;
        let file = File::options().write(true).open(path)?;
        // A killed process may have left its last frame unsynced, and the next header will seal it.
        file.sync_data()?;
        Ok((Self { path: path.into(), file, size: bytes.len(), end }, saved))
    }

    pub fn read(path: &Path) -> io::Result<Saved> {
        Ok(parse(&fs::read(path)?)?.0)
    }

    pub fn append(&mut self, changes: Saved) -> io::Result<()> {
        let frame = frame(&changes)?;
        if self.end + frame.len() > self.size {
            // If this fails, `file` may no longer be the one at `path`. So the next append must come here too.
            self.end = self.size;
            let mut saved = Self::read(&self.path)?;
            saved.apply(changes);
            *self = Self::create(&self.path, &saved)?;
            return Ok(());
        }
        self.file.write_all_at(&frame, self.end as u64)?;
        self.file.write_all_at(&header(self.size, self.end), 0)?;
        self.file.sync_data()?;
        self.end += frame.len();
        Ok(())
    }

    /// Declares the last frame whole too, so that after a clean stop any damage is noticed.
    pub fn seal(&self) -> io::Result<()> {
        if self.end < self.size {
            self.file.write_all_at(&header(self.size, self.end), 0)?;
        }
        self.file.sync_data()
    }

    fn create(path: &Path, saved: &Saved) -> io::Result<Self> {
        let frame = frame(saved)?;
        let end = FIRST_FRAME + frame.len();
        let size = LEAST_SIZE.max(2 * end);
        let mut bytes = header(size, end);
        bytes.resize(FIRST_FRAME, 0);
        bytes.extend(frame);
        bytes.resize(size, 0);

        let draft = path.with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(&bytes)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(path.parent().expect("the journal is in a directory"))?.sync_all()?;
        Ok(Self { path: path.into(), file, size, end })
    }
}

fn header(size: usize, sealed: usize) -> Vec<u8> {
    let mut header = MAGIC.to_vec();
    header.put_u32(FORMAT);
    header.put_u64(size as u64);
    header.put_u64(sealed as u64);
    header.put_u32(crc32fast::hash(&header));
    header
}

fn frame(saved: &Saved) -> io::Result<Vec<u8>> {
    let json = serde_json::to_vec(saved)?;
    let mut frame = Vec::with_capacity(8 + json.len());
    frame.put_u32(json.len().try_into().map_err(io::Error::other)?);
    frame.put_u32(crc32fast::hash(&json));
    frame.extend(json);
    Ok(frame)
}

/// The state, and where the next frame goes.
fn parse(bytes: &[u8]) -> io::Result<(Saved, usize)> {
    let damaged = |what: String| io::Error::new(io::ErrorKind::InvalidData, what);
    let Some(mut fields) = bytes.get(..HEADER_BYTES).and_then(|header| header.strip_prefix(MAGIC)) else {
        return Err(damaged("it is truncated or corrupt: it has no header".into()));
    };
    let (format, size, sealed, checksum) = (fields.get_u32(), fields.get_u64(), fields.get_u64(), fields.get_u32());
    if checksum != crc32fast::hash(&bytes[..HEADER_BYTES - 4]) {
        return Err(damaged("it is corrupt: its header has the wrong checksum".into()));
    }
    if format != FORMAT {
        return Err(io::Error::other(format!("it has format {format}, and this leafd reads {FORMAT}: upgrade leafd")));
    }
    if size != bytes.len() as u64 {
        return Err(damaged(format!("it is truncated or corrupt: it has {} bytes of {size}", bytes.len())));
    }
    let (mut saved, mut end) = (Saved::default(), FIRST_FRAME);
    while let Some(json) = bytes.get(end..).and_then(whole_frame) {
        saved.apply(serde_json::from_slice(json)?);
        end += 8 + json.len();
    }
    if (end as u64) < sealed {
        return Err(damaged(format!("it is corrupt at byte {end}")));
    }
    Ok((saved, end))
}

fn whole_frame(mut bytes: &[u8]) -> Option<&[u8]> {
    let (length, checksum) = (bytes.try_get_u32().ok()?, bytes.try_get_u32().ok()?);
    bytes.get(..length as usize).filter(|json| length > 0 && crc32fast::hash(json) == checksum)
}

#[cfg(test)]
mod tests {
    use super::*;
    use leafd_core::segment::Mark;
    use leafd_core::segment::TagName;

    fn mark(tag: u64, high: u64) -> Saved {
        let name = TagName::parse(format!("tag-{tag}").as_bytes()).unwrap();
        Saved { marks: [(name, Mark { high, ..Mark::default() })].into(), ..Saved::default() }
    }

    #[test]
    fn it_keeps_the_last_of_every_mark_as_it_fills_and_is_rewritten() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state");
        let (mut journal, mut expected) = Journal::open(&path).unwrap();
        for high in 0..200 {
            let mut changes = Saved::default();
            (0..40).for_each(|tag| changes.apply(mark(high * 13 + tag, high)));
            expected.apply(changes.clone());
            journal.append(changes).unwrap();
        }
        assert!(journal.size > LEAST_SIZE);
        assert_eq!(Journal::open(&path).unwrap().1.marks, expected.marks);
    }

    #[test]
    fn only_a_torn_last_frame_is_passed_over() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state");
        let mut journal = Journal::open(&path).unwrap().0;
        journal.append(mark(1, 10)).unwrap();
        let last_frame = journal.end;
        journal.append(mark(1, 20)).unwrap();
        let flipped = |at: usize| {
            let mut bytes = fs::read(&path).unwrap();
            bytes[at] ^= 1;
            parse(&bytes).map(|(saved, _)| saved.marks)
        };
        for at in (0..HEADER_BYTES).chain(FIRST_FRAME..last_frame) {
            assert!(flipped(at).is_err(), "byte {at}");
        }
        for at in last_frame..journal.end {
            assert_eq!(flipped(at).unwrap(), mark(1, 10).marks);
        }
        journal.seal().unwrap();
        assert!(flipped(journal.end - 1).is_err());
        assert!(parse(&fs::read(&path).unwrap()[..LEAST_SIZE - 1]).is_err());
    }
}
