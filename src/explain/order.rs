//! Who goes before a waiting job, and why.

use std::collections::{BTreeMap, BTreeSet};

use super::phrases::listed;
use crate::engine::Engine;
use crate::engine::query::JobAhead;
use crate::model::Job;
use crate::sched::{Advantage, Standing};

/// Which jobs are ahead, and then a sentence for each reason that some of them have.
pub fn jobs_ahead(engine: &Engine, job: &Job, ahead: &[JobAhead]) -> Vec<String> {
    let names = listed(ahead.iter().map(|other| other.job.to_string()));
    let mut sentences = vec![match ahead.len() {
        0 => "No waiting job is ahead of it.".into(),
        1 => format!("One waiting job is ahead of it: {names}."),
        count => format!("{count} waiting jobs are ahead of it: {names}."),
    }];
    let mut by_advantage: BTreeMap<Advantage, Vec<&JobAhead>> = BTreeMap::new();
    for other in ahead {
        if let Some(advantage) = other.advantage {
            by_advantage.entry(advantage).or_default().push(other);
        }
    }
    for (advantage, jobs) in by_advantage {
        let users: BTreeSet<_> =
            jobs.iter().filter_map(|other| Some(&engine.job(other.record)?.spec.user)).collect();
        let users = listed(users.into_iter().map(ToString::to_string));
        let subject = match jobs[..] {
            [only] => format!("Job {} of {users} goes", only.job),
            _ => format!("{} jobs of {users} go", jobs.len()),
        };
        sentences.push(format!("{subject} first {}.", because(advantage, engine, job)));
    }
    sentences
}

fn because(advantage: Advantage, engine: &Engine, job: &Job) -> String {
    match advantage {
        Advantage::AdminPriority => "by an administrator's priority".into(),
        Advantage::RegularClass => {
            format!(
                "because QoS {} runs only on what other classes leave idle",
                engine.settings().class_of(&job.spec).name
            )
        }
        Advantage::OwnNodes => "by an owner's claim to its own nodes".into(),
        Advantage::SameUser => {
            "in that user's own order, which is by --nice, --deadline, size and then age".into()
        }
        Advantage::Standing => "by fair share, having a lower standing".into(),
        Advantage::Merit => "for being shorter, narrower or of a higher class".into(),
        Advantage::Overdue => "for having waited so long".into(),
        Advantage::Turn => "by being older, by fitting a gap, or as the standings change".into(),
    }
}

pub fn standing(engine: &Engine, job: &Job, standing: Standing) -> String {
    let user = &job.spec.user;
    let facts = match engine.settings().charged_account(&job.spec) {
        Some(account) => format!(
            "Account {account} has a standing of {:.2} among accounts, and {user} one of {:.2} within it",
            standing.account, standing.user
        ),
        None => format!("User {user} has a standing of {:.2}", standing.account),
    };
    format!(
        "{facts}. That is recent usage over fair share, and lower goes first: see `ttctl share`."
    )
}
