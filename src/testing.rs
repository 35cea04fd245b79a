//! What the unit tests share.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

/// The same `cases` on every run. `PROPTEST_CASES` asks for more.
pub fn seeded(cases: u32) -> Config {
    let asked = std::env::var("PROPTEST_CASES").ok().and_then(|text| text.parse().ok());
    Config {
        cases: asked.unwrap_or(cases),
        rng_seed: RngSeed::Fixed(2025),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Places in a text, each with what replaces the character there.
pub fn edits() -> impl Strategy<Value = Vec<(Index, String)>> {
    let patch = r#"[-,.0-9e\n"x ]{0,3}|[|;:=%_@+?\[\]{}#'\\\t\r\x00éK]{1,2}|9{19}|9{9}|1e308|nan"#;
    vec((any::<Index>(), patch), 1..4)
}

pub fn damaged(text: &str, edits: &[(Index, String)]) -> String {
    let mut pieces: Vec<_> = text.chars().map(String::from).collect();
    for (at, patch) in edits {
        at.get_mut(&mut pieces).clone_from(patch);
    }
    pieces.concat()
}
