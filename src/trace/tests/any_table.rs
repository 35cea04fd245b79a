//! Tables that other tools and spreadsheets have written.

use std::io::Cursor;

use super::{numbers, read};
use crate::model::{Cores, Gpus, Invalid, Memory, Millis};
use crate::replay::Scenario;
use crate::trace::{ColumnMap, ReadOptions, Trace};

const OTHER_NAMES: &str = "\
job_id,user,wallclock_req,nodes_req,processors_req,submit_time,start_time,end_time,run_time
1,ann,3600.0,2,72,2019-01-01 08:00:00,2019-01-01 08:00:05,2019-01-01 08:30:05,1800.0
";
const NO_HEADER: &str = "11|ann|2024-03-01T08:00:00|00:10:00|4|2000Mc|cpu=4,mem=8000M,node=1|\n";

fn read_with(text: &str, columns: &str) -> Result<Trace, Invalid> {
    let options = ReadOptions { columns: Some(columns.parse()?), ..ReadOptions::default() };
    Trace::read("t", Cursor::new(text.to_owned()), &options)
}

/// The value of `--columns` in the error for a file that is read without it.
fn suggested(text: &str) -> String {
    let Invalid(why) = read(text).unwrap_err();
    why.split_once("`--columns ").expect(&why).1.split('`').next().unwrap().into()
}

#[test]
fn the_flag_that_an_error_suggests_reads_the_file() {
    let trace = read_with(OTHER_NAMES, &suggested(OTHER_NAMES)).unwrap();
    let job = &trace.jobs[0];
    assert_eq!((job.user.as_deref(), job.runtime), (Some("ann"), Millis::minutes(30)));
    assert_eq!((job.request.nodes, job.request.cores), (2, Some(Cores::whole(36))));
    assert_eq!(job.started, Some(job.submit + Millis::secs(5)));
    assert_eq!(job.limit, Some(Millis::hours(1)));

    let titled = "GPU jobs, 2017\ntimestamp,duration,num_gpus\n2017-10-09 07:00:00,66.0,8\n";
    assert_eq!(suggested(titled), "submit=timestamp,runtime=duration,gpus=num_gpus");
    assert_eq!(read_with(titled, &suggested(titled)).unwrap().jobs[0].request.gpus, Gpus::whole(8));
    assert_eq!(suggested("when,duration\n0,1\n"), "submit=COLUMN,runtime=duration");
    assert_eq!(suggested(NO_HEADER), "submit=NUMBER,runtime=NUMBER");
}

#[test]
fn columns_may_be_given_by_number_with_or_without_a_header() {
    let columns = "job_id=1,submit=3,runtime=4,cpus=5,mem=6,account=8";
    for header in ["", "a|b|c|d|e|f|g|h\n"] {
        let trace = read_with(&format!("{header}{NO_HEADER}"), columns).unwrap();
        let [job] = &trace.jobs[..] else { panic!("{header}") };
        assert_eq!((&*job.id, job.runtime), ("11", Millis::minutes(10)));
        assert_eq!(job.request.memory, Some(Memory(8000)));
    }
}

#[test]
fn a_start_and_a_finish_give_the_runtime() {
    let trace = read_with("a,b,c\n0,5,65\n1,None,70\n2,9,\n", "submit=a,start=b,finish=c").unwrap();
    assert_eq!((trace.jobs[0].runtime, trace.skipped_total()), (Millis::minutes(1), 2));
}

#[test]
fn a_wrong_map_is_refused_with_its_remedy() {
    let cases = [
        (OTHER_NAMES, "submit=submit_tiem,runtime=run_time", "did you mean 'submit_time'"),
        (OTHER_NAMES, "submit=submit_time", "add runtime=COLUMN"),
        (NO_HEADER, "submit=queued,runtime=4", "has no header"),
        (NO_HEADER, "submit=3,runtime=40", "number 40"),
    ];
    for (text, columns, words) in cases {
        let Invalid(why) = read_with(text, columns).unwrap_err();
        assert!(why.contains(words), "{why}");
    }
    for columns in ["", "submit", "submit=0", "sumbit=1", "submit=1,submit=2"] {
        assert!(columns.parse::<ColumnMap>().is_err(), "{columns}");
    }
}

