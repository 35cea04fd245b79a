//! How far each account and user is above or below its fair share.
//!
//! Accounts share the cluster, and each account's users share what it gets. A user with no account
//! stands among the accounts. Only those who have a job running or waiting are counted, so a share
//! that nobody uses is divided among the rest.

use smallvec::SmallVec;

use super::job_info::JobInfo;
use super::sched_state::SchedState;
use super::tenants::{Tenancy, TenantId};
use super::worth;
use crate::model::Time;

/// A running job is charged this many hours in advance, so that it counts from the moment it starts.
const HOURS_IN_ADVANCE: f64 = 1.0;

/// Recent usage over fair share. It is 1 at exactly one's share, and 0 for someone who has used nothing.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Standing {
    /// That of the account among accounts.
    pub account: f64,
    /// That of the user among the account's users. It means nothing for a user with no account.
    pub user: f64,
}

/// The usage and the shares of one tenant, or the sums of several.
#[derive(Debug, Clone, Copy, Default)]
struct Tally {
    cluster_hours: f64,
    shares: f64,
}

#[derive(Debug, Clone)]
struct AccountTally {
    /// The account, or the user who stands in for one.
    tenant: TenantId,
    own: Tally,
    of_users: Tally,
}

#[derive(Debug, Clone)]
struct UserTally {
    tenancy: Tenancy,
    own: Tally,
    /// Its place in [`Standings::accounts`].
    account: usize,
}

#[derive(Debug, Clone)]
pub struct Standings {
    /// Sorted by tenancy, so the users of one account are together.
    users: SmallVec<[UserTally; 4]>,
    accounts: SmallVec<[AccountTally; 4]>,
    of_accounts: Tally,
    cluster_worth: f64,
}

impl Tally {
    fn of(state: &SchedState, used_by: TenantId, shares_of: TenantId, now: Time) -> Self {
        let usage = state.usage();
        Self {
            cluster_hours: usage.cluster_hours(used_by, now)
                + usage.of(used_by).rate() * HOURS_IN_ADVANCE,
            shares: state.tenants().quota(shares_of).shares,
        }
    }

    fn add(&mut self, other: Self) {
        self.cluster_hours += other.cluster_hours;
        self.shares += other.shares;
    }

    /// Its part of everyone's usage, over its part of everyone's shares.
    fn standing_among(self, all: Self) -> f64 {
        if all.cluster_hours > 0.0 {
            (self.cluster_hours / all.cluster_hours) / (self.shares / all.shares)
        } else {
            0.0
        }
    }
}

impl Standings {
    /// It counts those who have a job running, and those who are `waiting`.
    pub fn new(state: &SchedState, now: Time, waiting: impl Iterator<Item = Tenancy>) -> Self {
        let mut active: SmallVec<[_; 8]> = waiting.chain(state.usage().running()).collect();
        active.sort();
        active.dedup();
        let mut standings = Self {
            users: SmallVec::with_capacity(active.len()),
            accounts: SmallVec::new(),
            of_accounts: Tally::default(),
            cluster_worth: worth::of_cluster(state.cluster()),
        };
        for tenancy in active {
            standings.push(state, tenancy, now);
        }
        standings
    }

    fn push(&mut self, state: &SchedState, tenancy: Tenancy, now: Time) {
        let tenant = tenancy.account.unwrap_or(tenancy.user);
        if self.accounts.last().is_none_or(|last| last.tenant != tenant) {
            let own = Tally::of(state, tenant, tenant, now);
            self.of_accounts.add(own);
            self.accounts.push(AccountTally { tenant, own, of_users: Tally::default() });
        }
        let account = self.accounts.len() - 1;
        let own = Tally::of(state, tenancy.association, tenancy.user, now);
        self.accounts[account].of_users.add(own);
        self.users.push(UserTally { tenancy, own, account });
    }

    /// The tenancy's place, for [`Self::at`], if it is counted.
    pub fn position(&self, tenancy: Tenancy) -> Option<usize> {
        self.users.binary_search_by_key(&tenancy, |user| user.tenancy).ok()
    }

    pub fn at(&self, position: usize) -> Standing {
        let user = &self.users[position];
        let account = &self.accounts[user.account];
        Standing {
            account: account.own.standing_among(self.of_accounts),
            user: user.own.standing_among(account.of_users),
        }
    }

    /// The standings by which two users compete: their own if they share an account, and otherwise
    /// their accounts'.
    pub fn between(&self, one: Tenancy, other: Tenancy) -> Option<(f64, f64)> {
        let share_an_account = one.account.is_some() && one.account == other.account;
        let one = self.at(self.position(one)?);
        let other = self.at(self.position(other)?);
        Some(if share_an_account { (one.user, other.user) } else { (one.account, other.account) })
    }

    /// The standing that the tenancy has, or would have as soon as it submitted a job.
    pub fn of(&self, state: &SchedState, tenancy: Tenancy, now: Time) -> Standing {
        if let Some(position) = self.position(tenancy) {
            return self.at(position);
        }
        let tenant = tenancy.account.unwrap_or(tenancy.user);
        let user = Tally::of(state, tenancy.association, tenancy.user, now);
        let mut of_users = user;
        if let Some(counted) = self.accounts.iter().find(|counted| counted.tenant == tenant) {
            of_users.add(counted.of_users);
        }
        Standing {
            account: self.of_account(state, tenant, now),
            user: user.standing_among(of_users),
        }
    }

    /// The standing that the account has, or would have as soon as one of its users submitted a job.
    pub fn of_account(&self, state: &SchedState, account: TenantId, now: Time) -> f64 {
        let own = Tally::of(state, account, account, now);
        let mut of_accounts = self.of_accounts;
        if self.accounts.iter().all(|counted| counted.tenant != account) {
            of_accounts.add(own);
        }
        own.standing_among(of_accounts)
    }

    /// Charges in advance for a job that is about to start, and takes `width` of the cluster.
    pub fn charge(&mut self, job: &JobInfo, width: f64) {
        let Some(position) = self.position(job.tenancy) else { return };
        let cluster_hours = width / self.cluster_worth * HOURS_IN_ADVANCE;
        let user = &mut self.users[position];
        let account = &mut self.accounts[user.account];
        for tally in [&mut user.own, &mut account.of_users, &mut account.own, &mut self.of_accounts]
        {
            tally.cluster_hours += cluster_hours;
        }
    }
}
