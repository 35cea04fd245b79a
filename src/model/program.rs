//! What a live job runs. The engine carries it and never looks inside.

use std::str::FromStr;

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use super::{Invalid, Span, invalid, quoted};

/// The SHA-256 of a script, an argument list or an environment, each of which is stored once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Digest(#[serde(with = "serde_bytes")] pub [u8; 32]);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// Without a script, the first argument is the executable.
    pub script: Option<Digest>,
    pub arguments: Digest,
    pub environment: Digest,
    pub directory: String,
    pub submit_directory: String,
    /// Patterns, relative to `directory`.
    pub output: Option<String>,
    pub error: Option<String>,
    pub umask: u32,
    pub signal: Option<SignalSpec>,
    /// It waits for `ttctl run` to attach, and has no files.
    pub interactive: bool,
}

/// `--signal [B:]SIG[@SECONDS]`: a job's warning that it is about to lose its lease.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignalSpec {
    pub number: i32,
    /// How long the warning comes before TERM.
    pub lead: Span,
    /// Signal the script alone, not its descendants.
    pub script_only: bool,
}

impl FromStr for SignalSpec {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let upper = text.trim().to_ascii_uppercase();
        let rest = upper.strip_prefix("B:");
        let body = rest.unwrap_or(&upper);
        let (name, lead) = body.split_once('@').unwrap_or((body, "60"));
        let signal = match name.parse::<i32>() {
            Ok(number) => Signal::try_from(number),
            Err(_) => format!("SIG{}", name.trim_start_matches("SIG")).parse(),
        };
        let signal = signal.map_err(|_| {
            invalid!("{} is not a signal: use SIG[@SECONDS], as in USR1@90", quoted(text))
        })?;
        let lead = Span::parse_in(lead, Span::secs(1))?;
        Ok(Self { number: signal as i32, lead, script_only: rest.is_some() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_is_named_or_numbered_and_leads_by_a_minute_unless_told() {
        let usr1 = Signal::SIGUSR1 as i32;
        let spec = |lead, script_only| Ok(SignalSpec { number: usr1, lead, script_only });
        assert_eq!("usr1".parse(), spec(Span::secs(60), false));
        assert_eq!("B:SIGUSR1@5".parse(), spec(Span::secs(5), true));
        assert_eq!(format!("{usr1}@0").parse(), spec(Span::ZERO, false));
        assert!("NOPE".parse::<SignalSpec>().is_err());
    }
}
