//! A map from job ids. Ids are given out in order, so pages of neighbours need far less memory and
//! far fewer cache lines than hashing each.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::JobId;

const PAGE: u64 = 32;

#[derive(Debug, Clone)]
struct Page<T> {
    used: usize,
    slots: [Option<T>; PAGE as usize],
}

#[derive(Debug, Clone)]
pub struct ByJob<T> {
    pages: FxHashMap<u64, Box<Page<T>>>,
    order: BTreeSet<u64>,
    /// The page last made is kept even if empty, since the next id is likely to be in it.
    newest: u64,
    len: usize,
}

fn place(id: JobId) -> (u64, usize) {
    (id.0 / PAGE, (id.0 % PAGE) as usize)
}

impl<T> Default for ByJob<T> {
    fn default() -> Self {
        Self { pages: FxHashMap::default(), order: BTreeSet::new(), newest: 0, len: 0 }
    }
}

impl<T> ByJob<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn get(&self, id: JobId) -> Option<&T> {
        let (page, at) = place(id);
        self.pages.get(&page)?.slots[at].as_ref()
    }

    pub fn get_mut(&mut self, id: JobId) -> Option<&mut T> {
        let (page, at) = place(id);
        self.pages.get_mut(&page)?.slots[at].as_mut()
    }

    pub fn insert(&mut self, id: JobId, value: T) {
        let (number, at) = place(id);
        let mut before = None;
        let page = self.pages.entry(number).or_insert_with(|| {
            self.order.insert(number);
            before = Some(std::mem::replace(&mut self.newest, number));
            Box::new(Page { used: 0, slots: [const { None }; PAGE as usize] })
        });
        if page.slots[at].replace(value).is_none() {
            (page.used, self.len) = (page.used + 1, self.len + 1);
        }
        before.into_iter().for_each(|number| self.drop_if_empty(number));
    }

    pub fn remove(&mut self, id: JobId) -> Option<T> {
        let (number, at) = place(id);
        let page = self.pages.get_mut(&number)?;
        let value = page.slots[at].take()?;
        (page.used, self.len) = (page.used - 1, self.len - 1);
        if page.used == 0 && number != self.newest {
            self.drop_if_empty(number);
        }
        Some(value)
    }

    /// By id, from `first` on.
    pub fn from(&self, first: JobId) -> impl Iterator<Item = &T> {
        let (start, skipped) = place(first);
        self.order.range(start..).flat_map(move |number| {
            self.pages[number].slots[if *number == start { skipped } else { 0 }..].iter().flatten()
        })
    }

    fn drop_if_empty(&mut self, number: u64) {
        if self.pages.get(&number).is_some_and(|page| page.used == 0) {
            self.pages.remove(&number);
            self.order.remove(&number);
        }
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(100))]

    #[test]
    fn it_holds_what_a_plain_map_holds(
        changes in proptest::collection::vec((0..40u64, proptest::bool::ANY), 0..200),
        first in 0..200u64,
    ) {
        let (mut paged, mut plain) = (ByJob::default(), std::collections::BTreeMap::new());
        for (value, (id, present)) in changes.into_iter().enumerate() {
            let id = JobId(5 * id);
            if present {
                paged.insert(id, value);
                plain.insert(id, value);
            } else {
                assert_eq!(paged.remove(id), plain.remove(&id));
            }
            assert_eq!((paged.get(id), paged.len()), (plain.get(&id), plain.len()));
            assert!(paged.from(JobId(first)).eq(plain.range(JobId(first)..).map(|pair| pair.1)));
            assert!(paged.pages.len() <= plain.len() + 1);
        }
    }
}
