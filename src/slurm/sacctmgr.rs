//! `sacctmgr`, which here only lists what the cluster file declares.

use std::ffi::OsString;
use std::rc::Rc;

use super::getopt::{OptionTable, ParsedArgs, abbreviates, with_variables};
use super::listing::{Column, LAYOUT_OPTIONS, Listing, blank, column};
use super::time::padded;
use super::{CLUSTER, Outcome, Quit, connect};
use crate::model::{Gpus, Millis, quoted};
use crate::rpc::proto::{Account, Config, Limits, QosClass};

const OPTIONS: OptionTable = OptionTable {
    used: &[LAYOUT_OPTIONS, "s,associations i,immediate Q,quiet r,readonly"],
    harmless: "",
    refused: &[],
    variables: "",
};
const ASSOCIATION_FORMAT: &str = "Cluster,Account,User,Partition,Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,\
    MaxJobs,MaxTRES,MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefQOS,GrpTRESRunMins";

/// The words after the verb and the entity, by what they select.
#[derive(Default)]
struct Conditions<'a> {
    format: Option<&'a str>,
    with_associations: bool,
    /// Those of the entity that is listed.
    names: Vec<&'a str>,
    users: Vec<&'a str>,
    accounts: Vec<&'a str>,
}

/// An account, or a user within one.
struct Association {
    account: Account,
    user: Option<String>,
    config: Rc<Config>,
}

pub async fn run(words: Vec<OsString>) -> Outcome {
    let (args, words) = with_variables(words, OPTIONS)?;
    let (entity, rest) = match &words[..] {
        [verb, entity, rest @ ..]
            if abbreviates(verb, "list", 1) || abbreviates(verb, "show", 2) =>
        {
            (entity, rest)
        }
        _ => {
            return Err(Quit::error(
                "ttcc has only `list` and `show`: accounts and classes are set in the cluster file",
            ));
        }
    };
    let mut conditions = Conditions::read(rest)?;
    let with_associations = conditions.with_associations || args.has("associations");
    let config = Rc::new(connect().await?.config().await?);
    if abbreviates(entity, "qos", 1) {
        let classes = config.classes.iter().filter(|class| {
            let is_normal =
                class.name == config.default_class && conditions.names.contains(&"normal");
            is_normal || is_among(&class.name, &conditions.names)
        });
        Listing::choose(conditions.format.unwrap_or("ALL"), CLASS_COLUMNS)?
            .print(&args, classes.cloned())
    } else if abbreviates(entity, "users", 1) {
        conditions.users.append(&mut conditions.names);
        let mut rows = conditions.associations(&config);
        rows.retain(|row| row.user.is_some());
        rows.sort_by(|a, b| a.user.cmp(&b.user));
        rows.dedup_by(|a, b| !with_associations && a.user == b.user);
        let default = if with_associations {
            "User,DefAcct,Admin,Cluster,Account,Partition,Share,QOS,DefQOS"
        } else {
            "User,DefAcct,Admin"
        };
        conditions.print(&args, default, rows)
    } else if abbreviates(entity, "associations", 2) {
        conditions.print(&args, ASSOCIATION_FORMAT, conditions.associations(&config))
    } else if abbreviates(entity, "accounts", 2) {
        conditions.accounts.append(&mut conditions.names);
        let mut rows = conditions.associations(&config);
        rows.dedup_by(|a, b| !with_associations && a.account.name == b.account.name);
        conditions.print(
            &args,
            if with_associations { ASSOCIATION_FORMAT } else { "Account,Descr,Org" },
            rows,
        )
    } else if abbreviates(entity, "clusters", 2) {
        conditions.print(
            &args,
            "Cluster,QOS,DefQOS",
            vec![Association { account: Account::default(), user: None, config }],
        )
    } else {
        Err(Quit::error(format!(
            "ttcc cannot list {}: use qos, user, account, association or cluster",
            quoted(entity)
        )))
    }
}

fn is_among(name: &str, names: &[&str]) -> bool {
    names.is_empty() || names.contains(&name)
}

