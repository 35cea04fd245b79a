//! The `Key=Value` words of `scontrol`'s verbs.

use crate::model::{quoted, suggestion};
use crate::slurm::getopt::abbreviates;
use crate::slurm::{Outcome, Quit};

/// What may come first as a word of its own, with its value as the next: `update job 12 …`.
const SUBJECTS: [&str; 6] = ["job", "jobid", "node", "nodename", "reservation", "res"];

/// The pairs that have not been taken yet.
pub struct Pairs {
    left: Vec<(String, String)>,
    /// The keys that have been looked for, to suggest in place of one that is left over.
    known: Vec<&'static str>,
}

impl Pairs {
    pub fn read(words: &[String]) -> Self {
        let mut left: Vec<(String, String)> = Vec::new();
        for word in words {
            match (word.split_once('='), &mut left[..]) {
                // `TimeLimit+=5` is `TimeLimit=+5`.
                (Some((key, value)), _) if key.ends_with(['+', '-']) => {
                    let (key, sign) = key.split_at(key.len() - 1);
                    left.push((key.into(), format!("{sign}{value}")));
                }
                (Some((key, value)), _) => left.push((key.into(), value.into())),
                (None, [(key, value)])
                    if value.is_empty() && SUBJECTS.contains(&&*key.to_lowercase()) =>
                {
                    value.clone_from(word)
                }
                (None, _) => left.push((word.clone(), String::new())),
            }
        }
        Self { left, known: Vec::new() }
    }

    /// Takes the last value that was given under any of `names`. A name of more than five letters may be cut
    /// to five, so where two start alike the likelier must be taken first.
    pub fn take(&mut self, names: &[&'static str]) -> Option<String> {
        self.known.extend(names.first());
        let is_named = |(key, _): &mut (String, String)| {
            names.iter().any(|name| abbreviates(key, name, name.len().min(5)))
        };
        self.left.extract_if(.., is_named).last().map(|(_, value)| value)
    }

    /// The same, parsed.
    pub fn read_with<T>(
        &mut self,
        names: &[&'static str],
        parse: impl FnOnce(&str, &str) -> Outcome<T>,
    ) -> Outcome<Option<T>> {
        self.take(names).map(|text| parse(names[0], &text)).transpose()
    }

    /// Refuses any pair that is left. `what` is what they were to be used on, as in "a job".
    pub fn finish(self, what: &str) -> Outcome {
        match self.left.first() {
            Some((key, _)) => Err(Quit::error(format!(
                "ttcc has no {} for {what}; {}",
                quoted(key),
                suggestion(key, self.known)
            ))),
            None => Ok(()),
        }
    }
}
