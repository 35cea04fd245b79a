//! Names, labels, and the error for text that cannot be read.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Input that is refused. The message gives the cause and the remedy.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// Builds an [`Invalid`] from a format string.
macro_rules! invalid {
    ($($arg:tt)*) => { $crate::model::Invalid(format!($($arg)*)) };
}
pub(crate) use invalid;

macro_rules! shared_text {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl Deref for $name {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&printable(&self.0))
            }
        }
    };
}

shared_text! {
    /// The name of a job, user, account, node or pool. `Display` escapes control characters;
    /// dereference it for the text as given.
    Name
}

shared_text! {
    /// A GPU type, tag, device or QoS class: lower case, so that it matches in any case.
    Label
}

impl Name {
    pub const MAX_BYTES: usize = 1024;

    pub fn as_str(&self) -> &str {
        self
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl FromStr for Name {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.len() > Self::MAX_BYTES || text.contains('\0') {
            let (text, most) = (quoted(text), Self::MAX_BYTES);
            return Err(invalid!("{text} is not a name: use at most {most} bytes and no NUL"));
        }
        Ok(text.into())
    }
}

impl Label {
    const MAX_BYTES: usize = 64;

    /// A label that is spelled in our own source.
    pub fn literal(text: &'static str) -> Self {
        Self(text.into())
    }
}

impl FromStr for Label {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let allowed = |c: char| c.is_alphanumeric() || "_-./".contains(c);
        if !text.starts_with(char::is_alphanumeric)
            || text.len() > Self::MAX_BYTES
            || !text.chars().all(allowed)
        {
            let (text, most) = (quoted(text), Self::MAX_BYTES);
            return Err(invalid!(
                "{text} is not a label: use 1 to {most} letters, digits or _-./ and start with a \
                 letter or digit, as in a100"
            ));
        }
        Ok(Self(text.to_lowercase().into()))
    }
}

/// `text` with anything that could steer a terminal written as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) || !text.contains(steers) {
        return text.into();
    }
    let mut shown = String::new();
    for c in text.chars() {
        if steers(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown.into()
}

/// A user's text as an error message shows it: quoted, printable and short.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((cut, _)) => format!("'{}…'", printable(&text[..cut])),
        None => format!("'{}'", printable(text)),
    }
}

/// The remedy for an unknown word: the nearest of `known`, or else all of them.
pub fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    let nearest = known
        .iter()
        .map(|option| (strsim::jaro_winkler(&word, option), option))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((likeness, option)) if likeness > 0.8 => format!("did you mean '{option}'?"),
        Some(_) => format!("use one of: {}", known.join(", ")),
        None => "there are none".into(),
    }
}

/// Reads a yes or a no, in any of the ways that a trace may spell one.
pub fn parse_flag(text: &str) -> Result<bool, Invalid> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "1" | "allow" => Ok(true),
        "false" | "no" | "0" | "never" => Ok(false),
        _ => Err(invalid!("{} is neither true nor false: use one of those", quoted(text))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_match_in_any_case_and_refuse_separators() {
        assert_eq!(" V100M32".parse::<Label>(), Ok(Label::literal("v100m32")));
        for bad in ["", "a,b", "a|b", "a:1", "-x", &"x".repeat(65)] {
            assert!(bad.parse::<Label>().is_err(), "{bad}");
        }
    }

    #[test]
    fn names_display_without_terminal_escapes() {
        assert_eq!(Name::from("a\x1b[2J\nb").to_string(), "a\\u{1b}[2J\\nb");
    }

    #[test]
    fn a_typo_gets_the_nearest_word_and_nonsense_gets_the_list() {
        assert_eq!(suggestion("memroy", ["cores", "memory"]), "did you mean 'memory'?");
        assert_eq!(suggestion("zzz", ["cores", "memory"]), "use one of: cores, memory");
    }
}
