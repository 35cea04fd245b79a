//! How full the cluster and the queue were over a replay.

use crate::engine::{Engine, query};
use crate::model::{Millis, Time};
use crate::replay::Probe;

/// When there would be more bins than this, each two become one.
const MAX_BINS: i64 = 400;

/// Time-weighted sums, in bins of equal width from the first event on.
#[derive(Default)]
pub struct History {
    first: Option<Time>,
    width: i64,
    /// Milliseconds, and their products with the share of GPUs in use, that of cores, and the jobs waiting.
    bins: Vec<[f64; 4]>,
}

impl Probe for History {
    fn hold(&mut self, engine: &Engine, until: Time) {
        let first = *self.first.get_or_insert(engine.now());
        let (mut from, until) = ((engine.now() - first).0, (until - first).0);
        while until / self.width.max(1) >= MAX_BINS || self.width == 0 {
            self.width = (2 * self.width).max(1);
            self.bins = self
                .bins
                .chunks(2)
                .map(|pair| [0, 1, 2, 3].map(|at| pair.iter().map(|bin| bin[at]).sum()))
                .collect();
        }
        let size = engine.cluster().size();
        let used = engine.planned().tenants().held_by_all();
        let waiting = query::job_counts(engine).waiting;
        let share = |used: u64, size: u64| used as f64 / size.max(1) as f64;
        let levels = [
            1.0,
            share(used.gpus.0, size.gpus.0),
            share(used.cores.0, size.cores.0),
            waiting as f64,
        ];
        while from < until {
            let (bin, to) =
                ((from / self.width) as usize, until.min((from / self.width + 1) * self.width));
            self.bins.resize(self.bins.len().max(bin + 1), [0.0; 4]);
            self.bins[bin]
                .iter_mut()
                .zip(levels)
                .for_each(|(sum, level)| *sum += level * (to - from) as f64);
            from = to;
        }
    }
}

impl History {
    fn means(&self, column: usize) -> impl Iterator<Item = (Millis, f64)> {
        (0..).zip(&self.bins).map(move |(at, bin)| (Millis(at * self.width), bin[column] / bin[0]))
    }

    /// As shares, of GPUs or else of cores, by time from the start.
    pub fn utilization(&self, of_gpus: bool) -> impl Iterator<Item = (Millis, f64)> {
        self.means(if of_gpus { 1 } else { 2 })
    }

    pub fn queue_length(&self) -> impl Iterator<Item = (Millis, f64)> {
        self.means(3)
    }
}
