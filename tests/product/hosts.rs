//! Hosts as they really are: wrong clocks, directories that are down, full disks and stuck processes.

use std::fs::{self, File};
use std::io::Read;

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP, SIGTERM};
use nix::sys::stat::Mode;
use serde_json::Value;

use crate::harness::{Lab, ONE_GPU, is_alive, run, signal, until};
use crate::stubs::with_shim;
use crate::users::{as_user, open_up};

const DAY: f64 = 86_400.0;
/// Far more than any of these tests takes, and far less than a day.
const HOUR: f64 = 3_600.0;

fn seconds(job: &Value, key: &str) -> f64 {
    job[key].as_f64().unwrap()
}

fn date() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// Replaces the file in one step, since a daemon may be reading it.
fn set_shim(lab: &Lab, file: &str, value: impl ToString) {
    lab.write("draft", value.to_string());
    fs::rename(lab.path("draft"), lab.path(file)).unwrap();
}

/// A simulated cluster whose controller has the shim, steered from the directory `shim`.
fn shimmed_lab() -> Lab {
    let mut lab = Lab::empty();
    lab.controller_variables = with_shim(&lab, "shim").into();
    lab.write("cluster.toml", ONE_GPU);
    lab.launch(&["--config", "cluster.toml", "--simulate"]);
    lab
}

/// Lightning takes `SLURM_NTASKS` for proof that `srun` has started its ranks, and then starts none.
#[test]
fn slurm_ntasks_is_set_only_for_a_job_that_asked_for_tasks() {
    let lab = Lab::simulate("[[node]]\nname = 'n1'\ncores = 4\nmemory = '4G'\ngpus = { t4 = 2 }");
    let show = "echo ${SLURM_NTASKS-unset} ${SLURM_NPROCS-unset} ${SLURM_NTASKS_PER_NODE-unset}";
    for (options, expected) in
        [("--gpus 2", "unset unset unset\n"), ("--tasks-per-node 2", "2 2 2\n")]
    {
        let id = lab.sh(options, show);
        lab.reach(&id, "COMPLETED");
        assert_eq!(lab.output(&id), expected);
    }
    let show = "echo $SLURM_LAUNCH_NODE_IPADDR $SLURM_STEP_GPUS";
    let printed = run(lab.slurm("srun").args(["--gpus=2", "sh", "-c", show])).ok();
    let (address, gpus) = printed.trim().split_once(' ').unwrap();
    assert!(address.parse::<std::net::IpAddr>().is_ok() && gpus == "0,1", "{printed}");
}

#[test]
fn a_job_has_its_submitters_limits_unless_told_not_to() {
    let lab = Lab::simulate(ONE_GPU);
    let stack = |options: &str| {
        let submit = format!("ulimit -S -s 4321; \"$0\" submit {options} -- sh -c 'ulimit -s'");
        let id = run(lab.command("sh").args(["-c", &submit, &lab.programs.ttctl])).ok();
        lab.reach(id.trim(), "COMPLETED");
        lab.output(id.trim())
    };
    assert_eq!(stack(""), "4321\n");
    assert_eq!(stack("--propagate=STACK"), "4321\n");
    assert_ne!(stack("--propagate=NONE"), "4321\n");
}

#[test]
fn a_job_on_a_node_whose_clock_is_behind_has_its_true_run_time() {
    let lab = Lab::with(ONE_GPU, &["--no-agent"]);
    let shim = with_shim(&lab, "shim");
    set_shim(&lab, "shim/clock", -DAY);
    let _agent = lab.spawn(lab.ttagent("n1").envs(shim));
    let job = lab.reach(&lab.sh("", "sleep 1"), "COMPLETED");
    assert!(seconds(&job, "finish") - seconds(&job, "start") >= 1.0, "{job}");
}

#[test]
fn stamps_follow_the_date_when_it_is_set_and_run_times_do_not() {
    let lab = shimmed_lab();
    for offset in [DAY, -DAY] {
        let gate = format!("go{offset}");
        let id = lab.gated_after("sleep 1", "--time 2h", &gate);
        lab.says(&id, "start");
        set_shim(&lab, "shim/clock", offset);
        let is_now = |stamp: f64| (stamp - date() - offset).abs() < HOUR;
        until("the job's stamps have moved", || is_now(seconds(&lab.job(&id), "submit")));
        lab.open(&gate);
        let job = lab.reach(&id, "COMPLETED");
        let ran = seconds(&job, "finish") - seconds(&job, "start");
        assert!(is_now(seconds(&job, "finish")) && (1.0..HOUR).contains(&ran), "{job}");
    }
}

