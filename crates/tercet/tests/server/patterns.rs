//! Validation against a `pattern` that backtracks.

use std::time::Duration;

use serde_json::{Value, json};
use tercet::prelude::*;
use tercet::{RawJson, Schema, ValidationError};

use crate::support::*;

/// Accepts [`create_slow_list`]'s items, but only after its first alternative has backtracked.
const BACKTRACKING_PATTERN: &str = r"^(?:(a|a)+(?=b)\1|a+!)$";

fn create_schema() -> Value {
    let items = json!({"type": "string", "pattern": BACKTRACKING_PATTERN});
    json!({"type": "object", "properties": {"names": {"type": "array", "items": items}}})
}

/// Returns arguments that take hours to validate.
fn create_slow_list() -> Value {
    json!({"names": vec![format!("{}!", "a".repeat(17)); 200_000]})
}

#[tokio::test]
async fn slow_validation_does_not_block_another_request() {
    let tool = Tool::raw("greet", "Greet", create_schema());
    let router =
        create_basic_router().add_tool(tool, async |_: Args<RawJson>| "hello").build().unwrap();
    let cx = Context::default();
    tokio::select! {
        biased;
        outcome = router.call("greet", create_slow_list().into(), &cx) => panic!("{outcome:?}"),
        outcome = router.call("echo", json!({"text": "hi"}).into(), &cx) => {
            assert!(format!("{outcome:?}").contains("hi"), "{outcome:?}");
        }
    }
}

/// The runtime waits for its blocking threads when the test ends, so this also shows that the
/// validation is interrupted.
#[tokio::test]
async fn slow_validation_ends_at_its_timeout() {
    let schema = Schema::new(&create_schema().into()).unwrap();
    let timeout = Duration::from_millis(50);
    let result = schema.validate_within(&create_slow_list().into(), timeout).await;
    assert!(matches!(result, Err(ValidationError::TimedOut(_))), "{result:?}");
}

#[tokio::test]
async fn backtracking_pattern_accepts_and_rejects_as_before() {
    let schema = Schema::new(&create_schema().into()).unwrap();
    let validate =
        async |names| schema.validate_within(&json!({"names": names}).into(), MINUTE).await;
    validate(["a!", "aa!"]).await.unwrap();
    let message = validate(["a!", "b"]).await.unwrap_err().to_string();
    assert!(message.starts_with(r#"`names.1`: "b" does not match"#), "{message}");
}

#[test]
fn format_is_asserted_only_on_request() {
    let schema = json!({"type": "string", "format": "date"}).into();
    let asserting = Schema::with_format_assertion(&schema).unwrap();
    assert!(Schema::new(&schema).unwrap().validate(&"yesterday".into()).is_ok());
    assert!(asserting.validate(&"yesterday".into()).is_err());
    assert!(asserting.validate(&"2026-02-28".into()).is_ok());
}
