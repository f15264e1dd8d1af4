//! Reading documents: formats, references, names and faulty operations.

use serde_json::json;
use tercet::Provider;
use tercet::provider::Context;
use tercet_openapi::{Api, Location, Settings, is_document_file};
use tercet_testing::http::{MockServer, Response};
use tercet_testing::provider::{call_tool, list_tool_names, to_value};
use tercet_testing::{TestDirectory, assert_contains, assert_contains_all};

use super::{build_document, get_tool, open_offline, open_text};

const PETS: &str = "
openapi: 3.0.3
info: { title: Pets, description: All about pets. }
paths:
  /v1/pets/{pet-id}:
    parameters: [{ name: pet-id, in: path, required: true, schema: { type: integer } }]
    get: { operationId: getPet, summary: Find a pet, description: <p>By its <b>id</b>.</p>, tags: [animals] }
    delete: { operationId: deletePet, deprecated: true }
    head: {}
    patch: {}
";

#[tokio::test]
async fn only_reads_are_served_by_default() {
    let api = open_text(PETS, Settings::new("pets")).await.unwrap();
    assert_eq!(list_tool_names(&api).await, ["getPet", "head_v1_pets_pet-id"]);
    assert_eq!(api.report().write_count, 2);
    assert!(api.call("deletePet", json!({}).into(), &Context::default()).await.is_err());
    assert_contains(
        call_tool(&api, "getPet", json!({ "pet-id": 1 })).await.unwrap_err(),
        "--api-url",
    );
}

#[tokio::test]
async fn definitions_have_a_description_annotations_and_a_category() {
    let api = open_offline(PETS).await;
    let read = get_tool(&api, "getPet").await;
    assert_eq!(read["description"], "Find a pet. By its id.\nGET /v1/pets/{pet-id}");
    assert_eq!(read["annotations"]["readOnlyHint"], true);
    assert_eq!(read["_meta"]["tercet/category"], "animals");
    let delete = get_tool(&api, "deletePet").await;
    assert_eq!(delete["description"], "Deprecated.\nDELETE /v1/pets/{pet-id}");
    let expected = json!({ "readOnlyHint": false, "destructiveHint": true, "idempotentHint": true, "openWorldHint": true });
    assert_eq!(
        (&delete["annotations"], &delete["_meta"]["tercet/category"]),
        (&expected, &json!("pets"))
    );

    let catalog = api.catalog(&Context::default()).await.unwrap();
    assert!(!catalog.tools.find("getPet").unwrap().is_known_read_only());
    assert_eq!(catalog.templates.len(), 1);
    assert_eq!(
        to_value(catalog.templates[0].clone())["uriTemplate"],
        "api://test/v1/pets/{pet_id}"
    );
}

