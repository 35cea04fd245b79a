//! Making a cluster file from a Slurm site's own files.
//!
//! Each part takes the settings that it can carry over out of their [`Line`]s, and what is left in the end is
//! listed. Where Slurm says who may use something in a way that ttcc cannot, the result is closed and not open.

mod accounts;
mod lines;
mod nodes;
mod partitions;
mod scheduler;

use std::path::Path;

use toml::{Table, Value};

use super::{ClusterFile, shown};
use crate::model::{Invalid, invalid};
use lines::Line;

pub struct Sources<'a> {
    pub conf: &'a Path,
    pub gres: Option<&'a Path>,
    pub accounts: Option<&'a Path>,
}

pub struct Imported {
    pub text: String,
    /// Each gives the file, the line, the setting, and what to do about it.
    pub omissions: Vec<String>,
}

/// The cluster file as it is being built.
#[derive(Default)]
struct Draft(Table);

impl Draft {
    /// The table at `path`, such as `["qos", "debug"]`, which is made if need be.
    fn table(&mut self, path: &[&str]) -> &mut Table {
        path.iter().fold(&mut self.0, |table, &key| {
            match table.entry(key).or_insert(Table::new().into()) {
                Value::Table(inner) => inner,
                _ => unreachable!("only tables are put at these paths"),
            }
        })
    }

    fn set(&mut self, path: &[&str], key: &str, value: impl Into<Value>) {
        self.table(path).insert(key.into(), value.into());
    }

    /// Adds a name to a list, unless it is there.
    fn add(&mut self, path: &[&str], key: &str, name: &str) {
        if let Value::Array(list) = self.table(path).entry(key).or_insert(Value::Array(Vec::new()))
            && !list.contains(&name.into())
        {
            list.push(name.into());
        }
    }

    fn has(&self, table: &str, name: &str) -> bool {
        self.0.get(table).is_some_and(|table| table.get(name).is_some())
    }
}

pub fn import(sources: &Sources) -> Result<Imported, Invalid> {
    let mut conf = lines::read_conf(sources.conf)?;
    let mut gres = sources.gres.map(lines::read_conf).transpose()?.unwrap_or_default();
    let mut dump = sources.accounts.map(lines::read_dump).transpose()?.unwrap_or_default();
    let mut draft = Draft::default();
    let mut nodes = nodes::read(&mut conf, &mut gres)?;
    if nodes.is_empty() {
        return Err(invalid!(
            "{} has no NodeName line: give the site's slurm.conf",
            shown(sources.conf)
        ));
    }
    let people = accounts::carry_over(&mut dump, &mut draft)?;
    partitions::carry_over(&mut conf, &mut nodes, &people, &mut draft)?;
    scheduler::carry_over(&mut conf, sources.accounts.is_some(), &mut draft)?;
    draft.0.insert("node".into(), nodes::tables(&nodes).into());

    let omissions: Vec<_> =
        [conf, gres, dump].into_iter().flatten().flat_map(Line::into_omissions).collect();
    let mut text = format!("# Imported from {}.\n", shown(sources.conf));
    if !omissions.is_empty() {
        text += "#\n# Not carried over:\n";
        text.extend(omissions.iter().map(|omission| format!("#   {omission}\n")));
    }
    text += &format!("\n{}", draft.0);
    ClusterFile::parse("the imported file", &text)
        .map_err(|why| invalid!("{why}; change that setting in Slurm's files, and import again"))?;
    Ok(Imported { text, omissions })
}
