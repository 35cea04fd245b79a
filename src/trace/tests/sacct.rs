//! sacct escapes nothing.

use proptest::prelude::*;

use super::{SKIPPING, read};
use crate::model::{Invalid, Millis};
use crate::trace::Trace;

const AT: &str = "2024-03-01T08:00:00";

/// Each job's id, user and minutes.
fn jobs(text: &str) -> Vec<String> {
    let trace = read(text.replace('@', AT)).unwrap();
    let line = |job: &crate::trace::TraceJob| {
        let user = job.user.as_deref().unwrap_or("-");
        format!("{} {user} {}", job.id, job.runtime.0 / Millis::minutes(1).0)
    };
    trace.jobs.iter().map(line).collect()
}

fn refusal(text: &str) -> String {
    let Invalid(why) = read(text.replace('@', AT)).unwrap_err();
    why
}

#[test]
fn a_bar_belongs_to_the_field_that_can_hold_it() {
    let header = "Constraints|User|JobID|JobName|Submit|Start|Elapsed|NCPUS\n";
    let rows = "|ann|87|plain|@|@|00:10:00|1\nfast|slow|bob|88|either|@|@|00:20:00|1\n";
    assert_eq!(jobs(&format!("{header}{rows}")), ["87 ann 10", "88 bob 20"]);
    assert_eq!(jobs("JobID|User|Submit|Start|Elapsed|NCPUS\n1|a|b|@|@|1:00|1\n"), ["1 a|b 1"]);
}

#[test]
fn a_row_may_have_several_lines() {
    let in_the_middle = "JobID|NCPUS|Start|Submit|SubmitLine|Elapsed\n\
                         87|1|@|@|sbatch --wrap ls | wc\n\n#x\necho b|00:10:00\n88|1|@|@|x|00:20:00\n";
    let at_the_end = "JobID|NCPUS|Start|Submit|Elapsed|SubmitLine\n\
                      87|1|@|@|00:10:00|a\nb | c\n88|1|@|@|00:20:00|x\ny\n";
    let at_the_start = "Comment|JobID|NCPUS|Start|Submit|Elapsed\n\
                        a\nb|87|1|@|@|00:10:00\nc|d\ne|88|1|@|@|00:20:00\n";
    for text in [in_the_middle, at_the_end, at_the_start] {
        assert_eq!(jobs(text), ["87 - 10", "88 - 20"], "{text}");
    }
}

#[test]
fn a_line_that_is_as_wide_as_a_row_may_be_the_rest_of_one_or_have_a_hashed_id() {
    let header = "JobID|JobName|User|Submit|Start|Elapsed|NCPUS\n";
    assert_eq!(jobs(&format!("{header}2|x\ny|z|bo|@|@|1:00|4\n")), ["2 bo 1"]);
    let hashed = "f3|x|ann|@|@|1:00|4\nc9|x|bo|@|@|2:00|4\n";
    assert_eq!(jobs(&format!("{header}{hashed}")), ["f3 ann 1", "c9 bo 2"]);
}

#[test]
fn a_first_line_that_could_be_a_whole_row_is_read_with_the_rest_of_its_row() {
    let text = "JobID|Submit|Start|Elapsed|NCPUS|JobName|User\n1|@|@|1:00|1|a|b\nc|ann\n";
    assert_eq!(jobs(text), ["1 ann 1"]);
}

#[test]
fn no_row_is_lost_in_the_text_of_another() {
    let text = "JobID|Start|SubmitLine|NCPUS|JobName|Elapsed|Submit|User\n\
                1|@|a|64|x|1:00|@|ann\n2|@|b||64|\ny|2:00|@|bo\n";
    assert_eq!(jobs(text), ["1 ann 1", "2 bo 2"]);
    let text = "SubmitLine|JobName|JobID|Elapsed|NCPUS|Submit|User|Start\n||\n|1|1:00|64|@|ann|@\n";
    assert_eq!(jobs(text), ["1 ann 1"]);
}

#[test]
fn a_row_with_two_readings_is_refused_with_its_line_and_both() {
    let text = "JobID|JobName|User|Comment|Submit|Start|Elapsed|NCPUS\n\
                1|a|ann||@|@|1:00|1\n2|a|b|ann|c|@|@|1:00|1\n";
    let why = refusal(text);
    assert!(why.starts_with("t:3:") && why.contains("user could be 'b' or 'ann'"), "{why}");
}

