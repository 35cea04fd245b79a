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
    /// The time on cores that were idle for the whole window.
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
    /// When `peak` was last brought up to date.
    since: Time,
    /// The most cores that were busy for more than an instant in the open window.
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
    /// The core-seconds used so far.
    used: f64,
    /// The core-seconds used before the open window started.
    used_before_window: f64,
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
            used: 0.0,
            used_before_window: 0.0,
            windows: Vec::with_capacity(WINDOWS),
        }
    }

    /// Records that the leases are taken at `now` if `held`, and otherwise that they are released.
    pub fn hold(&mut self, now: Time, leases: &[Lease], held: bool) {
        self.advance(now);
        for lease in leases {
            let change = |busy| if held { busy + lease.cores } else { busy - lease.cores };
            let node = &mut self.nodes[lease.node.index()];
            node.mark(now);
            node.busy = change(node.busy);
            self.busy = change(self.busy);
        }
    }

    /// Moves time on to `now`, and closes each window that has ended by then.
    pub fn advance(&mut self, now: Time) {
        let edge =
            |line: &Self| line.first + Millis(line.width.0 * (line.windows.len() as i64 + 1));
        while self.windows.len() < WINDOWS && edge(self) <= now {
            let edge = edge(self);
            let mut window = Window::default();
            self.count_until(edge);
            for node in &mut self.nodes {
                node.mark(edge);
                window.all += node.all.as_f64() * self.width.seconds();
                window.unbroken += (node.all - node.peak).as_f64() * self.width.seconds();
                node.peak = Cores::ZERO;
            }
            window.busy = self.used - self.used_before_window;
            self.used_before_window = self.used;
            self.windows.push(window);
        }
        self.count_until(now);
    }

    fn count_until(&mut self, time: Time) {
        self.used += self.busy.as_f64() * (time - self.now).seconds();
        self.now = time;
    }

    pub fn cpu_utilization(&self, makespan: f64) -> f64 {
        let all = self.nodes.iter().map(|node| node.all.as_f64()).sum::<f64>() * makespan;
        Window { all, busy: self.used, unbroken: 0.0 }.utilization()
    }

    pub fn fragmentation(&self) -> f64 {
        let sum = |part: fn(&Window) -> f64| self.windows.iter().map(part).sum();
        Window { all: sum(|w| w.all), busy: sum(|w| w.busy), unbroken: sum(|w| w.unbroken) }
            .fragmentation()
    }

    /// Measures how little a burst disturbs waits and utilization. Of the windows in which jobs
    /// arrive, the busiest tenth count as the burst.
    pub fn elasticity(&self, trace: &Trace, outcomes: &[Outcome]) -> f64 {
        let mut arrivals = [Arrivals::default(); WINDOWS];
        for (job, outcome) in trace.jobs.iter().zip(outcomes) {
            if let Outcome::Ended(Finished { start: Some(start), .. }) = outcome {
                let at = ((job.submit - self.first).0 / self.width.0) as usize;
                let window = &mut arrivals[at.min(WINDOWS - 1)];
                window.count += 1.0;
                window.total_wait += (*start - job.submit).seconds();
            }
        }
        let mut order: Vec<_> = (0..WINDOWS).filter(|&at| arrivals[at].count > 0.0).collect();
        order.sort_by(|&a, &b| f64::total_cmp(&arrivals[b].count, &arrivals[a].count));
        let (burst, calm) = order.split_at(order.len().div_ceil(10));
        let mean_wait = |windows: &[usize]| {
            let sum = |part: fn(Arrivals) -> f64| {
                windows.iter().map(|&at| part(arrivals[at])).sum::<f64>()
            };
            sum(|window| window.total_wait) / sum(|window| window.count).max(1.0)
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

/// Counts the jobs that were submitted in one window, and their waits in seconds.
#[derive(Clone, Copy, Default)]
struct Arrivals {
    count: f64,
    total_wait: f64,
}

impl NodeUsage {
    /// Counts the busy cores toward the peak, if any time has passed since the last call.
    fn mark(&mut self, now: Time) {
        if self.since < now {
            self.peak = self.peak.max(self.busy);
        }
        self.since = now;
    }
}
