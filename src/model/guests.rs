//! What an owner lets other accounts' jobs do on its nodes.

use std::str::FromStr;

use super::{Invalid, Millis, Name, invalid, quoted, suggestion};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Guests {
    #[default]
    Any,
    Preemptible,
    None,
}

/// The terms on which some nodes take guests.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GuestRule {
    pub owner: Name,
    pub nodes: Vec<Name>,
    pub guests: Guests,
    pub max_time: Option<Millis>,
}

impl GuestRule {
    /// Whether a job of another account, with this time limit, may run on the nodes.
    pub fn admits(&self, preemptible: bool, limit: Option<Millis>) -> bool {
        let is_welcome = match self.guests {
            Guests::Any => true,
            Guests::Preemptible => preemptible,
            Guests::None => false,
        };
        is_welcome && self.max_time.is_none_or(|most| limit.is_some_and(|limit| limit <= most))
    }
}

impl FromStr for Guests {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match &*text.trim().to_lowercase() {
            "any" => Ok(Self::Any),
            "preemptible" => Ok(Self::Preemptible),
            "none" => Ok(Self::None),
            _ => {
                let remedy = suggestion(text, ["any", "preemptible", "none"]);
                Err(invalid!("{} is not a kind of guest; {remedy}", quoted(text)))
            }
        }
    }
}
