//! The tools, resources and prompt of a database.

use serde_json::{Value, json};
use tercet_testing::{TestDirectory, assert_contains};

use crate::support::{Host, collect_field, create_database};

fn get_text(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap()
}

fn complete_table(host: &mut Host, template: &str, prefix: &str) -> Value {
    let reference = json!({ "type": "ref/resource", "uri": template });
    let params = json!({ "ref": reference, "argument": { "name": "table", "value": prefix } });
    host.get_result("completion/complete", params)["completion"].take()
}

#[test]
fn sql_tools_use_at_most_350_tokens_for_any_database_count() {
    let directory = TestDirectory::new();
    for count in [1, 2, 5, 60] {
        let create_file =
            |index| create_database(&directory.path(format!("sales_region_{index}.db")), "");
        let files: Vec<_> = (0..count).map(create_file).collect();
        let mut host = Host::from_args(&files.iter().map(String::as_str).collect::<Vec<_>>());
        let tools = host.get_result("tools/list", json!({}))["tools"].take();
        assert_eq!(collect_field(&tools, "name"), ["describe_schema", "run_sql_query"]);

        let mut tokens = 0;
        for tool in tools.as_array().unwrap() {
            let (name, description, schema) =
                (&tool["name"], &tool["description"], &tool["inputSchema"]);
            let declaration =
                json!({ "name": name, "description": description, "inputSchema": schema });
            tokens += tercet_budget::tokens::count_text(&declaration.to_string());
            assert_contains(description, "SQLite");
            assert_eq!(schema["properties"].get("database").is_some(), count > 1);
            assert_eq!(tool["annotations"]["readOnlyHint"], true);
        }
        println!("{count} databases: {tokens} tokens");
        assert!(tokens <= 350, "{count} databases cost {tokens} tokens");
        assert_eq!(tools[1]["outputSchema"]["type"], "object");

        if count > 1 {
            let result = host.call_tool("describe_schema", json!({ "database": "sales_regoin_1" }));
            assert_eq!(result["isError"], true);
            assert_contains(result, "sales_region_1");
        }
    }
}

#[test]
fn structured_and_text_results_respect_limits() {
    let mut host = Host::from_args(&["--demo", "--max-rows", "2", "--max-bytes", "400"]);
    let result = host.call_tool("run_sql_query", json!({ "query": "SELECT id FROM orders" }));
    assert_eq!(result["structuredContent"]["rows"], json!([[1], [2]]));
    assert_eq!(get_text(&result), result["structuredContent"].to_string());

    let result = host.call_tool("run_sql_query", json!({ "query": "SELECT zeroblob(999)" }));
    assert!(get_text(&result).len() <= 400 && result["structuredContent"]["truncated"] == true);
}

#[test]
fn correctable_error_is_tool_error_with_suggestions() {
    let mut host = Host::from_args(&["--demo"]);
    for (tool, arguments, hint) in [
        ("run_sql_query", json!({ "query": "SELECT * FROM odrers" }), "orders"),
        ("run_sql_query", json!({ "query": "SELECT * FROM main.Customer" }), "customers"),
        ("run_sql_query", json!({ "query": "SELECT o.totl FROM orders o" }), "total"),
        ("run_sql_query", json!({ "query": "SELECT \"staus\" FROM [ORDERS]" }), "status"),
        ("run_sql_query", json!({ "query": "SELECT * FROM zzz" }), "describe_schema"),
        ("run_sql_query", json!({ "query": "DELETE FROM orders" }), "read-only"),
        ("run_sql_query", json!({ "sql": "SELECT 1" }), "query"),
        ("describe_schema", json!({ "filter": "prodcts" }), "products"),
        ("describe_schema", json!({ "offset": -1 }), "offset"),
    ] {
        let result = host.call_tool(tool, arguments);
        assert_eq!(result["isError"], true, "{result}");
        assert_contains(get_text(&result), hint);
    }
}

#[test]
fn schema_is_identical_in_tool_resource_and_prompt() {
    let mut host = Host::from_args(&["--demo"]);
    let schema = host.read_resource("db://shop/schema");
    assert_contains(&schema, "month TEXT NOT NULL /* YYYY-MM */");
    assert_eq!(get_text(&host.call_tool("describe_schema", json!({}))), schema);

    let orders = host.read_resource("db://shop/tables/ORDERS");
    assert_eq!(get_text(&host.call_tool("describe_schema", json!({ "filter": "ord" }))), orders);
    let reply = host.get_reply("resources/read", json!({ "uri": "db://shop/tables/order" }));
    assert_eq!(reply["error"]["code"], -32602);

    let params = json!({ "name": "analyze", "arguments": { "question": "What sells?" } });
    let messages = host.get_result("prompts/get", params)["messages"].take();
    let embedded = &messages[0]["content"]["resource"];
    assert_eq!((&embedded["uri"], &embedded["text"]), (&json!("db://shop/schema"), &json!(schema)));
    assert_contains(&messages[1]["content"]["text"], "What sells?");
    assert_eq!(
        host.get_reply("prompts/get", json!({ "name": "analyze" }))["error"]["code"],
        -32602
    );
}