#[test]
fn one_start_with_the_date_ahead_does_not_last() {
    let mut lab = shimmed_lab();
    let before = lab.sh("--hold", "true");
    lab.stop(SIGTERM);
    set_shim(&lab, "shim/clock", DAY);
    lab.start();
    let during = lab.sh("--hold", "true");
    lab.stop(SIGTERM);
    set_shim(&lab, "shim/clock", 0);
    lab.start();
    let after = lab.sh("--hold", "true");
    for id in [after, during, before] {
        assert!((seconds(&lab.job(&id), "submit") - date()).abs() < HOUR, "{}", lab.job(&id));
    }
}

#[test]
#[ignore = "needs root"]
fn as_root_jobs_wait_out_an_outage_of_the_user_directory() {
    const EIO: i32 = 5;
    const NOT_FOUND: i32 = 0;
    let lab = shimmed_lab();
    open_up(&lab);
    let ctl = |user: &str, words: &str| run(as_user(&lab, user, "ttctl").args(words.split(' ')));
    // A supervisor remembers its last user for a moment, so each outage has a user of its own.
    for (error, user) in [(EIO, "nobody"), (NOT_FOUND, "daemon")] {
        let tasks = ctl(user, "submit --hold --array 1-200 --output /dev/null -- true").ok();
        let tasks = tasks.trim();
        let logged = lab.read("log").len();
        set_shim(&lab, "shim/directory", error);
        lab.ctl(&["release", tasks]).ok();
        until("the node has stopped taking them", || {
            let news = &lab.read("log")[logged..];
            news.contains("is drained")
                || news.contains("turned a job away")
                || news.contains("FAILED")
        });
        assert_eq!(lab.job(tasks)["array"]["failed"], 0);
        if error == EIO {
            // The controller remembers those who have called, so it takes a newcomer to be told.
            ctl("bin", "submit -- true").fails(1, &["user directory", "try again"]);
        }
        lab.remove("shim/directory");
        lab.reach(tasks, "COMPLETED");
    }
}

#[test]
fn a_node_whose_tmpdir_was_unusable_resumes_by_itself() {
    let lab = Lab::with(ONE_GPU, &["--no-agent"]);
    let _agent = lab.spawn(lab.ttagent("n1").env("TMPDIR", lab.path("scratch")));
    let id = lab.sh("", "true");
    assert!(
        lab.node_reaches("n1", "DRAINED")["reason"].as_str().unwrap().contains("keeps refusing")
    );
    fs::create_dir(lab.path("scratch")).unwrap();
    assert_eq!(lab.reach(&id, "COMPLETED")["restarts"], 0);
}

#[test]
fn a_job_whose_supervisor_is_stopped_still_ends_when_cancelled_or_at_its_limit() {
    let lab = Lab::simulate(ONE_GPU);
    for (options, state) in [("--time 1h", "CANCELLED"), ("--time 2s", "TIMEOUT")] {
        let id = lab.gated_after(
            &format!("echo $PPID >{state}; echo $$ >job-{state}"),
            options,
            "never",
        );
        signal(lab.pid(state), SIGSTOP);
        let job = lab.pid(&format!("job-{state}"));
        if state == "CANCELLED" {
            lab.ctl(&["cancel", &id]).ok();
        }
        lab.reach(&id, state);
        assert!(!is_alive(job));
    }
    assert_eq!(lab.nodes()[0]["state"], "UP");
}

#[test]
fn asking_for_the_log_of_a_job_that_writes_to_a_pipe_does_not_touch_the_pipe() {
    let lab = Lab::simulate(ONE_GPU);
    nix::unistd::mkfifo(&lab.path("pipe"), Mode::S_IRWXU).unwrap();
    // The job waits for a reader. One that came and went would leave it to die of SIGPIPE.
    let id = lab.sh("--output pipe", "echo start");
    lab.reach(&id, "RUNNING");
    lab.ctl(&["logs", &id]).fails(1, &["pipe", "not a plain file"]);
    lab.reach(&lab.sh("", "true"), "COMPLETED");
    let mut reader = File::options().read(true).write(true).open(lab.path("pipe")).unwrap();
    lab.reach(&id, "COMPLETED");
    let mut start = [0; 5];
    reader.read_exact(&mut start).unwrap();
    assert_eq!(&start, b"start");
}

#[test]
fn commands_give_up_on_a_controller_that_is_stopped() {
    let lab = Lab::simulate(ONE_GPU);
    let mut commands = [lab.slurm("squeue"), lab.slurm("sinfo"), lab.command(&lab.programs.ttctl)];
    commands[2].arg("queue");
    lab.signal_controller(SIGSTOP);
    for command in &mut commands {
        assert_eq!(lab.spawn(command.env("TTCC_TIMEOUT", "1s")).wait(), Some(1));
    }
    lab.signal_controller(SIGCONT);
    assert_eq!(lab.read("log").matches("TTCC_TIMEOUT").count(), 3, "{}", lab.read("log"));
}
