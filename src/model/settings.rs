//! The administrator's choices.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::slowdown::built_in;
use super::{
    Access, Account, Addresses, Cores, GuestRule, Invalid, JobSpec, Label, Limits, MAX_TASKS,
    Members, Memory, Millis, Name, Partition, QosClass, QosId, Quota, Ranking, Request, Slowdown,
    SlowdownCurve, Speeds, invalid, quoted, suggestion,
};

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

/// The `[gpus]` table: what is done about the use that is seen on cards.
#[derive(Debug, Clone, PartialEq)]
pub struct GpuSettings {
    /// A card is withheld once processes outside ttcc hold this much of its memory.
    pub foreign_memory: Memory,
    /// The names of processes that never count towards that.
    pub ignore_processes: Vec<Name>,
    /// A job is flagged once one of its cards has done nothing for this long.
    pub idle_warning: Option<Millis>,
    /// A job is ended once all its cards have done nothing for this long.
    pub idle_limit: Option<Millis>,
}

impl Default for GpuSettings {
    fn default() -> Self {
        Self {
            foreign_memory: Memory(200),
            ignore_processes: vec![
                "gnome-remote-desktop-daemon".into(),
                "nvidia-cuda-mps-server".into(),
            ],
            idle_warning: Some(Millis::minutes(30)),
            idle_limit: None,
        }
    }
}

/// The `[mail]` table.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct MailSettings {
    /// What to run in place of `sendmail`.
    pub program: Option<String>,
    /// It is added to a user's name to make their address.
    pub domain: Option<String>,
    /// Who else hears of idle GPUs.
    pub admin: Addresses,
}

/// How a policy that is only an order of jobs chooses a node. `docs/policies.md` explains each.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum PlacementSetting {
    #[default]
    FirstFit,
    LocalFirst,
    BestFit,
    Epvm,
    EpvmFar,
    Fastest,
}

