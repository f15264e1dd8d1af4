//! Conversations through the public API, against the scripted endpoint.

mod calls;
mod content;
mod history;
mod manual;
mod requests;
mod responses;
mod streams;
mod support;
mod tools;
