use serde_json::{Value, json};
use tercet::RawJson;
use tercet::RawObject;
use tercet::prelude::*;
use tercet::protocol::Outcome;

use super::{Fixture, assert_contains, load_fixture};

const RENAME_ENTRIES: &str = r#"
    [names]
    sql = "SELECT group_concat(name) FROM (SELECT name FROM items ORDER BY id)"
    tool = "names"

    [rename]
    sql = "UPDATE items SET name = 'Old' WHERE id = 1; UPDATE items SET name = :name WHERE id = 2"
    writes = true
    tool = "rename"
    params.name = {}
"#;

async fn get_rows(fixture: &Fixture, tool: &str, arguments: impl Into<RawJson>) -> Value {
    fixture.call_json(tool, arguments).await["structuredContent"]["rows"].take()
}

#[tokio::test]
async fn values_are_bound_and_omitted_value_is_null() {
    let fixture = load_fixture(
        "[echo]\nsql = 'SELECT :a, :b'\ntool = 'echo'\nparams.a.required = false\n\
         params.b = { type = 'integer', default = 7 }",
    )
    .await;
    assert_eq!(get_rows(&fixture, "echo", json!({})).await, json!([[null, 7]]));
    let text = "'; DROP TABLE items; -- :b";
    assert_eq!(get_rows(&fixture, "echo", json!({ "a": text })).await, json!([[text, 7]]));
    for digits in ["9007199254740993", "123456789012345678901234567890"] {
        let arguments = RawJson::parse(format!(r#"{{"b":{digits}}}"#)).unwrap();
        assert_eq!(get_rows(&fixture, "echo", arguments).await, json!([[null, digits]]));
    }
}

#[tokio::test]
async fn list_binds_each_item_in_every_primitive() {
    let fixture = load_fixture(
        "[some]\nsql = 'SELECT id FROM items WHERE id in (:ids)'\n\
         tool = 'some'\nresource = 'items://{ids}'\nprompt = 'some'\n\
         params.ids = { type = 'array', items.type = 'integer' }",
    )
    .await;
    assert_eq!(get_rows(&fixture, "some", json!({ "ids": [1, 3] })).await, json!([[1], [3]]));
    assert_eq!(get_rows(&fixture, "some", json!({ "ids": [] })).await, json!([]));
    assert_contains(fixture.read("items://1,3").await.unwrap(), "[[1],[3]]");
    for text in ["1, 3", "[1,3]"] {
        assert_contains(
            &fixture.get_prompt("some", json!({ "ids": text })).await.unwrap()[0],
            "[[1],[3]]",
        );
    }
}

#[tokio::test]
async fn write_runs_in_one_transaction() {
    let fixture = load_fixture(RENAME_ENTRIES).await;
    let hints = json!({ "readOnlyHint": false, "destructiveHint": true, "openWorldHint": false });
    assert_eq!(fixture.get_tool("rename").await["annotations"], hints);

    assert_contains(fixture.call("rename", json!({ "name": "Grey" })).await.unwrap_err(), "UNIQUE");
    assert_eq!(get_rows(&fixture, "names", json!({})).await, json!([["Green,Evergreen,Grey"]]));
    assert_eq!(
        fixture.call_json("rename", json!({ "name": "New" })).await["structuredContent"]["affected"],
        2
    );
    assert_eq!(get_rows(&fixture, "names", json!({})).await, json!([["Old,New,Grey"]]));
}

#[tokio::test]
async fn write_requires_confirmation_of_exact_arguments() {
    let fixture = load_fixture(&format!("{RENAME_ENTRIES}confirm = true")).await;
    let call = async |name: &str, cx: Context| {
        fixture.routes.call("rename", json!({ "name": name }).into(), &cx).await.unwrap()
    };
    let name = "New\nid: 5\u{202e}\u{2028}\u{3164}\u{e0101}";
    let Outcome::NeedsInput(pending) = call(name, Context::default()).await else {
        panic!("it ran")
    };
    let (key, request) = &pending.requests[0];
    assert_eq!(
        request.params().get_str("message").unwrap(),
        "Run rename?\nname: \"New\\nid: 5\\u{202e}\\u{2028}\\u{3164}\\u{e0101}\""
    );

    let respond = |action: &str| {
        let answers =
            RawObject::new().with(key.clone(), json!({ "action": action, "content": {} }));
        Context::default().with_responses(answers, pending.state.clone())
    };
    assert_contains(
        call(name, respond("decline")).await.done().unwrap().unwrap_err(),
        "did not confirm",
    );
    assert!(call("Other", respond("accept")).await.done().is_none());
    assert_eq!(get_rows(&fixture, "names", json!({})).await, json!([["Green,Evergreen,Grey"]]));
    assert!(call(name, respond("accept")).await.done().unwrap().is_ok());
    assert_contains(get_rows(&fixture, "names", json!({})).await, "Old,New");
}

#[tokio::test]
async fn confirmation_shows_absent_default_and_long_values() {
    let fixture = load_fixture(
        r#"[mark]
        sql = "UPDATE items SET name = :note || :suffix WHERE id IN (:ids) AND kind = coalesce(:kind, kind)"
        writes = true
        confirm = true
        tool = "mark"
        params = { note = {}, ids.type = "array", kind.required = false, suffix.default = "!" }

        [post]
        http = { method = "POST", url = "http://localhost/", query.only = "{only}" }
        confirm = true
        tool = "post"
        params.only.required = false"#,
    )
    .await;
    let get_message = async |tool, arguments: Value| {
        let outcome = fixture.routes.call(tool, arguments.into(), &Context::default()).await;
        let Ok(Outcome::NeedsInput(input)) = outcome else { panic!("`{tool}` did not ask") };
        input.requests[0].1.params().get_str("message").unwrap().into_owned()
    };
    let (note, ids) = (json!("x".repeat(5_000)), json!(vec![1; 300]));
    assert_eq!(
        get_message("mark", json!({ "note": note, "ids": ids })).await,
        format!(
            "Run mark?\nnote: (5000 characters, in full below)\nids: (300 items, in full below)\n\
             kind: (not given: NULL in the statement)\nsuffix: \"!\" (the default)\n\n\
             ids: {ids}\n\nnote: {note}"
        )
    );
    assert_eq!(
        get_message("post", json!({})).await,
        "Run post?\nonly: (not given: omitted from the request)"
    );
}
