use serde_json::json;
use tercet_testing::provider::read_resource_text;
use tercet_testing::{assert_contains, assert_contains_all};

use crate::support::{Fixture, SHOP_SQL, assert_omits_all, list_tables};

#[tokio::test]
async fn details_have_rows_indexes_values_and_referrers() {
    let shop = Fixture::new(&format!("{SHOP_SQL} CREATE INDEX by_total ON orders (total);"));
    let answer = shop.describe_schema(json!({ "tables": ["ORDERS", "main.customers"] })).await;
    assert_eq!(list_tables(&answer), ["orders", "customers"]);
    assert_contains_all(
        answer,
        &[
            "total REAL /* from 9.5 to 120",
            "-- about 2 rows\nCREATE INDEX by_total ON orders (total);\n",
            "-- Referenced by: lines.parent.",
            "country TEXT /* common values: 'UK'",
        ],
    );
}

#[tokio::test]
async fn view_body_is_only_in_details_and_table_resource() {
    let shop = Fixture::new(&format!("{SHOP_SQL} CREATE VIEW big AS SELECT id FROM orders"));
    let body = "AS SELECT id FROM orders;";
    assert_contains(shop.describe_schema(json!({ "tables": ["big"] })).await, body);
    assert_contains(read_resource_text(&shop.provider, "db://shop/tables/big").await, body);
    for arguments in [json!({}), json!({ "search": "big" }), json!({ "filter": "big" })] {
        assert_contains(shop.describe_schema(arguments).await, "CREATE VIEW big (id INTEGER);");
    }
}

#[tokio::test]
async fn wide_table_is_paged_by_columns() {
    let columns = Vec::from_iter((0..1_900).map(|n| format!("measurement_{n} REAL")));
    let shop = Fixture::new(&format!("{SHOP_SQL} CREATE TABLE wide ({})", columns.join(", ")));
    let mut described = Vec::new();
    while described.len() < columns.len() {
        let arguments = json!({ "tables": ["wide"], "offset": described.len() });
        let page = shop.describe_schema(arguments).await;
        let list = page.split(['(', ')']).nth(1).unwrap();
        described.extend(list.split(", ").map(String::from));
        let has_note = page.contains(&format!("offset {}.", described.len()));
        assert_eq!(has_note, described.len() < columns.len());
    }
    assert_eq!(described, columns);
    let answer = shop.describe_schema(json!({ "tables": ["wide", "orders"] })).await;
    assert_contains_all(answer, &["Columns 1 to", "total REAL"]);
}

#[tokio::test]
async fn checks_and_keys_are_paged_with_their_columns() {
    let columns = (0..1_200).map(|n| format!("a{n} INT CHECK (a{n} > {n})"));
    let keys = (0..600).map(|n| format!("UNIQUE (a{}, a{})", 2 * n, 2 * n + 1));
    let items = Vec::from_iter(columns.chain(keys.clone())).join(", ");
    let shop = Fixture::new(&format!("CREATE TABLE wide ({items}, CHECK (1))"));
    let (mut pages, mut offset) = (String::new(), 0);
    while offset < 1_200 {
        let page = shop.describe_schema(json!({ "tables": ["wide"], "offset": offset })).await;
        assert_contains(&page, &format!("CHECK (a{offset} > {offset})"));
        offset += page.matches(" INT").count();
        pages += &page;
    }
    assert_eq!(pages.matches("CHECK").count(), 1_201);
    keys.for_each(|key| assert_contains(&pages, &key));
}

#[tokio::test]
async fn invalid_arguments_name_the_cause() {
    let shop = Fixture::new(SHOP_SQL);
    for (arguments, expected) in [
        (json!({ "tables": ["odrers"] }), "No table is called `odrers`. Did you mean `orders`?"),
        (json!({ "tables": ["orders"], "offset": 3 }), "past the last of 3 columns"),
        (json!({ "tables": ["orders"], "search": "x" }), "cannot be combined"),
        (json!({ "tables": vec!["orders"; 21] }), "the limit is 20"),
        (json!({ "tables": "orders" }), "tables"),
    ] {
        assert_contains(shop.get_error(arguments).await, expected);
    }
    let answer =
        shop.describe_schema(json!({ "tables": ["nothing", "orders"], "search": "" })).await;
    assert_contains_all(&answer, &["-- No table is called `nothing`.", "CREATE TABLE orders"]);
    assert_omits_all(&answer, &["CREATE TABLE customers"]);
}
