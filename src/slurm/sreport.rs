//! `sreport`: who used how much over a period, added up from every attempt in the history.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Range;

use super::getopt::{OptionTable, ParsedArgs, abbreviates, with_variables};
use super::job_row::{JobRow, user_entry};
use super::listing::{Column, LAYOUT_OPTIONS, Listing, column};
use super::rows::{RowPages, Wanted};
use super::steps::JobDetails;
use super::values::{bad, count};
use super::{CLUSTER, Outcome, Quit, connect, nodes, say, time};
use crate::model::{Millis, Time, quoted};
use crate::rpc::Client;

const OPTIONS: OptionTable = OptionTable {
    used: &[
        LAYOUT_OPTIONS,
        "a,all_clusters M,clusters|cluster= federation local Q,quiet t,time= T,tres=",
    ],
    harmless: "v,verbose",
    refused: &[],
    variables: "SLURM_CLUSTERS:clusters SREPORT_CLUSTER:clusters SREPORT_TRES:tres",
};

#[derive(Clone, Copy, PartialEq)]
enum Report {
    AccountByUser,
    UserByAccount,
    TopUsers,
    Utilization,
}

/// The words after the report's name.
struct Request<'a> {
    period: Range<Time>,
    accounts: Vec<&'a str>,
    users: Vec<&'a str>,
    format: Option<&'a str>,
    top_count: usize,
    unit: Unit,
}

/// How `-t` has amounts of time shown.
#[derive(Clone, Copy)]
struct Unit {
    name: &'static str,
    /// Absent if only a percentage is shown.
    seconds: Option<f64>,
    with_percent: bool,
}

/// Seconds of each TRES, by its name.
type Usage = BTreeMap<String, f64>;

struct ReportRow {
    account: String,
    user: String,
    tres: String,
    /// In seconds of that TRES, as is `capacity`.
    used: f64,
    capacity: f64,
    unit: Unit,
}

pub async fn run(words: Vec<OsString>) -> Outcome {
    let (args, words) = with_variables(words, OPTIONS)?;
    let is = |place: usize, name, least| {
        words.get(place).is_some_and(|word| abbreviates(word, name, least))
    };
    let report = if is(0, "cluster", 1) && is(1, "AccountUtilizationByUser", 1) {
        Report::AccountByUser
    } else if is(0, "cluster", 1) && is(1, "UserUtilizationByAccount", 2) {
        Report::UserByAccount
    } else if is(0, "cluster", 1) && is(1, "Utilization", 2) {
        Report::Utilization
    } else if is(0, "user", 1) && is(1, "TopUsage", 1) {
        Report::TopUsers
    } else {
        return Err(Quit::error(
            "ttcc has the reports `cluster AccountUtilizationByUser`, `cluster UserUtilizationByAccount`, \
             `cluster Utilization` and `user TopUsage`: name one, or use `ttctl usage`",
        ));
    };
    let request = Request::read(&args, &words[2..])?;
    let default = report.default_format(args.has("tres"));
    let listing = Listing::choose(request.format.unwrap_or(&default), COLUMNS)?;
    let mut client = connect().await?;
    let usage = request.usage(&mut client).await?;
    let mut capacity = nodes::total_tres(&nodes::fetch(&mut client, None).await?).amounts();
    let mut names: Vec<String> = if args.has("tres") {
        args.list("tres").iter().map(|name| name.to_lowercase()).collect()
    } else {
        vec!["cpu".into()]
    };
    if names == ["all"] {
        names = capacity.iter().map(|(name, _)| name.clone()).collect();
    } else if let Some(name) = names.iter().find(|name| {
        !name.starts_with("gres/gpu") && !["cpu", "mem", "node", "billing"].contains(&name.as_str())
    }) {
        return Err(bad("tres", name, "cpu, mem, node, billing, gres/gpu, gres/gpu:TYPE or all"));
    }
    capacity.retain(|(name, _)| names.contains(name));

    let length = (request.period.end - request.period.start).seconds();
    let mut rows = Vec::new();
    for ((account, user), used) in report.lines(usage, &names[0], request.top_count) {
        rows.extend(names.iter().map(|name| {
            ReportRow {
                account: account.clone(),
                user: user.clone(),
                tres: name.clone(),
                used: used.get(name).copied().unwrap_or(0.0),
                capacity: capacity
                    .iter()
                    .find(|(own, _)| own == name)
                    .map_or(0.0, |&(_, count)| count as f64 * length),
                unit: request.unit,
            }
        }));
    }
    if !args.has("noheader") {
        say(report.heading(&request, args.has("tres")))?;
    }
    listing.print(&args, rows)
}

