//! A result of `columns` and `rows`, as a table.

use std::borrow::Cow;

use console::{Style, truncate_str};
use tercet::{RawJson, RawObject};

use super::{
    FAINT, HEADING, NAME, PLAIN, escape, format_count, format_paragraph, json, measure_width,
    paint_stdout,
};

const SEPARATOR: &str = "  ";
/// Maximum width of a column. A longer value misaligns only its row.
const MAX_COLUMN_WIDTH: usize = 120;
const MAX_LABEL_WIDTH: usize = 30;
/// The allowed members of a table. An object with any other member is printed as JSON.
const MEMBERS: [&str; 6] = ["columns", "types", "rows", "truncated", "note", "affected"];

pub(crate) struct Table {
    names: Vec<String>,
    rows: Vec<Vec<RawJson>>,
    members: RawObject,
}

impl Table {
    /// Parses `json`, if it has the shape of a table.
    pub(crate) fn from_json(json: &RawJson) -> Option<Self> {
        let members = json.to_object()?;
        let names: Vec<String> = members.get_decoded("columns")?;
        let rows = members.get("rows")?.to_array()?;
        let rows: Vec<_> = rows.iter().map(RawJson::to_array).collect::<Option<_>>()?;
        let is_table = members.iter().all(|(key, _)| MEMBERS.contains(&key))
            && rows.iter().all(|row| row.len() == names.len())
            && members.get("affected").is_none_or(|count| count.decode::<usize>().is_ok());
        is_table.then_some(Self { names, rows, members })
    }

    /// The source's truncation notice.
    pub(crate) fn note(&self) -> Option<Cow<'_, str>> {
        let default_note = self.is_truncated().then(|| "The result was truncated.".into());
        self.members.get_str("note").or(default_note)
    }

    pub(crate) fn is_truncated(&self) -> bool {
        self.members.get_decoded("truncated") == Some(true)
    }

    /// Formats the rows, and the number of rows that a write affected.
    pub(crate) fn render(&self, width: Option<usize>) -> String {
        let Some(affected) = self.members.get_decoded("affected") else {
            return self.render_body(width);
        };
        let body = if self.names.is_empty() { String::new() } else { self.render_body(width) };
        format!("{body}{} affected\n", format_count(affected, "row"))
    }

    /// Renders all rows untruncated. A table wider than `width` gets one line per value.
    fn render_body(&self, width: Option<usize>) -> String {
        let mut widths = Vec::from_iter(self.names.iter().map(|name| measure_width(name)));
        for row in &self.rows {
            for (width, value) in widths.iter_mut().zip(row) {
                *width = measure_width(&format_value(value)).max(*width);
            }
        }
        let Some(max_width) = width else { return self.render_grid(&widths) };

        let total_width = widths.iter().map(|width| width + SEPARATOR.len()).sum::<usize>();
        let is_multiline =
            self.rows.iter().flatten().any(|value| format_value(value).contains('\n'));
        let fits =
            self.rows.is_empty() || total_width <= max_width + SEPARATOR.len() && !is_multiline;
        let body = if fits { self.render_grid(&widths) } else { self.render_records() };
        format!("{body}\n{}\n", paint_stdout(&FAINT, format_count(self.rows.len(), "row")))
    }

    fn render_grid(&self, widths: &[usize]) -> String {
        let types: Vec<String> = self.members.get_decoded("types").unwrap_or_default();
        let columns: Vec<_> = (widths.iter().enumerate())
            .map(|(index, &width)| Column {
                width: width.min(MAX_COLUMN_WIDTH),
                is_numeric: self.rows.iter().all(|row| is_number(&row[index], types.get(index)))
                    && self.rows.iter().any(|row| !row[index].is_null()),
            })
            .collect();

        let rule = |column: &Column| (&FAINT, "─".repeat(column.width).into());
        let mut out = render_line(&columns, self.names.iter().map(|name| (&HEADING, name.into())));
        out += &render_line(&columns, columns.iter().map(rule));
        for row in &self.rows {
            let cells = row.iter().map(|value| (get_style(value), format_value(value)));
            out += &render_line(&columns, cells);
        }
        out
    }

    fn render_records(&self) -> String {
        let label =
            |name: &String| truncate_str(&escape::escape_line(name), MAX_LABEL_WIDTH, "…").into();
        let labels: Vec<String> = self.names.iter().map(label).collect();
        let indent =
            labels.iter().map(|label| measure_width(label)).max().unwrap_or(0) + SEPARATOR.len();
        let field = |(label, value): (&String, &RawJson)| {
            let padding = " ".repeat(indent - measure_width(label));
            let lines = format_paragraph(&format_value(value), indent);
            let lines = lines.strip_prefix(&" ".repeat(indent)).unwrap_or(&lines);
            format!("{}{padding}{}", paint_stdout(&NAME, label), get_style(value).apply_to(lines))
        };
        let record = |row: &Vec<RawJson>| labels.iter().zip(row).map(field).collect::<String>();
        self.rows.iter().map(record).collect::<Vec<_>>().join("\n")
    }
}

struct Column {
    width: usize,
    is_numeric: bool,
}

fn render_line<'a>(
    columns: &[Column],
    cells: impl Iterator<Item = (&'a Style, Cow<'a, str>)>,
) -> String {
    let (mut out, mut pending_padding) = (String::new(), 0);
    for (column, (style, text)) in columns.iter().zip(cells) {
        let padding = column.width.saturating_sub(measure_width(&text));
        let (left, right) = if column.is_numeric { (padding, 0) } else { (0, padding) };
        out.extend([" ".repeat(pending_padding + left), paint_stdout(style, text)]);
        pending_padding = right + SEPARATOR.len();
    }
    out + "\n"
}

fn format_value(value: &RawJson) -> Cow<'_, str> {
    if value.is_null() { "NULL".into() } else { json::to_plain_text(value) }
}

fn get_style(value: &RawJson) -> &'static Style {
    if value.is_null() { &FAINT } else { &PLAIN }
}

/// Whether `value` is numeric. Decimals and large integers are strings, so `column_type` decides.
fn is_number(value: &RawJson, column_type: Option<&String>) -> bool {
    let is_exact = |name: &String| ["int", "num", "dec"].iter().any(|part| name.contains(part));
    let may_be_number = value.as_str().is_none() || column_type.is_some_and(is_exact);
    value.is_null() || may_be_number && format_value(value).parse::<f64>().is_ok()
}