impl<'a> Conditions<'a> {
    fn read(words: &'a [String]) -> Outcome<Self> {
        let mut conditions = Self::default();
        for word in words {
            let is = |key, name| abbreviates(key, name, 1);
            match word.split_once('=') {
                None if ["where", "tree"].contains(&&*word.to_lowercase()) => {}
                None if abbreviates(word, "withassociations", 5) => {
                    conditions.with_associations = true
                }
                None => conditions.names.extend(word.split(',')),
                Some((key, list)) if is(key, "format") => conditions.format = Some(list),
                Some((key, list)) if is(key, "names") => conditions.names.extend(list.split(',')),
                Some((key, list)) if is(key, "users") => conditions.users.extend(list.split(',')),
                Some((key, list)) if is(key, "accounts") => {
                    conditions.accounts.extend(list.split(','))
                }
                Some((key, CLUSTER)) if is(key, "clusters") => {}
                Some(_) => {
                    return Err(Quit::error(format!(
                        "ttcc cannot select by {}: use name, user or account",
                        quoted(word)
                    )));
                }
            }
        }
        Ok(conditions)
    }

    /// Who belongs to an account through a group is known only for the caller.
    fn associations(&self, config: &Rc<Config>) -> Vec<Association> {
        let mut rows = Vec::new();
        for account in config
            .declared_accounts
            .iter()
            .filter(|account| is_among(&account.name, &self.accounts))
        {
            let mut users = account.members.clone().unwrap_or_default().users;
            if config.accounts.contains(&account.name) && !users.contains(&config.user) {
                users.push(config.user.clone());
            }
            let own = self.users.is_empty().then_some(None);
            let of_users = users.into_iter().filter(|user| is_among(user, &self.users)).map(Some);
            rows.extend(own.into_iter().chain(of_users).map(|user| Association {
                account: account.clone(),
                user,
                config: config.clone(),
            }));
        }
        rows
    }

    fn print(&self, args: &ParsedArgs, default: &str, rows: Vec<Association>) -> Outcome {
        let format = self.format.unwrap_or(default).to_lowercase().replace("fairshare", "share");
        Listing::choose(&format, ASSOCIATION_COLUMNS)?.print(args, rows)
    }
}

impl Association {
    /// A user's own row shows none of the account's limits.
    fn limits(&self) -> Option<Limits> {
        self.account.limits.filter(|_| self.user.is_none())
    }

    fn classes(&self) -> String {
        let may_use = |class: &&QosClass| {
            class.only_for.as_ref().is_none_or(|members| {
                members.accounts.contains(&self.account.name)
                    || self.user.as_ref().is_some_and(|user| members.users.contains(user))
            })
        };
        self.config
            .classes
            .iter()
            .filter(may_use)
            .map(|class| &*class.name)
            .collect::<Vec<_>>()
            .join(",")
    }

    /// A job that names no account gets the first by name that its user belongs to.
    fn default_account(&self) -> String {
        let has_user = |account: &&Account| {
            account
                .members
                .iter()
                .flat_map(|members| &members.users)
                .any(|user| Some(user) == self.user.as_ref())
        };
        self.config.declared_accounts.iter().find(has_user).unwrap_or(&self.account).name.clone()
    }

    fn budget(&self) -> String {
        let hours = self.account.gpu_hours.filter(|_| self.user.is_none());
        hours.map(|hours| format!("gres/gpu={:.0}", hours * 60.0)).unwrap_or_default()
    }
}

fn most_jobs(limits: Option<Limits>) -> String {
    limits.and_then(|limits| limits.jobs).map(|jobs| jobs.to_string()).unwrap_or_default()
}

fn most_gpus(limits: Option<Limits>) -> String {
    limits
        .and_then(|limits| limits.gpu_thousandths)
        .map(|gpus| format!("gres/gpu={}", Gpus(gpus)))
        .unwrap_or_default()
}

