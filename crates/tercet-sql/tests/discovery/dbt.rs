//! `manifest.json` is the output of `dbt parse` in dbt 1.11, without its macros and docs blocks.

use serde_json::json;
use tercet_testing::{assert_contains, assert_contains_all};

use crate::support::{Fixture, assert_omits_all, list_tables};

const WAREHOUSE_SQL: &str = "
    CREATE TABLE customers (id INT, tier TEXT /* Loyalty level. */, ssn TEXT);
    CREATE TABLE fct_ord (id INT, buyer INT, st TEXT, amt REAL);
    CREATE TABLE su_log (who INT);
    CREATE TABLE staging (x INT);";

fn open_warehouse(script: &str) -> Fixture {
    Fixture::with_setup(script, |database, directory| {
        directory.write("manifest.json", include_str!("manifest.json"));
        database.with_dbt_manifest(directory.path("manifest.json")).unwrap()
    })
}

#[tokio::test]
async fn descriptions_relationships_and_accepted_values_are_in_the_ddl() {
    let warehouse = open_warehouse(WAREHOUSE_SQL);
    assert_contains_all(
        warehouse.describe_schema(json!({})).await,
        &[
            "customers /* One row per paying account. */ (id INT, tier TEXT /* Loyalty level. */,",
            "fct_ord /* One row per checkout. */",
            "buyer INT REFERENCES customers(id) /* Who paid. */",
            "st TEXT /* One of 'placed', 'shipped', 'returned' */",
            "su_log /* Newsletter registrations. */ (who INT REFERENCES customers(id));",
            "CREATE TABLE staging (x INT);",
        ],
    );
    assert_eq!(
        list_tables(&warehouse.search_schema("newsletter").await)[..2],
        ["su_log", "customers"]
    );
    assert_eq!(list_tables(&warehouse.search_schema("shipped").await)[0], "fct_ord");
}

#[tokio::test]
async fn metric_has_its_formula_and_finds_its_table() {
    let answer = open_warehouse(WAREHOUSE_SQL).search_schema("basket size").await;
    assert_eq!(list_tables(&answer)[0], "fct_ord");
    assert_contains_all(
        answer,
        &[
            "net_revenue = sum(amt) where st != 'returned', from fct_ord. Money kept after refunds.",
            "basket_size = net_revenue / checkouts; checkouts = sum(1); net_revenue = sum(amt)",
            "doubled = net_revenue * 2;",
        ],
    );
}

#[tokio::test]
async fn entries_for_missing_tables_are_ignored() {
    let answer = open_warehouse("CREATE TABLE su_log (who INT)").describe_schema(json!({})).await;
    assert_contains(&answer, "Newsletter");
    assert_omits_all(&answer, &["customers", "fct_ord", "revenue"]);
}
