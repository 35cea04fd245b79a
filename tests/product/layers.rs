//! The folders of `src/` form layers, and so do those of `src/sched/`. `docs/architecture.md` shows them.

use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// Each may use only those before it.
const LAYERS: &[&str] = &[
    "model",
    "sched",
    "engine",
    "config",
    "store",
    "trace",
    "stats",
    "rpc",
    "agent",
    "explain",
    "executor",
    "controller",
    "replay",
    "report",
    "experiment",
    "web",
    "cli",
    "slurm",
    "app",
    "api",
];

/// Each may use only those before it, so there can be no circle among them.
const SCHED_LAYERS: &[&str] =
    &["state", "place", "reserve", "diagnose", "pass", "policy", "scheduler"];

/// A name that the code under `within` may not mention, except under `except`.
struct Ban {
    within: &'static str,
    except: Option<&'static str>,
    name: &'static str,
}

const BANS: &[Ban] = &[
    Ban { within: "controller", except: Some("controller::service"), name: "tonic" },
    Ban { within: "executor", except: None, name: "tonic" },
    Ban { within: "web", except: None, name: "tonic" },
    // A policy reads through `View`, and acts through `PassTxn`.
    Ban { within: "sched::policy", except: None, name: "SchedState" },
    // The engine does no I/O and reads no clock.
    Ban { within: "engine", except: None, name: "nix" },
    Ban { within: "engine", except: None, name: "tokio" },
    Ban { within: "engine", except: None, name: "Instant" },
];

/// A path from the crate's root, such as `["sched", "state", "Cluster"]`.
type ModulePath = Vec<String>;

/// What one file mentions outside its tests. Comments and strings do not count, and macros do.
#[derive(Default)]
struct Mentions {
    paths: Vec<ModulePath>,
    names: Vec<String>,
}

impl Mentions {
    fn collect(&mut self, module: &[String], tokens: TokenStream) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let mut position = 0;
        while let Some(token) = tokens.get(position) {
            let rest = &tokens[position..];
            position += match token {
                _ if starts_test_item(rest) => item_length(rest),
                TokenTree::Ident(word) if word == "crate" || word == "super" => {
                    self.collect_path(module.to_vec(), rest)
                }
                TokenTree::Ident(word) => {
                    self.names.push(word.to_string());
                    1
                }
                TokenTree::Group(group) => {
                    self.collect(module, group.stream());
                    1
                }
                _ => 1,
            };
        }
    }

    /// Follows one path, or each branch of a `use` tree. Returns how many tokens that took.
    fn collect_path(&mut self, mut path: ModulePath, tokens: &[TokenTree]) -> usize {
        let mut taken = 0;
        loop {
            match tokens.get(taken) {
                Some(TokenTree::Ident(word)) if word == "crate" => path.clear(),
                Some(TokenTree::Ident(word)) if word == "super" => _ = path.pop(),
                Some(TokenTree::Ident(word)) => {
                    self.names.push(word.to_string());
                    path.push(word.to_string());
                }
                Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Brace => {
                    let inside: Vec<_> = group.stream().into_iter().collect();
                    for branch in inside.split(|token| is_punctuation(token, ',')) {
                        if !branch.is_empty() {
                            self.collect_path(path.clone(), branch);
                        }
                    }
                    return taken + 1;
                }
                Some(glob) if is_punctuation(glob, '*') => path.push("*".into()),
                _ => break,
            }
            taken += 1;
            match &tokens[taken..] {
                [a, b, ..] if is_punctuation(a, ':') && is_punctuation(b, ':') => taken += 2,
                _ => break,
            }
        }
        self.paths.push(path);
        taken
    }
}

fn is_punctuation(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punctuation) if punctuation.as_char() == mark)
}

/// Whether the tokens begin with `#[test]` or `#[cfg(test)]`.
fn starts_test_item(tokens: &[TokenTree]) -> bool {
    let [hash, TokenTree::Group(attribute), ..] = tokens else { return false };
    let attribute = attribute.stream().to_string().replace(' ', "");
    is_punctuation(hash, '#') && (attribute == "test" || attribute == "cfg(test)")
}

