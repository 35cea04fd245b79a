//! Agents in processes of their own, on the controller's machine.

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};

use crate::harness::{Daemon, Lab, ONE_GPU, TTAGENT, run, until};

fn start_agent(lab: &Lab) -> Daemon {
    lab.spawn(&mut lab.ttagent("n1"))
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
fn an_agent_whose_file_has_been_replaced_still_starts_jobs_and_the_new_one_takes_them_up() {
    let lab = Lab::with(ONE_GPU, &["--no-agent"]);
    run(lab.command("cp").args([TTAGENT, "old"])).ok();
    let old = lab.spawn(lab.command("./old").args(lab.ttagent("n1").get_args()));
    lab.node_reaches("n1", "UP");
    std::fs::remove_file(lab.path("old")).unwrap();
    let id = lab.gated_after("trap 'exit 6' EXIT", "", "go");
    lab.says(&id, "start");
    old.stop(SIGTERM);
    let _new = start_agent(&lab);
    lab.open("go");
    assert_eq!(lab.reach(&id, "FAILED")["exit_code"], 6);
}

#[test]
fn simulate_gives_each_of_many_nodes_an_agent() {
    let lab = Lab::simulate("[[node]]\nname = 'n[001-200]'\ncores = 1\nmemory = '1G'");
    let id = lab.sh("--nodes 200", "true");
    assert_eq!(lab.reach(&id, "COMPLETED")["nodes"].as_array().unwrap().len(), 200);
}

#[test]
fn an_agent_that_has_lost_its_records_is_drained_since_its_jobs_may_live_on() {
    let lab = Lab::with(ONE_GPU, &["--no-agent"]);
    let (agent, id) = (start_agent(&lab), lab.gated("", "go"));
    lab.says(&id, "start");
    agent.stop(SIGKILL);
    lab.node_reaches("n1", "DOWN");
    let _agent = lab.spawn(lab.ttagent("n1").args(["--state-dir", "elsewhere"]));
    lab.reach(&id, "NODE_FAIL");
    assert!(
        lab.node_reaches("n1", "DRAINED")["reason"].as_str().unwrap().contains("state directory")
    );
}
