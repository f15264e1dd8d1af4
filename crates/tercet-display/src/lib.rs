//! Shows the result of a SQL query to a person instead of a model.
//!
//! [`RowWriter`] writes rows as CSV or JSON Lines, [`draw_chart`] draws them as SVG, and the
//! middleware [`QueryDisplay`] shows both in a host that has MCP Apps.
//!
//! ```
//! use tercet_display::{ResultTable, draw_chart};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let json = tercet_sql::Database::demo().query("SELECT name, price FROM products").await?;
//! let table: ResultTable = serde_json::from_str(&json)?;
//! assert!(draw_chart(&table, None)?.svg.starts_with("<svg"));
//! # Ok(()) }
//! ```

mod chart;
mod rows;
mod view;

pub use chart::{Chart, ChartError, ChartKind, MAX_CHART_ROWS, draw_chart};
pub use rows::{ResultTable, RowFormat, RowWriter};
pub use view::{DISPLAY_TOOL_NAME, QueryDisplay};
