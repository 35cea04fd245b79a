//! Jobs that the release's daemons started, and that the current daemons take over.

use nix::sys::signal::Signal::SIGTERM;

use super::released_programs;
use crate::harness::{Lab, ONE_GPU, Programs, is_alive, until};

/// The ids of jobs that are running when the upgrade begins, by what happens to each.
struct Jobs {
    ends_during_upgrade: String,
    ends_after_upgrade: String,
    cancelled_after_upgrade: String,
    /// This one is not running: it needs the GPU that `ends_after_upgrade` holds.
    waits_for_gpu: String,
}

fn start_jobs(lab: &Lab) -> Jobs {
    let jobs = Jobs {
        ends_during_upgrade: lab.gated_after("echo $$ >pid; trap 'exit 5' EXIT", "", "during"),
        ends_after_upgrade: lab.gated_after("trap 'exit 7' EXIT", "--gpus 1 --cpus 1", "after"),
        cancelled_after_upgrade: lab.gated("", "never"),
        waits_for_gpu: lab.sh("--gpus 1 --cpus 1", "echo $TTCC_GPUS"),
    };
    lab.says(&jobs.ends_during_upgrade, "start");
    lab.says(&jobs.ends_after_upgrade, "start");
    lab.says(&jobs.cancelled_after_upgrade, "start");
    jobs
}

/// With no agent running, the job's exit code can only be left on disk, in the release's format.
fn end_one_job_unobserved(lab: &Lab) {
    let pid = lab.pid("pid");
    lab.open("during");
    until("the job has ended", || !is_alive(pid));
}

fn assert_taken_over(lab: &Lab, jobs: &Jobs) {
    assert_eq!(lab.reach(&jobs.ends_during_upgrade, "FAILED")["exit_code"], 5);
    assert_eq!(lab.state(&jobs.ends_after_upgrade), "RUNNING");
    assert_eq!(lab.state(&jobs.waits_for_gpu), "PENDING");

    // To enter a job and to cancel it, the current agent must talk to the release's supervisor.
    let id = &jobs.cancelled_after_upgrade;
    assert_eq!(lab.tell(&format!("run --job {id} -- printenv TTCC_JOB_ID")).trim(), id);
    lab.tell(&format!("cancel {id}"));
    lab.reach(id, "CANCELLED");

    lab.open("after");
    assert_eq!(lab.reach(&jobs.ends_after_upgrade, "FAILED")["exit_code"], 7);
    assert_eq!(lab.output(&jobs.ends_after_upgrade), "start 0 on t4:1\n", "it must run once");
    lab.reach(&jobs.waits_for_gpu, "COMPLETED");
    assert_eq!(lab.output(&jobs.waits_for_gpu), "t4:1\n");
}

#[test]
#[ignore = "needs TTCC_RELEASE"]
fn jobs_of_an_embedded_agent_outlive_the_upgrade() {
    let mut lab = Lab::using(released_programs());
    lab.write("cluster.toml", ONE_GPU);
    lab.launch(&["--config", "cluster.toml", "--simulate"]);
    let jobs = start_jobs(&lab);

    lab.stop(SIGTERM);
    end_one_job_unobserved(&lab);
    lab.programs = Programs::current();
    lab.start();

    assert_taken_over(&lab, &jobs);
}

#[test]
#[ignore = "needs TTCC_RELEASE"]
fn jobs_of_a_separate_agent_outlive_the_upgrade_of_the_controller_and_then_the_agent() {
    let mut lab = Lab::using(released_programs());
    lab.listen(ONE_GPU, &[]);
    let released_agent = lab.join("n1", &[]);
    lab.node_reaches("n1", "UP");
    let jobs = start_jobs(&lab);

    lab.stop(SIGTERM);
    lab.programs = Programs::current();
    lab.start();
    lab.reach(&lab.sh("", "true"), "COMPLETED");

    released_agent.stop(SIGTERM);
    end_one_job_unobserved(&lab);
    // The current agent gets no token, so it must use the credentials that the release stored.
    let _current_agent = lab.spawn(&mut lab.ttagent("n1"));

    assert_taken_over(&lab, &jobs);
}
