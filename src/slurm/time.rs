//! Dates and durations as Slurm reads and writes them.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use super::values::bad;
use super::{Outcome, variable};
use crate::cli::options::parse_when;
use crate::model::{Millis, Time};
use crate::rpc::proto::{When, when};

const STANDARD: &str = "%Y-%m-%dT%H:%M:%S";

/// Which way to look for a date or a time that is only partly given.
#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Future,
    Past,
}

pub fn now() -> Time {
    Timestamp::now().into()
}

pub fn at(time: Time) -> When {
    When { when: Some(when::When::AtMs(time.0)) }
}

fn local(time: Time) -> Option<ZonedDateTime> {
    Some(Timestamp::from_millisecond(time.0).ok()?.to_zoned_datetime(TimeZone::system()))
}

/// Reads the time of something that is to come, for which a time of day is its next occurrence.
pub fn future(option: &str, text: &str) -> Outcome<When> {
    read(option, text, Direction::Future)
}

/// Reads a time for a query of the past, for which a time of day is today's.
pub fn past(option: &str, text: &str, now: Time) -> Outcome<Time> {
    Ok(read(option, text, Direction::Past)?.resolve(now)?.unwrap_or(now))
}

fn read(option: &str, text: &str, direction: Direction) -> Outcome<When> {
    let lower = text.trim().to_ascii_lowercase();
    let ago =
        lower.strip_prefix("now-").and_then(|ago| Millis::parse_in(ago, Millis::secs(1)).ok());
    let by_calendar = || {
        let civil = read_civil(&lower, local(now())?.datetime(), direction)?;
        Some(Time::from(civil.to_zoned_datetime(TimeZone::system()).ok()?.timestamp()))
    };
    match ago.map(|ago| now() - ago).or_else(by_calendar) {
        Some(time) => Ok(at(time)),
        None => parse_when(text).map_err(|_| {
            bad(option, text, "a form such as now+1hour, 17:30, 03/01/25 or 2025-03-01T09:00")
        }),
    }
}

/// Reads a date, a time of day, or both with `T`, `-` or a space between them.
fn read_civil(text: &str, now: DateTime, direction: Direction) -> Option<DateTime> {
    if let Some(time) = read_time_of_day(text) {
        let is_tomorrow = direction == Direction::Future && time <= now.time();
        return Some(
            if is_tomorrow { now.date().tomorrow().ok()? } else { now.date() }.to_datetime(time),
        );
    }
    if let Some(date) = read_date(text, now.date(), direction) {
        return Some(date.into());
    }
    text.match_indices(['t', '-', ' ']).find_map(|(place, _)| {
        let date = read_date(&text[..place], now.date(), direction)?;
        Some(date.to_datetime(read_time_of_day(&text[place + 1..])?))
    })
}

fn read_time_of_day(text: &str) -> Option<jiff::civil::Time> {
    let text = match text {
        "midnight" => "0:00",
        "elevenses" => "11:00",
        "noon" => "12:00",
        "fika" => "15:00",
        "teatime" => "16:00",
        _ => text,
    };
    let digits = text.trim_end_matches(['a', 'p', 'm', ' ']);
    let parts: Vec<i8> = digits.split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let (hour, minute, second) = match parts[..] {
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let hour = match text[digits.len()..].trim() {
        "" => hour,
        "am" if hour <= 12 => hour % 12,
        "pm" if hour <= 12 => hour % 12 + 12,
        _ => return None,
    };
    jiff::civil::Time::new(hour, minute, second, 0).ok()
}

/// Reads `YYYY-MM-DD`, or a month, a day and perhaps a year, with `/`, `.` or nothing between them.
fn read_date(text: &str, today: Date, direction: Direction) -> Option<Date> {
    let numbers = |parts: &[&str]| {
        parts.iter().map(|part| part.parse::<u16>().ok().map(i32::from)).collect::<Option<Vec<_>>>()
    };
    let date = |year: i32, month: i32, day: i32| {
        Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()
    };
    let parts: Vec<_> = match text {
        "today" => return Some(today),
        "tomorrow" => return today.tomorrow().ok(),
        _ if text.contains('-') => {
            let [year @ (1000..), month, day] = numbers(&text.split('-').collect::<Vec<_>>())?[..]
            else {
                return None;
            };
            return date(year, month, day);
        }
        _ if text.contains(['/', '.']) => text.split(['/', '.']).collect(),
        _ if text.len() == 4 => vec![text.get(..2)?, text.get(2..)?],
        _ if text.len() == 6 => vec![text.get(..2)?, text.get(2..4)?, text.get(4..)?],
        _ => return None,
    };
    let this_year = i32::from(today.year());
    match numbers(&parts)?[..] {
        [month, day, year @ ..100] => date(2000 + year, month, day),
        [month, day, year] => date(year, month, day),
        [month, day] => match date(this_year, month, day)? {
            passed if direction == Direction::Future && passed < today => {
                date(this_year + 1, month, day)
            }
            this_years => Some(this_years),
        },
        _ => None,
    }
}

/// Formats a time as `SLURM_TIME_FORMAT` says.
pub fn moment(millis: Option<i64>, absent: &str) -> String {
    let Some(time) = millis.map(Time).and_then(local) else { return absent.into() };
    let chosen = variable("SLURM_TIME_FORMAT");
    let format = match chosen.as_deref() {
        None | Some("standard") => STANDARD,
        Some("relative") => {
            relative_format(time.date(), local(now()).map_or(time.date(), |now| now.date()))
        }
        Some(format) => format,
    };
    jiff::fmt::strtime::format(format, &time).unwrap_or_else(|_| {
        static WARNED: std::sync::Once = std::sync::Once::new();
        WARNED.call_once(|| super::warn("SLURM_TIME_FORMAT cannot be used: make it standard, relative, or a format of strftime"));
        time.strftime(STANDARD).to_string()
    })
}

fn relative_format(date: Date, today: Date) -> &'static str {
    match date.duration_since(today).as_hours() / 24 {
        -1 => "Ystday %H:%M",
        0 => "%H:%M:%S",
        1 => "Tomorr %H:%M",
        2..=6 => "%a %H:%M",
        -365..=365 => "%-d %b %H:%M",
        _ => "%-d %b %Y",
    }
}

