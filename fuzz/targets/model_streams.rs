//! Any events of a model's API give an error, or a reply whose calls can be answered and resent.

#![no_main]

// These modules are private, and their public interface needs a server, so they are included by path.
#[path = "../../crates/tercet-host/src"]
#[allow(dead_code, unused_imports)]
mod host {
    pub mod api;
    pub mod content;
    pub mod cost;
    pub mod json;
}

use std::collections::HashSet;

use host::api::{APIS, Api, StreamState};
use host::{content, cost, json};
use tercet::RawJson;
use tercet::http_client::EventParser;

// Each line is the data of one event.
libfuzzer_sys::fuzz_target!(|input: &str| {
    let responses = APIS[1].find_variant(&"http://localhost/responses".parse().unwrap());
    for api in APIS.into_iter().chain([responses.unwrap()]) {
        check_stream(api, input);
    }
});

fn check_stream(api: &dyn Api, input: &str) {
    let (mut parser, mut state) = (api.create_parser(), StreamState::default());
    let mut events = EventParser::default();
    let stream = String::from_iter(input.lines().map(|line| format!("data: {line}\n\n")));
    events.push_chunk(stream.as_bytes());
    while !state.has_ended
        && let Some(event) = events.next_event(usize::MAX).unwrap()
    {
        if parser.parse_event(&event, &mut state).is_err() {
            return;
        }
    }
    let Some(reply) = parser.finish(true) else { return };
    let history = RawJson::from_iter(reply.messages).to_string();
    RawJson::parse(&history).unwrap();
    let mut ids = HashSet::new();
    for call in reply.calls {
        assert!(!call.id.is_empty() && ids.insert(call.id.clone()));
        assert!(history.contains(&*RawJson::from(call.id).text()), "{history}");
        assert!(call.arguments.iter().all(RawJson::is_object));
    }
}
