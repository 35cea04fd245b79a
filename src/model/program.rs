//! What a live job runs. The engine carries it and never looks inside.

use std::collections::BTreeMap;
use std::str::FromStr;

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use super::{Cores, Invalid, MailRequest, Memory, Millis, Request, invalid, quoted};

/// The SHA-256 of a script, an argument list or an environment, each of which is stored once.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Digest(#[serde(with = "serde_bytes")] pub [u8; 32]);

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Program {
    /// Without a script, the first argument is the executable.
    pub script: Option<Digest>,
    /// Absent if the job has them itself.
    pub arguments: Option<Digest>,
    pub environment: Digest,
    pub directory: String,
    pub submit_directory: String,
    /// Patterns, relative to `directory`.
    pub output: Option<String>,
    pub error: Option<String>,
    pub umask: u32,
    pub signal: Option<SignalSpec>,
    /// It waits for `ttctl run` to attach, and has no files.
    pub interactive: bool,
    pub append: bool,
    pub input: Option<String>,
    pub slurm: Option<Box<SlurmJob>>,
    pub mail: Option<Box<MailRequest>>,
}

/// What Slurm's commands were told, and show again.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct SlurmJob {
    pub tasks: u32,
    pub cpus_per_task: Option<u32>,
    pub memory_per_cpu: Option<Memory>,
    pub comment: String,
    pub command: String,
    pub submit_line: String,
    pub submit_host: String,
    pub reservation: String,
    /// Options that are shown as they were given, by their long names.
    pub options: BTreeMap<String, String>,
    /// If present, the job is cancelled if it is still waiting this long before its deadline.
    pub deadline_lead: Option<Millis>,
}

impl SlurmJob {
    /// Keeps what Slurm's commands show, and what `srun` starts, in step with a changed request.
    pub fn follow(&mut self, old: &Request, new: &Request) {
        if new.nodes != old.nodes || new.tasks_per_node != old.tasks_per_node {
            self.tasks = new.nodes.saturating_mul(new.tasks_per_node);
        }
        if new.cores != old.cores {
            let per_task = |cores: Cores| {
                (cores.0 / Cores::ONE.0 / u64::from(new.tasks_per_node)).max(1) as u32
            };
            self.cpus_per_task = new.cores.map(per_task);
        }
        if new.memory != old.memory || new.cores != old.cores {
            self.memory_per_cpu = None;
        }
        if new.gpus != old.gpus || new.gpu_type != old.gpu_type || new.nodes != old.nodes {
            self.options.clear();
        }
    }
}

/// Starts the variable by which a submission shows that it counted its tasks. A request cannot tell
/// one task that was asked for from the default.
pub const TASKS_ASKED: &str = "SLURM_NTASKS_PER_NODE=";

/// Whether a `NAME=VALUE` describes the node that it is on, and so does not travel to another.
pub fn describes_node(variable: &[u8]) -> bool {
    const STARTS: [&str; 12] = [
        "TTCC_",
        "TMPDIR=",
        "HOSTNAME=",
        "CUDA_VISIBLE_DEVICES=",
        "CUDA_DEVICE_ORDER=",
        "ROCR_VISIBLE_DEVICES=",
        "HIP_VISIBLE_DEVICES=",
        "SLURMD_NODENAME=",
        "SLURM_CPUS_ON_NODE=",
        "SLURM_GPUS_ON_NODE=",
        "SLURM_JOB_GPUS=",
        "SLURM_JOB_UID=",
    ];
    STARTS.iter().any(|start| variable.starts_with(start.as_bytes()))
}

/// Counts by node as Slurm writes them: `4(x2),3`.
pub fn repeats(counts: impl Iterator<Item = u64>) -> String {
    let run = |run: &[u64]| {
        if run.len() > 1 { format!("{}(x{})", run[0], run.len()) } else { run[0].to_string() }
    };
    counts.collect::<Vec<_>>().chunk_by(PartialEq::eq).map(run).collect::<Vec<_>>().join(",")
}

