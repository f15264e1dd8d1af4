//! A preview and each answer of `read_result` fit the budget, and the pages add up to the result.

#![no_main]

use serde_json::{Value, json};
use tercet::protocol::{ContentKind, Outcome, ToolOutput};
use tercet::provider::Context;
use tercet::{Provider, RawJson, Router};
use tercet_budget::results::ResultBudget;
use tercet_fuzz::block_on;
use tercet_tokens::fits_text;

const MAX_TOKENS: usize = ResultBudget::MIN_TOKENS;
const MIN_RESULT_BYTES: usize = 2000;

// The first line is a search. The other lines are repeated, as an array if they are JSON.
libfuzzer_sys::fuzz_target!(|input: &str| {
    let Some((search, item)) = input.split_once('\n') else { return };
    let items = vec![item; MIN_RESULT_BYTES / (item.len() + 1) + 1];
    let is_json = RawJson::parse(item).is_ok();
    check_result(&if is_json { format!("[{}]", items.join(",")) } else { items.concat() }, search);
});

fn check_result(text: &str, search: &str) {
    let result = text.to_owned();
    let router =
        Router::new().tool("get", "Get the text", move || std::future::ready(result.clone()));
    let budget = ResultBudget::new(router.build().unwrap(), Some(MAX_TOKENS));
    let preview = call_tool(&budget, "get", json!({}));
    if preview == text {
        return;
    }
    let start = preview.find("result://").unwrap();
    let is_uri_character =
        |character: char| character.is_alphanumeric() || ":/-_".contains(character);
    let uri = preview[start..].split(|character| !is_uri_character(character)).next().unwrap();

    let mut pages = String::new();
    while pages.len() < text.len() {
        let answer = call_tool(&budget, "read_result", json!({"uri": uri, "offset": pages.len()}));
        let (page, _footer) = answer.rsplit_once('\n').expect(&answer);
        assert!(!page.is_empty());
        pages += page;
    }
    assert_eq!(pages, text);

    let answer = call_tool(&budget, "read_result", json!({"uri": uri, "search": search}));
    assert!(search.trim().is_empty() || !text.contains(search) || !answer.starts_with("No match"));
    call_tool(&budget, "read_result", json!({"uri": uri, "sql": "SELECT * FROM result"}));
}

/// Returns the first text of the result, and checks that it fits the budget.
fn call_tool(budget: &ResultBudget, name: &str, arguments: Value) -> String {
    let reply = block_on(budget.call(name, arguments.into(), &Context::default())).unwrap();
    let Outcome::Done(result) = reply else { panic!("{name} needs input") };
    let blocks = ToolOutput::from(result).content();
    let ContentKind::Text(text) = blocks[0].kind() else { panic!("{blocks:?}") };
    assert!(fits_text(&text, MAX_TOKENS), "{text}");
    text.into()
}
