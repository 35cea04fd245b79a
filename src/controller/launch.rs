//! What an agent is told in order to run a job: its program, its files and its environment.

use std::path::Path;

use super::views::{lease_view, partition_of};
use crate::engine::Engine;
use crate::model::{Cores, Job, Lease, NodeDecl, Program, describe_gpus, expand_pattern, repeats};
use crate::rpc::{pack, proto, unpack};
use crate::store::Store;

/// For the node at `place` among its leases. Absent only if the store has failed, in which case its next commit does too.
pub fn launch(
    job: &Job,
    place: usize,
    node: Option<&NodeDecl>,
    engine: &Engine,
    store: &Store,
) -> Option<proto::Launch> {
    let program = job.spec.program.as_ref()?;
    let mut environment = store.blob(program.environment)?;
    // A job submitted from inside another must not take on that one's allocation.
    if unpack(&environment).any(|variable| variable.starts_with(b"SLURM_JOB_ID=")) {
        let own = |variable: &&[u8]| {
            ![&b"SLURM"[..], b"TTCC_ARRAY_"].iter().any(|start| variable.starts_with(start))
        };
        environment = pack(&unpack(&environment).filter(own).collect::<Vec<_>>());
    }
    let proto::Files { directory, output, error } = files(job, program, engine);
    let (lease, settings) = (job.running()?.allocation.get(place)?, engine.settings());
    let cards = &engine.cluster().node(lease.node).spec.gpus;
    let uuids =
        lease.gpus.iter().filter_map(|share| cards.get(usize::from(share.card))?.uuid.clone());
    let device_files = node.iter().flat_map(|node| &node.device_files).flat_map(|(name, paths)| {
        paths.iter().map(|path| proto::DeviceFile { name: name.to_string(), path: path.clone() })
    });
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
        environment,
        directory,
        output,
        error,
        umask: program.umask,
        time_limit_ms: job.attempt_limit().map(|limit| limit.0),
        kill_wait_ms: settings.kill_wait.0,
        warning_signal: program.signal.map(|signal| signal.number),
        warning_lead_ms: program.signal.map_or(0, |signal| signal.lead.0),
        warning_reach: match program.signal {
            Some(signal) if signal.script_only => proto::Reach::Script,
            _ if program.slurm.is_some() => proto::Reach::Steps,
            _ => proto::Reach::All,
        }
        .into(),
        append: program.append || job.restarts() > 0,
        input: program.input.as_deref().map(|pattern| path(pattern, job, program, engine)),
        make_directories: program.slurm.is_some(),
        standby: place > 0,
        interactive: program.interactive && place == 0,
        lease: Some(lease_view(lease, engine)),
        card_uuids: uuids.collect(),
        device_files: device_files.collect(),
        max_processes: settings.max_processes,
        prolog: settings.hooks.prolog.clone(),
        epilog: settings.hooks.epilog.clone(),
        hook_timeout_ms: settings.hooks.timeout.0,
        pool: engine.cluster().node(lease.node).spec.pool.as_deref().unwrap_or_default().into(),
        pool_grant: settings.hooks.pool_grant.clone(),
        pool_release: settings.hooks.pool_release.clone(),
        far_nodes: Vec::new(),
        fence: None,
    };
    for (name, value) in variables(job, place, program, engine)? {
        launch.set(name, value);
    }
    Some(launch)
}

