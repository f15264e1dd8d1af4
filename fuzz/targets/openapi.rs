//! Any document gives an error, or tools with legal names and valid schemas without references.

#![no_main]

use serde_json::Value;
use tercet::protocol::Tool;
use tercet::provider::Context;
use tercet::{Provider, Schema};
use tercet_fuzz::{block_on, encode_for_windows, isolate_environment, write_file};
use tercet_openapi::{Api, Location, Settings};

libfuzzer_sys::fuzz_target!(init: isolate_environment(), |document: &[u8]| {
    let Some(tools) = load_tools(document) else { return };
    tools.iter().for_each(check_tool);
    // A JSON document is also YAML, which another parser reads.
    if let Ok(value) = serde_json::from_slice::<Value>(document) {
        let [json, yaml] = [format!("{value}"), format!("# YAML\n{value}")];
        assert_eq!(load_tools(json.as_bytes()), load_tools(yaml.as_bytes()));
    } else if let Some(converted) = str::from_utf8(document).ok().and_then(encode_for_windows) {
        assert_eq!(load_tools(&converted), Some(tools));
    }
});

fn load_tools(document: &[u8]) -> Option<Vec<Tool>> {
    let location = Location::Path(write_file("api.yaml", document));
    let mut settings = Settings::new("api");
    settings.allows_writes = true;
    let api = block_on(Api::open(&location, settings)).ok()?;
    let tools = block_on(api.catalog(&Context::default())).unwrap().tools.to_vec();
    assert_eq!(tools.len(), api.report().served_count);
    Some(tools)
}

fn check_tool(tool: &Tool) {
    assert!(Tool::is_valid_name(tool.name()) && tool.name().len() <= 64, "{tool:?}");
    let raw = tool.input_schema().unwrap();
    let schema: Value = raw.decode().unwrap();
    assert!(jsonschema::draft202012::meta::is_valid(&schema), "{schema}");
    Schema::new(raw).unwrap();
    let arguments = schema["properties"].as_object().unwrap();
    let mut required = schema["required"].as_array().into_iter().flatten();
    assert!(required.all(|name| arguments.contains_key(name.as_str().unwrap())), "{schema}");
}
