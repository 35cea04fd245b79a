//! `scontrol`.

use std::ffi::OsString;

use super::getopt::{self, OptionTable};
use super::{Outcome, Quit, connect, rows, say, show, values, variable};
use crate::model::{Millis, Name, compress_hosts, list_of_hosts, parse_nice, quoted};
use crate::rpc::proto::{Action, ControlNodeRequest, NodeAction, Resources, UpdateJobRequest};

const OPTIONS: OptionTable = OptionTable {
    used: &["a,all M,clusters|cluster= o,oneliner Q,quiet"],
    harmless: "d,details v,verbose hide local",
    refused: "json yaml",
};

pub async fn run(words: Vec<OsString>) -> Outcome {
    let (args, words) = getopt::parse(words, OPTIONS, false)?;
    args.check_cluster()?;
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let lower: Vec<_> = words.iter().take(2).map(|word| word.to_lowercase()).collect();
    let lower: Vec<_> =
        lower.iter().map(|word| word.split('=').next().unwrap_or_default()).collect();
    let subject = words
        .get(2)
        .map(String::as_str)
        .or(words.get(1).and_then(|word| Some(word.split_once('=')?.1)));
    let records = match lower[..] {
        ["show", "hostname" | "hostnames"] => {
            let list = subject.map(String::from).or(variable("SLURM_JOB_NODELIST"));
            let list = list
                .ok_or_else(|| Quit::error("host list is empty: give one, or run this in a job"))?;
            return say(list_of_hosts(&list)?.iter().map(Name::to_string));
        }
        ["show", "hostlist"] => {
            return say([compress_hosts(
                list_of_hosts(subject.unwrap_or_default())?.iter().map(Name::as_str),
            )]);
        }
        ["show", "config"] => return say(show::config(&connect().await?.config().await?)),
        ["show", "job" | "jobs" | "jobid"] => show::jobs(&mut connect().await?, subject).await?,
        ["show", "node" | "nodes"] => show::nodes(&mut connect().await?, subject).await?,
        ["show", "partition" | "partitions" | "part"] => {
            show::partitions(&mut connect().await?, subject).await?
        }
        ["ping"] => {
            connect().await?.config().await?;
            return say(["Slurmctld(primary) at ttccd is UP".into()]);
        }
        ["hold" | "uhold", _] => return control(Action::Hold, &words[1..]).await,
        ["release", _] => return control(Action::Release, &words[1..]).await,
        ["requeue", _] => return control(Action::Requeue, &words[1..]).await,
        ["update", _] => return update(&words[1..]).await,
        _ => {
            return Err(Quit::error(format!(
                "ttcc does not support {}: use show job, node, partition, config, hostnames or \
                 hostlist; hold, release, requeue, update or ping",
                quoted(&words.join(" "))
            )));
        }
    };
    let lay_out = |lines: Vec<String>| {
        if args.has("oneliner") { lines.join(" ") } else { lines.join("\n   ") + "\n" }
    };
    say(records.into_iter().map(lay_out))
}

async fn control(action: Action, lists: &[String]) -> Outcome {
    let mut client = connect().await?;
    for id in rows::read_ids(lists.iter().map(|list| list.rsplit('=').next().unwrap_or_default()))?
    {
        client.control(id, action).await?;
    }
    Ok(())
}

async fn update(words: &[String]) -> Outcome {
    let pairs: Vec<_> =
        words.iter().map(|word| word.split_once('=').unwrap_or((word, ""))).collect();
    let value = |name: &str| {
        pairs.iter().rfind(|(key, _)| key.eq_ignore_ascii_case(name)).map(|&(_, value)| value)
    };
    let known: &[&str] = if value("nodename").is_some() {
        &["nodename", "state", "reason"]
    } else {
        &[
            "jobid",
            "job",
            "timelimit",
            "qos",
            "name",
            "jobname",
            "account",
            "dependency",
            "nice",
            "arraytaskthrottle",
            "partition",
        ]
    };
    if let Some((key, _)) = pairs.iter().find(|(key, _)| !known.contains(&&*key.to_lowercase())) {
        return Err(Quit::error(format!(
            "ttcc cannot update {}: use JobId with TimeLimit, QOS, JobName, Account, Partition, \
             Dependency, Nice or ArrayTaskThrottle, or NodeName with State; `ttctl update` changes more",
            quoted(key)
        )));
    }
    let mut client = connect().await?;
    if let Some(names) = value("nodename") {
        let action = match &*value("state").unwrap_or_default().to_lowercase() {
            "drain" => NodeAction::Drain,
            "resume" | "undrain" | "idle" => NodeAction::Resume,
            _ => return Err(Quit::error("give State=DRAIN or State=RESUME")),
        };
        for name in list_of_hosts(names)? {
            let name = name.to_string();
            let reason = value("reason").unwrap_or_default().into();
            client.control_node(ControlNodeRequest { name, action: action.into(), reason }).await?;
        }
        return Ok(());
    }
    let ids = value("jobid")
        .or(value("job"))
        .ok_or_else(|| Quit::error("give JobId=ID or NodeName=NAME"))?;
    for id in rows::read_ids([ids])? {
        let mut time_limit_ms = None;
        if let Some(text) = value("timelimit") {
            // With a sign, the amount is added to the present limit or taken from it.
            let (sign, amount) = if let Some(amount) = text.strip_prefix('+') {
                (1, amount)
            } else if let Some(amount) = text.strip_prefix('-') {
                (-1, amount)
            } else {
                (0, text)
            };
            let amount = values::limit(amount)?.unwrap_or(Millis::ZERO).0;
            let old = client.job(id).await?.job.unwrap_or_default().time_limit_ms;
            time_limit_ms = Some(if sign == 0 {
                amount
            } else {
                old.map_or(0, |old| (old + sign * amount).max(1))
            });
        }
        let mut resources = None;
        if let Some(names) = value("partition") {
            let old = client.job(id).await?.job.unwrap_or_default().resources.unwrap_or_default();
            resources =
                Some(Resources { partitions: names.split(',').map(String::from).collect(), ..old });
        }
        let throttle = |text: &str| {
            text.parse().map_err(|_| {
                Quit::error(format!("{} is not a throttle: use a whole number", quoted(text)))
            })
        };
        client
            .update(UpdateJobRequest {
                id: id.to_string(),
                time_limit_ms,
                qos: value("qos").map(String::from),
                name: value("jobname").or(value("name")).map(String::from),
                account: value("account").map(String::from),
                dependency: value("dependency").map(String::from),
                nice: value("nice").map(parse_nice).transpose()?,
                throttle: value("arraytaskthrottle").map(throttle).transpose()?,
                resources,
                ..UpdateJobRequest::default()
            })
            .await?;
    }
    Ok(())
}
