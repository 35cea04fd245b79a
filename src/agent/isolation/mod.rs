//! Holding jobs to their leases: what this machine allows, and which CPUs and devices each gets.

pub mod cgroup;
mod cpus;
mod devices;
mod plan;
pub mod subtree;
mod visibility;

use crate::model::{Invalid, invalid};
use subtree::CgroupSubtree;

/// How far leases go beyond bookkeeping.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum IsolationMode {
    /// Enforce what can be enforced, and say what
    #[default]
    Auto,
    /// Refuse to start unless every lease can be enforced
    Enforce,
    /// Only keep the books
    Simulate,
}

const EVERYTHING: [&str; 5] = ["cores", "cpu-quota", "memory", "processes", "devices"];

/// What to do about a [`Shortfall`].
pub const REMEDY: &str =
    "run as root in a cgroup of its own, as under `systemd-run -p Delegate=yes`";

/// What cannot be enforced, and why.
pub struct Shortfall {
    pub missing: String,
    pub why: String,
}

/// The means that this machine has of holding jobs to their leases. The default has none.
#[derive(Default)]
pub struct Isolation {
    subtree: Option<CgroupSubtree>,
    why_no_subtree: Option<String>,
    filters_devices: bool,
    /// The CPUs that this process may use.
    cpus: Vec<cpus::Cpu>,
}

impl Isolation {
    /// Call it once, before any job starts: it may move this process within its cgroup.
    pub fn probe(mode: IsolationMode) -> Result<Self, Invalid> {
        if mode == IsolationMode::Simulate {
            return Ok(Self::default());
        }
        let isolation = Self::within(CgroupSubtree::claim());
        let enforces = isolation.enforces().join(", ");
        match isolation.shortfall() {
            None => tracing::info!("leases are enforced: {enforces}"),
            Some(Shortfall { missing, why }) if mode == IsolationMode::Enforce => {
                return Err(invalid!(
                    "cannot enforce {missing}: {why}; {REMEDY}, or use --leases auto"
                ));
            }
            Some(Shortfall { why, .. }) => {
                tracing::warn!(
                    "leases are held only by {enforces}, since {why}; for more, {REMEDY}"
                );
            }
        }
        Ok(isolation)
    }

    /// The error is why there is no subtree.
    pub fn within(subtree: Result<CgroupSubtree, String>) -> Self {
        Self {
            filters_devices: subtree.is_ok() && devices::can_filter(),
            why_no_subtree: subtree.as_ref().err().cloned(),
            subtree: subtree.ok(),
            cpus: cpus::allowed(),
        }
    }

    /// Absent if everything is enforced.
    pub fn shortfall(&self) -> Option<Shortfall> {
        let enforces = self.enforces();
        let missing: Vec<_> =
            EVERYTHING.into_iter().filter(|what| !enforces.contains(what)).collect();
        let why =
            self.why_no_subtree.as_deref().unwrap_or("that needs root and every cgroup controller");
        (!missing.is_empty()).then(|| Shortfall { missing: missing.join(", "), why: why.into() })
    }

    /// The names of what is enforced, as `ttctl nodes` shows them.
    pub fn enforces(&self) -> Vec<&'static str> {
        if self.cpus.is_empty() {
            return Vec::new();
        }
        let has = |controller| self.subtree.as_ref().is_some_and(|subtree| subtree.has(controller));
        let all = [
            Some(if has("cpuset") { "cores" } else { "affinity" }),
            has("cpu").then_some("cpu-quota"),
            Some(if has("memory") { "memory" } else { "memory-polling" }),
            has("pids").then_some("processes"),
            self.filters_devices.then_some("devices"),
        ];
        all.into_iter().flatten().collect()
    }
}
