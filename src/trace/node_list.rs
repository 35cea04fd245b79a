//! Alibaba's list of nodes, as a cluster file.

use std::collections::BTreeSet;
use std::io::Cursor;
use std::path::Path;

use super::cell;
use super::input::TraceInput;
use super::layout::ColumnLayout;
use super::row::CsvRow;
use super::rows;
use crate::config::{ClusterFile, decode, shown};
use crate::model::{
    Cores, Gpus, Invalid, Label, MAX_CARDS, MAX_NODES, NodeDecl, invalid, one_host,
};

const COLUMNS: &[&str] = &["sn", "cpu_milli", "memory_mib", "gpu", "model"];

/// Reads what `--config` names, in either form.
pub fn load_cluster(path: &Path) -> Result<ClusterFile, Invalid> {
    let bytes = ClusterFile::read(path)?;
    let checksum = crc32fast::hash(&bytes);
    Ok(ClusterFile { checksum, ..read_cluster(&shown(path), bytes)? })
}

pub fn read_cluster(name: &str, bytes: Vec<u8>) -> Result<ClusterFile, Invalid> {
    let input = TraceInput::open(name, Cursor::new(bytes.clone()))?;
    let Some(((), start, layout)) = rows::recognise(&input, recognise)? else {
        return ClusterFile::parse(name, &decode(&bytes));
    };
    let mut nodes = Vec::new();
    let mut seen = BTreeSet::new();
    let mut cards = 0;
    rows::read(input, start, layout, |row| {
        if row.is_total() {
            return Err(row.error("this is a row of totals, and no node: remove it"));
        }
        let node = row.check_width().and_then(|()| parse(row))?;
        cards += node.gpus.as_ref().map_or(0, Vec::len);
        if !seen.insert(node.name.clone()) {
            return Err(row.error(format!("node {} is listed twice: remove one", node.name)));
        } else if seen.len() > MAX_NODES || cards > MAX_CARDS {
            return Err(
                row.error(format!("a cluster has at most {MAX_NODES} nodes and {MAX_CARDS} GPUs"))
            );
        }
        nodes.push(node);
        Ok(())
    })?;
    if nodes.is_empty() {
        return Err(invalid!("{name} lists no nodes: add a row for each"));
    }
    Ok(ClusterFile { nodes, ..ClusterFile::default() })
}

fn recognise(cells: &[String], _first: bool) -> Option<Result<((), ColumnLayout), Invalid>> {
    let complete = |layout: ColumnLayout| match COLUMNS.iter().find(|name| !layout.has(name)) {
        Some(name) => Err(invalid!(
            "this is no list of nodes, for it has no column '{name}': use one with {}",
            COLUMNS.join(", ")
        )),
        None => Ok(((), layout)),
    };
    let known = cells.iter().any(|cell| cell == "cpu_milli");
    known.then(|| ColumnLayout::from_header(cells, COLUMNS, &[]).and_then(complete))
}

fn parse(row: &CsvRow) -> Result<NodeDecl, Invalid> {
    let cards = |text: &str| match cell::count(text)? {
        count if Gpus::whole(count.into()) <= Gpus::MAX => Ok(count as usize),
        count => Err(invalid!("{count} GPUs are too many: a node has at most {}", Gpus::MAX)),
    };
    let kind = row.text("model", str::parse)?.unwrap_or(Label::literal("gpu"));
    Ok(NodeDecl {
        name: row.required("sn", one_host)?,
        cores: Some(Cores(row.required("cpu_milli", cell::count)?.into())),
        memory: Some(row.required("memory_mib", str::parse)?),
        gpus: Some(vec![kind; row.number("gpu", cards)?.unwrap_or(0)]),
        ..NodeDecl::default()
    })
}
