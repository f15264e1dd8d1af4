//! The tool `display_query_result`, and the view that shows its result to the user.

use std::sync::Arc;

use serde_json::json;
use tercet::protocol::{
    CacheHint, Outcome, ReadResult, Reply, ResourceContents, RpcResult, Tool, ToolOutput,
    ToolResult, apps,
};
use tercet::provider::{Catalog, Context, DefinitionList};
use tercet::{Middleware, Provider, RawJson, RawObject, RpcError, ToolError, async_trait};
use tercet_sql::{QUERY_TOOL_NAME, ResultDestination};

use crate::{ChartKind, MAX_CHART_ROWS, ResultTable, RowFormat, RowWriter, draw_chart};

/// The name of the tool that [`QueryDisplay`] adds.
pub const DISPLAY_TOOL_NAME: &str = "display_query_result";
const VIEW_URI: &str = "ui://tercet/query-result";
/// The key of the view's data in a result's `_meta`, which hosts do not give to the model.
const DATA_KEY: &str = "tercet/display";
const MAX_RESULT_BYTES: usize = 1 << 20;
const VIEW_HTML: &str = concat!(
    "<!doctype html><html lang=\"en\"><meta charset=\"utf-8\"><title>Query result</title><style>",
    include_str!("view.css"),
    "</style>",
    include_str!("view.html"),
    "<script type=\"module\">",
    include_str!("view.js"),
    "</script></html>",
);

/// A middleware that adds `display_query_result` for hosts that have MCP Apps.
///
/// The tool runs its query through the inner provider's `run_sql_query`, and exists only for a
/// caller who has that. So wrap any access control in this middleware.
pub struct QueryDisplay(Arc<dyn Provider>);

impl QueryDisplay {
    /// Wraps `inner`.
    pub fn new(inner: impl Provider) -> Self {
        Self(Arc::new(inner))
    }

    async fn display_query(&self, arguments: &RawJson, cx: &Context) -> Reply<ToolResult> {
        let mut arguments = arguments.to_object().unwrap_or_default();
        let choice = arguments.remove("chart").filter(|choice| !choice.is_null());
        let is_table =
            choice.as_ref().is_some_and(|choice| choice.as_str().as_deref() == Some("table"));
        let Ok(kind) = choice.filter(|_| !is_table).map(|choice| choice.decode()).transpose()
        else {
            let message = "Invalid arguments: `chart` must be table, bar, line, area or scatter.";
            return Ok(Outcome::Done(Err(ToolError::new(message))));
        };
        let destination =
            ResultDestination::Display { max_rows: MAX_CHART_ROWS, max_bytes: MAX_RESULT_BYTES };
        let cx = cx.clone().with_attachment(destination);
        let output = match self.0.call(QUERY_TOOL_NAME, arguments.into(), &cx).await? {
            Outcome::Done(Ok(output)) => output,
            outcome => return Ok(outcome),
        };
        let build =
            move || build_result(output.structured_content()?.decode().ok()?, is_table, kind);
        let result = tokio::task::spawn_blocking(build).await.map_err(RpcError::internal)?;
        result
            .map(Outcome::Done)
            .ok_or_else(|| RpcError::internal("a query's result is not a table"))
    }
}

