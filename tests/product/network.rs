//! Many machines: joining over TLS, logins, silence, and the death of any daemon.

use std::collections::BTreeSet;

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};

use crate::harness::{Daemon, Lab, TTCTL, is_alive, run, until};

const THREE_NODES: &str = "[[node]]\nname = 'n[1-3]'\ncores = 4\nmemory = '4G'\n";

fn three_nodes(settings: &str) -> (Lab, [Daemon; 3]) {
    let lab = Lab::listening(&format!("[scheduler]\n{settings}\n{THREE_NODES}"));
    let agents = ["n1", "n2", "n3"].map(|name| lab.join(name, &[]));
    ["n1", "n2", "n3"].into_iter().for_each(|name| _ = lab.node_reaches(name, "UP"));
    (lab, agents)
}

#[test]
fn five_hundred_jobs_run_once_each_through_twenty_kills() {
    let (mut lab, agents) = three_nodes("");
    let mut agents = agents.map(Some);
    // A job waits for its share of the kills, so that none of them hits an idle cluster.
    let script = "n=0; until [ -e round$((SLURM_ARRAY_TASK_ID / 25)) ] || [ $((n += 1)) = 2400 ]; do sleep 0.05; done
                  echo $SLURM_ARRAY_TASK_ID >>lines";
    for round in 0..20 {
        lab.sh(&format!("--array {}-{} --output /dev/null", 25 * round, 25 * round + 24), script);
        lab.open(&format!("round{round}"));
        until("the round is under way", || {
            lab.read("lines").lines().count() > 25 * round + round % 7
        });
        if round % 2 == 0 {
            lab.stop(SIGKILL);
            lab.start();
        } else {
            agents[round % 3].take().unwrap().stop(SIGKILL);
            agents[round % 3] = Some(lab.spawn(&mut lab.ttagent(&format!("n{}", round % 3 + 1))));
        }
    }
    until("the queue is empty", || lab.ctl(&["queue", "--json"]).ok() == "[]\n");
    let lines = lab.read("lines");
    assert_eq!((lines.lines().count(), lines.lines().collect::<BTreeSet<_>>().len()), (500, 500));
    let jobs = lab.ctl(&["queue", "--all", "--json"]).json();
    assert!(jobs.as_array().unwrap().iter().all(|job| job["state"] == "COMPLETED"));
}

#[test]
fn a_stopped_agent_stalls_nobody_and_its_jobs_fail_or_run_elsewhere() {
    let (lab, agents) = three_nodes("node_timeout = '4s'");
    lab.ctl(&["drain", "n[2-3]"]).ok();
    let plain = lab.gated_after("echo $$ >plain", "", "never");
    let again = lab.gated("--requeue", "go");
    let zombie = lab.pid("plain");
    lab.says(&again, "start 0");
    lab.ctl(&["resume", "n1,n[2,3]"]).ok();
    agents[0].signal(SIGSTOP);

    let others = lab.sh("--array 1-20 --requeue", "true");
    lab.ctl(&["wait", &others]).ok();
    lab.reach(&plain, "NODE_FAIL");
    assert_eq!(lab.reason(&plain), "node n1 was silent for over 4s");
    lab.says(&again, "start 1");
    assert!(is_alive(zombie));

    // It takes work again only once it has ended what was given up on.
    agents[0].signal(SIGCONT);
    lab.node_reaches("n1", "UP");
    assert!(!is_alive(zombie));
    lab.open("go");
    lab.reach(&again, "COMPLETED");
}

#[test]
fn the_controllers_own_downtime_counts_against_no_node() {
    let (lab, _agents) = three_nodes("node_timeout = '3s'");
    let (id, timer) = (lab.gated("", "go"), lab.sh("", "touch began; sleep 4; touch elapsed"));
    until("the timer runs", || lab.path("began").exists());
    lab.signal_controller(SIGSTOP);
    until("the timeout has passed", || lab.path("elapsed").exists());
    lab.signal_controller(SIGCONT);
    lab.reach(&timer, "COMPLETED");
    lab.open("go");
    lab.reach(&id, "COMPLETED");
}

#[test]
fn the_failure_of_one_of_a_jobs_nodes_ends_it_on_the_rest() {
    let (lab, [_n1, _n2, n3]) = three_nodes("node_timeout = '4s'");
    let id = lab.gated_after("echo $$ >script", "--nodes 3", "never");
    let script = lab.pid("script");
    assert_eq!(lab.job(&id)["nodes"][0], "n1");
    n3.stop(SIGKILL);
    lab.reach(&id, "NODE_FAIL");
    assert!(lab.reason(&id).contains("n3") && !is_alive(script));
    assert!(lab.has_attempts("n3"));
    let _n3 = lab.spawn(&mut lab.ttagent("n3"));
    until("the node that returns ends its part", || !lab.has_attempts("n3"));
}

