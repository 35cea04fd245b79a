//! The sled backend, with what sled 0.34 needs in order to be durable.
//!
//! A commit of sled's takes three trips to the disk and wakes half a dozen threads. So ours go to a
//! [`Journal`], and sled gets many at once, less whatever they have overwritten.

use std::fs::{self, File};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::backend::{Backend, Batch, Pair};
use super::blocks::Blocks;
use super::compaction::{self, Compaction};
use super::journal::Journal;
use super::{FORMAT, RESERVE_MIB, StoreError};

const CACHE_BYTES: u64 = 2 << 20;
/// These sort before every table.
const COMMITS: &[u8] = b"#";
const SEED: &[u8] = b"$";
const SUM: &[u8] = b"%";
/// Where the first table begins.
const TABLES: &[u8] = b"a";
const MOVED_AT_ONCE: usize = 4096;
/// Every format keeps its number here, outside any block, so that every release can read it.
const LABEL: &[u8] = b"v";
const OPEN_ATTEMPTS: u32 = 50;
/// The files beside sled's own.
const JOURNAL: &str = "journal";
const COMMIT_COUNT: &str = "commits";
/// sled's file is compacted once it has this many times the bytes that are needed, and this many more.
const WASTEFUL_RATIO: u64 = 6;
const WASTEFUL_BYTES: u64 = 8 << 20;

pub struct Sled {
    dir: PathBuf,
    db: sled::Db,
    /// sled's log. Its `flush` only starts writeback, so we sync this file ourselves.
    log: File,
    blocks: Blocks,
    journal: Journal,
    /// What the journal holds.
    recent: Batch,
    commits: u64,
    /// A copy of that count, written once a commit is synced. Damage to the end of either log
    /// looks like a write that was cut short, and all that follows would be dropped without a word.
    commit_count_file: File,
    compaction: Option<Compaction>,
}

fn config() -> sled::Config {
    sled::Config::new().cache_capacity(CACHE_BYTES)
}

impl Sled {
    /// The caller holds the lock on the state directory.
    pub fn open(dir: &Path) -> Result<Self, StoreError> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let dir = &dir.canonicalize()?;
        // A kill during an earlier open leaves half a snapshot, which sled reports as corruption.
        for entry in fs::read_dir(dir)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "generating") {
                fs::remove_file(path)?;
            }
        }
        let commit_count = fs::read(dir.join(COMMIT_COUNT)).unwrap_or_default();
        let config = config().path(dir);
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
        let format = db.get(LABEL)?.and_then(|label| label.last().map(|&last| u32::from(last)));
        if let Some(newer) = format.filter(|&format| format > FORMAT) {
            return Err(StoreError::Newer(newer));
        }
        let log = File::open(dir.join("db"))?;
        let seed =
            db.get(SEED)?.and_then(|bytes| bytes[..].try_into().ok().map(u32::from_be_bytes));
        let (journal, journaled) = Journal::open(&dir.join(JOURNAL), seed.unwrap_or_default())?;
        // Makes the directory entries, and the other files, durable once and for all.
        nix::unistd::syncfs(&log).map_err(std::io::Error::from)?;
        let count = |bytes: &[u8]| bytes.try_into().map_or(0, u64::from_be_bytes);
        let commits = db.get(COMMITS)?.map_or(0, |bytes| count(&bytes)) + journaled.len() as u64;
        if let Some(missing @ 1..) = count(&commit_count).checked_sub(commits) {
            return Err(StoreError::Truncated(missing));
        }
        // sled passes over damage in the midst of its log, and goes on with what follows.
        let (blocks, sum) =
            (Blocks::open(db.clone())?, db.get(SUM)?.map_or(0, |bytes| count(&bytes)));
        if blocks.sum != sum && !commit_count.is_empty() {
            return Err(StoreError::Incomplete);
        }
        let commit_count_file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(dir.join(COMMIT_COUNT))?;
        let recent = journaled.into_iter().flatten().collect();
        let mut sled = Self {
            dir: dir.clone(),
            blocks,
            db,
            log,
            journal,
            recent,
            commits,
            commit_count_file,
            compaction: None,
        };
        if seed.is_none() {
            sled.leave_format_1()?;
        } else if sled.blocks.sum != sum {
            sled.store(sled::Batch::default())?;
        }
        compaction::remove_leftovers(dir);
        Ok(sled)
    }

    /// Format 1 had no journal, and gave sled each pair as it was. A new store passes through here too.
    fn leave_format_1(&mut self) -> Result<(), StoreError> {
        while self.move_a_page()? {}
        self.checkpoint()
    }

    /// Returns whether there may be more.
    fn move_a_page(&mut self) -> Result<bool, StoreError> {
        let plain = self.db.range(TABLES..).take(MOVED_AT_ONCE);
        let plain = plain.map(|pair| pair.map(|(key, value)| (key.to_vec(), Some(value.to_vec()))));
        let mut plain: Batch = plain.collect::<Result<_, _>>()?;
        plain.remove(LABEL);
        let mut changes = self.blocks.rewrite(&plain)?;
        plain.keys().for_each(|key| changes.remove(&key[..]));
        changes.insert(LABEL, &[0, 0, 0, 0, FORMAT as u8]);
        self.store(changes).map(|()| !plain.is_empty())
    }

    /// Gives sled all that is recent, along with a new seed, which empties the journal.
    fn checkpoint(&mut self) -> Result<(), StoreError> {
        let seed = getrandom::u32().map_err(std::io::Error::from)?;
        let mut changes = self.blocks.rewrite(&std::mem::take(&mut self.recent))?;
        changes.insert(COMMITS, &self.commits.to_be_bytes());
        changes.insert(SEED, &seed.to_be_bytes());
        self.store(changes).map(|()| self.journal.restart(seed))
    }

    fn store(&mut self, mut changes: sled::Batch) -> Result<(), StoreError> {
        changes.insert(SUM, &self.blocks.sum.to_be_bytes());
        if let Some(Err(why)) =
            self.compaction.as_ref().map(|compaction| compaction.follow(changes.clone()))
        {
            self.give_up_compaction(&why);
        }
        self.db.apply_batch(changes)?;
        self.db.flush()?;
        Ok(self.log.sync_data()?)
    }

    /// The copy must not take the room that is kept for running jobs.
    fn is_worth_compacting(&self) -> bool {
        let at_most = WASTEFUL_RATIO * self.blocks.bytes + WASTEFUL_BYTES;
        self.log.metadata().is_ok_and(|log| log.len() > at_most)
            && self.free_bytes() > at_most + (RESERVE_MIB << 20)
    }

    /// Returns whether the copy has taken the store's place.
    fn compact_a_page(&mut self) -> Result<bool, StoreError> {
        let mut compaction = match self.compaction.take() {
            Some(compaction) => compaction,
            None => Compaction::begin(&self.dir, config())?,
        };
        if compaction.copy_a_page(&self.db)? {
            self.compaction = Some(compaction);
            return Ok(false);
        }
        compaction.exchange(&self.dir, &[JOURNAL, COMMIT_COUNT]).map(|()| true)
    }

    fn give_up_compaction(&mut self, why: &dyn std::error::Error) {
        let why = why.source().unwrap_or(why);
        tracing::warn!(
            "the space of expired history will be reused, but cannot be given back: {why}"
        );
        self.compaction = None;
        compaction::remove_leftovers(&self.dir);
    }
}