/// Returns a summary for the model, with the view's data in `_meta`.
fn build_result(table: ResultTable, is_table: bool, kind: Option<ChartKind>) -> Option<ToolResult> {
    let chart = match (!is_table).then(|| draw_chart(&table, kind)) {
        Some(Err(error)) if kind.is_some() => {
            return Some(Err(ToolError::new(format!("Nothing was shown: {error}."))));
        }
        chart => chart.and_then(Result::ok).filter(|chart| kind.is_some() || chart.is_suitable),
    };
    let mut writer = RowWriter::new(RowFormat::Csv, &table.columns, Vec::new()).ok()?;
    table.rows.iter().try_for_each(|row| writer.write_row(row)).ok()?;
    let csv = String::from_utf8(writer.finish().ok()?).ok()?;

    let chart_text = chart.as_ref().map_or_default(|chart| format!(" {}.", chart.title));
    let note = table.note.as_ref().map_or_default(|note| format!(" {note}"));
    let summary = format!(
        "The user now sees {} {} with the columns {}.{chart_text}{note} The values are not in \
         this result; use {QUERY_TOOL_NAME} if you need some.",
        table.rows.len(),
        if table.rows.len() == 1 { "row" } else { "rows" },
        tercet::truncate_text(&table.columns.join(", "), 500),
    );
    let data = RawObject::new()
        .with("columns", RawJson::from_iter(table.columns))
        .with("types", RawJson::from_iter(table.types))
        .with("rows", RawJson::from_iter(table.rows.into_iter().map(RawJson::from_iter)))
        .with("truncated", table.truncated)
        .with("csv", csv)
        .with_some("svg", chart.map(|chart| chart.svg));
    Some(Ok(ToolOutput::text(summary).with("_meta", RawObject::new().with(DATA_KEY, data))))
}

/// Returns `tools` with the display tool, unless they lack the query tool or have that name.
fn add_display_tool(tools: &DefinitionList<Tool>) -> Option<DefinitionList<Tool>> {
    let query_tool = find_query_tool(tools)?;
    let schema = query_tool.input_schema()?.to_object()?;
    let chart = json!({
        "type": "string",
        "enum": ["table", "bar", "line", "area", "scatter"],
        "description": "Omit to choose by the columns' types",
    });
    let properties = schema.get("properties")?.to_object()?.with("chart", chart);
    let description = format!(
        "Show the user a read-only query's result as a table or chart. Use it when they want to \
         see data; you get only a summary. For a chart, select the labels or dates first, then the \
         numbers. Not for reading values (use {QUERY_TOOL_NAME})."
    );
    let tool = Tool::raw(DISPLAY_TOOL_NAME, description, schema.with("properties", properties))
        .with_title("Display a query's result")
        .read_only()
        .open_world(false)
        .with_view_uri(VIEW_URI)
        .with_required_view()
        .with_bounded_results();
    Some(tools.iter().cloned().chain([tool]).collect())
}

/// Returns the built-in tool that runs any query, if no source has the display tool's name.
fn find_query_tool(tools: &DefinitionList<Tool>) -> Option<&Tool> {
    let tool = tools.find(QUERY_TOOL_NAME).filter(|tool| tool.targets().is_some());
    tool.filter(|_| tools.find(DISPLAY_TOOL_NAME).is_none())
}

#[async_trait]
impl Middleware for QueryDisplay {
    fn inner(&self) -> &dyn Provider {
        &*self.0
    }

    async fn on_catalog(&self, cx: &Context) -> RpcResult<Catalog> {
        let mut catalog = self.0.catalog(cx).await?;
        if cx.capabilities().supports_apps() && find_query_tool(&catalog.tools).is_some() {
            catalog.tools = catalog.tools.get_derived_list(add_display_tool);
            catalog.cache = CacheHint::private(catalog.cache.ttl());
        }
        Ok(catalog)
    }

    async fn on_call(&self, name: &str, arguments: RawJson, cx: &Context) -> Reply<ToolResult> {
        if name == DISPLAY_TOOL_NAME
            && cx.capabilities().supports_apps()
            && find_query_tool(&self.0.catalog(cx).await?.tools).is_some()
        {
            return Box::pin(self.display_query(&arguments, cx)).await;
        }
        self.0.call(name, arguments, cx).await
    }

    async fn on_read(&self, uri: &str, cx: &Context) -> Reply<ReadResult> {
        if uri != VIEW_URI {
            return self.0.read(uri, cx).await;
        }
        let contents = ResourceContents::text(uri, VIEW_HTML).with_mime_type(apps::MIME_TYPE);
        Ok(Outcome::Done(ReadResult::new([contents])))
    }
}
