//! Adding up what jobs used over a period.

use super::Dashboard;
use super::summaries::{Coverage, Summaries};
use crate::model::Time;
use crate::rpc::CallError;
use crate::stats::usage::{Charge, RunSums};

pub struct Usage {
    pub charges: Vec<ChargedRuns>,
    pub coverage: Coverage,
}

/// The runs of all the jobs that are charged alike.
pub struct ChargedRuns {
    pub charge: Charge,
    pub sums: RunSums,
    /// How long they ran in each part of the period.
    pub hours: Vec<f64>,
}

impl Dashboard {
    /// The period runs from the first of the `edges` to the last, and the rest divide it into parts.
    pub async fn usage(&self, edges: Vec<Time>, now: Time) -> Result<Usage, CallError> {
        let settings = self.controller().settings.borrow().clone();
        let add_up = move |summaries: &Summaries| {
            let period = edges[0]..edges[edges.len() - 1];
            let mut by_profile = Vec::<Option<ChargedRuns>>::new();
            by_profile.resize_with(summaries.profiles().len(), || None);
            for job in summaries.iter() {
                let Some(run) = job.run(now) else { continue };
                let Some(sums) = run.within(&period) else { continue };
                let profile = job.profile as usize;
                let runs = by_profile[profile].get_or_insert_with(|| ChargedRuns {
                    charge: summaries.profiles()[profile].charge(&settings),
                    sums: RunSums::default(),
                    hours: vec![0.0; edges.len() - 1],
                });
                runs.sums += sums;
                let first =
                    edges.partition_point(|&edge| edge <= run.first_start).saturating_sub(1);
                for part in (first..runs.hours.len()).take_while(|&part| edges[part] < run.end) {
                    runs.hours[part] += run.time_within(&(edges[part]..edges[part + 1])).as_hours();
                }
            }
            let charges = by_profile.into_iter().flatten().collect();
            Usage { charges, coverage: summaries.coverage() }
        };
        self.with_summaries(add_up).await
    }

    /// Returns once all of history has been read.
    pub async fn history_read(&self) -> Result<(), CallError> {
        while self.with_summaries(Summaries::coverage).await?.unread > 0 {}
        Ok(())
    }
}
