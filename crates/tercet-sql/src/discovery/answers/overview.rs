//! The overview of a schema that is too large to return whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use tercet::prelude::Context;
use tercet::run_blocking;
use tercet_search::text::to_single_line;

use super::output::{Output, format_count, format_number};
use super::{SchemaText, describe_folded, list_row_facts};
use crate::discovery::index::SchemaIndex;
use crate::{Database, Result};

/// Maximum tokens of an overview. It leaves a margin below 2,000 for the result's JSON.
const MAX_TOKENS: usize = 1_900;
const MAX_COMMENT_BYTES: usize = 80;

impl Database {
    pub(super) async fn build_overview(self: &Arc<Self>, context: &Context) -> Result<SchemaText> {
        let index = self.load_index(context).await?;
        let mut output = Output::new(MAX_TOKENS, self.limits.max_bytes);
        let text = run_blocking(move || {
            write_overview(&mut output, &index);
            output.into_text()
        });
        Ok(SchemaText { text: text.await, is_truncated: true })
    }
}

fn write_overview(output: &mut Output, index: &SchemaIndex) {
    output.push_comment(&format!(
        "Overview of {}. Call describe_schema with `search` (words, a value or a whole question) \
         to find tables, or with `tables` for all about a few. `offset` 0 starts the whole DDL.",
        format_count(index.tables.len(), "table")
    ));
    output.push_context(index, &[]);
    output.push_topics(index);

    let (mut schemas, mut extensions) = (BTreeMap::new(), BTreeMap::new());
    for table in &index.tables {
        let family_id =
            index.table_names.get_id(&table.name).map(|id| index.families.get_family_id(id));
        let is_chunk = table.parent.is_some()
            && family_id.is_some_and(|id| index.families.get_members(id).len() > 1);
        match (&table.extension, &table.schema) {
            (Some(extension), _) => *extensions.entry(extension).or_insert(0) += 1,
            (None, Some(schema)) if !is_chunk => *schemas.entry(schema).or_insert(0) += 1,
            _ => {}
        }
    }
    output.push_list("Schemas, with their table counts", &format_counts(schemas), 300);
    output.push_list("Extensions, whose tables are omitted", &format_counts(extensions), 60);
    push_function_names(output, index);

    let family_ids = interleave_schemas(index);
    output.push_comment("Main tables:");
    let shown_count =
        output.with_reserve(output.measure_text("-- And 100,000 more.\n"), |output| {
            family_ids
                .iter()
                .take_while(|&&id| output.push_comment(&summarize_family(index, id)))
                .count()
        });
    if shown_count < family_ids.len() {
        let omitted_count = (family_ids.len() - shown_count) as u64;
        output.push_comment(&format!("And {} more.", format_number(omitted_count)));
    }
}

pub(super) fn push_function_names(output: &mut Output, index: &SchemaIndex) {
    let mut names = Vec::from_iter(index.functions.iter().map(|function| &function.name));
    names.dedup();
    output.push_list("Functions, which `tables` also describes", &names, 100);
}

/// Formats each name with its count, the largest count first.
fn format_counts(counts: BTreeMap<&String, u64>) -> Vec<String> {
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    counts.iter().map(|(name, count)| format!("{name} ({})", format_number(*count))).collect()
}

/// Returns the main families in order, with the best few of each schema moved forward.
fn interleave_schemas(index: &SchemaIndex) -> Vec<usize> {
    let mut counts = BTreeMap::new();
    let ranked = index.list_main_families().into_iter().enumerate().map(|(rank, id)| {
        let schema = &index.tables[index.families.get_leader(id)].schema;
        let schema_count = counts.len();
        let (schema_rank, count) = counts.entry(schema).or_insert((schema_count, 0));
        *count += 1;
        (rank.min(20 * *count + *schema_rank), id)
    });
    let mut ranked = Vec::from_iter(ranked);
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, id)| id).collect()
}

fn summarize_family(index: &SchemaIndex, family_id: usize) -> String {
    let leader_id = index.families.get_leader(family_id);
    let table = &index.tables[leader_id];
    let members = index.families.get_members(family_id);
    let row_estimate = match members.iter().any(|&id| index.tables[id].parent.is_some()) {
        true => index.families.count_rows(family_id, &index.tables),
        false => table.row_estimate,
    };
    let mut facts = list_row_facts(table, row_estimate.filter(|&count| count > 0));
    facts.extend(table.is_view().then(|| "view".to_owned()));
    facts.extend(describe_folded(index, family_id, &[leader_id]));
    facts.extend(table.comment.as_ref().map(|text| to_single_line(text, MAX_COMMENT_BYTES)));
    match facts.is_empty() {
        true => table.identifier.clone(),
        false => format!("{}: {}", table.identifier, facts.join("; ")),
    }
}
