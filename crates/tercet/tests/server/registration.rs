//! Invalid registrations are reported when the router is built.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tercet::prelude::*;
use tercet::protocol::PromptArgument;

use crate::support::*;

#[track_caller]
fn assert_invalid(router: Router, fragments: &[&str]) {
    let error = router.build().err().expect("the router was accepted");
    assert_eq!(error.messages().len(), 1, "{error}");
    assert!(fragments.iter().all(|fragment| error.to_string().contains(fragment)), "{error}");
}

fn create_raw_router(schema: Value) -> Router {
    Router::new().add_tool(Tool::raw("t", "T", schema), async || "")
}

#[test]
fn name_must_have_1_to_128_valid_characters() {
    for name in ["", "two words", "a/b", "naïve", &"x".repeat(129)] {
        assert_invalid(Router::new().tool(name, "T", async || ""), &["tool", "1 to 128"]);
        assert_invalid(Router::new().prompt(name, "P", async || ""), &["prompt", "1 to 128"]);
    }
    for name in ["a", "A.b-c_9", &"x".repeat(128)] {
        assert!(Router::new().tool(name, "T", async || "").build().is_ok());
    }
}

#[test]
fn duplicate_registration_is_error() {
    let create_completion = || {
        Router::new().completion(Reference::template("a://{b}"), "b", async || vec![String::new()])
    };
    let template = || Router::new().resource_template("a://{b}", "T", async || "");
    for (router, label) in [
        (Router::new().tool("t", "T", async || ""), "tool `t`"),
        (Router::new().prompt("p", "P", async || ""), "prompt `p`"),
        (Router::new().resource("a://b", "R", async || ""), "resource `a://b`"),
        (template(), "template `a://{b}`"),
        (Router::new().state(1_u8), "state `u8`"),
    ] {
        assert_invalid(router.clone().merge(router), &[label, "twice"]);
    }
    assert_invalid(
        template().merge(create_completion()).merge(create_completion()),
        &["completion of `b`", "twice"],
    );
}

#[test]
fn schema_must_be_valid_and_self_contained() {
    assert_invalid(
        create_raw_router(json!({"type": "object", "required": "a"})),
        &["input schema", "required"],
    );
    assert_invalid(create_raw_router(json!({"type": "array"})), &[r#""type":"object""#]);
    let external_url = "https://schemas.invalid/thing";
    assert_invalid(
        create_raw_router(json!({"type": "object", "$ref": external_url})),
        &[external_url],
    );
    assert_invalid(
        create_raw_router(json!({"type": "object", "$schema": external_url})),
        &["`$schema`", external_url],
    );
    let header = json!({"type": "number", "x-mcp-header": "N"});
    assert_invalid(
        create_raw_router(json!({"type": "object", "properties": {"n": header}})),
        &["x-mcp-header"],
    );

    let tool = Tool::new("t", "T").with_output_schema(json!({"type": "thing"}));
    assert_invalid(Router::new().add_tool(tool, async || ""), &["output schema"]);
    assert_invalid(Router::new().tool("t", "T", async |Args::<String>(text)| text), &["struct"]);
}

#[test]
fn uris_and_templates_must_be_well_formed() {
    assert_invalid(Router::new().resource("notes.txt", "R", async || ""), &["scheme"]);
    assert_invalid(Router::new().resource_template("a://{b", "T", async || ""), &["`a://{b`"]);
}

#[test]
fn handler_fields_must_match_variables_and_arguments() {
    #[derive(Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    struct Strict {
        text: String,
    }
    let template =
        |template| Router::new().resource_template(template, "T", async |Vars(Text { text })| text);
    assert_invalid(template("a://{texts}"), &["`text`", "Did you mean `texts`?"]);
    assert!(template("a://{text}/{unused}").build().is_ok());

    let strict_handler = async |Vars(Strict { text })| text;
    assert_invalid(
        Router::new().resource_template("a://{text}/{more}", "T", strict_handler),
        &["`more`"],
    );
    let string_handler = async |Vars::<String>(text)| text;
    assert_invalid(
        Router::new().resource_template("a://{b}/{c}", "T", string_handler),
        &["struct"],
    );
    assert_invalid(Router::new().resource("a://b", "R", string_handler), &["needs a template"]);

    let prompt = Prompt::new("p", "P").with_argument(PromptArgument::required("topic"));
    assert_invalid(Router::new().add_prompt(prompt, async |Args(Text { text })| text), &["`text`"]);
}

#[test]
fn prompt_need_not_declare_optional_handler_fields() {
    #[derive(Deserialize, JsonSchema)]
    struct Topic {
        topic: String,
        tone: Option<String>,
    }
    let handler = async |Args(Topic { topic, tone })| format!("{topic} {tone:?}");
    let prompt = Prompt::new("p", "P").with_argument(PromptArgument::required("topic"));
    assert!(Router::new().add_prompt(prompt, handler).build().is_ok());
}

#[test]
fn unresolved_state_or_completion_target_is_error() {
    assert_invalid(Router::new().tool("t", "T", async |State::<String>(text)| text), &["String"]);
    let prompt = Router::new().prompt("p", "P", async |Args(Text { text })| text);
    let empty_completion = async || Vec::<String>::new();
    assert_invalid(
        prompt.clone().completion(Reference::prompt("q"), "text", empty_completion),
        &["prompt `q`"],
    );
    assert_invalid(
        prompt.completion(Reference::prompt("p"), "txt", empty_completion),
        &["`text`?"],
    );
}

#[test]
fn debug_output_lists_all_definition_errors() {
    let error = build_server(create_basic_router().merge(create_basic_router()))
        .into_service()
        .err()
        .unwrap();
    assert_eq!(
        format!("{error:?}"),
        "tool `add`: it is registered twice\ntool `echo`: it is registered twice"
    );
}
