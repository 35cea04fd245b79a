//! Why a request changed nothing. Each message gives the cause and the remedy.

use super::infeasible::infeasible;
use super::phrases;
use crate::engine::{BadRequest, Conflict, Denial, MaxTimeOf, NeverFits, Refusal, RestoreError};
use crate::model::{Millis, Name, Speed, quoted, suggestion};

/// How many jobs or reservations a message names.
const MAX_NAMED: usize = 5;

pub fn refusal(refusal: &Refusal) -> String {
    match refusal {
        Refusal::UnknownJob(job) => {
            format!("there is no job {job}: `ttctl queue --all` lists the jobs that exist")
        }
        Refusal::Denied(why) => denial(why),
        Refusal::BadRequest(why) => bad_request(why),
        Refusal::NeverFits(why) => format!("this job could never run: {}", never_fits(why)),
        Refusal::Conflict(why) => conflict(why),
    }
}

pub fn restore_error(error: RestoreError) -> String {
    match error {
        RestoreError::LeasesNotFree(job) => {
            format!("job {job} holds leases that its nodes do not have free")
        }
        RestoreError::ReservationOnUnknownNode => {
            "a reservation names a node that is not on record".into()
        }
    }
}

fn denial(denial: &Denial) -> String {
    match denial {
        Denial::NotOwner { job, owner } => {
            format!("job {job} belongs to {owner}: only they or an administrator can do that")
        }
        Denial::HeldByAdmin(job) => {
            format!("job {job} is held by an administrator: ask one to release it")
        }
        Denial::ExtendsRunningJob(job) => {
            format!("job {job} is running: only an administrator can give it more time")
        }
        Denial::PriorityNeedsAdmin => {
            "only an administrator can set --priority: to order your own jobs, use --nice".into()
        }
        Denial::SuspensionNeedsAdmin => {
            "only an administrator can suspend or resume a job: to pause your own, send it STOP"
                .into()
        }
        Denial::NotInAccount { user, account } => format!(
            "{user} is not a member of account {account}: choose another, or ask an administrator \
             to add you to [account.{account}]"
        ),
        Denial::QosNotAllowed { user, qos } => format!(
            "{user} may not use QoS {qos}: choose another class, or ask an administrator to add \
             you or your account to [qos.{qos}]"
        ),
        Denial::PartitionNotAllowed { user, partition, accounts } => {
            let for_accounts = if accounts.is_empty() {
                String::new()
            } else {
                format!(
                    ", which is for --account {}",
                    first_few(accounts.iter().map(Name::to_string))
                )
            };
            format!(
                "{user} may not use partition {partition}{for_accounts}: choose another with --partition, or ask an administrator"
            )
        }
        Denial::MaintenanceNeedsAdmin => {
            "only an administrator can make or cancel a maintenance window: ask one".into()
        }
        Denial::MayNotReserve { user, account } => format!(
            "{user} may not reserve for account {account}: ask an administrator to do it, or to \
             make you a member of [account.{account}] and set its may_reserve"
        ),
    }
}

fn bad_request(fault: &BadRequest) -> String {
    match fault {
        BadRequest::Malformed(why) => why.to_string(),
        BadRequest::ArrayTooLarge { tasks, most } => format!(
            "an array of {tasks} tasks is over this cluster's max_array_size: split it into arrays \
             of {most}"
        ),
        BadRequest::UnknownQos { name, known } => {
            let remedy = suggestion(name, known.iter().map(|class| &**class));
            format!("{} is not a QoS class; {remedy}", quoted(name))
        }
        BadRequest::UnknownAccount { name, usable } if usable.is_empty() => {
            format!(
                "{} is not an account, and you belong to none: leave --account out",
                quoted(name)
            )
        }
        BadRequest::UnknownAccount { name, usable } => {
            let remedy = suggestion(name, usable.iter().map(Name::as_str));
            format!("{} is not an account; {remedy}", quoted(name))
        }
        BadRequest::UnknownNode(name) => {
            format!("there is no node {}: `ttctl nodes` lists them", quoted(name))
        }
        BadRequest::UnknownPartition { name, known } => {
            let remedy = suggestion(name, known.iter().map(|partition| partition.as_str()));
            format!("{} is not a partition; {remedy}", quoted(name))
        }
        BadRequest::OverMaxTime { limit, slowest, of, most } => {
            let max_time = match of {
                MaxTimeOf::Partition(name) => format!("that of partition {name}"),
                MaxTimeOf::Qos(name) => format!("that of QoS {name}"),
                MaxTimeOf::Cluster => "this cluster's max_time".into(),
            };
            if *slowest == Speed::ONE {
                return format!(
                    "a time limit of {limit} is over {max_time}: ask for at most {most}"
                );
            }
            format!(
                "a time limit of {limit} is {} at speed {slowest}, which is over {max_time}: ask for at most {most}, \
                 or leave the slowest type out of --speed",
                slowest.time_for(*limit)
            )
        }
        BadRequest::SpeedOfUnknownType { name, known } => {
            let remedy = suggestion(name, known.iter().map(|gpu_type| &**gpu_type));
            format!("there is a speed for '{name}', and no node has that type of GPU; {remedy}")
        }
        BadRequest::NoSpeedForType(name) => {
            format!("it asks for {name} GPUs, and gives no speed for them: add {name}=N to --speed")
        }
        BadRequest::UnknownDependency(trigger) => format!(
            "the dependency {trigger} names a job that does not exist: `ttctl queue --all` lists \
             those that do"
        ),
        BadRequest::NoCorrespondingTask { index, array } => format!(
            "task {index} has no counterpart in array {array}: with aftercorr, use only indices \
             that both arrays have"
        ),
        BadRequest::CircularDependency(job) => {
            format!("job {job} would wait for itself: name only jobs that do not depend on it")
        }
        BadRequest::CommentOfNativeJob(job) => {
            format!(
                "job {job} was not submitted with Slurm's commands, and has no comment: rename it"
            )
        }
        BadRequest::ThrottleOfPlainJob(job) => {
            format!("job {job} is not an array: give --throttle the id of a whole array")
        }
        BadRequest::ReservationEndsTooEarly => {
            "it would be over before it began: give a later end".into()
        }
        BadRequest::UnknownReservation(name) => {
            format!("there is no reservation {}: `ttctl reservations` lists them", quoted(name))
        }
        BadRequest::UnusableSettings(error) => restore_error(*error),
    }
}

