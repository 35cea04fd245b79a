//! Amounts of cores, memory and GPUs, all as integers.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Invalid, invalid, quoted};

macro_rules! quantity {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(
            Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl $name {
            pub const ZERO: Self = Self(0);
        }

        impl std::ops::Add for $name {
            type Output = Self;
            fn add(self, other: Self) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }

        /// Stops at zero.
        impl std::ops::Sub for $name {
            type Output = Self;
            fn sub(self, other: Self) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }

        impl std::ops::Mul<u32> for $name {
            type Output = Self;
            fn mul(self, times: u32) -> Self {
                Self(self.0.saturating_mul(times.into()))
            }
        }

        impl std::ops::AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                *self = *self + other;
            }
        }

        impl std::ops::SubAssign for $name {
            fn sub_assign(&mut self, other: Self) {
                *self = *self - other;
            }
        }

        impl std::iter::Sum for $name {
            fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
                amounts.fold(Self::ZERO, |a, b| a + b)
            }
        }
    };
}

quantity! {
    /// Thousandths of a core.
    Cores
}
quantity! {
    /// MiB.
    Memory
}
quantity! {
    /// Thousandths of a GPU.
    Gpus
}

/// The decimal `text` times `scale`, if that lies in `0..=most`.
pub fn scale_decimal(text: &str, scale: f64, most: u64) -> Option<f64> {
    let value = text.trim().parse::<f64>().ok()? * scale;
    (0.0..=most as f64).contains(&value).then_some(value)
}

/// Rounds to thousandths, but never rounds a request down to nothing.
fn parse_thousandths(text: &str, most: u64) -> Option<u64> {
    let value = scale_decimal(text, 1000.0, most)?;
    Some((value.round() as u64).max(u64::from(value > 0.0)))
}

fn write_thousandths(f: &mut fmt::Formatter<'_>, value: u64) -> fmt::Result {
    f.pad(&(value as f64 / 1000.0).to_string())
}

impl Cores {
    pub const ONE: Self = Self(1000);
    pub const MAX: Self = Self(100_000_000_000);

    pub fn whole(count: u64) -> Self {
        Self(count.saturating_mul(1000))
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

impl FromStr for Cores {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        parse_thousandths(text, Self::MAX.0).map(Self).ok_or_else(|| {
            invalid!(
                "{} is not a number of cores: use 0 to {}, as in 4 or 0.5",
                quoted(text),
                Self::MAX
            )
        })
    }
}

impl fmt::Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_thousandths(f, self.0)
    }
}

impl Gpus {
    pub const ONE: Self = Self(1000);
    /// The most that one node may have.
    pub const MAX: Self = Self(4_096_000);

    pub fn whole(count: u64) -> Self {
        Self(count.saturating_mul(1000))
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    /// How many cards this amount touches.
    pub fn cards(self) -> u64 {
        self.0.div_ceil(1000)
    }

    /// Whether this is part of one card.
    pub fn is_share(self) -> bool {
        (1..1000).contains(&self.0)
    }
}

impl FromStr for Gpus {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        parse_thousandths(text, Self::MAX.0).map(Self).ok_or_else(|| {
            invalid!(
                "{} is not a number of GPUs: use 0 to {}, as in 2 or 0.5",
                quoted(text),
                Self::MAX
            )
        })
    }
}

impl fmt::Display for Gpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_thousandths(f, self.0)
    }
}

impl Memory {
    pub const GIB: Self = Self(1 << 10);
    pub const MAX: Self = Self(1 << 40);

    pub fn gib(self) -> f64 {
        self.0 as f64 / Self::GIB.0 as f64
    }

    /// Reads a size in which a bare number counts `bare`s. Rounds up to a MiB.
    pub fn parse_in(text: &str, bare: Self) -> Result<Self, Invalid> {
        let number = text.trim().trim_end_matches(char::is_alphabetic);
        let scale = match text.trim()[number.len()..].to_ascii_lowercase().as_str() {
            "" => Some(bare.0 as f64),
            "k" | "kb" | "kib" => Some(1.0 / 1024.0),
            "m" | "mb" | "mib" => Some(1.0),
            "g" | "gb" | "gib" => Some(1024.0),
            "t" | "tb" | "tib" => Some(1024.0 * 1024.0),
            _ => None,
        };
        match scale.and_then(|scale| scale_decimal(number, scale, Self::MAX.0)) {
            Some(mib) => Ok(Self(mib.ceil() as u64)),
            None => Err(invalid!(
                "{} is not a size: use a form such as 512M, 4G or 1.5T, up to {}",
                quoted(text),
                Self::MAX
            )),
        }
    }
}

impl FromStr for Memory {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::parse_in(text, Self(1))
    }
}

/// Rounds down to two decimals, so that a size shown as available can be asked for.
impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, suffix) = match self.0 {
            0..1024 => (1, 'M'),
            1024..1_048_576 => (1 << 10, 'G'),
            _ => (1 << 20, 'T'),
        };
        let hundredths = u128::from(self.0) * 100 / unit;
        f.pad(&format!("{}{suffix}", hundredths as f64 / 100.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_powers_of_1024_in_any_case() {
        let cases = [("512M", 512), ("4g", 4096), ("4GB", 4096), ("1.5T", 1_572_864), ("100", 100)];
        for (text, mib) in cases.into_iter().chain([("1K", 1), ("2 GiB", 2048)]) {
            assert_eq!(text.parse(), Ok(Memory(mib)), "{text}");
        }
        for bad in ["", "G", "-1", "4X", "nan", "inf", "1e30", "4é"] {
            assert!(bad.parse::<Memory>().is_err(), "{bad}");
        }
    }

    #[test]
    fn amounts_display_without_trailing_zeros() {
        let shown = format!("{} {} {} {}", Gpus(460), Cores(4000), Memory(1792), Memory(2047));
        assert_eq!(shown, "0.46 4 1.75G 1.99G");
    }

    #[test]
    fn a_tiny_share_is_not_rounded_to_nothing() {
        assert_eq!("0.0001".parse(), Ok(Gpus(1)));
    }
}
