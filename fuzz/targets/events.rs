//! An event stream parses as the HTML standard specifies, for any chunk boundaries.

#![no_main]

// Included by path, since the feature that exports the module also builds an HTTP client.
#[path = "../../crates/tercet/src/jsonrpc/sse.rs"]
#[allow(dead_code)]
mod events;

type Event = (Vec<u8>, Vec<u8>);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [size, limit, stream @ ..] = input else { return };
    let (size, limit) = (usize::from(*size) + 1, usize::from(*limit));
    let unchunked = parse_events(stream, usize::MAX, usize::MAX);
    assert_eq!(unchunked, (parse_reference(stream), false));
    assert_eq!(parse_events(stream, size, usize::MAX), unchunked);

    let (events, was_rejected) = parse_events(stream, size, limit);
    assert!(unchunked.0.starts_with(&events) && events.iter().all(|(_, data)| data.len() <= limit));
    assert!(if was_rejected { stream.len() > limit } else { events == unchunked.0 });
});

/// Returns the events of `stream`, and whether one exceeded `limit`.
fn parse_events(stream: &[u8], chunk_bytes: usize, limit: usize) -> (Vec<Event>, bool) {
    let (mut parser, mut parsed) = (events::EventParser::default(), Vec::new());
    for chunk in stream.chunks(chunk_bytes) {
        parser.push_chunk(chunk);
        while let Some(event) = parser.next_event(limit).transpose() {
            let Ok(event) = event else { return (parsed, true) };
            parsed.push((event.kind.into(), event.data.into()));
        }
    }
    (parsed, false)
}

/// A reference parser that follows the HTML standard, except that it drops events with blank data.
fn parse_reference(stream: &[u8]) -> Vec<Event> {
    let stream = stream.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(stream);
    let text: String = stream.iter().map(|&byte| char::from(byte)).collect();
    let to_bytes = |text: &str| text.chars().map(|c| c as u8).collect::<Vec<_>>();
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (mut events, mut kind, mut data) = (Vec::new(), "", Vec::new());
    for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        let (name, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.trim_prefix(' ');
        match name {
            "data" => data.push(value),
            "event" => kind = if value == "message" { "" } else { value },
            _ if line.is_empty() => {
                events.push((to_bytes(kind), to_bytes(&data.join("\n"))));
                (kind, data) = ("", Vec::new());
            }
            _ => {}
        }
    }
    events.retain(|(_, data)| !data.trim_ascii().is_empty());
    events
}
