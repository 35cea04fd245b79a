//! As much of `sacctmgr` and `sshare` as lists the caller's accounts.

use std::ffi::OsString;

use super::getopt::{self, OptionTable, ParsedArgs};
use super::sacct::listing;
use super::{CLUSTER, Outcome, Quit, connect};
use crate::model::quoted;

const LAYOUT: &str = "n,noheader p,parsable P,parsable2";

pub async fn sacctmgr(words: Vec<OsString>) -> Outcome {
    let table =
        OptionTable { used: &[LAYOUT, "s,associations"], harmless: "", refused: "i,immediate" };
    let (args, words) = getopt::parse(words, table, false)?;
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let is = |at: usize, starts: &[&str]| {
        words.get(at).is_some_and(|word| starts.iter().any(|start| word.starts_with(start)))
    };
    if !is(0, &["list", "show"]) || !is(1, &["user", "assoc", "account"]) {
        return Err(Quit::error(
            "ttcc has only `list user` and `list associations`: accounts are set in the cluster file",
        ));
    }
    let conditions =
        words[2..].iter().filter(|word| !["where", "withassoc"].contains(&&*word.to_lowercase()));
    let mut format = "User,Account";
    let mut users = Vec::new();
    for condition in conditions {
        match condition.split_once('=').unwrap_or(("user", condition)) {
            (key, list) if key.eq_ignore_ascii_case("format") => format = list,
            ("user" | "users" | "name" | "names", name) => users.push(name),
            (key, _) => {
                return Err(Quit::error(format!(
                    "ttcc cannot select by {}: leave it out",
                    quoted(key)
                )));
            }
        }
    }
    list(&args, format, &users).await
}

pub async fn sshare(words: Vec<OsString>) -> Outcome {
    let table = OptionTable {
        used: &[LAYOUT, "o,format= U,Users u,users="],
        harmless: "",
        refused: "a,all l,long A,accounts=",
    };
    let args = getopt::only_options(words, table)?;
    list(&args, args.last("format").unwrap_or("Account,User"), &args.list("users")).await
}

async fn list(args: &ParsedArgs, format: &str, users: &[&str]) -> Outcome {
    let config = connect().await?.config().await?;
    if let Some(other) = users.iter().find(|user| **user != config.user) {
        return Err(Quit::error(format!(
            "ttcc lists only your own accounts, and not those of {}",
            quoted(other)
        )));
    }
    let column = |item: &str| {
        let (name, width) = item.split_once('%').unwrap_or((item, "10"));
        let name = ["Account", "User", "Cluster"]
            .into_iter()
            .find(|known| known.eq_ignore_ascii_case(name));
        let name = name.ok_or_else(|| {
            Quit::error(format!("Invalid field {}: use Account, User or Cluster", quoted(item)))
        })?;
        Ok((name, width.parse().unwrap_or(10).clamp(2, 4096)))
    };
    let columns = format.split(',').map(column).collect::<Outcome<Vec<_>>>()?;
    let row = |account: &String| {
        let cell = |&(name, _): &(&str, i32)| match name {
            "Account" => account.clone(),
            "User" => config.user.clone(),
            _ => CLUSTER.into(),
        };
        columns.iter().map(cell).collect()
    };
    listing(args, &columns, config.accounts.iter().map(row))
}
