//! Values as Slurm reads and writes them.

use std::sync::OnceLock;
use std::time::Duration;

use super::getopt::ParsedArgs;
use super::{Outcome, Quit};
use crate::model::{Label, Memory, Millis, quoted};

/// The letters of bytes, kibibytes and so on.
const UNITS: [&str; 6] = ["", "K", "M", "G", "T", "P"];
/// What `--units` or `--noconvert` has asked for, for all that this command prints.
static CONVERSION: OnceLock<Conversion> = OnceLock::new();

enum Conversion {
    None,
    /// To the unit at this place in [`UNITS`].
    To(usize),
}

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

/// How long `--immediate` waits. It has a second at least, since a job takes a moment to start.
pub fn immediate(args: &ParsedArgs) -> Outcome<Option<Duration>> {
    let seconds =
        args.read(
            "immediate",
            |name, text| if matches!(text, "" | "0") { Ok(1) } else { count(name, text) },
        )?;
    Ok(seconds.map(|seconds| Duration::from_secs(seconds.into())))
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

/// Slurm's word for a text that is not set.
pub fn or_null(text: &str) -> String {
    if text.is_empty() { "(null)".into() } else { text.into() }
}

/// Has [`memory`] and [`bytes`] follow `--units` and `--noconvert` from now on.
pub fn choose_units(args: &ParsedArgs) -> Outcome {
    let unit = args.read("units", |name, text| {
        UNITS
            .iter()
            .position(|unit| unit.eq_ignore_ascii_case(text))
            .ok_or_else(|| bad(name, text, "K, M, G, T or P"))
    })?;
    if let Some(conversion) =
        unit.map(Conversion::To).or(args.has("noconvert").then_some(Conversion::None))
    {
        _ = CONVERSION.set(conversion);
    }
    Ok(())
}

pub fn memory(mib: u64) -> String {
    size_text(mib as f64, 2)
}

pub fn bytes(count: u64) -> String {
    size_text(count as f64, 0)
}

/// Formats an amount of the unit at that place in [`UNITS`]. Slurm goes up to the next unit for as long as
/// that leaves a whole number or a half.
fn size_text(mut amount: f64, mut unit: usize) -> String {
    if amount == 0.0 {
        return "0".into();
    }
    match CONVERSION.get() {
        Some(Conversion::None) => {}
        Some(&Conversion::To(wanted)) => {
            amount *= 1024_f64.powi(unit as i32 - wanted as i32);
            unit = wanted;
        }
        None => {
            while amount >= 1024.0 && amount % 512.0 == 0.0 && unit + 1 < UNITS.len() {
                amount /= 1024.0;
                unit += 1;
            }
        }
    }
    let decimals = if amount.fract() == 0.0 { 0 } else { 2 };
    format!("{amount:.decimals$}{}", UNITS[unit])
}

#[test]
fn a_size_takes_the_largest_unit_that_leaves_a_whole_number_or_a_half() {
    assert_eq!([0, 100, 1536, 2048, 16_000].map(memory), ["0", "100M", "1.50G", "2G", "16000M"]);
    assert_eq!([27_099, 1588 << 10].map(bytes), ["27099", "1588K"]);
}
