//! `sprio`: each waiting job's place in the order, and what goes into it.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::filter::Filter;
use super::format::{Field, Format, Order, field, unset};
use super::getopt::{OptionTable, only_options, refuse};
use super::ids::jobs_of;
use super::job_row::JobRow;
use super::rows::{self, RowPages, Wanted};
use super::sshare::fair_share_factor;
use super::{CLUSTER, Outcome, connect, say_sorted};
use crate::model::Millis;
use crate::report::Sorter;
use crate::rpc::proto::JobState;

const OPTIONS: OptionTable = OptionTable {
    used: &[
        "M,clusters= federation o,format= j,jobs= local l,long h,noheader n,norm p,partition= sibling S,sort= u,user=",
    ],
    harmless: "v,verbose",
    refused: &[refuse(
        "w,weights",
        "a priority here is a place in the order, and no weighted sum; `ttctl why ID` explains one",
    )],
    variables: "SLURM_CLUSTERS:clusters SPRIO_FEDERATION:federation SPRIO_FORMAT:format SPRIO_LOCAL:local SPRIO_SIBLING:sibling",
};
const SHORT: &str = "%.15i %9r %.10Y %.10S %.10A %.10F";
const NORMALIZED: &str = "%.15i %9r %10y %10a %10f";
const LONG: &str = "%.15i %9r %.8u %.10Y %.10S %.10A %.10B %.10F %.10J %.10P %.10Q %.11N %.20T";

/// The age at which Slurm's factor reaches 1, by default.
const FULL_AGE: Millis = Millis::hours(7 * 24);
/// A factor is shown as a whole number by this weight.
const WEIGHT: f64 = 10_000.0;

/// Each factor is from 0 to 1.
struct Factors {
    row: JobRow,
    age: f64,
    fair_share: f64,
    class: f64,
}

pub async fn run(words: Vec<OsString>) -> Outcome {
    let args = only_options(words, OPTIONS)?;
    let default = if args.has("long") {
        LONG
    } else if args.has("norm") {
        NORMALIZED
    } else {
        SHORT
    };
    let format = Format::of(&args, default, FIELDS)?;
    let mut client = connect().await?;
    let filter = Filter::read(&args, &mut client).await?;
    let wanted =
        Wanted { ids: &jobs_of(&args.targets("jobs")?), with_priority: true, ..filter.wanted() };
    let order = Order::read(args.last("sort").unwrap_or("i"), FIELDS)?;
    let shares = client.shares().await?.shares;
    let standings: BTreeMap<_, _> =
        shares.iter().map(|share| ((share.account(), share.user()), share.standing)).collect();
    let factors = |row: JobRow| {
        let account = row.job.charged_account.as_deref().unwrap_or(row.job.account());
        let standing = standings.get(&(account, "")).or(standings.get(&("", &row.job.user)));
        let weights = row.config.classes.iter().map(|class| class.weight);
        let own_weight = row
            .config
            .classes
            .iter()
            .find(|class| class.name == row.job.qos)
            .map_or(0.0, |class| class.weight);
        Factors {
            age: (row.wait().seconds() / FULL_AGE.seconds()).min(1.0),
            fair_share: fair_share_factor(standing.copied().unwrap_or(0.0)),
            class: own_weight / weights.fold(f64::MIN_POSITIVE, f64::max),
            row,
        }
    };
    let is_shown = |row: &JobRow| {
        row.job.state() == JobState::Pending && row.job.eligible_ms.is_some() && filter.admits(row)
    };
    let mut lines = Sorter::default();
    let mut pages = RowPages::open(&mut client, &wanted).await?;
    while let Some(rows) = pages.next().await? {
        for factors in rows.into_iter().filter(is_shown).map(factors) {
            lines.push(
                rows::by_id(order.key(&factors), &factors.row),
                &format.line(Some(&factors)),
            )?;
        }
    }
    say_sorted(format.heading(&args), lines)
}

fn weighted(factor: f64) -> String {
    format!("{:.0}", factor * WEIGHT)
}

fn normalized(factor: f64) -> String {
    format!("{factor:.7}")
}

const FIELDS: &[Field<Factors>] = &[
    field("AgeNormalized", "AGE", |job: &Factors| normalized(job.age)).letter('a'),
    field("Age", "AGE", |job: &Factors| weighted(job.age)).letter('A'),
    unset("AssocNormalized", "ASSOC", "0.0000000").letter('b'),
    unset("Assoc", "ASSOC", "0").letter('B'),
    unset("Cluster", "CLUSTER", CLUSTER).letter('c'),
    field("FairShareNormalized", "FAIRSHARE", |job: &Factors| normalized(job.fair_share))
        .letter('f'),
    field("FairShare", "FAIRSHARE", |job: &Factors| weighted(job.fair_share)).letter('F'),
    field("JobID", "JOBID", |job: &Factors| job.row.number.to_string()).letter('i'),
    unset("JobSizeNormalized", "JOBSIZE", "0.0000000").letter('j'),
    unset("JobSize", "JOBSIZE", "0").letter('J'),
    field("Nice", "NICE", |job: &Factors| job.row.job.nice().to_string())
        .letter('N')
        .sorted_by(|job| job.row.job.nice().into()),
    field("Account", "ACCOUNT", |job: &Factors| job.row.job.account().into()).letter('o'),
    field("QOSName", "QOSNAME", |job: &Factors| job.row.job.qos.clone()).letter('n'),
    unset("PartitionNormalized", "PARTITION", "0.0000000").letter('p'),
    unset("PartitionFactor", "PARTITION", "0").letter('P'),
    field("QOSNormalized", "QOS", |job: &Factors| normalized(job.class)).letter('q'),
    field("QOS", "QOS", |job: &Factors| weighted(job.class)).letter('Q'),
    field("Partition", "PARTITION", |job: &Factors| job.row.job.partition.clone()).letter('r'),
    field("Site", "SITE", |job: &Factors| job.row.job.priority.to_string()).letter('S'),
    unset("TRESNormalized", "TRES", "").letter('t'),
    unset("TRES", "TRES", "").letter('T'),
    field("User", "USER", |job: &Factors| job.row.job.user.clone()).letter('u'),
    field("PriorityNormalized", "PRIORITY", |job: &Factors| job.row.priority_as_fraction())
        .letter('y'),
    field("Priority", "PRIORITY", |job: &Factors| job.row.priority().to_string()).letter('Y'),
];
