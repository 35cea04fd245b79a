//! What the dashboard and the reports have in common. `maud` escapes whatever is put into a page.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::Table;
use crate::model::printable;

/// A page that needs nothing else.
pub fn document(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (printable(title)) }
                link rel="icon" href="data:,";
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body { (body) }
        }
    };
    page.into_string()
}

/// Each row is a label and its value.
pub fn facts(table: &Table) -> Markup {
    html! { dl { @for mut row in table.cells() { dt { (row.next().unwrap_or_default()) } dd { (row.next().unwrap_or_default()) } } } }
}

/// A place along a track, from shares of its length.
pub fn span(from: f64, to: f64) -> String {
    let [from, to] = [from, to].map(|share| 100.0 * share.clamp(0.0, 1.0));
    format!("left:{from:.2}%;width:{:.2}%", to - from)
}