impl<'a> Request<'a> {
    fn read(args: &ParsedArgs, words: &'a [String]) -> Outcome<Self> {
        let now = time::now();
        let midnight = time::past("end", "midnight", now)?;
        let mut request = Self {
            period: midnight - Millis::hours(24)..midnight,
            accounts: Vec::new(),
            users: Vec::new(),
            format: None,
            top_count: 10,
            unit: args
                .read("time", Unit::read)?
                .map_or_else(|| Unit::read("time", "minutes"), Ok)?,
        };
        for word in words.iter().filter(|word| !["tree", "group"].contains(&&*word.to_lowercase()))
        {
            let (key, value) = word.split_once('=').unwrap_or(("", word));
            match ["start", "end", "accounts", "users", "format", "topcount", "clusters"]
                .into_iter()
                .find(|name| abbreviates(key, name, 1))
            {
                Some("start") => request.period.start = time::past(key, value, now)?,
                Some("end") => request.period.end = time::past(key, value, now)?,
                Some("accounts") => request.accounts.extend(value.split(',')),
                Some("users") => request.users.extend(value.split(',')),
                Some("format") => request.format = Some(value),
                Some("topcount") => request.top_count = count(key, value)? as usize,
                Some("clusters") if value == CLUSTER => {}
                _ => {
                    return Err(Quit::error(format!(
                        "ttcc cannot select by {}: use start, end, accounts, users, format or topcount",
                        quoted(word)
                    )));
                }
            }
        }
        // The default end is today's midnight, which a start of today would pass.
        if request.period.is_empty() && request.period.end == midnight {
            request.period.end = now;
        }
        if request.period.is_empty() {
            return Err(Quit::error("the period is empty: give a start that is before the end"));
        }
        Ok(request)
    }

    /// By account and user.
    async fn usage(&self, client: &mut Client) -> Outcome<BTreeMap<(String, String), Usage>> {
        let users = self.users.iter().map(|&user| user.into()).collect();
        let wanted = Wanted { ended_since: Some(self.period.start.0), users, ..Wanted::default() };
        let mut pages = RowPages::open(client, &wanted).await?;
        let mut all = BTreeMap::new();
        while let Some(jobs) = pages.next().await? {
            let ran_before =
                jobs.iter().filter(|row| row.job.attempt > 1 || row.job.leases.is_empty());
            let details = JobDetails::fetch(client, ran_before).await?;
            for attempt in jobs.into_iter().flat_map(|row| details.attempts_of(row)) {
                self.count(&attempt, &mut all);
            }
        }
        Ok(all)
    }

    fn count(&self, row: &JobRow, all: &mut BTreeMap<(String, String), Usage>) {
        let Some(start) = row.job.started_ms.map(Time) else { return };
        let ran = Time(row.job.finished_ms.unwrap_or(row.now)).min(self.period.end)
            - start.max(self.period.start);
        let account = row.job.charged_account.as_deref().unwrap_or(row.job.account());
        if ran > Millis::ZERO && (self.accounts.is_empty() || self.accounts.contains(&account)) {
            let usage = all.entry((account.into(), row.job.user.clone())).or_default();
            let amounts = row.held_tres().amounts().into_iter();
            add(usage, amounts.map(|(name, count)| (name, count as f64 * ran.seconds())));
        }
    }
}

fn add(usage: &mut Usage, amounts: impl IntoIterator<Item = (String, f64)>) {
    for (name, seconds) in amounts {
        *usage.entry(name).or_default() += seconds;
    }
}

impl Report {
    /// Each line's account and user, which may be blank for a total, and its usage.
    fn lines(
        self,
        mut usage: BTreeMap<(String, String), Usage>,
        first_tres: &str,
        top_count: usize,
    ) -> Vec<((String, String), Usage)> {
        let mut total = Usage::new();
        for ((account, _), used) in usage.clone() {
            if self == Self::AccountByUser && !account.is_empty() {
                add(usage.entry((account, String::new())).or_default(), used.clone());
            }
            add(&mut total, used);
        }
        let mut lines = Vec::from_iter(usage);
        match self {
            Self::Utilization => return vec![(Default::default(), total)],
            Self::AccountByUser if lines.is_empty() => {}
            // As in Slurm, the account `root` stands for the whole cluster.
            Self::AccountByUser => lines.insert(0, (("root".into(), String::new()), total)),
            Self::UserByAccount | Self::TopUsers => {
                let amount = |used: &Usage| used.get(first_tres).copied().unwrap_or(0.0);
                lines.sort_by(|a, b| amount(&b.1).total_cmp(&amount(&a.1)));
                lines.truncate(if self == Self::TopUsers { top_count } else { usize::MAX });
            }
        }
        lines
    }

