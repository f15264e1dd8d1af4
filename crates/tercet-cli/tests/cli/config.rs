//! `tercet.toml`: the sources that it serves, and its error messages.

use serde_json::{Value, json};
use tercet_testing::assert_contains;

use crate::support::{Host, TestProject, build_request, create_database};

pub(crate) fn list_names(host: &mut Host, list: &str) -> Vec<String> {
    let definitions = host.get_result(&format!("{list}/list"), json!({}))[list].take();
    definitions
        .as_array()
        .unwrap()
        .iter()
        .map(|definition| definition["name"].as_str().unwrap().into())
        .collect()
}

fn get_text(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap()
}

#[test]
fn demo_returns_same_data_as_tool_resource_and_prompt() {
    let mut host = Host::from_args(&["--demo"]);
    let result = host.call_tool("get_sales_report", json!({ "month": "2026-07" }));
    assert_eq!(host.read_resource("sales://2026-07"), get_text(&result));
    let prompt = json!({ "name": "review_sales", "arguments": { "month": "2026-07" } });
    let messages = host.get_result("prompts/get", prompt)["messages"].take();
    assert_eq!(messages[0]["content"]["resource"]["text"], get_text(&result));
    assert_contains(&messages[1], "2026-07");

    let query = "SELECT revenue FROM monthly_revenue WHERE month = '2026-07'";
    let total =
        host.call_tool("run_sql_query", json!({ "query": query }))["structuredContent"]["rows"]
            .take();
    let rows = result["structuredContent"]["rows"].as_array().unwrap();
    assert_eq!(Some(rows.iter().map(|row| row[2].as_f64().unwrap()).sum()), total[0][0].as_f64());

    for reference in [
        json!({ "type": "ref/resource", "uri": "sales://{month}" }),
        json!({ "type": "ref/prompt", "name": "review_sales" }),
    ] {
        let params =
            json!({ "ref": reference, "argument": { "name": "month", "value": "2025-1" } });
        let months = host.get_result("completion/complete", params)["completion"]["values"].take();
        assert_eq!(months, json!(["2025-12", "2025-11", "2025-10"]));
    }
}

#[test]
fn config_and_command_line_databases_share_sql_tools() {
    let project = TestProject::with_sample_files(
        "databases.shop = { url = 'shop.db', ad_hoc = true, max_rows = 1 }
         databases.private.url = 'shop.db'
         folders.manual.path = 'docs'
         prompts.path = 'prompts'
         expose.all = { database = 'private', sql = 'SELECT x FROM t', tool = 'all' }",
    );
    let other_database = create_database(&project.path("old/shop.db"), "CREATE TABLE t (x)");
    let mut host = Host::from_args(&[&project.config_path(), &other_database, "--max-rows", "2"]);
    assert_eq!(list_names(&mut host, "tools"), ["all", "describe_schema", "run_sql_query"]);
    assert_eq!(list_names(&mut host, "prompts"), ["analyze", "hello"]);
    assert_eq!(host.read_resource("file:///manual/a.md"), "Alpha");

    assert_contains(get_text(&host.call_tool("all", json!({}))), "[[1],[2]]");
    let mut query = |database| {
        let arguments = json!({ "database": database, "query": "SELECT x FROM t" });
        host.call_tool("run_sql_query", arguments)["structuredContent"]["rows"].take()
    };
    assert_eq!(
        ["shop", "old-shop", "private"].map(&mut query),
        [json!([[1]]), json!([]), Value::Null]
    );
}

#[test]
fn settings_only_config_requires_another_source() {
    let project = TestProject::with_sample_files("folders.docs.path = 'docs'");
    for (name, text) in [
        ("budget.toml", "[budget]\ntokens = 0\noffline = true"),
        ("limits.toml", "[limits]\nnesting = 16"),
        ("idle.toml", "databases.a.url = 'shop.db'"),
    ] {
        project.write(name, text);
    }
    let run_line =
        |sources: &str| project.run_args(&Vec::from_iter(sources.split(' '))).into_parts();
    for source in ["--demo", "shop.db", "tercet.toml"] {
        let (status, _, stderr) = run_line(&format!("serve budget.toml limits.toml {source}"));
        assert_eq!((status, &*stderr), (0, ""));
    }
    let budget = project.path("budget.toml");
    let mut host = Host::from_args(&[budget.to_str().unwrap(), "--demo"]);
    assert!(list_names(&mut host, "tools").contains(&"search_tools".into()));

    for (line, expected, message) in [
        ("serve budget.toml limits.toml", 2, "error: budget.toml:1:1: This file exposes nothing"),
        ("serve idle.toml --demo", 0, "warning: idle.toml:1:1: This file exposes nothing"),
    ] {
        let (status, _, stderr) = run_line(line);
        assert_eq!(status, expected);
        assert_contains(stderr, message);
    }
}

