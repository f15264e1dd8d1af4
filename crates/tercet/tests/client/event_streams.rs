//! SSE parsing is independent of line endings, optional fields and chunk boundaries.

use std::sync::{Arc, Mutex};

use axum::body::Body;
use futures_util::{StreamExt, stream};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};
use tercet::prelude::*;

use crate::support::mock_server::{MockServer, build_sse_response};
use crate::support::{build_text_result, call_tool, get_text};

/// An event's message text, line ending, `data` prefix and extra line.
type EventSpec = (String, &'static str, &'static str, &'static str);

fn generate_event_spec() -> impl Strategy<Value = EventSpec> {
    let line_ending = prop::sample::select(&["\n", "\r\n", "\r"]);
    let field = prop::sample::select(&["data:", "data: "]);
    let extra_line =
        prop::sample::select(&[": note", "event: message", "id: 7", "retry: x", "odd"]);
    ("[a-z é😀:\r\n]{0,12}", line_ending, field, extra_line)
}

/// Formats `message` as a multi-line event, followed by an event of the type `other`.
fn format_event(message: &Value, (_, line_ending, field, extra_line): &EventSpec) -> String {
    let data =
        format!("{message:#}").lines().map(|line| format!("{field}{line}\n")).collect::<String>();
    format!("{data}{extra_line}\n\nevent: other\ndata: {message}\n\n").replace('\n', line_ending)
}

#[test]
fn each_message_arrives_once_and_complete() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let case = Arc::new(Mutex::new((Vec::<EventSpec>::new(), Vec::<usize>::new(), false)));
    let shared_case = case.clone();
    let server = runtime.block_on(MockServer::start(move |request| {
        if request.method() != "tools/call" {
            return request.respond_default();
        }
        let (specs, chunk_sizes, has_bom) = shared_case.lock().unwrap().clone();
        let mut body = String::from(if has_bom { "\u{FEFF}" } else { "" });
        for spec in &specs {
            let params = json!({"progressToken": request.body["id"], "message": spec.0});
            let method = "notifications/progress";
            body +=
                &format_event(&json!({"jsonrpc": "2.0", "method": method, "params": params}), spec);
        }
        body += &format!("data: {}\n\n", request.format_result(build_text_result("done")));

        // Chunks may end inside a character, or between `\r` and `\n`.
        let mut bytes = body.bytes();
        let chunks =
            chunk_sizes.iter().cycle().map(|size| bytes.by_ref().take(*size).collect::<Vec<_>>());
        let chunks: Vec<_> = chunks.take_while(|chunk| !chunk.is_empty()).collect();
        let body = Body::from_stream(stream::iter(chunks).map(Ok::<_, std::io::Error>));
        build_sse_response(stream::empty()).map(|_| body)
    }));
    let client = runtime.block_on(server.connect_client()).unwrap();

    let config = Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let cases = (vec(generate_event_spec(), 0..5), vec(1..24_usize, 1..6), any::<bool>());
    let result = TestRunner::new(config).run(&cases, |generated_case| {
        let expected: Vec<_> = generated_case.0.iter().map(|spec| spec.0.clone()).collect();
        *case.lock().unwrap() = generated_case;
        let messages = Arc::new(Mutex::new(Vec::new()));
        let recorded_messages = messages.clone();
        let cx = Context::default().on_progress(move |update| {
            recorded_messages.lock().unwrap().push(update.message().unwrap().into_owned());
            async {}
        });
        prop_assert_eq!(get_text(runtime.block_on(call_tool(&client, "work", &cx))), "done");
        prop_assert_eq!(&*messages.lock().unwrap(), &expected);
        Ok(())
    });
    result.unwrap();
}
