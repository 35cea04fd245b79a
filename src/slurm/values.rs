//! Values as Slurm reads and writes them.

use jiff::tz::TimeZone;

use super::getopt::ParsedArgs;
use super::{Outcome, Quit};
use crate::cli::options::parse_when;
use crate::model::{Label, Memory, Millis, Time, quoted};
use crate::rpc::proto::When;

const MAX_COUNT: u32 = 1_000_000;

/// The error for a value that an option cannot take. `remedy` says what to use in its place.
pub fn bad(option: &str, text: &str, remedy: &str) -> Quit {
    Quit::with(255, format!("Invalid --{option} specification {}: use {remedy}", quoted(text)))
}

pub fn count(option: &str, text: &str) -> Outcome<u32> {
    text.trim().parse().ok().filter(|count| (1..=MAX_COUNT).contains(count)).ok_or_else(|| {
        Quit::error(format!(
            "Invalid numeric value {} for --{option}: use 1 to {MAX_COUNT}",
            quoted(text)
        ))
    })
}

/// Reads `--time`. Only Slurm's forms are accepted, and not ttcc's own such as `2h`.
pub fn limit(text: &str) -> Outcome<Option<Millis>> {
    let plain = text.bytes().all(|byte| byte.is_ascii_digit() || b":-".contains(&byte));
    let read =
        Millis::parse_limit(text, Millis::minutes(1)).ok().filter(|limit| plain || limit.is_none());
    read.ok_or_else(|| bad("time", text, "minutes, M:S, H:M:S, D-H, D-H:M or D-H:M:S"))
}

pub fn size(option: &str, text: &str) -> Outcome<Memory> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit()).to_ascii_uppercase();
    let plain = ["", "K", "M", "G", "T", "KB", "MB", "GB", "TB"].contains(&&*unit);
    text.parse()
        .ok()
        .filter(|_| plain)
        .ok_or_else(|| bad(option, text, "a whole number with K, M, G or T"))
}

/// Reads `[TYPE:]N`. Unlike other counts, N may be zero.
pub fn gpus(option: &str, text: &str) -> Outcome<(Option<Label>, u32)> {
    let (kind, number) = match text.rsplit_once(':') {
        Some((kind, number)) => (Some(kind), number),
        None => (None, text),
    };
    let number = if number == "0" { 0 } else { count(option, number)? };
    Ok((kind.map(str::parse).transpose()?, number))
}

pub fn when(option: &str, text: &str) -> Outcome<When> {
    let today = jiff::Timestamp::now().to_zoned_datetime(TimeZone::system()).date();
    let known = match &*text.to_ascii_lowercase() {
        "midnight" => "00:00".into(),
        "noon" => "12:00".into(),
        "teatime" => "16:00".into(),
        "today" => today.to_string(),
        "tomorrow" => today.tomorrow().unwrap_or(today).to_string(),
        _ => text.to_owned(),
    };
    parse_when(&known)
        .map_err(|_| bad(option, text, "a form such as now+1hour, 17:30 or 2025-03-01T09:00"))
}

/// Reads a time for a query of the past, in which a time of day is today's and `now-1hour` is
/// allowed.
pub fn past(option: &str, text: &str, now: Time) -> Outcome<Time> {
    let today = jiff::Timestamp::now().to_zoned_datetime(TimeZone::system()).date();
    if let Some(ago) = text.strip_prefix("now-") {
        return Ok(now - Millis::parse_in(ago, Millis::secs(1))?);
    }
    let dated = match text {
        "midnight" => today.to_string(),
        _ if text.contains(':') && !text.contains('-') => format!("{today}T{text}"),
        _ => text.into(),
    };
    Ok(when(option, &dated)?.resolve(now)?.unwrap_or(now))
}

impl ParsedArgs {
    /// Parses the last value of the option, if it was given. `parse` takes its name and that value.
    pub fn read<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str, &str) -> Outcome<T>,
    ) -> Outcome<Option<T>> {
        self.last(name).map(|text| parse(name, text)).transpose()
    }
}

/// Formats a duration as in `1-02:03:04`. Unless `padded`, zero hours and a leading zero are left
/// out.
pub fn duration(span: Millis, padded: bool) -> String {
    let all = span.0.max(0) / 1000;
    let days = all / 86_400;
    let hours = all / 3600 % 24;
    let minutes = all / 60 % 60;
    let seconds = all % 60;
    match (days, hours, padded) {
        (0, 0, false) => format!("{minutes}:{seconds:02}"),
        (0, _, false) => format!("{hours}:{minutes:02}:{seconds:02}"),
        (0, _, true) => format!("{hours:02}:{minutes:02}:{seconds:02}"),
        _ => format!("{days}-{hours:02}:{minutes:02}:{seconds:02}"),
    }
}

pub fn limit_text(millis: Option<i64>, padded: bool) -> String {
    millis.map_or("UNLIMITED".into(), |millis| duration(Millis(millis), padded))
}

fn local(millis: i64, format: &str) -> Option<String> {
    let stamp = jiff::Timestamp::from_millisecond(millis).ok()?;
    Some(stamp.to_zoned_datetime(TimeZone::system()).strftime(format).to_string())
}

pub fn moment(millis: Option<i64>, absent: &str) -> String {
    millis.and_then(|millis| local(millis, "%Y-%m-%dT%H:%M:%S")).unwrap_or(absent.into())
}

/// The line above a long listing.
pub fn date_line() -> String {
    local(jiff::Timestamp::now().as_millisecond(), "%a %b %d %H:%M:%S %Y").unwrap_or_default()
}

/// Formats a size in the largest unit that leaves a whole number.
pub fn memory(mib: u64) -> String {
    match mib {
        0 => "0".into(),
        _ if mib.is_multiple_of(1 << 20) => format!("{}T", mib >> 20),
        _ if mib.is_multiple_of(1 << 10) => format!("{}G", mib >> 10),
        _ => format!("{mib}M"),
    }
}
