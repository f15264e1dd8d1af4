//! Tests of the row formats, the charts and the display tool, through their public API.

use serde_json::{Value, json};
use tercet::prelude::*;
use tercet::protocol::{ClientCapabilities, apps};
use tercet_display::ChartKind::{self, Area, Bar, Line, Scatter};
use tercet_display::{ChartError, QueryDisplay, ResultTable, RowFormat, RowWriter, draw_chart};
use tercet_sql::Database;
use tercet_testing::assert_contains;
use tercet_testing::provider::{list_tool_names, read_resource_text, to_value};

fn create_table(columns: &[&str], rows: Value) -> ResultTable {
    serde_json::from_str(&json!({"columns": columns, "rows": rows}).to_string()).unwrap()
}

fn format_rows(format: RowFormat, table: &ResultTable) -> String {
    let mut writer = RowWriter::new(format, &table.columns, Vec::new()).unwrap();
    table.rows.iter().for_each(|row| writer.write_row(row).unwrap());
    String::from_utf8(writer.finish().unwrap()).unwrap()
}

#[test]
fn csv_keeps_formulas_as_text_and_numbers_as_numbers() {
    let rows = json!([["=1+1", -5], [" @cmd", "-12.50"], ["-2+3", "a,\"b\"\nc"], ["\t+1", null]]);
    let expected = "'=name,n\n'=1+1,-5\n' @cmd,-12.50\n'-2+3,\"a,\"\"b\"\"\nc\"\n'\t+1,\n";
    assert_eq!(format_rows(RowFormat::Csv, &create_table(&["=name", "n"], rows)), expected);
}

#[test]
fn json_lines_keep_every_value_and_column() {
    let table = create_table(&["id", "id", "id_2"], json!([["=1", null, 1.5]]));
    assert_eq!(
        format_rows(RowFormat::JsonLines, &table),
        "{\"id\":\"=1\",\"id_3\":null,\"id_2\":1.5}\n"
    );
}

#[test]
fn default_chart_follows_column_types() {
    let cases: [(&[&str], Value, ChartKind, bool); 8] = [
        (&["city", "total"], json!([["a", 1], ["b", 2]]), Bar, true),
        (
            &["month", "total"],
            json!([["2026-01", 1], ["2026-02", null], ["2026-04", 2]]),
            Line,
            true,
        ),
        (&["year", "total"], json!([[2025, 1], [2026, 2]]), Line, true),
        (&["price", "stock"], json!([[1.5, 1], [2.5, 2]]), Scatter, true),
        (&["id", "city", "total"], json!([[1, "a", 1], [2, "b", 2]]), Bar, true),
        (&["city", "email", "total"], json!([["a", "x", 1], ["b", "y", 2]]), Bar, false),
        (&["city", "total"], json!([["a", 1], ["a", 2]]), Bar, false),
        (&["city", "total"], json!([["a", 1]]), Bar, false),
    ];
    for (columns, rows, kind, is_suitable) in cases {
        let chart = draw_chart(&create_table(columns, rows), None).unwrap();
        assert_eq!((chart.kind, chart.is_suitable), (kind, is_suitable), "{columns:?}");
    }
}

#[test]
fn repeated_dates_make_one_series_for_each_label() {
    let rows =
        json!([["2026-01-01", "north", 1], ["2026-01-01", "south", 2], ["2026-02-01", "north", 3]]);
    let chart = draw_chart(&create_table(&["day", "region", "total"], rows), None).unwrap();
    assert_eq!(chart.title, "Line chart of total by day");
    assert!(chart.is_suitable && chart.svg.contains("north") && chart.svg.contains("south"));
}

#[test]
fn decimals_are_numbers_and_other_digit_strings_are_labels() {
    let mut table = create_table(&["zip", "total"], json!([["00420", "1.50"], ["00421", "2.25"]]));
    assert!(matches!(draw_chart(&table, None), Err(ChartError::NoValues)));
    table.types = vec!["text".into(), "numeric".into()];
    assert_contains(&draw_chart(&table, None).unwrap().svg, "00420");
}

#[test]
fn labels_stay_text_in_every_chart() {
    let markup = "</text><script>&\"\u{1}\u{202e}";
    let table = create_table(&[markup, markup, "n"], json!([[markup, 1, 2], ["b", 2, 3]]));
    for kind in [Bar, Line, Area, Scatter] {
        let svg = draw_chart(&table, Some(kind)).unwrap().svg;
        assert!(svg.contains("&lt;script&gt;&amp;") && !svg.contains("<script"), "{svg}");
        assert!(!svg.contains(['\u{1}', '\u{202e}']));
    }
}

#[test]
fn extreme_values_are_drawn() {
    let pairs = [
        [0.0, 0.0],
        [-7.0, -7.0],
        [1e299, -1e299],
        [1e-320, 2e-320],
        [1e15, 1e15 + 1.0],
        [0.0, 1e-190],
    ];
    for ([first, second], kind) in
        pairs.into_iter().flat_map(|pair| [Bar, Line, Area, Scatter].map(|kind| (pair, kind)))
    {
        let table = create_table(&["x", "y"], json!([[first, first], [second, second]]));
        let svg = draw_chart(&table, Some(kind)).unwrap().svg;
        assert!(!svg.contains("NaN") && svg.len() < 20_000, "{first} {second}: {svg}");
    }
}

#[test]
fn unreadable_chart_is_rejected_with_its_limit() {
    let rows = (0..201).map(|number| json!([format!("label {number}"), number])).collect();
    let error = draw_chart(&create_table(&["name", "n"], rows), Some(Bar)).unwrap_err();
    assert_contains(error.to_string(), "201 bars, and the limit is 200");
}

#[tokio::test]
async fn only_host_with_apps_gets_tool_and_model_gets_no_values() {
    let provider = QueryDisplay::new(tercet_sql::provider([Database::demo()]).unwrap());
    let sql = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 3000) \
               SELECT n, n * 1000003 AS product FROM c";
    let call = async |cx, chart| {
        provider
            .call("display_query_result", json!({"query": sql, "chart": chart}).into(), cx)
            .await
    };
    let default_cx = Context::default();
    assert_eq!(list_tool_names(&provider).await, ["describe_schema", "run_sql_query"]);
    call(&default_cx, None).await.unwrap_err();

    let extensions = json!({"extensions": {apps::EXTENSION_ID: {}}});
    let cx = Context::default().with_capabilities(ClientCapabilities::new(extensions).unwrap());
    let tools = provider.catalog(&cx).await.unwrap().tools;
    let uri = tools.find("display_query_result").unwrap().view_uri().unwrap();
    assert_contains(&read_resource_text(&provider, &uri).await, "ui/initialize");

    let mut result = to_value(call(&cx, None).await.unwrap().done().unwrap().unwrap());
    let data = result["_meta"]["tercet/display"].take();
    assert_eq!(
        (&data["rows"][2999][1], &data["truncated"]),
        (&json!(3_000_009_000_u64), &json!(false))
    );
    assert_contains(data["svg"].as_str().unwrap(), "<title>Scatter chart of product by n</title>");
    assert!(result.to_string().contains("3000 rows") && !result.to_string().contains("1000003"));
    for chart in ["pie", "bar"] {
        call(&cx, Some(chart)).await.unwrap().done().unwrap().unwrap_err();
    }
}
