//! The variables that tell a job who and where it is.

use crate::engine::{Engine, query};
use crate::model::{Cores, Job, Lease, Program, TASKS_ASKED, TaskOf, describe_gpus, repeats};
use crate::rpc::{pack, unpack};

type Variables = Vec<(&'static str, String)>;

/// A job that was submitted from inside another must not take on that one's allocation.
pub fn without_outer_job(environment: Vec<u8>) -> Vec<u8> {
    if !unpack(&environment).any(|variable| variable.starts_with(b"SLURM_JOB_ID=")) {
        return environment;
    }
    let is_own =
        |variable: &&[u8]| !variable.starts_with(b"SLURM") && !variable.starts_with(b"TTCC_ARRAY_");
    pack(&unpack(&environment).filter(is_own).collect::<Vec<_>>())
}

/// The variables for a running job on the node at `node_rank` among its leases.
pub fn job_variables(
    job: &Job,
    node_rank: usize,
    program: &Program,
    submitted_environment: &[u8],
    engine: &Engine,
) -> Option<Variables> {
    let spec = &job.spec;
    let leases = &job.running()?.allocation;
    let lease = leases.get(node_rank)?;
    let node = engine.cluster().name(lease.node).as_str();
    let nodes: Vec<_> =
        leases.iter().map(|each| engine.cluster().name(each.node).as_str()).collect();
    let cards: Vec<_> = lease.gpus.iter().map(|share| share.card.to_string()).collect();
    let mut variables = vec![
        ("PWD", program.directory.clone()),
        ("TTCC_JOB_ID", job.id.to_string()),
        ("TTCC_RESTART_COUNT", job.restarts().to_string()),
        ("TTCC_NODE", node.into()),
        ("TTCC_GPUS", describe_gpus(std::slice::from_ref(lease))),
        ("CUDA_VISIBLE_DEVICES", cards.join(",")),
        ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into()),
        ("SLURM_JOB_ID", job.id.to_string()),
        ("SLURM_JOBID", job.id.to_string()),
        ("SLURM_JOB_NAME", spec.name.as_str().into()),
        ("SLURM_JOB_USER", spec.user.as_str().into()),
        ("SLURM_JOB_QOS", engine.settings().class_of(spec).name.to_string()),
        ("SLURM_SUBMIT_DIR", program.submit_directory.clone()),
        ("SLURM_JOB_NODELIST", nodes.join(",")),
        ("SLURM_NODELIST", nodes.join(",")),
        ("SLURM_JOB_NUM_NODES", leases.len().to_string()),
        ("SLURM_NNODES", leases.len().to_string()),
        ("SLURMD_NODENAME", node.into()),
        ("SLURM_NODEID", node_rank.to_string()),
        ("SLURM_GTIDS", "0".into()),
        ("SLURM_CLUSTER_NAME", "ttcc".into()),
        ("SLURM_JOB_PARTITION", query::partition_of(engine, job, job.running())),
        ("SLURM_JOB_CPUS_PER_NODE", repeats(leases.iter().map(whole_cores))),
        ("SLURM_PROCID", "0".into()),
        ("SLURM_LOCALID", "0".into()),
        ("SLURM_CPUS_ON_NODE", whole_cores(lease).to_string()),
    ];
    if program.slurm.is_some() {
        variables.push(("HOSTNAME", node.into()));
    } else {
        // Slurm sets these only if they were asked for, so `sbatch` has put in those that were.
        let tasks = u64::from(spec.request.tasks_per_node);
        variables.extend([
            ("SLURM_TASKS_PER_NODE", repeats(leases.iter().map(|_| tasks))),
            ("SLURM_CPUS_PER_TASK", (whole_cores(lease) / tasks).max(1).to_string()),
            ("SLURM_MEM_PER_NODE", lease.memory().0.to_string()),
        ]);
        // PyTorch Lightning takes SLURM_NTASKS to mean that `srun` has started its ranks, and starts none.
        let mut submitted = unpack(submitted_environment);
        if tasks > 1 || submitted.any(|variable| variable.starts_with(TASKS_ASKED.as_bytes())) {
            let in_all = tasks * leases.len() as u64;
            variables.push(("SLURM_NTASKS", in_all.to_string()));
            variables.push(("SLURM_NPROCS", in_all.to_string()));
            variables.push(("SLURM_NTASKS_PER_NODE", tasks.to_string()));
        }
    }
    if let Some(account) = &spec.account {
        variables.push(("SLURM_JOB_ACCOUNT", account.as_str().into()));
    }
    if job.restarts() > 0 {
        variables.push(("SLURM_RESTART_COUNT", job.restarts().to_string()));
    }
    if !cards.is_empty() {
        variables.push(("SLURM_GPUS_ON_NODE", cards.len().to_string()));
        variables.push(("SLURM_JOB_GPUS", cards.join(",")));
    }
    if let Some(task) = job.task {
        variables.extend(array_variables(task, engine)?);
    }
    Some(variables)
}

/// Slurm knows no part of a core, so a lease is rounded up.
fn whole_cores(lease: &Lease) -> u64 {
    lease.cores.0.div_ceil(Cores::ONE.0).max(1)
}

fn array_variables(task: TaskOf, engine: &Engine) -> Option<Variables> {
    let all = &engine.job(task.array)?.array.as_ref()?.all;
    let first = all.min()?;
    let step = all.select(1).map_or(1, |second| second - first);
    Some(vec![
        ("TTCC_ARRAY_JOB_ID", task.array.to_string()),
        ("TTCC_ARRAY_TASK_ID", task.index.to_string()),
        ("SLURM_ARRAY_JOB_ID", task.array.to_string()),
        ("SLURM_ARRAY_TASK_ID", task.index.to_string()),
        ("SLURM_ARRAY_TASK_COUNT", all.len().to_string()),
        ("SLURM_ARRAY_TASK_MIN", first.to_string()),
        ("SLURM_ARRAY_TASK_MAX", all.max()?.to_string()),
        ("SLURM_ARRAY_TASK_STEP", step.to_string()),
    ])
}
