//! Options as `getopt_long` reads them, which clap does not: `-J=x`, `--mem -1`, `--job-n`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::{Outcome, Quit, VERSION, command, say, variable, warn};
use crate::model::quoted;

/// The options that one command knows, as lists of words such as `j,jobs=`. A word has a short
/// name, long names with `|` between them, and then `=` if a value is required or `?` if one may
/// follow `=`.
#[derive(Clone, Copy)]
pub struct OptionTable {
    pub used: &'static [&'static str],
    /// These options are accepted and ignored, with a warning.
    pub harmless: &'static str,
    /// Slurm has these options, and ttcc refuses them by name.
    pub refused: &'static [Refused],
    /// Words such as `SQUEUE_SORT:sort`. Each pairs a variable with the option that it stands for.
    pub variables: &'static str,
}

#[derive(Clone, Copy)]
pub struct Refused {
    options: &'static str,
    /// What to use in their place.
    remedy: &'static str,
}

pub const fn refuse(options: &'static str, remedy: &'static str) -> Refused {
    Refused { options, remedy }
}

/// Says what ttcc does with one of Slurm's options: uses it, ignores it or refuses it.
#[derive(Clone, Copy, PartialEq)]
enum Support {
    Used,
    Harmless,
    Refused { remedy: &'static str },
}

/// Describes one option, as read from a word of an [`OptionTable`].
#[derive(Clone, Copy)]
struct OptionSpec {
    short: Option<char>,
    names: &'static str,
    /// This is `=` if a value is required, `?` if one is optional, and `None` for a flag.
    takes: Option<char>,
    support: Support,
}

/// Holds the options that were given, in order, each as its first long name and its value. A flag
/// has an empty value.
#[derive(Default, Clone)]
pub struct ParsedArgs(pub Vec<(&'static str, String)>);

impl OptionSpec {
    fn name(self) -> &'static str {
        self.names.split('|').next().unwrap_or_default()
    }
}

impl OptionTable {
    fn all(self) -> impl Iterator<Item = OptionSpec> + Clone {
        let used =
            self.used.iter().chain(&["h,help usage V,version"]).map(|&list| (list, Support::Used));
        let refused = self
            .refused
            .iter()
            .map(|&Refused { options, remedy }| (options, Support::Refused { remedy }));
        let lists = used.chain([(self.harmless, Support::Harmless)]).chain(refused);
        lists.flat_map(|(list, support)| {
            list.split_whitespace().map(move |word| {
                let (short, rest) = match word.split_once(',') {
                    Some((short, rest)) => (short.chars().next(), rest),
                    None => (None, word),
                };
                let names = rest.trim_end_matches(['=', '?']);
                OptionSpec { short, names, takes: rest[names.len()..].chars().next(), support }
            })
        })
    }

    /// Finds an option by its whole long name, or else by a prefix that only one option has.
    fn long(self, name: &str) -> Outcome<OptionSpec> {
        let by = |matches: fn(&str, &str) -> bool| {
            self.all().filter(move |spec| spec.names.split('|').any(|own| matches(own, name)))
        };
        let starting: Vec<_> = by(|own, name| own.starts_with(name)).collect();
        let shown = quoted(&format!("--{name}"));
        match (by(|own, name| own == name).next(), &starting[..]) {
            (Some(spec), _) | (None, &[spec]) => Ok(spec),
            (None, []) => Err(usage(format!("unrecognized option {shown}"))),
            (None, _) => Err(usage(format!("option {shown} is ambiguous"))),
        }
    }

    /// The options that those of the `variables` stand for which are set. A flag's is off if it is 0.
    pub fn read_variables(self, variables: &str) -> Outcome<ParsedArgs> {
        let mut args = ParsedArgs::default();
        for (name, option) in variables.split_whitespace().filter_map(|pair| pair.split_once(':')) {
            let Some(value) = variable(name) else { continue };
            let spec = self.long(option)?;
            let value = match spec.takes {
                Some('=') => value,
                Some(_) if option != "exclusive" => value,
                _ if ["0", "no", "false"].contains(&&*value.to_lowercase()) => continue,
                _ => String::new(),
            };
            args.add(spec, value, self).map_err(|quit| Quit {
                message: quit.message.map(|message| format!("{message} (it comes from {name})")),
                ..quit
            })?;
        }
        Ok(args)
    }

    fn help(self) -> Vec<String> {
        let list = |support| {
            let specs = self.all().filter(|spec| spec.support == support);
            specs.map(|spec| format!("--{}", spec.name())).collect::<Vec<_>>().join(" ")
        };
        let mut lines = vec![
            format!(
                "{}: ttcc's stand-in for Slurm's command. See docs/slurm.md, and Slurm's manual.",
                command()
            ),
            format!("\nOptions: {}", list(Support::Used)),
        ];
        if !self.harmless.is_empty() {
            lines.push(format!("\nIgnored, with a warning: {}", list(Support::Harmless)));
        }
        if !self.refused.is_empty() {
            lines.push("\nRefused:".into());
        }
        for &Refused { remedy, .. } in self.refused {
            lines.push(format!("  {}\n      {remedy}", list(Support::Refused { remedy })));
        }
        lines
    }
}

fn usage(why: String) -> Quit {
    let status = if ["sbatch", "srun", "salloc"].contains(&command()) { 255 } else { 1 };
    let message = format!("{0}: {why}\nTry \"{0} --help\" for more information", command());
    Quit { status, message: Some(message) }
}

/// Returns the options and the other words. With `in_order`, the first other word ends the options.
pub fn parse(
    words: Vec<OsString>,
    table: OptionTable,
    in_order: bool,
) -> Outcome<(ParsedArgs, Vec<OsString>)> {
    let mut words = words.into_iter();
    let mut args = ParsedArgs::default();
    let mut rest = Vec::new();
    let text = |word: OsString| {
        word.into_string()
            .map_err(|word| usage(format!("{} is not UTF-8", quoted(&word.to_string_lossy()))))
    };
    while let Some(word) = words.next() {
        if word == "--" {
            rest.extend(words.by_ref());
        } else if !word.as_bytes().starts_with(b"-") || word == "-" {
            rest.push(word);
            if in_order {
                rest.extend(words.by_ref());
            }
        } else {
            for (spec, joined) in split(&text(word)?, table)? {
                let missing = || usage(format!("option '--{}' requires an argument", spec.name()));
                let value = match (spec.takes, joined) {
                    (Some('='), None) => text(words.next().ok_or_else(missing)?)?,
                    (None, Some(_)) => {
                        return Err(usage(format!("option '--{}' takes no argument", spec.name())));
                    }
                    (_, joined) => joined.unwrap_or_default(),
                };
                args.add(spec, value, table)?;
            }
        }
    }
    Ok((args, rest))
}

/// Splits a word such as `-lN2` into its options. The last may have a value joined to it.
fn split(word: &str, table: OptionTable) -> Outcome<Vec<(OptionSpec, Option<String>)>> {
    if let Some(long) = word.strip_prefix("--") {
        let (name, value) = match long.split_once('=') {
            Some((name, value)) => (name, Some(value.into())),
            None => (long, None),
        };
        return Ok(vec![(table.long(name)?, value)]);
    }
    let mut letters = word[1..].chars();
    let mut found = Vec::new();
    while let Some(letter) = letters.next() {
        let unknown = || usage(format!("invalid option -- {}", quoted(&letter.to_string())));
        let spec = table.all().find(|spec| spec.short == Some(letter)).ok_or_else(unknown)?;
        let joined = spec
            .takes
            .map(|_| letters.by_ref().collect::<String>())
            .filter(|value| !value.is_empty());
        found.push((spec, joined));
    }
    Ok(found)
}

impl ParsedArgs {
    fn add(&mut self, spec: OptionSpec, value: String, table: OptionTable) -> Outcome {
        let done = || Quit { status: 0, message: None };
        match (spec.name(), spec.support) {
            ("help" | "usage", _) => {
                say(table.help())?;
                return Err(done());
            }
            ("version", _) => {
                say([format!("slurm {VERSION} (ttcc {})", env!("CARGO_PKG_VERSION"))])?;
                return Err(done());
            }
            (name, Support::Refused { remedy }) => {
                return Err(Quit::error(format!("ttcc does not support --{name}: {remedy}")));
            }
            (name, Support::Harmless) => warn_once(name),
            (_, Support::Used) => {}
        }
        self.0.push((spec.name(), value));
        Ok(())
    }

    pub fn has(&self, name: &str) -> bool {
        self.last(name).is_some()
    }

    pub fn last(&self, name: &str) -> Option<&str> {
        self.0.iter().rev().find(|option| option.0 == name).map(|option| &*option.1)
    }

    /// The value of each use of the option.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |option| option.0 == name).map(|option| &*option.1)
    }

    /// The items of every list that was given under this name.
    pub fn list(&self, name: &str) -> Vec<&str> {
        self.all(name).flat_map(|list| list.split(',')).filter(|item| !item.is_empty()).collect()
    }

    /// Whether a filter such as `--partition a,b` passes: it lists nothing, or one of `values`.
    pub fn admits<'a>(&self, name: &str, values: impl IntoIterator<Item = &'a str>) -> bool {
        let list = self.list(name);
        list.is_empty() || values.into_iter().any(|value| list.contains(&value))
    }

