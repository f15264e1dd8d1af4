//! Applies a dbt manifest to the tables that a caller can see.

mod manifest;
mod metrics;

use std::collections::{HashMap, HashSet};

pub(crate) use self::manifest::Manifest;
use self::manifest::{Node, TestMetadata};
use super::mask::Mask;
use super::notes::Passage;
use crate::discovery::words::get_bare_name;
use crate::schema::{Column, Key, KeyKind, Table, append_comment};
use crate::statement::to_text;

/// The index of each node's table, by the node's unique id.
type TableIds<'a> = HashMap<&'a str, usize>;

impl Manifest {
    /// Adds descriptions, accepted values and relationships to `tables`. Returns a passage for each
    /// metric that uses only those tables, and no name that `mask` matches.
    pub(crate) fn annotate_tables(&self, tables: &mut [Table], mask: &Mask) -> Vec<Passage> {
        let table_ids = self.match_tables(tables, mask);
        for (id, node) in self.iter_relations() {
            let Some(&table_id) = table_ids.get(id) else { continue };
            let table = &mut tables[table_id];
            append_comment(&mut table.comment, node.description.as_deref());
            for (name, documented) in &node.columns {
                if let Some(column) = find_column(table, name) {
                    append_comment(&mut column.comment, documented.description.as_deref());
                }
            }
        }
        for test in self.nodes.values() {
            self.apply_test(test, tables, &table_ids);
        }
        self.describe_metrics(tables, &table_ids, mask)
    }

    /// Matches nodes to tables by schema and name. A node that matches none takes the only table of
    /// its name, since a manifest is often built for another schema than the served one.
    fn match_tables(&self, tables: &[Table], mask: &Mask) -> TableIds<'_> {
        let mut ids_by_name = HashMap::<_, Vec<_>>::new();
        for (id, table) in tables.iter().enumerate() {
            ids_by_name.entry(get_bare_name(table).to_lowercase()).or_default().push(id);
        }
        let (mut table_ids, mut matched_ids) = (TableIds::new(), HashSet::new());
        for requires_schema in [true, false] {
            for (node_id, node) in self.iter_relations() {
                let name = node.get_table_name().to_lowercase();
                let Some(candidates) = ids_by_name.get(&name) else { continue };
                let is_match = |&id: &usize| match (&tables[id].schema, &node.schema) {
                    (Some(a), Some(b)) if requires_schema => a.eq_ignore_ascii_case(b),
                    // The node may describe an excluded table of the same name.
                    _ => !requires_schema && candidates.len() == 1 && !mask.has_table(&name),
                };
                if let Some(id) = candidates.iter().copied().find(is_match)
                    && (requires_schema || !matched_ids.contains(&id))
                {
                    table_ids.insert(node_id, id);
                    matched_ids.insert(id);
                }
            }
        }
        table_ids
    }

    /// Applies an `accepted_values` or a `relationships` test. Returns `None` if it has no effect.
    fn apply_test(&self, test: &Node, tables: &mut [Table], table_ids: &TableIds) -> Option<()> {
        let TestMetadata { name, kwargs } = test.test_metadata.as_ref()?;
        let find_table = |key: &str| table_ids.get(self.resolve_reference(test, &kwargs[key])?);
        let attached_table = || table_ids.get(test.attached_node.as_deref()?);
        let table_id = *find_table("model").or_else(attached_table)?;
        let column_name = kwargs["column_name"].as_str().or(test.column_name.as_deref())?;
        let column = find_column(&mut tables[table_id], column_name)?;
        match &**name {
            "accepted_values" => {
                let quote = |value| format!("'{}'", to_text(value).replace('\'', "''"));
                let values = Vec::from_iter(kwargs["values"].as_array()?.iter().map(quote));
                append_comment(&mut column.comment, Some(&format!("One of {}", values.join(", "))));
            }
            "relationships" => {
                let columns = vec![column.identifier.clone()];
                let target = &mut tables[*find_table("to")?];
                let field = find_column(target, kwargs["field"].as_str()?)?.identifier.clone();
                let table = target.identifier.clone();
                let kind = KeyKind::Foreign { table, columns: vec![field] };
                add_foreign_key(&mut tables[table_id], Key::new(columns, kind));
            }
            _ => return None,
        }
        Some(())
    }
}

/// Adds `key` to `table`, unless its columns already have a foreign key.
pub(crate) fn add_foreign_key(table: &mut Table, key: Key) {
    let is_duplicate =
        |other: &Key| matches!(other.kind, KeyKind::Foreign { .. }) && other.columns == key.columns;
    if !table.keys.iter().any(is_duplicate) {
        table.keys.push(key);
    }
}

fn find_column<'a>(table: &'a mut Table, name: &str) -> Option<&'a mut Column> {
    let name = name.trim_matches(['"', '`']);
    table.columns.iter_mut().find(|column| column.name().eq_ignore_ascii_case(name))
}