#[test]
fn config_error_has_location_and_hint_without_secrets() {
    for (config, expected) in [
        ("", "1:1: This file exposes nothing. Add"),
        ("[databases.a]\nurl = 'shop.db'", "1:1: This file exposes nothing. Add `ad_hoc = true`"),
        ("[databses.a]", "1:2: Unknown key `databses`. Did you mean `databases`?"),
        (
            "[databases.a]\nurl = 'x'\n  ad-hoc = true",
            "3:3: Unknown key `ad-hoc`. Did you mean `ad_hoc`?",
        ),
        ("[databases.a]\nad_hoc = true", "1:1: A database needs `url` or `files`."),
        (
            "[databases]\n'é' = 'postgres://u:hunter2@h'",
            "2:7: `databases.é` must be a table, not text",
        ),
        ("[databases.a]\nurl = \"postgres://u:hunter2@h", "2:30: This is not valid TOML"),
        (
            "[databases.a]\nurl = 'other://u:hunter2@h'\nad_hoc = true",
            "2:7: cannot open the database",
        ),
        ("[databases.a]\nurl = '${SECRET}.db'\nad_hoc = true", "/${SECRET}.db"),
        (
            "[databases.a]\nurl = 'shop.db'\ntimeout = nan",
            "3:11: `databases.a.timeout` must be a finite",
        ),
        ("[folders.a]\npath = \"C:\\docs\"", "in single quotes"),
        ("[folders.a]\npath = \"my\\notes\"", "2:8: Put this path in single quotes"),
        ("```toml\n[prompts]\n```", "Markdown fence"),
        ("[folders.a]\npath = “docs”", "typographic quotes"),
        ("[folders.a]\npath = '${UNSET:-}'", "2:8: This path is empty."),
        ("[folders.a]\npath = '${UNSET}'", "2:8: The variable `UNSET` is not set."),
        ("[folders.'..']\npath = 'docs'", "1:1: This name is blank"),
        ("[limits]\nnesting = 1", "2:11: `limits.nesting` must be at least 8."),
        ("[expose.a.params.x]\npatern = '.'", "2:1: Unknown key `patern`. Did you mean `pattern`?"),
        (
            "[expose.a.params.x]\nitems.type = 'int'",
            "2:14: `expose.a.params.x.items.type` must be a list, or one of",
        ),
        (
            "[expose.a.params.x]\ntool = 'a'",
            "2:1: Unknown key `tool`. It belongs directly under `[expose.a]`.",
        ),
        ("[expose.a]\ncommand = 'ls -l'", "2:11: `expose.a.command` must be a list, not text"),
        (
            "[expose.a]\naudience = ['model']",
            "2:13: `expose.a.audience` must be one of: user, assistant.",
        ),
        ("[expose.a]\ntool = 'a'\ncommand = ['ls', '{x}']", "3:18: There is no parameter `x`."),
        (
            "databases.shop.url = 'shop.db'\n[expose.a]\ntool = 'a'\nsql = 'SELECT * FROM gone'",
            "4:7: The database `shop` rejects this. no such table: gone",
        ),
    ] {
        let (status, stdout, stderr) =
            TestProject::with_sample_files(config).run_args(&["serve"]).into_parts();
        assert_eq!((status, &*stdout, stderr.lines().count()), (2, "", 1), "{config}: {stderr}");
        assert!(
            stderr.starts_with("error: tercet.toml:") && !stderr.contains("hunter2"),
            "{stderr}"
        );
        assert_contains(stderr, expected);
    }
}

#[test]
fn config_errors_are_reported_in_file_order() {
    let (_, _, stderr) = TestProject::with_sample_files(
        "[expose.a]\ntxet = ''\npriority = 2\n[folders.a]\npth = ''",
    )
    .run_args(&["list"])
    .into_parts();
    let locations: Vec<_> = stderr.lines().map(|line| line.split(": ").nth(1).unwrap()).collect();
    assert_eq!(locations, ["tercet.toml:2:1", "tercet.toml:3:12", "tercet.toml:5:1"]);
}

#[test]
fn config_accepts_bom_crlf_and_utf16() {
    let config = "[expose.a]\nresource = 'a:b'\ntext = '''\nCafé\n{day}'''\nparams.day.default = 2026-07-01\n";
    let windows_text = format!("\u{feff}{}", config.replace('\n', "\r\n"));
    let utf16 =
        |to_bytes: fn(u16) -> [u8; 2]| windows_text.encode_utf16().flat_map(to_bytes).collect();
    for bytes in [
        config.into(),
        windows_text.clone().into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        assert_eq!(
            Host::from_args(&[&TestProject::with_sample_files(bytes).config_path()])
                .read_resource("a:b"),
            "Café\n2026-07-01"
        );
    }
    let (_, _, stderr) =
        TestProject::with_sample_files(b"\n# Caf\xe9").run_args(&["list"]).into_parts();
    assert_contains(stderr, "tercet.toml:2:6: This is not UTF-8.");
}

