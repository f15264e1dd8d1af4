//! `--budget`, `[budget]` and `tercet search`.

use serde_json::{Value, json};
use tercet_testing::{assert_contains, wait_until};

use crate::config::list_names;
use crate::support::{Host, TestProject};

const SHOP: &str = "[databases.shop]\nurl = 'demo:shop'\nad_hoc = true\n";

/// Creates a project with the demo database and a 400-tool catalog that exceeds the default budget.
fn create_large_project(budget: &str) -> TestProject {
    let project = TestProject::with_sample_files(format!("{SHOP}{budget}"));
    let build_tool = |name: &str, description: &str| json!({"name": name, "description": description, "inputSchema": {"type": "object"}});
    let filler_tools: Value = (0..400)
        .map(|index| build_tool(&format!("lamp{index}"), "Switches one lamp on or off."))
        .collect();
    let target_tool = build_tool("ring.loud", "Rings the bell.\u{1b}[2J");
    let catalog = json!({"catalogs": {"house": {"tools": filler_tools}, "front door": {"tools": [target_tool]}}});
    project.write("catalog.json", catalog.to_string());
    project
}

fn start_host(project: &TestProject, options: &[&str]) -> Host {
    let [config, catalog] = ["tercet.toml", "catalog.json"].map(|name| project.path(name));
    Host::from_args(
        &[&[config.to_str().unwrap(), catalog.to_str().unwrap(), "--offline"], options].concat(),
    )
}

fn list_tools(host: &mut Host) -> Vec<String> {
    list_names(host, "tools")
}

#[test]
fn budget_is_enabled_by_default_and_option_overrides_config() {
    let project = create_large_project("");
    let host = &mut start_host(&project, &[]);
    assert_eq!(
        list_tools(host),
        ["call_tool", "describe_schema", "read_result", "run_sql_query", "search_tools"]
    );
    assert_contains(host.call_tool("search_tools", json!({"query": "bells"})), "Rings the bell.");

    let project = create_large_project("[budget]\ntokens = 'none'");
    assert_eq!(list_tools(&mut start_host(&project, &[])).len(), 404);
    let host = &mut start_host(&project, &["--budget", "0"]);
    assert_eq!(
        list_tools(host),
        ["call_read_only_tool", "call_tool", "read_result", "search_tools"]
    );
    let inner_call = json!({"name": "run_sql_query", "arguments": {"query": "select 6 * 7"}});
    assert_eq!(
        host.call_tool("call_read_only_tool", inner_call)["structuredContent"]["rows"],
        json!([[42]])
    );
}

#[test]
fn budget_table_edit_is_applied() {
    let project = create_large_project("");
    let host = &mut start_host(&project, &[]);
    list_tools(host);
    let table =
        "[budget]\ndirect = ['house__lamp7']\n[budget.categories.lights]\nservers = ['house']";
    project.write("tercet.toml", format!("{SHOP}{table}"));
    wait_until(|| list_tools(host).contains(&"house__lamp7".into()));
    assert_contains(host.get_result("tools/list", json!({})), "lights (400)");
}

#[test]
fn search_prints_ranked_tools_and_warnings() {
    let project = create_large_project(
        "[budget]\noffline = true\ndirect = ['typo']\nexamples.house__lamp9 = ['porch']",
    );
    let search = |query| {
        project
            .run_args(&["search", query, "--from", "tercet.toml", "--from", "catalog.json"])
            .into_parts()
    };
    let (status, stdout, stderr) = search("the porch");
    assert_eq!((status, &*stdout), (0, "1.00  house__lamp9  Switches one lamp on or off.\n"));
    assert_contains(&stderr, "\nMatching by keywords only.\n");
    assert!(!stderr.contains("offline"), "{stderr}");
    assert_contains(&stderr, "`typo`");
    assert!(!search("bell").1.contains('\u{1b}'));
}

#[test]
fn search_reads_queries_from_stdin_and_prints_original_names() {
    let project = create_large_project("");
    let line = "search - --json --limit 1 --offline --from catalog.json";
    let stdout = project.run_with_input("\u{feff}bell\r\n\nlamp", line).stdout;
    let lines: Vec<Value> =
        stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();

    let first_hit = &lines[0]["hits"][0];
    assert_eq!(
        [&lines[0]["query"], &first_hit["server"], &first_hit["tool"]],
        ["bell", "front door", "ring.loud"]
    );
    assert_eq!(lines[1], json!({"query": "", "hits": []}));
    assert_eq!((lines.len(), lines[2]["hits"].as_array().unwrap().len()), (3, 1));
}

#[test]
fn budget_table_error_reports_location() {
    for (table, message) in [
        ("tokens = -1", "5:10: `budget.tokens` must be at least 0"),
        ("tokens = '8000'", "5:10: `budget.tokens` must be a whole number, or one of: none"),
        ("model = './missing'", "5:9: This is neither a directory nor a name"),
    ] {
        let (status, _, stderr) =
            TestProject::with_sample_files(format!("{SHOP}[budget]\n{table}"))
                .run_args(&["search", "sql"])
                .into_parts();
        assert_eq!(status, 2);
        assert_contains(stderr, message);
    }
}
