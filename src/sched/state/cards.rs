//! Sets of a node's cards.

use smallvec::SmallVec;

/// A bit for each card.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CardSet(SmallVec<[u64; 1]>);

impl Clone for CardSet {
    #[inline]
    fn clone(&self) -> Self {
        Self(copy(&self.0))
    }
}

impl CardSet {
    /// None of a node's `count` cards.
    pub fn none_of(count: usize) -> Self {
        Self(SmallVec::from_elem(0, count.div_ceil(64)))
    }

    pub fn all_of(count: usize) -> Self {
        let mut all = Self::none_of(count);
        (0..count).for_each(|card| all.set(card, true));
        all
    }

    #[inline]
    pub fn set(&mut self, card: usize, present: bool) {
        let bit = 1 << (card % 64);
        if present {
            self.0[card / 64] |= bit;
        } else {
            self.0[card / 64] &= !bit;
        }
    }

    /// The cards that are in both, in order.
    #[inline]
    pub fn common(&self, other: &Self) -> impl Iterator<Item = u16> {
        (0..).step_by(64).zip(self.0.iter().zip(&other.0)).flat_map(|(first, (ours, theirs))| {
            let mut bits = ours & theirs;
            std::iter::from_fn(move || {
                let lowest = (bits != 0).then(|| bits.trailing_zeros() as u16)?;
                bits &= bits - 1;
                Some(first + lowest)
            })
        })
    }
}

/// A clone that makes no call for a short list. Backfill clones what is free on a node at every step.
#[inline]
pub fn copy<T: Copy + Default, const N: usize>(list: &SmallVec<[T; N]>) -> SmallVec<[T; N]> {
    match list.as_slice() {
        short if short.len() <= N => {
            let items = std::array::from_fn(|at| short.get(at).copied().unwrap_or_default());
            SmallVec::from_buf_and_len(items, short.len())
        }
        long => SmallVec::from_slice(long),
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(100))]

    #[test]
    fn the_common_cards_are_those_that_a_plain_scan_finds(
        cards in proptest::collection::vec(proptest::prelude::any::<(bool, bool)>(), 0..200),
    ) {
        let (mut ours, mut theirs) = (CardSet::all_of(cards.len()), CardSet::none_of(cards.len()));
        for (card, &(in_ours, in_theirs)) in cards.iter().enumerate() {
            ours.set(card, in_ours);
            theirs.set(card, in_theirs);
        }
        let plain = (0..).zip(&cards).filter(|card| *card.1 == (true, true)).map(|card| card.0);
        assert!(ours.clone().common(&theirs).eq(plain));
    }
}
