//! The library's public items.
//!
//! `released_api.rs` uses each of them, so the tests stop compiling when one is gone or changed.
//! The test here checks that it leaves none out.

use super::released_source;

/// The text from `opening` up to the brace that closes it at the start of a line.
fn block<'a>(source: &'a str, opening: &str) -> &'a str {
    let start = source.find(opening).unwrap();
    let length = source[start..].find("\n}").unwrap();
    &source[start..start + length]
}

/// The names that the lines beginning with `pub` declare or re-export.
fn public_names(source: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for line in source.lines() {
        let Some(declaration) = line.trim().strip_prefix("pub ") else { continue };
        if let Some(path) = declaration.strip_prefix("use ") {
            names.extend(identifiers(path.rsplit("::").next().unwrap()));
        } else {
            let keywords = ["async", "fn", "mod", "struct"];
            names.extend(identifiers(declaration).find(|word| !keywords.contains(word)));
        }
    }
    names
}

fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .filter(|word| !word.is_empty())
}

#[test]
#[ignore = "needs TTCC_RELEASE"]
fn every_public_item_of_the_release_is_used() {
    let root = released_source("src/lib.rs");
    let api = released_source("src/api.rs");
    let stats = released_source("src/stats/mod.rs");
    let mut names = public_names(&root);
    names.extend(public_names(&api));
    names.extend(public_names(block(&stats, "pub struct Summary")));
    names.extend(public_names(block(&stats, "impl Summary")));

    let program = include_str!("released_api.rs");
    names.retain(|name| !identifiers(program).any(|word| word == *name));
    assert!(names.is_empty(), "nothing checks {names:?}: use them in released_api.rs");
}