#[test]
fn a_wrong_or_expired_token_and_a_foreign_certificate_are_refused_with_the_reason() {
    let (lab, other) = (Lab::listening(THREE_NODES), Lab::listening(THREE_NODES));
    let join = |token: &str| run(lab.ttagent("n1").args(["--token", token]));
    let good = lab.token("1h");
    let forged = format!("{}{}", &good[..good.len() - 1], if good.ends_with('0') { 1 } else { 0 });
    run(&mut lab.ttagent("n1")).fails(1, &["has not joined", "ttctl token"]);
    run(lab.ttagent("m1").args(["--token", &good])).fails(1, &["no node 'm1'"]);
    lab.ctl(&["remove", "m1"]).fails(1, &["no node 'm1'"]);
    join("abc").fails(2, &["not a whole token"]);
    join(&forged).fails(1, &["not one that this controller gave out"]);
    join(&lab.token("0s")).fails(1, &["the token expired", "ttctl token"]);
    join(&other.token("1h")).fails(1, &["not from the authority"]);

    // A certificate from another cluster, in the hands of a node that does trust this one.
    drop((
        lab.join("n2", &[]),
        other.join("n2", &[]),
        lab.node_reaches("n2", "UP"),
        other.node_reaches("n2", "UP"),
    ));
    let credentials =
        |lab: &Lab| serde_json::from_str::<serde_json::Value>(&lab.read("n2/credentials")).unwrap();
    let mut foreign = credentials(&other);
    foreign["pin"] = credentials(&lab)["pin"].clone();
    lab.write("n2/credentials", foreign.to_string());
    run(&mut lab.ttagent("n2")).fails(1, &["this node's certificate is not from its authority"]);
}

#[test]
fn a_certificate_is_for_one_node_is_renewed_and_dies_with_its_removal() {
    let lab = Lab::listening(THREE_NODES);
    let agent = lab.join("n1", &[]);
    lab.node_reaches("n1", "UP");
    let rival = ["--state-dir", "rival", "--token", &lab.token("1h")];
    run(lab.ttagent("n1").args(rival)).fails(1, &["another machine has joined as node n1"]);
    agent.stop(SIGKILL);
    run(lab.ttagent("n2").args(["--state-dir", "n1"])).fails(1, &["joined as node n1"]);

    let before = lab.read("n1/credentials");
    let agent = lab.spawn(&mut lab.ttagent("n1"));
    until("it is renewed", || lab.read("n1/credentials") != before);
    lab.node_reaches("n1", "UP");
    lab.ctl(&["remove", "n1"]).ok();
    assert_eq!(agent.wait(), Some(1));
    run(&mut lab.ttagent("n1")).fails(1, &["has been removed"]);
    let _agent = lab.spawn(lab.ttagent("n1").args(rival));
    lab.node_reaches("n1", "UP");
}

#[test]
fn a_node_that_is_removed_with_jobs_on_it_comes_back_drained() {
    let lab = Lab::listening(THREE_NODES);
    let (agent, id) = (lab.join("n1", &[]), lab.gated("", "never"));
    lab.says(&id, "start");
    lab.ctl(&["remove", "n1"]).fails(1, &["is running jobs"]);
    agent.stop(SIGKILL);
    lab.node_reaches("n1", "DOWN");
    lab.ctl(&["remove", "n1"]).ok();
    assert_eq!(lab.state(&id), "NODE_FAIL");
    let _agent = lab.join("n1", &["--state-dir", "fresh"]);
    lab.node_reaches("n1", "DRAINED");
}

#[test]
fn a_login_node_vouches_for_an_administrator_only_if_it_is_trusted() {
    let (lab, _agents) = three_nodes("trusted_nodes = ['login1']");
    let _logins = ["login1", "login2"].map(|name| lab.join(name, &["--submit-only"]));
    let from = |node: &str, arguments: &str| {
        let socket = lab.path(node).join("ttagent.sock");
        until("its socket is there", || socket.exists());
        run(lab.command(TTCTL).env("TTCC_SERVER", socket).args(arguments.split(' ')))
    };
    from("login1", "submit -- echo hello").ok();
    from("login1", "wait 1").ok();
    assert_eq!(from("login1", "logs 1").ok(), "hello\n");
    assert_eq!(from("login1", "run -- echo there").ok(), "there\n");

    from("login2", "submit -- true").fails(1, &["may not vouch", "trusted_nodes"]);
    assert_eq!(from("login2", "show 1 --json").json()["output"], serde_json::Value::Null);
    assert_eq!(from("login2", "nodes --json").json().as_array().unwrap().len(), 3);
}

#[test]
fn logs_come_from_the_jobs_node() {
    let (lab, _agents) = three_nodes("");
    // This path names a different file for each process that opens it, and the agent is in the lab.
    lab.sh("--output /proc/self/cwd/big.out", "head -c 3000000 /dev/zero | tr '\\0' x");
    lab.reach("1", "COMPLETED");
    let logs = run(lab.command(TTCTL).current_dir("/").args(["logs", "1"])).ok();
    assert!(logs.len() == 3_000_000 && logs.bytes().all(|byte| byte == b'x'));
}
