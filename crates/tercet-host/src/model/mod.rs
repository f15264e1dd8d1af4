//! A model's configuration: its API, its URL, its key and the fields of each request.

mod headers;
mod request;

use std::time::Duration;
use std::{env, fmt};

use reqwest::Url;
use tercet::{RawJson, RawObject, http_client};

use self::headers::{KEY_HEADERS, build_default_headers, list_secrets, parse_headers};
use crate::Error;
use crate::api::{self, Api};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A local model can be silent for minutes while it reads a long prompt.
const READ_TIMEOUT: Duration = Duration::from_mins(10);
/// The request fields that the conversation sets.
const RESERVED_FIELDS: [&str; 5] = ["model", "messages", "system", "tools", "stream"];

/// A model behind an API. It is cheap to clone, and clones share their connections.
#[derive(Clone)]
pub struct Model {
    pub(crate) api: &'static dyn Api,
    /// Its `name` lacks the API's prefix, and its `key` can come from the environment.
    settings: ModelBuilder,
    url: Url,
    client: reqwest::Client,
    /// The key and the headers' values, longest first, each with its replacement in a message.
    secrets: Vec<(String, &'static str)>,
}

/// The settings of a [`Model`].
#[derive(Clone, Default)]
#[must_use]
pub struct ModelBuilder {
    name: String,
    base_url: Option<String>,
    key: Option<String>,
    reads_environment: bool,
    allows_http_key: bool,
    max_tokens: Option<u64>,
    fields: RawObject,
    /// Each has the form `NAME: VALUE`.
    headers: Vec<String>,
    retries: u32,
}

impl Model {
    /// Whether `text` contains the key or the value of an extra header.
    pub fn has_secret_in(&self, text: &str) -> bool {
        self.secrets.iter().any(|(secret, _)| text.contains(secret))
    }

    /// The model `anthropic:NAME` or `openai:NAME`.
    ///
    /// The second uses the Responses API on OpenAI's own host, and for a base URL that ends in
    /// `/responses`. On any other server, such as llama.cpp or Ollama, it uses chat completions.
    pub fn named(name: impl Into<String>) -> ModelBuilder {
        ModelBuilder { name: name.into(), retries: 2, ..ModelBuilder::default() }
    }

    pub(crate) fn build_body(
        &self,
        system: &str,
        tools: &[RawJson],
        messages: &[RawJson],
    ) -> String {
        let ModelBuilder { name: ref model, max_tokens, ref fields, .. } = self.settings;
        let request = api::Request { model, system, tools, messages, max_tokens };
        let mut body = self.api.build_request(&request);
        for (key, value) in fields.iter() {
            match value.is_null() {
                true => drop(body.remove(key)),
                false => body.insert(key.to_owned(), value.clone()),
            }
        }
        self.api.adapt_fields(&mut body);
        RawJson::from(body).text().into_owned()
    }
}

impl ModelBuilder {
    /// Sets the API's URL, instead of the hosted one. With another origin, the key is optional.
    pub fn base_url(self, url: impl Into<String>) -> Self {
        Self { base_url: Some(url.into()), ..self }
    }

    /// Sets the API key, which is sent as a bearer token.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Reads the key, the base URL and extra headers from the variables of the API's official SDK.
    /// Explicit settings take precedence.
    pub fn environment(self) -> Self {
        Self { reads_environment: true, ..self }
    }

    /// Sets whether the key and extra headers may be sent to another machine without TLS.
    pub fn key_over_http(self, allowed: bool) -> Self {
        Self { allows_http_key: allowed, ..self }
    }

    /// Sets the maximum number of tokens in one reply.
    pub fn max_tokens(self, tokens: u64) -> Self {
        Self { max_tokens: Some(tokens), ..self }
    }

    /// Sets the field `key` of every request. A `value` of `null` removes the field.
    pub fn field(mut self, key: impl Into<String>, value: impl Into<RawJson>) -> Self {
        self.fields.insert(key.into(), value);
        self
    }

    /// Adds a header, written as `NAME: VALUE`, to every request. It replaces a default header of
    /// that name. Its value is treated like the key, and appears in no error.
    pub fn header(mut self, line: impl Into<String>) -> Self {
        self.headers.push(line.into());
        self
    }

