//! The options of `sbatch`, `srun` and `salloc`.

use std::ffi::OsString;

use super::getopt::{self, OptionTable, ParsedArgs};
use super::{Outcome, variable};

const COMMON: &str = "A,account= b,begin= D,chdir= M,clusters|cluster= comment= C,constraint= \
    cpus-per-gpu= c,cpus-per-task= d,dependency= x,exclude= exclusive? G,gpus= gpus-per-node= \
    gpus-per-task= gres= H,hold J,job-name= mem= mem-per-cpu= mem-per-gpu= mincpus= w,nodelist= \
    nice? N,nodes= n,ntasks= ntasks-per-gpu= ntasks-per-node|tasks-per-node= p,partition= prefer= q,qos= \
    Q,quiet signal= t,time= m,distribution= gpu-bind= propagate? mail-type= mail-user=";
const FILES: &str = "e,error= export= i,input= open-mode= o,output=";

const HARMLESS: &str = "acctg-freq= contiguous cpu-freq= delay-boot= gres-flags= hint= \
    mem-bind= ntasks-per-core= ntasks-per-socket= s,oversubscribe profile= \
    spread-job switches= threads-per-core= time-min= use-min-nodes v,verbose \
    wait-all-nodes= wckey= gpu-freq= get-user-env? priority=";
const REFUSED: &str = "bb= bbf= batch= container= cores-per-socket= S,core-spec= deadline= \
    export-file= B,extra-node-info= gid= gpus-per-socket= L,licenses= mcs-label= \
    network= k,no-kill? F,nodefile= O,overcommit reboot reservation= sockets-per-node= thread-spec= \
    tmp= uid= x11? multi-prog het-group= prolog= epilog= task-prolog= task-epilog= bcast? I,immediate? \
    r,relative= no-shell test-only";

pub const SBATCH: OptionTable = OptionTable {
    used: &[
        COMMON,
        FILES,
        "a,array= ignore-pbs kill-on-invalid-dep= no-requeue parsable requeue W,wait wrap=",
    ],
    harmless: HARMLESS,
    refused: REFUSED,
};
pub const SRUN: OptionTable = OptionTable {
    used: &[
        COMMON,
        FILES,
        "cpu-bind|cpu_bind= exact jobid= K,kill-on-bad-exit? l,label mpi= overlap pty u,unbuffered W,wait=",
    ],
    harmless: HARMLESS,
    refused: REFUSED,
};
pub const SALLOC: OptionTable =
    OptionTable { used: &[COMMON], harmless: HARMLESS, refused: REFUSED };

/// Sets of options that exclude each other. The sources of options are the script, the environment
/// and the command line, in that order, and one that gives any option of a set replaces all of that
/// set from earlier ones.
pub const GROUPS: &[&[&str]] = &[
    &["mem", "mem-per-cpu", "mem-per-gpu"],
    &["requeue", "no-requeue"],
    &["cpus-per-task", "cpus-per-gpu"],
    &["mail-type"],
];

/// Pairs the name of a variable, after `SBATCH_` or `SALLOC_`, with the option that it stands for.
const VARIABLES: &str = "ACCOUNT:account= CLUSTERS:clusters= CONSTRAINT:constraint= \
    CPUS_PER_GPU:cpus-per-gpu= EXCLUSIVE:exclusive GPUS:gpus= GPUS_PER_NODE:gpus-per-node= \
    GPUS_PER_TASK:gpus-per-task= GRES:gres= JOB_NAME:job-name= MEM_PER_CPU:mem-per-cpu= \
    MEM_PER_GPU:mem-per-gpu= MEM_PER_NODE:mem= PARTITION:partition= QOS:qos= RESERVATION:reservation= \
    SIGNAL:signal= TIMELIMIT:time= WCKEY:wckey=";
const OF_SBATCH: &str = "ARRAY_INX:array= ERROR:error= EXPORT:export= IGNORE_PBS:ignore-pbs INPUT:input= \
    NO_REQUEUE:no-requeue OPEN_MODE:open-mode= OUTPUT:output= REQUEUE:requeue WAIT:wait";

/// The options that variables with this prefix give.
pub fn from_environment(prefix: &str, table: OptionTable) -> Outcome<ParsedArgs> {
    let own = OF_SBATCH.split_whitespace().filter(|_| prefix == "SBATCH_");
    let word = |pair: &str| -> Option<OsString> {
        let (name, option) = pair.split_once(':')?;
        let value = variable(&format!("{prefix}{name}"))?;
        Some(format!("--{option}{}", if option.ends_with('=') { &value } else { "" }).into())
    };
    let words = VARIABLES.split_whitespace().chain(own).filter_map(word).collect();
    Ok(getopt::parse(words, table, true)?.0)
}
