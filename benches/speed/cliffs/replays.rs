//! The cost of scheduling itself, on the virtual clock.

use std::fmt::Write;
use std::fs;
use std::process::Command;

use super::{DEEPER_QUEUE, LINEAR, SPECIAL_KIND};
use crate::cost::{Cost, compare, cost_of, steady, tenfold};
use crate::daemon::{program, scratch};
use crate::measure::scatter;

const TYPES: [&str; 3] = ["h100", "a100", "t4"];
const RANKINGS: [&str; 4] = ["h100>a100>t4", "a100>h100>t4", "h100>a100", "t4>a100>h100"];
const SPEEDS: [&str; 4] = [
    "h100:1|a100:0.9|t4:0.3",
    "h100:1|a100:0.6|t4:0.15",
    "h100:1|a100:0.75|t4:0.35",
    "h100:1|a100:0.5|t4:0.1",
];
/// With jobs of 3.75 GPUs and 31 minutes on average, this offers 96 GPUs 1.3 times the work that they can do.
const OVERLOADING_GAP_SECONDS: u64 = 56;

/// One job of a made-up trace. Its fields are the same whatever kind of job it is made into.
struct TraceJob {
    number: u64,
    runtime: u64,
    gpus: u64,
    /// For choosing among a few of anything.
    draw: usize,
}

impl TraceJob {
    fn new(number: u64) -> Self {
        Self {
            number,
            runtime: 60 + scatter(4 * number) % 3600,
            gpus: 1 << (scatter(4 * number + 1) % 4),
            draw: scatter(4 * number + 2) as usize,
        }
    }
}

#[derive(Clone, Copy)]
struct Workload {
    nodes: u64,
    users: u64,
    /// Between two submissions.
    gap_seconds: u64,
    /// Those of `cells`.
    columns: &'static str,
    cells: fn(&TraceJob) -> String,
}

const RANKED: Workload = Workload {
    nodes: 12,
    users: 10,
    gap_seconds: OVERLOADING_GAP_SECONDS,
    columns: "prefer",
    cells: |job| RANKINGS[job.draw % 4].into(),
};
const MOVABLE: Workload = Workload {
    columns: "prefer,movable",
    cells: |job| format!("{},true", RANKINGS[job.draw % 4]),
    ..RANKED
};
const OWN_MEMORY: Workload = Workload {
    columns: "prefer,memory",
    cells: |job| format!("{},{}M", RANKINGS[job.draw % 4], 1000 + job.number),
    ..RANKED
};
const AT_ONCE: Workload = Workload { nodes: 200, users: 50, gap_seconds: 0, ..RANKED };
const WITH_SPEEDS: Workload = Workload {
    columns: "speed,preemptible",
    cells: |job| format!("{},true", SPEEDS[job.draw % 4]),
    ..RANKED
};
const FIXED_WITH_SPEEDS: Workload =
    Workload { columns: "speed", cells: |job| SPEEDS[job.draw % 4].into(), ..RANKED };
const IN_ACCOUNTS: Workload = Workload {
    users: 200,
    columns: "prefer,account",
    cells: |job| format!("{},account{}", RANKINGS[job.draw % 4], job.draw / 4 % 40),
    ..RANKED
};

impl Workload {
    fn cluster(&self) -> String {
        let of_type = |(index, kind): (u64, &str)| {
            let count = (self.nodes + index) / 3;
            format!(
                "[[node]]\nname = '{kind}-[1-{count}]'\ncores = 64\nmemory = '512G'\ngpus = {{ {kind} = 8 }}\n"
            )
        };
        (0..).zip(TYPES).map(of_type).collect()
    }

    fn trace(&self, jobs: u64) -> String {
        let mut trace = format!("submit,runtime,time_limit,cores,gpus,user,{}\n", self.columns);
        for job in (0..jobs).map(TraceJob::new) {
            let TraceJob { number, runtime, gpus, .. } = job;
            let submit = number * self.gap_seconds;
            let limit = (2 * runtime).next_multiple_of(600);
            let user = scatter(4 * number + 3) % self.users;
            let cells = (self.cells)(&job);
            writeln!(trace, "{submit},{runtime},{limit},{},{gpus},user{user},{cells}", 4 * gpus)
                .unwrap();
        }
        trace
    }

    fn replay(&self, jobs: u64) -> Cost {
        let dir = scratch();
        fs::write(dir.path().join("cluster.toml"), self.cluster()).unwrap();
        fs::write(dir.path().join("trace.csv"), self.trace(jobs)).unwrap();
        let words = "--virtual-clock --config cluster.toml --trace trace.csv".split(' ');
        cost_of(Command::new(program("ttccd")).args(words).current_dir(&dir))
    }
}

pub fn measure() {
    let plain = tenfold("Jobs that overload 12 nodes", 10_000, LINEAR, |jobs| RANKED.replay(jobs));
    for (kind, workload) in [("movable", MOVABLE), ("preemptible with speeds", WITH_SPEEDS)] {
        let cost = tenfold(&format!("Those, {kind}"), 10_000, LINEAR, |jobs| workload.replay(jobs));
        compare("  Against the plain ones", plain, cost, SPECIAL_KIND);
    }
    tenfold("Those, with speeds but not preemptible", 10_000, LINEAR, |jobs| {
        FIXED_WITH_SPEEDS.replay(jobs)
    });
    tenfold("Those, each with a memory of its own", 30_000, DEEPER_QUEUE, |jobs| {
        OWN_MEMORY.replay(jobs)
    });
    tenfold("Those, from 200 users in 40 accounts", 100_000, LINEAR, |jobs| {
        IN_ACCOUNTS.replay(jobs)
    });
    tenfold("Jobs at once from 50 users on 200 nodes", 200_000, DEEPER_QUEUE, |jobs| {
        AT_ONCE.replay(jobs)
    });

    let wide =
        |workload| Workload { nodes: 120, gap_seconds: OVERLOADING_GAP_SECONDS / 10, ..workload };
    let plain = steady(|| wide(RANKED).replay(10_000));
    println!("On 120 nodes, against plain jobs:");
    for (kind, workload) in [("  Movable", MOVABLE), ("  Preemptible with speeds", WITH_SPEEDS)] {
        compare(kind, plain, steady(|| wide(workload).replay(10_000)), SPECIAL_KIND);
    }
}
