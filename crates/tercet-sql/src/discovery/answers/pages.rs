//! Pages of DDL in the order of the tables' names. Their definitions are not cached.

use std::sync::Arc;

use tercet::prelude::Context;

use super::SchemaText;
use super::output::{Output, escape_line};
use crate::discovery::index::SchemaIndex;
use crate::schema::Table;
use crate::{Database, Result, SqlError};

/// Maximum number of tables described in one engine call.
const BATCH_SIZE: usize = 64;

const NO_TABLES: &str = "-- The database has no tables.";

/// Maximum tokens of the description and the notes before a page. Half of it is usable.
const MAX_HEADER_TOKENS: usize = 4_000;

impl Database {
    /// Returns one page of DDL for the tables whose names contain `filter` (case-insensitive),
    /// skipping the first `offset`. Each page except the last ends with the next offset.
    ///
    /// # Errors
    /// If no table matches `filter`, `offset` is out of range, or the schema cannot be read.
    pub async fn describe_schema(&self, filter: &str, offset: usize) -> Result<String> {
        Ok(self.describe_page(filter, offset, &Context::default()).await?.text)
    }

    /// Like [`describe_schema`](Self::describe_schema), for the caller of `context`.
    pub(crate) async fn describe_page(
        &self,
        filter: &str,
        offset: usize,
        context: &Context,
    ) -> Result<SchemaText> {
        let tables = self.list_visible_tables(context).await?;
        let lowercase = filter.to_lowercase();
        let is_match = |name: &&String| name.to_lowercase().contains(&lowercase);
        let names = Vec::from_iter(tables.iter().filter(is_match).cloned());
        let total = names.len();
        if total == 0 && !tables.is_empty() {
            let message = "No table name matches the filter";
            return Err(SqlError::with_suggestions(
                message,
                &tercet::suggest_names(filter, &tables),
            ));
        }
        if offset >= total && !tables.is_empty() {
            let message = format!("The offset is past the last of {total} tables.");
            return Err(SqlError::Failed(message));
        }
        let format_note = |count| {
            let (first, last) = (offset + 1, offset + count);
            format!("Tables {first} to {last} of {total}. Continue with offset {last}, or filter.")
        };
        self.render_with_context(&names[offset.min(total)..], offset == 0, format_note, context)
            .await
    }

    /// Returns the first page of DDL. `hint` explains how to get the remaining tables.
    pub(crate) async fn describe_first_page(
        &self,
        hint: &str,
        context: &Context,
    ) -> Result<SchemaText> {
        let names = self.list_visible_tables(context).await?;
        let format_note = |count| format!("{count} of {} tables. {hint}", names.len());
        self.render_with_context(&names, true, format_note, context).await
    }

    /// Returns the DDL of the table `name`, falling back to a case-insensitive match. It includes a
    /// view's body. It omits the notes, since its reader may be denied the other tables.
    pub(crate) async fn describe_table(
        &self,
        name: &str,
        context: &Context,
    ) -> Result<Option<SchemaText>> {
        let names = self.list_visible_tables(context).await?;
        let exact = names.iter().find(|table| *table == name);
        let is_similar = |table: &&String| table.eq_ignore_ascii_case(name);
        let Some(name) = exact.or_else(|| names.iter().find(is_similar)) else { return Ok(None) };
        let index = self.load_index_if_needed(context).await?;
        let table = self.describe_tables(vec![name.clone()], context).await?.pop();
        Ok(table.map(|table| {
            let mut ddl = format_table(table, index.as_deref());
            let limit = self.limits.max_bytes;
            let is_truncated = truncate_ddl(&mut ddl, limit.saturating_sub(1), limit);
            SchemaText { text: ddl + "\n", is_truncated }
        }))
    }

    /// Returns the index if it would change a page. Otherwise a page needs no read of all tables.
    async fn load_index_if_needed(&self, context: &Context) -> Result<Option<Arc<SchemaIndex>>> {
        if self.discovery.sources.is_empty() && self.list_hidden_names(context).await?.is_empty() {
            return Ok(None);
        }
        self.load_current_index(context).await.map(Some)
    }

    /// Returns a page, which starts with the description and short notes if `has_header` is set.
    async fn render_with_context(
        &self,
        names: &[String],
        has_header: bool,
        format_note: impl Fn(usize) -> String,
        context: &Context,
    ) -> Result<SchemaText> {
        let index = self.load_index_if_needed(context).await?;
        let mut header = Output::new(MAX_HEADER_TOKENS, self.limits.max_bytes);
        if let Some(index) = index.as_ref().filter(|_| has_header) {
            header.push_context(index, &[]);
        }
        let header = header.into_text();
        let max_bytes = self.limits.max_bytes - header.len();
        let page = self.render_page(names, index.as_deref(), max_bytes, format_note, context);
        let page = self.run_with_timeout(page).await?;
        Ok(SchemaText { text: header + &page.text, ..page })
    }

    /// Returns the DDL of as many of `names` as fit, one table per line. If tables remain, the page
    /// ends with the comment that `format_note` returns for the number of tables included.
    pub(super) async fn render_page(
        &self,
        names: &[String],
        index: Option<&SchemaIndex>,
        max_bytes: usize,
        format_note: impl Fn(usize) -> String,
        context: &Context,
    ) -> Result<SchemaText> {
        if names.is_empty() {
            return Ok(SchemaText { text: NO_TABLES.to_owned(), is_truncated: false });
        }
        let footer = |count| match count < names.len() {
            true => format!("-- {}", format_note(count)),
            false => String::new(),
        };
        let (mut page, mut count, mut has_truncated_table) = (String::new(), 0, false);
        'page: for batch in names.chunks(BATCH_SIZE) {
            let tables = self.describe_tables(batch.to_vec(), context).await?;
            let mut tables = tables.into_iter().peekable();
            for name in batch {
                if let Some(mut table) = tables.next_if(|table| table.name == *name) {
                    table.definition = table.definition.take().filter(|_| !table.is_view());
                    let mut ddl = format_table(table, index);
                    let used_bytes = page.len() + footer(count + 1).len() + 1;
                    let capacity = max_bytes.saturating_sub(used_bytes);
                    if ddl.len() > capacity && !page.is_empty() {
                        break 'page;
                    }
                    has_truncated_table |= truncate_ddl(&mut ddl, capacity, self.limits.max_bytes);
                    page.extend([&*ddl, "\n"]);
                }
                count += 1;
            }
        }
        let is_truncated = has_truncated_table || count < names.len();
        Ok(SchemaText { text: page + &footer(count), is_truncated })
    }
}

fn format_table(mut table: Table, index: Option<&SchemaIndex>) -> String {
    if let Some(index) = index {
        index.annotate_table(&mut table);
    }
    let mark = if table.has_row_security { " -- row-level security filters its rows" } else { "" };
    escape_line(&format!("{table}{mark}")).into_owned()
}

/// Shortens `ddl` to `max_bytes`, with a note that names the page's `limit`. Returns whether it was
/// longer.
fn truncate_ddl(ddl: &mut String, max_bytes: usize, limit: usize) -> bool {
    let is_too_long = ddl.len() > max_bytes;
    if is_too_long {
        let note = format!("…\n-- The rest exceeds the byte limit of {limit} (`max_bytes`).");
        let end = ddl.floor_char_boundary(max_bytes.saturating_sub(note.len()));
        ddl.replace_range(end.., &note);
    }
    is_too_long
}
