//! Tests of the server through its clients: on a stream and on HTTP, with and without a handshake.

mod backpressure;
mod cancellation;
mod envelope;
mod extensions;
mod handlers;
mod http;
mod http_limits;
mod input;
mod invisible_chars;
mod large_values;
mod listener;
mod lists;
mod middleware;
mod patterns;
mod progress_and_logging;
mod prompts;
mod registration;
mod request_state;
mod resources;
mod revisions;
mod sessions;
mod subscriptions;
mod support;
mod templates;
mod tools;
mod transcripts;