/// The line above a long listing.
pub fn date_line() -> String {
    local(now()).map(|now| now.strftime("%a %b %d %H:%M:%S %Y").to_string()).unwrap_or_default()
}

/// Formats a duration as in `1-02:03:04`, with no zero hours and no leading zero.
pub fn brief(span: Millis) -> String {
    let all = span.0.max(0) / 1000;
    match all / 3600 {
        0 => format!("{}:{:02}", all / 60, all % 60),
        hours @ ..24 => format!("{hours}:{:02}:{:02}", all / 60 % 60, all % 60),
        _ => padded(span),
    }
}

/// The same, always with two digits for the hours.
pub fn padded(span: Millis) -> String {
    let all = span.0.max(0) / 1000;
    let clock = format!("{:02}:{:02}:{:02}", all / 3600 % 24, all / 60 % 60, all % 60);
    match all / 86_400 {
        0 => clock,
        days => format!("{days}-{clock}"),
    }
}

/// Formats CPU time, which has its milliseconds while it is short.
pub fn cpu(millis: u64) -> String {
    match millis {
        1..3_600_000 => {
            format!("{:02}:{:02}.{:03}", millis / 60_000, millis / 1000 % 60, millis % 1000)
        }
        _ => padded(Millis(millis as i64)),
    }
}

pub fn limit(millis: Option<i64>, format: fn(Millis) -> String) -> String {
    millis.map_or("UNLIMITED".into(), |millis| format(Millis(millis)))
}

/// A time as `--json` gives it, which is zero for none.
pub fn epoch_seconds(millis: Option<i64>) -> i64 {
    millis.unwrap_or(0) / 1000
}

/// Slurm's limits are whole minutes, so ours are rounded up.
pub fn minutes(millis: i64) -> u64 {
    (millis.max(0) as u64).div_ceil(60_000)
}

#[test]
fn every_form_of_date_in_slurms_manual_is_read() {
    let now = "2025-06-15T12:30".parse().unwrap();
    let cases = [
        ("9:05", "2025-06-16T09:05", "2025-06-15T09:05"),
        ("4:30:10 pm", "2025-06-15T16:30:10", "2025-06-15T16:30:10"),
        ("12:15am", "2025-06-16T00:15", "2025-06-15T00:15"),
        ("midnight", "2025-06-16T00:00", "2025-06-15T00:00"),
        ("fika", "2025-06-15T15:00", "2025-06-15T15:00"),
        ("01/20/27", "2027-01-20T00:00", "2027-01-20T00:00"),
        ("0120", "2026-01-20T00:00", "2025-01-20T00:00"),
        ("070425-8:00", "2025-07-04T08:00", "2025-07-04T08:00"),
        ("07.04", "2025-07-04T00:00", "2025-07-04T00:00"),
        ("2014-07-03-11:40", "2014-07-03T11:40", "2014-07-03T11:40"),
        ("2014-7-3t11:40:05", "2014-07-03T11:40:05", "2014-07-03T11:40:05"),
        ("tomorrow noon", "2025-06-16T12:00", "2025-06-16T12:00"),
    ];
    for (text, future, past) in cases {
        assert_eq!(read_civil(text, now, Direction::Future), future.parse().ok(), "{text}");
        assert_eq!(read_civil(text, now, Direction::Past), past.parse().ok(), "{text}");
    }
    for text in ["13/01", "25:00", "1é1", "é", "", "13:00pm", "1-00:00"] {
        assert_eq!(read_civil(text, now, Direction::Future), None, "{text}");
    }
}
