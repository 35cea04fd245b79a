//! A cluster that holds something of every kind that the controller stores.

use nix::sys::signal::Signal::SIGKILL;

use crate::harness::{Daemon, Lab, Programs, run, signal};
use crate::leases::HOG;
use crate::slurm::with_commands;

const CLUSTER_FILE: &str = r#"
[scheduler]
kill_wait = "1s"

[account.lab]

[[pool]]
name = "pod0"
memory = "8G"

[[partition]]
name = "main"

[[partition]]
name = "short"
max_time = "2h"

[[node]]
name = "edge1"
cores = 8
memory = "8G"
gpus = { edge = 1 }
devices = { sdr = 2 }
tags = ["radio"]
pool = "pod0"

[[node]]
name = "cloud1"
cores = 8
memory = "8G"
gpus = { cloud = 1 }

[[node]]
name = "spare1"
cores = 2
memory = "1G"
owner = "lab"
"#;

/// The store splits a value of over 4,000 bytes, and its journal holds 256 KiB. A script of this
/// many UUIDs is larger than both even when compressed, so it goes to the database in pieces.
const PADDING_LINES: usize = 20_000;

pub struct BusyCluster {
    pub lab: Lab,
    pub waiting: WaitingJobs,
    /// The job that holds the edge GPU. It and the array's tasks run until the gate `finish` opens.
    pub running: String,
    _agents: [Daemon; 3],
}

pub struct WaitingJobs {
    /// Prints its argument, a variable of its environment, and the checksum of its own text.
    pub held_script: String,
    /// Prints two of Slurm's variables to the file `from-sbatch`.
    pub held_sbatch: String,
    /// Task 1 has completed, task 2 runs, task 4 is cancelled, and tasks 3 and 5 wait.
    pub array: String,
    /// Waits for the array and for the running job.
    pub dependent: String,
    pub needs_edge_gpu: String,
}

impl BusyCluster {
    /// Returns once nothing more will happen until a test acts.
    pub fn start(programs: Programs) -> Self {
        let mut lab = Lab::using(programs);
        lab.listen(CLUSTER_FILE, &["--http", "127.0.0.1:0"]);
        let agents = ["edge1", "cloud1", "spare1"].map(|name| {
            let agent = lab.join(name, &[]);
            lab.node_reaches(name, "UP");
            agent
        });
        lab.tell("slurm install bin");
        lab.tell("drain spare1 --reason repairs");

        end_a_job_in_each_way(&lab);
        let running = trade_gpus(&lab);
        start_jobs_of_other_shapes(&lab);
        let waiting = submit_waiting_jobs(&lab, &running);

        lab.tell("reserve whole --account lab --nodes spare1 --start 2d --duration 2h");
        lab.tell(
            "reserve part --account lab --nodes edge1 --device sdr:1 --cpus 2 \
             --start 3d --duration 1h",
        );
        Self { lab, waiting, running, _agents: agents }
    }
}

fn end_a_job_in_each_way(lab: &Lab) {
    let timed_out = lab.gated("--time 1s", "never");
    let completed = lab.sh("--name done --account lab --qos bronze", "true");
    lab.reach(&completed, "COMPLETED");
    lab.reach(&lab.sh("", "exit 7"), "FAILED");
    lab.reach(&lab.sh("", "kill -USR2 $$"), "FAILED");
    lab.reach(&lab.submit("", &["./no-such-program"]), "FAILED");
    lab.reach(&lab.submit("--mem 32M", &["sh", "-c", HOG, "100"]), "OUT_OF_MEMORY");
    lab.reach(&lab.sh(&format!("--dependency afternotok:{completed}"), "true"), "CANCELLED");
    lab.reach(&lab.sh("--array 1-3", "[ $TTCC_ARRAY_TASK_ID != 2 ]"), "FAILED");
    lab.reach(&sbatch(lab, "--job-name ended --wrap true"), "COMPLETED");

    let cancelled = lab.gated("", "never");
    lab.says(&cancelled, "start 0");
    lab.tell(&format!("requeue {cancelled}"));
    lab.says(&cancelled, "start 1");
    lab.tell(&format!("cancel {cancelled}"));
    lab.reach(&cancelled, "CANCELLED");

    let lost = lab.gated_after("echo $PPID >supervisor", "", "never");
    signal(lab.pid("supervisor"), SIGKILL);
    lab.reach(&lost, "NODE_FAIL");
    lab.reach(&timed_out, "TIMEOUT");
}

