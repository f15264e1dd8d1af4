//! Reads the checks and indexes of a table, in a time that is linear in its number of columns.
//!
//! The server resolves the name of every column for each definition that it prints. Before version
//! 18 that is quadratic, and takes 5 ms on 1,200 columns. Checks that differ only in their column
//! are therefore printed once, and the number of printed definitions is limited.

use serde::Deserialize;

use crate::schema::{Table, append_comment};

/// Maximum number of checks, and of indexes, that the server prints for the relation `c`. It is 400
/// for 400 columns, and 44 for 1,200.
const MAX_DEFINITIONS_SQL: &str = "(64e6 / greatest(c.relnatts, 1) ^ 2)::int";

/// The checks of the relation `c`, in groups whose expression trees differ only in their one
/// column. The first member of a group has the longest column name.
const CHECK_GROUPS_SQL: &str = r"
    SELECT array_agg(k.oid ORDER BY length(name) DESC, k.oid) AS oids,
           array_agg(conname ORDER BY length(name) DESC, k.oid) AS check_names,
           array_agg(name ORDER BY length(name) DESC, k.oid) AS names,
           min(cardinality(string_to_array(conbin::text, '{VAR '))) AS part_count
    FROM pg_constraint k, LATERAL (SELECT (
           SELECT quote_ident(attname) FROM pg_attribute
           WHERE attrelid = c.oid AND attnum = conkey[1] AND cardinality(conkey) = 1
         ) AS name OFFSET 0) AS checked_column
    WHERE conrelid = c.oid AND contype = 'c'
    GROUP BY connoinherit, CASE WHEN name IS NULL OR NOT convalidated THEN k.oid::text
      ELSE regexp_replace(conbin::text, ':(varattno|varattnosyn|varoattno|location) \d+', '', 'g') END
    ORDER BY min(conkey), min(k.oid::bigint)";

/// The OIDs of the indexes of the relation `c` that back no key.
const INDEX_OIDS_SQL: &str = "
    SELECT indexrelid FROM pg_index WHERE indrelid = c.oid AND indisvalid
    EXCEPT SELECT conindid FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('p', 'u')";

/// The checks and indexes of a table that were printed, and the total number of each.
#[derive(Deserialize)]
pub(super) struct Constraints {
    checks: Vec<String>,
    check_count: usize,
    indexes: Vec<String>,
    index_count: usize,
}

/// Builds the expression for the [`Constraints`] of the relation `c`, as JSON.
pub(super) fn build_constraints_sql() -> String {
    // A name is substituted only if each of its occurrences in the text is a column reference.
    format!(
        "json_build_object(
           'check_count', c.relchecks, 'checks', ARRAY(
             SELECT CASE WHEN member.oid = oids[1] THEN sql
                         WHEN is_template THEN replace(sql, names[1], member.name)
                         ELSE pg_get_constraintdef(member.oid, true) END
             FROM ({CHECK_GROUPS_SQL} LIMIT {MAX_DEFINITIONS_SQL}) AS groups,
                  pg_get_constraintdef(oids[1], true) AS sql,
                  LATERAL (SELECT cardinality(string_to_array(sql, names[1])) = part_count
                           AS is_template OFFSET 0) AS first_member,
                  unnest(oids, check_names, names) AS member(oid, check_name, name)
             ORDER BY member.check_name),
           'index_count', (SELECT count(*) FROM ({INDEX_OIDS_SQL}) AS i), 'indexes', ARRAY(
             SELECT pg_get_indexdef(indexrelid, 0, true)
             FROM ({INDEX_OIDS_SQL} ORDER BY 1 LIMIT {MAX_DEFINITIONS_SQL}) AS i ORDER BY 1))"
    )
}

impl Constraints {
    /// Sets the checks and indexes of `table`, and adds the number of omitted ones to its comment.
    pub(super) fn add_to(self, table: &mut Table) {
        for (total, shown, noun, catalog) in [
            (self.check_count, self.checks.len(), "checks", "pg_constraint"),
            (self.index_count, self.indexes.len(), "indexes", "pg_indexes"),
        ] {
            let note = (shown < total).then(|| {
                format!("Only {shown} of its {total} {noun} are read; {catalog} has all.")
            });
            append_comment(&mut table.comment, note.as_deref());
        }
        let shorten = |index: &String| index.replacen(" USING btree ", " ", 1);
        (table.checks, table.indexes) = (self.checks, self.indexes.iter().map(shorten).collect());
    }
}
