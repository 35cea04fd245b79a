//! A paper's claims, and whether each held.

use std::fmt;

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Held,
    /// In some of the cases.
    Partly,
    NotHeld,
    /// The trace gave it nothing to be true or false of.
    Untested,
}

#[derive(Serialize)]
pub struct Claim {
    pub claim: &'static str,
    pub verdict: Verdict,
    pub evidence: String,
}

impl Claim {
    /// From whether it held in each case that could test it, and what was measured there.
    pub fn of(
        claim: &'static str,
        measure: &str,
        cases: impl IntoIterator<Item = (bool, String)>,
    ) -> Self {
        let (held, found): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
        let verdict = match (held.contains(&true), held.contains(&false)) {
            (true, false) => Verdict::Held,
            (true, true) => Verdict::Partly,
            (false, true) => Verdict::NotHeld,
            (false, false) => Verdict::Untested,
        };
        let found = if found.is_empty() { "nothing to measure".into() } else { found.join(", ") };
        Self { claim, verdict, evidence: format!("{measure}: {found}") }
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.verdict {
            Verdict::Held => "held",
            Verdict::Partly => "partly",
            Verdict::NotHeld => "not held",
            Verdict::Untested => "untested",
        };
        writeln!(f, "{verdict:10}{}.\n{:10}{}.", self.claim, "", self.evidence)
    }
}
