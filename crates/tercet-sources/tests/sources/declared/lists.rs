//! Lists are counted before they are parsed or validated.

use serde_json::json;
use tercet::RawJson;

use super::{assert_contains, declare_query, load_fixture};

const INTEGERS: &str = "{ type = 'array', items.type = 'integer' }";

#[tokio::test]
async fn list_over_engine_limit_is_rejected_before_validation() {
    let entry =
        declare_query("SELECT id FROM items WHERE id IN (:ids)", &format!("ids = {INTEGERS}"));
    let fixture = load_fixture(&(entry + "resource = 'a:{ids}'\nprompt = 'a'")).await;
    let rows = fixture.get_rows("query", json!({ "ids": vec![1; 32_766] })).await;
    assert_eq!(rows, json!([[1]]));

    // No item is an integer, so validation would report something else.
    let items = vec!["x"; 32_767];
    let errors = [
        fixture.call("query", json!({ "ids": items })).await.unwrap_err(),
        fixture.read(&format!("a:{}", items.join(","))).await.unwrap_err().to_string(),
        fixture.get_prompt("a", json!({ "ids": items.join(",") })).await.unwrap_err().to_string(),
        fixture
            .get_prompt("a", json!({ "ids": json!(items).to_string() }))
            .await
            .unwrap_err()
            .to_string(),
    ];
    for error in errors {
        assert_contains(error, "`ids`: the list has 32767 items, and the limit is 32766");
    }
}

#[tokio::test]
async fn each_list_occurrence_counts_toward_limit() {
    let sql = "SELECT id FROM items WHERE id IN (:a) OR -id IN (:a) OR id IN (:b) LIMIT :n";
    let params = format!("a = {INTEGERS}, b = {INTEGERS}, n = {{ type = 'integer', default = 1 }}");
    let fixture = load_fixture(&declare_query(sql, &params)).await;
    let call = async |length| {
        fixture.call("query", json!({ "a": vec![1; length], "b": vec![1; 765] })).await
    };
    call(16_000).await.unwrap();
    assert_contains(
        call(16_001).await.unwrap_err(),
        "`a`: the list has 16001 items, and the limit is 16000",
    );
}

#[tokio::test]
async fn every_body_limits_items_at_any_depth() {
    let fixture = load_fixture(
        "http = { http = { url = 'http://localhost/', query.p = '{p}' }, tool = 'http', params.p.type = 'array' }
         command = { command = ['true', '{p}'], tool = 'command', params.p.type = 'array' }
         sql = { sql = 'SELECT :p', tool = 'sql', params.p = {} }
         short = { text = '{p}', tool = 'short', params.p = { type = 'array', maxItems = 2 } }
         long = { text = '{p}', tool = 'long', params.p = { type = 'array', maxItems = 200000 } }",
    )
    .await;
    let nested = RawJson::from(json!({ "p": [{ "a": vec![0; 99_999] }] }));
    for tool in ["http", "command", "sql", "short"] {
        let error = fixture.call(tool, nested.clone()).await.unwrap_err();
        assert_contains(error, "`p`: the list has 100001 items, and the limit is 100000");
    }
    fixture.call("long", nested).await.unwrap();
    fixture.call("short", json!({ "p": ["a,\",[b\\", []] })).await.unwrap();
    assert_contains(
        fixture.call("short", json!({ "p": [1, 2, 3] })).await.unwrap_err(),
        "limit is 2",
    );
}

#[tokio::test]
async fn absent_exclusion_list_selects_all_rows_and_deletes_none() {
    let params = "ids = { type = 'array', required = false }";
    let fixture =
        load_fixture(&declare_query("SELECT count(*) FROM items WHERE id NOT IN (:ids)", params))
            .await;
    assert_eq!(fixture.get_rows("query", json!({})).await, json!([[3]]));

    let entry = declare_query("DELETE FROM items WHERE id NOT IN (:ids)", params);
    let fixture = load_fixture(&(entry + "writes = true")).await;
    assert_eq!(fixture.call_json("query", json!({})).await["structuredContent"]["affected"], 0);
}
