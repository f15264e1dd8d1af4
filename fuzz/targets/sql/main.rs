//! Fuzzes the statement check and `:name` parameters in each dialect, with SQLite as an oracle.

#![no_main]

mod checks;

// These modules are private to tercet-sql, so they are included by path, with stubs for imports.
#[path = "../../../crates/tercet-sql/src/dialect/mod.rs"]
#[allow(dead_code, unused_imports)]
mod dialect;
#[path = "../../../crates/tercet-sql/src/error.rs"]
#[allow(dead_code)]
mod error;
#[path = "../../../crates/tercet-sql/src/statement/mod.rs"]
#[allow(dead_code, unused_imports)]
mod statement;
#[path = "../../../crates/tercet-sql/src/engines"]
#[allow(dead_code)]
mod engines {
    mod restricted_relations;

    #[path = "mysql/dialect.rs"]
    pub mod mysql;
    #[path = "postgres/dialect.rs"]
    pub mod postgres;
    #[path = "sqlite/dialect.rs"]
    pub mod sqlite;
    #[path = "trino/dialect.rs"]
    pub mod trino;
}

use error::{Result, SqlError};

mod engine {
    pub struct Query {
        pub sql: String,
        pub values: Vec<serde_json::Value>,
    }
}

mod result {
    pub fn build_output_schema(_is_write: bool) -> serde_json::Value {
        unreachable!("no check asks for an output schema")
    }
}

libfuzzer_sys::fuzz_target!(|sql: &str| {
    checks::check_all(sql);
    checks::check_all(&format!("select {sql}"));
});
