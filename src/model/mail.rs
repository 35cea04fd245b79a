//! Whom a job's mail goes to, and when.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use super::{Invalid, invalid, quoted, suggestion};

const MAX_ADDRESSES: usize = 16;
const MAX_ADDRESS_BYTES: usize = 254;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct MailRequest {
    /// With none, the mail goes to the job's user.
    pub to: Addresses,
    pub events: MailEvents,
}

/// Addresses or user names. None of them can be taken by `sendmail` for an option, a file or a command.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Addresses(Vec<String>);

impl Addresses {
    pub fn as_slice(&self) -> &[String] {
        &self.0
    }
}

/// Reads a list with commas.
impl FromStr for Addresses {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_plain = |address: &str| {
            address.len() <= MAX_ADDRESS_BYTES
                && address.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
                && address.chars().all(|c| c.is_ascii_alphanumeric() || "._+-='@".contains(c))
                && address.matches('@').count() <= 1
                && !address.ends_with('@')
        };
        let addresses: Vec<_> =
            text.split(',').map(str::trim).filter(|one| !one.is_empty()).collect();
        if let Some(odd) = addresses.iter().find(|address| !is_plain(address)) {
            return Err(invalid!(
                "{} is not a mail address: use a user's name, or a form such as name@example.org",
                quoted(odd)
            ));
        }
        if addresses.len() > MAX_ADDRESSES {
            return Err(invalid!("that is too many mail addresses: use at most {MAX_ADDRESSES}"));
        }
        Ok(Self(addresses.into_iter().map(String::from).collect()))
    }
}

impl fmt::Display for Addresses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(","))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum MailEvent {
    Begin,
    End,
    /// It has ended, and did not complete.
    Fail,
    Requeue,
    /// It has been cancelled, since its dependency can never be met.
    InvalidDependency,
    /// It has used this percentage of its time limit.
    TimeLimit(u8),
    /// This is no event. It asks for mail about each task, in place of the array as a whole.
    ArrayTasks,
}

/// Slurm's names. `ALL` stands for the first five.
const EVENT_NAMES: [(&str, MailEvent); 10] = [
    ("BEGIN", MailEvent::Begin),
    ("END", MailEvent::End),
    ("FAIL", MailEvent::Fail),
    ("REQUEUE", MailEvent::Requeue),
    ("INVALID_DEPEND", MailEvent::InvalidDependency),
    ("TIME_LIMIT", MailEvent::TimeLimit(100)),
    ("TIME_LIMIT_90", MailEvent::TimeLimit(90)),
    ("TIME_LIMIT_80", MailEvent::TimeLimit(80)),
    ("TIME_LIMIT_50", MailEvent::TimeLimit(50)),
    ("ARRAY_TASKS", MailEvent::ArrayTasks),
];

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct MailEvents(BTreeSet<MailEvent>);

impl MailEvents {
    /// For a job that names an address, and no events.
    pub fn usual() -> Self {
        Self([MailEvent::End, MailEvent::Fail].into())
    }

    pub fn has(&self, event: MailEvent) -> bool {
        self.0.contains(&event)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Reads a list with commas, in any letter case.
impl FromStr for MailEvents {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut events = BTreeSet::new();
        for word in text.split(',').map(|word| word.trim().to_ascii_uppercase()) {
            match &*word {
                // ttcc has no burst buffers, so a job never stages out.
                "" | "NONE" | "STAGE_OUT" => {}
                "ALL" => events.extend(EVENT_NAMES[..5].iter().map(|&(_, event)| event)),
                _ => {
                    let found =
                        EVENT_NAMES.iter().find(|(name, _)| *name == word).ok_or_else(|| {
                            let known = EVENT_NAMES
                                .map(|(name, _)| name)
                                .into_iter()
                                .chain(["ALL", "NONE"]);
                            invalid!(
                                "{} is not a mail type; {}",
                                quoted(&word),
                                suggestion(&word, known)
                            )
                        })?;
                    events.insert(found.1);
                }
            }
        }
        Ok(Self(events))
    }
}

impl fmt::Display for MailEvents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let chosen = EVENT_NAMES.iter().filter(|&&(_, event)| self.has(event));
        f.write_str(&chosen.map(|&(name, _)| name).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_can_be_nothing_else_to_sendmail() {
        let good: Addresses = " ann , o'b.c+d@example.org,".parse().unwrap();
        assert_eq!(good.as_slice(), ["ann", "o'b.c+d@example.org"]);
        for bad in
            ["-oQ/tmp", "|id", "/etc/passwd", ":include:x", "a b", "a\nBcc: b", "a@b@c", "a@"]
        {
            assert!(bad.parse::<Addresses>().is_err(), "{bad}");
        }
    }

    #[test]
    fn events_are_read_as_slurm_reads_them() {
        let read = |text: &str| text.parse::<MailEvents>().map(|events| events.to_string());
        assert_eq!(read("all").unwrap(), "BEGIN,END,FAIL,REQUEUE,INVALID_DEPEND");
        assert_eq!(read("time_limit_80, End").unwrap(), "END,TIME_LIMIT_80");
        assert_eq!(read("NONE").unwrap(), "");
        assert!(read("FALE").unwrap_err().0.contains("FAIL"));
    }
}
