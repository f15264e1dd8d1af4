//! An entry's HTTP request: loading it, and converting its response.

use indexmap::IndexMap;
use tercet::RawObject;

use super::RunOptions;
use crate::declared::error::{Result, RunError, RunErrorKind};
use crate::declared::format::{self, Scalar};
use crate::declared::loader::Loader;
use crate::declared::output::Data;
use crate::declared::request::{BodyTemplate, Fields, JsonTemplate, RequestTemplate};
use crate::declared::template::Template;
use crate::http::header::{self, HeaderName, HeaderValue};
use crate::http::{Client, Method, SendOptions, StatusCode, Url};

const METHODS: [&str; 8] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY"];

pub(in crate::declared) struct Http {
    pub request: RequestTemplate,
    client: Client,
}

impl Http {
    pub(super) fn load(loader: &mut Loader, config: &format::Request) -> Option<Self> {
        let name = config.method.as_deref().unwrap_or("GET").to_uppercase();
        let method = name.parse::<Method>().ok().filter(|_| METHODS.contains(&&*name));
        if method.is_none() {
            let message = format!("The method is one of: {}.", METHODS.join(", "));
            loader.add_error(&["http", "method"], message);
        }
        let url = load_url(loader, &config.url);
        let query = load_fields(loader, "query", &config.query);
        let headers = (config.headers.iter())
            .filter_map(|(name, value)| load_header(loader, name, &value.to_text()))
            .collect();
        let body = load_body(loader, config, matches!(method, Some(Method::GET | Method::HEAD)));
        let request = RequestTemplate { method: method?, url: url?, query, headers, body };
        Some(Self { request, client: Client::default() })
    }

    /// Sends the request once. An error states whether the server may have made the write.
    pub(super) async fn run(&self, values: &RawObject, options: RunOptions) -> Result<Data> {
        let RunOptions { timeout, max_bytes, writes, .. } = options;
        let limits = SendOptions {
            timeout,
            max_bytes,
            max_binary_bytes: options.get_max_binary_bytes(),
            max_error_bytes: options.get_max_error_bytes(),
        };
        let response = self.client.send_request(self.request.build_request(values)?, limits).await;
        let response = response.map_err(|error| {
            RunError::other(&error).with_unknown_outcome(writes && error.may_have_run)
        })?;
        let kind = match response.status {
            status if status.is_success() => return Ok(response.data),
            StatusCode::NOT_FOUND | StatusCode::GONE => RunErrorKind::NotFound,
            StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY => RunErrorKind::Arguments,
            _ => RunErrorKind::Other,
        };
        let error = RunError::new(kind, response.describe_failure());
        // The body of a redirect can quote its target, which can contain a signature.
        let detail = if response.status.is_redirection() { &[] } else { response.error_detail() };
        Err(error.with_detail(detail).with_unknown_outcome(writes && response.may_have_run()))
    }
}

/// Loads the table `fields`, which is at `key` in `http`.
fn load_fields(loader: &mut Loader, key: &str, fields: &IndexMap<String, Scalar>) -> Fields {
    let load_field = |(name, value): (&String, &Scalar)| {
        let path = &["http", key, name];
        let value = loader.expand_text(path, &value.to_text()).unwrap_or_default();
        loader.require_one_list(path, std::slice::from_ref(&value));
        (name.clone(), value)
    };
    fields.iter().map(load_field).collect()
}

fn load_body(loader: &mut Loader, config: &format::Request, is_read: bool) -> Option<BodyTemplate> {
    let mut bodies = Vec::new();
    if let Some(json) = &config.json {
        let mut parse =
            |text: &str| loader.expand_text(&["http", "json"], text).unwrap_or_default();
        bodies.push(("json", BodyTemplate::Json(JsonTemplate::from_value(json, &mut parse))));
    }
    if let Some(fields) = &config.form {
        bodies.push(("form", BodyTemplate::Form(load_fields(loader, "form", fields))));
    }
    if let Some(fields) = &config.multipart {
        let fields = load_fields(loader, "multipart", fields);
        let is_file = |param: &str| {
            let schema = loader.params.get_property(param);
            [schema, &schema["items"]]
                .iter()
                .any(|schema| schema["format"] == "binary" || schema["contentEncoding"] == "base64")
        };
        let files = fields.iter().filter(|(_, value)| value.as_param().is_some_and(is_file));
        let file_names = files.map(|(name, _)| name.clone()).collect();
        bodies.push(("multipart", BodyTemplate::Multipart(fields, file_names)));
        let mut names = config.headers.keys();
        if let Some(name) = names.find(|name| name.eq_ignore_ascii_case("content-type")) {
            let message = "`multipart` sets this header, since it contains the boundary.";
            loader.add_error(&["http", "headers", name], message);
        }
    }
    let (key, body) = bodies.pop()?;
    if let Some((other, _)) = bodies.first() {
        let message = format!("A request has one body, and this one also has `{other}`.");
        loader.add_error(&["http", key], message);
    } else if is_read {
        loader
            .add_error(&["http", key], "GET and HEAD take no body. Set `method`, as to \"POST\".");
    }
    Some(body)
}

/// Loads a URL whose scheme, host and port are fixed.
fn load_url(loader: &mut Loader, text: &str) -> Option<Template> {
    let path = &["http", "url"];
    let url = loader.expand_text(path, text)?;
    let after_scheme = url.prefix().split_once("://").map(|(_, tail)| tail);
    if !url.is_literal()
        && !after_scheme.is_some_and(|tail| tail.trim_start_matches('/').contains(['/', '?']))
    {
        let message = "A parameter cannot choose the host. Start with one, and a `/` after it.";
        loader.add_error(path, message);
    } else if !Url::parse(url.prefix()).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
        loader.add_error(path, "This is not a URL that starts with `http://` or `https://`.");
    }
    let params = loader.params.clone();
    for name in url.params().filter(|name| params.may_be_absent(name)) {
        let message =
            format!("`{name}` may be omitted. Give it a `default`, or move it to `query`.");
        loader.add_error(path, message);
    }
    Some(url)
}

fn load_header(loader: &mut Loader, name: &str, value: &str) -> Option<(HeaderName, Template)> {
    let path = &["http", "headers", name];
    let value = loader.expand_text(path, value)?;
    let name =
        loader.ok_or_report(path, name.parse::<HeaderName>().or(Err("Invalid header name.")))?;
    if name == header::HOST && !value.is_literal() {
        loader.add_error(path, "A parameter cannot choose the host.");
    }
    if HeaderValue::from_bytes(value.render_text(&RawObject::new()).as_bytes()).is_err() {
        loader
            .add_error(path, "A header cannot contain a line break or another control character.");
    }
    Some((name, value))
}
