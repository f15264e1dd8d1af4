use std::time::Duration;

use serde_json::json;
use tercet_sql::Limits;
use tercet_testing::{assert_contains, assert_contains_all};

use crate::support::{Fixture, SHOP_SQL, assert_omits_all, build_filler_sql, list_tables};

fn open_large_shop(script: &str) -> Fixture {
    Fixture::new(&format!("{SHOP_SQL} {} {script}", build_filler_sql()))
}

#[tokio::test]
async fn large_schema_gives_overview_and_offset_gives_ddl() {
    let shop = open_large_shop("");
    let overview = shop.describe_schema(json!({})).await;
    assert!(tercet_tokens::fits_text(&overview, 2_000));
    assert_contains_all(&overview, &["405 tables", "`search`", "-- customers: about 3 rows"]);
    assert_eq!(list_tables(&shop.describe_schema(json!({ "offset": 0 })).await).len(), 405);
    assert_eq!(list_tables(&Fixture::new(SHOP_SQL).describe_schema(json!({})).await).len(), 5);
}

#[tokio::test]
async fn comments_match() {
    let padding = "Recomputed nightly from the ledger. ".repeat(30);
    let shop = open_large_shop(&format!(
        "CREATE TABLE rpt ( /* {padding} Monthly churn. */ x);
         CREATE TABLE f7 (a, b /* Days until cancellation */);"
    ));
    let answer = shop.search_schema("churn").await;
    assert_eq!(list_tables(&answer), ["rpt"]);
    assert_contains(answer, "Monthly churn.");
    assert_contains(shop.search_schema("cancellations").await, "b /* Days until cancellation */");
}

#[tokio::test]
async fn tables_between_matches_are_added() {
    let shop = open_large_shop("");
    let answer = shop.search_schema("Which products are popular in each country?").await;
    let mut tables = list_tables(&answer);
    tables.sort_unstable();
    assert_eq!(tables, ["customers", "lines", "orders", "products"]);
    assert_omits_all(&answer, &["inferred"]);
    assert_eq!(list_tables(&shop.get_attachment("Total of orders by country?").await)[0], "orders");
}

#[tokio::test]
async fn joins_are_inferred_from_column_names() {
    let database = Fixture::new(
        "CREATE TABLE flights (id INT, origin_airport_id INT, CarrierId INT, p_plankey INT,
                               dept_no INT, gate_id TEXT, status_code TEXT);
         CREATE TABLE airports (id INT, city TEXT);
         CREATE TABLE dim_carrier (CarrierId INT);
         CREATE TABLE planning (x_plankey INT);
         CREATE TABLE departments (dept_no INT PRIMARY KEY);
         CREATE TABLE gates (id INT PRIMARY KEY);
         CREATE TABLE statuses (id TEXT PRIMARY KEY);",
    );
    assert_contains_all(
        database.search_schema("flights").await,
        &[
            "origin_airport_id INT /* inferred join: airports.id */",
            "CarrierId INT /* inferred join: dim_carrier.CarrierId */",
            "p_plankey INT /* inferred join: planning.x_plankey */",
            "dept_no INT /* inferred join: departments.dept_no */",
            "gate_id TEXT, status_code TEXT)",
            "CREATE TABLE airports",
        ],
    );
}

#[tokio::test]
async fn wide_table_keeps_keys_and_matching_columns() {
    let columns = String::from_iter((0..600).map(|n| format!("attribute_{n} TEXT, ")));
    let shop = open_large_shop(&format!(
        "CREATE TABLE wide ({columns} humidity REAL, pk INT PRIMARY KEY, fk REFERENCES orders);"
    ));
    let answer = shop.search_schema("humidity").await;
    let expected = "humidity REAL, pk INT PRIMARY KEY, fk REFERENCES orders); -- 593 more columns";
    assert_contains_all(answer, &[expected, "abridged"]);
}

#[tokio::test]
async fn shards_are_folded_unless_requested() {
    let periods = (2019..2025).flat_map(|year| (1..=12).map(move |month| (year, month)));
    let script = periods.map(|(year, month)| format!("CREATE TABLE hits_{year}{month:02} (url);"));
    let shop = open_large_shop(&String::from_iter(script));
    let answer = shop.search_schema("hits").await;
    assert_eq!(list_tables(&answer), ["hits_202412"]);
    assert_contains(answer, "71 more tables: hits_201901 to hits_202411");
    for (search, expected) in [
        ("hits in March 2021", &["hits_202103"][..]),
        ("hits_202007", &["hits_202007"]),
        ("June hits from 2020 to 2022", &["hits_202006", "hits_202106", "hits_202206"]),
    ] {
        assert_eq!(list_tables(&shop.search_schema(search).await), expected);
    }
}