    /// Adds `later` options, which win over these. If `later` has any option of one of the
    /// `groups`, all earlier options of that group are dropped.
    pub fn overridden_by(mut self, later: Self, groups: &[&[&str]]) -> Self {
        for group in groups.iter().filter(|group| group.iter().any(|name| later.has(name))) {
            self.0.retain(|(name, _)| !group.contains(name));
        }
        self.0.extend(later.0);
        self
    }

    /// Refuses a `--clusters` that names any cluster but this one.
    pub fn check_cluster(&self) -> Outcome {
        let other =
            self.list("clusters").into_iter().find(|name| !["all", super::CLUSTER].contains(name));
        match other {
            Some(name) => Err(Quit::error(format!(
                "no cluster is named {}: this one is {}",
                quoted(name),
                super::CLUSTER
            ))),
            None => Ok(()),
        }
    }
}

pub fn warn_once(name: &'static str) {
    static WARNED: std::sync::Mutex<Vec<&str>> = std::sync::Mutex::new(Vec::new());
    if let Some(mut warned) = WARNED.lock().ok().filter(|warned| !warned.contains(&name)) {
        warned.push(name);
        warn(format_args!("ttcc ignores --{name}"));
    }
}

/// Parses the command line of a command that reports on the cluster or acts on it. Its variables stand for
/// the options that the line does not give.
pub fn with_variables(
    words: Vec<OsString>,
    table: OptionTable,
) -> Outcome<(ParsedArgs, Vec<String>)> {
    let (line, rest) = parse(words, table, false)?;
    let mut args = table.read_variables(table.variables)?;
    let gives_format = [
        "format",
        "Format",
        "long",
        "start",
        "steps",
        "summarize",
        "Node",
        "list-reasons",
        "brief",
    ]
    .iter()
    .any(|name| line.has(name));
    let is_overridden =
        |name: &str| line.has(name) || (gives_format && name.eq_ignore_ascii_case("format"));
    args.0.retain(|(name, _)| !is_overridden(name));
    args.0.extend(line.0);
    args.check_cluster()?;
    Ok((args, rest.iter().map(|word| word.to_string_lossy().into()).collect()))
}

/// The same, for a command that takes options and nothing else.
pub fn only_options(words: Vec<OsString>, table: OptionTable) -> Outcome<ParsedArgs> {
    let (args, rest) = with_variables(words, table)?;
    match rest.first() {
        Some(word) => Err(Quit::error(format!("Unrecognized option: {}", quoted(word)))),
        None => Ok(args),
    }
}

/// Whether `word` is `name`, or at least its first `least` letters, in any case.
pub fn abbreviates(word: &str, name: &str, least: usize) -> bool {
    word.len() >= least
        && name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
}
