//! A map from job ids. Ids are given out in order, so pages of neighbours need far less memory and
//! far fewer cache lines than hashing each.

use super::JobId;

const PAGE: usize = 32;
const CHAPTER: usize = 128;

#[derive(Debug, Clone)]
struct Slots<T, const N: usize> {
    used: usize,
    slots: [Option<T>; N],
}

type Page<T> = Box<Slots<T, PAGE>>;
type Chapter<T> = Box<Slots<Page<T>, CHAPTER>>;

#[derive(Debug, Clone)]
pub struct JobMap<T> {
    /// From the one numbered `first` on.
    chapters: Vec<Option<Chapter<T>>>,
    first: u64,
    /// In the page last made, which is kept even if empty, since the next id is likely to be in it.
    newest: JobId,
    len: usize,
}

impl<T, const N: usize> Slots<T, N> {
    fn empty() -> Box<Self> {
        Box::new(Self { used: 0, slots: [const { None }; N] })
    }
}

fn page_of(id: JobId) -> u64 {
    id.0 / PAGE as u64
}

impl<T> Default for JobMap<T> {
    fn default() -> Self {
        Self { chapters: Vec::new(), first: 0, newest: JobId::FIRST, len: 0 }
    }
}

impl<T> JobMap<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// The chapter, the page in that, and the slot in that.
    fn place(&self, id: JobId) -> (usize, usize, usize) {
        let chapter = (page_of(id) / CHAPTER as u64).wrapping_sub(self.first);
        (chapter as usize, page_of(id) as usize % CHAPTER, id.0 as usize % PAGE)
    }

    #[inline]
    pub fn get(&self, id: JobId) -> Option<&T> {
        let (chapter, page, at) = self.place(id);
        self.chapters.get(chapter)?.as_ref()?.slots[page].as_ref()?.slots[at].as_ref()
    }

    #[inline]
    pub fn get_mut(&mut self, id: JobId) -> Option<&mut T> {
        let at = self.place(id).2;
        self.page_mut(id)?.slots[at].as_mut()
    }

    #[inline]
    fn page_mut(&mut self, id: JobId) -> Option<&mut Page<T>> {
        let (chapter, page, _) = self.place(id);
        self.chapters.get_mut(chapter)?.as_mut()?.slots[page].as_mut()
    }

    pub fn insert(&mut self, id: JobId, value: T) {
        let at = self.place(id).2;
        let page = match self.page_mut(id) {
            Some(page) => page,
            None => self.add_page(id),
        };
        if page.slots[at].replace(value).is_none() {
            page.used += 1;
            self.len += 1;
        }
    }

    fn add_page(&mut self, id: JobId) -> &mut Page<T> {
        let before = std::mem::replace(&mut self.newest, id);
        self.drop_if_empty(before);
        let number = page_of(id) / CHAPTER as u64;
        if self.chapters.is_empty() {
            self.first = number;
        } else if number < self.first {
            self.chapters.splice(..0, (number..self.first).map(|_| None));
            self.first = number;
        }
        let (chapter, page, _) = self.place(id);
        self.chapters.resize_with(self.chapters.len().max(chapter + 1), || None);
        let chapter = self.chapters[chapter].get_or_insert_with(Slots::empty);
        chapter.used += 1;
        chapter.slots[page].insert(Slots::empty())
    }

    pub fn remove(&mut self, id: JobId) -> Option<T> {
        let at = self.place(id).2;
        let page = self.page_mut(id)?;
        let value = page.slots[at].take()?;
        page.used -= 1;
        if page.used == 0 && page_of(id) != page_of(self.newest) {
            self.drop_if_empty(id);
        }
        self.len -= 1;
        Some(value)
    }

    /// By id, from `first` on.
    pub fn from(&self, first: JobId) -> impl Iterator<Item = &T> {
        let passed = (page_of(first) / CHAPTER as u64).saturating_sub(self.first);
        let chapters = (self.first..).zip(&self.chapters).skip(passed as usize);
        let pages = chapters.flat_map(|(number, chapter)| {
            (number * CHAPTER as u64..).zip(chapter.iter().flat_map(|chapter| &chapter.slots))
        });
        pages.filter(move |page| page.0 >= page_of(first)).flat_map(move |(number, page)| {
            let skipped = if number == page_of(first) { first.0 as usize % PAGE } else { 0 };
            page.iter().flat_map(move |page| page.slots[skipped..].iter().flatten())
        })
    }

    fn drop_if_empty(&mut self, id: JobId) {
        let (at, page, _) = self.place(id);
        let Some(Some(chapter)) = self.chapters.get_mut(at) else { return };
        chapter.used -= usize::from(chapter.slots[page].take_if(|page| page.used == 0).is_some());
        if chapter.used == 0 {
            self.chapters[at] = None;
            let unused = self.chapters.iter().take_while(|chapter| chapter.is_none()).count();
            self.chapters.drain(..unused);
            self.first += unused as u64;
        }
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(100))]

    #[test]
    fn it_holds_what_a_plain_map_holds(
        changes in proptest::collection::vec((0..40u64, proptest::bool::ANY), 0..200),
        first in 0..40u64,
        stride in proptest::sample::select(&[1, 5, 700, 3000][..]),
    ) {
        let (mut paged, mut plain) = (JobMap::default(), std::collections::BTreeMap::new());
        for (value, (id, present)) in changes.into_iter().enumerate() {
            let id = JobId(stride * id);
            if present {
                paged.insert(id, value);
                plain.insert(id, value);
            } else {
                assert_eq!(paged.remove(id), plain.remove(&id));
            }
            assert_eq!((paged.get(id), paged.len()), (plain.get(&id), plain.len()));
            let first = JobId(stride * first);
            assert!(paged.from(first).eq(plain.range(first..).map(|pair| pair.1)));
            let pages = paged.chapters.iter().flatten().map(|chapter| chapter.used.max(1));
            assert!(pages.sum::<usize>() <= plain.len() + 1);
            assert!(paged.chapters.first().is_none_or(Option::is_some));
        }
    }
}