/// An item ends with a semicolon or a block.
fn item_length(tokens: &[TokenTree]) -> usize {
    let is_end = |token: &TokenTree| match token {
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        _ => is_punctuation(token, ';'),
    };
    tokens.iter().position(is_end).map_or(tokens.len(), |end| end + 1)
}

/// Whether code in layer `from` may name `to`. A name that is no layer's is a re-export from above.
fn may_use(layers: &[&str], from: &str, to: &str) -> bool {
    let rank = |name| layers.iter().position(|&layer| layer == name);
    rank(from).zip(rank(to)).is_some_and(|(from, to)| to <= from)
}

/// The breaches of the rules in the source of `module`, such as `sched::place::score`.
fn breaches(module: &str, source: &str) -> Vec<String> {
    let own: ModulePath = module.split("::").map(String::from).collect();
    let mut mentions = Mentions::default();
    mentions.collect(&own, source.parse().unwrap());

    let mut breaches = Vec::new();
    for path in &mentions.paths {
        let allowed = match (&own[..], &path[..]) {
            ([ours, from, ..], [theirs, to, ..]) if ours == "sched" && theirs == "sched" => {
                may_use(SCHED_LAYERS, from, to)
            }
            ([from, ..], [to, ..]) => may_use(LAYERS, from, to),
            // `pub(crate)` names no module.
            _ => true,
        };
        if !allowed {
            breaches.push(format!("{module} uses {}", path.join("::")));
        }
    }
    for ban in BANS {
        let applies = module.starts_with(ban.within)
            && !ban.except.is_some_and(|except| module.starts_with(except));
        if applies && mentions.names.iter().any(|name| name == ban.name) {
            breaches.push(format!("{module} mentions {}", ban.name));
        }
    }
    breaches
}

/// Every module under `directory` with its source, less the files that only tests compile.
fn modules(directory: &Path, parent: &[&str]) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        if ["lib", "tests", "testing", "golden", "simulation", "parsers"].contains(&name) {
            continue;
        }
        let module = if name == "mod" { parent.to_vec() } else { [parent, &[name]].concat() };
        if path.is_dir() {
            found.extend(modules(&path, &module));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            found.push((module.join("::"), fs::read_to_string(&path).unwrap()));
        }
    }
    found
}

#[test]
fn no_import_runs_up_a_layer_and_sched_has_no_circle() {
    let modules = modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[]);
    for layer in LAYERS {
        assert!(modules.iter().any(|(module, _)| module == layer), "there is no {layer}");
    }
    let found: Vec<_> =
        modules.iter().flat_map(|(module, source)| breaches(module, source)).collect();
    assert!(found.is_empty(), "move the code, or pass the value down:\n{}", found.join("\n"));
}

#[test]
fn a_breach_is_found_however_it_is_spelled() {
    let cases = [
        ("model::job", "use crate::engine::Engine;", "uses engine::Engine"),
        ("engine::query", "use crate::{model::Job, explain::{trade}};", "uses explain::trade"),
        ("store::disk", "fn f() { println!(\"{}\", super::super::rpc::X); }", "uses rpc::X"),
        ("stats", "use crate::Summary;", "uses Summary"),
        ("sched::state::free", "use super::super::place::*;", "uses sched::place::*"),
        ("sched::place::score", "use crate::sched::PolicyKind;", "uses sched::PolicyKind"),
        ("sched::policy::easy", "use crate::sched::state::SchedState;", "mentions SchedState"),
        ("controller::submit", "use tonic::Status;", "mentions tonic"),
    ];
    for (module, source, breach) in cases {
        assert_eq!(breaches(module, source), [format!("{module} {breach}")]);
    }
    let harmless =
        "// crate::app\npub(crate) use crate::model::Job;\n#[test] fn f() { crate::app::g() }";
    assert_eq!(breaches("engine", harmless), [""; 0]);
}
