//! Chooses a chart's axes, series and default kind from the types of a result's columns.

use std::collections::HashSet;

use indexmap::IndexMap;
use jiff::civil::DateTime;
use tercet::RawJson;

use super::{ChartError, ChartKind, check_count};
use crate::ResultTable;
use crate::rows::format_cell;

/// The number of colours that are easy to tell apart.
pub(super) const MAX_SERIES: usize = 8;
const MAX_BARS: usize = 200;
/// With more labels than this, a table is easier to read than bars.
const MAX_SUITABLE_LABELS: usize = 30;
/// Parts of the names of types whose values are numbers, even when they are sent as text.
const NUMBER_TYPES: [&str; 6] = ["dec", "double", "float", "int", "numeric", "real"];
/// Names of integer columns that are periods of time.
const PERIOD_NAMES: [&str; 6] = ["year", "quarter", "month", "week", "day", "hour"];
/// Larger values would overflow in the arithmetic of an axis.
const MAX_MAGNITUDE: f64 = 1e300;

pub(super) struct ChartData {
    pub(super) kind: ChartKind,
    pub(super) is_suitable: bool,
    pub(super) x_title: String,
    pub(super) y_title: String,
    /// The position and the label of each x value, in order. Empty if the axis is numeric.
    pub(super) labels: Vec<(f64, String)>,
    /// The points of each series, in order of x.
    pub(super) series: Vec<(String, Vec<Point>)>,
}

/// An x value, and a y value or `None` for a gap.
type Point = (f64, Option<f64>);

#[derive(Clone, Copy, PartialEq)]
enum ColumnKind {
    Number,
    Time,
    /// Integers that are periods, such as years.
    Period,
    /// Numbers that identify a row, such as `customer_id`.
    Identifier,
    Label,
}

struct Column<'a> {
    name: &'a str,
    kind: ColumnKind,
    cells: Vec<&'a RawJson>,
}

impl<'a> Column<'a> {
    fn from_table(table: &'a ResultTable, index: usize) -> Self {
        let cells = Vec::from_iter(table.rows.iter().filter_map(|row| row.get(index)));
        let values = || cells.iter().copied().filter(|cell| !cell.is_null());
        let type_name = table.types.get(index).map_or_default(|name| name.to_lowercase());
        let has_number_type = NUMBER_TYPES.iter().any(|part| type_name.contains(part));
        let is_number = |cell: &RawJson| match cell.as_str() {
            Some(text) => has_number_type && text.parse::<f64>().is_ok(),
            None => parse_number(cell).is_some(),
        };
        let (name, lower_name) = (&table.columns[index], table.columns[index].to_lowercase());
        let kind = match values().next().is_some() && values().all(is_number) {
            true if lower_name == "id" || lower_name.ends_with("_id") || name.ends_with("Id") => {
                ColumnKind::Identifier
            }
            true if index == 0
                && PERIOD_NAMES.iter().any(|period| lower_name.ends_with(period)) =>
            {
                ColumnKind::Period
            }
            true => ColumnKind::Number,
            false if cells.iter().all(|cell| parse_time(cell).is_some()) => ColumnKind::Time,
            false => ColumnKind::Label,
        };
        Self { name, kind, cells }
    }

    fn has_duplicates(&self) -> bool {
        HashSet::<_>::from_iter(self.cells.iter().map(|cell| cell.text())).len() < self.cells.len()
    }
}

