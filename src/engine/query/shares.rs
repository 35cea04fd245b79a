//! What each account and user is entitled to, and has used.

use std::collections::BTreeSet;

use crate::engine::Engine;
use crate::model::{GpuHours, Gpus, Name, Quota, Time};
use crate::sched::{Standings, Tenancy, Tenant, TenantId, worth};

/// An account, a user within an account, or a user who has none.
pub struct Share {
    pub account: Option<Name>,
    pub user: Option<Name>,
    pub shares: f64,
    /// In GPU-hours, or in core-hours if the cluster has no GPUs.
    pub recent_hours: f64,
    pub standing: f64,
    pub running_jobs: u32,
    pub gpus: Gpus,
    pub budget: Option<BudgetStatus>,
}

pub struct BudgetStatus {
    pub most: GpuHours,
    pub spent: GpuHours,
    pub left: GpuHours,
    pub renews: Time,
}

/// Each account and then its users, by name, and last the users who have no account.
pub fn shares(engine: &Engine) -> Vec<Share> {
    let settings = engine.settings();
    let tenants = engine.planned().tenants();
    let mut members: BTreeSet<(&Name, &Name)> = BTreeSet::new();
    let mut users: BTreeSet<&Name> = settings.users.keys().collect();
    for (name, account) in &settings.accounts {
        members.extend(account.members.users.iter().map(|user| (name, user)));
    }
    for (tenant, _) in tenants.iter() {
        match tenant {
            Tenant::Association { account, user } if settings.accounts.contains_key(account) => {
                members.insert((account, user));
            }
            Tenant::User(user) => {
                users.insert(user);
            }
            Tenant::Account(_) | Tenant::Association { .. } => {}
        }
    }
    for (_, user) in &members {
        users.remove(user);
    }

    let of_running_jobs = || Standings::new(engine.planned(), engine.now, std::iter::empty());
    let table = ShareTable {
        engine,
        standings: engine.sched.standings(engine.now).unwrap_or_else(of_running_jobs),
    };
    let mut members = members.into_iter().peekable();
    let mut rows = Vec::new();
    for (name, account) in &settings.accounts {
        rows.push(table.account_row(name, &account.quota));
        while let Some((_, user)) = members.next_if(|&(account, _)| account == name) {
            rows.push(table.user_row(Some(name), user));
        }
    }
    rows.extend(users.into_iter().map(|user| table.user_row(None, user)));
    rows
}

struct ShareTable<'a> {
    engine: &'a Engine,
    standings: Standings,
}

impl ShareTable<'_> {
    fn account_row(&self, name: &Name, quota: &Quota) -> Share {
        let id = self.find(Tenant::Account(name.clone()));
        let standing = |id| self.standings.of_account(self.engine.planned(), id, self.engine.now);
        Share {
            account: Some(name.clone()),
            recent_hours: id.map_or(0.0, |id| self.recent_hours(id)),
            standing: id.map_or(0.0, standing),
            ..self.row(id, quota)
        }
    }

    fn user_row(&self, account: Option<&Name>, name: &Name) -> Share {
        let tenancy = self.tenancy(account, name);
        let standing = |tenancy: Tenancy| {
            let standing = self.standings.of(self.engine.planned(), tenancy, self.engine.now);
            if tenancy.account.is_some() { standing.user } else { standing.account }
        };
        Share {
            account: account.cloned(),
            user: Some(name.clone()),
            recent_hours: tenancy.map_or(0.0, |tenancy| self.recent_hours(tenancy.association)),
            standing: tenancy.map_or(0.0, standing),
            ..self.row(
                self.find(Tenant::User(name.clone())),
                self.engine.settings().quota_of_user(name),
            )
        }
    }

    /// What the tenant holds, and its budget. `id` is absent if it has never had a job.
    fn row(&self, id: Option<TenantId>, quota: &Quota) -> Share {
        let planned = self.engine.planned();
        let now = self.engine.now;
        let holdings = id.map(|id| planned.tenants().holdings(id)).unwrap_or_default();
        let budget = quota.budget.most.map(|most| BudgetStatus {
            most,
            spent: id.map_or(GpuHours::ZERO, |id| planned.usage().of(id).spending.at(now)),
            left: id.and_then(|id| planned.budget_left(id, now)).unwrap_or(most),
            renews: quota.budget.period.containing(now).end,
        });
        Share {
            account: None,
            user: None,
            shares: quota.shares,
            recent_hours: 0.0,
            standing: 0.0,
            running_jobs: holdings.jobs,
            gpus: holdings.amounts.gpus,
            budget,
        }
    }

    /// Absent if the user has never had a job in that account.
    fn tenancy(&self, account: Option<&Name>, name: &Name) -> Option<Tenancy> {
        let user = self.find(Tenant::User(name.clone()))?;
        let Some(account) = account else {
            return Some(Tenancy { account: None, user, association: user });
        };
        Some(Tenancy {
            account: Some(self.find(Tenant::Account(account.clone()))?),
            user,
            association: self
                .find(Tenant::Association { account: account.clone(), user: name.clone() })?,
        })
    }

    fn recent_hours(&self, id: TenantId) -> f64 {
        self.engine.planned().usage().cluster_hours(id, self.engine.now)
            * worth::of_cluster(self.engine.cluster())
    }

    fn find(&self, tenant: Tenant) -> Option<TenantId> {
        self.engine.planned().tenants().find(&tenant)
    }
}
