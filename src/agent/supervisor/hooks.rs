//! The administrator's programs that run before and after an attempt.

use crate::agent::hook;
use crate::agent::record::AttemptRecord;
use crate::model::{Memory, Millis};
use crate::rpc::proto::Launch;

/// What hooks are told of a job. Its user can set none of these.
const FOR_HOOKS: [&str; 8] = [
    "TTCC_JOB_ID",
    "TTCC_NODE",
    "TTCC_GPUS",
    "TTCC_GPU_INDICES",
    "TTCC_GPU_UUIDS",
    "TTCC_DEVICES",
    "TTCC_RESTART_COUNT",
    "CUDA_VISIBLE_DEVICES",
];

/// Runs the pool's grant hook and then the prolog. If the prolog fails, the grant is released.
pub fn before(launch: &Launch, record: &AttemptRecord) -> Result<(), String> {
    let pooled = record.pooled(launch);
    if pooled > Memory::ZERO {
        run("pool_grant", launch.pool_grant.as_deref(), launch, pooled)?;
    }
    let prolog = run("prolog", launch.prolog.as_deref(), launch, pooled);
    if prolog.is_err() {
        _ = release(launch, record, pooled);
    }
    prolog
}

/// Runs the epilog and then the pool's release hook, even if the epilog fails.
pub fn after(launch: &Launch, record: &AttemptRecord) -> Result<(), String> {
    let pooled = record.pooled(launch);
    let epilog = run("epilog", launch.epilog.as_deref(), launch, pooled);
    let released = release(launch, record, pooled);
    epilog.and(released)
}

/// Gives `amount` of the attempt's memory back to its pool.
pub fn release(launch: &Launch, record: &AttemptRecord, amount: Memory) -> Result<(), String> {
    let Some(path) = launch.pool_release.as_deref().filter(|_| amount > Memory::ZERO) else {
        return Ok(());
    };
    // The release is recorded before it is made, since releasing twice could take memory from another job.
    let noted = record.set_pooled(record.pooled(launch) - amount);
    noted.map_err(|why| format!("cannot write to its state directory: {why}"))?;
    run("pool_release", Some(path), launch, amount)
}

fn run(kind: &str, path: Option<&str>, launch: &Launch, pooled: Memory) -> Result<(), String> {
    let Some(path) = path else { return Ok(()) };
    let value = |name: &'static str| Some((name, launch.variable(name)?));
    let more = [
        ("TTCC_JOB_USER", launch.user.clone()),
        ("TTCC_POOL", launch.pool.clone()),
        ("TTCC_POOL_MIB", pooled.0.to_string()),
    ];
    let variables = FOR_HOOKS.into_iter().filter_map(value).chain(more);
    hook::run(kind, path, variables.collect(), Millis(launch.hook_timeout_ms))
}
