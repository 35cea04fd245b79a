//! Printing what `ttagent --check` finds.

use std::path::Path;

use crate::agent::IsolationMode;
use crate::agent::check::{Finding, Level, check_host};
use crate::model::{Invalid, invalid};
use crate::report::{Table, print, print_json};

/// Fails if there is a problem, and not for a warning.
pub fn run(leases: IsolationMode, state_dir: &Path, as_json: bool) -> Result<(), Invalid> {
    let findings = check_host(leases, state_dir);
    if as_json {
        print_json(&findings)?;
    } else {
        print(table(&findings))?;
    }
    match findings.iter().filter(|finding| finding.level == Level::Problem).count() {
        0 => Ok(()),
        1 => Err(invalid!("this machine has a problem: see its remedy above")),
        count => Err(invalid!("this machine has {count} problems: see their remedies above")),
    }
}

fn table(findings: &[Finding]) -> Table {
    let mut table = Table::new(["RESULT", "SUBJECT", "FOUND"]);
    for finding in findings {
        let level = match finding.level {
            Level::Ok => "ok",
            Level::Warning => "warning",
            Level::Problem => "PROBLEM",
        };
        table.row([level, &finding.subject, &finding.found]);
        if let Some(remedy) = &finding.remedy {
            table.row(["", "", &format!("Remedy: {remedy}")]);
        }
    }
    table
}
