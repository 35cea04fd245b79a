//! The administrator's choices, and who is asking.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use super::slowdown::built_in;
use super::{
    Cores, Gpus, Invalid, Label, MAX_TASKS, Memory, Millis, Name, Ranking, Satisfaction, Slowdown,
    SlowdownCurve, invalid, quoted, suggestion,
};

/// Who makes a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Caller {
    pub user: Name,
    pub groups: Vec<Name>,
    pub admin: bool,
}

impl Caller {
    /// Who sees only what everyone may.
    pub fn nobody() -> Self {
        Self { user: Name::default(), groups: Vec::new(), admin: false }
    }
}

/// Users, named one by one or by Unix group.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Members {
    pub users: Vec<Name>,
    pub groups: Vec<Name>,
}

impl Members {
    pub fn include(&self, caller: &Caller) -> bool {
        self.users.contains(&caller.user) || caller.groups.iter().any(|g| self.groups.contains(g))
    }
}

/// The most that a user or an account may run at once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Limits {
    pub jobs: Option<u32>,
    pub gpus: Option<Gpus>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Account {
    pub members: Members,
    pub limits: Limits,
    /// Whether its members may make advance reservations.
    pub may_reserve: bool,
}

/// A class's place in [`Settings::classes`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QosId(pub u8);

#[derive(Debug, Clone, PartialEq)]
pub struct QosClass {
    pub name: Label,
    pub weight: f64,
    /// A job's deadline is this many times its limit after it became eligible.
    pub deadline_factor: f64,
    /// Lateness over which utility falls to 1/e.
    pub decay: Millis,
    /// The ranking of jobs that give none.
    pub prefer: Ranking,
    /// Whether everyone may use it. If not: administrators, `members` and `accounts`.
    pub open: bool,
    pub members: Members,
    pub accounts: Vec<Name>,
}

impl QosClass {
    /// Equations 2 and 3 of the TTCC paper.
    pub fn utility(&self, late: Millis, satisfaction: Satisfaction) -> f64 {
        let decay = libm::exp(-late.max(Millis::ZERO).seconds() / self.decay.seconds());
        self.weight * decay * satisfaction.as_f64()
    }
}

/// The administrator's programs, by absolute path.
#[derive(Debug, Clone, PartialEq)]
pub struct Hooks {
    pub prolog: Option<String>,
    pub epilog: Option<String>,
    pub health: Option<String>,
    /// Runs on the controller, like Slurm's `EpilogSlurmctld`. The others run on nodes.
    pub job_end: Option<String>,
    pub pool_grant: Option<String>,
    pub pool_release: Option<String>,
    pub health_interval: Millis,
    pub timeout: Millis,
}

/// How a policy that is only an order of jobs chooses a node. `docs/scheduling.md` explains each.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum PlacementSetting {
    #[default]
    FirstFit,
    LocalFirst,
    BestFit,
    Epvm,
    EpvmFar,
}

impl PlacementSetting {
    pub const ALL: [(&str, Self); 5] = [
        ("first-fit", Self::FirstFit),
        ("local-first", Self::LocalFirst),
        ("best-fit", Self::BestFit),
        ("epvm", Self::Epvm),
        ("epvm-far", Self::EpvmFar),
    ];
}

impl FromStr for PlacementSetting {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let found = Self::ALL.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        found.map(|found| found.1).ok_or_else(|| {
            let remedy = suggestion(text, Self::ALL.map(|(name, _)| name));
            invalid!("{} is not a placement; {remedy}", quoted(text))
        })
    }
}

/// A named set of nodes.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Partition {
    pub name: Name,
    /// Absent for every node.
    pub nodes: Option<BTreeSet<Name>>,
    pub max_time: Option<Millis>,
    pub default_time: Option<Millis>,
}

impl Partition {
    /// The name of the one partition of a cluster that declares none.
    pub const IMPLICIT: &str = "batch";

    pub fn has(&self, node: &str) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| nodes.contains(node))
    }
}

/// The `lyapunov` policy's weight on time lost, in waiting jobs to an hour.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LyapunovWeight {
    pub least: f64,
    pub most: f64,
    /// It rises while fewer than this many jobs wait, and falls while more do.
    pub target_queue: u32,
}

impl LyapunovWeight {
    pub fn fixed(self, value: f64) -> Self {
        Self { least: value, most: value, ..self }
    }
}

/// The cluster file, less its nodes. `docs/cluster-file.md` explains each setting.
#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    pub max_wait: Millis,
    pub kill_wait: Millis,
    pub assumed_time: Millis,
    pub default_time: Option<Millis>,
    pub max_time: Option<Millis>,
    pub default_mem_per_cpu: Option<Memory>,
    pub default_cpus_per_gpu: Option<Cores>,
    pub migration: bool,
    pub move_cost: Millis,
    pub move_interval: Millis,
    pub max_chain: usize,
    pub batch_window: Millis,
    pub fair_share_weight: f64,
    pub fair_share_half_life: Millis,
    pub admins: Vec<Name>,
    /// Nodes whose agents may vouch for an administrator.
    pub trusted_nodes: Vec<Name>,
    pub node_timeout: Millis,
    pub max_retries: u32,
    pub max_array_size: u64,
    pub max_jobs_per_user: u32,
    pub max_processes: u32,
    /// How long a job stays in history after its end. Absent for ever.
    pub keep_history: Option<Millis>,
    pub hooks: Hooks,
    /// Gold, silver and bronze, then any others.
    pub classes: Vec<QosClass>,
    pub accounts: BTreeMap<Name, Account>,
    /// For every user who is not in `users`.
    pub user_limits: Limits,
    pub users: BTreeMap<Name, Limits>,
    pub pools: BTreeMap<Name, Memory>,
    /// The default comes first.
    pub partitions: Vec<Partition>,
    pub placement: PlacementSetting,
    /// For jobs that give none.
    pub slowdown: Option<Slowdown>,
    pub slowdown_scale: f64,
    pub curves: BTreeMap<Label, SlowdownCurve>,
    /// For the draws of `mix`.
    pub seed: u64,
    pub lyapunov: LyapunovWeight,
}

