//! Sets of hardware, for quick tests of whether two jobs can affect each other.

use std::ops::{BitOr, BitOrAssign};

/// A bit for each GPU type of each class of node, or for a class with no GPUs. Beyond 128 they
/// share bits, so sets may seem to meet when they do not, and never the reverse.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Footprint(u128);

impl Footprint {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u128::MAX);

    pub fn nth(index: usize) -> Self {
        Self(1 << (index % 128))
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Footprint {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Footprint {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl FromIterator<Self> for Footprint {
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        sets.into_iter().fold(Self::NONE, BitOr::bitor)
    }
}