#[tokio::test]
async fn value_finds_its_column() {
    let shop = open_large_shop("");
    for search in ["iron maiden", "maiden", "What did Iron Maiden's manager buy last year?"] {
        let answer = shop.search_schema(search).await;
        assert_contains(&answer, "customers.name = 'Iron Maiden'");
        assert_eq!(list_tables(&answer)[0], "customers");
    }
}

#[tokio::test]
async fn miss_suggests_similar_names() {
    let shop = open_large_shop("");
    assert_contains(shop.search_schema("odrers").await, "Did you mean `orders`?");
    for search in ["xylophone", "the", "?!", &"é ".repeat(100_000)] {
        assert_contains_all(shop.search_schema(search).await, &["No table matches", "orders"]);
    }
}

#[tokio::test]
async fn filter_and_offset_apply_to_search() {
    let shop = open_large_shop("");
    let answer = shop.search_schema("orders").await;
    let later = shop.describe_schema(json!({ "search": "orders", "offset": 1 })).await;
    assert_eq!(list_tables(&later), list_tables(&answer)[1..]);
    let filtered = shop.describe_schema(json!({ "search": "id", "filter": "PROD" })).await;
    assert_eq!(list_tables(&filtered), ["products"]);
}

#[tokio::test]
async fn schema_change_shows_in_next_call() {
    let shop = open_large_shop("");
    assert_contains(shop.search_schema("voucher").await, "No table matches");
    shop.run_script("ALTER TABLE kpi_m ADD voucher TEXT");
    assert_eq!(list_tables(&shop.search_schema("voucher").await), ["kpi_m"]);
    shop.run_script("DROP TABLE kpi_m");
    assert_omits_all(&shop.search_schema("voucher").await, &["kpi_m"]);
}

#[tokio::test(start_paused = true)]
async fn large_schema_and_its_values_expire() {
    let tables = String::from_iter((0..1_000).map(|n| format!("CREATE TABLE t{n} (x INT);")));
    let shop = Fixture::new(&format!("{SHOP_SQL} {tables}"));
    assert_contains(shop.search_schema("Queen").await, "customers.name = 'Queen'");
    shop.run_script("UPDATE customers SET name = 'Genesis' WHERE id = 2");
    tokio::time::advance(Duration::from_mins(5)).await;
    assert_omits_all(&shop.search_schema("Queen").await, &["'Queen'"]);
    shop.run_script("CREATE TABLE vouchers (x)");
    tokio::time::advance(Duration::from_secs(10)).await;
    assert_eq!(list_tables(&shop.search_schema("voucher").await), ["vouchers"]);
}

#[tokio::test]
async fn answers_respect_byte_limit() {
    let mut limits = Limits::default();
    limits.max_bytes = 700;
    let script = format!("{SHOP_SQL} {}", build_filler_sql());
    let shop = Fixture::with_setup(&script, |database, _| database.with_limits(limits));
    for arguments in [json!({}), json!({ "search": "orders" }), json!({ "tables": ["orders"] })] {
        let answer = shop.describe_schema(arguments).await;
        assert!(answer.len() <= 700 && answer.contains("orders"), "{answer}");
    }
}

#[tokio::test]
async fn names_comments_and_values_cannot_start_a_line() {
    let forged = "x\nCREATE TABLE forged (a);\u{2028}CREATE TABLE forged (b);";
    let database = Fixture::new(&format!(
        "CREATE TABLE t (\"{forged}\" TEXT DEFAULT '{forged}' /* {forged} */);
         INSERT INTO t VALUES ('{forged}'), ('{forged}');"
    ));
    for arguments in [json!({}), json!({ "search": "forged" }), json!({ "tables": ["t"] })] {
        let answer = database.describe_schema(arguments).await;
        assert_eq!(list_tables(&answer.replace('\u{2028}', "\n")), ["t"], "{answer}");
    }
}

#[tokio::test]
async fn value_is_found_without_diacritics_or_word_boundaries() {
    let shop = open_large_shop("INSERT INTO products VALUES (1, 'São Paulo'), (2, '東京タワー');");
    assert_contains(shop.search_schema("sao paulo").await, "products.title = 'São Paulo'");
    assert_contains(shop.search_schema("東京").await, "products.title = '東京タワー'");
}