impl Backend for Sled {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        match self.recent.get(key) {
            Some(value) => Ok(value.clone()),
            None => self.blocks.get(key),
        }
    }

    fn scan(&self, first: &[u8], end: &[u8], most: usize) -> Result<Vec<Pair>, StoreError> {
        self.blocks.scan((first, end), most, &self.recent)
    }

    fn commit(&mut self, batch: Batch) -> Result<(), StoreError> {
        if batch.is_empty() {
            return Ok(());
        }
        let journaled = self.journal.append(&batch)?;
        self.recent.extend(batch);
        self.commits += 1;
        if !journaled {
            self.checkpoint()?;
        }
        Ok(self.commit_count_file.write_all_at(&self.commits.to_be_bytes(), 0)?)
    }

    fn free_bytes(&self) -> u64 {
        let disk = nix::sys::statvfs::fstatvfs(&self.log);
        disk.map_or(u64::MAX, |disk| disk.blocks_available().saturating_mul(disk.fragment_size()))
    }

    fn reclaim_some_space(&mut self) -> Result<bool, StoreError> {
        if self.compaction.is_none() {
            // Blocks shrink only once they have been given the deletions that are in the journal.
            self.checkpoint()?;
            if !self.is_worth_compacting() {
                return Ok(false);
            }
        }
        match self.compact_a_page() {
            Ok(true) => *self = Self::open(&self.dir)?,
            Ok(false) => {}
            Err(why) => self.give_up_compaction(&why),
        }
        Ok(self.compaction.is_some())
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

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(8))]

    #[test]
    fn it_holds_what_a_plain_map_holds_through_checkpoints_and_restarts(
        commits in proptest::collection::vec(
            proptest::collection::btree_map(0..120u8, proptest::option::weighted(0.7, 0..4000usize), 0..60),
            50..100,
        ),
    ) {
        let (dir, mut plain) = (tempfile::tempdir().unwrap(), super::backend::InMemory::default());
        let mut sled = Sled::open(dir.path()).unwrap();
        // Short ones, long ones that compress, and long ones that do not.
        let value = |number: u8, size: usize| match size % 4 {
            0 => vec![number; size],
            1 => (0..size / 32).flat_map(|at| super::digest(&[number, at as u8]).0).collect(),
            _ => vec![number; size / 40],
        };
        for (number, writes) in (0..).zip(commits) {
            let write = |(key, size): (u8, Option<usize>)| (vec![b'a', key], size.map(|size| value(number, size)));
            let batch: Batch = writes.into_iter().map(write).collect();
            sled.commit(batch.clone()).unwrap();
            plain.commit(batch).unwrap();
            if number % 40 == 39 {
                drop(sled);
                sled = Sled::open(dir.path()).unwrap();
            }
            let (key, most) = ([b'a', number], usize::from(number % 7) * 10);
            assert!(sled.scan(&key, b"b", most).unwrap() == plain.scan(&key, b"b", most).unwrap());
            for key in (0..=120).rev().step_by(usize::from(number % 9) + 1).map(|at| [b'a', at]) {
                assert!(sled.get(&key).unwrap() == plain.get(&key).unwrap());
            }
        }
        assert!(sled.db.scan_prefix("B").count() > 1, "the journal never filled");
    }
}

