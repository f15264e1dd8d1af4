//! Invalid input gets an error, and does not affect the next request.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use crate::support::*;

/// Sends `line` and then a ping. Returns the lines that precede the reply to the ping.
fn collect_replies(line: &[u8]) -> Vec<String> {
    let input = [line, b"\n", br#"{"jsonrpc":"2.0","id":"next","method":"ping"}"#].concat();
    let mut output = Vec::new();
    create_runtime()
        .block_on(build_server(create_basic_router()).serve_stream(&input[..], &mut output))
        .unwrap();
    let mut lines: Vec<_> = String::from_utf8(output).unwrap().lines().map(String::from).collect();
    assert_eq!(lines.pop().unwrap(), r#"{"jsonrpc":"2.0","id":"next","result":{}}"#);
    lines
}

fn create_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

#[test]
fn invalid_input_gets_error_with_id_if_parsable() {
    let build_ping =
        |suffix: &[u8]| [br#"{"jsonrpc":"2.0","id":5,"method":"ping","#, suffix].concat();
    let nested_params =
        format!(r#""params":{{"x":{}{}}}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    let cases: [(&[u8], Value, i64, &str); 13] = [
        (b"hello", json!(null), -32700, "Parse error"),
        (&build_ping(br#""params":{"#), json!(5), -32700, "Parse error"),
        (&build_ping(b"\"params\":{\"x\":\"\xff\"}}"), json!(5), -32700, "UTF-8"),
        (&build_ping(br#""params":{"x":"\ud800"}}"#), json!(5), -32700, "surrogate"),
        (&build_ping(nested_params.as_bytes()), json!(5), -32600, "limit of 128"),
        (&b"[".repeat(100_000), json!(null), -32700, "Parse error"),
        (&build_ping(br#""params":[1]}"#), json!(5), -32600, "`params`"),
        (&build_ping(br#""result":{}}"#), json!(5), -32600, "exactly one"),
        (b"42", json!(null), -32600, "object"),
        (br#"{"id":5,"method":"ping"}"#, json!(5), -32600, "jsonrpc"),
        (br#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#, json!(null), -32600, "`id`"),
        (br#"{"jsonrpc":"2.0","id":1.5,"method":"ping"}"#, json!(null), -32600, "`id`"),
        // The id of an invalid response refers to a server request, so the error must omit it.
        (br#"{"jsonrpc":"2.0","id":5,"error":{}}"#, json!(null), -32600, "`error`"),
    ];
    for (line, id, code, expected) in cases {
        let [stream_reply] = &collect_replies(line)[..] else {
            panic!("not one reply for {expected}")
        };
        let http_reply = create_runtime().block_on(async {
            let service = build_server(create_basic_router()).into_service().unwrap();
            let mut reply = Post::from_body(line.to_vec()).send_to(&service).await;
            assert_eq!(reply.status, 400);
            reply.expect_message().await
        });
        for reply in [stream_reply.parse().unwrap(), http_reply] {
            assert_error(&reply, code, expected);
            assert_eq!(reply["id"], id, "{reply}");
        }
    }
}

#[test]
fn blank_lines_notifications_and_unmatched_responses_get_no_reply() {
    for line in [
        "",
        " \r",
        r#"{"jsonrpc":"2.0","method":"notifications/unheard_of"}"#,
        r#"{"jsonrpc":"2.0","method":"tools/call","params":{"name":"echo"}}"#,
        r#"{"jsonrpc":"2.0","id":1,"result":{}}"#,
        r#"{"jsonrpc":"2.0","error":{"code":-32700,"message":"no"}}"#,
    ] {
        assert_eq!(collect_replies(line.as_bytes()), [""; 0], "{line}");
    }
}

#[test]
fn line_with_bom_and_crlf_is_accepted() {
    let line = "\u{FEFF}{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"ping\"}\r";
    assert_eq!(collect_replies(line.as_bytes()), [r#"{"jsonrpc":"2.0","id":1,"result":{}}"#]);
}

fn generate_json() -> impl Strategy<Value = Value> {
    let text = r#"[\[\]{}"\\a\n\u{e9}\u{1F600}]{0,6}"#;
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        text.prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            vec((text, inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(create_proptest_config())]

    #[test]
    fn id_is_echoed_verbatim_for_any_envelope_layout(
        id in r#"-?[1-9][0-9]{0,39}|"([a-z{\[]|\\n|\\"|\\u00e9|\\ud83d\\ude00){0,8}""#,
        extra in generate_json(),
        order in Just(vec![0, 1, 2, 3]).prop_shuffle(),
        space in "[ \t\r]{0,2}",
    ) {
        let members = [
            format!(r#""jsonrpc"{space}:"2.0""#),
            format!(r#""\u0069d":{space}{id}{space}"#),
            r#""method":"p\u0069ng""#.to_owned(),
            format!(r#""params":{{"id":0,"method":{extra}}}"#),
        ];
        let members: Vec<&str> = order.into_iter().map(|index: usize| &*members[index]).collect();
        let line = format!("{space}{{{}}}{space}", members.join(","));
        let expected = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{}}}}"#);
        prop_assert_eq!(collect_replies(line.as_bytes()), [expected]);
    }

    #[test]
    fn mutated_request_is_parse_error_only_if_invalid_json(
        extra in generate_json(),
        mutations in vec((any::<Index>(), select(&b"{}[]\",:\\u0d\xff\x00 "[..]), any::<bool>()), 1..4),
    ) {
        let mut line = build_request(1, "ping", json!({"extra": extra})).to_string().into_bytes();
        for (index, byte, replaces) in mutations {
            let index = index.index(line.len());
            line.splice(index..index + usize::from(replaces), [byte]);
        }
        let replies = collect_replies(&line);
        prop_assert!(replies.len() <= 1);
        let reply: Value = replies.first().map_or(Value::Null, |reply| reply.parse().unwrap());
        let is_json = serde_json::from_slice::<Value>(&line).is_ok();
        prop_assert_eq!(reply["error"]["code"] != -32700, is_json, "{}", reply);
    }

    #[test]
    fn long_string_is_parsed_like_serde_json(
        prefix in r#"([nrt\u{e9}]{0,40}\\[nrt"]){0,5}n{0,70}"#,
        escapes in r#"(\\|"|\t|n|\\u0041|\\x|\\/){0,3}"#,
        suffix in r#"(n{0,40}\\[n"\\]){0,3}"#,
    ) {
        let text = format!(r#"["{prefix}{escapes}{suffix}","{}"]"#, "x".repeat(40));
        let items = tercet::RawJson::parse(&*text).ok().and_then(|json| json.to_array());
        let strings = items.map(|items| items.iter().map(|item| item.as_str().unwrap().into()).collect());
        prop_assert_eq!(strings, serde_json::from_str::<Vec<String>>(&text).ok());
    }

    #[test]
    fn nesting_limit_ignores_brackets_in_strings(
        depth in 120_usize..132,
        text in r#"[\[{"\\]{0,200}"#,
    ) {
        let nested = format!("{}{}{}", "[".repeat(depth), json!(text), "]".repeat(depth));
        let line = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"ping","params":{{"x":{nested}}}}}"#);
        prop_assert_eq!(collect_replies(line.as_bytes())[0].contains("nests deeper"), depth + 2 > 128);
    }
}

/// Generates a sequence of valid and malformed JSON tokens, which is usually not valid JSON.
fn generate_token_sequence() -> impl Strategy<Value = String> {
    const TOKENS: &[&str] = &[
        "{",
        "}",
        "[",
        "]",
        "[",
        "]",
        ",",
        ",",
        ":",
        " ",
        "\n",
        "\"a\"",
        "\"a\":",
        "{\"a\":",
        "\"",
        "\\",
        "\"\\n\\u00e9\"",
        "\"\\u00g9\"",
        "\"\\x\"",
        "\"\t\"",
        "\"a string that is longer than one block of é bytes\"",
        "0",
        "1",
        "-",
        ".",
        "e",
        "+",
        "1.5e-3",
        "true",
        "tru",
        "null",
        "\u{c}",
    ];
    vec(select(TOKENS), 0..7).prop_map(|tokens| tokens.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20_000, ..create_proptest_config() })]

    #[test]
    fn scanner_accepts_same_input_as_serde_json(text in generate_token_sequence()) {
        let expected = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
        let parsed = tercet::RawJson::parse(text.clone());
        prop_assert_eq!(parsed.is_ok(), expected);
        if let Ok(json) = parsed {
            prop_assert!(!json.text().contains('\n'));
            prop_assert_eq!(json.decode::<Value>().ok(), serde_json::from_str(&text).ok());
        }
    }
}

#[test]
fn long_string_is_serialized_with_escapes_at_any_offset() {
    for offset in 0..8 {
        let string = "x".repeat(offset) + &"é\"😀\\\n\u{1}".repeat(3000);
        let serialized = tercet::RawJson::from(&*string).to_string();
        assert_eq!(serialized, serde_json::to_string(&string).unwrap());
    }
}

#[test]
fn message_with_too_many_elements_is_rejected() {
    let batch = format!("[{}1]", "1,".repeat(250_000));
    assert!(collect_replies(batch.as_bytes())[0].contains("250000 parts or more"));
}