#[tokio::test]
async fn encoding_and_line_endings_do_not_change_the_definitions() {
    let expected = get_tool(&open_offline(PETS).await, "getPet").await;
    let utf16 = format!("\u{feff}{PETS}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [format!("\u{feff}{PETS}").into_bytes(), PETS.replace('\n', "\r\n").into(), utf16]
    {
        assert_eq!(get_tool(&open_offline(bytes).await, "getPet").await, expected);
    }
}

#[tokio::test]
async fn sloppy_yaml_is_read() {
    let api = open_offline(
        "swagger: 2.0\nx-base: &base { in: query, type: string, required: 'true' }\npaths:\n  /a:\n    get:\n      \
         operationId: old\n      operationId: 404\n      description: \"a \u{92} \\ud83d \\ud83d\\ude00\"\n      parameters:\n      \
         - { <<: *base, name: zip, enum: [007, 10, no, 2020-01-01] }\n      - { in: query }\n      -\n",
    )
    .await;
    let tool = get_tool(&api, "404").await;
    assert_eq!(tool["description"], "a   \u{fffd} 😀\nGET /a");
    let schema = &tool["inputSchema"];
    assert_eq!(schema["properties"]["zip"]["enum"], json!(["007", "10", "no", "2020-01-01"]));
    assert_eq!(schema["required"], json!(["zip"]));
}

#[tokio::test]
async fn invalid_document_error_names_the_cause() {
    let nested = format!("openapi: 3.0.0\na: {}", "[".repeat(100_000));
    let nested_json = format!(r#"{{"a": {}{}}}"#, "[".repeat(255), "]".repeat(255));
    for (text, expected) in [
        ("a: 1", "not an OpenAPI document"),
        ("", "not an OpenAPI document"),
        ("openapi: 4.0.0", "version \"4.0.0\""),
        ("openapi: 3.0.0\n  a: [", "not valid YAML"),
        (r#"{"openapi": "3.0.0", "paths": "#, "not valid JSON"),
        (&nested, "limit of 255 levels"),
        (&nested_json, "limit of 255 levels"),
    ] {
        assert_contains(open_text(text, Settings::new("a")).await.err().unwrap(), expected);
    }
}

#[tokio::test]
async fn aliases_are_not_expanded() {
    let mut text = "openapi: 3.0.0\nx-0: &a0 { type: string }\n".to_owned();
    for level in 1..60 {
        let inner = format!("*a{}", level - 1);
        text += &format!(
            "x-{level}: &a{level} {{ default: [{inner}, {inner}], required: [a, b], properties: {{ a: {inner} , b: {inner} }} }}\n"
        );
    }
    text += "paths: { /a: { post: { operationId: run, requestBody: { content: { application/json: { schema: *a59 } } } } } }";
    assert!(get_tool(&open_offline(text).await, "run").await.to_string().len() < 20_000);
}

#[tokio::test]
async fn faulty_operation_is_skipped_and_reported() {
    let api = open_offline(
        "openapi: 3.1.0
paths:
  /good: { get: { operationId: good }, additionalOperations: { PURGE: {}, CONNECT: {} } }
  /missing: { get: { operationId: missing, parameters: [{ $ref: '#/nowhere' }] } }
  /cycle: { $ref: '#/paths/~1cycle' }
  /text: { get: hello, put: null }
  /two: { post: { parameters: [{ name: a, in: body }, { name: b, in: body }] } }
  /a/../admin: { get: {} }
  /open/{brace: { get: {} }
  /unnamed: { get: { parameters: [{ in: query, required: true }] } }",
    )
    .await;
    assert_eq!(list_tool_names(&api).await, ["good", "purge_good"]);
    let reasons = Vec::from_iter(api.report().skipped.iter().map(ToString::to_string));
    assert_eq!(reasons.len(), 9, "{reasons:?}");
    let expected = [
        "GET /missing (missing): the reference `#/nowhere` has no target",
        "part of a cycle",
        "CONNECT /good",
    ];
    assert_contains_all(reasons.join("\n"), &expected);
}

#[tokio::test]
async fn names_are_legal_distinct_and_independent_of_order() {
    let long = "x".repeat(80);
    let mut paths = vec![
        (
            "/b".to_owned(),
            json!({ "get": { "operationId": "same" }, "post": { "operationId": "same" } }),
        ),
        (
            "/a".into(),
            json!({ "get": { "operationId": "same" }, "put": { "operationId": "取得" } }),
        ),
        (
            "/c".into(),
            json!({ "get": { "operationId": "repos/get" }, "put": { "operationId": "repos_get" } }),
        ),
        (
            "/d".into(),
            json!({ "get": { "operationId": format!("{long}1") }, "put": { "operationId": format!("{long}2") } }),
        ),
    ];
    let mut lists = Vec::new();
    for _ in 0..2 {
        paths.reverse();
        let document =
            json!({ "openapi": "3.0.0", "paths": serde_json::Map::from_iter(paths.clone()) });
        let api = open_offline(document.to_string()).await;
        lists.push(api.catalog(&Context::default()).await.unwrap().tools.to_vec());
    }
    assert_eq!(lists[0], lists[1]);
    let names = Vec::from_iter(lists[0].iter().map(|tool| tool.name()));
    assert_eq!(
        names[..6],
        ["put_a", "repos_get", "repos_get_get_c", "same", "same_get_b", "same_post_b"]
    );
    assert_eq!(Vec::from_iter(names[6..].iter().map(|name| name.len())), [64, 64]);
}

#[tokio::test]
async fn references_reach_only_documents_in_and_below_the_directory() {
    let server = MockServer::start(|_| Response::new(404));
    let (directory, remote) = (TestDirectory::new(), format!("{}/p.yaml", server.url()));
    let parameter = "{ name: q, in: query, schema: { $ref: '../types.json#/Id' } }";
    for path in ["outside.yaml", "api/parts/p.yaml", "api/.hidden/p.yaml", "api/parts/p.txt"] {
        directory.write(path, parameter);
    }
    directory.write("api/types.json", r##"{"Id": {"$ref": "#/Int"}, "Int": {"type": "integer"}}"##);
    let absolute = directory.path("outside.yaml").display().to_string();
    for (reference, is_served) in [
        ("./parts/p.yaml", true),
        ("../outside.yaml", false),
        (&absolute, false),
        (".hidden/p.yaml", false),
        ("parts/p.txt", false),
        (&remote, false),
    ] {
        let document =
            build_document("get", "/a", json!({ "parameters": [{ "$ref": reference }] }));
        directory.write("api/main.json", document.to_string());
        let location = Location::Path(directory.path("api/main.json"));
        let api = Api::open(&location, Settings::new("a")).await.unwrap();
        assert_eq!(api.report().skipped.is_empty(), is_served, "{reference}");
        if is_served {
            assert_eq!(
                get_tool(&api, "run").await["inputSchema"]["properties"]["q"]["type"],
                "integer"
            );
        }
    }
    assert!(server.requests().is_empty());
}

#[test]
fn document_is_recognised_by_its_top_level_version() {
    let late_version = json!({ "definitions": "x".repeat(10_000), "swagger": "2.0" }).to_string();
    let directory = TestDirectory::new();
    for (name, text, expected) in [
        ("a.yml", "", true),
        ("b.json", &late_version, true),
        ("spec", "# comment\nopenapi: 3.0.0", true),
        ("c.json", r#"{"tools": [{"openapi": "3.0.0"}]}"#, false),
        ("d.json", r#"{"openapi": {"command": "server"}}"#, false),
    ] {
        assert_eq!(is_document_file(&directory.write(name, text).path(name)), expected, "{name}");
    }
}

#[tokio::test]
async fn definition_changes_with_the_base_path_of_a_fetched_document() {
    let server = MockServer::start(|request| {
        let mut document = build_document("get", "/a", json!({}));
        document["basePath"] = request.path().into();
        Response::from_json(200, &document)
    });
    let mut tools = Vec::new();
    for base_path in ["v1", "admin"] {
        let location = Location::Url(format!("{}/{base_path}", server.url()).parse().unwrap());
        tools.push(get_tool(&Api::open(&location, Settings::new("a")).await.unwrap(), "run").await);
    }
    assert_ne!(tools[0], tools[1]);
}
