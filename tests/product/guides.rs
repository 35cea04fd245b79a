//! The manual: the researcher's guide works as it is written, and no link is broken. The administrator's guide
//! needs systemd, so `packaging/trial` runs it.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use crate::harness::{Lab, TTCTL, repo, run, until};

/// Commands that only look, and so can be typed again until what the guide shows has happened.
const LOOKS: [&str; 2] = ["ttctl nodes", "ttctl logs"];

/// A block of commands, with the output that the guide shows after it.
struct Step<'a> {
    commands: &'a str,
    shown: &'a str,
}

fn steps(guide: &str) -> Vec<Step<'_>> {
    let mut steps = Vec::new();
    for block in guide.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => steps.push(Step { commands, shown: "" }),
            (_, shown) => steps.last_mut().unwrap().shown = shown,
        }
    }
    steps
}

/// Whether the words that are shown come in that order, whatever the spaces and whatever stands for `…`.
fn has_shown(printed: &str, shown: &str) -> bool {
    let squeezed = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let printed = squeezed(printed);
    let mut parts = shown.split(['…', '\n']).map(squeezed);
    parts.try_fold(&*printed, |rest, part| Some(rest.split_once(&part)?.1)).is_some()
}

#[test]
fn the_researchers_guide_works_as_it_is_written() {
    let lab = Lab::empty();
    let programs = Path::new(TTCTL).parent().unwrap().display();
    let shell = |commands: &str| {
        let mut shell = lab.command("sh");
        shell.env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()));
        shell.args(["-ec", commands]);
        shell
    };
    let guide = read_to_string(repo("docs/first-hour-researcher.md")).unwrap();
    let mut controllers = Vec::new();
    for Step { commands, shown } in steps(&guide) {
        if commands.starts_with("ttccd") {
            controllers.push(lab.spawn(&mut shell(&format!("exec {commands}"))));
            continue;
        }
        if LOOKS.iter().any(|look| commands.contains(look)) {
            until(commands, || has_shown(&run(&mut shell(commands)).out, shown));
        }
        let printed = run(&mut shell(commands)).ok();
        assert!(has_shown(&printed, shown), "{commands}printed\n{printed}and not\n{shown}");
    }
    lab.reach("6", "CANCELLED");
}

/// As a forge makes it from a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|&c| c.is_alphanumeric() || " -_".contains(c));
    kept.collect::<String>().trim().to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let pages = std::fs::read_dir(repo("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let mut broken = Vec::new();
    for page in pages.chain([PathBuf::from(repo("README.md"))]) {
        let text = read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_part = |text: String| {
                text.lines().any(|line| line.starts_with('#') && anchor(line) == part)
            };
            if !target.exists() || !(part.is_empty() || has_part(read_to_string(&target).unwrap()))
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
