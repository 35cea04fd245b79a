//! Slurm's commands, against the transcripts in `tests/slurm`. What is expected is what Slurm 22.05
//! does, unless a step is marked as a difference.
//!
//! A step is `$ COMMAND`, continued by `> MORE`. Then `| LINE` gives its output, `! STATUS WORDS` its
//! exit status and a part of its errors, and `~ WORDS` the difference that `docs/slurm.md` lists.

use std::fs::read_to_string;
use std::path::Path;
use std::process::Command;

use crate::harness::{Lab, leave_the_network, repo, run};

#[derive(Default)]
struct Step {
    command: String,
    out: String,
    code: i32,
    err: String,
}

fn steps(transcript: &str) -> Vec<Step> {
    let manual = read_to_string(repo("docs/slurm.md")).unwrap();
    let mut steps: Vec<Step> = Vec::new();
    for line in transcript.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (mark, text) = line.split_at(2);
        steps.extend((mark == "$ ").then(Step::default));
        let step = steps.last_mut().unwrap();
        match mark {
            "$ " | "> " => step.command += &format!("{text}\n"),
            "| " => step.out += &format!("{text}\n"),
            "! " => {
                let (code, err) = text.split_once(' ').unwrap_or((text, ""));
                (step.code, step.err) = (code.parse().unwrap(), err.into());
            }
            "~ " => {
                let (_, part) = manual.split_once("## Where it differs").unwrap();
                let mut differences = part.lines().filter(|line| line.starts_with("- "));
                assert!(differences.any(|line| line.contains(text)), "{text} is not listed");
            }
            _ => panic!("cannot read {line}"),
        }
    }
    steps
}

/// A cluster with Slurm's commands in its `bin`.
pub fn lab_with_commands(config: &str) -> Lab {
    let lab = Lab::simulate(config);
    lab.ctl(&["slurm", "install", "bin"]).ok();
    lab
}

/// Runs with those commands and `ttctl` on its path.
pub fn with_commands(lab: &Lab, program: &str) -> Command {
    let (ours, rest) =
        (Path::new(&lab.programs.ttctl).parent().unwrap(), std::env::var("PATH").unwrap());
    let mut command = lab.command(program);
    command.env("PATH", format!("{}:{}:{rest}", lab.path("bin").display(), ours.display()));
    command
}

fn follow(name: &str, config: &str) {
    let read = |name| read_to_string(repo(&format!("tests/slurm/{name}"))).unwrap();
    let (lab, prelude) = (lab_with_commands(&read(config)), read("prelude.sh"));
    let mut wrong = String::new();
    for Step { command, out, code, err } in steps(&read(name)) {
        let ran = run(with_commands(&lab, "bash").args(["-c", &format!("{prelude}{command}")]));
        let errors_match =
            ran.err.contains(&err) && (code != 0 || err.is_empty() == ran.err.is_empty());
        if ran.out != out || ran.code != Some(code) || !errors_match {
            wrong += &format!("\n$ {command}expected {code} {out:?} {err:?}\n     got {ran:?}\n");
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn sbatch_reads_what_slurm_reads() {
    follow("sbatch.txt", "cluster.toml");
}

#[test]
fn jobs_run_and_are_reported_as_under_slurm() {
    follow("running.txt", "cluster.toml");
}

#[test]
fn nextflows_commands_work() {
    follow("nextflow.txt", "cluster.toml");
}

#[test]
fn steps_span_a_jobs_nodes() {
    follow("nodes.txt", "two-nodes.toml");
}

#[test]
fn steps_are_records_and_jobs_can_be_changed() {
    follow("verbs.txt", "cluster.toml");
}

#[test]
#[ignore = "needs root, Slurm and MariaDB"]
fn as_root_every_field_agrees_with_a_real_slurm() {
    leave_the_network();
    let lab = lab_with_commands(include_str!("../slurm/compared.toml"));
    let ran = run(with_commands(&lab, "python3").args(["-B", &repo("tests/slurm/compare.py")]));
    _ = run(with_commands(&lab, "scancel").arg("--me"));
    assert_eq!(ran.code, Some(0), "{}\n{}", ran.out, ran.err);
}
