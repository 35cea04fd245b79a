//! The parameters of a page, and links that change some of them.

use axum::http::Uri;
use maud::{Markup, html};

/// The rest of a longer value is ignored.
pub const MAX_VALUE_CHARS: usize = 128;

#[derive(Clone)]
pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn of(uri: &Uri) -> Self {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let trimmed = |value: &str| value.trim().chars().take(MAX_VALUE_CHARS).collect();
        Self(pairs.map(|(name, value)| (name.into(), trimmed(&value))).collect())
    }

    /// The first value of the parameter, which is empty if it has none.
    pub fn get(&self, name: &str) -> &str {
        self.0.iter().find(|(own, _)| own == name).map_or("", |(_, value)| value)
    }

    /// How many rows of the list of this name come before the page.
    pub fn skipped(&self, list: &str) -> usize {
        self.get(list).parse().unwrap_or(0)
    }

    /// A query string like this one, but for `changes`. An empty value removes its parameter.
    pub fn with(&self, changes: &[(&str, &str)]) -> String {
        let pairs = self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let kept = pairs.filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
        let pairs = kept.chain(changes.iter().copied()).filter(|(_, value)| !value.is_empty());
        format!("?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
    }

    /// The links to the other pages of one list, each of which has `rows`.
    pub fn page_links(&self, list: &str, rows: usize, has_more: bool) -> Markup {
        let skipped = self.skipped(list);
        let link = |to: usize| format!("{}#{list}", self.with(&[(list, &to.to_string())]));
        html! {
            @if skipped > 0 || has_more {
                nav {
                    @if skipped > rows { a href=(link(0)) { "First" } }
                    @if skipped > 0 { a href=(link(skipped.saturating_sub(rows))) { "Previous" } }
                    @if has_more { a href=(link(skipped.saturating_add(rows))) { "Next" } }
                }
            }
        }
    }
}