#[test]
fn a_large_store_of_format_1_keeps_every_pair_though_its_conversion_is_interrupted() {
    let dir = tempfile::tempdir().unwrap();
    let pair = |at: u32| ([&b"h"[..], &at.to_be_bytes()].concat(), at.to_string().into_bytes());
    let (pairs, old): (Vec<_>, _) =
        ((0..2 * MOVED_AT_ONCE as u32).map(pair).collect(), sled::open(dir.path()).unwrap());
    pairs.iter().for_each(|(key, value)| drop(old.insert(key, &value[..]).unwrap()));
    let file = || File::create(dir.path().join("other")).unwrap();
    let (blocks, journal) = (
        Blocks::open(old.clone()).unwrap(),
        Journal::open(&dir.path().join("journal"), 0).unwrap().0,
    );
    let (recent, log, commit_count_file) = (Batch::new(), file(), file());
    let mut half = Sled {
        dir: dir.path().into(),
        db: old,
        log,
        blocks,
        journal,
        recent,
        commits: 0,
        commit_count_file,
        compaction: None,
    };
    assert!(half.move_a_page().unwrap());
    assert_eq!(half.db.get(LABEL).unwrap().unwrap(), [0, 0, 0, 0, 3]);
    drop(half);
    for _ in ["converted", "opened again"] {
        assert!(Sled::open(dir.path()).unwrap().scan(b"a", b"z", usize::MAX).unwrap() == pairs);
    }
}

#[test]
fn compaction_keeps_what_is_written_meanwhile_and_survives_an_interruption() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("store");
    let mut sled = Sled::open(&dir).unwrap();
    let mut plain = super::backend::InMemory::default();
    let key = |number: u32| [&b"h"[..], &number.to_be_bytes()].concat();
    // They do not compress, and 200 overflow the journal.
    let value = |seed: u32| {
        (0..60).flat_map(|at: u32| super::digest(&(seed * 60 + at).to_be_bytes()).0).collect()
    };
    let mut commit = |sled: &mut Sled, batch: Batch| {
        sled.commit(batch.clone()).unwrap();
        plain.commit(batch).unwrap();
    };
    commit(&mut sled, (0..12_000).map(|number| (key(number), Some(value(number)))).collect());
    assert!(!sled.reclaim_some_space().unwrap());
    commit(&mut sled, (0..11_400).map(|number| (key(number), None)).collect());
    let size = || fs::metadata(dir.join("db")).unwrap().len();
    let before = size();

    assert!(sled.reclaim_some_space().unwrap());
    drop(sled);
    sled = Sled::open(&dir).unwrap();
    let mut pages = 0;
    while sled.reclaim_some_space().unwrap() {
        pages += 1;
        let rewritten =
            (11_400..12_000).step_by(3).map(|number| (key(number), Some(value(number + pages))));
        commit(&mut sled, rewritten.chain([(key(11_401 + 3 * pages), None)]).collect());
        commit(&mut sled, [(key(pages), Some(vec![1]))].into());
    }
    commit(&mut sled, [(key(0), Some(vec![2]))].into());

    assert!(pages > 1 && size() < before / 2, "{pages} pages, from {before} to {} bytes", size());
    assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 1);
    drop(sled);
    let all = |backend: &dyn Backend| backend.scan(b"a", b"z", usize::MAX).unwrap();
    assert!(all(&Sled::open(&dir).unwrap()) == all(&plain));
}

#[test]
fn a_newer_layout_is_refused_before_anything_else_is_read() {
    let dir = tempfile::tempdir().unwrap();
    let sled = Sled::open(dir.path()).unwrap();
    sled.db.insert(LABEL, &[0, 0, 0, 0, 9]).unwrap();
    sled.db.flush().unwrap();
    drop(sled);
    fs::write(dir.path().join("commits"), 5u64.to_be_bytes()).unwrap();
    assert!(matches!(Sled::open(dir.path()), Err(StoreError::Newer(9))));
}
