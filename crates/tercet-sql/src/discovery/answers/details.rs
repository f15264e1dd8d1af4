//! The answer to `tables`: everything about a few tables and functions.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tercet::prelude::Context;
use tercet::{run_blocking, truncate_text};

use super::abridgement::describe_inferred_join;
use super::output::{Output, escape_line, quote_value};
use super::{MAX_PASSAGES, SchemaText, describe_folded, list_row_facts};
use crate::dialect::Dialect;
use crate::discovery::index::SchemaIndex;
use crate::discovery::words::get_bare_name;
use crate::schema::{Column, Table, append_comment};
use crate::{Database, Result, SqlError};

const MAX_TOKENS: usize = 8_000;
/// Maximum number of names in one call.
const MAX_NAMES: usize = 20;
const MAX_COMMENT_BYTES: usize = 2_000;
const MAX_REFERRER_TOKENS: usize = 120;
/// The tokens that are reserved for the note on the next page of columns.
const PAGING_NOTE_TOKENS: usize = 60;

/// What the names of one call refer to.
#[derive(Default)]
struct Selection {
    table_ids: Vec<usize>,
    function_ids: Vec<usize>,
    errors: Vec<SqlError>,
}

impl Database {
    /// Describes the tables and functions called `names`, without the first `offset` columns.
    pub(crate) async fn describe_in_detail(
        self: &Arc<Self>,
        names: Vec<String>,
        offset: usize,
        context: &Context,
    ) -> Result<SchemaText> {
        if names.len() > MAX_NAMES {
            let count = names.len();
            let message = format!("`tables` has {count} names, and the limit is {MAX_NAMES}.");
            return Err(SqlError::Failed(message));
        }
        let index = self.load_index(context).await?;
        let (mut selection, index) =
            run_blocking(move || (resolve_names(&index, &names), index)).await;
        if selection.table_ids.is_empty() && selection.function_ids.is_empty() {
            return Err(selection.errors.remove(0));
        }
        let names = selection.table_ids.iter().map(|&id| index.tables[id].name.clone());
        let mut tables = self.describe_tables(names.collect(), context).await?;
        let max_column_count = tables.iter().map(|table| table.columns.len()).max().unwrap_or(0);
        if offset > 0 && offset >= max_column_count {
            let message = format!("The offset is past the last of {max_column_count} columns.");
            return Err(SqlError::Failed(message));
        }
        tables.retain(|table| offset == 0 || offset < table.columns.len());
        // Only the columns of this page need statistics.
        tables.iter_mut().for_each(|table| drop(table.columns.drain(..offset)));
        self.add_statistics(&mut tables, context).await;
        let output = Output::new(MAX_TOKENS, self.limits.max_bytes);
        let dialect = self.engine.dialect();
        let write = move || write_details(output, &index, dialect, &selection, tables, offset);
        Ok(run_blocking(write).await)
    }
}

fn resolve_names(index: &SchemaIndex, names: &[String]) -> Selection {
    let mut selection = Selection::default();
    for name in names.iter().map(|name| name.trim()) {
        let candidates = index.table_names.find_ids(name);
        let find_candidate = |predicate: &dyn Fn(&Table) -> bool| {
            candidates.iter().copied().find(|&id| predicate(&index.tables[id]))
        };
        let table_id = find_candidate(&|table| table.identifier == name)
            .or_else(|| index.table_names.get_id(name))
            .or_else(|| find_candidate(&|table| table.name.eq_ignore_ascii_case(name)))
            .or_else(|| find_candidate(&|_| candidates.len() == 1));
        let function_ids = Vec::from_iter((0..index.functions.len()).filter(|&id| {
            let function_name = &index.functions[id].name;
            let bare_name = function_name.rsplit('.').next().unwrap_or_default();
            [&**function_name, bare_name]
                .iter()
                .any(|text| text.eq_ignore_ascii_case(name.trim_suffix("()")))
        }));
        match table_id {
            Some(id) if selection.table_ids.contains(&id) => {}
            Some(id) => selection.table_ids.push(id),
            None if function_ids.is_empty() => selection.errors.push(build_name_error(index, name)),
            None => selection.function_ids.extend(function_ids),
        }
    }
    selection
}

