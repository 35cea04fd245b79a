mod any_table;
mod sacct;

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
const SACCT: &str = "\
State|JobName|JobID|User|QOS|Submit|Start|End|Elapsed|Timelimit|NCPUS|NNodes|ReqMem
TIMEOUT|a|b \"c|1|ann|normal|2025-03-01T00:00:00|2025-03-01T00:01:00|2025-03-02T02:04:04|1-02:03:04|1-02:00:00|8|2|3Gn
FAILED|batch|1.batch|||2025-03-01T00:01:00|2025-03-01T00:01:00|2025-03-02T02:04:04|1-02:03:04||4|1|
REQUEUED|\"x|2|bo|gold|2025-03-01T00:00:10|2025-03-01T00:00:10|2025-03-01T00:00:20|00:00:10|UNLIMITED|4|1|1Mc
RUNNING|x|2|bo|gold|2025-03-01T00:00:20|2025-03-01T00:00:30|Unknown|00:05:00|Partition_Limit|2K|4|8G
CANCELLED by 1001|x|3|bo|gold|2025-03-01T00:00:20|None|2025-03-01T00:00:40|00:00:00|10:00|1|1|1G
PENDING|x|12_[9-99%5]|bo|gold|2025-03-01T00:00:20|Unknown|Unknown|00:00:00|10:00|1|1|1G
";
const TRES: &str = "JobID|Submit|Start|ElapsedRaw|ReqTRES|AllocTRES|\n\
    7|100|160|60|cpu=6,gres/gpu=4,mem=1G,node=2|billing=8,cpu=8,gres/gpu:t4=4,gres/gpu=4,mem=1.50G,node=2|\n\
    8|100|100|5|cpu=1,gres/gpu:a100=1|cpu=1,gres/gpu:a100=1,mem=100M,node=1|\n\
    9|100|103|0|cpu=999,mem=1T,node=1||\n";
const ALL: [&str; 7] = [NATIVE, BEDE, VMTABLE, ALIBABA, SWF, SACCT, TRES];
const SKIPPING: ReadOptions = ReadOptions { bad_rows: BadRows::Skip, columns: None };

fn read(bytes: impl Into<Vec<u8>>) -> Result<Trace, Invalid> {
    Trace::read("t", Cursor::new(bytes.into()), &ReadOptions::default())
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
fn every_oddity_of_sacct_is_read_or_counted() {
    const MARCH: i64 = 1_740_787_200_000;
    let expected = [
        (MARCH, 93_784_000, 4000, 3072, 0),
        (MARCH + 10_000, 10_000, 4000, 4, 0),
        (MARCH + 20_000, 300_000, 512_000, 2048, 0),
    ];
    assert_eq!(numbers(SACCT), expected);
    let mut trace = read(SACCT).unwrap();
    trace.adapt_to_cluster(&Default::default(), false);
    let each = trace
        .jobs
        .iter()
        .map(|job| (&*job.id, job.qos.as_deref(), job.limit, job.started.unwrap() - job.submit));
    let day = Some(Millis::hours(26));
    let gold = Some("gold");
    assert!(each.eq([
        ("1", None, day, Millis::secs(60)),
        ("2", gold, None, Millis::ZERO),
        ("2", gold, None, Millis::secs(10))
    ]));
    assert_eq!(trace.skipped, [("a step of a job".into(), 1), ("never started".into(), 2)].into());
    let assumed = trace.assumed.keys().zip(["still running", "partition's", "QoS normal"]);
    assert_eq!(
        assumed.filter(|(what, words)| what.contains(words)).count(),
        3,
        "{:?}",
        trace.assumed
    );

    assert_eq!(
        numbers(TRES),
        [(100_000, 60_000, 4000, 768, 2000), (100_000, 5000, 1000, 100, 1000)]
    );
    assert_eq!(read(TRES.repeat(2)).unwrap().skipped["a repeat of an earlier row"], 2);
    let trace = read(TRES).unwrap();
    assert!(trace.jobs.iter().map(|job| job.request.gpu_type.as_deref()).eq([None, Some("a100")]));
    assert_eq!((trace.skipped["never started"], trace.assumed.len()), (1, 0));
}

#[test]
fn a_file_as_people_save_it_reads_as_the_clean_one_does() {
    let clean = "job_id,submit,runtime,cores,memory,qos,user\n\
                 a,1740787200,93784,0.5,4096,gold,zoë\nb,1740787260,1.5,2,1536,bronze,bo\n";
    let windows = encoding_rs::WINDOWS_1252.encode(clean).0.into_owned();
    let big_endian = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_be_bytes).collect();
    let each_cell = |change: fn(&str) -> String| {
        let line = |line: &str| line.split(',').map(change).collect::<Vec<_>>().join(",") + "\n";
        clean.lines().map(line).collect::<String>()
    };
    let texts = [
        ("tabs", clean.replace(',', "\t")),
        ("semicolons and decimal commas", clean.replace(',', ";").replace('.', ",")),
        ("quotes", each_cell(|cell| format!("\"{cell}\""))),
        ("spaces", each_cell(|cell| format!("  {cell} "))),
        (
            "case",
            clean.replace("submit", "SUBMIT").replace("job_id", "Job ID").replace("gold", "Gold"),
        ),
        ("blank rows", clean.replace('\n', "\n\n,,,\n")),
        ("a title", format!("Jobs of March\n\n{clean}")),
        ("an extra column", clean.replace('\n', ",note\n")),
        (
            "dates",
            clean
                .replace("1740787200", "2025-03-01 00:00:00")
                .replace("1740787260", "2025-03-01T01:01:00+01:00"),
        ),
        ("durations", clean.replace("93784", "1-02:03:04")),
        ("sizes", clean.replace("4096", "4 GiB").replace("1536", "1.5g")),
        ("a total", format!("{clean}Total,3481574460,93785.5,2.5,5632,,\n")),
    ];
    let forms = texts.map(|(form, text)| (form, text.into_bytes()));
    for (form, bytes) in
        forms.into_iter().chain([("Windows-1252", windows), ("UTF-16BE", big_endian)])
    {
        assert_eq!(read(bytes).unwrap().jobs, read(clean).unwrap().jobs, "{form}");
    }
}

