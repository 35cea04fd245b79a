//! Unmodified workflow and monitoring tools, driven by the programs in `tests/clients`.

use crate::harness::{repo, run};
use crate::slurm::{lab_with_commands, with_commands};

const CLUSTER: &str = r#"
[scheduler]
kill_wait = "2s"
[[node]]
name = "n[1-2]"
cores = 8
memory = "16G"
"#;

fn drive(config: &str, program: &str, case: &str) {
    let venv = std::env::var("TTCC_CLIENTS").expect("TTCC_CLIENTS: see .ci/run");
    let lab = lab_with_commands(config);
    let activated = r#"PATH=$0/bin:$PATH exec timeout 240 python -B "$@""#;
    let mut command = with_commands(&lab, "sh");
    command.args(["-c", activated, &venv, &repo(&format!("tests/clients/{program}")), case]);
    let ran = run(command.env("HOME", lab.path("")));
    _ = run(with_commands(&lab, "scancel").arg("--me"));
    assert_eq!(ran.code, Some(0), "{}\n{}", ran.out, ran.err);
}

macro_rules! clients {
    ($($test:ident: $config:expr, $program:literal, $case:literal;)*) => {$(
        #[test]
        #[ignore = "needs the Python packages of tests/clients/requirements.txt"]
        fn $test() {
            drive($config, $program, $case);
        }
    )*};
}

clients! {
    submitit_runs_a_job_an_array_and_two_ranks_and_cancels: CLUSTER, "with_submitit.py", "basics";
    submitit_checkpoints_and_requeues_at_the_limit: CLUSTER, "with_submitit.py", "limit";
    submitit_survives_a_move: include_str!("../../examples/two-gpus.toml"), "with_submitit.py", "move";
    dask_scales_up_computes_and_closes: CLUSTER, "with_others.py", "dask";
    snakemake_runs_a_dag_with_a_failing_rule: CLUSTER, "with_others.py", "snakemake";
    parsl_runs_apps_under_srun: CLUSTER, "with_others.py", "parsl";
    simple_slurm_submits_lists_and_cancels: CLUSTER, "with_others.py", "simple_slurm";
    reportseff_gives_a_jobs_efficiency: CLUSTER, "with_monitors.py", "reportseff";
    slurm2sql_loads_jobs_and_their_steps: CLUSTER, "with_monitors.py", "slurm2sql";
}