/// Builds the error for a `name` that is unknown, or that tables in several schemas have.
fn build_name_error(index: &SchemaIndex, name: &str) -> SqlError {
    let get_identifiers =
        |ids: &[usize]| Vec::from_iter(ids.iter().take(8).map(|&id| &index.tables[id].identifier));
    let quoted_name = truncate_text(name, 100);
    let candidates = index.table_names.find_ids(name);
    if !candidates.is_empty() {
        let message = format!("Several tables are called `{quoted_name}`");
        return SqlError::with_suggestions(&message, &get_identifiers(candidates));
    }
    let bare_names = HashSet::<_>::from_iter(index.tables.iter().map(get_bare_name));
    let mut bare_names = Vec::from_iter(bare_names);
    bare_names.sort_unstable();
    let similar = tercet::suggest_names(name.rsplit('.').next().unwrap_or(name), bare_names);
    let ids =
        Vec::from_iter(similar.iter().flat_map(|name| index.table_names.find_ids(name)).copied());
    SqlError::with_suggestions(
        &format!("No table is called `{quoted_name}`"),
        &get_identifiers(&ids),
    )
}

fn write_details(
    mut output: Output,
    index: &SchemaIndex,
    dialect: &Dialect,
    selection: &Selection,
    mut tables: Vec<Table>,
    offset: usize,
) -> SchemaText {
    for error in &selection.errors {
        output.push_comment(&error.to_string());
    }
    if offset == 0 {
        let mentions = index.passages.table_ids.iter().enumerate();
        let mentions =
            mentions.filter(|(_, ids)| selection.table_ids.iter().any(|id| ids.contains(id)));
        output.push_context(index, &Vec::from_iter(mentions.map(|(id, _)| id).take(MAX_PASSAGES)));
    }
    let mut is_truncated = false;
    for &id in &selection.function_ids {
        is_truncated |= !output.push_lines(&[index.functions[id].to_string()]);
    }
    tables.iter_mut().for_each(|table| add_comments(index, table));

    // Each table leaves for the later ones what they need, up to an equal share each.
    let costs = Vec::from_iter(tables.iter().map(|table| {
        output.measure_text(&format!("{table}{}", table.indexes.concat())) + PAGING_NOTE_TOKENS
    }));
    for (position, table) in tables.into_iter().enumerate() {
        let share = output.remaining / (costs.len() - position);
        let reserve =
            costs[position + 1..].iter().map(|&cost| share.min(cost + MAX_REFERRER_TOKENS)).sum();
        is_truncated |= !output
            .with_reserve(reserve, |output| write_table(output, index, dialect, table, offset));
    }
    SchemaText { text: output.into_text(), is_truncated }
}

/// Adds the owner's context, the inferred joins and the statistics to the comments of `table`.
fn add_comments(index: &SchemaIndex, table: &mut Table) {
    index.annotate_table(table);
    let shorten = |comment: &mut Option<String>| {
        *comment = comment.as_ref().map(|text| truncate_text(text, MAX_COMMENT_BYTES).into_owned());
    };
    shorten(&mut table.comment);
    let table_id = index.table_names.get_id(&table.name);
    for column in &mut table.columns {
        shorten(&mut column.comment);
        let join = table_id.and_then(|id| describe_inferred_join(index, id, column));
        let statistics = describe_statistics(column);
        append_comment(&mut column.comment, join.as_deref());
        append_comment(&mut column.comment, statistics.as_deref());
    }
}

fn describe_statistics(column: &Column) -> Option<String> {
    let statistics = column.statistics.as_ref()?;
    if let Some((min, max)) = &statistics.range {
        return Some(format!("from {} to {}", truncate_text(min, 40), truncate_text(max, 40)));
    }
    let values = Vec::from_iter(statistics.common_values.iter().map(|value| quote_value(value)));
    Some(format!("common values: {}", values.join(", ")))
}

