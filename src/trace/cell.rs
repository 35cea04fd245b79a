//! The values in a trace's cells.

use itertools::Itertools;

use crate::model::{Invalid, Millis, Name, Time, invalid, quoted, scale_decimal};

/// Times reach this far either side of zero, in seconds: some 3,000 years.
const MAX_TIME: f64 = 1e11;

/// Seconds on the trace's axis, or a date with the year first. One with no offset is taken as UTC.
pub fn time(text: &str) -> Result<Time, Invalid> {
    if let Some(seconds) = text.parse::<f64>().ok().filter(|seconds| seconds.abs() <= MAX_TIME) {
        return Ok(Time((seconds * 1000.0).round() as i64));
    }
    let stamp = iso_date(text).or_else(|| iso_date(&as_iso(text)?));
    stamp.map(Time::from).ok_or_else(|| {
        invalid!(
            "{} is not a time: use seconds, up to {MAX_TIME}, or a date with the year first, such \
             as 2025-03-01T12:00:00",
            quoted(text)
        )
    })
}

fn iso_date(text: &str) -> Option<jiff::Timestamp> {
    let civil =
        || text.parse::<jiff::civil::DateTime>()?.to_zoned_datetime(jiff::tz::TimeZone::UTC);
    text.parse().or_else(|_| civil().map(|zoned| zoned.timestamp())).ok()
}

/// Respells `2025/3/1 8:00`. A date that does not start with its year could be read in two ways.
fn as_iso(text: &str) -> Option<String> {
    let text = text.trim_end_matches("UTC").trim_end();
    let (date, clock) = text.split_once([' ', 'T']).unwrap_or((text, "0:00"));
    let [year, month, day] = date.split(['/', '.', '-']).collect_array()?;
    let (hour, rest) = clock.trim().split_once(':')?;
    (year.len() == 4).then(|| format!("{year}-{month:0>2}-{day:0>2}T{hour:0>2}:{rest}"))
}

/// A time that may not have come, for which Slurm has two words.
pub fn time_if_any(text: &str) -> Result<Option<Time>, Invalid> {
    if is_one_of(&["none", "unknown"], text) { Ok(None) } else { time(text).map(Some) }
}

pub fn is_one_of(words: &[&str], text: &str) -> bool {
    words.iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Reads a duration, which is in seconds unless it has a unit.
pub fn duration(text: &str) -> Result<Millis, Invalid> {
    Millis::parse_in(text, Millis::secs(1))
}

pub fn limit(text: &str) -> Result<Option<Millis>, Invalid> {
    Millis::parse_limit(text, Millis::secs(1))
}

pub fn count(text: &str) -> Result<u32, Invalid> {
    let whole = scale_decimal(text, 1.0, u32::MAX.into()).filter(|number| number.fract() == 0.0);
    whole
        .map(|number| number as u32)
        .ok_or_else(|| invalid!("{} is not a count: use a whole number", quoted(text)))
}

pub fn names(text: &str) -> Result<Vec<Name>, Invalid> {
    text.split(',').map(|name| name.trim().parse()).collect()
}

/// The time from `start` to `end`.
pub fn lifetime(start: Time, end: Time) -> Result<Millis, Invalid> {
    let from = start.seconds();
    let to = end.seconds();
    match end - start {
        span if span < Millis::ZERO => {
            Err(invalid!("it ends at {to}, before it starts at {from}: correct the row"))
        }
        span if span > Millis::MAX => {
            Err(invalid!("it runs from {from} to {to}, over 100 years: give times in seconds"))
        }
        span => Ok(span),
    }
}

pub fn is_number(text: &str) -> bool {
    text.replace(',', ".").parse::<f64>().is_ok()
}