/// Moves a running job to the cloud GPU. Returns the id of the job that got the edge GPU from it.
fn trade_gpus(lab: &Lab) -> String {
    let first = lab.gated("--gpus 1 --cpus 1 --prefer cloud,edge", "trade");
    lab.says(&first, "start 0 on cloud:1");
    let movable = "--gpus 1 --cpus 1 --prefer cloud,edge --time 1h --movable --signal B:USR1@30";
    let moved = lab.gated_after("trap 'exit 75' USR1", movable, "never");
    lab.says(&moved, "start 0 on edge:1");
    let successor = lab.gated("--gpus 1 --cpus 1 --prefer edge,cloud --time 1h", "finish");

    lab.open("trade");
    lab.says(&moved, "start 1 on cloud:1");
    lab.says(&successor, "start 0 on edge:1");
    successor
}

fn start_jobs_of_other_shapes(lab: &Lab) {
    let shapes = [
        // The second node's supervisor outlives the test until this limit, so it is a short one.
        "--nodes 2 --cpus 0.5 --mem 256M --time 10m",
        "--device sdr:1 --constraint radio --mem 256M --time 1h --partition short --requeue",
        // This is more than the node has, so a part comes from the pool.
        "--mem 9G --slowdown 1.2 --time 1h",
    ];
    for options in shapes {
        lab.says(&lab.gated(options, "never"), "start");
    }
}

fn submit_waiting_jobs(lab: &Lab, running: &str) -> WaitingJobs {
    let held_script = submit_held_script(lab);
    let held_sbatch = sbatch(
        lab,
        "--hold --job-name later --comment noted --ntasks 2 --mem 64M --time 10 \
         --output from-sbatch --wrap 'echo $SLURM_JOB_NAME $SLURM_NTASKS'",
    );

    let first_task_ends = "[ $TTCC_ARRAY_TASK_ID = 1 ] && exit";
    let array = lab.gated_after(first_task_ends, "--array 1-5%1 --mem 64M --time 1h", "finish");
    lab.says(&format!("{array}_2"), "start");
    lab.tell(&format!("cancel {array}_4"));

    let dependency = format!("--dependency afterany:{array},afterok:{running} --time 1h");
    let dependent = lab.sh(&dependency, "true");
    let needs_edge_gpu = lab.sh("--gpus edge:1 --cpus 1 --time 1h", "true");
    lab.sh("--begin 1d --deadline 2d --qos gold --account lab --error errors --time 1h", "true");
    lab.sh("--hold --mem 12G --slowdown 1.2 --cpus 4 --min-cpus 2 --gpus 0.5", "true");
    WaitingJobs { held_script, held_sbatch, array, dependent, needs_edge_gpu }
}

fn submit_held_script(lab: &Lab) -> String {
    let mut script = String::from("#!/bin/sh\necho \"$1 $GREETING\"\ncksum <\"$0\"\n");
    for _ in 0..PADDING_LINES {
        script += &format!("# {}\n", uuid::Uuid::new_v4());
    }
    lab.write("held.sh", script);
    let mut submit = lab.command(&lab.programs.ttctl);
    submit.args(["submit", "--hold", "--time", "1h", "held.sh", "argument"]);
    submit.env("GREETING", "variable");
    run(&mut submit).ok().trim().to_owned()
}

/// Returns the job's id.
fn sbatch(lab: &Lab, options: &str) -> String {
    let script = format!("sbatch --parsable {options}");
    run(with_commands(lab, "sh").args(["-c", &script])).ok().trim().to_owned()
}
