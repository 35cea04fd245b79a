//! The studies of Safayenikoo, Xu, Khan and Quinn, "Bede: Exploiting CXL-Memory for Cluster Job
//! Scheduling", on any trace. `docs/pooled-memory.md` gives the method.

mod causes;
mod claims;
mod figures;
mod results;
mod runs;
mod text;
mod usage;

use super::Findings;
use crate::model::Invalid;
use crate::replay::{Pods, Scenario};
use crate::report::csv_of;
use crate::sched::PolicyKind;
pub use results::Results;
use runs::{Detail, Runs, Setup};

const PERCENTILES: [f64; 4] = [50.0, 75.0, 85.0, 95.0];
const UNIFORM_SLOWDOWNS: [f64; 5] = [1.0, 1.1, 1.25, 1.5, 2.0];
const SCALES: [f64; 3] = [0.5, 1.0, 2.0];
const POD_SIZES: [usize; 6] = [1, 2, 4, 8, 16, 32];
const LOCAL_SHARES: [f64; 5] = [0.7, 0.8, 0.85, 0.9, 0.95];
const JOB_SIZES: [u32; 3] = [1, 4, 8];

pub struct Study {
    /// With machines by Bede's rule at `percentile`, and no pools.
    pub scenario: Scenario,
    pub percentile: f64,
    /// What each sweep varies one thing from.
    pub pods: Pods,
    /// What the sweeps and the recommendation are for.
    pub policy: PolicyKind,
}

impl Study {
    pub fn sample(&self) -> super::Sample {
        let pooled = self.scenario.in_pods(self.pods);
        let mut policies = ["epvm-far", "tetris-far"].map(PolicyKind::named).to_vec();
        policies.extend(Some(self.policy).filter(|policy| !policies.contains(policy)));
        let what = format!(
            "the trace on pods of {}, {}% local",
            self.pods.size,
            (100.0 * self.pods.local_share) as f32
        );
        super::Sample {
            study: "The Bede experiment",
            what,
            rivals: policies.into_iter().map(|policy| (pooled.clone(), policy)).collect(),
        }
    }

    fn main(&self) -> Setup {
        let Self { policy, percentile, pods, .. } = *self;
        Setup { policy, percentile, pods: Some(pods), scale: 1.0, uniform: None, job_size: 1 }
    }

    fn unpooled(&self, policy: &'static str) -> Setup {
        Setup { policy: PolicyKind::named(policy), pods: None, ..self.main() }
    }

    fn with_pods(&self, size: usize, local_share: f64) -> Setup {
        Setup { pods: Some(Pods { size, local_share }), ..self.main() }
    }

    fn causes(&self) -> impl Iterator<Item = Setup> {
        let at =
            |percentile| ["fcfs", "sjf"].map(|name| Setup { percentile, ..self.unpooled(name) });
        PERCENTILES.into_iter().flat_map(at)
    }

    fn one_pool(&self) -> impl Iterator<Item = Setup> {
        let pods = Some(Pods { size: self.scenario.nodes.len(), local_share: 0.0 });
        let at = move |slowdown| Setup { pods, uniform: Some(slowdown), ..self.unpooled("fcfs") };
        UNIFORM_SLOWDOWNS.into_iter().map(at)
    }

    /// No size is tried beyond the first that holds every machine.
    fn pod_sizes(&self) -> impl Iterator<Item = Setup> {
        let sizes = POD_SIZES.into_iter().filter(|size| size / 2 < self.scenario.nodes.len());
        let at = move |scale| {
            sizes
                .clone()
                .map(move |size| Setup { scale, ..self.with_pods(size, self.pods.local_share) })
        };
        SCALES.into_iter().flat_map(at)
    }

    fn local_shares(&self) -> impl Iterator<Item = Setup> {
        let shares = LOCAL_SHARES.into_iter().map(|share| self.with_pods(self.pods.size, share));
        shares.chain([Setup { pods: None, ..self.main() }])
    }

    fn schedulers(&self) -> impl Iterator<Item = Setup> {
        let pooled = |name| Setup { policy: PolicyKind::named(name), ..self.main() };
        let unpooled = ["fcfs", "sjf", "epvm", "tetris", "ttcc"].map(|name| self.unpooled(name));
        ["ttcc", "epvm-far", "tetris-far"].map(pooled).into_iter().chain(unpooled)
    }

    /// Each is compared with itself without pools.
    fn payoffs(&self) -> impl Iterator<Item = Setup> {
        let at = move |job_size| {
            PERCENTILES.map(|percentile| Setup { job_size, percentile, ..self.main() })
        };
        JOB_SIZES.into_iter().flat_map(at)
    }

    /// The slowest come first, so that no core is left idle at the end.
    fn plan(&self) -> Vec<(Setup, Detail)> {
        let pairs = self.payoffs().flat_map(|setup| [setup, Setup { pods: None, ..setup }]);
        let sweeps = pairs.chain(self.pod_sizes()).chain(self.local_shares());
        let detailed = self.schedulers().chain(self.causes()).chain(self.one_pool());
        let sweeps = sweeps.map(|setup| (setup, Detail::Summary));
        let main =
            [(self.main(), Detail::Files), (Setup { pods: None, ..self.main() }, Detail::Jobs)];
        runs::distinct(sweeps.chain(detailed.map(|setup| (setup, Detail::Jobs))).chain(main))
    }

    /// How many jobs [`Self::run`] replays, at most.
    pub fn steps(&self) -> u64 {
        let jobs = self.scenario.trace.jobs.len() as u64;
        jobs + self
            .plan()
            .iter()
            .map(|(setup, _)| jobs.div_ceil(setup.job_size.into()))
            .sum::<u64>()
    }

    pub fn run(&self, progress: &(dyn Fn(u64) + Sync)) -> Result<Results, Invalid> {
        let mut runs = Runs::new(&self.scenario, progress);
        runs.make(&self.plan())?;
        Results::of(self, &mut runs)
    }
}

impl Findings for Results {
    fn files(&self) -> Result<Vec<(&'static str, String)>, Invalid> {
        let [placement, usage] = self.files.clone();
        let mut files = vec![
            ("1-causes.csv", csv_of(&self.causes)?),
            ("2-speed-up.csv", csv_of(&self.speed_ups)?),
            ("3-pod-size.csv", csv_of(&self.pod_sizes)?),
            ("4-local-share.csv", csv_of(&self.local_shares)?),
            ("5-schedulers.csv", csv_of(&self.summary)?),
            ("6-payoff.csv", csv_of(&self.payoffs)?),
            ("7-job-sizes.csv", csv_of(&self.job_sizes)?),
            ("claims.csv", csv_of(&self.claims)?),
            ("placement.csv", placement),
            ("usage.csv", usage),
        ];
        files.extend(figures::draw(self)?);
        Ok(files)
    }
}
