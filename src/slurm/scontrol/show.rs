//! `scontrol show`. A record is lines of `Key=Value` words, which a table of [`Key`]s lays out.

use super::cluster_records::{
    self, NODE, NODE_DETAILS, PARTITION, PartitionRow, RESERVATION, ReservationRow,
};
use super::job_records::{self, JOB, STEP};
use crate::model::{Name, compress_hosts, list_of_hosts, printable, quoted};
use crate::report::{SortKey, Sorter};
use crate::slurm::getopt::{ParsedArgs, abbreviates};
use crate::slurm::ids::{jobs_of, read_targets};
use crate::slurm::rows::{self, MIN_JOB_AGE, RowPages, Wanted};
use crate::slurm::steps::{JobDetails, running_steps};
use crate::slurm::{Outcome, Quit, connect, nodes, say, say_sorted, time, variable};

pub struct Key<Row> {
    name: &'static str,
    value: KeyValue<Row>,
}

enum KeyValue<Row> {
    Of(fn(&Row) -> String),
    /// The key is left out where this gives nothing.
    IfSet(fn(&Row) -> Option<String>),
    /// The key has no meaning here, and this is what Slurm prints when it is not set.
    Unset(&'static str),
}

pub const fn key<Row>(name: &'static str, value: fn(&Row) -> String) -> Key<Row> {
    Key { name, value: KeyValue::Of(value) }
}

pub const fn if_set<Row>(name: &'static str, value: fn(&Row) -> Option<String>) -> Key<Row> {
    Key { name, value: KeyValue::IfSet(value) }
}

pub const fn unset<Row>(name: &'static str, text: &'static str) -> Key<Row> {
    Key { name, value: KeyValue::Unset(text) }
}

/// The keys of each line of a record.
pub type Layout<Row> = &'static [&'static [Key<Row>]];

type Record = Vec<String>;

fn record<Row>(layout: Layout<Row>, row: &Row) -> Record {
    let word = |key: &Key<Row>| {
        let value = match key.value {
            KeyValue::Of(value) => value(row),
            KeyValue::IfSet(value) => value(row)?,
            KeyValue::Unset(text) => text.into(),
        };
        Some(format!("{}={value}", key.name))
    };
    let lines =
        layout.iter().map(|keys| keys.iter().filter_map(word).collect::<Vec<_>>().join(" "));
    lines.filter(|line| !line.is_empty()).collect()
}

/// Puts `details` after the line that starts with `start`.
fn insert_after(record: &mut Record, start: &str, details: Vec<String>) {
    let place = record
        .iter()
        .position(|line| line.starts_with(start))
        .map_or(record.len(), |place| place + 1);
    record.splice(place..place, details);
}

pub async fn run(args: &ParsedArgs, words: &[String]) -> Outcome {
    let first = words.first().map_or("", String::as_str);
    let (entity, subject) = match first.split_once('=') {
        Some((entity, subject)) => (entity, Some(subject)),
        None => (first, words.get(1).map(String::as_str)),
    };
    let is = |names: &[&str], least| names.iter().any(|name| abbreviates(entity, name, least));
    let (what, records) = if is(&["jobs", "jobid"], 1) {
        return print("job id", subject, jobs(args, subject).await?);
    } else if is(&["nodes", "nodename"], 1) {
        ("node name", nodes(args, subject).await?)
    } else if is(&["partitions", "partitionname"], 2) {
        ("partition name", partitions(subject).await?)
    } else if is(&["reservations", "reservationname"], 1) {
        ("reservation name", reservations(subject).await?)
    } else if is(&["steps"], 2) {
        ("job step id", steps(subject).await?)
    } else if is(&["config"], 1) {
        return say(cluster_records::config(&mut connect().await?, subject).await?);
    } else if is(&["hostnames", "hostlist", "hostlistsorted"], 5) {
        return print_hosts(entity, subject);
    } else {
        return Err(Quit::error(format!(
            "ttcc cannot show {}: use job, step, node, partition, reservation, config, hostnames or hostlist, or `sshare` for shares",
            quoted(entity)
        )));
    };
    let mut texts = Sorter::default();
    for record in records {
        texts.push(SortKey::default(), &text(args, &record))?;
    }
    print(what, subject, texts)
}

