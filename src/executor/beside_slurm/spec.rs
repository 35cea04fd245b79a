//! One of Slurm's jobs as one of the engine's.

use itertools::Itertools;

use super::nodes::Nodes;
use super::queue::{SlurmJob, State};
use crate::executor::mirror::Wishes;
use crate::model::{Invalid, JobOptions, JobSpec, Name, Request, Speed, Speeds, invalid, quoted};

/// Reads what follows the word `ttcc` in a comment such as `ttcc speed=a100=1,t4=0.3 qos=gold`.
pub fn wishes_in(comment: &str) -> Result<Option<Wishes>, Invalid> {
    let mut words = comment.split_whitespace();
    if !words.next().is_some_and(|word| word.trim_end_matches(':').eq_ignore_ascii_case("ttcc")) {
        return Ok(None);
    }
    let mut wishes = Wishes::default();
    for word in words {
        let (name, value) = word.split_once('=').ok_or_else(|| {
            invalid!("{} has no value: use NAME=VALUE, as in prefer=a100", quoted(word))
        })?;
        wishes.set(name, value)?;
    }
    if wishes.preemptible {
        return Err(invalid!("beside Slurm, ttcc preempts nothing: leave preemptible out"));
    }
    // Slurm would let the job run past a shorter limit, so it must gain nothing by naming one.
    if wishes.limit.is_some() {
        return Err(invalid!(
            "only Slurm can end a job at its limit: use --time in place of time-limit"
        ));
    }
    Ok(Some(wishes))
}

pub fn spec_of(job: &SlurmJob, wishes: Option<&Wishes>, nodes: &Nodes) -> JobSpec {
    let request = Request {
        gpu_type: job.totals.gpu_type.clone(),
        exclusive: job.is_exclusive,
        // An expression with counts or brackets is left to Slurm.
        constraint: job.constraint.parse().unwrap_or_default(),
        prefer: job.own_prefer.replace('|', "=").parse().unwrap_or_default(),
        only_nodes: only_nodes(job, nodes),
        ..job.totals.on_node(0, job.nodes.into()).on_each_of(job.nodes)
    };
    let mut spec = JobSpec {
        name: job.name.clone(),
        user: job.user.clone(),
        account: job.account.clone(),
        request: request.into(),
        limit: job.limit,
        options: JobOptions { nice: Some(job.nice), ..JobOptions::default() },
        ..JobSpec::default()
    };
    if let Some(wishes) = wishes {
        wishes.apply_to(&mut spec);
    }
    // The engine allows a job longer on a slow type, and Slurm does not.
    spec.limit = spec.limit.map(|limit| speed_of(job, &spec.request.speeds, nodes).work_in(limit));
    spec
}

/// On the GPUs that it runs on, or on the best while it waits.
fn speed_of(job: &SlurmJob, speeds: &Speeds, nodes: &Nodes) -> Speed {
    if speeds.is_empty() {
        return Speed::ONE;
    }
    let State::Running { nodes: names, .. } = &job.state else { return speeds.fastest() };
    let first_card = names.first().and_then(|name| nodes.get(name)?.spec.gpus.first());
    let gpu_type = job.totals.gpu_type.as_ref().or(first_card.map(|card| &card.kind));
    gpu_type.and_then(|gpu_type| speeds.on(gpu_type)).unwrap_or(speeds.slowest())
}

/// Empty if the job may use every node.
fn only_nodes(job: &SlurmJob, nodes: &Nodes) -> Vec<Name> {
    if job.required_nodes.len() >= job.nodes as usize {
        return job.required_nodes.clone();
    }
    let in_partitions = nodes
        .values()
        .filter(|node| job.partitions.iter().any(|name| node.partitions.contains(name)))
        .collect_vec();
    if in_partitions.len() == nodes.len() {
        return Vec::new();
    }
    in_partitions.iter().map(|node| node.spec.name.clone()).collect()
}

#[test]
fn only_a_comment_that_starts_with_our_name_is_read() {
    assert_eq!(wishes_in("about ttcc speed=x"), Ok(None));
    let wishes = wishes_in("ttcc speed=a100=1,t4=0.3 qos=Gold").unwrap().unwrap();
    assert_eq!(wishes.speeds, "a100=1,t4=0.3".parse().unwrap());
    assert_eq!(wishes.qos.as_deref(), Some("gold"));
    assert!(wishes_in("ttcc sped=a100=1").unwrap_err().0.contains("did you mean 'speed'"));
}
