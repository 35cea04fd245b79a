//! Holding jobs to their leases: what this machine allows, and which CPUs and devices each gets.

pub mod cgroup;
mod cpus;
mod devices;
mod plan;
mod visibility;

use crate::model::{Invalid, invalid};
use cgroup::CgroupSubtree;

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

/// The means that this machine has of holding jobs to their leases. The default has none.
#[derive(Default)]
pub struct Isolation {
    subtree: Option<CgroupSubtree>,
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
        let (subtree, why_not) = match CgroupSubtree::claim() {
            Ok(subtree) => (Some(subtree), None),
            Err(why) => (None, Some(why)),
        };
        let filters_devices = subtree.is_some() && devices::can_filter();
        let isolation = Self { subtree, filters_devices, cpus: cpus::allowed() };

        let enforces = isolation.enforces();
        let missing: Vec<_> =
            EVERYTHING.into_iter().filter(|what| !enforces.contains(what)).collect();
        let enforces = enforces.join(", ");
        let missing = missing.join(", ");
        let why = why_not.unwrap_or("that needs root and every cgroup controller".into());
        let remedy = "run as root in a cgroup of its own, as under `systemd-run -p Delegate=yes`";
        match mode {
            _ if missing.is_empty() => tracing::info!("leases are enforced: {enforces}"),
            IsolationMode::Enforce => {
                return Err(invalid!(
                    "cannot enforce {missing}: {why}; {remedy}, or use --leases auto"
                ));
            }
            _ => tracing::warn!(
                "leases are held only by {enforces}, since {why}; for more, {remedy}"
            ),
        }
        Ok(isolation)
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
