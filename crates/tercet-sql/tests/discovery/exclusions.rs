use serde_json::json;
use tercet::prelude::*;
use tercet_sql::{Exclusions, PatternKind};
use tercet_testing::provider::{complete_argument, read_resource_text, to_value};
use tercet_testing::{assert_contains, assert_contains_all};

use crate::support::{Fixture, assert_omits_all, build_filler_sql};

const SCRIPT: &str = "
    CREATE TABLE customers ( /* Buyers. The key of payroll. */ id INT, ssn TEXT, email TEXT);
    CREATE TABLE payroll (customer_id INT, grade TEXT);
    CREATE TABLE shops (email TEXT /* The email of its manager */);
    CREATE TABLE fct_ord (buyer INT, st TEXT, amt REAL);
    INSERT INTO customers VALUES (1, 'Secret One', 'x'), (2, 'Secret One', 'x');
    INSERT INTO payroll VALUES (1, 'Secret Two');";

const NOTES: &str = "\
Customers are billed monthly. Never show `SSN`, e.g. 078-05. Join \"customers\".\"email\" by hand.

- Write to shops.email.
- The email of customers is private.

```sql
SELECT grade
FROM main.payroll
```

# About _payroll_
Grades run to nine.
## Details
Grades are reviewed yearly.
# Other
Shops close on Sundays.";

#[tokio::test]
async fn excluded_names_and_values_are_absent_from_every_answer() {
    for script in [SCRIPT.to_owned(), format!("{SCRIPT} {}", build_filler_sql())] {
        let shop = Fixture::with_setup(&script, |database, directory| {
            directory.write("notes.md", NOTES).write("dbt.json", include_str!("manifest.json"));
            let mut exclusions = Exclusions::default();
            exclusions.add_pattern(PatternKind::ExcludeTables, "pay*").unwrap();
            for column in ["customers.ssn", "customers.email", "fct_ord.amt"] {
                exclusions.add_pattern(PatternKind::ExcludeColumns, column).unwrap();
            }
            let database = database.with_notes_file(directory.path("notes.md")).unwrap();
            let database = database.with_dbt_manifest(directory.path("dbt.json")).unwrap();
            database.with_description("Sales. Also payroll.").with_exclusions(exclusions)
        });
        let tables = json!({ "tables": ["customers", "fct_ord", "shops"] });
        let details = shop.describe_schema(tables).await;
        assert_contains_all(
            &details,
            &["Sales.", "billed monthly.", "shops.email", "Sundays", "Buyers.", "of its manager"],
        );
        assert_contains(&details, "checkouts = sum(1)");

        let catalog = shop.provider.catalog(&Context::default()).await.unwrap();
        let template = Reference::template("db://shop/tables/{table}");
        let mut answers = vec![
            details,
            to_value(catalog.tools.find("describe_schema").unwrap().clone()).to_string(),
            shop.describe_schema(json!({})).await,
            shop.describe_schema(json!({ "filter": "cust" })).await,
            shop.get_error(json!({ "tables": ["payrol"] })).await,
            shop.get_attachment("Grades of customers?").await,
            read_resource_text(&shop.provider, "db://shop/schema").await,
            read_resource_text(&shop.provider, "db://shop/tables/customers").await,
            complete_argument(&shop.provider, template, "table", "p").await.concat(),
        ];
        for search in ["customers", "secret", "payrol", "government identifier", "net revenue"] {
            answers.push(shop.search_schema(search).await);
        }
        let hidden_texts = [
            "payroll",
            "ssn",
            "secret ",
            "grade",
            "private",
            "by hand",
            "078-05",
            "amt",
            "government",
        ];
        for answer in answers {
            assert_omits_all(&answer.to_lowercase(), &hidden_texts);
        }
    }
}

#[tokio::test]
async fn no_values_are_shown_after_an_excluded_table_is_renamed() {
    let shop = Fixture::with_setup(SCRIPT, |database, _| {
        let mut exclusions = Exclusions::default();
        exclusions.add_pattern(PatternKind::ExcludeTables, "payroll").unwrap();
        database.with_exclusions(exclusions)
    });
    assert_contains(shop.search_schema("secret").await, "Secret One");
    shop.run_script("ALTER TABLE payroll RENAME TO pay");
    assert_omits_all(&shop.search_schema("secret").await, &["Secret Two"]);
    assert_omits_all(&shop.describe_schema(json!({ "tables": ["pay"] })).await, &["Secret Two"]);
}
