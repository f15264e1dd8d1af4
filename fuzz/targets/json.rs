//! The JSON scanner accepts the same texts as serde_json, and produces equal values.

#![no_main]

use serde::de::IgnoredAny;
use serde_json::Value;
use tercet::RawJson;

libfuzzer_sys::fuzz_target!(|text: &str| {
    assert_eq!(RawJson::from(text).decode::<String>().unwrap(), text);

    let scanned = RawJson::parse(text);
    assert_eq!(scanned.is_ok(), serde_json::from_str::<IgnoredAny>(text).is_ok());
    let Ok(json) = scanned else { return };
    assert!(!json.text().contains('\n'));
    // serde_json has no value for a lone surrogate, a huge number or deep nesting.
    let Ok(value) = serde_json::from_str::<Value>(text) else { return };
    assert_eq!(rebuild_value(&json), value);
    assert_eq!(json.to_canonical().decode::<Value>().unwrap(), value);
});

fn rebuild_value(json: &RawJson) -> Value {
    if let Some(object) = json.to_object() {
        object.iter().map(|(key, value)| (key, rebuild_value(value))).collect()
    } else if let Some(items) = json.to_array() {
        items.iter().map(rebuild_value).collect()
    } else {
        json.as_str().map_or_else(|| json.decode().unwrap(), Value::from)
    }
}
