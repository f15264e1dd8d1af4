//! `tercet call --format`.

use tercet_testing::assert_contains;

use crate::support::TestProject;

/// Returns a command that selects the integers from 1 to `row_count`, and `value` for each.
fn build_call(row_count: usize, value: &str) -> String {
    format!(
        "call run_sql_query --demo \"query=WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 \
         FROM c WHERE n < {row_count}) SELECT n, {value} AS v FROM c\""
    )
}

#[test]
fn export_has_every_row_in_format_of_extension() {
    let (project, call) = (TestProject::new(), build_call(30_000, "'=' || n"));
    let csv: String = (1..=30_000).map(|number| format!("{number},'={number}\n")).collect();
    project.run_command(&format!("{call} --output rows.CSV")).expect_success();
    assert_eq!(project.read("rows.CSV"), format!("n,v\n{csv}"));
    assert_eq!(
        project.run_command(&format!("{call} --format csv")).expect_success(),
        format!("n,v\n{csv}")
    );

    project.run_command(&format!("{call} --output rows.ndjson")).expect_success();
    assert!(project.read("rows.ndjson").ends_with("}\n{\"n\":30000,\"v\":\"=30000\"}\n"));
    project
        .run_command(&format!("{} --output chart.svg --chart area", build_call(3000, "n % 7")))
        .expect_success();
    assert_contains(project.read("chart.svg"), "<title>Area chart of v by n</title>");
}

#[test]
fn extension_of_unsupported_format_is_rejected() {
    let command = format!("{} --output rows.XLSX", build_call(1, "n"));
    TestProject::new().run_command(&command).expect_status(2, "cannot write rows as .xlsx");
}

#[test]
fn empty_result_has_its_header() {
    let call = "call run_sql_query --demo 'query=SELECT 1 AS a, 2 AS b WHERE 0' --format csv";
    assert_eq!(TestProject::new().run_command(call).expect_success(), "a,b\n");
}

#[test]
fn failed_or_truncated_export_leaves_file_unchanged() {
    let project = TestProject::with_files(&[("rows.csv", "old")]);
    let failing_call = build_call(20_000, "CASE n WHEN 19999 THEN json('{') ELSE n END");
    project.run_command(&format!("{failing_call} -o rows.csv")).expect_status(1, "malformed JSON");
    let output = project.run_command(&format!("{} -o rows.csv --max-rows 2", build_call(5, "n")));
    output.expect_status(1, "rows.partial.csv");
    assert_eq!(
        [project.read("rows.csv"), project.read("rows.partial.csv")],
        ["old", "n,v\n1,1\n2,2\n"]
    );
}

#[test]
fn control_characters_are_exact_only_in_exports_and_json() {
    let (project, call) = (TestProject::new(), build_call(1, "char(27, 155)"));
    let output = project.run_command(&format!("{call} --format csv"));
    assert_eq!(output.expect_warning("were escaped"), "n,v\n1,\\x1b\\u{9b}\n");
    let output = project.run_command(&format!("{call} --format csv --output -"));
    assert_eq!(output.expect_success(), "n,v\n1,\u{1b}\u{9b}\n");
    let output = project.run_command(&format!("{call} --format jsonl"));
    assert_eq!(output.expect_success(), "{\"n\":1,\"v\":\"\\u001b\\u009b\"}\n");
}

#[test]
fn declared_query_streams_and_other_result_is_not_converted() {
    let project = TestProject::with_sample_files(
        "databases.shop.url = 'demo:shop'\n\
         expose.pairs = { tool = 'pairs', sql = 'SELECT 1 AS n FROM products a, products b, products c, products d' }\n\
         expose.note = { tool = 'note', text = 'a;b' }",
    );
    let output = project.run_command("call pairs --format csv").expect_success();
    assert_eq!(output.lines().count(), 10_001);
    project.run_command("call pairs --output pairs.xlsx").expect_status(2, "rows as .xlsx");
    project.run_command("call note --output note.html").expect_success();
    project.run_command("call note --output note.csv").expect_success();
    assert_eq!(project.read("note.csv"), "a;b");
    let output = project.run_command("call note --format csv").expect_status(2, "unconverted");
    assert_eq!(output.stdout, "a;b\n");
}

#[test]
fn limit_that_equals_its_default_applies_to_export() {
    let line = format!("{} --format jsonl --max-rows 1000", build_call(3000, "1"));
    assert_eq!(TestProject::new().run_command(&line).stdout.lines().count(), 1000);
}

#[test]
fn export_never_replaces_a_source() {
    let project = TestProject::with_files(&[("sales.csv", "amount\n1\n2\n")]);
    for source in ["sales.csv", "'*.csv'"] {
        let line =
            format!("call run_sql_query 'query=SELECT 1' --from {source} --output sales.csv");
        project.run_command(&line).expect_status(2, "which is a source");
    }
    assert_eq!(project.read("sales.csv"), "amount\n1\n2\n");
}