fn never_fits(cause: &NeverFits) -> String {
    match cause {
        NeverFits::OnAnyNode(cause) => infeasible(cause),
        NeverFits::OverGpuLimit { wanted, tenant, class, gpu_type, most } => {
            let class = phrases::in_class(class.as_ref());
            let of_type =
                gpu_type.as_ref().map(|name| format!(" of type {name}")).unwrap_or_default();
            let tenant = phrases::tenant(tenant);
            format!(
                "it asks for {wanted} GPUs, and {tenant} may hold at most {most}{of_type}{class}"
            )
        }
    }
}

fn conflict(conflict: &Conflict) -> String {
    match conflict {
        Conflict::TooManyJobs { user, most } => format!(
            "{user} has {most} unfinished jobs, which is this cluster's max_jobs_per_user: wait for \
             some to end, or use an array"
        ),
        Conflict::NotRunning(job) => {
            format!("job {job} is not running: name one that is, or hold this one if it waits")
        }
        Conflict::RequeueOfWaitingJob(job) => {
            format!("job {job} is still waiting: there is nothing to requeue")
        }
        Conflict::RequeueWhileCancelling(job) => {
            format!("job {job} is being cancelled: requeue it once it has ended")
        }
        Conflict::RequeueOfInteractiveJob(job) => {
            format!("job {job} is interactive: start another with `ttctl run`")
        }
        Conflict::HoldOfRunningJob(job) => {
            format!("job {job} is already running: only a waiting job can be held")
        }
        Conflict::ControlOfEndedJob { job, state } => {
            format!("job {job} has already ended as {state}: `ttctl requeue {job}` runs it again")
        }
        Conflict::UpdateOfEndedJob { job, state } => {
            format!("job {job} has already ended as {state}: submit it again")
        }
        Conflict::UpdateOfRunningJob(job) => format!(
            "job {job} is running, so only its name, time limit, class, deadline, nice and priority can \
             change: cancel it and submit it again"
        ),
        Conflict::ClassOfRunningJob(job) => format!(
            "job {job} is running, and the two classes differ in their limits or in what they are \
             charged: cancel it and submit it again"
        ),
        Conflict::NotWaiting(job) => {
            format!(
                "job {job} is not a single job that waits: report the end of any earlier attempt first"
            )
        }
        Conflict::LeasesNotFree(job) => {
            format!(
                "job {job} has started on what its nodes do not have free: report the nodes and the ends of other jobs first"
            )
        }
        Conflict::ReservationNameTaken(name) => {
            format!("there is a reservation {} already: choose another name", quoted(name))
        }
        Conflict::TooManyReservations { most } => {
            format!("there are {most} reservations, which is the most: wait for one to end")
        }
        Conflict::TooFewDevices { node, device, has, wanted } => {
            format!("node {node} has {has} {device}, and not {wanted}: see `ttctl nodes`")
        }
        Conflict::TooFewCores { node } => {
            format!("node {node} has fewer cores than that: see `ttctl nodes`")
        }
        Conflict::AlreadyReserved { node, by } => {
            let names = first_few(by.iter().map(|name| quoted(name)));
            format!(
                "node {node} is reserved for part of that time by {names}: see `ttctl reservations`"
            )
        }
        Conflict::JobsInTheWay { jobs, clear_in } => {
            let jobs = first_few(jobs.iter().map(ToString::to_string));
            let remedy = match clear_in {
                // The extra minute leaves time to type the command again.
                Some(wait) => format!("start in {} or later", *wait + Millis::minutes(1)),
                None => "wait for them, since not all have a limit".into(),
            };
            format!(
                "jobs of other accounts may still be running then ({jobs}): {remedy}, or let them \
                 run into it with --force"
            )
        }
    }
}

fn first_few(names: impl Iterator<Item = String>) -> String {
    names.take(MAX_NAMED).collect::<Vec<_>>().join(", ")
}
