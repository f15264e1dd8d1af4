//! A data file gives an error or a table. Importing cells loses no text and changes no number, and
//! each output of the rows is well-formed.

#![no_main]

use serde_json::Value;
use tercet::RawJson;
use tercet_display::{ChartKind, ResultTable, RowFormat, RowWriter, draw_chart};
use tercet_fuzz::{block_on, isolate_environment, write_file};
use tercet_sql::{DataFiles, Database};

libfuzzer_sys::fuzz_target!(init: isolate_environment(), |input: &[u8]| {
    match input {
        [b'c', bytes @ ..] => import_file("t.csv", bytes).iter().for_each(check_outputs),
        [b'j', bytes @ ..] => check_json(bytes),
        _ => str::from_utf8(input).into_iter().for_each(check_cells),
    }
});

fn import_file(name: &str, bytes: &[u8]) -> Option<ResultTable> {
    let files = DataFiles { patterns: vec![write_file(name, bytes)], ..DataFiles::default() };
    let json = block_on(Database::from_files(files).ok()?.query("SELECT * FROM t")).ok()?;
    Some(serde_json::from_str(&json).unwrap())
}

fn check_json(bytes: &[u8]) {
    let Some(table) = import_file("t.json", bytes) else { return };
    if let Ok(items) = serde_json::from_slice::<Vec<serde_json::Map<String, Value>>>(bytes) {
        assert!(table.truncated || table.rows.len() == items.len(), "{table:?}");
    }
    check_outputs(&table);
}

/// Imports a CSV file in which each line of `text` is a column, whose cells are separated by `|`.
fn check_cells(text: &str) {
    let columns = Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split('|'))));
    let row_count = columns.iter().map(Vec::len).max().unwrap_or(0);
    let mut csv = String::from("id");
    csv.extend((0..columns.len()).map(|index| format!(",c{index}")));
    for index in 0..row_count {
        csv += &format!("\n{index}");
        let cells = columns.iter().map(|cells| cells.get(index).unwrap_or(&""));
        csv.extend(cells.map(|cell| format!(",\"{}\"", cell.replace('"', "\"\""))));
    }
    if row_count == 0 || text.contains('\0') {
        return;
    }
    let table = import_file("t.csv", csv.as_bytes()).expect(&csv);
    assert_eq!((table.rows.len(), table.columns.len()), (row_count, columns.len() + 1), "{csv}");
    for (cells, column_index) in columns.iter().zip(1..) {
        for (cell, row) in cells.iter().zip(&table.rows) {
            check_cell(cell, &row[column_index], &table.types[column_index]);
        }
    }
    check_outputs(&table);
}

fn check_cell(cell: &str, imported: &RawJson, column_type: &str) {
    let context = format!("{cell:?} is {imported} in a column of {column_type}");
    if imported.is_null() {
        assert!(cell.trim().is_empty() || cell.trim().parse().is_ok_and(f64::is_nan), "{context}");
    } else if column_type.eq_ignore_ascii_case("text") {
        // A date is text too, in the form `2026-01-25`.
        let text = imported.as_str().unwrap();
        let is_date = matches!(text.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _, ..]);
        assert!(text == cell || is_date && cell.contains(&text[..4]), "{context}");
    } else if let (Ok(expected), Ok(actual)) = (cell.parse::<f64>(), imported.decode::<f64>()) {
        // In a column with decimal commas, `1.234` is 1234.
        assert!(actual == expected || Ok(actual) == cell.replace('.', "").parse(), "{context}");
    }
}

fn check_outputs(table: &ResultTable) {
    let [csv, lines] = [RowFormat::Csv, RowFormat::JsonLines].map(|format| {
        let mut writer = RowWriter::new(format, &table.columns, Vec::new()).unwrap();
        table.rows.iter().for_each(|row| writer.write_row(row).unwrap());
        writer.finish().unwrap()
    });
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(&csv[..]);
    let records = Vec::from_iter(reader.records().map(Result::unwrap));
    assert_eq!(records.len(), table.rows.len() + 1);
    assert!(records.iter().flatten().all(|field| !field.starts_with(['=', '@'])));
    for (line, row) in str::from_utf8(&lines).unwrap().lines().zip(&table.rows) {
        let object = RawJson::parse(line).unwrap().into_object().unwrap();
        assert!(object.iter().map(|(_, cell)| cell).eq(row));
    }
    for kind in [None, Some(ChartKind::Bar), Some(ChartKind::Line), Some(ChartKind::Scatter)] {
        if let Ok(chart) = draw_chart(table, kind) {
            roxmltree::Document::parse(&chart.svg).unwrap();
        }
    }
}