impl Settings {
    pub const DEFAULT_CLASS: QosId = QosId(1);

    pub fn class(&self, id: QosId) -> &QosClass {
        &self.classes[usize::from(id.0)]
    }

    pub fn class_ids(&self) -> impl Iterator<Item = QosId> {
        (0..self.classes.len() as u8).map(QosId)
    }

    pub fn find_class(&self, name: &str) -> Option<QosId> {
        self.classes.iter().position(|class| &*class.name == name).map(|at| QosId(at as u8))
    }

    /// The class called `name`, or the default if the cluster file no longer has it.
    pub fn class_or_default(&self, name: Option<&Label>) -> QosId {
        name.and_then(|name| self.find_class(name)).unwrap_or(Self::DEFAULT_CLASS)
    }

    pub fn class_of(&self, spec: &super::JobSpec) -> &QosClass {
        self.class(self.class_or_default(spec.qos.as_ref()))
    }

    pub fn partition(&self, name: &str) -> Option<&Partition> {
        self.partitions.iter().find(|partition| &*partition.name == name)
    }

    /// The curve of job `number`, which `asked` for a model or takes the cluster's.
    pub fn curve(
        &self,
        asked: Option<&Slowdown>,
        number: u64,
    ) -> Result<Option<SlowdownCurve>, Invalid> {
        let resolve = |model: &Slowdown| match model {
            Slowdown::Curve(curve) => Ok(*curve),
            Slowdown::Mix => Ok(Slowdown::draw(self.seed, number)),
            Slowdown::Named(name) => {
                self.curves.get(name).copied().or_else(|| built_in(name)).ok_or_else(|| {
                    let ours =
                        Slowdown::built_in_names().chain(["mix"]).map(|name| -> &str { name });
                    let known = self.curves.keys().map(|name| &**name).chain(ours);
                    invalid!("no slowdown curve is named '{name}'; {}", suggestion(name, known))
                })
            }
        };
        asked.or(self.slowdown.as_ref()).map(resolve).transpose()
    }

    /// Whether a caller's Unix groups can matter.
    pub fn names_groups(&self) -> bool {
        let of_accounts = self.accounts.values().map(|account| &account.members);
        let mut members = of_accounts.chain(self.classes.iter().map(|class| &class.members));
        members.any(|members| !members.groups.is_empty())
    }

    pub fn limits_of_user(&self, user: &str) -> Limits {
        self.users.get(user).copied().unwrap_or(self.user_limits)
    }

    pub fn limits_of_account(&self, account: &str) -> Limits {
        self.accounts.get(account).map(|account| account.limits).unwrap_or_default()
    }
}

impl Default for Settings {
    fn default() -> Self {
        // Table I of the TTCC paper.
        let class = |name, weight, deadline_factor, decay_minutes| QosClass {
            name: Label::literal(name),
            weight,
            deadline_factor,
            decay: Millis::minutes(decay_minutes),
            prefer: Ranking::default(),
            open: name != "gold",
            members: Members::default(),
            accounts: Vec::new(),
        };
        Self {
            max_wait: Millis::hours(24),
            kill_wait: Millis::secs(30),
            assumed_time: Millis::hours(1),
            default_time: None,
            max_time: None,
            default_mem_per_cpu: None,
            default_cpus_per_gpu: None,
            migration: true,
            move_cost: Millis::minutes(1),
            move_interval: Millis::minutes(10),
            max_chain: 4,
            batch_window: Millis::ZERO,
            fair_share_weight: 6.0,
            fair_share_half_life: Millis::hours(24),
            admins: Vec::new(),
            trusted_nodes: Vec::new(),
            node_timeout: Millis::minutes(5),
            max_retries: 5,
            max_array_size: MAX_TASKS,
            max_jobs_per_user: 1_000_000,
            max_processes: 32_768,
            keep_history: None,
            hooks: Hooks {
                prolog: None,
                epilog: None,
                health: None,
                job_end: None,
                pool_grant: None,
                pool_release: None,
                health_interval: Millis::minutes(5),
                timeout: Millis::minutes(1),
            },
            classes: vec![
                class("gold", 3.0, 1.0, 60),
                class("silver", 2.0, 1.5, 90),
                class("bronze", 1.0, 3.0, 180),
            ],
            accounts: BTreeMap::new(),
            user_limits: Limits::default(),
            users: BTreeMap::new(),
            pools: BTreeMap::new(),
            partitions: Vec::new(),
            placement: PlacementSetting::default(),
            slowdown: None,
            slowdown_scale: 1.0,
            curves: BTreeMap::new(),
            seed: 1,
            lyapunov: LyapunovWeight { least: 0.01, most: 10.0, target_queue: 10 },
        }
    }
}
