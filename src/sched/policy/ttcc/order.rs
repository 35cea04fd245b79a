//! The waiting jobs, drawn one at a time in order of priority.
//!
//! Standings change with every start, so the contest among the users is held afresh for each draw.

use smallvec::SmallVec;

use super::contest::{Competitor, Entry, champion, competitors, winner};
use super::cursor::{Candidate, Cursor, Longest, Status};
use super::priority::Tier;
use super::speed::Experience;
use super::user_queue::UserQueue;
use crate::sched::pass::{Savepoint, View};
use crate::sched::state::{JobInfo, Standings};

pub struct Order<'q> {
    users: SmallVec<[Competitor<'q>; 2]>,
    /// One for each of the users.
    walks: SmallVec<[Walk<'q>; 2]>,
    experience: &'q Experience,
    /// What stood at the last [`Self::next_as_of`].
    last_seen: Option<Circumstances>,
}

/// How far the order has come through one user's jobs.
struct Walk<'q> {
    cursor: Cursor<'q>,
    /// Whether the user's entry has been found in the circumstances that still stand.
    is_current: bool,
}

/// If two draws are made in equal circumstances, a job that was ready for the first still is.
#[derive(Clone, Copy, PartialEq)]
pub struct Circumstances {
    pub steps: Savepoint,
    pub dead_ends_noted: u64,
}

/// A job that has been drawn. Its group offers no other until the order is told what became of it.
pub struct Drawn {
    candidate: Candidate,
    /// Its place in [`Order::users`].
    user: usize,
}

impl Drawn {
    pub fn job(&self) -> &JobInfo {
        &self.candidate.job
    }
}

impl<'q> Order<'q> {
    pub fn new(
        users: impl Iterator<Item = &'q UserQueue>,
        standings: &Standings,
        experience: &'q Experience,
    ) -> Self {
        let users = competitors(users, standings);
        let walk =
            |user: &Competitor<'q>| Walk { cursor: Cursor::new(user.queue), is_current: false };
        Self { walks: users.iter().map(walk).collect(), users, experience, last_seen: None }
    }

    /// The ready job of highest priority, among those no longer than `longest` says for their shape.
    pub fn next(
        &mut self,
        standings: &Standings,
        view: View,
        longest: &impl Longest,
        status: impl Fn(&JobInfo) -> Status,
    ) -> Option<Drawn> {
        self.next_as_of(None, standings, view, longest, status)
    }

    /// The same. It asks `longest` and `status` about fewer jobs if the circumstances are those of the last draw.
    pub fn next_as_of(
        &mut self,
        circumstances: Option<Circumstances>,
        standings: &Standings,
        view: View,
        longest: &impl Longest,
        status: impl Fn(&JobInfo) -> Status,
    ) -> Option<Drawn> {
        if circumstances.is_none() || circumstances != self.last_seen {
            self.walks.iter_mut().for_each(|walk| walk.is_current = false);
        }
        self.last_seen = circumstances;
        let tier = self.find_entries(view, longest, status)?;
        let in_tier =
            self.users.chunk_by(|a, b| a.tier == b.tier).find(|users| users[0].tier == tier)?;
        let champions = in_tier
            .chunk_by(Competitor::competes_with)
            .filter_map(|members| champion(members, standings, view));
        let user = winner(champions, standings, view)?.index;
        self.walks[user].is_current = false;
        Some(Drawn { candidate: self.walks[user].cursor.take_first()?, user })
    }

    /// Brings the users' entries up to date, down to the first tier that has any. Returns that tier.
    fn find_entries(
        &mut self,
        view: View,
        longest: &impl Longest,
        status: impl Fn(&JobInfo) -> Status,
    ) -> Option<Tier> {
        let mut tier: Option<Tier> = None;
        for (user, walk) in self.users.iter_mut().zip(&mut self.walks) {
            if tier.is_some_and(|tier| user.tier < tier) {
                break;
            }
            if !walk.is_current {
                let entry_of = |Candidate { job, order, .. }: &Candidate| {
                    let unchanged = user.entry.filter(|entry| entry.arrival == order.arrival);
                    unchanged.unwrap_or_else(|| Entry::new(job, *order, self.experience, view))
                };
                user.entry = walk.cursor.find_ready(longest, &status).map(entry_of);
                walk.is_current = true;
            }
            if user.entry.is_some() {
                tier = Some(user.tier);
            }
        }
        tier
    }

    /// Lets the job be drawn again if it is an array with tasks left, and otherwise the one after it.
    pub fn started(&mut self, drawn: Drawn) {
        let walk = &mut self.walks[drawn.user];
        walk.cursor.put_back(drawn.candidate);
        walk.is_current = false;
    }

    /// The job did not start. If `others_may`, that says nothing of the longer jobs of its group.
    pub fn passed_over(&mut self, drawn: Drawn, others_may: bool) {
        let walk = &mut self.walks[drawn.user];
        walk.cursor.pass_over(drawn.candidate, others_may);
        walk.is_current = false;
    }
}
