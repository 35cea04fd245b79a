//! The use of cores over a replay, in windows, and the Lyapunov paper's metrics that follow from it.

use super::{Finished, Outcome};
use crate::model::{Cores, Lease, Millis, NodeSpec, Time};
use crate::trace::Trace;

const WINDOWS: usize = 100;

/// Counts the use of the cluster's cores during one slice of a replay, in core-seconds.
#[derive(Debug, Clone, Copy, Default)]
pub struct Window {
    all: f64,
    busy: f64,
    /// On cores that were idle from its start to its end.
    unbroken: f64,
}

impl Window {
    pub fn utilization(&self) -> f64 {
        if self.all > 0.0 { self.busy / self.all } else { 0.0 }
    }

    pub fn fragmentation(&self) -> f64 {
        let idle = self.all - self.busy;
        if idle > 1e-9 * self.all { (1.0 - self.unbroken / idle).max(0.0) } else { 0.0 }
    }
}

/// Tracks how many of one node's cores are busy.
#[derive(Clone, Copy)]
struct NodeUsage {
    all: Cores,
    busy: Cores,
    since: Time,
    /// In this window, for more than an instant.
    peak: Cores,
}

/// Records the use of cores as a replay runs, in windows of equal length.
#[derive(Clone)]
pub struct Timeline {
    first: Time,
    width: Millis,
    now: Time,
    nodes: Vec<NodeUsage>,
    busy: Cores,
    /// Core-seconds in all, and up to the start of the open window.
    used: (f64, f64),
    pub windows: Vec<Window>,
}

impl Timeline {
    /// The windows divide the time that the trace would take if no job waited, so they are the
    /// same under every policy.
    pub fn new(trace: &Trace, nodes: &[NodeSpec]) -> Self {
        let (first, last) = trace.span();
        let node = |node: &NodeSpec| NodeUsage {
            all: node.cores,
            busy: Cores::ZERO,
            since: first,
            peak: Cores::ZERO,
        };
        Self {
            first,
            width: Millis(((last - first).0 as u64).div_ceil(WINDOWS as u64).max(1) as i64),
            now: first,
            nodes: nodes.iter().map(node).collect(),
            busy: Cores::ZERO,
            used: (0.0, 0.0),
            windows: Vec::with_capacity(WINDOWS),
        }
    }

    /// From `now` the leases are held, or else they are not.
    pub fn hold(&mut self, now: Time, leases: &[Lease], held: bool) {
        self.advance(now);
        for lease in leases {
            let change = |busy| if held { busy + lease.cores } else { busy - lease.cores };
            let node = &mut self.nodes[lease.node.index()];
            node.mark(now);
            (node.busy, self.busy) = (change(node.busy), change(self.busy));
        }
    }

    pub fn advance(&mut self, now: Time) {
        let edge =
            |line: &Self| line.first + Millis(line.width.0 * (line.windows.len() as i64 + 1));
        while self.windows.len() < WINDOWS && edge(self) <= now {
            let (edge, mut window) = (edge(self), Window::default());
            self.count_until(edge);
            for node in &mut self.nodes {
                node.mark(edge);
                window.all += node.all.as_f64() * self.width.seconds();
                window.unbroken +=
                    (node.all - std::mem::take(&mut node.peak)).as_f64() * self.width.seconds();
            }
            window.busy = self.used.0 - std::mem::replace(&mut self.used.1, self.used.0);
            self.windows.push(window);
        }
        self.count_until(now);
    }

    fn count_until(&mut self, time: Time) {
        self.used.0 +=
            self.busy.as_f64() * (time - std::mem::replace(&mut self.now, time)).seconds();
    }

    pub fn cpu_utilization(&self, makespan: f64) -> f64 {
        let all = self.nodes.iter().map(|node| node.all.as_f64()).sum::<f64>() * makespan;
        Window { all, busy: self.used.0, unbroken: 0.0 }.utilization()
    }

    pub fn fragmentation(&self) -> f64 {
        let sum = |part: fn(&Window) -> f64| self.windows.iter().map(part).sum();
        Window { all: sum(|w| w.all), busy: sum(|w| w.busy), unbroken: sum(|w| w.unbroken) }
            .fragmentation()
    }

    /// The burst is the tenth of the windows with arrivals that has the most.
    pub fn elasticity(&self, trace: &Trace, outcomes: &[Outcome]) -> f64 {
        // Arrivals, and the sum of their waits in seconds.
        let mut arrivals = [(0.0, 0.0); WINDOWS];
        for (job, outcome) in trace.jobs.iter().zip(outcomes) {
            if let Outcome::Ended(Finished { start: Some(start), .. }) = outcome {
                let window = &mut arrivals
                    [(((job.submit - self.first).0 / self.width.0) as usize).min(WINDOWS - 1)];
                *window = (window.0 + 1.0, window.1 + (*start - job.submit).seconds());
            }
        }
        let mut order: Vec<_> = (0..WINDOWS).filter(|&at| arrivals[at].0 > 0.0).collect();
        order.sort_by(|&a, &b| f64::total_cmp(&arrivals[b].0, &arrivals[a].0));
        let (burst, calm) = order.split_at(order.len().div_ceil(10));
        let mean_wait = |windows: &[usize]| {
            let sum = |part: fn((f64, f64)) -> f64| {
                windows.iter().map(|&at| part(arrivals[at])).sum::<f64>()
            };
            sum(|window| window.1) / sum(|window| window.0).max(1.0)
        };
        let used = |at: Option<usize>| {
            at.and_then(|at| self.windows.get(at)).map_or(0.0, Window::utilization)
        };
        let swing: f64 =
            burst.iter().map(|&at| (used(Some(at)) - used(at.checked_sub(1))).abs()).sum();
        let ratio = (mean_wait(burst) + 1.0) / (mean_wait(calm) + 1.0);
        3.0 / (mean_wait(burst) / 60.0 + swing + ratio)
    }
}

impl NodeUsage {
    fn mark(&mut self, now: Time) {
        if std::mem::replace(&mut self.since, now) < now {
            self.peak = self.peak.max(self.busy);
        }
    }
}
