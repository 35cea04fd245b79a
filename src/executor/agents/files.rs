//! Where a job runs and writes.

use std::path::Path;

use crate::engine::Engine;
use crate::model::{Job, Program, expand_pattern};
use crate::rpc::proto;

/// What Slurm puts for `%a` in a job that is not a task of an array.
const SLURM_NO_TASK: u32 = u32::MAX - 1;

pub fn job_files(job: &Job, program: &Program, engine: &Engine) -> proto::Files {
    let default = if job.has_tasks() { "ttcc-%A_%a.out" } else { "ttcc-%j.out" };
    let output = expand_path(program.output.as_deref().unwrap_or(default), job, program, engine);
    let error = match &program.error {
        Some(pattern) => expand_path(pattern, job, program, engine),
        None => output.clone(),
    };
    let input = program.input.as_deref().map(|pattern| expand_path(pattern, job, program, engine));
    proto::Files { directory: program.directory.clone(), output, error, input }
}

/// Fills in Slurm's `%` fields. A field that is not yet known stays as it is.
fn expand_path(pattern: &str, job: &Job, program: &Program, engine: &Engine) -> String {
    let has_own_id = job.array.is_none() && job.unsplit_task().is_none();
    let no_task = if program.slurm.is_some() { SLURM_NO_TASK } else { 0 };
    let field = |letter| match letter {
        'j' | 'J' => has_own_id.then(|| job.id.to_string()),
        'A' => Some(job.reference().id.to_string()),
        'a' if job.array.is_none() => Some(job.task.map_or(no_task, |task| task.index).to_string()),
        // A name is text, and does not get to choose a directory.
        'x' => Some(job.spec.name.replace('/', "_")),
        'u' => Some(job.spec.user.as_str().into()),
        'N' => {
            let first_lease = job.last_attempt.as_ref()?.allocation.first()?;
            Some(engine.cluster().name(first_lease.node).as_str().into())
        }
        't' | 'n' => Some("0".into()),
        's' => Some("batch".into()),
        _ => None,
    };
    let path = Path::new(&program.directory).join(expand_pattern(pattern, field));
    path.to_string_lossy().into_owned()
}
