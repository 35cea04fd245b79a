//! What `sacctmgr dump` writes: accounts, their users, and classes of service.

use std::collections::{BTreeMap, BTreeSet};

use super::Draft;
use super::lines::Line;
use crate::model::{Invalid, Millis, quoted};

/// The account above all others. A user who is only in it has no account here.
const ROOT: &str = "root";

/// What partitions need to know in order to admit the same people.
#[derive(Default)]
pub struct People {
    pub accounts: BTreeSet<String>,
    /// The classes that each user may use, in any of their accounts.
    classes: BTreeMap<String, BTreeSet<String>>,
}

/// An account as Slurm has it, in a tree.
struct TreeAccount {
    parent: String,
    shares: f64,
    /// Its own, or else those that it inherits.
    classes: BTreeSet<String>,
}

/// Slurm's default class stands for ours.
pub fn class_name(name: &str) -> String {
    if name.eq_ignore_ascii_case("normal") { "silver".into() } else { name.to_lowercase() }
}

impl People {
    pub fn may_all_use(&self, classes: &[String]) -> bool {
        let has_default = classes.iter().any(|class| class_name(class) == class_name("normal"));
        if self.classes.is_empty() {
            has_default
        } else {
            has_default && self.users_with(classes).len() == self.classes.len()
        }
    }

    pub fn users_with(&self, classes: &[String]) -> Vec<String> {
        let has_any =
            |own: &BTreeSet<String>| classes.iter().any(|class| own.contains(&class_name(class)));
        self.classes.iter().filter(|(_, own)| has_any(own)).map(|(user, _)| user.clone()).collect()
    }
}

pub fn carry_over(dump: &mut [Line], draft: &mut Draft) -> Result<People, Invalid> {
    let root =
        TreeAccount { parent: String::new(), shares: 1.0, classes: [class_name("normal")].into() };
    let mut tree = BTreeMap::from([(ROOT.to_owned(), root)]);
    let mut people = People::default();
    let mut parent = ROOT.to_owned();
    for line in dump {
        if let Some(name) = line.take("Parent") {
            parent = name.to_lowercase();
            if !tree.contains_key(&parent) {
                return Err(line.error(format_args!(
                    "no earlier line has the account {}: add one",
                    quoted(&name)
                )));
            }
        } else if line.is("QOS") {
            read_class(line, draft)?;
        } else if line.is("Cluster") {
            line.take("Cluster");
            line.take("Fairshare");
            let classes = read_classes(line, &tree[ROOT].classes);
            tree.entry(ROOT.into()).and_modify(|root| root.classes = classes);
        } else if line.is("Account") {
            let name = line.take("Account").unwrap_or_default().to_lowercase();
            let account = TreeAccount {
                shares: read_shares(line)?,
                classes: read_classes(line, &tree[&parent].classes),
                parent: parent.clone(),
            };
            read_account(&name, &parent, line, draft)?;
            if tree.insert(name.clone(), account).is_some() {
                return Err(line.error(format_args!(
                    "account {} is on an earlier line too: remove one",
                    quoted(&name)
                )));
            }
            people.accounts.insert(name);
        } else if line.is("User") {
            let name = line.take("User").unwrap_or_default();
            people
                .classes
                .entry(name.clone())
                .or_default()
                .extend(read_classes(line, &tree[&parent].classes));
            read_user(&name, &parent, line, draft)?;
        } else {
            return Err(line
                .error("a line starts with Cluster, Parent, Account, User or QOS: mend this one"));
        }
    }
    for name in &people.accounts {
        draft.set(
            &["account", name],
            "shares",
            (flat_shares(name, &tree) * 1000.0).round().max(1.0) / 1000.0,
        );
    }
    open_classes(&tree[ROOT].classes, &people, draft);
    Ok(people)
}

/// Our accounts are not nested, so an account that has others below it divides its shares with them.
fn flat_shares(name: &str, tree: &BTreeMap<String, TreeAccount>) -> f64 {
    let mut shares = tree[name].shares;
    let mut parent = &tree[name].parent;
    while parent != ROOT {
        let among: f64 =
            tree.values().filter(|other| other.parent == *parent).map(|other| other.shares).sum();
        shares *= tree[parent].shares / among;
        parent = &tree[parent].parent;
    }
    shares
}

/// Those that the cluster gives everyone are open, and the rest are for the users who have them.
fn open_classes(for_all: &BTreeSet<String>, people: &People, draft: &mut Draft) {
    for class in for_all.iter().filter(|&class| *class != class_name("normal")) {
        draft.set(&["qos", class], "open", true);
    }
    for (user, classes) in &people.classes {
        for class in classes.difference(for_all).filter(|&class| *class != class_name("normal")) {
            draft.table(&["qos", class]).remove("open");
            draft.add(&["qos", class], "users", user);
        }
    }
}

fn read_shares(line: &mut Line) -> Result<f64, Invalid> {
    // Slurm writes `Fairshare=parent` as the largest number that it has.
    let own = line
        .clone()
        .take("Fairshare")
        .is_some_and(|text| !["parent", "2147483647"].contains(&&*text));
    if !own {
        line.omit_key("Fairshare", &[], "it has a share of 1 of its own");
    }
    Ok(line.number("Fairshare")?.unwrap_or(1).max(1).into())
}

