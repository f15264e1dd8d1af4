//! The library against the data in `shared/data`, beside the checkout.

mod protocol_examples;
mod uri_templates;

fn load_json<T: serde::de::DeserializeOwned>(name: &str) -> T {
    let path = format!("{}/../../../shared/data/{name}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
    serde_json::from_str(&text).unwrap_or_else(|error| panic!("{path}: {error}"))
}