/// Writes as many columns of `table` as fit, and its other facts. Returns whether all of it fit.
fn write_table(
    output: &mut Output,
    index: &SchemaIndex,
    dialect: &Dialect,
    mut table: Table,
    offset: usize,
) -> bool {
    let table_id = index.table_names.get_id(&table.name);
    let family_id = table_id.map(|id| index.families.get_family_id(id));
    let mut facts = list_row_facts(&table, table.row_estimate);
    facts.extend(table.parent.as_ref().map(|parent| format!("inherits from {parent}")));
    facts.extend(table.extension.as_ref().map(|name| format!("belongs to the extension {name}")));
    if table.parent.is_none() {
        facts.extend(family_id.and_then(|id| describe_folded(index, id, table_id.as_slice())));
    }
    let suffix = if facts.is_empty() { String::new() } else { format!(" -- {}", facts.join("; ")) };
    let mut indexes = Vec::from_iter(table.indexes.iter().map(|statement| format!("{statement};")));
    if offset > 0 {
        (table.definition, indexes) = Default::default();
    }
    let mut is_complete = true;
    if let Some(definition) = &mut table.definition {
        let length = tercet_tokens::get_prefix(definition, output.remaining * 2 / 3).len();
        if length < definition.len() {
            let note =
                format!("… /* The rest exceeds the size limit of {}. */", output.format_limits());
            definition.replace_range(length.., &note);
            is_complete = false;
        }
    }

    // A page has the checks and keys of its columns. One that names no column is on the first page.
    let columns = std::mem::take(&mut table.columns);
    let positions = HashMap::<_, _>::from_iter(
        columns
            .iter()
            .enumerate()
            .map(|(position, column)| (column.name().to_lowercase(), position)),
    );
    let find_position = |sql: &str| {
        let named = dialect.list_names(sql).filter_map(|name| positions.get(&name).copied());
        named.min().or((offset == 0).then_some(0))
    };
    let checks = Vec::from_iter(table.checks.drain(..).map(|sql| (find_position(&sql), sql)));
    let keys = Vec::from_iter(
        table.keys.drain(..).map(|key| (find_position(&key.columns.join(" ")), key)),
    );
    let mut format_page = |count: usize| {
        table.columns = columns[..count].to_vec();
        (table.checks, table.keys) = (select_page(&checks, count), select_page(&keys, count));
        escape_line(&format!("{table}{suffix}")).into_owned() + "\n"
    };
    let mut shown_count = columns.len();
    let index_cost = output.measure_text(&indexes.join("\n")).min(output.remaining / 5);
    if output.measure_text(&format_page(shown_count)) + index_cost > output.remaining {
        let capacity = output.remaining.saturating_sub(PAGING_NOTE_TOKENS + index_cost);
        let counts = Vec::from_iter(1..=columns.len());
        shown_count =
            counts.partition_point(|&count| output.measure_text(&format_page(count)) <= capacity);
    }
    let ddl = format_page(shown_count);
    if shown_count == 0 && !columns.is_empty() || !output.push_lines(&[ddl.trim_end()]) {
        output.push_comment(&format!(
            "{} exceeds the size limit of {}. Request it alone.",
            table.identifier,
            output.format_limits()
        ));
        return false;
    }
    if shown_count < columns.len() {
        let (first, last, total) = (offset + 1, offset + shown_count, offset + columns.len());
        output.push_comment(&format!(
            "Columns {first} to {last} of {total}. Continue with only this table and offset {last}."
        ));
        is_complete = false;
    }
    for statement in indexes {
        is_complete &= output.push_lines(&[statement]);
    }
    if let Some(family_id) = family_id.filter(|_| offset == 0) {
        output.push_list("Referenced by", &list_referrers(index, family_id), MAX_REFERRER_TOKENS);
    }
    is_complete
}

/// Returns the `items` whose position is among the first `column_count` columns.
fn select_page<T: Clone>(items: &[(Option<usize>, T)], column_count: usize) -> Vec<T> {
    let is_shown = |position: usize| position < column_count.max(1);
    let shown = items.iter().filter(|(position, _)| position.is_some_and(is_shown));
    shown.map(|(_, item)| item.clone()).collect()
}

/// Returns each column that refers to the family `family_id`.
fn list_referrers(index: &SchemaIndex, family_id: usize) -> Vec<String> {
    let mut columns = Vec::new();
    for &(referrer_id, _) in &index.joins.referrers[family_id] {
        let table = &index.tables[index.families.get_leader(referrer_id)];
        let joins = index.joins.targets[referrer_id].iter();
        columns.extend(joins.filter(|join| join.target_family_id == family_id).map(|join| {
            let mark = if join.inferred_column.is_some() { " (inferred)" } else { "" };
            format!("{}.{}{mark}", table.identifier, table.columns[join.column_index].identifier)
        }));
    }
    columns
}
