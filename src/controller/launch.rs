//! What an agent is told in order to run a job: its program, its files and its environment.

use std::path::Path;

use super::views::lease_view;
use crate::engine::Engine;
use crate::model::{Cores, Digest, Job, Lease, NodeDecl, Program, Span, describe_gpus};
use crate::rpc::proto;
use crate::store::Store;

/// A list of strings as it is stored: each ends in a NUL.
pub fn pack(items: &[Vec<u8>]) -> Vec<u8> {
    items.iter().flat_map(|item| item.iter().chain(&[0])).copied().collect()
}

fn unpack(digest: Digest, store: &Store) -> Option<Vec<Vec<u8>>> {
    let packed = store.blob(digest)?;
    Some(
        packed
            .split_inclusive(|&byte| byte == 0)
            .map(|item| item[..item.len() - 1].to_vec())
            .collect(),
    )
}

/// Absent only if the store has failed, in which case its next commit does too.
pub fn launch(
    job: &Job,
    limit: Option<Span>,
    node: Option<&NodeDecl>,
    engine: &Engine,
    store: &Store,
) -> Option<proto::Launch> {
    let program = job.spec.program.as_ref()?;
    let mut environment = unpack(program.environment, store)?;
    // A job submitted from inside another must not take on that one's allocation.
    if environment.iter().any(|variable| variable.starts_with(b"SLURM_JOB_ID=")) {
        let inherited = |variable: &[u8]| {
            [&b"SLURM"[..], b"TTCC_ARRAY_"].iter().any(|start| variable.starts_with(start))
        };
        environment.retain(|variable| !inherited(variable));
    }
    let ours = variables(job, program, engine)?;
    environment.extend(ours.into_iter().map(|(name, value)| format!("{name}={value}").into()));
    let proto::Files { directory, output, error } = files(job, program, engine);
    let (lease, settings) = (job.running()?.allocation.first()?, engine.settings());
    let cards = &engine.cluster().node(lease.node).spec.gpus;
    let uuids =
        lease.gpus.iter().filter_map(|share| cards.get(usize::from(share.card))?.uuid.clone());
    let device_files = node.iter().flat_map(|node| &node.device_files).flat_map(|(name, paths)| {
        paths.iter().map(|path| proto::DeviceFile { name: name.to_string(), path: path.clone() })
    });
    Some(proto::Launch {
        attempt: Some(job.attempt().into()),
        user: job.spec.user.as_str().into(),
        script: match program.script {
            Some(digest) => Some(store.blob(digest)?),
            None => None,
        },
        arguments: unpack(program.arguments, store)?,
        environment,
        directory,
        output,
        error,
        umask: program.umask,
        time_limit_ms: limit.map(|limit| limit.0),
        kill_wait_ms: settings.kill_wait.0,
        warning_signal: program.signal.map(|signal| signal.number),
        warning_lead_ms: program.signal.map_or(0, |signal| signal.lead.0),
        warn_script_only: program.signal.is_some_and(|signal| signal.script_only),
        append: job.restarts() > 0,
        interactive: program.interactive,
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
    })
}

fn variables(job: &Job, program: &Program, engine: &Engine) -> Option<Vec<(&'static str, String)>> {
    let (spec, leases) = (&job.spec, &job.running()?.allocation);
    let node_name = |lease: &Lease| engine.cluster().node(lease.node).spec.name.as_str();
    let (head, nodes) =
        (leases.first()?, leases.iter().map(node_name).collect::<Vec<_>>().join(","));
    let cards: Vec<_> = head.gpus.iter().map(|share| share.card.to_string()).collect();
    let cores = head.cores.0.div_ceil(Cores::ONE.0).max(1);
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
        ("SLURM_NODEID", "0".into()),
        ("SLURM_PROCID", "0".into()),
        ("SLURM_LOCALID", "0".into()),
        ("SLURM_NTASKS", (tasks * leases.len() as u64).to_string()),
        ("SLURM_CPUS_ON_NODE", cores.to_string()),
        ("SLURM_CPUS_PER_TASK", (cores / tasks).max(1).to_string()),
        ("SLURM_MEM_PER_NODE", head.memory().0.to_string()),
    ];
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
        ]);
    }
    Some(variables)
}

/// Where the job runs and writes. A pattern's field that is not yet known stays as it is.
pub fn files(job: &Job, program: &Program, engine: &Engine) -> proto::Files {
    let has_tasks = job.array.is_some() || job.task.is_some();
    let has_own_id = job.array.is_none() && job.task.is_none_or(|task| task.array != job.id);
    let field = |letter| match letter {
        'j' | 'J' => has_own_id.then(|| job.id.to_string()),
        'A' => Some(job.reference().id.to_string()),
        'a' if job.array.is_none() => Some(job.task.map_or(0, |task| task.index).to_string()),
        // A name is text, and does not get to choose a directory.
        'x' => Some(job.spec.name.replace('/', "_")),
        'u' => Some(job.spec.user.as_str().into()),
        'N' => Some(
            engine
                .cluster()
                .node(job.run.as_ref()?.allocation.first()?.node)
                .spec
                .name
                .as_str()
                .into(),
        ),
        _ => None,
    };
    let path = |pattern| {
        Path::new(&program.directory).join(expand(pattern, field)).to_string_lossy().into_owned()
    };
    let output = path(program.output.as_deref().unwrap_or(if has_tasks {
        "ttcc-%A_%a.out"
    } else {
        "ttcc-%j.out"
    }));
    let error = program.error.as_deref().map_or_else(|| output.clone(), path);
    proto::Files { directory: program.directory.clone(), output, error }
}

/// Fills in `%j` and the like. As in Slurm, `%3a` pads a number with zeros and `%%` is `%`.
fn expand(pattern: &str, field: impl Fn(char) -> Option<String>) -> String {
    let (mut text, mut rest) = (String::new(), pattern);
    while let Some((before, tail)) = rest.split_once('%') {
        text.push_str(before);
        let (digits, after) =
            tail.split_at(tail.len() - tail.trim_start_matches(|c: char| c.is_ascii_digit()).len());
        let mut letters = after.chars();
        let letter = letters.next().unwrap_or_default();
        let width = if "jJAa".contains(letter) { digits.parse().unwrap_or(0).min(10) } else { 0 };
        let value = if letter == '%' { Some("%".into()) } else { field(letter) };
        rest = if value.is_some() { letters.as_str() } else { tail };
        text.push_str(&value.map_or("%".into(), |value| format!("{value:0>width$}")));
    }
    text + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_pad_numbers_and_leave_the_unknown_alone() {
        let field = |letter| {
            "ax".contains(letter)
                .then(|| "7%a".replace("%a", if letter == 'x' { "%a" } else { "" }))
        };
        assert_eq!(expand("%3a-%4x-%%a-%q-100%", field), "007-7%a-%a-%q-100%");
    }
}
