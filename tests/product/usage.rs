//! What jobs really use: sampling, `ttctl efficiency`, the metrics, and idle GPUs.

use serde_json::json;

use crate::harness::{Lab, has_all, until};
use crate::mail::Postbox;
use crate::stubs::{gpu_lab, node_with_gpus};

/// Holds 50 MiB and keeps a core busy, in a grandchild, until the file `go` exists.
const WORK: &str = "(head -c 50M /dev/zero; until [ -e go ] || [ ! -d $PWD ]; do :; done) | tail -c 50M >/dev/null";

#[test]
fn a_running_jobs_use_is_shown_and_is_kept_when_it_ends() {
    let mut lab = Lab::empty();
    lab.write("cluster.toml", "[scheduler]\nnode_timeout = '10s'");
    lab.launch(&["--config", "cluster.toml", "--no-agent", "--http", "127.0.0.1:0"]);
    let _agent = node_with_gpus(&lab, "simulate");
    let id = lab.sh("--gpus t4:1 --cpus 1 --mem 200M", WORK);
    until("it has been sampled", || {
        let now = &lab.job(&id)["activity"];
        now["cores"].as_f64() > Some(0.0)
            && now["memory"].as_u64() >= Some(50)
            && now["gpu_load"] == 0.5
    });
    has_all(&lab.tell(&format!("show {id}")), &["Using", "GPUs 50% busy, 3G"]);
    let efficiency = || lab.ctl(&["efficiency", &id, "--json"]).json();
    let running = efficiency();
    let labels = format!("{{job_id=\"{id}\",user=\"{}\"}}", lab.job(&id)["user"].as_str().unwrap());
    let metrics = || lab.page("/metrics");
    has_all(&metrics(), &[&format!("ttcc_job_gpu_load{labels} 0.5"), "ttcc_idle_gpus 0"]);

    lab.open("go");
    assert!(lab.reach(&id, "COMPLETED")["activity"].is_null());
    let ended = efficiency();
    for report in [&running, &ended] {
        let share = |key: &str| report[key].as_f64().unwrap();
        assert!((0.49..0.51).contains(&share("gpu_efficiency")), "{report}");
        assert!((0.25..0.5).contains(&share("memory_efficiency")), "{report}");
        assert!(share("cpu_efficiency") > 0.0 && report["peak_gpu_memory"] == 3072, "{report}");
    }
    assert!(ended["cpu_time"].as_f64() >= running["cpu_time"].as_f64());
    has_all(&lab.tell(&format!("efficiency {id}")), &["COMPLETED", "GPU time", "50%"]);
    has_all(
        &metrics(),
        &["ttcc_gpu_busy_seconds_total{user=", "ttcc_core_leased_seconds_total{user="],
    );
    assert!(!metrics().contains(&labels));
}

#[test]
fn use_is_summed_over_a_jobs_nodes_and_an_arrays_tasks() {
    let lab = Lab::simulate("[[node]]\nname = 'n[1-2]'\ncores = 2\nmemory = '1G'");
    let on_second = "[ $SLURM_PROCID = 0 ] || head -c 60M /dev/zero | tail -c 60M >/dev/null";
    let srun = lab.slurm("srun").get_program().to_str().unwrap().to_owned();
    let gang = lab.submit("--nodes 2", &[&srun, "sh", "-c", on_second]);
    assert!(lab.reach(&gang, "COMPLETED")["peak_memory"].as_u64() >= Some(60));

    let array = lab.sh("--array 1-7", "true");
    lab.reach(&array, "COMPLETED");
    assert_eq!(lab.ctl(&["efficiency", &array, "--json"]).json()["jobs"], 7);
    let held = lab.sh("--hold", "true");
    has_all(&lab.tell(&format!("efficiency {held}")), &["Nothing has been measured"]);
}

#[test]
fn idle_gpus_are_flagged_once_to_the_owner_and_the_administrator_and_the_job_goes_on() {
    let postbox = Postbox::new();
    let lab = gpu_lab(&format!(
        "[gpus]\nidle_warning = '2s'\n{}\nadmin = 'ops@example.org'",
        postbox.settings()
    ));
    lab.open("idle-0");
    let _agent = node_with_gpus(&lab, "simulate");
    let id = lab.gated("--gpus 2 --mix-gpus --mail-user owner@example.org", "go");
    until("it is flagged", || lab.reason(&id).starts_with("1 of its 2 GPUs has been idle for"));
    has_all(
        &postbox.letters(1)[0],
        &["-i -- owner@example.org ops@example.org", "is leaving GPUs idle"],
    );
    lab.remove("idle-0");
    until("the flag has gone", || lab.job(&id)["activity"]["idle_gpus"] == json!(0));
    lab.open("idle-0");
    until("it is flagged again", || lab.job(&id)["activity"]["idle_gpus"] == json!(1));
    lab.open("go");
    lab.reach(&id, "COMPLETED");
    has_all(&postbox.letters(2)[1], &["ended as COMPLETED"]);
}

#[test]
fn with_an_idle_limit_a_job_is_ended_only_once_all_its_gpus_are_idle() {
    let lab = gpu_lab("[gpus]\nidle_warning = '3s'\nidle_limit = '1s'");
    lab.open("idle-0");
    let _agent = node_with_gpus(&lab, "simulate");
    let id = lab.gated("--gpus 2 --mix-gpus", "never");
    until("one card is well past the limit", || lab.reason(&id).starts_with("1 of its 2"));
    lab.open("idle-1");
    lab.reach(&id, "CANCELLED");
    has_all(&lab.reason(&id), &["its GPUs were idle for 1s"]);
}