#[test]
fn message_limits_are_read_from_config() {
    let project = TestProject::with_sample_files(
        "prompts.path = 'prompts'\nlimits = { message_bytes = 2000, nesting = 10 }",
    );
    let mut host = Host::from_args(&[&project.config_path()]);
    let nested = (0..10).fold(json!(0), |inner, _| json!([inner]));
    for (padding, limit) in [(json!("x".repeat(2000)), "2000"), (nested, "10")] {
        host.send_message(&build_request(1, "prompts/list", json!({ "padding": padding })));
        assert_contains(&host.receive_message()["error"]["message"], limit);
    }
    assert_eq!(list_names(&mut host, "prompts"), ["hello"]);
}

#[test]
fn confirm_tool_fails_without_elicitation_capability() {
    let project = TestProject::with_sample_files(
        "databases.shop = { url = 'shop.db', ad_hoc = true }
         expose.a = { sql = 'DELETE FROM t', writes = true, confirm = true, tool = 'clear' }",
    );
    let mut host = Host::from_args(&[&project.config_path()]);
    assert_eq!(host.get_reply("tools/call", json!({ "name": "clear" }))["error"]["code"], -32021);
    assert_contains(
        host.call_tool("run_sql_query", json!({ "query": "SELECT count(*) FROM t" })),
        "[[3]]",
    );
}

#[test]
fn resource_tools_expose_only_enabled_resources() {
    let entries = "expose.a = { text = 'Open', resource = 'a:open', resources_as_tools = true }
                   expose.b = { text = 'Closed', resource = 'a:closed' }";
    let default_project = TestProject::with_sample_files("folders.docs.path = 'docs'");
    assert_eq!(
        list_names(&mut Host::from_args(&[&default_project.config_path()]), "tools"),
        [""; 0]
    );

    for (config, flag, reachable) in [
        ("folders.docs.path = 'docs'", None, [true, false, false]),
        ("folders.docs = { path = 'docs', resources_as_tools = true }", None, [true, false, true]),
        ("folders.docs.path = 'docs'\nresources_as_tools = true", None, [true; 3]),
        ("folders.docs.path = 'docs'", Some("--resources-as-tools"), [true; 3]),
    ] {
        let project = TestProject::with_sample_files(format!("{config}\n{entries}"));
        let mut host =
            Host::from_args(&[&*project.config_path()].into_iter().chain(flag).collect::<Vec<_>>());
        assert_eq!(
            list_names(&mut host, "tools"),
            ["list_resources", "read_resource", "read_result"]
        );
        let listing = host.call_tool("list_resources", json!({}));
        for (uri, reachable) in
            ["a:open", "a:closed", "file:///docs/a.md"].into_iter().zip(reachable)
        {
            let (tool_result, direct_text) =
                (host.call_tool("read_resource", json!({ "uri": uri })), host.read_resource(uri));
            assert_eq!(
                (get_text(&tool_result) == direct_text, get_text(&listing).contains(uri)),
                (reachable, reachable),
                "{config}: {uri}"
            );
        }
    }
}

#[test]
fn backtracking_pattern_stops_at_entry_timeout() {
    let project = TestProject::with_sample_files(
        r#"[expose.slow]
        command = ["true", "{words}"]
        tool = "slow"
        timeout = 0.05
        params.words = { type = "array", items.pattern = '^(?:(a|a)+(?=b)\1|a+!)$' }"#,
    );
    let mut host = Host::from_args(&[&project.config_path()]);
    let result = host.call_tool("slow", json!({ "words": vec!["a".repeat(17) + "!"; 150] }));
    assert_contains(get_text(&result), "timed out after 0.05 s");
}

#[test]
fn ineffective_schema_keyword_warns() {
    let project = TestProject::with_sample_files(
        r#"[expose.a]
        text = "{day} {size} {tag}"
        tool = "a"
        params.day.format = "datetime"
        params.size = { enum = ["s", "m"], maximum = 5 }
        params.tag.then.minLength = 1"#,
    );
    let (status, _, stderr) = project.run_args(&["list"]).into_parts();
    assert_eq!(status, 0, "{stderr}");
    for warning in ["mean `date-time`", "`maximum` checks nothing", "`then` checks nothing"] {
        assert_contains(&stderr, warning);
    }
}

#[test]
fn truncated_entry_export_fails() {
    let project = TestProject::with_sample_files(
        r#"databases.shop = { url = "shop.db", max_rows = 2 }
        expose.rows = { sql = "SELECT x FROM t LIMIT :n", resource = "rows://{n}", params.n = {} }
        expose.text = { text = "{x}", resource = "text://{x}", max_bytes = 256, params.x = {} }"#,
    );
    let long_text = format!("text://{}", "x".repeat(300));
    for (uri, expected) in [("rows://2", 0), ("rows://3", 1), ("text://x", 0), (&long_text, 1)] {
        let (status, _, stderr) = project.run_args(&["read", uri, "-o", "export"]).into_parts();
        assert_eq!(status, expected, "{uri}: {stderr}");
    }
}