impl PlacementSetting {
    pub const ALL: [(&str, Self); 6] = [
        ("first-fit", Self::FirstFit),
        ("local-first", Self::LocalFirst),
        ("best-fit", Self::BestFit),
        ("epvm", Self::Epvm),
        ("epvm-far", Self::EpvmFar),
        ("fastest", Self::Fastest),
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
    pub unkillable_timeout: Millis,
    pub assumed_time: Millis,
    pub default_time: Option<Millis>,
    pub max_time: Option<Millis>,
    pub default_mem_per_cpu: Option<Memory>,
    pub default_cpus_per_gpu: Option<Cores>,
    pub migration: bool,
    pub move_cost: Millis,
    pub move_interval: Millis,
    pub max_chain: usize,
    pub max_suspensions: u32,
    pub price_gpu_types: bool,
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
    pub gpus: GpuSettings,
    pub mail: MailSettings,
    /// Gold, silver and bronze, then any others.
    pub classes: Vec<QosClass>,
    pub accounts: BTreeMap<Name, Account>,
    /// Whether a job that names an undeclared account is refused.
    pub strict_accounts: bool,
    /// For every user who is not in `users`.
    pub user_quota: Quota,
    pub users: BTreeMap<Name, Quota>,
    /// What an hour of each GPU type counts for, where that is not 1.
    pub gpu_cost: BTreeMap<Label, f64>,
    /// For jobs that give none. They only lengthen limits, so none is over 1, and every type has one.
    pub speeds: Speeds,
    pub guest_rules: Vec<GuestRule>,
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
    pub const UNKILLABLE_TIMEOUT: Millis = Millis::minutes(1);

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

    pub fn class_of(&self, spec: &JobSpec) -> &QosClass {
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
        self.accounts.values().any(|account| !account.members.groups.is_empty())
            || self.classes.iter().any(|class| class.access.names_groups())
            || self.partitions.iter().any(|partition| partition.access.names_groups())
    }

    pub fn declares_account(&self, name: &str) -> bool {
        self.accounts.get(name).is_some_and(|account| account.is_declared)
    }

    pub fn quota_of_user(&self, user: &str) -> &Quota {
        self.users.get(user).unwrap_or(&self.user_quota)
    }

    /// The account that the job counts against. A name that the cluster file does not know is only a
    /// label, and the job then counts against its user's own account, if they have one.
    pub fn charged_account(&self, spec: &JobSpec) -> Option<&Name> {
        self.account_for(&spec.user, spec.account.as_ref(), spec.own_account.as_ref())
    }

    /// The same, for a job of `user` that has `named` an account, and whose user had `own` at submission.
    pub fn account_for(
        &self,
        user: &Name,
        named: Option<&Name>,
        own: Option<&Name>,
    ) -> Option<&Name> {
        let known = |name: Option<&Name>| Some(self.accounts.get_key_value(name?)?.0);
        let listing_the_user = || {
            let mut accounts = self.accounts.iter();
            accounts.find(|(_, account)| account.members.users.contains(user))
        };
        known(named).or_else(|| known(own)).or_else(|| Some(listing_the_user()?.0))
    }

    /// The account that the job names, and the one that it counts against.
    pub fn accounts_of<'a>(&'a self, spec: &'a JobSpec) -> impl Iterator<Item = &'a Name> {
        spec.account.iter().chain(self.charged_account(spec))
    }

    pub fn cost_of(&self, gpu_type: &Label) -> f64 {
        self.gpu_cost.get(gpu_type).copied().unwrap_or(1.0)
    }

    /// The speeds that the request's time limit follows.
    pub fn speeds_for<'a>(&'a self, request: &'a Request) -> &'a Speeds {
        if request.speeds.is_empty() { &self.speeds } else { &request.speeds }
    }

    /// Whether the job, by its own choice or its class's, may be put back in the queue.
    pub fn is_preemptible(&self, spec: &JobSpec) -> bool {
        spec.options.preemptible || self.class_of(spec).preemptible
    }

    /// The positions in `guest_rules` of those that keep the job off their nodes.
    pub fn rules_against(&self, spec: &JobSpec) -> Vec<usize> {
        if self.guest_rules.is_empty() {
            return Vec::new();
        }
        let account = self.charged_account(spec);
        let preemptible = self.is_preemptible(spec);
        let limit = spec.longest_run();
        let bars =
            |rule: &GuestRule| Some(&rule.owner) != account && !rule.admits(preemptible, limit);
        (0..self.guest_rules.len()).filter(|&position| bars(&self.guest_rules[position])).collect()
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
            access: if name == "gold" {
                Access::Only { members: Members::default(), accounts: Vec::new() }
            } else {
                Access::Everyone
            },
            preemptible: false,
            usage_factor: 1.0,
            max_time: None,
            user_limits: Limits::default(),
        };
        Self {
            max_wait: Millis::hours(7 * 24),
            kill_wait: Millis::secs(30),
            unkillable_timeout: Self::UNKILLABLE_TIMEOUT,
            assumed_time: Millis::hours(1),
            default_time: None,
            max_time: None,
            default_mem_per_cpu: None,
            default_cpus_per_gpu: None,
            migration: true,
            move_cost: Millis::minutes(1),
            move_interval: Millis::minutes(10),
            max_chain: 4,
            max_suspensions: 10,
            price_gpu_types: true,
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
            gpus: GpuSettings::default(),
            mail: MailSettings::default(),
            classes: vec![
                class("gold", 3.0, 1.0, 60),
                class("silver", 2.0, 1.5, 90),
                class("bronze", 1.0, 3.0, 180),
            ],
            accounts: BTreeMap::new(),
            strict_accounts: false,
            user_quota: Quota::default(),
            users: BTreeMap::new(),
            gpu_cost: BTreeMap::new(),
            speeds: Speeds::default(),
            guest_rules: Vec::new(),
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
