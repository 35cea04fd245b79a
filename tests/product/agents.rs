//! Agents in processes of their own, and jobs of other users.

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;

use nix::sys::signal::Signal::SIGKILL;
use nix::unistd::{User, geteuid};

use crate::harness::{Daemon, Lab, ONE_GPU, TTAGENT, TTCTL, run, until};

fn start_agent(lab: &Lab) -> Daemon {
    let mut command = lab.command(TTAGENT);
    command.args(["--name", "n1", "--state-dir", "agent", "--controller"]);
    lab.spawn(command.arg(lab.path("ttccd.sock")))
}

#[test]
fn a_node_that_is_down_still_counts_and_its_jobs_run_when_it_joins() {
    let lab = Lab::with(ONE_GPU, &["--no-agent"]);
    assert_eq!(lab.nodes()[0]["state"], "DOWN");
    let id = lab.sh("--gpus 1", "echo $TTCC_NODE");
    assert_eq!(lab.state(&id), "PENDING");
    let _agent = start_agent(&lab);
    lab.reach(&id, "COMPLETED");
    assert_eq!(lab.output(&id), "n1\n");
}

#[test]
fn a_job_outlives_its_agent_and_the_next_agent_can_cancel_it() {
    let lab = Lab::with(ONE_GPU, &["--no-agent"]);
    let agent = start_agent(&lab);
    let (kept, cancelled) = (lab.gated("", "go"), lab.gated("", "never"));
    lab.says(&kept, "start");
    lab.says(&cancelled, "start");
    agent.stop(SIGKILL);
    until("the node is down", || lab.nodes()[0]["state"] == "DOWN");
    lab.ctl(&["cancel", &cancelled]).ok();

    let _agent = start_agent(&lab);
    lab.reach(&cancelled, "CANCELLED");
    lab.open("go");
    lab.reach(&kept, "COMPLETED");
    assert_eq!(lab.output(&kept), "start 0 on \n");
}

#[test]
fn an_agent_finds_the_controller_again() {
    let mut lab = Lab::with(ONE_GPU, &["--no-agent"]);
    let _agent = start_agent(&lab);
    let id = lab.gated("", "go");
    lab.says(&id, "start");
    lab.stop(SIGKILL);
    lab.open("go");
    lab.start();
    lab.reach(&id, "COMPLETED");
}

#[test]
fn simulate_gives_each_of_many_nodes_an_agent() {
    let lab = Lab::simulate("[[node]]\nname = 'n[001-200]'\ncores = 1\nmemory = '1G'");
    let id = lab.sh("--nodes 200", "true");
    assert_eq!(lab.reach(&id, "COMPLETED")["nodes"].as_array().unwrap().len(), 200);
}

#[test]
#[ignore = "needs root"]
fn as_root_a_job_runs_as_its_submitter_who_controls_no_other() {
    assert!(geteuid().is_root(), "run this test as root");
    let (lab, nobody) = (Lab::simulate(ONE_GPU), User::from_name("nobody").unwrap().unwrap());
    set_permissions(lab.path("."), Permissions::from_mode(0o1777)).unwrap();
    // The build directory may be closed to other users.
    std::fs::copy(TTCTL, lab.path("ttctl")).unwrap();
    let theirs = |arguments: &str| {
        let mut command = lab.command(lab.path("ttctl").to_str().unwrap());
        run(command.uid(nobody.uid.as_raw()).gid(nobody.gid.as_raw()).args(arguments.split(' ')))
    };

    theirs("submit -- id -u").ok();
    assert_eq!(lab.reach("1", "COMPLETED")["user"], "nobody");
    assert_eq!(lab.output("1"), format!("{}\n", nobody.uid));
    assert_eq!(lab.path("ttcc-1.out").metadata().unwrap().uid(), nobody.uid.as_raw());

    lab.write("roots", "untouched");
    theirs("submit --output roots -- true").ok();
    lab.reach("2", "FAILED");
    assert_eq!(lab.read("roots"), "untouched");

    lab.sh("--hold", "true");
    theirs("cancel 3").fails(1, &["belongs to root"]);
    theirs("submit --qos gold -- true").fails(1, &["may not use QoS gold"]);
}