    /// Sets the maximum number of retries of a failed request. The default is 2.
    pub fn retries(self, retries: u32) -> Self {
        Self { retries, ..self }
    }

    /// Validates the settings. No request is sent.
    ///
    /// # Errors
    /// [`Error::Settings`] if the model's name, the base URL, the key, a header or a field is
    /// invalid.
    pub fn build(self) -> Result<Model, Error> {
        let (prefix, name) = self.name.trim().split_once(':').unwrap_or_default();
        let api = api::APIS.into_iter().find(|api| api.info().name.eq_ignore_ascii_case(prefix));
        let Some(api) = api.filter(|_| !name.is_empty()) else {
            return Err(Error::Settings(format!(
                "the model `{}` is not anthropic:NAME or openai:NAME. \
                 For llama.cpp, Ollama and the like, use openai:NAME with a base URL.",
                self.name
            )));
        };
        let info = api.info();
        let resolve = |explicit: &Option<String>, variables: &[&str]| {
            let variables = variables.iter().filter(|_| self.reads_environment);
            let values = explicit.iter().cloned().chain(variables.flat_map(env::var));
            values.map(|value| value.trim().to_owned()).find(|value| !value.is_empty())
        };
        // An empty URL, as from an unset variable, is an error and must not select the hosted API.
        let base_url = self.base_url.clone().or_else(|| resolve(&None, &[info.url_variable]));
        let mut url = parse_url(base_url.as_deref().unwrap_or(info.hosted_url))?;
        let api = api.find_variant(&url).unwrap_or(api);
        url.set_path(&api.build_path(url.path().trim_end_matches('/')));

        let mut reserved_fields = RESERVED_FIELDS.iter().chain(api.info().reserved_fields);
        if let Some(field) = reserved_fields.find(|field| self.fields.get(field).is_some()) {
            let message = format!("the field `{field}` is reserved, and cannot be set.");
            return Err(Error::Settings(message));
        }
        let (key, variable) = (resolve(&self.key, info.key_variables), info.key_variables[0]);
        let inherited = resolve(&None, &[info.headers_variable]).unwrap_or_default();
        let inherited = inherited.lines().filter(|line| !line.trim().is_empty());
        let source = format!("each line of {}", info.headers_variable);
        let mut extra_headers = parse_headers(inherited, &source)?;
        extra_headers.extend(parse_headers(self.headers.iter().map(String::as_str), "a header")?);

        let has_key =
            key.is_some() || KEY_HEADERS.iter().any(|name| extra_headers.contains_key(*name));
        if !has_key && url.origin() == parse_url(info.hosted_url)?.origin() {
            return Err(Error::Settings(format!(
                "there is no key. Set {variable}, or give the base URL of a server that needs none."
            )));
        }
        if url.scheme() == "http" && !http_client::is_loopback(&url) && !self.allows_http_key {
            let origin = url.origin().ascii_serialization();
            if key.is_some() {
                return Err(Error::Settings(format!(
                    "the key would be sent to {origin} unencrypted. Use https, unset {variable}, \
                     or allow it with --key-over-http."
                )));
            } else if let Some(name) = extra_headers.keys().next() {
                return Err(Error::Settings(format!(
                    "the header `{name}` would be sent to {origin} unencrypted. Use https, \
                     or allow it with --key-over-http."
                )));
            }
        }

        let secrets = list_secrets(key.as_deref(), &extra_headers);
        let mut headers = build_default_headers(info, key.as_deref())?;
        headers.extend(extra_headers);
        let client = http_client::client_builder(&url).default_headers(headers);
        let client = client.connect_timeout(CONNECT_TIMEOUT).read_timeout(READ_TIMEOUT);
        let client = client
            .build()
            .map_err(|error| Error::Settings(http_client::format_root_cause(error)))?;
        let settings = Self { name: name.trim().into(), key, ..self };
        Ok(Model { api, settings, url, client, secrets })
    }
}

fn parse_url(base: &str) -> Result<Url, Error> {
    // The error omits `base`, which can contain a password.
    let url = Url::parse(base).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let message = "the base URL must be a URL such as http://127.0.0.1:8080.";
    url.ok_or_else(|| Error::Settings(message.into()))
}

/// Formats the model as in `anthropic:NAME`.
impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.api.info().name, self.settings.name)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
