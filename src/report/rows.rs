//! Any list of results, as CSV with the columns of its JSON.

use serde::Serialize;
use serde_json::Value;

use crate::model::{Invalid, invalid};

/// A nested key reads `outer_inner`. A row that lacks a column leaves it empty.
pub fn csv_of(rows: &[impl Serialize]) -> Result<String, Invalid> {
    let write = || -> Result<String, Box<dyn std::error::Error>> {
        let cells = |row| Ok(flatten(String::new(), serde_json::to_value(row)?));
        let rows = rows.iter().map(cells).collect::<serde_json::Result<Vec<_>>>()?;
        let widest = rows.iter().max_by_key(|row| row.len());
        let header: Vec<_> = widest.into_iter().flatten().map(|(key, _)| key).collect();
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(&header)?;
        for row in &rows {
            let cell = |key| row.iter().find(|(name, _)| name == key).map_or("", |(_, text)| text);
            writer.write_record(header.iter().map(|key| cell(key.as_str())))?;
        }
        Ok(String::from_utf8(writer.into_inner()?)?)
    };
    write().map_err(|why| invalid!("cannot write CSV: {why}"))
}

fn flatten(name: String, value: Value) -> Vec<(String, String)> {
    let nested = |key: String| if name.is_empty() { key } else { format!("{name}_{key}") };
    match value {
        Value::Object(fields) => {
            fields.into_iter().flat_map(|(key, value)| flatten(nested(key), value)).collect()
        }
        Value::Null => Vec::new(),
        Value::String(text) => vec![(name, text)],
        other => vec![(name, other.to_string())],
    }
}