#[test]
fn bad_rows_are_skipped_and_counted_only_if_asked() {
    let text = "submit,runtime,gpus\n0,1\n0,soon\n0,1,2.5\n0,1,1,1\n0,1e300\n5,5\n";
    let Invalid(why) = read(text).unwrap_err();
    assert!(
        why.starts_with("t:3: column runtime: 'soon'") && why.ends_with("--skip-bad-rows"),
        "{why}"
    );
    let trace = Trace::read("t", text.as_bytes(), &SKIPPING).unwrap();
    assert_eq!((trace.jobs.len(), trace.skipped_total()), (2, 4));
    assert!(trace.faults.iter().map(|fault| &fault[..4]).eq(["t:3:", "t:4:", "t:5:", "t:6:"]));
}

#[test]
fn input_without_end_or_without_times_is_refused() {
    for head in ["submit,runtime\n0,1\n", "submit,runtime\n0,\"", SWF, TRES] {
        let endless = head.as_bytes().chain(std::io::repeat(b'7'));
        let Invalid(why) = Trace::read("t", endless, &SKIPPING).unwrap_err();
        assert!(why.contains("longer than 512 KiB"), "{why}");
    }
    let long: String = (0..100_000).map(|job| format!("{job},{}\n", job % 977)).collect();
    let zipped = gzip(&format!("submit,runtime\n{long}"));
    let Invalid(why) = read(&zipped[..zipped.len() - 100]).unwrap_err();
    assert!(why.contains("cut short"), "{why}");
    let Invalid(why) =
        read("name,cpu_milli,memory_mib,num_gpu,gpu_milli\np,1,1,1,1\n").unwrap_err();
    assert!(why.contains("has no times"), "{why}");
}

#[test]
fn alibabas_list_of_nodes_is_a_cluster_file() {
    let list = "\u{feff}sn;cpu_milli;memory_mib;gpu;model\r\na;32000;262144;0;\r\nb;96000;786432;2;V100M32\r\n";
    let toml = "[[node]]\nname = 'a'\ncores = 32\nmemory = '256G'\ngpus = 0\n\
                [[node]]\nname = 'b'\ncores = 96\nmemory = '768G'\ngpus = { v100m32 = 2 }";
    let nodes = |text: &str| read_cluster("c", text.into()).map(|file| file.nodes);
    assert_eq!(nodes(list).unwrap(), nodes(toml).unwrap());
    assert!(
        nodes(&list.replace("\nb;", "\na;"))
            .unwrap_err()
            .0
            .starts_with("c:3: node a is listed twice")
    );
    assert!(read(list).unwrap_err().0.contains("--config"));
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
    let native = read(NATIVE).unwrap();
    let alibaba = read(ALIBABA).unwrap();
    let swf = read(SWF).unwrap();
    let job = &native.jobs[0];
    assert_eq!((&*job.id, job.user.as_deref(), job.options.movable), ("a", Some("ann"), true));
    assert_eq!((job.limit, native.jobs[1].limit), (Some(Millis::secs(120)), None));
    assert_eq!(job.request.prefer, "edge,cloud".parse().unwrap());
    assert_eq!(alibaba.jobs[0].request.constraint, "t4|p100".parse().unwrap());
    assert_eq!((alibaba.jobs[0].qos.as_deref(), alibaba.skipped_total()), (Some("gold"), 1));
    assert_eq!((swf.processors, swf.skipped_total()), (Some(Cores::whole(100)), 1));
}

#[test]
fn gzip_line_endings_and_byte_order_marks_change_nothing() {
    for text in ALL {
        let jobs = read(text).unwrap().jobs;
        let bare = text.replace('\r', "");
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
        ("submit;runtime;slowdown\n0;1.500;1.25\n0;300,5;\n", ["t:2", "thousands separator"]),
        ("job_id,submit,runtime\na,0,1\n\"b,0,1\nc,0,1\nd,0,1\ne,0,1\n", ["t:3", "never closed"]),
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
    let nodes = size_cluster(&trace, 50.0).unwrap().nodes();
    let node = &nodes[0];
    assert!(node.cores >= Cores::whole(500) && node.memory >= Memory(4 << 20));
    assert!(Gpus::whole(node.gpus.len() as u64) >= Gpus::whole(16));
}

#[test]
fn a_sized_cluster_covers_the_peak_of_each_type_that_is_required() {
    let trace =
        read("submit,runtime,gpus\n0,9,a100:1\n0,9,a100:1\n0,9,a100:1\n0,9,t4:1\n").unwrap();
    assert!(size_cluster(&trace, 85.0).unwrap().to_string().contains("a100:3+t4:2"));
}

proptest! {
    #![proptest_config(crate::testing::seeded(2000))]

    #[test]
    fn a_damaged_trace_is_replayed_or_refused_and_never_panics(
        text in prop::sample::select(&ALL[..]),
        edits in crate::testing::edits(),
    ) {
        let text = crate::testing::damaged(text, &edits);
        let scenario = read(text).and_then(|trace| {
            crate::replay::Scenario::new(trace, Default::default(), None, Default::default())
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