#[test]
fn a_damaged_row_is_not_completed_from_the_next() {
    let header = "JobID|JobName|Submit|Start|Elapsed|NCPUS|WorkDir\n";
    for damaged in ["1|trai", "1|train|@|@|soon|1|/", "1|train|@|@"] {
        let text = format!("{header}{damaged}\n2|eval|@|@|5:00|1|/\n");
        assert!(refusal(&text).starts_with("t:2:"), "{damaged}");
        let bytes = std::io::Cursor::new(text.replace('@', AT));
        let trace = Trace::read("t", bytes, &SKIPPING).unwrap();
        assert!(trace.jobs.iter().map(|job| &*job.id).eq(["2"]), "{damaged}");
    }
}

#[test]
fn the_delimiter_may_be_any_string_even_one_that_the_values_hold() {
    let header = ["Job ID", "JobName", "Submit", "Start", "Elapsed", "ReqTRES", "AllocTRES"];
    let tres = "billing=4,cpu=4,gres/gpu:1g.10gb+me=1,mem=1G,node=1";
    let row = ["7", "a|b", AT, AT, "00:10:00", tres, tres];
    for delimiter in ["^|^", "||", " | ", ",", ";", "\t", ":", "=", "SEP", "§"] {
        let header = header.join(delimiter);
        let trace = read(format!("{header}\n{}\n", row.join(delimiter))).unwrap();
        let [job] = &trace.jobs[..] else { panic!("{delimiter}") };
        assert_eq!((&*job.id, job.runtime), ("7", Millis::minutes(10)), "{delimiter}");
        assert_eq!(job.request.gpu_type.as_deref(), Some("1g.10gb_me"), "{delimiter}");
    }
}

#[test]
fn quotes_from_a_spreadsheet_settle_a_row() {
    let text = "JobID,JobName,User,Comment,Submit,Start,Elapsed,AllocTRES\n\
                2,\"a,b\",ann,c,@,@,1:00,\"cpu=1,node=1\"\nTotal,,,,,,1:00,\n";
    assert_eq!(jobs(text), ["2 ann 1"]);
    let text = "JobID, JobName, User, Submit, Start, Elapsed, AllocTRES\n\
                2,\"a\nb\", ann, @, @, 1:00,\"cpu=1,mem=1G,node=1\"\n";
    assert_eq!(jobs(text), ["2 ann 1"]);
}

proptest! {
    #![proptest_config(crate::testing::seeded(500))]

    #[test]
    fn whatever_users_type_a_dump_gives_its_true_jobs_or_is_refused(
        columns in Just(vec![
            "JobID", "User", "Submit", "Start", "Elapsed", "NCPUS", "State", "JobName", "SubmitLine",
        ]).prop_shuffle(),
        texts in prop::collection::vec("[ab |\n\"]{0,8}", 6),
    ) {
        let mut dump = columns.join("|") + "\n";
        for (id, texts) in (1..).zip(texts.chunks(2)) {
            let cell = |column: &&str| match *column {
                "JobID" => id.to_string(),
                "User" => "ann".into(),
                "Submit" | "Start" => AT.into(),
                "Elapsed" => format!("00:0{id}:00"),
                "NCPUS" => "64".into(),
                "State" => "COMPLETED".into(),
                "JobName" => texts[0].clone(),
                _ => texts[1].clone(),
            };
            dump += &(columns.iter().map(cell).collect::<Vec<_>>().join("|") + "\n");
        }
        if read(dump.clone()).is_ok() {
            prop_assert_eq!(jobs(&dump), ["1 ann 1", "2 ann 2", "3 ann 3"], "{}", dump);
        } else {
            // While each row starts with its id, only a user's name between two texts can be in doubt.
            let place = |name| columns.iter().position(|&column| column == name).unwrap();
            let (one, other, user) = (place("JobName"), place("SubmitLine"), place("User"));
            let is_between = one.min(other) < user && user < one.max(other);
            prop_assert!(is_between || place("JobID") > 0, "{}\n{}", dump, refusal(&dump));
        }
    }
}
