//! Instants and durations, in milliseconds.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Invalid, invalid, quoted, scale_decimal};

/// Milliseconds since the Unix epoch when live, and on the trace's own axis in a replay.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Time(pub i64);

/// A length of time, in milliseconds.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Millis(pub i64);

impl Time {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

impl Millis {
    pub const ZERO: Self = Self(0);
    /// The longest duration that any input may give: 100 years.
    pub const MAX: Self = Self::hours(100 * 365 * 24);

    pub const fn secs(count: i64) -> Self {
        Self(count.saturating_mul(1000))
    }

    pub const fn minutes(count: i64) -> Self {
        Self(count.saturating_mul(60_000))
    }

    pub const fn hours(count: i64) -> Self {
        Self(count.saturating_mul(3_600_000))
    }

    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    pub fn as_hours(self) -> f64 {
        self.0 as f64 / 3_600_000.0
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor + 0.5) as i64)
    }

    /// Milliseconds that came from outside.
    pub fn checked(millis: i64) -> Result<Self, Invalid> {
        let span = Some(Self(millis)).filter(|span| (Self::ZERO..=Self::MAX).contains(span));
        span.ok_or_else(|| invalid!("{millis} ms is out of range: use zero to 100 years"))
    }

    /// Reads `90s`, `2h30m` or one of Slurm's forms. A bare number counts `bare`s.
    pub fn parse_in(text: &str, bare: Self) -> Result<Self, Invalid> {
        let trimmed = text.trim();
        let millis = scale_decimal(trimmed, bare.0 as f64, Self::MAX.0 as u64)
            .or_else(|| millis_with_units(trimmed))
            .or_else(|| millis_as_slurm(trimmed));
        match millis {
            Some(millis) if millis <= Self::MAX.0 as f64 => Ok(Self(millis.round() as i64)),
            _ => Err(invalid!(
                "{} is not a duration: use a form such as 90s, 30m, 2h30m, 1d or 1-02:03:04, from \
                 zero to 100 years",
                quoted(text)
            )),
        }
    }

    /// Reads a time limit. As in Slurm, zero and `unlimited` mean none.
    pub fn parse_limit(text: &str, bare: Self) -> Result<Option<Self>, Invalid> {
        if ["unlimited", "infinite", "-1"].iter().any(|word| text.trim().eq_ignore_ascii_case(word))
        {
            return Ok(None);
        }
        Ok(Some(Self::parse_in(text, bare)?).filter(|&limit| limit > Self::ZERO))
    }
}

fn millis_with_units(mut text: &str) -> Option<f64> {
    let mut total = None;
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
        let unit_len = rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len());
        let scale = match rest[..unit_len].to_ascii_lowercase().as_str() {
            "ms" => 1.0,
            "s" | "sec" | "second" | "seconds" => 1e3,
            "m" | "min" | "minute" | "minutes" => 6e4,
            "h" | "hour" | "hours" => 3.6e6,
            "d" | "day" | "days" => 8.64e7,
            "w" | "week" | "weeks" => 6.048e8,
            _ => return None,
        };
        *total.get_or_insert(0.0) += scale_decimal(number, scale, Millis::MAX.0 as u64)?;
        text = rest[unit_len..].trim_start();
    }
    total
}

/// `M:S`, `H:M:S`, `D-H`, `D-H:M` and `D-H:M:S`.
fn millis_as_slurm(text: &str) -> Option<f64> {
    let (days, clock) = text.split_once('-').map_or((None, text), |(d, rest)| (Some(d), rest));
    let fields: Vec<_> = clock.split(':').collect();
    let scales: &[f64] = match (days, fields.len()) {
        (None, 2) => &[6e4, 1e3],
        (None, 3) | (Some(_), 1..=3) => &[3.6e6, 6e4, 1e3],
        _ => return None,
    };
    let parts = fields.into_iter().zip(scales.iter().copied()).chain(days.map(|d| (d, 8.64e7)));
    parts.map(|(field, scale)| scale_decimal(field, scale, Millis::MAX.0 as u64)).sum()
}

/// The command line's form, in which a bare number is minutes.
impl FromStr for Millis {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::parse_in(text, Self::minutes(1))
    }
}

/// The two largest units, as in `2h30m`.
impl fmt::Display for Millis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let secs = self.0.max(0) / 1000;
        let (large, large_unit, small, small_unit) = match secs {
            0..60 => return f.pad(&format!("{}s", (self.0.max(0) / 100) as f64 / 10.0)),
            60..3600 => (secs / 60, 'm', secs % 60, 's'),
            3600..86_400 => (secs / 3600, 'h', secs % 3600 / 60, 'm'),
            _ => (secs / 86_400, 'd', secs % 86_400 / 3600, 'h'),
        };
        match small {
            0 => f.pad(&format!("{large}{large_unit}")),
            _ => f.pad(&format!("{large}{large_unit}{small}{small_unit}")),
        }
    }
}

impl From<Millis> for std::time::Duration {
    fn from(span: Millis) -> Self {
        Self::from_millis(span.0.max(0) as u64)
    }
}

impl From<std::time::Duration> for Millis {
    fn from(duration: std::time::Duration) -> Self {
        Self(duration.as_millis().try_into().unwrap_or(i64::MAX))
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(stamp: jiff::Timestamp) -> Self {
        Self(stamp.as_millisecond())
    }
}

macro_rules! saturating {
    ($($op:ident $method:ident $saturating:ident: $left:ty, $right:ty => $out:ident;)*) => {$(
        impl $op<$right> for $left {
            type Output = $out;
            fn $method(self, other: $right) -> $out {
                $out(self.0.$saturating(other.0))
            }
        }
    )*};
}

saturating! {
    Add add saturating_add: Time, Millis => Time;
    Sub sub saturating_sub: Time, Millis => Time;
    Sub sub saturating_sub: Time, Time => Millis;
    Add add saturating_add: Millis, Millis => Millis;
    Sub sub saturating_sub: Millis, Millis => Millis;
}

impl AddAssign for Millis {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_in_our_forms_and_in_slurms() {
        let cases = [
            ("90s", 90),
            ("2h30m", 9000),
            ("1d", 86_400),
            ("1.5h", 5400),
            ("5", 300),
            ("5:30", 330),
            ("1:02:03", 3723),
            ("2-3", 183_600),
            ("2-3:04", 183_840),
            ("2-3:04:05", 183_845),
        ];
        for (text, secs) in cases {
            assert_eq!(text.parse(), Ok(Millis::secs(secs)), "{text}");
        }
        for bad in ["", "h", "-5", "1:2:3:4", "2h30", "1x", "nan", "99999999d", "1-"] {
            assert!(bad.parse::<Millis>().is_err(), "{bad}");
        }
    }

    #[test]
    fn zero_and_unlimited_mean_no_limit() {
        for text in ["0", "UNLIMITED", "infinite", "-1"] {
            assert_eq!(Millis::parse_limit(text, Millis::minutes(1)), Ok(None));
        }
    }

    #[test]
    fn durations_display_their_two_largest_units() {
        let shown = [Millis(1500), Millis::secs(90), Millis::secs(9010), Millis::hours(48)];
        assert_eq!(shown.map(|span| span.to_string()), ["1.5s", "1m30s", "2h30m", "2d"]);
    }
}
