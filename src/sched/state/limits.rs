//! Whether the limits and budgets of a job's user, account and class let it start.

use super::job_info::JobInfo;
use super::sched_state::SchedState;
use super::tenants::{Holdings, Tenant, TenantId, commitment, gpus_of_type};
use crate::model::{Budget, GpuHours, Gpus, Label, Lease, Limits, NodeId, Time};

/// What keeps a job from starting. `class` is present if the limit is on a user's jobs of that class.
#[derive(Debug, Clone, PartialEq)]
pub enum LimitReached {
    RunningJobs {
        tenant: Tenant,
        class: Option<Label>,
        most: u32,
    },
    Gpus {
        tenant: Tenant,
        class: Option<Label>,
        held: Gpus,
        most: Gpus,
    },
    GpusOfType {
        tenant: Tenant,
        gpu_type: Label,
        held: Gpus,
        most: Gpus,
    },
    /// `left` allows for the limits of the tenant's running jobs.
    Budget {
        tenant: Tenant,
        needed: GpuHours,
        left: GpuHours,
        most: GpuHours,
        renews: Time,
    },
}

/// One job, held against its limits at one moment.
#[derive(Clone, Copy)]
pub struct LimitCheck<'a> {
    pub state: &'a SchedState,
    pub job: &'a JobInfo,
    pub now: Time,
}

/// A limit that is reached. It is cheap to make, as a pass needs, and [`LimitCheck::describe`] fills it out.
#[derive(Clone, Copy)]
enum Breach<'a> {
    Own(TenantId),
    OfClass,
    OfType(TenantId, &'a Label),
    Budget(TenantId, GpuHours),
}

impl<'a> LimitCheck<'a> {
    /// Whether the job may start on at least one of its GPU types.
    #[inline]
    pub fn allows_start(self) -> bool {
        self.breach().is_none()
    }

    /// The limit for which [`Self::allows_start`] is false, if it is.
    pub fn reached(self) -> Option<LimitReached> {
        self.describe(self.breach()?)
    }

    /// Whether the job may be allowed one type of GPU and refused another.
    #[inline]
    pub fn depends_on_gpu_type(self) -> bool {
        let tenants = self.state.tenants();
        self.job.tenancy.with_quotas().any(|id| tenants.quota(id).depends_on_gpu_type())
    }

    pub fn has_budget(self) -> bool {
        self.job.tenancy.with_quotas().any(|id| self.budget_left(id).is_some())
    }

    /// Whether these particular GPUs are within the limits by type and the budgets.
    pub fn allows_leases(self, leases: &[Lease]) -> bool {
        let tenants = self.state.tenants();
        self.job.tenancy.with_quotas().all(|id| {
            let quota = tenants.quota(id);
            let within = |(gpu_type, &most): (&Label, &Gpus)| {
                let wanted = gpus_of_type(leases, gpu_type);
                wanted == Gpus::ZERO || tenants.held_of_type(id, gpu_type) + wanted <= most
            };
            let overdraws = |left| {
                commitment(self.job, self.state.shape(self.job), leases, self.state.settings())
                    .exceeds(left)
            };
            quota.gpus_by_type.iter().all(within) && !self.budget_left(id).is_some_and(overdraws)
        })
    }

    /// Whether the job may have every type of GPU that it could use on the node.
    pub fn allows_node(self, node: NodeId) -> bool {
        !self.depends_on_gpu_type() || self.breach_on(node).is_none()
    }

    /// The limit for which [`Self::allows_node`] is false, if it is.
    pub fn reached_on(self, node: NodeId) -> Option<LimitReached> {
        self.describe(self.breach_on(node)?)
    }

