//! Three controllers on a real etcd, with two nodes.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

use super::etcd::Etcd;
use crate::harness::{Daemon, Lab, Ran, leave_the_network, run, until};

pub const SEATS: usize = 3;
pub const FILE: &str = r#"
[scheduler]
trusted_nodes = ["n[1-2]"]
[[node]]
name = "n[1-2]"
cores = 4
memory = "4G"
"#;

pub struct Cluster {
    /// The controller in seat N has the state directory `cN` and the socket `cN.sock`.
    pub controllers: [Option<Daemon>; SEATS],
    agents: Vec<Daemon>,
    pub etcd: Etcd,
    /// Its own socket is that of the first node's agent, so its commands go to whichever controller leads.
    pub lab: Lab,
}

pub fn address(seat: usize) -> String {
    format!("127.0.0.1:{}", 7701 + seat)
}

impl Cluster {
    /// Only etcd runs yet.
    pub fn prepare(etcd_options: &[&str]) -> Self {
        leave_the_network();
        let lab = Lab::empty();
        fs::set_permissions(lab.path("."), Permissions::from_mode(0o777)).unwrap();
        lab.write("cluster.toml", FILE);
        lab.tell("slurm install bin");
        Self {
            controllers: Default::default(),
            agents: Vec::new(),
            etcd: Etcd::start(etcd_options),
            lab,
        }
    }

    pub fn start(etcd_options: &[&str], controller_options: &[&str]) -> Self {
        let mut cluster = Self::prepare(etcd_options);
        (0..SEATS).for_each(|seat| cluster.start_controller(seat, controller_options));
        cluster.await_all_listed();
        cluster.join_nodes();
        cluster
    }

    /// A controller that has yet to be given `--etcd`.
    pub fn ttccd(&self, seat: usize) -> Command {
        let mut command = self.lab.command(&self.lab.programs.ttccd);
        let options = format!(
            "--config cluster.toml --no-agent --state-dir c{seat} --socket c{seat}.sock --listen {} --http 127.0.0.1:{}",
            address(seat),
            7801 + seat
        );
        command.args(options.split(' '));
        command
    }

    pub fn start_controller(&mut self, seat: usize, more: &[&str]) {
        let mut command = self.ttccd(seat);
        command.args(self.etcd.options_for_ttccd()).args(more);
        self.controllers[seat] = Some(self.lab.spawn(&mut command));
        until("the controller answers", || self.ask(seat, "controllers").code == Some(0));
    }

    /// They are given the addresses of all three seats.
    pub fn join_nodes(&mut self) {
        until("a controller leads", || self.ask(0, "token").code == Some(0));
        let token = self.ask(0, "token --json").json();
        let all = (0..SEATS).map(address).collect::<Vec<_>>().join(",");
        for (name, socket) in [("n1", "ttccd.sock"), ("n2", "n2.sock")] {
            let mut agent = self.lab.ttagent(name);
            agent.args(["--controller", &all, "--token", token["token"].as_str().unwrap()]);
            self.agents.push(self.lab.spawn(agent.arg("--socket").arg(self.lab.path(socket))));
        }
        until("both nodes are up", || self.lab.ask("nodes").out.matches(" UP ").count() == 2);
    }

    /// Runs `ttctl` on that controller's socket.
    pub fn ask(&self, seat: usize, words: &str) -> Ran {
        run(&mut self.ttctl(seat, words))
    }

    pub fn ttctl(&self, seat: usize, words: &str) -> Command {
        let mut command = self.lab.command(&self.lab.programs.ttctl);
        command.args(["--server", &format!("c{seat}.sock")]).args(words.split(' '));
        command
    }

    pub fn roster(&self, seat: usize) -> Value {
        self.ask(seat, "controllers --json").json()
    }

    /// Waits until the controller in seat `asked` knows of a leader that is not `deposed`, and returns its seat.
    pub fn await_leader(&self, asked: usize, deposed: Option<usize>) -> usize {
        let mut leader = None;
        until("a controller leads", || {
            // A deposed leader hangs up on every caller as it steps down, and then gives no answer.
            let answer = self.ask(asked, "controllers --json");
            let roster: Value = serde_json::from_str(&answer.out).unwrap_or_default();
            leader = (0..SEATS).find(|&seat| roster["leader"] == address(seat));
            leader.is_some() && leader != deposed && roster["etcd_fault"].is_null()
        });
        leader.unwrap()
    }

    /// Waits until every controller lists all three, caught up and under one leader.
    pub fn await_all_listed(&self) {
        until("all have caught up", || {
            let rosters = (0..SEATS).map(|seat| self.roster(seat)).collect::<Vec<_>>();
            rosters.iter().all(|roster| {
                let listed = roster["controllers"].as_array().unwrap();
                let is_led =
                    roster["leader"].is_string() && roster["leader"] == rosters[0]["leader"];
                is_led && listed.iter().filter(|it| it["lag_commits"] == 0).count() == SEATS
            })
        });
    }
}
