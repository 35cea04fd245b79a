//! Fitting a trace to the cluster that it is replayed on.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{DefaultedAmounts, Trace, TraceJob, count};
use crate::model::{Label, Name, Request, Settings};

/// Beyond this many, unknown classes are counted together.
const MAX_NAMED: usize = 16;

impl Trace {
    /// Drops the classes and partitions of another cluster that this one lacks. `has_nodes` says
    /// that the cluster is declared, in which case its own defaults replace the amounts that jobs
    /// got by default.
    pub fn adapt_to_cluster(&mut self, settings: &Settings, has_nodes: bool) {
        let default = &settings.class(Settings::DEFAULT_CLASS).name;
        // Slurm's default QoS stands for ours, as it does for `sbatch`.
        let is_dropped = |name: &mut Label| {
            (self.foreign_classes || &**name == "normal") && settings.find_class(name).is_none()
        };
        for job in &mut self.jobs {
            if let Some(name) = job.qos.take_if(is_dropped) {
                let named =
                    format!("{default} for the QoS {name}, which the cluster file does not have");
                let listed = self.assumed.len() < MAX_NAMED || self.assumed.contains_key(&named);
                let assumption =
                    if listed { named } else { format!("{default} for other QoS names") };
                count(&mut self.assumed, &assumption);
            }
        }
        let is_unknown = |name: &Name| settings.partition(name).is_none();
        let lenient = self.foreign_classes || settings.partitions.is_empty();
        let strays = |job: &TraceJob| {
            (lenient && job.request.partitions.iter().any(is_unknown)).then_some(())
        };
        let stray = self.jobs.iter().filter_map(strays).count() as u64;
        if stray > 0 {
            self.assumed.insert(
                "the default partition, since the cluster file does not have its own".into(),
                stray,
            );
            self.rewrite(strays, |request, ()| request.partitions.clear());
        }
        let left = |job: &TraceJob| {
            Some(job.defaults).filter(|&left| has_nodes && left != DefaultedAmounts::default())
        };
        self.rewrite(left, |request, left| {
            if left.cores {
                request.cores = None;
            }
            if left.memory {
                request.memory = None;
            }
        });
    }

    /// The same work, with each job arriving just when it really started, or else when it could have.
    pub fn as_it_ran(&self) -> Self {
        let as_it_ran = |job: &TraceJob| {
            let start = job.started.or(job.eligible).unwrap_or(job.submit).max(job.submit);
            TraceJob {
                submit: start,
                runtime: job.runtime,
                request: job.request.clone(),
                ..TraceJob::default()
            }
        };
        let jobs = self.jobs.iter().map(as_it_ran).collect();
        let mut trace = Self { jobs, processors: self.processors, ..Self::default() };
        trace.adapt_to_cluster(&Settings::default(), false);
        trace
    }

    /// Changes the request of each job that is `chosen`, once for all that share it.
    pub fn rewrite<How: Ord + Copy>(
        &mut self,
        chosen: impl Fn(&TraceJob) -> Option<How>,
        change: impl Fn(&mut Request, How),
    ) {
        // Requests are keyed by address. Each old one is kept alive, so that no new one reuses it.
        let mut changed = BTreeMap::new();
        for job in &mut self.jobs {
            let Some(how) = chosen(job) else { continue };
            let (_, new) = changed.entry((Arc::as_ptr(&job.request), how)).or_insert_with(|| {
                let mut request = Request::clone(&job.request);
                change(&mut request, how);
                (job.request.clone(), Arc::new(request))
            });
            job.request = new.clone();
        }
    }
}
