//! The command of each rank: the same for all, or as the file of `--multi-prog` says.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::config::{decode, read_at_most, shown};
use crate::model::{ArraySpec, TaskSet};
use crate::slurm::getopt::ParsedArgs;
use crate::slurm::{Outcome, Quit};

const MAX_FILE_MIB: u64 = 1;

pub struct Programs {
    /// The first that has a rank is that rank's.
    lines: Vec<ProgramLine>,
    /// These follow the words of the line, if there is one.
    common_words: Vec<Vec<u8>>,
}

struct ProgramLine {
    ranks: TaskSet,
    words: Vec<String>,
}

impl Programs {
    pub fn read(args: &ParsedArgs, words: &[OsString], tasks: usize) -> Outcome<Self> {
        let bytes = |words: &[OsString]| words.iter().map(|word| word.as_bytes().into()).collect();
        let Some((path, rest)) = words.split_first().filter(|_| args.has("multi-prog")) else {
            return Ok(Self { lines: Vec::new(), common_words: bytes(words) });
        };
        let path = Path::new(path);
        let file = read_at_most(path, MAX_FILE_MIB).map_err(|why| {
            Quit::error(format!(
                "cannot read {}: {why}; name the file of --multi-prog",
                shown(path)
            ))
        })?;
        let lines = read_lines(&decode(&file), tasks as u32)
            .map_err(|why| Quit::error(format!("{}{why}", shown(path))))?;
        Ok(Self { lines, common_words: bytes(rest) })
    }

    pub fn of_rank(&self, rank: u32) -> Vec<Vec<u8>> {
        let mut words = Vec::new();
        if let Some(line) = self.lines.iter().find(|line| line.ranks.contains(rank)) {
            let offset = line.ranks.rank(rank) - 1;
            let filled = |word: &String| {
                word.replace("%t", &rank.to_string())
                    .replace("%o", &offset.to_string())
                    .into_bytes()
            };
            words.extend(line.words.iter().map(filled));
        }
        words.extend(self.common_words.iter().cloned());
        words
    }
}

/// An error follows the file's name.
fn read_lines(text: &str, tasks: u32) -> Result<Vec<ProgramLine>, String> {
    let mut unassigned: TaskSet = (0..tasks).collect();
    let mut lines = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let words = shlex::split(line).ok_or(format!(":{number}: close its quotes"))?;
        let Some((ranks, words)) = words.split_first() else { continue };
        let ranks = match (&**ranks, ranks.parse::<ArraySpec>()) {
            ("*", _) if !words.is_empty() => unassigned.clone(),
            (_, Ok(spec)) if !words.is_empty() => spec.tasks,
            _ => {
                return Err(format!(
                    ":{number}: write ranks and then a command, as in `0,2-3 ./worker %t`"
                ));
            }
        };
        if let Some(rank) = (&ranks - &unassigned).min() {
            let why = if rank < tasks { "is on an earlier line too" } else { "is beyond --ntasks" };
            return Err(format!(":{number}: rank {rank} {why}: remove it"));
        }
        unassigned -= &ranks;
        lines.push(ProgramLine { ranks, words: words.into() });
    }
    match unassigned.min() {
        Some(rank) => {
            Err(format!(" has no command for rank {rank}: add a line for it, or one for *"))
        }
        None => Ok(lines),
    }
}

#[test]
fn each_rank_gets_its_own_line_with_its_number_and_offset() {
    let text = "# ranks\r\n1,3 echo 'a b' %t\r\n\r\n*   echo %o\r\n";
    let programs =
        Programs { lines: read_lines(text, 4).unwrap(), common_words: vec![b"end".into()] };
    let commands =
        [0, 1, 2].map(|rank| String::from_utf8(programs.of_rank(rank).join(&b'|')).unwrap());
    assert_eq!(commands, ["echo|0|end", "echo|a b|1|end", "echo|1|end"]);
    for (text, error) in [
        ("0 a\n0 b", ":2: rank 0 is on"),
        ("0-2 a", ":1: rank 2 is beyond"),
        ("0 a", "for rank 1"),
        ("a", ":1: write"),
    ] {
        assert!(read_lines(text, 2).err().unwrap().contains(error), "{text}");
    }
}
