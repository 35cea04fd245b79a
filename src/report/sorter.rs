//! Sorting a listing of any length in a fixed amount of memory.
//!
//! What does not fit is written out in sorted runs, which are merged at the end. The files have no names,
//! so no other user can read them, and a command that is interrupted leaves nothing behind.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::ser::{Error, SerializeSeq};
use serde::{Serialize, Serializer};

use crate::model::{Invalid, invalid};

const MAX_HELD_BYTES: usize = 16 << 20;

/// Several values as bytes, which compare as the values do, one after another.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SortKey(Vec<u8>);

impl SortKey {
    pub fn number(mut self, number: impl Into<i64>) -> Self {
        self.0.extend((number.into() ^ i64::MIN).to_be_bytes());
        self
    }

    /// Digits count as numbers, so that `n9` comes before `n10`.
    pub fn text(mut self, mut text: &str) -> Self {
        while !text.is_empty() {
            let (word, rest) =
                text.split_at(text.find(|c: char| c.is_ascii_digit()).unwrap_or(text.len()));
            text = rest.trim_start_matches(|c: char| c.is_ascii_digit());
            self.0.extend([1].iter().chain(word.as_bytes()).chain(&[0]));
            self = self.number(rest[..rest.len() - text.len()].parse::<i64>().unwrap_or(-1));
        }
        self.0.push(0);
        self
    }

    /// What `add` adds is compared the other way round.
    pub fn reversed(self, add: impl FnOnce(Self) -> Self) -> Self {
        let before = self.0.len();
        let mut key = add(self);
        key.0[before..].iter_mut().for_each(|byte| *byte = !*byte);
        key
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Record {
    key: Vec<u8>,
    item: Vec<u8>,
}

type Run = Box<dyn Iterator<Item = io::Result<Record>>>;

/// Items with equal keys stay in the order in which they were pushed.
pub struct Sorter<T> {
    held: Vec<Record>,
    held_bytes: usize,
    max_held_bytes: usize,
    runs: Vec<Run>,
    count: usize,
    items: PhantomData<T>,
}

impl<T> Default for Sorter<T> {
    fn default() -> Self {
        Self {
            held: Vec::new(),
            held_bytes: 0,
            max_held_bytes: MAX_HELD_BYTES,
            runs: Vec::new(),
            count: 0,
            items: PhantomData,
        }
    }
}

fn failed(why: impl std::fmt::Display) -> Invalid {
    invalid!(
        "cannot sort so long a listing in a temporary file: {why}; set TMPDIR, or ask for fewer jobs"
    )
}

impl<T: Serialize + DeserializeOwned> Sorter<T> {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn push(&mut self, key: SortKey, item: &T) -> Result<(), Invalid> {
        let record = Record {
            key: key.number(self.count as i64).0,
            item: minicbor_serde::to_vec(item).map_err(failed)?,
        };
        self.count += 1;
        self.held_bytes += size_of::<Record>() + record.key.capacity() + record.item.capacity();
        self.held.push(record);
        if self.held_bytes > self.max_held_bytes {
            self.write_run().map_err(failed)?;
        }
        Ok(())
    }

    fn write_run(&mut self) -> io::Result<()> {
        self.held.sort_unstable();
        self.held_bytes = 0;
        let mut out = BufWriter::new(tempfile::tempfile()?);
        for field in self.held.drain(..).flat_map(|record| [record.key, record.item]) {
            out.write_all(&field.len().to_ne_bytes())?;
            out.write_all(&field)?;
        }
        let mut file = out.into_inner()?;
        file.rewind()?;
        let mut file = BufReader::new(file);
        self.runs.push(Box::new(std::iter::from_fn(move || read_record(&mut file).transpose())));
        Ok(())
    }

    pub fn sorted(mut self) -> impl Iterator<Item = io::Result<T>> + use<T> {
        self.held.sort_unstable();
        self.runs.push(Box::new(self.held.into_iter().map(Ok)));
        let mut runs = self.runs;
        let mut firsts = BinaryHeap::new();
        let mut to_read = Vec::from_iter(0..runs.len());
        std::iter::from_fn(move || {
            for run in to_read.drain(..) {
                match runs[run].next().transpose() {
                    Ok(record) => firsts.extend(record.map(|record| Reverse((record, run)))),
                    Err(why) => return Some(Err(why)),
                }
            }
            let Reverse((record, run)) = firsts.pop()?;
            to_read.push(run);
            Some(
                minicbor_serde::from_slice(&record.item)
                    .map_err(|why| io::Error::other(why.to_string())),
            )
        })
    }
}

fn read_record(file: &mut BufReader<File>) -> io::Result<Option<Record>> {
    if file.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut read_field = || {
        let mut length = [0; size_of::<usize>()];
        file.read_exact(&mut length)?;
        let mut field = vec![0; usize::from_ne_bytes(length)];
        file.read_exact(&mut field).map(|()| field)
    };
    Ok(Some(Record { key: read_field()?, item: read_field()? }))
}

/// Serializes items as a list while they are read, once.
pub struct StreamedList<I>(RefCell<I>);

impl<I> StreamedList<I> {
    pub fn new(items: I) -> Self {
        Self(items.into())
    }
}

impl<T: Serialize, I: Iterator<Item = io::Result<T>>> Serialize for StreamedList<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(None)?;
        for item in &mut *self.0.borrow_mut() {
            list.serialize_element(&item.map_err(S::Error::custom)?)?;
        }
        list.end()
    }
}

#[test]
fn texts_are_ordered_with_their_numbers_as_numbers() {
    let texts = ["", "2", "10", "n", "n9", "n9a", "n10", "na"];
    assert!(
        texts.is_sorted_by_key(|text| SortKey::default().text(text).number(-(text.len() as i64)))
    );
    assert!(
        texts
            .iter()
            .rev()
            .is_sorted_by_key(|text| SortKey::default().reversed(|key| key.text(text)))
    );
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(32))]

    #[test]
    fn sorting_through_files_gives_what_a_stable_sort_in_memory_does(
        keys in proptest::collection::vec((-3..3i64, -300..300i64), 0..200),
    ) {
        let mut sorter = Sorter { max_held_bytes: 1000, ..Sorter::default() };
        for (place, &(first, second)) in keys.iter().enumerate() {
            sorter.push(SortKey::default().number(first).reversed(|key| key.number(second / 100)), &place).unwrap();
        }
        assert!(sorter.runs.len() >= keys.len() / 30);
        let mut expected = Vec::from_iter(0..keys.len());
        expected.sort_by_key(|&place| (keys[place].0, Reverse(keys[place].1 / 100)));
        assert_eq!(sorter.sorted().collect::<io::Result<Vec<usize>>>().unwrap(), expected);
    }
}