/// The variables that leave a task only the job's GPUs at `places`. They come after the job's own,
/// which `of_job` looks up. A task with no places sees every GPU of its job.
pub fn task_gpu_variables(
    of_job: impl Fn(&str) -> Option<String>,
    places: &[u32],
) -> Vec<(&'static str, String)> {
    const ROCR: &str = "ROCR_VISIBLE_DEVICES";
    let is_on_amd = of_job(ROCR).is_some_and(|list| !list.is_empty());
    let narrowed = |name| {
        let list = of_job(name).filter(|list| !list.is_empty() && !places.is_empty())?;
        let chosen = places.iter().filter_map(|&place| list.split(',').nth(place as usize));
        // HIP counts among the cards that ROCR's variable has left it.
        let devices: Vec<_> = if is_on_amd && name != ROCR {
            (0..chosen.count()).map(|index| index.to_string()).collect()
        } else {
            chosen.map(String::from).collect()
        };
        Some((name, devices.join(",")))
    };
    [ROCR, "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"].into_iter().filter_map(narrowed).collect()
}

/// Fills in `%j` and the like. As in Slurm, `%3a` pads a number with zeros and `%%` is `%`. A field
/// that is not known stays as it is.
pub fn expand_pattern(pattern: &str, field: impl Fn(char) -> Option<String>) -> String {
    let (mut text, mut rest) = (String::new(), pattern);
    while let Some((before, tail)) = rest.split_once('%') {
        let after = tail.trim_start_matches(|c: char| c.is_ascii_digit());
        let (digits, mut letters) = (&tail[..tail.len() - after.len()], after.chars());
        let letter = letters.next().unwrap_or_default();
        let width = if "jJAatn".contains(letter) { digits.parse().unwrap_or(0).min(10) } else { 0 };
        let value = if letter == '%' { Some("%".into()) } else { field(letter) };
        let whole = &rest[before.len()..rest.len() - letters.as_str().len()];
        text += before;
        text += &value.map_or(whole.into(), |value| format!("{value:0>width$}"));
        rest = letters.as_str();
    }
    text + rest
}

/// `--signal [B:]SIG[@SECONDS]`: a job's warning that it is about to lose its lease.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SignalSpec {
    pub number: i32,
    /// How long the warning comes before TERM.
    pub lead: Millis,
    /// Signal the script alone, not its descendants.
    pub script_only: bool,
}

impl FromStr for SignalSpec {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let upper = text.trim().to_ascii_uppercase();
        let rest = upper.strip_prefix("B:");
        let body = rest.unwrap_or(&upper);
        let (name, lead) = body.split_once('@').unwrap_or((body, "60"));
        let signal = match name.parse::<i32>() {
            Ok(number) => Signal::try_from(number),
            Err(_) => format!("SIG{}", name.trim_start_matches("SIG")).parse(),
        };
        let signal = signal.map_err(|_| {
            invalid!("{} is not a signal: use SIG[@SECONDS], as in USR1@90", quoted(text))
        })?;
        let lead = Millis::parse_in(lead, Millis::secs(1))?;
        Ok(Self { number: signal as i32, lead, script_only: rest.is_some() })
    }
}

/// The name of a job that runs this command and is given none. Everyone sees it, so it leaves out the directory, and
/// any arguments that were quoted with the command by mistake.
pub fn name_of_command(command: &str) -> &str {
    let program = command.split_whitespace().next().unwrap_or(command);
    program.rsplit('/').find(|part| !part.is_empty()).unwrap_or(program)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_pads_numbers_and_keeps_what_it_does_not_know() {
        let field = |letter| (letter == 'a').then(|| "7".to_string());
        assert_eq!(expand_pattern("%a_%3a_%%_%z_%9", field), "7_007_%_%z_%9");
    }

    #[test]
    fn a_signal_is_named_or_numbered_and_leads_by_a_minute_unless_told() {
        let usr1 = Signal::SIGUSR1 as i32;
        let spec = |lead, script_only| Ok(SignalSpec { number: usr1, lead, script_only });
        assert_eq!("usr1".parse(), spec(Millis::secs(60), false));
        assert_eq!("B:SIGUSR1@5".parse(), spec(Millis::secs(5), true));
        assert_eq!(format!("{usr1}@0").parse(), spec(Millis::ZERO, false));
        assert!("NOPE".parse::<SignalSpec>().is_err());
    }
}
