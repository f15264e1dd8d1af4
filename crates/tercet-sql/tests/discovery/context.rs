use serde_json::json;
use tercet::prelude::*;
use tercet_sql::Database;
use tercet_testing::provider::to_value;
use tercet_testing::{TestDirectory, assert_contains, assert_contains_all};

use crate::support::{Fixture, SHOP_SQL, assert_omits_all, build_filler_sql, list_tables};

const DEFINITION: &str = "Attrition is the mean of `kpi_m.pct`.";

fn open_with_notes(script: &str, notes: impl AsRef<[u8]>) -> Fixture {
    Fixture::with_setup(script, |database, directory| {
        directory.write("notes.md", notes);
        let database = database.with_description("The web shop");
        database.with_notes_file(directory.path("notes.md")).unwrap()
    })
}

#[tokio::test]
async fn description_and_short_notes_are_in_every_answer() {
    for script in [SHOP_SQL.to_owned(), format!("{SHOP_SQL} {}", build_filler_sql())] {
        let shop = open_with_notes(&script, format!("# Terms\n{DEFINITION}\nCREATE TABLE x (y);"));
        let mut answers = vec![shop.get_attachment("Best products?").await];
        for key in ["search", "filter"] {
            answers.push(shop.describe_schema(json!({ key: "products" })).await);
        }
        answers.push(shop.describe_schema(json!({})).await);
        answers.push(shop.describe_schema(json!({ "tables": ["products"] })).await);
        for answer in answers {
            assert_contains_all(&answer, &["-- The web shop\n-- Terms:\n", DEFINITION]);
            assert!(!list_tables(&answer).contains(&"x"));
        }
        let catalog = shop.provider.catalog(&Context::default()).await.unwrap();
        let tool = to_value(catalog.tools.find("describe_schema").unwrap().clone());
        assert_contains(&tool["description"], "shop: The web shop.");
    }
}

#[tokio::test]
async fn long_notes_are_selected_by_passage_and_rank_their_tables() {
    let rules = String::from_iter((0..300).map(|n| format!("- Policy {n} concerns parking.\n")));
    let notes = format!("# Office\n{rules}\n## Figures\n\n{DEFINITION}\n\n# More\n{rules}");
    let shop = open_with_notes(&format!("{SHOP_SQL} {}", build_filler_sql()), notes);
    let answer = shop.search_schema("What was our attrition?").await;
    assert_eq!(list_tables(&answer), ["kpi_m"]);
    assert_contains(&answer, &format!("-- Figures:\n-- {DEFINITION}"));
    assert_omits_all(&answer, &["parking"]);
    assert_omits_all(&shop.search_schema("products").await, &["Attrition", "parking"]);
    assert_contains(shop.describe_schema(json!({ "tables": ["kpi_m"] })).await, DEFINITION);
    assert_contains(shop.describe_schema(json!({})).await, "Office, Figures, More");
}

#[tokio::test]
async fn encodings_of_notes_give_the_same_answer() {
    let notes = "# Términos\n\nLine one\nand two.\n\n```sql\nSELECT 1\n```\n";
    let expected = open_with_notes(SHOP_SQL, notes).describe_schema(json!({})).await;
    assert_contains(&expected, "-- Términos:\n-- Line one and two.\n-- SELECT 1\n");
    let windows_text = format!("\u{feff}{}", notes.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(windows_text.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [windows_text.into_bytes(), utf16] {
        assert_eq!(open_with_notes(SHOP_SQL, bytes).describe_schema(json!({})).await, expected);
    }
}

#[tokio::test]
async fn edited_notes_apply_and_invalid_edit_keeps_the_last_version() {
    let shop = open_with_notes(SHOP_SQL, "Prices are in euros.");
    assert_contains(shop.search_schema("orders").await, "euros");
    shop.directory.write("notes.md", "Prices are in pesos.");
    assert_contains(shop.search_schema("orders").await, "pesos");
    shop.directory.remove("notes.md");
    let answer = shop.search_schema("orders").await;
    assert_contains_all(&answer, &["Cannot read the notes", "pesos"]);
    assert_omits_all(&answer, &["notes.md"]);
}

#[test]
fn invalid_file_is_rejected_with_its_path_and_cause() {
    let directory = TestDirectory::new();
    directory.write("large.md", "x".repeat((1 << 20) + 1)).write("binary.md", b"a\0b");
    for (name, cause) in [("large.md", "1 MiB"), ("binary.md", "not text"), (".", "regular file")] {
        let error = Database::demo().with_notes_file(directory.path(name)).err().unwrap();
        assert_contains_all(error, &["cannot read the notes", name, cause]);
    }
    let catalog =
        r#"{"metadata": {"dbt_schema_version": "https://schemas.getdbt.com/dbt/catalog/v1.json"}}"#;
    for (text, cause) in [("{}", "missing field `metadata`"), ("{", "EOF"), (catalog, "catalog/v1")]
    {
        directory.write("manifest.json", text);
        let error =
            Database::demo().with_dbt_manifest(directory.path("manifest.json")).err().unwrap();
        assert_contains_all(error, &["manifest.json", cause]);
    }
}
