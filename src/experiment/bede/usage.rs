//! Bede's two output files: where each job ran, and what was in use over time.

use std::fmt::Write;

use super::causes::Placed;
use crate::engine::Engine;
use crate::model::{Invalid, Millis, Name, Time, invalid};
use crate::replay::Probe;
use crate::report::inert;
use crate::stats::{mean, quantile};
use crate::trace::Trace;

/// Rows are five minutes apart, unless that would make more than about this many.
const MAX_SAMPLES: i64 = 10_000;

pub struct Usage {
    next: Time,
    every: Millis,
    pub csv: String,
}

impl Usage {
    pub fn of(trace: &Trace) -> Self {
        let (first, last) = trace.span();
        let resources = ["cpu", "memory", "pool"].into_iter();
        let columns =
            resources.flat_map(|what| ["max", "median", "mean"].map(|of| format!(",{of}_{what}")));
        let every = Millis::minutes(5).max(Millis((last - first).0 / MAX_SAMPLES));
        Self { next: first, every, csv: format!("time{}\n", columns.collect::<String>()) }
    }
}

impl Probe for Usage {
    /// Cores and GiB by machine, and GiB by pool.
    fn hold(&mut self, engine: &Engine, until: Time) {
        if self.next >= until {
            return;
        }
        let (cluster, books) = (engine.cluster(), engine.free_resources());
        let nodes = cluster.members().map(|node| (&cluster.node(node).spec, books.node(node)));
        let used: [Vec<f64>; 3] = [
            nodes.clone().map(|(all, free)| (all.cores - free.cores).as_f64()).collect(),
            nodes.map(|(all, free)| (all.memory - free.memory).gib()).collect(),
            books.pools_in_use().iter().map(|used| used.gib()).collect(),
        ];
        let cells = used.map(|mut used| {
            let (most, median) = (quantile(&mut used, 1.0), quantile(&mut used, 0.5));
            format!(",{most:.2},{median:.2},{:.2}", mean(&used, |&each| each) + 0.0)
        });
        _ = writeln!(self.csv, "{}{}", self.next.seconds(), cells.concat());
        // While nothing changes, one row stands for all.
        let steps = ((until - self.next).0 - 1) / self.every.0 + 1;
        self.next = self.next + Millis(self.every.0.saturating_mul(steps));
    }
}

pub fn placement(mut jobs: Vec<Placed>, nodes: &[Name]) -> Result<String, Invalid> {
    jobs.sort_unstable_by_key(|job| job.id);
    let write = || -> Result<String, Box<dyn std::error::Error>> {
        let header = "job_id,location,local_percent,arrival,start,finish,\
                      memory_wait,fragmentation_wait,cores_wait,other_wait";
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(header.split(','))?;
        for Placed { name, node, local_share, times, waits, .. } in &jobs {
            let waits =
                [waits.memory, waits.fragmentation, waits.cores, waits.other].map(Millis::seconds);
            let percent = (1000.0 * local_share).round() / 10.0;
            let numbers = [percent].into_iter().chain(times.map(Time::seconds)).chain(waits);
            let words = [inert(name), inert(&nodes[node.index()])].map(String::from);
            writer
                .write_record(words.into_iter().chain(numbers.map(|number| number.to_string())))?;
        }
        Ok(String::from_utf8(writer.into_inner()?)?)
    };
    write().map_err(|why| invalid!("cannot write CSV: {why}"))
}
