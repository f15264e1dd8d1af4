//! The fixtures that the tests of the binary share.

mod database;
mod http;
mod project;
mod stdio;

use serde_json::Value;

pub(crate) use self::database::{ENDLESS_QUERY, WatchedDatabase, create_database};
pub(crate) use self::http::{HttpResponse, HttpServer};
pub(crate) use self::project::{CommandOutput, TERCET, TestProject, build_tercet_command};
#[cfg(unix)]
pub(crate) use self::project::{SECRET, spawn_with_input};
pub(crate) use self::stdio::{Host, Process, REVISION, build_query_request, build_request};

#[track_caller]
pub(crate) fn parse_json(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {text}"))
}

/// Returns the names in the tool list `tools`, without the result budget's `read_result`.
pub(crate) fn collect_source_tools(tools: &Value) -> Vec<&str> {
    collect_field(tools, "name").into_iter().filter(|name| *name != "read_result").collect()
}

/// Returns the string member `key` of each object in `list`.
pub(crate) fn collect_field<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|entry| entry[key].as_str().unwrap()).collect()
}
