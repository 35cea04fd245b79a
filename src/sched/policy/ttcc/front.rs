//! The front of the queue, in the order of a pass that had room for every job.
//!
//! It is what `order` would draw. But since every job is ready, each draw changes only one user's first job and
//! one account's standings.

use std::ops::Range;

use super::contest::{Competitor, Entry, champion, competitors, winner};
use super::cursor::Candidate;
use super::queue::Queue;
use super::speed::Experience;
use crate::sched::pass::View;
use crate::sched::state::{JobInfo, Standings, TenantId};

/// Each job that is listed costs a look at every user, and a listing takes about this many looks at most.
const LISTING_WORK: usize = 200_000;

/// The users of one account in one tier, or one user who has no account.
struct AccountInTier {
    account: Option<TenantId>,
    /// Places among the competitors.
    members: Range<usize>,
    /// The one whose job the account puts forward.
    champion: Option<usize>,
}

impl AccountInTier {
    fn choose_champion(&mut self, users: &[Competitor], standings: &Standings, view: View) {
        let members = &users[self.members.clone()];
        self.champion = champion(members, standings, view).map(|user| user.index);
    }
}

/// As many jobs as it is worth listing.
pub fn list(
    queue: &Queue,
    experience: &Experience,
    standings: Standings,
    view: View,
) -> Vec<JobInfo> {
    let most = (LISTING_WORK / queue.users().count().max(1)).clamp(200, 20_000);
    first_jobs(queue, experience, standings, view, most)
}

/// Up to `most` jobs. An array counts once.
pub fn first_jobs(
    queue: &Queue,
    experience: &Experience,
    mut standings: Standings,
    view: View,
    most: usize,
) -> Vec<JobInfo> {
    let entry_of = |first: &Candidate| Entry::new(&first.job, first.order, experience, view);
    let mut users = competitors(queue.users(), &standings);
    let mut jobs_of = Vec::from_iter(users.iter().map(|user| user.queue.in_order().peekable()));
    for user in &mut users {
        user.entry = jobs_of[user.index].peek().map(entry_of);
    }
    let mut accounts = accounts_in_tiers(&users);
    for account in &mut accounts {
        account.choose_champion(&users, &standings, view);
    }

    let mut jobs = Vec::new();
    while jobs.len() < most {
        let champions = || accounts.iter().filter_map(|account| Some(&users[account.champion?]));
        let tier = champions().next().map(|user| user.tier);
        let in_tier = champions().take_while(|user| Some(user.tier) == tier);
        let Some(index) = winner(in_tier, &standings, view).map(|user| user.index) else { break };
        let Some(job) = jobs_of[index].next().map(|first| *first.job) else { break };
        standings.charge(&job, view.shape(&job).width * job.usage_factor(view.settings()));
        users[index].entry = jobs_of[index].peek().map(entry_of);
        for account in &mut accounts {
            if account.members.contains(&index)
                || (account.account.is_some() && account.account == job.tenancy.account)
            {
                account.choose_champion(&users, &standings, view);
            }
        }
        jobs.push(job);
    }
    jobs
}

/// None has a champion yet.
fn accounts_in_tiers(users: &[Competitor]) -> Vec<AccountInTier> {
    let account = |members: &[Competitor]| AccountInTier {
        account: members[0].account,
        members: members[0].index..members[0].index + members.len(),
        champion: None,
    };
    users.chunk_by(Competitor::competes_with).map(account).collect()
}