/// A list replaces the `inherited` classes, unless its items have signs.
fn read_classes(line: &mut Line, inherited: &BTreeSet<String>) -> BTreeSet<String> {
    let list = line.take("QOS").unwrap_or_default();
    let items = list.split(',').filter(|item| !item.is_empty());
    let mut classes = if items.clone().all(|item| item.starts_with(['+', '-'])) {
        inherited.clone()
    } else {
        BTreeSet::new()
    };
    for item in items {
        match item.strip_prefix('-') {
            Some(name) => classes.remove(&class_name(name)),
            None => classes.insert(class_name(item.trim_start_matches('+'))),
        };
    }
    classes
}

/// Takes a list such as `cpu=64,gres/gpu=8`, and returns its counts of GPUs. One for all types has no name.
fn read_gpus(line: &mut Line, key: &str) -> Result<Vec<(Option<String>, u32)>, Invalid> {
    let mut gpus = Vec::new();
    for item in line.take(key).unwrap_or_default().split(',').filter(|item| !item.is_empty()) {
        let Some((kind, count)) =
            item.strip_prefix("gres/gpu").and_then(|rest| rest.split_once('='))
        else {
            line.omit(format_args!("{key}={item}"), "only GPUs and running jobs have limits");
            continue;
        };
        let count = count.parse().map_err(|_| {
            line.error(format_args!("{key}: {} is not a count: use a whole number", quoted(count)))
        })?;
        gpus.push((kind.strip_prefix(':').map(str::to_lowercase), count));
    }
    Ok(gpus)
}

/// The limits that accounts and users have alike. `path` is that of the table.
fn read_quota(path: [&str; 2], line: &mut Line, draft: &mut Draft) -> Result<(), Invalid> {
    for (kind, count) in read_gpus(line, "GrpTRES")? {
        match kind {
            Some(kind) => draft.set(&[path[0], path[1], "max_gpus_by_type"], &kind, count),
            None => draft.set(&path, "max_gpus", count),
        }
    }
    for (kind, minutes) in read_gpus(line, "GrpTRESMins")? {
        match kind {
            Some(kind) => line.omit(
                format_args!("GrpTRESMins=gres/gpu:{kind}={minutes}"),
                "a budget is for all types; weigh them with scheduler.gpu_cost",
            ),
            None => draft.set(&path, "gpu_hours", f64::from(minutes) / 60.0),
        }
    }
    if let Some(jobs) = line.number("GrpJobs")? {
        draft.set(&path, "max_running_jobs", jobs);
    }
    Ok(())
}

fn read_account(
    name: &str,
    parent: &str,
    line: &mut Line,
    draft: &mut Draft,
) -> Result<(), Invalid> {
    line.take("Description");
    line.take("Organization");
    if parent != ROOT {
        line.omit(format_args!("the parent of account {name}"), format_args!("accounts are not nested, so it has its part of {parent}'s shares, and none of its limits"));
    }
    read_quota(["account", name], line, draft)
}

fn read_user(name: &str, account: &str, line: &mut Line, draft: &mut Draft) -> Result<(), Invalid> {
    if account != ROOT {
        draft.add(&["account", account], "users", name);
    }
    line.omit_key(
        "DefaultAccount",
        &[account],
        "a job that names no account gets its user's first by name",
    );
    match line.take("AdminLevel") {
        Some(level) if level.to_lowercase().starts_with("admin") && name != ROOT => {
            draft.add(&["scheduler"], "admins", name)
        }
        Some(level) if level.eq_ignore_ascii_case("operator") => line.omit(
            "AdminLevel=Operator",
            "there are only administrators; add the user to scheduler.admins if they are to be one",
        ),
        _ => {}
    }
    let mut own = Draft::default();
    let shares = read_shares(line)?;
    if shares != 1.0 {
        own.set(&["user", name], "shares", shares);
    }
    if let Some(jobs) = line.number("MaxJobs")? {
        own.set(&["user", name], "max_running_jobs", jobs);
    }
    read_quota(["user", name], line, &mut own)?;
    for (key, value) in own.table(&["user", name]).clone() {
        if *draft.table(&["user", name]).entry(&key).or_insert(value.clone()) != value {
            line.omit(
                format_args!("{name}'s {key} in account {account}"),
                "a user has the same in all their accounts",
            );
        }
    }
    Ok(())
}

/// Slurm 22.05 does not dump classes, and later releases do.
fn read_class(line: &mut Line, draft: &mut Draft) -> Result<(), Invalid> {
    let name = class_name(&line.take("QOS").unwrap_or_default());
    let path = ["qos", &name];
    line.take("Description");
    draft.set(&path, "open", name == class_name("normal"));
    if let Some(limit) = line.duration("MaxWallDurationPerJob", Millis::minutes(1))? {
        draft.set(&path, "max_time", limit);
    }
    if let Some(jobs) = line.number("MaxJobsPerUser")? {
        draft.set(&path, "max_running_jobs_per_user", jobs);
    }
    if let Some(factor) = line.read("UsageFactor", |text| {
        text.parse::<f64>().map_err(|_| Invalid("use a number".into()))
    })? {
        draft.set(&path, "usage_factor", factor);
    }
    for (kind, count) in read_gpus(line, "MaxTRESPerUser")? {
        match kind {
            Some(kind) => line.omit(
                format_args!("MaxTRESPerUser=gres/gpu:{kind}={count}"),
                "a class limits GPUs of all types together",
            ),
            None => draft.set(&path, "max_gpus_per_user", count),
        }
    }
    line.omit_key("Priority", &["0"], "give the class a `weight`, where the default class has 2");
    line.omit_key(
        "Preempt",
        &[""],
        "set `preemptible = true` in those classes; any other class then preempts them",
    );
    Ok(())
}
