use std::io::{Cursor, Write};

use flate2::write::GzEncoder;
use proptest::prelude::*;

use super::*;
use crate::model::Gpus;

const NATIVE: &str = "job_id,submit,runtime,time_limit,gpus,cores,memory,prefer,user,movable\n\
                      a,1.5,60,120,t4:0.46,2,4G,edge>cloud,ann,true\n\
                      b,2,30,,,,,,,\n";
const BEDE: &str = "7,300,900,2,3.5\n8,600,600,1,0.75\n";
const VMTABLE: &str = "vm1,sub,dep,0,900,99.1,3.4,10.2,Unkown,>24,>64\r\n";
const ALIBABA: &str = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,\
                       creation_time,deletion_time,scheduled_time\n\
                       p1,6000,12288,1,460,T4|P100,LS,Running,10,500,100\n\
                       p2,1000,1024,0,0,,BE,Pending,20,30,\n";
const SWF: &str = "; MaxProcs: 100\n\
                   1 0 5 60.5 4 -1 -1 8 120 -1 1 7 1 -1 1 -1 -1 -1\n\
                   2 9 5 30 4 -1 -1 -1 -1 -1 1 -1 1 -1 1 -1 -1 -1\n\
                   3 9 5 -1 4 -1 -1 -1 -1 -1 5 -1 1 -1 1 -1 -1 -1\n";
const ALL: [&str; 5] = [NATIVE, BEDE, VMTABLE, ALIBABA, SWF];

fn read(bytes: impl Into<Vec<u8>>) -> Result<Trace, Invalid> {
    Trace::read("t", Cursor::new(bytes.into()))
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).unwrap()
}

/// Submission and runtime in milliseconds, millicores, MiB, and thousandths of a GPU.
fn numbers(text: &str) -> Vec<(i64, i64, u64, u64, u64)> {
    let of = |job: &TraceJob| {
        let Request { cores, memory, gpus, .. } = *job.request;
        (job.submit.0, job.runtime.0, cores.unwrap().0, memory.unwrap().0, gpus.0)
    };
    read(text).unwrap().jobs.iter().map(of).collect()
}

#[test]
fn each_format_gives_its_own_units() {
    assert_eq!(numbers(NATIVE), [(1500, 60_000, 2000, 4096, 460), (2000, 30_000, 0, 0, 0)]);
    assert_eq!(numbers(BEDE), [(300_000, 600_000, 2000, 3584, 0), (600_000, 0, 1000, 768, 0)]);
    assert_eq!(numbers(VMTABLE), [(0, 900_000, 30_000, 70 * 1024, 0)]);
    assert_eq!(numbers(ALIBABA), [(10_000, 400_000, 6000, 12_288, 460)]);
    assert_eq!(numbers(SWF), [(0, 60_500, 8000, 0, 0), (9000, 30_000, 4000, 0, 0)]);
}

#[test]
fn a_decimal_mark_is_learnt_from_the_numbers_that_leave_no_doubt() {
    for text in ["submit;runtime\n0,5;1,596\n", "submit;runtime\n0.5;1.596\n"] {
        assert_eq!(numbers(text), [(500, 1596, 0, 0, 0)]);
    }
    assert_eq!(numbers(&VMTABLE.replace('\r', ",")), numbers(VMTABLE));
}

#[test]
fn what_is_not_a_number_is_kept_too() {
    let (native, alibaba, swf) =
        (read(NATIVE).unwrap(), read(ALIBABA).unwrap(), read(SWF).unwrap());
    let job = &native.jobs[0];
    assert_eq!((&*job.id, job.user.as_deref(), job.movable), ("a", Some("ann"), true));
    assert_eq!((job.limit, native.jobs[1].limit), (Some(Span::secs(120)), None));
    assert_eq!(job.request.prefer, "edge,cloud".parse().unwrap());
    assert_eq!(alibaba.jobs[0].request.constraint, "t4|p100".parse().unwrap());
    assert_eq!((alibaba.jobs[0].qos.as_deref(), alibaba.skipped_total()), (Some("gold"), 1));
    assert_eq!((swf.processors, swf.skipped_total()), (Some(Cores::whole(100)), 1));
}

#[test]
fn gzip_line_endings_and_byte_order_marks_change_nothing() {
    for text in ALL {
        let (jobs, bare) = (read(text).unwrap().jobs, text.replace('\r', ""));
        let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [bare.replace('\n', "\r\n"), bare.trim_end().into(), format!("\u{feff}{text}")];
        for bytes in texts.map(String::into_bytes).into_iter().chain([gzip(text), utf16]) {
            assert_eq!(read(bytes).unwrap().jobs, jobs);
        }
    }
}

#[test]
fn an_error_names_the_line_and_the_cause() {
    let cut_short = gzip(&NATIVE.repeat(50))[..60].to_vec();
    assert!(read(cut_short).is_err());
    for (text, words) in [
        ("submit,runtime\n0,1\n0,-5\n", ["t:3", "runtime"]),
        ("submit,runtime\nNaN,1\n", ["t:2", "submit"]),
        ("submit;runtime\n0;1.596\n", ["t:2", "thousands separator"]),
        ("submit,cores\n0,1\n", ["runtime", "header"]),
        ("submit,runtime\n", ["no jobs", "add a row"]),
        ("1,900,300,2,3.5\n", ["t:1", "before"]),
    ] {
        let Invalid(message) = read(text).unwrap_err();
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
    }
}

#[test]
fn a_sized_cluster_holds_the_largest_job() {
    let trace = read("submit,runtime,cores,memory,gpus\n0,10,1,1G,0\n5,10,500,4T,16\n").unwrap();
    let (nodes, _) = size_cluster(&trace, 50.0).unwrap();
    let node = &nodes[0];
    assert!(node.cores >= Cores::whole(500) && node.memory >= Memory(4 << 20));
    assert!(Gpus::whole(node.gpus.len() as u64) >= Gpus::whole(16));
}

#[test]
fn a_sized_cluster_covers_the_peak_of_each_type_that_is_required() {
    let trace =
        read("submit,runtime,gpus\n0,9,a100:1\n0,9,a100:1\n0,9,a100:1\n0,9,t4:1\n").unwrap();
    assert!(size_cluster(&trace, 85.0).unwrap().1.contains("a100:3+t4:2"));
}

proptest! {
    #![proptest_config(crate::testing::seeded(2000))]

    #[test]
    fn a_damaged_trace_is_replayed_or_refused_and_never_panics(
        text in prop::sample::select(&ALL[..]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), "[-,.0-9e\n\"x ]{0,3}|9{19}"), 1..4),
    ) {
        let mut text = text.to_owned();
        for (at, patch) in edits {
            let at = at.index(text.len());
            text.replace_range(at..=at, &patch);
        }
        let scenario = read(text).and_then(|trace| {
            crate::replay::Scenario::new(trace, Default::default(), 85.0, Default::default())
        });
        match scenario {
            Ok((scenario, _)) => {
                let summary = scenario.run(Default::default(), false, |_| {}).summary;
                prop_assert_eq!(summary.jobs + summary.rejected, scenario.trace.jobs.len() as u64);
            }
            Err(Invalid(message)) => prop_assert!(message.contains(": "), "{message}"),
        }
    }
}