fn text(args: &ParsedArgs, record: &Record) -> String {
    let lines: Vec<_> = record.iter().map(|line| printable(line)).collect();
    if args.has("oneliner") { lines.join(" ") } else { lines.join("\n   ") + "\n" }
}

/// `what` is the kind of name that `subject` is.
fn print(what: &str, subject: Option<&str>, records: Sorter<String>) -> Outcome {
    match subject {
        _ if records.len() > 0 => say_sorted([], records),
        Some(name) => Err(Quit::error(format!("Invalid {what} specified: {}", quoted(name)))),
        None => say([format!("No {}s in the system", what.rsplit_once(' ').unwrap_or_default().0)]),
    }
}

fn print_hosts(entity: &str, list: Option<&str>) -> Outcome {
    let list = list.map(String::from).or(variable("SLURM_JOB_NODELIST"));
    let mut names = list_of_hosts(
        &list.ok_or_else(|| Quit::error("host list is empty: give one, or run this in a job"))?,
    )?;
    if abbreviates(entity, "hostnames", 5) {
        return say(names.iter().map(Name::to_string));
    }
    if entity.len() > "hostlist".len() {
        names.sort_by_cached_key(|name| SortKey::default().text(name));
    }
    say([compress_hosts(names.iter().map(Name::as_str))])
}

async fn jobs(args: &ParsedArgs, ids: Option<&str>) -> Outcome<Sorter<String>> {
    let mut client = connect().await?;
    let wanted = Wanted {
        ids: &jobs_of(&read_targets(ids)?),
        ended_since: Some((time::now() - MIN_JOB_AGE).0),
        with_priority: true,
        with_starts: true,
        ..Wanted::default()
    };
    let mut records = Sorter::default();
    let mut pages = RowPages::open(&mut client, &wanted).await?;
    while let Some(rows) = pages.next().await? {
        let steps = if args.has("details") {
            Some(JobDetails::fetch(&mut client, &rows).await?)
        } else {
            None
        };
        for row in &rows {
            let mut lines = record(JOB, row);
            if let Some(steps) = &steps {
                insert_after(
                    &mut lines,
                    "Requeue=",
                    vec![format!("DerivedExitCode={}", steps.derived_exit(row))],
                );
                insert_after(&mut lines, "Socks/Node=", job_records::lease_details(row));
            }
            // Slurm puts an array's waiting tasks before those that have started.
            let key = SortKey::default().number(row.id.id.0 as i64).number(row.tasks.is_none());
            records.push(rows::by_id(key, row), &text(args, &lines))?;
        }
    }
    Ok(records)
}

async fn steps(ids: Option<&str>) -> Outcome<Vec<Record>> {
    let mut client = connect().await?;
    let targets = read_targets(ids)?;
    let rows = rows::running(&mut client, &Wanted { ids: &jobs_of(&targets), ..Wanted::default() })
        .await?;
    Ok(running_steps(&mut client, rows, &targets)
        .await?
        .iter()
        .map(|step| record(STEP, step))
        .collect())
}

async fn nodes(args: &ParsedArgs, names: Option<&str>) -> Outcome<Vec<Record>> {
    let show = |row| {
        let mut lines = record(NODE, row);
        if args.has("details") {
            insert_after(&mut lines, "Gres=", record(NODE_DETAILS, row));
        }
        lines
    };
    Ok(nodes::fetch(&mut connect().await?, names).await?.iter().map(|row| show(row)).collect())
}

async fn partitions(name: Option<&str>) -> Outcome<Vec<Record>> {
    let mut client = connect().await?;
    let config = client.config().await?;
    let nodes = nodes::fetch(&mut client, None).await?;
    let wanted =
        config.partitions.iter().filter(|partition| name.is_none_or(|name| name == partition.name));
    Ok(wanted
        .map(|partition| record(PARTITION, &PartitionRow::new(partition, &config, &nodes)))
        .collect())
}

async fn reservations(name: Option<&str>) -> Outcome<Vec<Record>> {
    let mut client = connect().await?;
    let all = client.reservations().await?;
    let now = all.clock.unwrap_or_default().now_ms;
    let nodes = nodes::fetch(&mut client, None).await?;
    let wanted = all
        .reservations
        .into_iter()
        .filter(|it| name.is_none_or(|name| name.eq_ignore_ascii_case(&it.name)));
    Ok(wanted
        .map(|reservation| record(RESERVATION, &ReservationRow::new(reservation, now, &nodes)))
        .collect())
}
