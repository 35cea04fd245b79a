//! The keys of the cluster file.

use toml::{Table, Value};

use super::released_programs;
use crate::harness::{Lab, Ran, run};

const EVERY_KEY: &str = include_str!("../../fixtures/every-released-key.toml");

/// Each table whose keys are fixed, by its path in [`EVERY_KEY`]. The first is the file itself.
const TABLES: [&str; 10] = [
    "",
    "scheduler",
    "hooks",
    "lyapunov",
    "account.lab",
    "user.ada",
    "qos.urgent",
    "pool",
    "partition",
    "node",
];

fn check_config(lab: &Lab, text: &str) -> Ran {
    lab.write("cluster.toml", text);
    run(lab.command(&lab.programs.ttccd).args(["--check-config", "--config", "cluster.toml"]))
}

/// The table at a dotted path. Of an array of tables, the first.
fn table_at<'a>(file: &'a mut Table, path: &str) -> &'a mut Table {
    let mut table = file;
    for key in path.split_terminator('.') {
        let value = match &mut table[key] {
            Value::Array(tables) => &mut tables[0],
            value => value,
        };
        table = value.as_table_mut().unwrap();
    }
    table
}

/// The release lists a table's keys when it finds one there that resembles none of them.
fn released_keys(released_lab: &Lab, path: &str) -> Vec<String> {
    let mut file: Table = EVERY_KEY.parse().unwrap();
    table_at(&mut file, path).insert("0000".into(), 0.into());
    let refusal = check_config(released_lab, &file.to_string()).err;
    let Some((_, keys)) = refusal.split_once("use one of: ") else {
        panic!("the release lists no keys for [{path}]: {refusal}");
    };
    keys.trim().split(", ").map(String::from).collect()
}

#[test]
#[ignore = "needs TTCC_RELEASE"]
fn no_cluster_file_key_is_gone() {
    let released_lab = Lab::using(released_programs());
    check_config(&released_lab, EVERY_KEY).ok();
    let mut file: Table = EVERY_KEY.parse().unwrap();
    for path in TABLES {
        for key in released_keys(&released_lab, path) {
            let is_set = table_at(&mut file, path).contains_key(&key);
            assert!(is_set, "nothing checks {key} in [{path}]: add it to every-released-key.toml");
        }
    }

    let checked = check_config(&Lab::empty(), EVERY_KEY);
    assert_eq!(checked.code, Some(0), "a key of the release is refused: {}", checked.err);
}
