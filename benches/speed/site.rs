//! A controller with simulated agents and one user, for benchmarks that are written as plain steps.

use std::ops::Range;

use tokio::runtime::Runtime;

use crate::agents::{Event, attach};
use crate::clients::{Client, job, submit_each, users};
use crate::cost::{Cost, cost_to};
use crate::daemon::Daemon;
use crate::measure::run;
use crate::proto::SubmitRequest;

/// The controller takes its nodes as they come, and has one that never does, so that jobs can be submitted before.
pub const OPEN_CLUSTER: &str =
    "[[node]]\nname = 'n[0-199]'\n[[node]]\nname = 'away'\ncores = 32\nmemory = '256G'\n";

pub struct Site {
    pub daemon: Daemon,
    pub runtime: Runtime,
    pub clients: Vec<Client>,
}

/// A job of one core and no GPU.
pub fn small_job(number: u64) -> SubmitRequest {
    job(number, 1)
}

impl Site {
    pub fn start() -> Self {
        Self::with(OPEN_CLUSTER, 1)
    }

    pub fn with(cluster: &str, user_count: u64) -> Self {
        Self::with_options(cluster, user_count, &["--verbose"])
    }

    pub fn with_options(cluster: &str, user_count: u64, options: &[&str]) -> Self {
        let daemon = Daemon::start(cluster, &[&["--no-agent"], options].concat());
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let clients = runtime.block_on(users(&daemon.socket(), user_count));
        run(&mut daemon.ttctl("slurm install bin"));
        Self { daemon, runtime, clients }
    }

    /// Submits many at a time, so their ids need not follow their numbers.
    pub fn submit(
        &self,
        numbers: Range<u64>,
        make: impl Fn(u64) -> SubmitRequest + Clone + Send + 'static,
    ) {
        self.runtime.block_on(submit_each(&self.clients, numbers, make));
    }

    /// Returns the job's id.
    pub fn submit_one(&self, job: SubmitRequest) -> String {
        self.runtime.block_on(self.clients[0].clone().submit(job)).unwrap().into_inner().id
    }

    /// Attaches nodes of 32 cores, on which every job ends as soon as it starts.
    pub fn attach_quick_nodes(&self, nodes: usize) {
        let end_at_once = |event| {
            if let Event::Launched(job) = event {
                job.end();
            }
        };
        self.runtime.block_on(attach(&self.daemon.socket(), nodes, 100, end_at_once));
    }

    /// The same nodes, on which no job ends.
    pub fn attach_slow_nodes(&self, nodes: usize) {
        self.runtime.block_on(attach(&self.daemon.socket(), nodes, 100, drop));
    }

    /// After a restart of the controller.
    pub fn reconnect(&mut self) {
        self.clients =
            self.runtime.block_on(users(&self.daemon.socket(), self.clients.len() as u64));
    }

    pub fn wait_for(&self, id: &str) {
        run(&mut self.daemon.ttctl(&format!("wait {id}")));
    }

    /// What it costs the controller to be given jobs by `submit`, and to run them on one node until the
    /// one whose id that returns has ended.
    pub fn cost_to_run(submit: impl FnOnce(&Self) -> String) -> Cost {
        let site = Self::start();
        cost_to(site.daemon.pid(), || {
            let last = submit(&site);
            site.attach_quick_nodes(1);
            site.wait_for(&last);
        })
    }
}