#[test]
fn large_schema_is_truncated_and_table_names_complete() {
    let directory = TestDirectory::new();
    let tables: String =
        (0..2_000).map(|index| format!("CREATE TABLE t{index:04} (id, name);")).collect();
    let script = format!("BEGIN; {tables} CREATE TABLE Albums (x); CREATE TABLE bums (x); COMMIT");
    let mut host = Host::from_args(&[&create_database(&directory.path("big.db"), &script)]);
    let schema = host.read_resource("db://big/schema");
    assert!(schema.len() <= 40_000);
    assert_contains(schema.lines().last().unwrap(), "db://big/tables/{table}");

    let template = "db://big/tables/{table}";
    assert_eq!(complete_table(&mut host, template, "BUM")["values"], json!(["bums", "Albums"]));
    let completion = complete_table(&mut host, template, "t");
    assert_eq!(
        (completion["values"].as_array().unwrap().len(), &completion["hasMore"]),
        (100, &json!(true))
    );
}

#[test]
fn duplicate_stems_and_special_characters_get_distinct_names() {
    let directory = TestDirectory::new();
    let paths = ["a/shop.db", "a/shop.sqlite", "b/shop.db", "é {x} #1.db"];
    let create_file = |(index, path)| {
        let script =
            format!("CREATE TABLE [a/b é] (c{index}); INSERT INTO [a/b é] VALUES ({index})");
        create_database(&directory.path(path), &script)
    };
    let files: Vec<_> = paths.iter().enumerate().map(create_file).collect();
    let [a, b, c, d] = [0, 1, 2, 3].map(|index| files[index].as_str());
    let mut host = Host::from_args(&[a, b, c, a, "--from", d, "--demo"]);

    let resources = host.get_result("resources/list", json!({}))["resources"].take();
    assert_eq!(collect_field(&resources, "uri").len(), 5);
    let escaped_name = ("é {x} #1", "%C3%A9%20%7Bx%7D%20%231");
    let plain_names = ["a-shop", "a-shop-2", "b-shop"].map(|name| (name, name));
    for (index, (name, uri_name)) in plain_names.into_iter().chain([escaped_name]).enumerate() {
        let arguments = json!({ "database": name, "query": "SELECT * FROM [a/b é]" });
        assert_eq!(
            host.call_tool("run_sql_query", arguments)["structuredContent"]["rows"],
            json!([[index]])
        );
        assert_contains(
            host.read_resource(&format!("db://{uri_name}/schema")),
            &format!("c{index}"),
        );
        assert_contains(
            host.read_resource(&format!("db://{uri_name}/tables/a%2Fb%20%C3%A9")),
            &format!("c{index}"),
        );
        let names = complete_table(&mut host, &format!("db://{uri_name}/tables/{{table}}"), "");
        assert_eq!(names["values"], json!(["a/b é"]));
    }
    assert_contains(host.call_tool("run_sql_query", json!({ "query": "SELECT 1" })), "database");

    let analyze = |arguments| json!({ "name": "analyze", "arguments": arguments });
    let all_databases = host.get_result("prompts/get", analyze(json!({ "question": "?" })));
    assert_eq!(all_databases["messages"].as_array().unwrap().len(), 6);
    let one_database =
        host.get_result("prompts/get", analyze(json!({ "question": "?", "database": "shop" })));
    assert_eq!(one_database["messages"].as_array().unwrap().len(), 2);
}

#[test]
fn sqlite_heap_limit_fails_the_query_and_frees_its_memory() {
    let mut host = Host::from_args(&["--demo"]);
    let mut select_blobs = |count: usize| {
        let blobs = (0..count).map(|index| format!("upper(zeroblob({}))", 120_000_000 + index));
        let query = format!("SELECT typeof(max({}))", Vec::from_iter(blobs).join(", "));
        host.call_tool("run_sql_query", json!({ "query": query }))
    };
    assert_contains(get_text(&select_blobs(10)), "out of memory, of which SQLite has 1024 MiB");
    assert_eq!(select_blobs(2)["structuredContent"]["rows"], json!([["text"]]));
}
