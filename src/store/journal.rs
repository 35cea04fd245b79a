//! The commits that sled has yet to be given. The file is written over in place, so a commit is one
//! write and one sync, with no new size or extent to record.
//!
//! Each commit is one of the [`frames`](super::frames), whose checksums start from a random seed. A
//! frame that was left under another seed is therefore never valid, even though users choose much of
//! what the file holds.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::backend::{Batch, writes_of};
use super::frames::{Coverage, Cursor, HEADER_BYTES};
use super::writes;

/// It bounds both the memory that recent writes take, and the pause while sled is given them.
pub const BYTES: usize = 256 << 10;
const COVERAGE: Coverage = Coverage::LengthAndPayload;

pub struct Journal {
    file: File,
    /// Where the next commit goes.
    end: Cursor,
}

impl Journal {
    /// Also returns the commits that it holds under `seed`, up to the first that was cut short.
    pub fn open(path: &Path, seed: u32) -> io::Result<(Self, Vec<Batch>)> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let mut bytes = Vec::with_capacity(BYTES);
        (&file).read_to_end(&mut bytes)?;
        file.write_all_at(&vec![0; BYTES.saturating_sub(bytes.len())], bytes.len() as u64)?;

        let mut end = Cursor::start(COVERAGE, seed);
        let mut commits = Vec::new();
        while let Some(payload) = end.read(&bytes) {
            let owned = |(key, value): writes::Write| (key.into(), value.map(Vec::from));
            commits.push(writes::decode(payload).map(owned).collect());
        }
        Ok((Self { file, end }, commits))
    }

    /// Returns once the batch, which is not empty, would survive a power cut; or false if there is no
    /// room for it.
    pub fn append(&mut self, batch: &Batch) -> io::Result<bool> {
        let length: usize = writes_of(batch).map(writes::size).sum();
        if self.end.offset() + HEADER_BYTES + length > BYTES {
            return Ok(false);
        }
        let mut payload = Vec::with_capacity(length);
        for write in writes_of(batch) {
            writes::encode(write, &mut payload);
        }
        let (frame, end) = self.end.encode(&payload);
        self.file.write_all_at(&frame, self.end.offset() as u64)?;
        self.file.sync_data()?;
        self.end = end;
        Ok(true)
    }

    /// All that it holds is safe elsewhere, along with this new seed.
    pub fn restart(&mut self, seed: u32) {
        self.end = Cursor::start(COVERAGE, seed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(key: &str, value: &str) -> Batch {
        [(key.into(), Some(value.into())), (b"gone".into(), None)].into()
    }

    #[test]
    fn a_journal_has_the_bytes_that_earlier_releases_wrote() {
        // Each row is a frame's length, checksum and batch.
        let golden = [
            ["0000000e", "02b0fb78", "0001610001310004676f6e65ffff"],
            ["0000000d", "04bde363", "00016200000004676f6e65ffff"],
        ];
        let mut expected = hex::decode(golden.as_flattened().concat()).unwrap();
        expected.resize(BYTES, 0);

        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("journal");
        let commits = [batch("a", "1"), batch("b", "")];
        let (mut journal, _) = Journal::open(&path, 7).unwrap();
        for commit in &commits {
            assert!(journal.append(commit).unwrap());
        }
        assert!(std::fs::read(&path).unwrap() == expected);
        assert_eq!(Journal::open(&path, 7).unwrap().1, commits);
    }

    #[test]
    fn a_journal_that_is_cut_anywhere_holds_whole_commits_of_its_own_seed() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("journal");
        let (mut journal, _) = Journal::open(&path, 1).unwrap();
        let commits = [batch("a", "1"), batch("b", "")];
        let [old, new] = [1, 2].map(|seed| {
            journal.restart(seed);
            for commit in &commits {
                assert!(journal.append(commit).unwrap());
            }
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
}
