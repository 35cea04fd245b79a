//! Slurm's commands, with their flags and subcommands.

use std::collections::BTreeSet;
use std::fs;

use super::{assert_none_gone, released_path, released_programs, small_cluster};
use crate::harness::{Lab, Programs, Ran, run};

/// No help lists these. They succeed in this order on a cluster in which job 1 is held.
const SUBCOMMANDS: [&str; 26] = [
    "sacctmgr list user",
    "sacctmgr list associations",
    "sacctmgr show account",
    "scontrol ping",
    "scontrol show config",
    "scontrol show hostlist n1,n2",
    "scontrol show hostname n1",
    "scontrol show hostnames n1",
    "scontrol show job 1",
    "scontrol show jobid 1",
    "scontrol show jobs",
    "scontrol show node n1",
    "scontrol show nodes",
    "scontrol show part",
    "scontrol show partition batch",
    "scontrol show partitions",
    "scontrol update JobId=1 TimeLimit=10",
    "scontrol update Job=1 QOS=bronze",
    "scontrol update NodeName=n1 State=RESUME",
    "scontrol update NodeName=n1 State=DRAIN Reason=repairs",
    "scontrol release 1",
    "scontrol hold 1",
    "scontrol uhold 1",
    "scancel 1",
    "scontrol requeue 1",
    "scontrol update NodeName=n1 State=UNDRAIN",
];

/// Returns the commands' names.
fn install_commands(lab: &Lab) -> BTreeSet<String> {
    lab.tell("slurm install bin");
    let links = fs::read_dir(lab.path("bin")).unwrap();
    links.map(|link| link.unwrap().file_name().into_string().unwrap()).collect()
}

fn run_command(lab: &Lab, name: &str, words: &[&str]) -> Ran {
    run(lab.command(lab.path("bin").join(name).to_str().unwrap()).args(words))
}

/// The help gives only each flag's first long name. The source adds others, as in `name|alias`.
fn released_aliases() -> BTreeSet<String> {
    let mut aliases = BTreeSet::new();
    for entry in fs::read_dir(released_path("src/slurm")).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            continue;
        }
        let source = fs::read_to_string(path).unwrap();
        for word in source.split([' ', '\n', '"', ',', '=', '?']) {
            if let Some((name, alias)) = word.split_once('|')
                && is_flag_name(name)
                && is_flag_name(alias)
            {
                aliases.insert(format!("--{alias}"));
            }
        }
    }
    aliases
}

fn is_flag_name(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|letter| letter.is_alphabetic() || "-_".contains(letter))
}

/// The flags that the released command may accept. Those that it refuses drop out when tried.
fn candidate_flags(released_lab: &Lab, name: &str) -> BTreeSet<String> {
    let help = run_command(released_lab, name, &["--help"]).ok();
    let long = help.split_whitespace().filter(|word| word.starts_with("--")).map(String::from);
    let short = ('a'..='z').chain('A'..='Z').map(|letter| format!("-{letter}"));
    long.chain(short).chain(released_aliases()).collect()
}

/// Which of the flags are accepted, as in `sbatch --hold` or `sbatch --mem VALUE`.
fn accepted(lab: &Lab, name: &str, flags: &BTreeSet<String>) -> BTreeSet<String> {
    let version = run_command(lab, name, &["--version"]).ok();
    let mut accepted = BTreeSet::new();
    for flag in flags {
        // A flag that needs a value takes `--version` for it, so that the help is printed instead.
        let ran = run_command(lab, name, &[flag, "--version", "--help"]);
        if ran.code != Some(0) {
            continue;
        }
        if ran.out == version {
            accepted.insert(format!("{name} {flag}"));
        } else {
            accepted.insert(format!("{name} {flag} VALUE"));
        }
    }
    accepted
}

#[test]
#[ignore = "needs TTCC_RELEASE"]
fn no_slurm_command_or_flag_is_gone() {
    let released_lab = Lab::using(released_programs());
    let current_lab = Lab::empty();
    let names = install_commands(&released_lab);
    assert_none_gone("Slurm commands", &names, &install_commands(&current_lab));

    let mut released = BTreeSet::new();
    let mut current = BTreeSet::new();
    for name in &names {
        let flags = candidate_flags(&released_lab, name);
        released.extend(accepted(&released_lab, name, &flags));
        current.extend(accepted(&current_lab, name, &flags));
    }
    assert_none_gone("flags of Slurm commands", &released, &current);
}

fn working_subcommands(programs: Programs) -> BTreeSet<String> {
    let lab = small_cluster(programs);
    install_commands(&lab);
    let mut working = BTreeSet::new();
    for line in SUBCOMMANDS {
        let words: Vec<_> = line.split(' ').collect();
        if run_command(&lab, words[0], &words[1..]).code == Some(0) {
            working.insert(line.to_owned());
        }
    }
    working
}

#[test]
#[ignore = "needs TTCC_RELEASE"]
fn no_slurm_subcommand_is_gone() {
    let released = working_subcommands(released_programs());
    assert_eq!(released, SUBCOMMANDS.map(String::from).into(), "all must work in the release");
    assert_none_gone("Slurm subcommands", &released, &working_subcommands(Programs::current()));
}
