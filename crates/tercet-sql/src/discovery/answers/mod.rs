//! The answers of `describe_schema`, of the schema resources and of `analyze`.

mod abridgement;
mod details;
mod output;
mod overview;
mod pages;
mod search;

use std::sync::Arc;

use tercet::prelude::Context;

use self::output::{Output, format_count};
use super::index::SchemaIndex;
use super::words::SearchTerms;
use crate::schema::Table;
use crate::{Database, Result};

/// Maximum tokens of DDL that is returned whole, in place of an overview.
const MAX_WHOLE_SCHEMA_TOKENS: usize = 4_000;
/// More tables than this cannot fit in those tokens.
const MAX_WHOLE_SCHEMA_TABLES: usize = 500;
/// Maximum number of passages of the notes that one search selects.
const MAX_PASSAGES: usize = 5;

/// An answer about the schema.
pub(crate) struct SchemaText {
    pub(crate) text: String,
    /// Whether a limit omitted requested tables or a part of a definition.
    pub(crate) is_truncated: bool,
}

impl Database {
    /// Returns the whole DDL if it is small, and otherwise an overview.
    pub(crate) async fn summarize_schema(
        self: &Arc<Self>,
        context: &Context,
    ) -> Result<SchemaText> {
        match self.describe_small_schema("", context).await? {
            Some(schema) => Ok(schema),
            None => self.build_overview(context).await,
        }
    }

    /// Returns the tables for `question`, which are all of them if the DDL is small.
    pub(crate) async fn describe_for_question(
        self: &Arc<Self>,
        question: &str,
        context: &Context,
    ) -> Result<SchemaText> {
        match self.describe_small_schema(question, context).await? {
            Some(schema) => Ok(schema),
            None => self.search_schema(question, "", 0, context).await,
        }
    }

    /// Returns the DDL of all tables and the notes for `question`, or `None` if the DDL is large.
    async fn describe_small_schema(
        self: &Arc<Self>,
        question: &str,
        context: &Context,
    ) -> Result<Option<SchemaText>> {
        let index = self.load_index(context).await?;
        let column_count: usize = index.tables.iter().map(|table| table.columns.len()).sum();
        if index.tables.len() > MAX_WHOLE_SCHEMA_TABLES
            || 2 * column_count > MAX_WHOLE_SCHEMA_TOKENS
        {
            return Ok(None);
        }
        let names = Vec::from_iter(index.tables.iter().map(|table| table.name.clone()));
        let max_bytes = self.limits.max_bytes;
        let page = self.render_page(&names, Some(&index), max_bytes, |_| String::new(), context);
        let page = page.await?;
        if page.is_truncated || !tercet_tokens::fits_text(&page.text, MAX_WHOLE_SCHEMA_TOKENS) {
            return Ok(None);
        }
        let mut header =
            Output::new(MAX_WHOLE_SCHEMA_TOKENS, max_bytes.saturating_sub(page.text.len()));
        let passages = index.passages.find_passages(&SearchTerms::new(question), MAX_PASSAGES);
        header.push_context(&index, &Vec::from_iter(passages.into_iter().map(|(id, _)| id)));
        header.push_topics(&index);
        let functions = Vec::from_iter(index.functions.iter().map(ToString::to_string));
        if !header
            .with_reserve(header.remaining.saturating_sub(600), |part| part.push_lines(&functions))
        {
            overview::push_function_names(&mut header, &index);
        }
        Ok(Some(SchemaText { text: header.into_text() + &page.text, is_truncated: false }))
    }
}

/// Returns what the DDL of `table` does not say about its rows.
fn list_row_facts(table: &Table, row_estimate: Option<u64>) -> Vec<String> {
    let facts = [
        row_estimate.map(|count| format!("about {}", format_count(count as usize, "row"))),
        (table.partition_count > 0)
            .then(|| format_count(table.partition_count as usize, "partition")),
        table.has_row_security.then(|| "row-level security filters its rows".to_owned()),
    ];
    facts.into_iter().flatten().collect()
}

/// Describes the members of a family other than `shown_ids`, if there are any.
fn describe_folded(index: &SchemaIndex, family_id: usize, shown_ids: &[usize]) -> Option<String> {
    let ids = index.families.get_members(family_id).iter().filter(|id| !shown_ids.contains(id));
    let (chunk_ids, mut shard_ids): (Vec<usize>, Vec<usize>) =
        ids.partition(|&&id| index.tables[id].parent.is_some());
    shard_ids.sort_unstable();
    let get_identifier = |id: &usize| &*index.tables[*id].identifier;
    let names = match &*shard_ids {
        [] if chunk_ids.is_empty() => return None,
        [] => {
            return Some(format!("includes {}", format_count(chunk_ids.len(), "inheriting table")));
        }
        [first, _, _, .., last] => format!("{} to {}", get_identifier(first), get_identifier(last)),
        ids => Vec::from_iter(ids.iter().map(get_identifier)).join(", "),
    };
    Some(format!("same columns in {}: {names}", format_count(shard_ids.len(), "more table")))
}
