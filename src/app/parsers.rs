//! Damaged input, thrown at every parser of text. Traces have their own such test, which also replays them.

use std::ffi::OsString;
use std::str::FromStr;

use clap::Parser;
use proptest::prelude::*;

use crate::cli::{directives, submission};
use crate::model::{
    ArraySpec, AttemptId, Constraint, Cores, Dependency, Gpus, JobRef, Memory, Millis, Ranking,
    SignalSpec, Slowdown, Speeds, expand_hosts,
};
use crate::rpc::Token;
use crate::testing::{damaged, edits, seeded};
use crate::trace::read_cluster;

/// Returns whether the text was accepted.
type Parse = fn(&str) -> bool;

fn parses<T: FromStr>(text: &str) -> bool {
    text.parse::<T>().is_ok()
}

fn words(text: &str) -> Vec<OsString> {
    text.split(' ').map(OsString::from).collect()
}

const CLUSTER: &str = "[scheduler]\nmax_wait = '2h'\nkeep_history = '9d'\nslowdown = 'a'\nmax_gpus_per_user = 4\n\
    [lyapunov]\nv_max = 20\n[slowdowns]\na = '1=9,0.5=12'\n[qos.x]\nweight = 2\n\
    [[pool]]\nname = 'p'\nmemory = '1T'\n[[node]]\nname = 'n[01-04]'\ncores = 8\n\
    gpus = { t4 = 2 }\ndevices = { sdr = ['/dev/a'] }\npool = 'p'\nfar_nodes = [1]\n\
    [[partition]]\nname = 's'\nnodes = 'n[01-02]'\nmax_time = '1h'\n[account.a]\nmay_reserve = true\n\
    shares = 3\ngpu_hours = 50\nbudget_period = '30d'\nmax_gpus_by_type = { t4 = 2 }\n\
    [qos.s]\npreemptible = true\nusage_factor = 0.25\nmax_time = '2d'\n\
    [[node]]\nname = 'o'\ncores = 1\nowner = 'a'\nguests = 'preemptible'\nguest_max_time = '4h'\n";

const TOKEN: &str = "00112233445566778899aabbccddeeff.19a2b3c4d5e.\
    00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff";

/// Each with input that it accepts.
const PARSERS: &[(Parse, &str)] = &[
    (parses::<Millis>, "1-02:03:04"),
    (parses::<Millis>, "2h30m1.5s"),
    (parses::<Memory>, "1.5 GiB"),
    (parses::<Cores>, "0.5"),
    (parses::<Gpus>, "2"),
    (parses::<ArraySpec>, "0-15:4,20,30-40%2"),
    (parses::<Dependency>, "after:12+5:13_1,afterok:7,singleton"),
    (parses::<JobRef>, "12_3"),
    (parses::<AttemptId>, "12.3"),
    (parses::<SignalSpec>, "B:USR1@30"),
    (parses::<Ranking>, "h100,a100=a40"),
    (parses::<Speeds>, "h100=2.4,a100:1|*=0.2"),
    (parses::<Constraint>, "a100|h100&edge"),
    (parses::<Slowdown>, "1=10m,0.8=11m,0.5=14m,0=20m"),
    (parses::<Slowdown>, "cubic:2:-1.5:0.5:0"),
    (parses::<Token>, TOKEN),
    (
        |text| crate::slurm::accepts(words(text)),
        "-N1-2 -n4 -c2 --mem-per-cpu=1G -t 1-2:03 --gres=gpu:t4:2,sdr:1 -w n[1-2] --signal=B:10@5 -b now+1hour",
    ),
    (
        |text| crate::slurm::squeue_accepts(words(text)),
        "-o é%.18i|%9P -t PD,R -j 1,2_[3-5] -S -t,i",
    ),
    (|text| crate::slurm::squeue_accepts(words(text)), "-O JobID:.10|,Name:5,State"),
    (|text| expand_hosts(text).is_ok(), "r[1-2]n[09-10,7]"),
    (|text| read_cluster("c", text.into()).is_ok(), CLUSTER),
    (
        |text| read_cluster("c", text.into()).is_ok(),
        "sn,cpu_milli,memory_mib,gpu,model\na,8000,1024,2,T4\n",
    ),
    (
        |text| directives::read("s", text.as_bytes(), &["#TTCC", "#SBATCH"]).is_ok(),
        "#!/bin/sh\n#SBATCH -J 'a b' --gres=gpu:t4:2 -t 5\n#TTCC --device sdr:1 --mem 1G\n",
    ),
    (
        |text| submission(&words(text)).is_ok(),
        "-c 2 --min-cpus 1 --gpus t4:0.5 --begin now+60 --deadline 2025-03-01T09:00 -b 17:30 -- true",
    ),
    (
        |text| super::Ttccd::try_parse_from(words(text)).is_ok(),
        "ttccd --virtual-clock --trace t --pod-size 4 --local-share 85% --slowdown-scale 2 --seed 7",
    ),
];

#[test]
fn each_parser_accepts_its_sample() {
    PARSERS.iter().for_each(|(parse, sample)| assert!(parse(sample), "{sample}"));
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn no_parser_panics_or_answers_differently_twice(edits in edits()) {
        for (parse, sample) in PARSERS {
            let text = damaged(sample, &edits);
            prop_assert_eq!(parse(&text), parse(&text), "{}", text);
        }
    }
}