#[test]
fn a_date_is_read_only_if_its_year_comes_first() {
    let clean = numbers("submit,runtime\n2024-03-01T08:00:00,1\n");
    for date in ["2024/03/01 08:00:00", "2024/3/1 8:00", "2024.03.01 08:00:00 UTC"] {
        assert_eq!(numbers(&format!("submit,runtime\n{date},1\n")), clean);
    }
    assert!(read("submit,runtime\n01/03/2024 08:00,1\n").unwrap_err().0.contains("year first"));
    let serials = read("submit,runtime\n45352.333333,1600\n45353.395833,6500\n").unwrap();
    assert!(serials.warnings[0].contains("spreadsheet's dates"));
    assert!(read("submit,runtime\n0,1\n45353,1\n").unwrap().warnings.is_empty());
}

#[test]
fn only_the_last_row_can_be_a_total_and_its_cells_need_not_be_a_jobs() {
    let rows = "job_id,submit,runtime,gpus\nsum,0,600,1\nb,60,600,0.5\n";
    for total in ["Total,60,1200,1.5", "Total,,1200,3", ",Grand total:,1200,"] {
        assert_eq!(numbers(&format!("{rows}{total}\n")), numbers(rows));
    }
    assert_eq!(numbers(rows).len(), 2);
}

#[test]
fn an_inferred_cluster_makes_no_job_wait_that_did_not() {
    let by_memory = "submit,runtime,cores,memory\n0,72000,8,400G\n10,1800,8,400G\n";
    // Two machines have enough cores for these, but hold only two of them.
    let by_packing = "submit,runtime,cores\n0,99,100\n0,99,100\n0,99,100\n";
    let by_cards = format!("submit,runtime,gpus\n{}", "0,99,8\n0,99,t4:1\n".repeat(200));
    for text in [by_memory, by_packing, &by_cards] {
        let (scenario, cluster) =
            Scenario::new(read(text).unwrap(), Default::default(), None, Default::default())
                .unwrap();
        let summary = scenario.run(Default::default(), false, |_| {}).summary;
        assert_eq!((summary.max_wait, summary.rejected), (0.0, 0), "{cluster}");
        assert!(cluster.starts_with("inferred") && cluster.contains("--config"), "{cluster}");
    }
}

#[test]
fn jobs_that_took_turns_get_a_cluster_on_which_they_still_do() {
    let trace = read("submit,start,runtime,cores\n0,0,100,192\n0,100,100,192\n").unwrap();
    let (scenario, _) = Scenario::new(trace, Default::default(), None, Default::default()).unwrap();
    assert_eq!(scenario.nodes.len(), 1);
}

#[test]
fn a_column_may_have_its_own_unit_and_one_whose_heading_names_a_unit_must() {
    let text = "Queued_ms,Minutes,Mem (GB),limit\n1740823200000,90,0.5,-1\n";
    let Invalid(why) = read_with(text, "submit=1:ms,runtime=Minutes").unwrap_err();
    assert!(why.contains("runtime=minutes:min"), "{why}");
    let columns = suggested(text).replace("limit=limit", "limit=limit:h");
    let trace = read_with(text, columns.trim_matches('\'')).unwrap();
    let job = &trace.jobs[0];
    assert_eq!(
        (job.submit.0, job.runtime, job.limit),
        (1_740_823_200_000, Millis::minutes(90), None)
    );
    assert_eq!(job.request.memory, Some(Memory(512)));
    assert!("runtime=2:gb".parse::<ColumnMap>().is_err());
    assert!(read("submit,runtime\n20250301,1\n").unwrap().warnings[0].contains("no dashes"));
}