impl ChartData {
    pub(super) fn from_table(
        table: &ResultTable,
        kind: Option<ChartKind>,
    ) -> Result<Self, ChartError> {
        use ColumnKind::{Identifier, Label, Number, Period, Time};

        let mut columns =
            Vec::from_iter((0..table.columns.len()).map(|index| Column::from_table(table, index)));
        let count_kind = |kind| columns.iter().filter(|column| column.kind == kind).count();
        let has_two_numbers = kind == Some(ChartKind::Scatter) && count_kind(Number) > 1;
        let preferred: &[&[_]] = &[&[Time, Period], &[Label], &[Identifier], &[Number]];
        let preferred = if has_two_numbers { &preferred[3..] } else { preferred };
        let find_index =
            |kinds: &&[_]| columns.iter().position(|column| kinds.contains(&column.kind));
        let x = columns.remove(preferred.iter().find_map(find_index).ok_or(ChartError::NoValues)?);
        let (values, mut others): (Vec<_>, Vec<_>) =
            columns.into_iter().partition(|column| column.kind == Number);
        (!values.is_empty()).ok_or(ChartError::NoValues)?;
        others.retain(|column| column.kind != Identifier);

        // In a result such as (month, region, total), each region is a series.
        let has_groups = values.len() == 1 && x.kind != Number && x.has_duplicates();
        let group = others.iter().position(|_| has_groups).map(|index| others.remove(index));
        let kind = kind.unwrap_or(match x.kind {
            Time | Period => ChartKind::Line,
            Label | Identifier => ChartKind::Bar,
            Number => ChartKind::Scatter,
        });
        let is_ambiguous = group.is_none() && x.kind != Number && x.has_duplicates();
        let (positions, labels) = assign_positions(&x, kind, group.is_some());

        let mut series = Vec::new();
        for column in &values {
            let mut groups = IndexMap::<_, Vec<_>>::new();
            for (row, (position, cell)) in positions.iter().zip(&column.cells).enumerate() {
                let group_cell = group.as_ref().and_then(|group| group.cells.get(row));
                let name = group_cell.map_or(column.name.into(), |cell| format_label(cell));
                groups.entry(name).or_default().extend(position.map(|x| (x, parse_number(cell))));
            }
            groups.values_mut().for_each(|points| points.sort_by(|a, b| a.0.total_cmp(&b.0)));
            series.extend(groups);
        }
        check_count("series", series.len(), MAX_SERIES)?;
        if kind == ChartKind::Bar {
            check_count("bars", labels.len() * series.len(), MAX_BARS)?;
        }
        let is_readable = kind != ChartKind::Bar || labels.len() <= MAX_SUITABLE_LABELS;
        let is_suitable = is_readable && table.rows.len() > 1 && others.is_empty() && !is_ambiguous;
        let y_title = Vec::from_iter(values.iter().map(|column| column.name)).join(", ");
        Ok(Self { kind, is_suitable, x_title: x.name.into(), y_title, labels, series })
    }
}

/// Returns the position of each row on the x axis, and the axis's labels.
///
/// Labels and bars are evenly spaced in the order of the rows. Rows with the same label share a
/// position only if they belong to groups, since one bar would otherwise hide another.
fn assign_positions(
    x: &Column<'_>,
    kind: ChartKind,
    has_groups: bool,
) -> (Vec<Option<f64>>, Vec<(f64, String)>) {
    let cells = x.cells.iter().copied();
    let parse = match x.kind {
        _ if kind == ChartKind::Bar => None,
        ColumnKind::Number => return (cells.map(parse_number).collect(), Vec::new()),
        ColumnKind::Time => Some(parse_time as fn(&RawJson) -> Option<f64>),
        ColumnKind::Period => Some(parse_number as _),
        ColumnKind::Label | ColumnKind::Identifier => None,
    };
    let mut labels = IndexMap::new();
    let positions = cells.enumerate().map(|(row, cell)| {
        let position = parse.map_or(Some(labels.len() as f64), |parse| parse(cell))?;
        let key = (format_label(cell), if has_groups || parse.is_some() { 0 } else { row });
        Some(*labels.entry(key).or_insert(position))
    });
    let positions = positions.collect();
    let mut labels =
        Vec::from_iter(labels.into_iter().map(|((label, _), position)| (position, label)));
    labels.sort_by(|a, b| a.0.total_cmp(&b.0));
    (positions, labels)
}

fn format_label(cell: &RawJson) -> String {
    if cell.is_null() { "NULL".into() } else { format_cell(cell).trim_suffix(" 00:00:00").into() }
}

fn parse_number(cell: &RawJson) -> Option<f64> {
    format_cell(cell).parse().ok().filter(|number: &f64| number.abs() < MAX_MAGNITUDE)
}

/// Returns the seconds since 1970 of an ISO year, month, date or time. An offset is ignored.
fn parse_time(cell: &RawJson) -> Option<f64> {
    let text = cell.as_str()?;
    let suffix = match text.len() {
        4 if text.starts_with("19") || text.starts_with("20") => "-01-01",
        7 => "-01",
        10.. => "",
        _ => return None,
    };
    let time: DateTime = format!("{}{suffix}", text.trim_suffix('Z')).parse().ok()?;
    Some(time.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)).as_secs_f64())
}
