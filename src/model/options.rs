//! The options that reach the scheduler just as the user gave them.
//!
//! [`JobOptions`] is the one declaration for `ttctl submit`, `#TTCC` lines under `sbatch`, trace
//! columns and `--json`. A field's doc comment is its help text, and its name is its JSON key.
//! `docs/architecture.md` lists the steps for adding one.

use super::{Invalid, invalid, parse_flag, quoted};

// This has no doc comment, since clap would print one as the description of `ttctl submit`.
#[derive(Debug, Clone, Default, PartialEq, clap::Args, serde::Serialize)]
#[group(skip)]
pub struct JobOptions {
    /// It checkpoints on its signal, so it may be restarted on hardware that it prefers
    #[arg(long, help_heading = "Scheduling")]
    pub movable: bool,
    /// It may be stopped and requeued for a job of higher priority or a node's owner. In return it
    /// starts on anything idle, and its usage counts half
    #[arg(long, help_heading = "Scheduling")]
    pub preemptible: bool,
    /// End it if it is preempted, rather than run it again
    #[arg(long, help_heading = "Scheduling")]
    pub no_requeue: bool,
    /// Its place among your own jobs: lower goes first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = parse_nice, help_heading = "Scheduling")]
    pub nice: Option<i32>,
}

/// An option's column in a native trace.
pub struct OptionColumn {
    pub heading: &'static str,
    /// Sets the option from a cell that is not empty.
    pub read: fn(&mut JobOptions, &str) -> Result<(), Invalid>,
    /// The cell, which is absent where the option has its default.
    pub write: fn(&JobOptions) -> Option<String>,
}

impl JobOptions {
    pub const COLUMNS: &[OptionColumn] = &[
        OptionColumn {
            heading: "movable",
            read: |options, cell| {
                options.movable = parse_flag(cell)?;
                Ok(())
            },
            write: |options| options.movable.then(|| "true".into()),
        },
        OptionColumn {
            heading: "preemptible",
            read: |options, cell| {
                options.preemptible = parse_flag(cell)?;
                Ok(())
            },
            write: |options| options.preemptible.then(|| "true".into()),
        },
        OptionColumn {
            heading: "no_requeue",
            read: |options, cell| {
                options.no_requeue = parse_flag(cell)?;
                Ok(())
            },
            write: |options| options.no_requeue.then(|| "true".into()),
        },
        OptionColumn {
            heading: "nice",
            read: |options, cell| {
                options.nice = Some(parse_nice(cell)?);
                Ok(())
            },
            write: |options| options.nice.map(|nice| nice.to_string()),
        },
    ];

    /// These options, with the value from `base` for each that is not given here.
    pub fn over(self, base: Self) -> Self {
        Self {
            movable: self.movable || base.movable,
            preemptible: self.preemptible || base.preemptible,
            no_requeue: self.no_requeue || base.no_requeue,
            nice: self.nice.or(base.nice),
        }
    }
}

pub fn parse_nice(text: &str) -> Result<i32, Invalid> {
    text.trim().parse().map_err(|_| {
        invalid!(
            "{} is not a nice value: use a whole number from {} to {}",
            quoted(text),
            i32::MIN,
            i32::MAX
        )
    })
}
