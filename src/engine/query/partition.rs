//! The partition that a job is shown to be in.

use crate::engine::Engine;
use crate::model::{Attempt, Job, Partition};

/// The first of the job's partitions that has the attempt's first node, or else all that it asked for.
pub fn partition_of(engine: &Engine, job: &Job, attempt: Option<&Attempt>) -> String {
    let asked = &job.spec.request.partitions;
    if asked.is_empty() {
        return Partition::IMPLICIT.into();
    }
    let running_in = attempt.and_then(|attempt| attempt.allocation.first()).and_then(|lease| {
        let node = engine.cluster().name(lease.node);
        let mut partitions = asked.iter().filter_map(|name| engine.settings().partition(name));
        partitions.find(|partition| partition.has(node))
    });
    running_in.map_or_else(|| asked.join(","), |partition| partition.name.as_str().into())
}
