//! OpenAPI documents as sources, with the features around them.

use std::fs::File;

use serde_json::{Value, json};
use tercet_testing::http::{MockServer, Response};
use tercet_testing::{assert_contains, assert_contains_all, wait_until};

use crate::support::{Host, TestProject, collect_field, collect_source_tools, parse_json};

const KEY: &str = "s3cret-key";
const PETS: &str = "
openapi: 3.1.0
paths:
  /pets:
    get: { operationId: listPets, summary: \"List\u{200b} the pets\", tags: [animals] }
    post: { operationId: addPet, summary: Add a pet, tags: [animals] }
  /pets/{id}:
    get: { operationId: getPet, summary: Find a pet, tags: [animals] }
  /orders/{id}:
    get: { operationId: getOrder, summary: Find an order, tags: [shop] }
";

/// Starts an API that serves its document and a long list, and otherwise echoes the request.
fn start_api() -> MockServer {
    MockServer::start(|request| match (&*request.method, request.path()) {
        (_, "/openapi.yaml") => Response::new(200).with_body(PETS),
        ("GET", "/pets") => {
            let pets = (0..5000).map(|id| json!({ "id": id, "name": format!("pet {id}") }));
            Response::from_json(200, &pets.collect())
                .with_header("Link", "</pets?page=2>; rel=next")
        }
        _ => Response::from_json(200, &json!({ "echo": request.head })),
    })
}

fn build_config(api: &MockServer, keys: &str) -> String {
    format!("[apis.pets]\nspec = 'pets.yaml'\nurl = '{}'\n{keys}\n", api.url())
}

fn create_project(api: &MockServer, keys: &str) -> TestProject {
    TestProject::with_files(&[("pets.yaml", PETS), ("tercet.toml", &build_config(api, keys))])
}

fn list_tools(host: &mut Host) -> Vec<String> {
    let result = host.get_result("tools/list", json!({}));
    collect_source_tools(&result["tools"]).into_iter().map(Into::into).collect()
}

fn is_readable(host: &mut Host, uri: &str) -> bool {
    host.get_reply("resources/read", json!({ "uri": uri }))["error"].is_null()
}

#[test]
fn operand_serves_reads_until_writes_are_allowed() {
    let api = start_api();
    let project = create_project(&api, "");
    let list = project
        .run_command("list pets.yaml")
        .expect_warning("leaves out 1 operation. Give --allow-writes");
    assert!(list.contains("getPet") && !list.contains("addPet"), "{list}");

    let url = api.url();
    for source in [format!("pets.yaml --api-url {url}"), format!("{url}/openapi.yaml")] {
        let line = format!("call addPet --allow-writes -H 'X-Key: {KEY}' --from {source}");
        assert_contains(project.run_command(&line).expect_success(), "x-key: [hidden]");
        assert_eq!(api.requests().pop().unwrap().header("x-key"), Some(KEY));
    }
}

#[test]
fn option_without_its_document_is_rejected() {
    let project = create_project(&start_api(), "");
    project.write("other.yaml", "a: 1");
    for (line, expected) in [
        ("list --allow-writes", "write `writes = true`"),
        ("list --api-url http://127.0.0.1:1", "needs an OpenAPI document"),
        ("list pets.yaml --api-url localhost", "must start with `http://`"),
        ("list pets.yaml other.yaml -H 'A: b'", "several hosts"),
        ("list other.yaml", "not an OpenAPI document"),
    ] {
        project.run_command(line).expect_status(2, expected);
    }
}

#[test]
fn edits_apply_to_tools_and_their_resources() {
    let api = start_api();
    let project = create_project(&api, "writes = true");
    let mut host = Host::start(
        project.build_command("serve").stderr(File::create(project.path("log")).unwrap()),
    );
    let tools = host.get_result("tools/list", json!({}));
    assert_contains_all(&tools, &["pets__addPet", "List the pets", "read_result"]);
    assert!(is_readable(&mut host, "api://pets/pets/7"));

    // The restrictions of an invalid edit apply.
    project.write("tercet.toml", build_config(&api, "deny = ['getPet']\ntypo = 1"));
    wait_until(|| list_tools(&mut host) == ["pets__getOrder", "pets__listPets"]);
    assert!(
        !is_readable(&mut host, "api://pets/pets/7")
            && is_readable(&mut host, "api://pets/orders/7")
    );
    let templates = host.get_result("resources/templates/list", json!({}));
    assert_eq!(collect_field(&templates["resourceTemplates"], "name"), ["getOrder"]);

    project.write("tercet.toml", build_config(&api, "allow = ['*Pet']\nwrites = true"));
    wait_until(|| list_tools(&mut host) == ["pets__addPet", "pets__getPet"]);
    host.call_tool("pets__addPet", json!({}));
    let status = &parse_json(&host.read_resource("tercet://status"))["sources"][0];
    assert_eq!(
        [&status["kind"], &status["tools"], &status["calls"]],
        [&json!("api"), &json!(2), &json!(1)]
    );
}

#[test]
fn large_result_is_stored_and_keeps_its_next_page() {
    let api = start_api();
    let project = create_project(&api, "writes = false");
    let mut host = Host::start(&mut project.build_command("serve"));
    let preview = host.call_tool("pets__listPets", json!({}));
    assert_contains(&preview["content"][0]["text"], "/pets?page=2");
    let arguments =
        json!({ "uri": preview["content"][1]["uri"], "sql": "SELECT max(id) FROM result" });
    assert_contains(host.call_tool("read_result", arguments), "4999");
}

#[test]
fn tags_are_the_categories_of_a_search() {
    let paths = (0..300).map(|index| {
        let operation =
            json!({ "summary": "Find a thing by its name", "tags": [format!("tag{}", index % 2)] });
        (format!("/things{index}"), json!({ "get": operation }))
    });
    let document = json!({ "swagger": "2.0", "paths": Value::from_iter(paths) }).to_string();
    let project = TestProject::with_files(&[("things.json", &document)]);
    let mut host =
        Host::start(&mut project.build_command("serve things.json --offline --log error"));
    let tools = host.get_result("tools/list", json!({})).to_string();
    assert!(
        tools.contains("tag0 (150), tag1 (150)") && !tools.contains("call_read_only"),
        "{tools}"
    );
    let hits = host
        .call_tool("search_tools", json!({ "query": "find things", "category": "tag1" }))
        .to_string();
    assert!(hits.contains("get_things1") && !hits.contains("get_things0"), "{hits}");
}

#[test]
fn changed_operation_is_reported_and_withheld_under_a_lock() {
    let api = start_api();
    let project = create_project(&api, "writes = false");
    assert_eq!(project.run_command("pin").status, Some(0));
    project.write("pets.yaml", PETS.replace("/pets/{id}", "/admin/{id}"));
    assert_contains_all(
        project.run_command("check --all").stdout,
        &["changed-since-pin", "pets__getPet"],
    );
    let mut host = Host::start(&mut project.build_command("serve --log error"));
    assert_eq!(list_tools(&mut host), ["pets__getOrder", "pets__listPets"]);
    assert!(!is_readable(&mut host, "api://pets/admin/7"));
}

#[test]
fn exception_covers_both_the_tool_and_the_resource() {
    let (api, token) = (start_api(), "a-token-that-is-long-enough-for-tests");
    let scope = "[http.tokens.a]\ntoken = '${TOKEN}'\nscopes = ['a']\n[http.scopes.a]\ntools = ['*']\nresources = ['*']\n\
                 except_tools = ['pets__getOrder']\nexcept_resources = ['api://pets/pets/7']";
    let project = create_project(&api, scope).with_env("TOKEN", token);
    let server = project.serve_http();
    let is_readable =
        |uri| server.get_reply(token, "resources/read", json!({ "uri": uri }))["error"].is_null();
    assert!(!is_readable("api://pets/orders/1") && !is_readable("api://pets/pets/007"));
    assert_contains(server.call_tool(token, "pets__getPet", json!({ "id": 7 })), "Not found");
    assert!(api.requests().is_empty());
    assert!(is_readable("api://pets/pets/8"));
}

#[test]
fn document_that_cannot_be_fetched_does_not_stop_other_sources() {
    let (api, broken) = (start_api(), MockServer::start(|_| Response::new(503)));
    let project =
        create_project(&api, &format!("[apis.down]\nspec = '{}/openapi.json'", broken.url()));
    assert_contains(
        project.run_command("list").expect_warning("the API `down` is left out"),
        "pets__getPet",
    );
}

#[test]
fn init_and_install_write_no_secret() {
    let api = start_api();
    let project =
        TestProject::with_files(&[("pets.yaml", PETS)]).with_env("TERCET_PETS_X_KEY", KEY);
    let sources = format!("pets.yaml --api-url {} --allow-writes -H 'X-Key: {KEY}'", api.url());
    for command in ["init", "install claude-code", "install codex"] {
        let output = project.run_command(&format!("{command} {sources}"));
        assert_eq!(output.status, Some(0), "{output:?}");
    }
    assert!(
        project
            .read_all_files()
            .values()
            .all(|bytes| !String::from_utf8_lossy(bytes).contains(KEY))
    );
    assert_contains_all(
        project.read(".mcp.json"),
        &["--allow-writes", "--api-url=", "${TERCET_PETS_X_KEY}"],
    );
    project.run_command("call pets__addPet").expect_success();
    assert_eq!(api.requests()[0].header("x-key"), Some(KEY));
}

#[test]
fn install_takes_a_pattern_and_passes_on_the_duckdb_library() {
    let project = TestProject::with_files(&[("data/a.csv", "id\n1\n")])
        .with_env("TERCET_DUCKDB_LIBRARY", "duck.so");
    for command in ["init", "install claude-code"] {
        let output = project.run_command(&format!("{command} 'data/*.csv'"));
        assert_eq!(output.status, Some(0), "{output:?}");
    }
    let entry = &parse_json(&project.read(".mcp.json"))["mcpServers"]["tercet"];
    let library = std::path::Path::new(entry["env"]["TERCET_DUCKDB_LIBRARY"].as_str().unwrap());
    assert!(library.is_absolute() && library.ends_with("duck.so"), "{entry}");
}

#[test]
fn init_writes_the_limits_and_status_counts_a_failed_call() {
    let api = MockServer::start(|_| Response::new(429));
    let project = TestProject::with_files(&[("pets.yaml", PETS)]);
    let line = format!("init pets.yaml --api-url {} --timeout 5 --max-bytes 1000", api.url());
    assert_eq!(project.run_command(&line).status, Some(0));
    assert_contains_all(project.read("tercet.toml"), &["timeout = 5", "max_bytes = 1000"]);

    let mut host = Host::start(&mut project.build_command("serve"));
    assert_eq!(host.call_tool("pets__getOrder", json!({ "id": "1" }))["isError"], true);
    assert_contains_all(host.read_resource("tercet://status"), &[r#""failed_calls": 1"#]);
}
