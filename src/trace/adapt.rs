//! Fitting a trace to the cluster that it is replayed on.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{DefaultedAmounts, Trace, TraceJob, count};
use crate::model::{Name, Request, Settings};

/// Beyond this many, unknown classes are counted together.
const MAX_NAMED: usize = 16;

impl Trace {
    /// `has_nodes` is whether the cluster is declared, and so has defaults of its own.
    pub fn adapt_to_cluster(&mut self, settings: &Settings, has_nodes: bool) {
        let default = &settings.class(Settings::DEFAULT_CLASS).name;
        for job in self.jobs.iter_mut().filter(|_| self.foreign_classes) {
            if let Some(name) = job.qos.take_if(|name| settings.find_class(name).is_none()) {
                let named =
                    format!("{default} for the QoS {name}, which the cluster file does not have");
                let listed = self.assumed.len() < MAX_NAMED || self.assumed.contains_key(&named);
                count(
                    &mut self.assumed,
                    &if listed { named } else { format!("{default} for other QoS names") },
                );
            }
        }
        let is_unknown = |name: &Name| settings.partition(name).is_none();
        let lenient = self.foreign_classes || settings.partitions.is_empty();
        let strays = |job: &TraceJob| {
            (lenient && job.request.partitions.iter().any(is_unknown)).then_some(())
        };
        if let stray @ 1.. = self.jobs.iter().filter_map(strays).count() as u64 {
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
            request.cores.take_if(|_| left.cores);
            request.memory.take_if(|_| left.memory);
        });
    }

    /// Changes the request of each job that is `chosen`, once for all that share it.
    pub fn rewrite<How: Ord + Copy>(
        &mut self,
        chosen: impl Fn(&TraceJob) -> Option<How>,
        change: impl Fn(&mut Request, How),
    ) {
        // The old one is kept, so that no new one can take its address.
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
