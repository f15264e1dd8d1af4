//! Draws a query's result as an SVG chart.

mod axis;
mod data;
mod svg;

use serde::{Deserialize, Serialize};

use self::data::ChartData;
use crate::ResultTable;

/// Maximum number of rows in a chart.
pub const MAX_CHART_ROWS: usize = 10_000;

/// How a chart shows its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ChartKind {
    /// A bar for each value.
    Bar,
    /// A line through the values of each series.
    Line,
    /// A line with the area below it filled.
    Area,
    /// A point for each value.
    Scatter,
}

/// A drawn chart.
#[derive(Debug)]
#[non_exhaustive]
pub struct Chart {
    /// The requested kind, or the one that suits the columns.
    pub kind: ChartKind,
    /// What the chart shows, as in `Bar chart of revenue by country`.
    pub title: String,
    /// The SVG document. Its text and axes have the CSS `color` of its root element.
    pub svg: String,
    /// Whether the chart shows the result better than a table does.
    pub is_suitable: bool,
}

/// Why a result cannot be drawn.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ChartError {
    /// There is nothing to put on an axis.
    #[error(
        "a chart needs at least one row, a column of labels, dates or numbers, and another column \
         of numbers"
    )]
    NoValues,
    /// The chart would be unreadable.
    #[error(
        "the chart would have {count} {noun}, and the limit is {limit}; aggregate or filter in the query"
    )]
    TooLarge {
        /// What there are too many of, such as `bars`.
        noun: &'static str,
        /// Their number.
        count: usize,
        /// The maximum number.
        limit: usize,
    },
}

/// Draws `table` as a chart of `kind` or, without one, of the kind that suits its columns.
///
/// The first column of labels or dates is the x axis, and each other column of numbers is a series.
///
/// # Errors
///
/// If `table` has no numbers to draw, or too many rows, bars or series.
pub fn draw_chart(table: &ResultTable, kind: Option<ChartKind>) -> Result<Chart, ChartError> {
    check_count("rows", table.rows.len(), MAX_CHART_ROWS)?;
    let data = ChartData::from_table(table, kind)?;
    let title = format!("{:?} chart of {} by {}", data.kind, data.y_title, data.x_title);
    let svg = svg::draw_svg(&data, &title);
    Ok(Chart { kind: data.kind, title, svg, is_suitable: data.is_suitable })
}

fn check_count(noun: &'static str, count: usize, limit: usize) -> Result<(), ChartError> {
    (count <= limit).ok_or(ChartError::TooLarge { noun, count, limit })
}
