//! The tool `read_result`, which pages, searches and queries a stored result.

use std::sync::{Arc, LazyLock};

use tercet::protocol::OrToolError;
use tercet::provider::Context;
use tercet::{RawJson, Schema, ToolError};
use tercet_sql::Limits;
use tercet_tokens::{fits_text, get_prefix};
use tokio::task::spawn_blocking;

use super::catalog::build_input_schema;
use super::handle::Handle;
use super::store::StoredResult;
use super::{ResultBudget, matches, table};

/// The limit on a search's answer, unless the result limit is lower. A model narrows a search that
/// has too many matches, rather than reading them.
const MAX_SEARCH_TOKENS: usize = 1500;
/// An upper bound on the tokens of the line that ends a page.
const FOOTER_TOKENS: usize = 60;
/// A page ends at a line break, if there is one in this many bytes at its end.
const MAX_PAGE_TRIM_BYTES: usize = 1000;
const TASK_FAILURE: &str = "The stored result could not be read.";

impl ResultBudget {
    /// Runs `read_result`. The answer has at most `max_tokens`, also if it is an error.
    pub(super) async fn read_result(
        &self,
        arguments: &RawJson,
        max_tokens: usize,
        cx: &Context,
    ) -> Result<String, ToolError> {
        let answer = self.answer_request(arguments, max_tokens, cx).await;
        answer.map_err(|error| ToolError::new(get_prefix(&error.to_string(), max_tokens)))
    }

    async fn answer_request(
        &self,
        arguments: &RawJson,
        max_tokens: usize,
        cx: &Context,
    ) -> Result<String, ToolError> {
        static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
            Schema::new(&build_input_schema().into()).expect("the schema is valid")
        });
        let arguments = SCHEMA.parse_arguments(arguments)?;
        // A model that must supply every parameter sends an empty string for one that it omits.
        let [uri, search, sql] = ["uri", "search", "sql"].map(|key| {
            arguments.get_str(key).map(String::from).filter(|text| !text.trim().is_empty())
        });
        // JSON Schema accepts `5.0` as an integer.
        let offset = arguments.get_decoded::<f64>("offset").map_or(0, |offset| offset as usize);
        let (result, index) = self.find_document(uri.unwrap_or_default().trim(), cx).await?;

        if let Some(sql) = sql {
            if search.is_some() || offset > 0 {
                return Err(ToolError::new(
                    "`sql` takes no `search` or `offset`. Use WHERE and OFFSET in it.",
                ));
            }
            return self.run_query(result, index, &sql, max_tokens, cx).await;
        }
        let read = move || {
            let text = result.documents[index].text();
            if offset >= text.len().max(1) {
                let length = text.len();
                return Err(ToolError::new(format!(
                    "`offset` is past the end of the result, which has {length} bytes."
                )));
            }
            let offset = text.floor_char_boundary(offset);
            match search {
                Some(search) => matches::format_matches(
                    &text,
                    &search,
                    offset,
                    max_tokens.min(MAX_SEARCH_TOKENS),
                ),
                None => Ok(format_page(&text, offset, max_tokens / 2)),
            }
        };
        spawn_blocking(read).await.or_tool_error(TASK_FAILURE)?
    }

    /// Returns the result at `uri`, and the index of the document that `uri` names.
    async fn find_document(
        &self,
        uri: &str,
        cx: &Context,
    ) -> Result<(Arc<StoredResult>, usize), ToolError> {
        let (handle, index) = Handle::from_uri(uri).or_tool_error(
            "`uri` must be the whole result:// URI from a preview. This tool reads nothing else.",
        )?;
        if let Some(result) = self.find_result(handle, cx).await {
            let has_document = index < result.documents.len();
            return has_document
                .then_some((result, index))
                .or_tool_error("This result has no second part.");
        }
        Err(ToolError::new(self.store.explain_absence(handle)))
    }

    async fn run_query(
        &self,
        result: Arc<StoredResult>,
        index: usize,
        sql: &str,
        max_tokens: usize,
        cx: &Context,
    ) -> Result<String, ToolError> {
        let _permit = self.query_permits.acquire().await;
        let cancellation = cx.cancellation().child_token();
        let _cancel_guard = cancellation.clone().drop_guard();
        let load = move || table::load_database(&result.documents[index], &cancellation);
        let mut database = spawn_blocking(load).await.or_tool_error(TASK_FAILURE)??;

        // SQL results are limited in bytes. Two bytes for each token usually fit, and one always does.
        let mut limits = Limits::DEFAULT;
        limits.max_bytes = limits.max_bytes.min(max_tokens.saturating_mul(2));
        database = database.with_limits(limits);
        let json = database.query(sql).await?;
        if fits_text(&json, max_tokens) {
            return Ok(json);
        }
        limits.max_bytes = max_tokens;
        Ok(database.with_limits(limits).query(sql).await?)
    }
}

/// Returns the text from the byte `offset`, and a last line that says how to continue.
fn format_page(text: &str, offset: usize, max_tokens: usize) -> String {
    let (before, rest) = text.split_at(offset);
    let mut page = get_prefix(rest, max_tokens - FOOTER_TOKENS);
    if let Some(index) = page.rfind('\n').filter(|_| page.len() < rest.len())
        && page.len() - index <= MAX_PAGE_TRIM_BYTES.min(index)
    {
        page = &page[..=index];
    }
    let (end, length) = (offset + page.len(), text.len());
    let line_number = before.matches('\n').count() + 1;
    let next = if end < length {
        format!("Continue with offset {end}.")
    } else {
        "This is the end.".into()
    };
    format!("{page}\n[Bytes {offset} to {end} of {length}, from line {line_number}. {next}]")
}