fn variables(
    job: &Job,
    place: usize,
    program: &Program,
    engine: &Engine,
) -> Option<Vec<(&'static str, String)>> {
    let (spec, leases) = (&job.spec, &job.running()?.allocation);
    let node_name = |lease: &Lease| engine.cluster().name(lease.node).as_str();
    let (head, nodes) =
        (leases.get(place)?, leases.iter().map(node_name).collect::<Vec<_>>().join(","));
    let cores_of = |lease: &Lease| lease.cores.0.div_ceil(Cores::ONE.0).max(1);
    let cards: Vec<_> = head.gpus.iter().map(|share| share.card.to_string()).collect();
    let cores = cores_of(head);
    let (tasks, restarts) = (u64::from(spec.request.tasks_per_node), job.restarts());
    let class = engine.settings().class(engine.settings().class_or_default(spec.qos.as_ref()));
    let mut variables = vec![
        ("PWD", program.directory.clone()),
        ("TTCC_JOB_ID", job.id.to_string()),
        ("TTCC_RESTART_COUNT", restarts.to_string()),
        ("TTCC_NODE", node_name(head).into()),
        ("TTCC_GPUS", describe_gpus(std::slice::from_ref(head))),
        ("CUDA_VISIBLE_DEVICES", cards.join(",")),
        ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into()),
        ("SLURM_JOB_ID", job.id.to_string()),
        ("SLURM_JOBID", job.id.to_string()),
        ("SLURM_JOB_NAME", spec.name.as_str().into()),
        ("SLURM_JOB_USER", spec.user.as_str().into()),
        ("SLURM_JOB_QOS", class.name.to_string()),
        ("SLURM_SUBMIT_DIR", program.submit_directory.clone()),
        ("SLURM_JOB_NODELIST", nodes.clone()),
        ("SLURM_NODELIST", nodes),
        ("SLURM_JOB_NUM_NODES", leases.len().to_string()),
        ("SLURM_NNODES", leases.len().to_string()),
        ("SLURMD_NODENAME", node_name(head).into()),
        ("SLURM_NODEID", place.to_string()),
        ("SLURM_GTIDS", "0".into()),
        ("SLURM_CLUSTER_NAME", "ttcc".into()),
        ("SLURM_JOB_PARTITION", partition_of(job, job.running(), engine)),
        ("SLURM_JOB_CPUS_PER_NODE", repeats(leases.iter().map(cores_of))),
        ("SLURM_PROCID", "0".into()),
        ("SLURM_LOCALID", "0".into()),
        ("SLURM_CPUS_ON_NODE", cores.to_string()),
    ];
    // Slurm sets the rest only if they were asked for, so its commands have put them in the environment.
    if program.slurm.is_none() {
        variables.extend([
            ("SLURM_NTASKS", (tasks * leases.len() as u64).to_string()),
            ("SLURM_TASKS_PER_NODE", repeats(leases.iter().map(|_| tasks))),
            ("SLURM_CPUS_PER_TASK", (cores / tasks).max(1).to_string()),
            ("SLURM_MEM_PER_NODE", head.memory().0.to_string()),
        ]);
    } else {
        variables.push(("HOSTNAME", node_name(head).into()));
    }
    variables.extend(
        spec.account.as_ref().map(|account| ("SLURM_JOB_ACCOUNT", account.as_str().into())),
    );
    variables.extend((restarts > 0).then(|| ("SLURM_RESTART_COUNT", restarts.to_string())));
    if !cards.is_empty() {
        variables.extend([
            ("SLURM_GPUS_ON_NODE", cards.len().to_string()),
            ("SLURM_JOB_GPUS", cards.join(",")),
        ]);
    }
    if let Some(task) = job.task {
        let all = &engine.job(task.array)?.array.as_ref()?.all;
        variables.extend([
            ("TTCC_ARRAY_JOB_ID", task.array.to_string()),
            ("TTCC_ARRAY_TASK_ID", task.index.to_string()),
            ("SLURM_ARRAY_JOB_ID", task.array.to_string()),
            ("SLURM_ARRAY_TASK_ID", task.index.to_string()),
            ("SLURM_ARRAY_TASK_COUNT", all.len().to_string()),
            ("SLURM_ARRAY_TASK_MIN", all.min()?.to_string()),
            ("SLURM_ARRAY_TASK_MAX", all.max()?.to_string()),
            (
                "SLURM_ARRAY_TASK_STEP",
                all.select(1).map_or(1, |second| second - all.min().unwrap_or(0)).to_string(),
            ),
        ]);
    }
    Some(variables)
}

/// Where the job runs and writes.
pub fn files(job: &Job, program: &Program, engine: &Engine) -> proto::Files {
    let has_tasks = job.array.is_some() || job.task.is_some();
    let default = if has_tasks { "ttcc-%A_%a.out" } else { "ttcc-%j.out" };
    let output = path(program.output.as_deref().unwrap_or(default), job, program, engine);
    let error = program
        .error
        .as_deref()
        .map_or_else(|| output.clone(), |error| path(error, job, program, engine));
    proto::Files { directory: program.directory.clone(), output, error }
}

/// A field that is not yet known stays as it is.
fn path(pattern: &str, job: &Job, program: &Program, engine: &Engine) -> String {
    let has_own_id = job.array.is_none() && job.task.is_none_or(|task| task.array != job.id);
    let no_task = if program.slurm.is_some() { u32::MAX - 1 } else { 0 };
    let field = |letter| match letter {
        'j' | 'J' => has_own_id.then(|| job.id.to_string()),
        'A' => Some(job.reference().id.to_string()),
        'a' if job.array.is_none() => Some(job.task.map_or(no_task, |task| task.index).to_string()),
        // A name is text, and does not get to choose a directory.
        'x' => Some(job.spec.name.replace('/', "_")),
        'u' => Some(job.spec.user.as_str().into()),
        'N' => Some(
            engine
                .cluster()
                .node(job.last_attempt.as_ref()?.allocation.first()?.node)
                .spec
                .name
                .as_str()
                .into(),
        ),
        't' | 'n' => Some("0".into()),
        's' => Some("batch".into()),
        _ => None,
    };
    Path::new(&program.directory)
        .join(expand_pattern(pattern, field))
        .to_string_lossy()
        .into_owned()
}