const ASSOCIATION_COLUMNS: &[Column<Association>] = &[
    column("Account", 10, |row| row.account.name.clone()),
    column("AdminLevel", 9, |row: &Association| {
        if row.config.admin && row.user.as_ref() == Some(&row.config.user) {
            "Administrator"
        } else {
            "None"
        }
        .into()
    })
    .titled("Admin"),
    column("Cluster", 10, |_| CLUSTER.into()),
    column("DefaultAccount", 10, Association::default_account).titled("Def Acct"),
    column("DefaultQOS", 9, |row: &Association| row.config.default_class.clone()).titled("Def QOS"),
    column("Description", 20, |row: &Association| row.account.name.clone()).titled("Descr"),
    column("GrpJobs", 7, |row| most_jobs(row.limits())),
    blank("GrpSubmitJobs", 9).titled("GrpSubmit"),
    column("GrpTRES", 13, |row| most_gpus(row.limits())),
    column("GrpTRESMins", 13, Association::budget),
    blank("GrpTRESRunMins", 13),
    blank("GrpWall", 11),
    blank("MaxJobs", 7),
    blank("MaxSubmitJobs", 9).titled("MaxSubmit"),
    blank("MaxTRESPerJob", 13).titled("MaxTRES"),
    blank("MaxTRESMinsPerJob", 13).titled("MaxTRESMins"),
    blank("MaxTRESPerNode", 14),
    blank("MaxWallDurationPerJob", 11).titled("MaxWall"),
    column("Organization", 20, |row: &Association| row.account.name.clone()).titled("Org"),
    blank("Partition", 10),
    blank("ParentName", 10).titled("Par Name"),
    blank("Priority", 10),
    column("QOSLevel", 20, Association::classes).titled("QOS"),
    column("Shares", 9, |row: &Association| {
        if row.user.is_none() { row.account.shares.to_string() } else { String::new() }
    })
    .titled("Share"),
    column("User", 10, |row| row.user.clone().unwrap_or_default()),
];

/// These are Slurm's default columns, in its order.
const CLASS_COLUMNS: &[Column<QosClass>] = &[
    column("Name", 10, |class| class.name.clone()),
    column("Priority", 10, |class| class.weight.to_string()),
    column("GraceTime", 10, |_| padded(Millis::ZERO)),
    blank("Preempt", 10),
    blank("PreemptExemptTime", 19),
    column("PreemptMode", 11, |class| if class.preemptible { "requeue" } else { "cluster" }.into()),
    blank("Flags", 40),
    blank("UsageThreshold", 10).titled("UsageThres"),
    column("UsageFactor", 11, |class| format!("{:.6}", class.usage_factor)),
    blank("GrpTRES", 13),
    blank("GrpTRESMins", 13),
    blank("GrpTRESRunMins", 13),
    blank("GrpJobs", 7),
    blank("GrpSubmitJobs", 9).titled("GrpSubmit"),
    blank("GrpWall", 11),
    blank("MaxTRESPerJob", 13).titled("MaxTRES"),
    blank("MaxTRESPerNode", 14),
    blank("MaxTRESMinsPerJob", 13).titled("MaxTRESMins"),
    column("MaxWallDurationPerJob", 11, |class: &QosClass| {
        class.max_time_ms.map(|most| padded(Millis(most))).unwrap_or_default()
    })
    .titled("MaxWall"),
    column("MaxTRESPerUser", 13, |class: &QosClass| most_gpus(class.user_limits))
        .titled("MaxTRESPU"),
    column("MaxJobsPerUser", 9, |class: &QosClass| most_jobs(class.user_limits))
        .titled("MaxJobsPU"),
    blank("MaxSubmitJobsPerUser", 11).titled("MaxSubmitPU"),
    blank("MaxTRESPerAccount", 13).titled("MaxTRESPA"),
    blank("MaxJobsPerAccount", 9).titled("MaxJobsPA"),
    blank("MaxSubmitJobsPerAccount", 11).titled("MaxSubmitPA"),
    blank("MinTRESPerJob", 13).titled("MinTRES"),
];