    fn breach(self) -> Option<Breach<'a>> {
        let tenants = self.state.tenants();
        let job = self.job;
        let is_full = |limits: Limits, holdings: Holdings| {
            limits.jobs.is_some_and(|most| holdings.jobs >= most)
                || limits.gpus.is_some_and(|most| {
                    self.gpus() > Gpus::ZERO && holdings.amounts.gpus + self.gpus() > most
                })
        };
        for id in job.tenancy.with_quotas() {
            if is_full(tenants.quota(id).limits, tenants.holdings(id)) {
                return Some(Breach::Own(id));
            }
        }
        let of_class = self.state.settings().class(job.qos).user_limits;
        if is_full(of_class, tenants.holdings_in_class(job.tenancy.user, job.qos)) {
            return Some(Breach::OfClass);
        }
        if !self.depends_on_gpu_type() {
            return None;
        }
        let gpu_types = &self.state.shape(job).gpu_types;
        if gpu_types.iter().any(|gpu_type| self.breach_by_type(gpu_type).is_none()) {
            return None;
        }
        self.breach_by_type(gpu_types.first()?)
    }

    fn breach_on(self, node: NodeId) -> Option<Breach<'a>> {
        let cluster = self.state.cluster();
        let groups = &self.state.shape(self.job).demand_on(cluster, node)?.groups;
        let gpu_type = |group: usize| &cluster.class_of(node).groups[group].kind;
        groups.iter().find_map(|&(group, _)| self.breach_by_type(gpu_type(group)))
    }

    /// What keeps the job from having all its GPUs of this type.
    fn breach_by_type(self, gpu_type: &'a Label) -> Option<Breach<'a>> {
        let tenants = self.state.tenants();
        let settings = self.state.settings();
        let weighted_gpus =
            self.gpus().as_f64() * settings.cost_of(gpu_type) * self.job.usage_factor(settings);
        let slowdown = self.job.slowdown_on_type(self.state.shape(self.job), gpu_type);
        let length = slowdown.apply(self.job.estimate.unwrap_or(Budget::DEFAULT_LIMIT));
        let needed = GpuHours::of(weighted_gpus, length);
        self.job.tenancy.with_quotas().find_map(|id| {
            let most = tenants.quota(id).gpus_by_type.get(gpu_type);
            if most.is_some_and(|&most| tenants.held_of_type(id, gpu_type) + self.gpus() > most) {
                return Some(Breach::OfType(id, gpu_type));
            }
            needed.exceeds(self.budget_left(id)?).then_some(Breach::Budget(id, needed))
        })
    }

    fn describe(self, breach: Breach) -> Option<LimitReached> {
        let tenants = self.state.tenants();
        let user = self.job.tenancy.user;
        let tenant = |id| tenants.get(id).clone();
        let at_once = |id, class, limits: Limits, holdings: Holdings| match limits.jobs {
            Some(most) if holdings.jobs >= most => {
                Some(LimitReached::RunningJobs { tenant: tenant(id), class, most })
            }
            _ => Some(LimitReached::Gpus {
                tenant: tenant(id),
                class,
                held: holdings.amounts.gpus,
                most: limits.gpus?,
            }),
        };
        match breach {
            Breach::Own(id) => at_once(id, None, tenants.quota(id).limits, tenants.holdings(id)),
            Breach::OfClass => {
                let class = self.state.settings().class(self.job.qos);
                let holdings = tenants.holdings_in_class(user, self.job.qos);
                at_once(user, Some(class.name.clone()), class.user_limits, holdings)
            }
            Breach::OfType(id, gpu_type) => Some(LimitReached::GpusOfType {
                tenant: tenant(id),
                gpu_type: gpu_type.clone(),
                held: tenants.held_of_type(id, gpu_type),
                most: *tenants.quota(id).gpus_by_type.get(gpu_type)?,
            }),
            Breach::Budget(id, needed) => {
                let budget = tenants.quota(id).budget;
                Some(LimitReached::Budget {
                    tenant: tenant(id),
                    needed,
                    left: self.budget_left(id)?,
                    most: budget.most?,
                    renews: budget.period.containing(self.now).end,
                })
            }
        }
    }

    fn budget_left(self, tenant: TenantId) -> Option<GpuHours> {
        self.state.budget_left(tenant, self.now)
    }

    fn gpus(self) -> Gpus {
        self.state.shape(self.job).request.total_gpus()
    }
}

/// Budgets.
impl SchedState {
    /// What the tenant may still commit in this period, if it has a budget.
    pub fn budget_left(&self, tenant: TenantId, now: Time) -> Option<GpuHours> {
        let most = self.tenants().quota(tenant).budget.most?;
        Some(most - self.usage().of(tenant).spending.at(now) - self.tenants().committed(tenant))
    }

    /// When a budget from which something has been spent is next made whole.
    pub fn next_budget_renewal(&self, now: Time) -> Option<Time> {
        let spending = self.tenants().with_budgets().map(|id| self.usage().of(id).spending);
        spending.map(|spending| spending.until).filter(|&until| until > now).min()
    }
}
