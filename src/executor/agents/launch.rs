//! What an agent is told in order to run a job.

use super::environment::{job_variables, without_outer_job};
use super::files::job_files;
use crate::engine::Engine;
use crate::model::{Job, NodeDecl, NodeId, Program};
use crate::rpc::{SignalScope, proto, unpack};
use crate::store::Store;

/// The order for one of a running job's nodes. It is absent only if the store has failed, in which
/// case the next commit fails too.
pub fn launch_order(
    job: &Job,
    node: NodeId,
    declared: Option<&NodeDecl>,
    engine: &Engine,
    store: &Store,
) -> Option<proto::Launch> {
    let program = job.spec.program.as_ref()?;
    let leases = &job.running()?.allocation;
    let node_rank = leases.iter().position(|lease| lease.node == node)?;
    let lease = &leases[node_rank];
    let spec = &engine.cluster().node(node).spec;
    let settings = engine.settings();
    let files = job_files(job, program, engine);
    let cards = lease.gpus.iter().filter_map(|share| spec.gpus.get(usize::from(share.card)));
    let environment = store.blob(program.environment)?;
    let variables = job_variables(job, node_rank, program, &environment, engine)?;

    let mut launch = proto::Launch {
        attempt: Some(job.attempt_id().into()),
        user: job.spec.user.as_str().into(),
        script: match program.script {
            Some(digest) => Some(store.blob(digest)?),
            None => None,
        },
        arguments: match program.arguments {
            Some(digest) => unpack(&store.blob(digest)?).map(Vec::from).collect(),
            None => unpack(&job.spec.arguments).map(Vec::from).collect(),
        },
        environment: without_outer_job(environment),
        directory: files.directory,
        output: files.output,
        error: files.error,
        umask: program.umask,
        time_limit_ms: job.attempt_limit().map(|limit| limit.0),
        kill_wait_ms: settings.kill_wait.0,
        unkillable_timeout_ms: Some(settings.unkillable_timeout.0),
        warning_signal: program.signal.map(|signal| signal.number),
        warning_lead_ms: program.signal.map_or(0, |signal| signal.lead.0),
        warning_reach: warning_scope(program).into(),
        append: program.append || job.restarts() > 0,
        input: files.input,
        make_directories: program.slurm.is_some(),
        standby: node_rank > 0,
        interactive: program.interactive && node_rank == 0,
        lease: Some(proto::Lease::new(lease, &spec.name)),
        card_uuids: cards.filter_map(|card| card.uuid.clone()).collect(),
        device_files: declared.map(device_files).unwrap_or_default(),
        max_processes: settings.max_processes,
        prolog: settings.hooks.prolog.clone(),
        epilog: settings.hooks.epilog.clone(),
        hook_timeout_ms: settings.hooks.timeout.0,
        pool: spec.pool.as_deref().unwrap_or_default().into(),
        pool_grant: settings.hooks.pool_grant.clone(),
        pool_release: settings.hooks.pool_release.clone(),
        far_nodes: Vec::new(),
        fence: None,
    };
    for (name, value) in variables {
        launch.set(name, value);
    }
    Some(launch)
}

/// Who gets the signal that warns of the time limit. Slurm sends it to a job's steps, unless told not to.
fn warning_scope(program: &Program) -> SignalScope {
    if program.signal.is_some_and(|signal| signal.script_only) {
        SignalScope::Script
    } else if program.slurm.is_some() {
        SignalScope::Steps
    } else {
        SignalScope::All
    }
}

fn device_files(node: &NodeDecl) -> Vec<proto::DeviceFile> {
    let mut files = Vec::new();
    for (device, paths) in &node.device_files {
        for path in paths {
            files.push(proto::DeviceFile { name: device.to_string(), path: path.clone() });
        }
    }
    files
}
