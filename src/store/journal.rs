//! The commits that sled has yet to be given. The file is written over in place, so a commit is one
//! write and one sync, with no new size or extent to record.
//!
//! It is a run of frames: a length, a checksum, and a batch. Each checksum goes on from the one before,
//! and the first from a random seed. So nothing checks that was left under another seed, though users
//! choose much of what is here.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::backend::Batch;

/// It bounds both the memory that recent writes take, and the pause while sled is given them.
pub const BYTES: usize = 256 << 10;
const HEADER: usize = 8;
/// In place of a value's length.
const DELETED: u16 = u16::MAX;

pub struct Journal {
    file: File,
    /// Where the last frame ends, and its checksum.
    end: usize,
    checksum: u32,
}

fn checksum(before: u32, batch: &[u8]) -> u32 {
    let mut sum = crc32fast::Hasher::new_with_initial(before);
    sum.update(&(batch.len() as u32).to_be_bytes());
    sum.update(batch);
    sum.finalize()
}

/// Each key and value comes after a two-byte length.
fn encode(batch: &Batch, out: &mut Vec<u8>) {
    for field in batch.iter().flat_map(|(key, value)| [Some(key), value.as_ref()]) {
        out.extend(field.map_or(DELETED, |bytes| bytes.len() as u16).to_be_bytes());
        out.extend_from_slice(field.map_or(&[], Vec::as_slice));
    }
}

fn decode(mut bytes: &[u8]) -> Option<Batch> {
    fn field(bytes: &mut &[u8]) -> Option<Option<Vec<u8>>> {
        match u16::from_be_bytes(bytes.split_off(..2)?.try_into().ok()?) {
            DELETED => Some(None),
            length => bytes.split_off(..length.into()).map(|field| Some(field.into())),
        }
    }
    let mut batch = Batch::new();
    while !bytes.is_empty() {
        batch.insert(field(&mut bytes)??, field(&mut bytes)?);
    }
    Some(batch)
}

impl Journal {
    /// Also returns the commits that it holds under `seed`, up to the first that was cut short.
    pub fn open(path: &Path, seed: u32) -> io::Result<(Self, Vec<Batch>)> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let mut bytes = Vec::with_capacity(BYTES);
        (&file).read_to_end(&mut bytes)?;
        file.write_all_at(&vec![0; BYTES.saturating_sub(bytes.len())], bytes.len() as u64)?;

        let (mut journal, mut commits) = (Self { file, end: 0, checksum: seed }, Vec::new());
        while let Some(([a, b, c, d, sum @ ..], rest)) =
            bytes[journal.end..].split_first_chunk::<HEADER>()
            && let Some(frame @ [_, ..]) = rest.get(..u32::from_be_bytes([*a, *b, *c, *d]) as usize)
            && checksum(journal.checksum, frame).to_be_bytes() == *sum
            && let Some(batch) = decode(frame)
        {
            (journal.end, journal.checksum) =
                (journal.end + HEADER + frame.len(), u32::from_be_bytes(*sum));
            commits.push(batch);
        }
        Ok((journal, commits))
    }

    /// Returns once the batch, which is not empty, would survive a power cut; or false if there is no
    /// room for it.
    pub fn append(&mut self, batch: &Batch) -> io::Result<bool> {
        let sizes =
            batch.iter().map(|(key, value)| 4 + key.len() + value.as_ref().map_or(0, Vec::len));
        let length: usize = sizes.sum();
        if self.end + HEADER + length > BYTES {
            return Ok(false);
        }
        let mut frame = Vec::with_capacity(HEADER + length);
        frame.extend([(length as u32).to_be_bytes(), [0; 4]].as_flattened());
        encode(batch, &mut frame);
        let sum = checksum(self.checksum, &frame[HEADER..]);
        frame[4..HEADER].copy_from_slice(&sum.to_be_bytes());
        self.file.write_all_at(&frame, self.end as u64)?;
        self.file.sync_data()?;
        (self.end, self.checksum) = (self.end + frame.len(), sum);
        Ok(true)
    }

    /// All that it holds is safe elsewhere, along with this new seed.
    pub fn restart(&mut self, seed: u32) {
        (self.end, self.checksum) = (0, seed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(key: &str, value: &str) -> Batch {
        [(key.into(), Some(value.into())), (b"gone".into(), None)].into()
    }

    #[test]
    fn a_journal_that_is_cut_anywhere_holds_whole_commits_of_its_own_seed() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("journal");
        let (mut journal, commits) =
            (Journal::open(&path, 1).unwrap().0, [batch("a", "1"), batch("b", "")]);
        let [old, new] = [1, 2].map(|seed| {
            journal.restart(seed);
            commits.iter().for_each(|commit| assert!(journal.append(commit).unwrap()));
            std::fs::read(&path).unwrap()
        });
        let found = |cut| {
            std::fs::write(&path, [&new[..cut], &old[cut..]].concat()).unwrap();
            Journal::open(&path, 2).unwrap().1
        };
        let mut steps: Vec<_> = (0..60).map(found).collect();
        steps.dedup();
        assert_eq!(steps, [&commits[..0], &commits[..1], &commits]);
    }

    #[test]
    fn a_frame_of_format_1_still_reads() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, b"\0\0\0\x0e\x02\xb0\xfb\x78\0\x01a\0\x011\0\x04gone\xff\xff")
            .unwrap();
        assert_eq!(Journal::open(file.path(), 7).unwrap().1, [batch("a", "1")]);
    }
}
