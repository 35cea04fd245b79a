//! `sshare`: what `ttctl share` shows, in Slurm's columns.

use std::ffi::OsString;

use super::getopt::{OptionTable, only_options};
use super::listing::{Column, LAYOUT_OPTIONS, Listing, blank, chosen_format, column, print_names};
use super::{CLUSTER, Outcome, connect};
use crate::rpc::proto::Share;

const OPTIONS: OptionTable = OptionTable {
    used: &[
        LAYOUT_OPTIONS,
        "A,accounts= a,all M,clusters= o,format= e,helpformat l,long m,partition U,Users u,users=",
    ],
    harmless: "v,verbose",
    refused: &[],
    variables: "SLURM_CLUSTERS:clusters",
};
const SHORT: &str = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare";
const LONG: &str = "Account,User,RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,LevelFS,GrpTRESMins,TRESRunMins";

struct ShareRow {
    share: Share,
    /// Its part of the shares, and of the usage, of those that it is compared with.
    of_level_shares: f64,
    of_level_usage: f64,
    of_all_usage: f64,
    /// What usage is counted in.
    tres: &'static str,
    is_indented: bool,
}

/// Slurm's classic factor: 1 with no usage, a half at exactly one's share, and less beyond.
pub fn fair_share_factor(standing: f64) -> f64 {
    (-standing).exp2()
}

/// A user within an account is compared with its other users, and anyone else with the accounts.
fn level(share: &Share) -> Option<&String> {
    share.user.as_ref().and(share.account.as_ref())
}

pub async fn run(words: Vec<OsString>) -> Outcome {
    let args = only_options(words, OPTIONS)?;
    if args.has("helpformat") {
        return print_names(COLUMNS);
    }
    let listing = Listing::choose(
        &chosen_format(&args, if args.has("long") { LONG } else { SHORT }),
        COLUMNS,
    )?;
    let mut client = connect().await?;
    let config = client.config().await?;
    let all = client.shares().await?;
    let mut shares = all.shares;
    // The caller may use accounts in which they have no usage yet.
    for account in &config.accounts {
        let is_own = |share: &Share| share.account() == account && share.user() == config.user;
        if !shares.iter().any(is_own) {
            let place = shares
                .iter()
                .rposition(|share| share.account() == account)
                .map_or(shares.len(), |last| last + 1);
            shares.insert(
                place,
                Share {
                    account: Some(account.clone()),
                    user: Some(config.user.clone()),
                    shares: 1.0,
                    ..Share::default()
                },
            );
        }
    }
    if shares.iter().all(|share| share.user() != config.user) {
        shares.push(Share { user: Some(config.user.clone()), shares: 1.0, ..Share::default() });
    }

    let is_chosen = |share: &&Share| {
        let by_user = match &share.user {
            None => !args.has("Users"),
            Some(user) if args.has("users") => args.admits("users", [&**user]),
            Some(user) => args.has("all") || *user == config.user,
        };
        by_user && args.admits("accounts", share.account.as_deref())
    };
    let part = |own: f64, among: Option<&String>, amount: fn(&Share) -> f64| {
        let whole: f64 = shares.iter().filter(|other| level(other) == among).map(amount).sum();
        if whole > 0.0 { own / whole } else { 0.0 }
    };
    let row = |share: &Share| ShareRow {
        of_level_shares: part(share.shares, level(share), |other| other.shares),
        of_level_usage: part(share.recent_hours, level(share), |other| other.recent_hours),
        of_all_usage: part(share.recent_hours, None, |other| other.recent_hours),
        tres: if all.counts_gpus { "gres/gpu" } else { "cpu" },
        is_indented: level(share).is_some() && !args.has("Users"),
        share: share.clone(),
    };
    // Snakemake would take a blank line for the name of the only account that the user may have.
    let rows = shares
        .iter()
        .filter(is_chosen)
        .map(row)
        .filter(|row| listing.cells(row).iter().any(|cell| !cell.is_empty()));
    listing.print(&args, rows)
}

fn budget(row: &ShareRow) -> String {
    row.share
        .budget
        .map(|budget| format!("gres/gpu={:.0}", budget.gpu_hours * 60.0))
        .unwrap_or_default()
}

/// In minutes. With a budget it is what has been spent of that, and otherwise the recent usage.
fn used(row: &ShareRow) -> String {
    format!(
        "{}={:.0}",
        row.tres,
        row.share.budget.map_or(row.share.recent_hours, |budget| budget.spent) * 60.0
    )
}

/// What its running jobs may yet take of its budget, in minutes.
fn committed(row: &ShareRow) -> String {
    format!(
        "{}={:.0}",
        row.tres,
        row.share
            .budget
            .map_or(0.0, |budget| budget.gpu_hours - budget.spent - budget.left)
            .max(0.0)
            * 60.0
    )
}

const COLUMNS: &[Column<ShareRow>] = &[
    column("Account", -20, |row| {
        format!("{}{}", if row.is_indented { " " } else { "" }, row.share.account())
    }),
    column("Cluster", 10, |_| CLUSTER.into()),
    column("EffectvUsage", 13, |row| format!("{:.6}", row.of_level_usage)),
    column("FairShare", 10, |row| format!("{:.6}", fair_share_factor(row.share.standing))),
    column("GrpTRESMins", 30, budget),
    column("GrpTRESRaw", 30, used),
    blank("ID", 6),
    column("LevelFS", 10, |row| format!("{:.6}", 1.0 / row.share.standing)),
    column("NormShares", 11, |row| format!("{:.6}", row.of_level_shares)),
    column("NormUsage", 11, |row| format!("{:.6}", row.of_all_usage)),
    blank("Partition", 12),
    column("RawShares", 10, |row| row.share.shares.to_string()),
    column("RawUsage", 11, |row| format!("{:.0}", row.share.recent_hours * 3600.0)),
    column("TRESRunMins", 30, committed),
    column("User", 10, |row| row.share.user().into()),
];
