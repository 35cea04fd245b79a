//! Users and accounts, which are both tenants: what each holds now, against its limits.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use super::amounts::Amounts;
use super::job_info::JobInfo;
use crate::model::{Gpus, Lease, Limits, Name, QosId, Settings};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tenant {
    User(Name),
    Account(Name),
}

/// A tenant's place in [`Tenants`], from 1, so that an optional one takes no more room.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenantId(NonZeroU32);

impl TenantId {
    pub(super) fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// The limit that keeps a tenant from starting another job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LimitReached {
    RunningJobs { tenant: Tenant, most: u32 },
    Gpus { tenant: Tenant, held: Gpus, most: Gpus },
}

#[derive(Debug, Clone)]
struct TenantState {
    tenant: Tenant,
    limits: Limits,
    /// A user's unfinished jobs, of which an array's waiting tasks are one.
    registered_jobs: u32,
    /// The jobs that are assigned leases, and the sum of those leases.
    assigned_jobs: u32,
    held: Amounts,
}

impl TenantState {
    fn is_at_job_limit(&self) -> bool {
        self.limits.jobs.is_some_and(|most| self.assigned_jobs >= most)
    }

    fn may_add(&self, gpus: Gpus) -> bool {
        !self.is_at_job_limit() && self.limits.gpus.is_none_or(|most| self.held.gpus + gpus <= most)
    }
}

#[derive(Debug, Clone)]
pub struct Tenants {
    states: Vec<TenantState>,
    ids: BTreeMap<Tenant, TenantId>,
    /// What the jobs of each QoS class hold.
    held_by_class: Vec<Amounts>,
}

impl Tenants {
    pub(super) fn new(classes: usize) -> Self {
        Self {
            states: Vec::new(),
            ids: BTreeMap::new(),
            held_by_class: vec![Amounts::default(); classes],
        }
    }

    /// Users come before accounts, and each are in order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&Tenant, TenantId)> {
        self.ids.iter().map(|(tenant, &id)| (tenant, id))
    }

    pub fn get(&self, id: TenantId) -> &Tenant {
        &self.states[id.index()].tenant
    }

    pub fn name(&self, id: TenantId) -> &Name {
        let (Tenant::User(name) | Tenant::Account(name)) = self.get(id);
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
        self.states[id.index()].held
    }

    pub fn held_by_class(&self, class: QosId) -> Amounts {
        self.held_by_class[usize::from(class.0)]
    }

    pub fn held_by_all(&self) -> Amounts {
        self.held_by_class.iter().fold(Amounts::default(), |sum, &held| sum + held)
    }

    /// Whether the limits of the job's user and account let it start, with `gpus` in all.
    pub fn allow(&self, job: &JobInfo, gpus: Gpus) -> bool {
        job.tenants().all(|id| self.states[id.index()].may_add(gpus))
    }

    /// The limit for which [`Self::allow`] is false, if it is.
    pub fn limit_reached(&self, job: &JobInfo, gpus: Gpus) -> Option<LimitReached> {
        let mut states = job.tenants().map(|id| &self.states[id.index()]);
        let state = states.find(|state| !state.may_add(gpus))?;
        let tenant = state.tenant.clone();
        Some(if state.is_at_job_limit() {
            LimitReached::RunningJobs { tenant, most: state.limits.jobs? }
        } else {
            LimitReached::Gpus { tenant, held: state.held.gpus, most: state.limits.gpus? }
        })
    }

    /// Adds the tenant if it is new.
    pub(super) fn id(&mut self, tenant: Tenant, settings: &Settings) -> TenantId {
        *self.ids.entry(tenant).or_insert_with_key(|tenant| {
            let id = TenantId(NonZeroU32::MIN.saturating_add(self.states.len() as u32));
            self.states.push(TenantState {
                tenant: tenant.clone(),
                limits: match tenant {
                    Tenant::User(name) => settings.limits_of_user(name),
                    Tenant::Account(name) => settings.limits_of_account(name),
                },
                registered_jobs: 0,
                assigned_jobs: 0,
                held: Amounts::default(),
            });
            id
        })
    }

    pub(super) fn job_registered(&mut self, user: TenantId) {
        self.states[user.index()].registered_jobs += 1;
    }

    pub(super) fn job_unregistered(&mut self, user: TenantId) {
        self.states[user.index()].registered_jobs -= 1;
    }

    pub(super) fn add_assignment(&mut self, job: &JobInfo, leases: &[Lease]) {
        let size = Amounts::of(leases);
        for id in job.tenants() {
            let state = &mut self.states[id.index()];
            state.assigned_jobs += 1;
            state.held += size;
        }
        self.held_by_class[usize::from(job.qos.0)] += size;
    }

    pub(super) fn remove_assignment(&mut self, job: &JobInfo, leases: &[Lease]) {
        let size = Amounts::of(leases);
        for id in job.tenants() {
            let state = &mut self.states[id.index()];
            state.assigned_jobs -= 1;
            state.held -= size;
        }
        self.held_by_class[usize::from(job.qos.0)] -= size;
    }
}
