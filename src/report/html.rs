//! What the dashboard and the reports have in common. `maud` escapes whatever is put into a page.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::Table;
use crate::model::printable;

/// Wraps `body` in a page that loads no other file.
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

/// Renders a table of two columns as a list of labels and values.
pub fn facts(table: &Table) -> Markup {
    html! { dl { @for mut row in table.cells() { dt { (row.next().unwrap_or_default()) } dd { (row.next().unwrap_or_default()) } } } }
}

/// Returns the CSS that places a bar along a track. `from` and `to` are fractions of the track's
/// length.
pub fn span(from: f64, to: f64) -> String {
    let from = 100.0 * from.clamp(0.0, 1.0);
    let to = 100.0 * to.clamp(0.0, 1.0);
    format!("left:{from:.2}%;width:{:.2}%", to - from)
}

/// Renders a table whose columns from `numbers_from` on are numbers. It scrolls sideways if it must.
pub fn numbers(table: &Table, numbers_from: usize) -> Markup {
    let mut rows = table.cells();
    let is_number = |column: usize| column >= numbers_from;
    html! { div.scroll { table {
        tr { @for (column, cell) in rows.next().into_iter().flatten().enumerate() { th.number[is_number(column)] { (cell) } } }
        @for row in rows { tr { @for (column, cell) in row.enumerate() { td.number[is_number(column)] { (cell) } } } }
    } } }
}
