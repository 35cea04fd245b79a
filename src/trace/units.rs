//! The unit in which a column counts its bare numbers, where that is not ours.

use crate::model::{Invalid, invalid, quoted};

/// Each of a unit's spellings, of which the first is the one that `--columns` suggests, and how many of our own
/// unit it is.
type Units = &'static [(&'static [&'static str], f64)];

/// In seconds.
const OF_TIME: Units = &[
    (&["s", "sec", "secs", "seconds"], 1.0),
    (&["ms", "millis", "milliseconds"], 1e-3),
    (&["us", "micros", "microseconds"], 1e-6),
    (&["min", "mins", "minutes"], 60.0),
    (&["h", "hrs", "hours"], 3600.0),
    (&["d", "days"], 86_400.0),
];
/// In MiB. As everywhere in ttcc, sizes go in powers of 1024.
const OF_SIZE: Units = &[
    (&["m", "mb", "mib"], 1.0),
    (&["bytes", "b"], 1.0 / 1_048_576.0),
    (&["k", "kb", "kib"], 1.0 / 1024.0),
    (&["g", "gb", "gib"], 1024.0),
    (&["t", "tb", "tib"], 1_048_576.0),
];

/// Empty for a column that has no unit.
fn units_of(column: &str) -> Units {
    match column {
        "submit" | "runtime" | "start" | "finish" | "eligible" | "deadline" | "time_limit" => {
            OF_TIME
        }
        "memory" | "total_memory" => OF_SIZE,
        _ => &[],
    }
}

/// What to multiply the column's numbers by.
pub fn factor(column: &str, unit: &str) -> Result<f64, Invalid> {
    let units = units_of(column);
    let found =
        units.iter().find(|(spellings, _)| spellings.contains(&&*unit.trim().to_lowercase()));
    found.map(|&(_, factor)| factor).ok_or_else(|| {
        let known: Vec<_> = units.iter().map(|(spellings, _)| spellings[0]).collect();
        invalid!("{} is not a unit of {column}: use one of {}", quoted(unit), known.join(", "))
    })
}

pub fn has_unit(column: &str) -> bool {
    !units_of(column).is_empty()
}

/// The unit that a heading such as `mem_(gb)` or `runtime_hours` ends in, unless that is our own. A heading
/// of one letter is only a label.
pub fn named_by(heading: &str, column: &str) -> Option<&'static str> {
    if heading.len() == 1 {
        return None;
    }
    let last_word = heading.rsplit(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty())?;
    let (spellings, _) = units_of(column).iter().skip(1).find(|(it, _)| it.contains(&last_word))?;
    Some(spellings[0])
}
