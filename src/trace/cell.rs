//! The values in a trace's cells.

use crate::model::{Invalid, Millis, Name, Time, invalid, quoted, scale_decimal};

/// Times reach this far either side of zero, in seconds: some 3,000 years.
const MAX_TIME: f64 = 1e11;

/// Seconds on the trace's axis, or an ISO 8601 date. One with no offset is taken as UTC.
pub fn time(text: &str) -> Result<Time, Invalid> {
    if let Some(seconds) = text.parse::<f64>().ok().filter(|seconds| seconds.abs() <= MAX_TIME) {
        return Ok(Time((seconds * 1000.0).round() as i64));
    }
    let civil =
        || text.parse::<jiff::civil::DateTime>()?.to_zoned_datetime(jiff::tz::TimeZone::UTC);
    match text.parse::<jiff::Timestamp>().or_else(|_| civil().map(|zoned| zoned.timestamp())) {
        Ok(stamp) => Ok(stamp.into()),
        Err(_) => Err(invalid!(
            "{} is not a time: use seconds, up to {MAX_TIME}, or a date such as 2025-03-01T12:00:00",
            quoted(text)
        )),
    }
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
