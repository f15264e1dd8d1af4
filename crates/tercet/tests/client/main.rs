//! Tests of the client, against Tercet's server and against nonconforming servers.

#[cfg(unix)]
mod child_process;
mod event_streams;
mod extensions;
mod http;
mod input_requests;
mod lists;
mod malformed_streams;
mod negotiation;
mod nonconforming_servers;
mod proxy;
mod raw_lists;
mod recovery;
mod requests;
mod roots;
mod round_trip;
mod sessions;
mod subscriptions;
mod support;
mod tasks;
