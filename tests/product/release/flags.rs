//! The subcommands and flags of `ttccd`, `ttagent` and `ttctl`.
//!
//! The release's help says what to try, and each build is then asked whether it accepts that. So a
//! flag may leave the help and live on as a hidden alias.

use std::collections::BTreeSet;

use super::{assert_none_gone, released_programs};
use crate::harness::{Lab, Programs, Ran, run};

/// Flags that the release accepts and leaves out of its help.
const HIDDEN_FLAGS: [&str; 3] = ["--job-name", "--ntasks-per-node", "--write-manual"];

/// It resembles no choice, so a refusal lists them all instead of suggesting the nearest.
const WRONG_VALUE: &str = "@@@";

/// A program, and the subcommand of it that is being looked at.
#[derive(Clone)]
pub struct CommandPath {
    program: String,
    pub subcommands: Vec<String>,
}

impl CommandPath {
    /// `program`, and every subcommand of it at any depth, by its own help.
    pub fn all(lab: &Lab, program: &str) -> Vec<Self> {
        let mut found = Vec::new();
        let mut unvisited = vec![Self { program: program.into(), subcommands: Vec::new() }];
        while let Some(path) = unvisited.pop() {
            for name in subcommands_in(&path.help(lab, &[]).ok()) {
                let mut child = path.clone();
                child.subcommands.push(name);
                unvisited.push(child);
            }
            found.push(path);
        }
        found
    }

    /// `words` are parsed, but nothing is done, since the command line ends in a request for help.
    fn help(&self, lab: &Lab, words: &[&str]) -> Ran {
        run(lab.command(&self.program).args(&self.subcommands).args(words).arg("-h"))
    }

    fn name(&self) -> String {
        let program = self.program.rsplit('/').next().unwrap();
        format!("{program} {}", self.subcommands.join(" ")).trim().to_owned()
    }
}

fn subcommands_in(help: &str) -> Vec<String> {
    let section = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    section
        .take_while(|line| !line.is_empty())
        // A description that is wrapped goes on in lines that are indented further.
        .filter(|line| !line.starts_with("   "))
        .map(|line| line.split_whitespace().next().unwrap().to_owned())
        .filter(|name| name != "help")
        .collect()
}

/// Every word that looks like a flag, even in a description, where aliases are given.
fn flags_in(help: &str) -> BTreeSet<&str> {
    help.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-')
        .filter(|word| word.starts_with('-') && !word.ends_with('-'))
        .chain(HIDDEN_FLAGS)
        .collect()
}

/// The values that a refusal offers in place of a wrong one, if the argument has a fixed set.
fn values_offered(refusal: &str) -> Vec<&str> {
    let offer = refusal.split_once("[possible values: ").or(refusal.split_once("use one of: "));
    let Some((_, list)) = offer else { return Vec::new() };
    list.split([']', '\n']).next().unwrap().split(", ").collect()
}

/// The words to try: flags, and choices such as `--leases=auto` or the `bash` of `completions`.
fn candidate_words(lab: &Lab, released: &CommandPath) -> Vec<String> {
    let mut words = Vec::new();
    for flag in flags_in(&released.help(lab, &[]).ok()) {
        words.push(flag.to_owned());
        let refusal = released.help(lab, &[&format!("{flag}={WRONG_VALUE}")]).err;
        words.extend(values_offered(&refusal).iter().map(|value| format!("{flag}={value}")));
    }
    let refusal = released.help(lab, &[WRONG_VALUE]).err;
    words.extend(values_offered(&refusal).into_iter().map(String::from));
    words
}

/// The command, if it exists, and each of the words that it accepts, as in `ttctl run --mem VALUE`.
fn accepted(lab: &Lab, path: &CommandPath, words: &[String]) -> BTreeSet<String> {
    let name = path.name();
    let mut accepted = BTreeSet::new();
    if path.help(lab, &[]).code != Some(0) {
        return accepted;
    }
    accepted.insert(name.clone());
    let unknown = path.help(lab, &["--no-such-flag"]);
    assert_ne!(unknown.code, Some(0), "{name} takes any flag, so its flags cannot be checked");

    for word in words {
        let ran = path.help(lab, &[word]);
        if ran.code == Some(0) {
            accepted.insert(format!("{name} {word}"));
        } else if ran.err.contains("a value is required") {
            accepted.insert(format!("{name} {word} VALUE"));
        }
    }
    accepted
}

#[test]
#[ignore = "needs TTCC_RELEASE"]
fn no_subcommand_or_flag_is_gone() {
    let lab = Lab::empty();
    let mut released = BTreeSet::new();
    let mut current = BTreeSet::new();
    let mut compare = |released_program: &str, current_program: &str| {
        for released_path in CommandPath::all(&lab, released_program) {
            let words = candidate_words(&lab, &released_path);
            released.extend(accepted(&lab, &released_path, &words));
            let current_path = CommandPath { program: current_program.into(), ..released_path };
            current.extend(accepted(&lab, &current_path, &words));
        }
    };
    compare(&released_programs().ttccd, &Programs::current().ttccd);
    compare(&released_programs().ttagent, &Programs::current().ttagent);
    compare(&released_programs().ttctl, &Programs::current().ttctl);
    assert_none_gone("subcommands or flags", &released, &current);
}
