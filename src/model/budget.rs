//! Budgets of GPU-hours, and the periods for which they are granted.

use std::fmt;
use std::ops::{Add, AddAssign, Range, Sub, SubAssign};
use std::str::FromStr;

use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::{Invalid, Millis, Time, invalid, quoted};

/// GPU time, with each hour weighted by its type's cost and its job's usage factor.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct GpuHours(pub f64);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Budget {
    /// Absent if there is no budget. Spending is counted all the same, in case one is set later.
    pub most: Option<GpuHours>,
    pub period: BudgetPeriod,
}

/// Periods follow the calendar in UTC, so that the engine needs no time zone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BudgetPeriod {
    /// This many calendar months, counted from January.
    Months(i8),
    /// A fixed length, counted from the first Monday of 1970.
    Every(Millis),
}

const FIRST_MONDAY: Time = Time(Millis::hours(4 * 24).0);

impl Budget {
    /// Under a budget, a job that has no time limit is given this one.
    pub const DEFAULT_LIMIT: Millis = Millis::hours(24);
}

impl BudgetPeriod {
    /// The period in which `time` lies.
    pub fn containing(self, time: Time) -> Range<Time> {
        match self {
            Self::Every(length) => {
                let start = time - Millis((time - FIRST_MONDAY).0.rem_euclid(length.0));
                start..start + length
            }
            // Beyond the calendar's last year, a period never ends.
            Self::Months(count) => months_containing(time, count).unwrap_or(time..Time::MAX),
        }
    }
}

fn months_containing(time: Time, count: i8) -> Option<Range<Time>> {
    let day = jiff::Timestamp::from_millisecond(time.0).ok()?.to_zoned_datetime(TimeZone::UTC);
    let first_of = |year: i16, months_in: i8| {
        let date = Date::new(year + i16::from(months_in / 12), months_in % 12 + 1, 1).ok()?;
        let midnight = date.to_datetime(jiff::civil::Time::midnight());
        Some(Time::from(midnight.to_zoned_datetime(TimeZone::UTC).ok()?.timestamp()))
    };
    let months_in = (day.month() - 1) / count * count;
    Some(first_of(day.year(), months_in)?..first_of(day.year(), months_in + count)?)
}

impl Default for BudgetPeriod {
    fn default() -> Self {
        Self::Months(1)
    }
}

impl FromStr for BudgetPeriod {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let has_unit = text.trim().parse::<f64>().is_err();
        match (&*text.trim().to_lowercase(), text.parse::<Millis>()) {
            ("day", _) => Ok(Self::Every(Millis::hours(24))),
            ("week", _) => Ok(Self::Every(Millis::hours(7 * 24))),
            ("month", _) => Ok(Self::Months(1)),
            ("quarter", _) => Ok(Self::Months(3)),
            ("year", _) => Ok(Self::Months(12)),
            (_, Ok(length)) if has_unit && length >= Millis::secs(1) => Ok(Self::Every(length)),
            _ => Err(invalid!(
                "{} is not a period: use day, week, month, quarter, year, or a duration such as 30d",
                quoted(text)
            )),
        }
    }
}

impl GpuHours {
    pub const ZERO: Self = Self(0.0);

    pub fn of(weighted_gpus: f64, time: Millis) -> Self {
        Self(weighted_gpus * time.as_hours())
    }

    /// Whether it is more than `other` by more than the rounding of a long sum could explain.
    pub fn exceeds(self, other: Self) -> bool {
        self.0 > other.0 + 1e-7
    }
}

impl Add for GpuHours {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

/// Stops at zero.
impl Sub for GpuHours {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self((self.0 - other.0).max(0.0))
    }
}

impl AddAssign for GpuHours {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for GpuHours {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

/// With up to three decimals.
impl fmt::Display for GpuHours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scale = if self.0 < 10.0 { 1000.0 } else { 10.0 };
        ((self.0 * scale).round() / scale).fmt(f)
    }
}

#[test]
fn a_period_follows_the_calendar() {
    let midnight =
        |day: &str| Time::from(format!("{day}T00:00Z").parse::<jiff::Timestamp>().unwrap());
    let cases = [
        ("month", "2024-02-29", "2024-02-01", "2024-03-01"),
        ("month", "2024-12-01", "2024-12-01", "2025-01-01"),
        ("quarter", "2024-11-15", "2024-10-01", "2025-01-01"),
        ("year", "2024-11-15", "2024-01-01", "2025-01-01"),
        ("week", "2024-11-15", "2024-11-11", "2024-11-18"),
        ("7d", "1970-01-01", "1969-12-29", "1970-01-05"),
        ("day", "2024-11-15", "2024-11-15", "2024-11-16"),
    ];
    for (period, day, from, until) in cases {
        let found = period.parse::<BudgetPeriod>().unwrap().containing(midnight(day));
        assert_eq!(found, midnight(from)..midnight(until), "the {period} of {day}");
    }
    assert!(["30", "0s", "fortnight"].iter().all(|bad| bad.parse::<BudgetPeriod>().is_err()));
}
