//! What every page has around it. Links are relative, so that a proxy can put the pages under any path.

use maud::{Markup, html};

use super::query::MAX_VALUE_CHARS;
use crate::controller::dashboard::Coverage;
use crate::report::html::document;
use crate::report::thousands;

#[derive(Clone, Copy, PartialEq)]
pub enum Tab {
    Cluster,
    History,
    Usage,
    None,
}

pub struct Frame<'a> {
    tab: Tab,
    title: &'a str,
    /// What the search box holds.
    search: &'a str,
}

impl<'a> Frame<'a> {
    pub fn new(tab: Tab, title: &'a str) -> Self {
        Self { tab, title, search: "" }
    }

    pub fn searching(self, search: &'a str) -> Self {
        Self { search, ..self }
    }

    pub fn around(self, content: Markup) -> String {
        let tabs = [
            (Tab::Cluster, "./", "Cluster"),
            (Tab::History, "history", "History"),
            (Tab::Usage, "usage", "Usage"),
        ];
        let body = html! {
            div #stale hidden role="alert" {}
            header {
                h1 { a href="./" { "ttcc" } }
                nav { @for (tab, link, name) in tabs {
                    a href=(link) aria-current=[(tab == self.tab).then_some("page")] { (name) }
                } }
                form action="./" {
                    input type="search" name="find" value=(self.search) maxlength=(MAX_VALUE_CHARS)
                        placeholder="Job id, user or name" aria-label="Job id, user or name";
                }
            }
            main { (content) }
            script src="live.js" {}
        };
        document(self.title, body)
    }
}

pub fn job_link(id: impl std::fmt::Display) -> String {
    format!("job?id={id}")
}

/// Renders the parts of a sentence that are between backticks as code.
pub fn with_code(sentence: &str) -> Markup {
    html! {
        @for (index, part) in sentence.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// Says so if a page does not rest on all of history.
pub fn coverage_note(coverage: Coverage) -> Markup {
    html! {
        @if coverage.unread > 0 {
            p #reading .notice {
                "This is incomplete, since the controller has " (thousands(coverage.unread))
                " jobs still to read. The page fills in by itself."
            }
        }
        @if let Some(first) = coverage.cut_off {
            p.soft { "Jobs before " (first) " are not counted here. " code { "sacct" } " and " code { "ttctl usage" } " have them." }
        }
    }
}
