//! Users and accounts, which are both tenants, and what each holds now.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use super::amounts::Amounts;
use super::job_info::JobInfo;
use super::shape::Shape;
use super::worth;
use crate::model::{
    Budget, GpuHours, Gpus, JobSpec, Label, Lease, Limits, Name, QosId, Quota, Settings,
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tenant {
    User(Name),
    Account(Name),
    /// A user as the member of one account, as in Slurm. It has usage, and no limits of its own.
    Association {
        account: Name,
        user: Name,
    },
}

/// A tenant's place in [`Tenants`], from 1, so that an optional one takes no more room.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenantId(NonZeroU32);

impl TenantId {
    pub(super) fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// The tenants that a job counts against.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tenancy {
    pub account: Option<TenantId>,
    pub user: TenantId,
    /// The user within the account. With no account, this is the user.
    pub association: TenantId,
}

impl Tenancy {
    pub fn all(self) -> impl Iterator<Item = TenantId> {
        self.with_quotas().chain(self.account.map(|_| self.association))
    }

    /// The user, and the account if there is one.
    pub fn with_quotas(self) -> impl Iterator<Item = TenantId> {
        std::iter::once(self.user).chain(self.account)
    }
}

/// The jobs that are assigned leases, and the sum of those leases.
#[derive(Debug, Clone, Copy, Default)]
pub struct Holdings {
    pub jobs: u32,
    pub amounts: Amounts,
}

#[derive(Debug, Clone)]
struct TenantState {
    tenant: Tenant,
    quota: Quota,
    /// A user's unfinished jobs, of which an array's waiting tasks are one.
    registered_jobs: u32,
    holdings: Holdings,
    /// A user's holdings in each class that limits them.
    by_class: BTreeMap<QosId, Holdings>,
    /// What it holds of each GPU type that its quota limits.
    by_gpu_type: BTreeMap<Label, Gpus>,
    /// If it has a budget, what its assigned jobs would take from that if they ran to their limits.
    committed: GpuHours,
}

#[derive(Debug, Clone)]
pub struct Tenants {
    states: Vec<TenantState>,
    ids: BTreeMap<Tenant, TenantId>,
    with_budgets: Vec<TenantId>,
    /// What the jobs of each QoS class hold.
    held_by_class: Vec<Amounts>,
}

impl Tenants {
    pub(super) fn new(classes: usize) -> Self {
        Self {
            states: Vec::new(),
            ids: BTreeMap::new(),
            with_budgets: Vec::new(),
            held_by_class: vec![Amounts::default(); classes],
        }
    }

    /// Users come first, then accounts and then associations, each in order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&Tenant, TenantId)> {
        self.ids.iter().map(|(tenant, &id)| (tenant, id))
    }

    pub fn get(&self, id: TenantId) -> &Tenant {
        &self.states[id.index()].tenant
    }

    pub fn name(&self, id: TenantId) -> &Name {
        let (Tenant::User(name) | Tenant::Account(name) | Tenant::Association { user: name, .. }) =
            self.get(id);
        name
    }

    /// Whether exactly one user has ever had a job.
    pub fn has_only_one_user(&self) -> bool {
        let is_user = |tenant: &&Tenant| matches!(tenant, Tenant::User(_));
        self.ids.keys().take(2).filter(is_user).count() == 1
    }

    pub fn registered_jobs(&self, user: TenantId) -> u32 {
        self.states[user.index()].registered_jobs
    }

    pub fn held(&self, id: TenantId) -> Amounts {
        self.holdings(id).amounts
    }

    pub fn holdings(&self, id: TenantId) -> Holdings {
        self.states[id.index()].holdings
    }

    /// This is counted only for a class that has limits.
    pub fn holdings_in_class(&self, user: TenantId, class: QosId) -> Holdings {
        self.states[user.index()].by_class.get(&class).copied().unwrap_or_default()
    }

    /// This is counted only for a type that the tenant's quota limits.
    pub fn held_of_type(&self, id: TenantId, gpu_type: &Label) -> Gpus {
        self.states[id.index()].by_gpu_type.get(gpu_type).copied().unwrap_or_default()
    }

    /// What the tenant's assigned jobs would take from its budget if they ran to their limits.
    pub fn committed(&self, id: TenantId) -> GpuHours {
        self.states[id.index()].committed
    }

    pub fn quota(&self, id: TenantId) -> &Quota {
        &self.states[id.index()].quota
    }

    pub fn with_budgets(&self) -> impl Iterator<Item = TenantId> {
        self.with_budgets.iter().copied()
    }

    pub fn find(&self, tenant: &Tenant) -> Option<TenantId> {
        self.ids.get(tenant).copied()
    }

    pub fn held_by_class(&self, class: QosId) -> Amounts {
        self.held_by_class[usize::from(class.0)]
    }

    pub fn held_by_all(&self) -> Amounts {
        self.held_by_class.iter().fold(Amounts::default(), |sum, &held| sum + held)
    }

    /// Adds any of the job's tenants that is new.
    pub(super) fn tenancy(&mut self, spec: &JobSpec, settings: &Settings) -> Tenancy {
        let user = self.id(Tenant::User(spec.user.clone()), settings);
        let Some(account) = settings.charged_account(spec) else {
            return Tenancy { account: None, user, association: user };
        };
        let association = Tenant::Association { account: account.clone(), user: spec.user.clone() };
        Tenancy {
            account: Some(self.id(Tenant::Account(account.clone()), settings)),
            user,
            association: self.id(association, settings),
        }
    }

    /// Adds the tenant if it is new.
    pub(super) fn id(&mut self, tenant: Tenant, settings: &Settings) -> TenantId {
        *self.ids.entry(tenant).or_insert_with_key(|tenant| {
            let id = TenantId(NonZeroU32::MIN.saturating_add(self.states.len() as u32));
            self.states.push(TenantState {
                tenant: tenant.clone(),
                quota: match tenant {
                    Tenant::User(name) => settings.quota_of_user(name).clone(),
                    Tenant::Account(name) => settings
                        .accounts
                        .get(name)
                        .map(|account| account.quota.clone())
                        .unwrap_or_default(),
                    Tenant::Association { .. } => Quota::default(),
                },
                registered_jobs: 0,
                holdings: Holdings::default(),
                by_class: BTreeMap::new(),
                by_gpu_type: BTreeMap::new(),
                committed: GpuHours::ZERO,
            });
            if self.states[id.index()].quota.budget.most.is_some() {
                self.with_budgets.push(id);
            }
            id
        })
    }

    pub(super) fn job_registered(&mut self, user: TenantId) {
        self.states[user.index()].registered_jobs += 1;
    }

    pub(super) fn job_unregistered(&mut self, user: TenantId) {
        self.states[user.index()].registered_jobs -= 1;
    }

    pub(super) fn add_assignment(
        &mut self,
        job: &JobInfo,
        shape: &Shape,
        leases: &[Lease],
        settings: &Settings,
    ) {
        let size = Amounts::of(leases);
        for id in job.tenancy.with_quotas() {
            let state = &mut self.states[id.index()];
            state.holdings.add(size);
            for gpu_type in state.quota.gpus_by_type.keys() {
                *state.by_gpu_type.entry(gpu_type.clone()).or_default() +=
                    gpus_of_type(leases, gpu_type);
            }
            if state.quota.budget.most.is_some() {
                state.committed += commitment(job, shape, leases, settings);
            }
        }
        if let Some(in_class) = self.limited_class(job, settings) {
            in_class.add(size);
        }
        self.held_by_class[usize::from(job.qos.0)] += size;
    }

    pub(super) fn remove_assignment(
        &mut self,
        job: &JobInfo,
        shape: &Shape,
        leases: &[Lease],
        settings: &Settings,
    ) {
        let size = Amounts::of(leases);
        for id in job.tenancy.with_quotas() {
            let state = &mut self.states[id.index()];
            state.holdings.remove(size);
            for (gpu_type, held) in &mut state.by_gpu_type {
                *held -= gpus_of_type(leases, gpu_type);
            }
            if state.quota.budget.most.is_some() {
                state.committed -= commitment(job, shape, leases, settings);
            }
        }
        if let Some(in_class) = self.limited_class(job, settings) {
            in_class.remove(size);
        }
        self.held_by_class[usize::from(job.qos.0)] -= size;
    }

    /// The holdings of the job's user in the job's class, if that class limits them.
    fn limited_class(&mut self, job: &JobInfo, settings: &Settings) -> Option<&mut Holdings> {
        let by_class = &mut self.states[job.tenancy.user.index()].by_class;
        let has_limits = settings.class(job.qos).user_limits != Limits::default();
        has_limits.then(|| by_class.entry(job.qos).or_default())
    }
}

impl Holdings {
    fn add(&mut self, size: Amounts) {
        self.jobs += 1;
        self.amounts += size;
    }

    fn remove(&mut self, size: Amounts) {
        self.jobs -= 1;
        self.amounts -= size;
    }
}

pub(super) fn gpus_of_type(leases: &[Lease], gpu_type: &Label) -> Gpus {
    let shares = leases.iter().flat_map(|lease| &lease.gpus);
    shares.filter(|share| share.kind == *gpu_type).map(|share| share.amount()).sum()
}

/// What the job would take from a budget if it ran to its limit on these leases.
pub(super) fn commitment(
    job: &JobInfo,
    shape: &Shape,
    leases: &[Lease],
    settings: &Settings,
) -> GpuHours {
    let length =
        job.slowdown_on(shape, leases).apply(job.estimate.unwrap_or(Budget::DEFAULT_LIMIT));
    GpuHours::of(worth::weighted_gpus(settings, job, leases), length)
}
