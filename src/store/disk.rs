//! The sled backend, with what sled 0.34 needs in order to be durable.

use std::fs::{self, File};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::Path;
use std::time::Duration;

use super::StoreError;
use super::backend::{Backend, Batch, Pair};

const CACHE_BYTES: u64 = 2 << 20;
/// Sorts before every table.
const COMMITS: &[u8] = b"#";
const OPEN_ATTEMPTS: u32 = 50;

pub struct Sled {
    db: sled::Db,
    /// sled's log. Its `flush` only starts writeback, so we sync this file ourselves.
    log: File,
    commits: u64,
    /// A copy of that count, written once a commit is synced. sled takes damage to its log for a
    /// write that was cut short, and drops all that follows without a word.
    witness: File,
}

impl Sled {
    /// The caller holds the lock on the state directory.
    pub fn open(dir: &Path) -> Result<Self, StoreError> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        // A kill during an earlier open leaves half a snapshot, which sled reports as corruption.
        for entry in fs::read_dir(dir)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "generating") {
                fs::remove_file(path)?;
            }
        }
        let witnessed = fs::read(dir.join("commits")).unwrap_or_default();
        let config = sled::Config::new().path(dir).cache_capacity(CACHE_BYTES);
        let mut attempts = 1..OPEN_ATTEMPTS;
        let db = loop {
            match config.open() {
                // sled's own lock outlives its last owner for a moment.
                Err(sled::Error::Io(why))
                    if why.to_string().contains("lock") && attempts.next().is_some() =>
                {
                    std::thread::sleep(Duration::from_millis(40));
                }
                opened => break opened?,
            }
        };
        let log = File::open(dir.join("db"))?;
        // Makes the directory entries, and sled's other files, durable once and for all.
        nix::unistd::syncfs(&log).map_err(std::io::Error::from)?;
        let count = |bytes: &[u8]| bytes.try_into().map_or(0, u64::from_be_bytes);
        let commits = db.get(COMMITS)?.map_or(0, |bytes| count(&bytes));
        if let Some(missing @ 1..) = count(&witnessed).checked_sub(commits) {
            return Err(StoreError::Truncated(missing));
        }
        let witness =
            File::options().write(true).create(true).truncate(false).open(dir.join("commits"))?;
        Ok(Self { db, log, commits, witness })
    }
}

impl Backend for Sled {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.db.get(key)?.map(|value| value.to_vec()))
    }

    fn scan(&self, first: &[u8], end: &[u8], most: usize) -> Result<Vec<Pair>, StoreError> {
        let pairs = self.db.range(first..end).take(most);
        pairs.map(|pair| Ok(pair.map(|(key, value)| (key.to_vec(), value.to_vec()))?)).collect()
    }

    fn commit(&mut self, batch: Batch) -> Result<(), StoreError> {
        let mut writes = sled::Batch::default();
        for (key, value) in batch {
            match value {
                Some(value) => writes.insert(key, value),
                None => writes.remove(key),
            }
        }
        self.commits += 1;
        writes.insert(COMMITS, &self.commits.to_be_bytes());
        self.db.apply_batch(writes)?;
        self.db.flush()?;
        self.log.sync_data()?;
        Ok(self.witness.write_all_at(&self.commits.to_be_bytes(), 0)?)
    }

    fn free_bytes(&self) -> u64 {
        let disk = nix::sys::statvfs::fstatvfs(&self.log);
        disk.map_or(u64::MAX, |disk| disk.blocks_available().saturating_mul(disk.fragment_size()))
    }
}

impl From<sled::Error> for StoreError {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(error) => Self::Io(error),
            other => Self::Damaged(other.to_string()),
        }
    }
}
