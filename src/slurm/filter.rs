//! The options by which several commands choose jobs.

use super::getopt::ParsedArgs;
use super::job_row::{JobRow, STATES, user_entry};
use super::rows::Wanted;
use super::{Outcome, Quit};
use crate::model::{Name, compress_hosts, list_of_hosts, quoted};
use crate::rpc::Client;
use crate::rpc::proto::{CancelJobsRequest, Config};

/// Returns the long names of the states that an option lists. `all` stands for every state.
pub fn read_states(args: &ParsedArgs, option: &str) -> Outcome<Vec<&'static str>> {
    let mut states = Vec::new();
    for text in args.list(option) {
        let is = |name: &str| name.eq_ignore_ascii_case(text);
        let named = STATES.iter().filter(|(long, short)| is("all") || is(long) || is(short));
        let before = states.len();
        states.extend(named.map(|&(long, _)| long));
        if states.len() == before {
            let known = STATES.map(|(long, _)| long).join(",");
            return Err(Quit::error(format!(
                "Invalid job state specified: {}; use {known} or all",
                quoted(text)
            )));
        }
    }
    Ok(states)
}

/// The filters by user, name, partition, account, class, reservation and node.
pub struct Filter<'a> {
    args: &'a ParsedArgs,
    /// By name. With none, every user passes.
    pub users: Vec<String>,
    nodes: Option<Vec<Name>>,
}

impl<'a> Filter<'a> {
    pub async fn read(args: &'a ParsedArgs, client: &mut Client) -> Outcome<Self> {
        let mut users = Vec::new();
        for name in args.list("user") {
            // A name that this machine does not know may still own jobs, but is more likely mistyped.
            match user_entry(name) {
                Some(entry) => users.push(entry.name.clone()),
                None => super::warn(format_args!("this machine has no user {}", quoted(name))),
            }
            users.push(name.into());
        }
        if args.has("me") {
            users = vec![client.config().await?.user];
        }
        users.dedup();
        let host = |list| {
            if list == "localhost" {
                Ok(vec![crate::agent::host_name()])
            } else {
                list_of_hosts(list)
            }
        };
        Ok(Self { args, users, nodes: args.last("nodelist").map(host).transpose()? })
    }

    /// Has the controller leave out what it can of the jobs that do not pass.
    pub fn wanted(&self) -> Wanted<'static> {
        Wanted { users: self.users.clone(), names: self.list("name"), ..Wanted::default() }
    }

    /// Has the controller apply the whole filter. The request names no state yet.
    pub fn cancellation(&self, config: &Config) -> CancelJobsRequest {
        let mut classes = self.list("qos");
        if classes.iter().any(|class| class == "normal") {
            classes.push(config.default_class.clone());
        }
        CancelJobsRequest {
            users: self.users.clone(),
            names: self.list("name"),
            accounts: self.list("account"),
            partitions: self.list("partition"),
            classes,
            reservations: self.list("reservation"),
            nodes: self.nodes.as_ref().map(|nodes| compress_hosts(nodes.iter().map(Name::as_str))),
            ..CancelJobsRequest::default()
        }
    }

    fn list(&self, option: &str) -> Vec<String> {
        self.args.list(option).into_iter().map(String::from).collect()
    }

    pub fn admits(&self, row: &JobRow) -> bool {
        let job = &row.job;
        let on_nodes = |names: &Vec<Name>| {
            job.leases.iter().any(|lease| names.iter().any(|name| **name == lease.node))
        };
        // Slurm's name for the default class is `normal`.
        let normal = (job.qos == row.config.default_class).then_some("normal");
        (self.users.is_empty() || self.users.contains(&job.user))
            && self.args.admits("name", [&*job.name])
            && self.args.admits("partition", job.partition.split(','))
            && self.args.admits("account", job.account.as_deref())
            && self.args.admits("qos", [&*job.qos].into_iter().chain(normal))
            && self.args.admits("reservation", [&*row.slurm().reservation])
            && self.nodes.as_ref().is_none_or(on_nodes)
    }
}
