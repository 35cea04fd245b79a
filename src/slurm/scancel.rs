//! `scancel`.

use std::ffi::OsString;

use super::getopt::{self, OptionTable};
use super::rows::{self, JobRow};
use super::{Outcome, Quit, connect};
use crate::model::{SignalSpec, quoted};
use crate::report::remark;
use crate::rpc::proto::{Action, JobState, Reach};

const FILTERS: [&str; 8] =
    ["account", "me", "name", "nodelist", "partition", "qos", "state", "user"];
const OPTIONS: OptionTable = OptionTable {
    used: &[
        "A,account= b,batch M,clusters|cluster= f,full me n,name|jobname= w,nodelist= p,partition= \
        q,qos= Q,quiet s,signal= t,state= u,user= v,verbose",
    ],
    harmless: "ctld H,hurry",
    refused: "i,interactive R,reservation= wckey= sibling=",
};

pub async fn run(words: Vec<OsString>) -> Outcome {
    let (args, words) = getopt::parse(words, OPTIONS, false)?;
    args.check_cluster()?;
    rows::warn_of_unknown_users(&args);
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let ids = rows::read_ids(words.iter().map(|word| &**word))?;
    let states = rows::read_states(&args, "state")?;
    // An empty filter, as from a variable that is not set, must not stand for every job.
    let filtered = FILTERS.iter().any(|&filter| !args.list(filter).is_empty()) || args.has("me");
    if ids.is_empty() && !filtered {
        return Err(Quit::error("No job identification provided"));
    }
    let unknown = |_: &str, text: &str| {
        text.parse::<SignalSpec>()
            .map_err(|_| Quit::error(format!("Unknown job signal: {}", quoted(text))))
    };
    let reach = match (args.has("full"), args.has("batch")) {
        (true, _) => Reach::All,
        (false, true) => Reach::Script,
        (false, false) => Reach::Steps,
    };
    let signal = args.read("signal", unknown)?.map(|signal| signal.number);
    let signal = signal.filter(|&number| number != nix::libc::SIGKILL || reach != Reach::Steps);

    let mut client = connect().await?;
    let config = client.config().await?;
    let mut failed = false;
    let mut complain = |why: String, fails: bool| {
        if fails || args.has("verbose") {
            remark(format_args!("scancel: error: Kill job error on {why}"));
        }
        failed |= fails;
    };
    let mut targets = ids.clone();
    if filtered || signal.is_some() {
        let mut rows = rows::fetch(&mut client, &ids, None).await?;
        rows.retain(|row| {
            let is_live = if signal.is_some() {
                row.job.state() == JobState::Running
            } else {
                !row.job.has_ended()
            };
            let in_scope =
                config.admin || !ids.is_empty() || args.has("user") || row.job.user == config.user;
            is_live
                && (states.is_empty() || states.contains(&row.job.state_name()))
                && row.is_chosen(&args, &config.user)
                && in_scope
        });
        let missing = ids.iter().filter(|id| {
            !filtered && rows.iter().all(|row| row.id.id != id.id && row.number != id.id.0)
        });
        for id in missing {
            complain(format!("job id {id}: it is not running"), true);
        }
        // Waiting tasks go first, or each running one that ended would let another start.
        rows.sort_by_key(|row| row.job.state() == JobState::Running);
        let whole =
            |row: &JobRow| states.is_empty() && !args.has("nodelist") && row.tasks.is_some();
        targets = rows
            .into_iter()
            .flat_map(|row| if whole(&row) { vec![row] } else { row.unfolded() })
            .map(|row| row.id)
            .collect();
    }
    for id in targets {
        let done = match signal {
            Some(number) => client.signal(id, number, reach).await,
            None => client.control(id, Action::Cancel).await,
        };
        if let Err(why) = done {
            let is_live = client
                .find(id)
                .await?
                .and_then(|reply| reply.job)
                .is_some_and(|job| !job.has_ended());
            complain(format!("job id {id}: {why}"), is_live);
        }
    }
    Quit::status(failed.into())
}