    fn default_format(self, names_tres: bool) -> String {
        let amount = if names_tres { "TRESName,Used" } else { "Used,Energy" };
        match self {
            Self::AccountByUser => format!("Cluster,Account,Login,Proper,{amount}"),
            Self::UserByAccount | Self::TopUsers => {
                format!("Cluster,Login,Proper,Account,{amount}")
            }
            Self::Utilization => format!(
                "Cluster,{}Allocated,Down,PlannedDown,Idle,Planned,Reported",
                if names_tres { "TRESName," } else { "" }
            ),
        }
    }

    fn heading(self, request: &Request, names_tres: bool) -> [String; 4] {
        let Range { start, end } = request.period;
        let period = format!(
            "{} - {}",
            time::moment(Some(start.0), ""),
            time::moment(Some((end - Millis::secs(1)).0), "")
        );
        let length = format!("({:.0} secs)", (end - start).seconds());
        let title = match self {
            Self::AccountByUser => format!("Cluster/Account/User Utilization {period} {length}"),
            Self::UserByAccount => format!("Cluster/User/Account Utilization {period} {length}"),
            Self::TopUsers => format!("Top {} Users {period} {length}", request.top_count),
            Self::Utilization => format!("Cluster Utilization {period}"),
        };
        let unit = format!(
            "Usage reported in {} {}",
            if names_tres { "TRES" } else { "CPU" },
            request.unit.name
        );
        ["-".repeat(80), title, unit, "-".repeat(80)]
    }
}

impl Unit {
    fn read(option: &str, text: &str) -> Outcome<Self> {
        let unit = |name, seconds, with_percent| Self { name, seconds, with_percent };
        let known = [
            ("seconds", unit("Seconds", Some(1.0), false)),
            ("minutes", unit("Minutes", Some(60.0), false)),
            ("hours", unit("Hours", Some(3600.0), false)),
            ("percent", unit("Percentage of Total", None, true)),
            ("secper", unit("Seconds/Percentage of Total", Some(1.0), true)),
            ("minper", unit("Minutes/Percentage of Total", Some(60.0), true)),
            ("hourper", unit("Hours/Percentage of Total", Some(3600.0), true)),
        ];
        let found = known.into_iter().find(|(name, _)| abbreviates(text, name, 1));
        found.map(|(_, unit)| unit).ok_or_else(|| {
            bad(option, text, "Seconds, Minutes, Hours, Percent, SecPer, MinPer or HourPer")
        })
    }
}

impl ReportRow {
    fn amount(&self, seconds: f64) -> String {
        let percent = format!(
            "{:.2}%",
            if self.capacity > 0.0 { 100.0 * seconds / self.capacity } else { 0.0 }
        );
        match self.unit.seconds {
            None => percent,
            Some(unit) if self.unit.with_percent => format!("{:.0}({percent})", seconds / unit),
            Some(unit) => format!("{:.0}", seconds / unit),
        }
    }
}

/// No record is kept of when nodes were down, so that time counts as idle.
const COLUMNS: &[Column<ReportRow>] = &[
    column("Accounts", 15, |row: &ReportRow| row.account.clone()).titled("Account"),
    column("Allocated", 16, |row| row.amount(row.used)),
    column("Clusters", 9, |_| CLUSTER.into()).titled("Cluster"),
    column("Down", 10, |row| row.amount(0.0)),
    column("Energy", 8, |_| "0".into()),
    column("Idle", 16, |row| row.amount((row.capacity - row.used).max(0.0))),
    column("Login", 9, |row| row.user.clone()),
    column("Planned", 10, |row| row.amount(0.0)),
    column("PlannedDown", 10, |row: &ReportRow| row.amount(0.0)).titled("PLND Down"),
    column("ProperName", 15, |row: &ReportRow| {
        user_entry(&row.user).map(|user| user.full_name.clone()).unwrap_or_default()
    })
    .titled("Proper Name"),
    column("Reported", 18, |row| row.amount(row.capacity)),
    column("TRESName", 14, |row: &ReportRow| row.tres.clone()).titled("TRES Name"),
    column("Used", 16, |row| row.amount(row.used)),
];
