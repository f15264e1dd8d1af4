//! The source of an entry's content. Each kind inserts values so that they cannot become syntax.

mod command;
mod http;
mod sql;

use std::time::Duration;

use mime::Mime;
use tercet::RawObject;
use tercet::prelude::Context;

use self::command::Command;
use self::http::Http;
pub(super) use self::sql::Sql;
use super::error::{Result, RunError};
use super::loader::Loader;
use super::output::{Data, Output, PLAIN};
use super::template::Template;
use crate::http::SendErrorKind;

/// Maximum size of a program's error output or an error's body, unless the result is stored.
const MAX_ERROR_BYTES: usize = 64 << 10;
/// Default maximum size of content that is not text. Its Base64 encoding still fits in a message.
const DEFAULT_BINARY_BYTES: usize = 16 << 20;

pub(super) enum Body {
    Sql(Sql),
    Http(Box<Http>),
    Command(Command),
    Text(Template),
}

/// The settings of a run that every kind of body has.
#[derive(Clone, Copy)]
pub(super) struct RunOptions {
    pub timeout: Duration,
    pub max_bytes: usize,
    /// Whether neither the entry nor the command line sets `max_bytes`.
    has_default_size: bool,
    /// Whether a result budget stores the whole result, so that an error need not be truncated.
    pub is_stored: bool,
    /// Whether a run has a side effect.
    pub writes: bool,
}

impl RunOptions {
    pub(super) fn new(Loader { entry, context, .. }: &Loader, body: &Body) -> Self {
        let timeout = entry.timeout.map_or(context.limits.timeout, |seconds| {
            Duration::try_from_secs_f64(seconds).unwrap_or_default()
        });
        let (timeout, writes) = match body {
            Body::Sql(sql) => (sql.database.limits().timeout, sql.statement.is_write()),
            Body::Http(http) => {
                let is_read = matches!(http.request.method.as_str(), "GET" | "HEAD");
                (timeout, entry.writes.unwrap_or(!is_read))
            }
            Body::Command(_) => (timeout, entry.writes.unwrap_or(true)),
            Body::Text(_) => (timeout, false),
        };
        let max_bytes = entry.max_bytes.unwrap_or(context.limits.max_bytes);
        let has_default_size =
            entry.max_bytes.or(context.limits.get_configured().max_bytes).is_none();
        Self { timeout, max_bytes, has_default_size, is_stored: false, writes }
    }

    /// Raises a default `max_bytes` to the `capacity` of the result budget, if there is one.
    pub(super) fn with_capacity(self, capacity: Option<usize>) -> Self {
        let Some(max_bytes) = capacity.filter(|_| self.has_default_size) else { return self };
        Self { max_bytes, is_stored: true, ..self }
    }

    /// Returns the maximum size of content that is not text. The default `max_bytes` limits tokens
    /// of text, and so does not apply.
    fn get_max_binary_bytes(self) -> usize {
        self.max_bytes.max(if self.has_default_size { DEFAULT_BINARY_BYTES } else { 0 })
    }

    /// Returns the maximum size of a program's error output, or of an error's body.
    fn get_max_error_bytes(self) -> usize {
        if self.is_stored { self.max_bytes } else { MAX_ERROR_BYTES }
    }

    /// Awaits `run`, and drops it at the timeout, which stops the request or the program.
    async fn apply_timeout(self, run: impl Future<Output = Result<Data>>) -> Result<Data> {
        tokio::time::timeout(self.timeout, run).await.map_err(|_| {
            let message = SendErrorKind::TimedOut(self.timeout);
            RunError::other(message).with_unknown_outcome(self.writes)
        })?
    }
}

impl Body {
    /// Loads the entry's body. A SQL statement is also added to `unchecked`.
    pub(super) fn load(loader: &mut Loader, unchecked: &mut Vec<Sql>) -> Option<Self> {
        let entry = loader.entry;
        check_keys(loader)?;
        Some(if let Some(sql) = &entry.sql {
            Self::Sql(Sql::load(loader, &["sql"], sql, unchecked)?)
        } else if let Some(request) = &entry.http {
            Self::Http(Http::load(loader, request)?.into())
        } else if let Some(arguments) = &entry.command {
            Self::Command(Command::load(loader, arguments)?)
        } else {
            Self::Text(loader.parse_text(&["text"], entry.text.as_ref()?))
        })
    }

    pub(super) async fn run(
        &self,
        values: &RawObject,
        options: RunOptions,
        context: Context,
    ) -> Result<Output> {
        Ok(Output::Data(match self {
            Self::Sql(sql) => return sql.run(values, context).await,
            Self::Http(http) => http.run(values, options).await?,
            Self::Command(command) => command.run(values, options).await?,
            Self::Text(text) => {
                Data::from_bytes(text.render_text(values).into_bytes(), options.max_bytes)
            }
        }))
    }

    /// Lists the literal text that is passed to a program or an API, which may contain a secret.
    pub(super) fn list_literals(&self) -> Vec<String> {
        match self {
            Self::Http(http) => http.request.list_literals(),
            Self::Command(command) => command.list_literals(),
            Self::Sql(_) | Self::Text(_) => Vec::new(),
        }
    }

    /// Describes the effect of an omitted parameter.
    pub(super) fn describe_absence(&self) -> &'static str {
        match self {
            Self::Sql(_) => "NULL in the statement",
            Self::Http(_) => "omitted from the request",
            Self::Command(_) => "omitted from the command",
            Self::Text(_) => "empty in the text",
        }
    }
}

/// Requires one body, and reports the keys that belong to another.
fn check_keys(loader: &mut Loader) -> Option<()> {
    let entry = loader.entry;
    let body_keys = [
        ("sql", entry.sql.is_some()),
        ("http", entry.http.is_some()),
        ("command", entry.command.is_some()),
        ("text", entry.text.is_some()),
    ];
    let mut present = body_keys.into_iter().filter(|(_, is_set)| *is_set).map(|(key, _)| key);
    let Some(body) = present.next() else {
        loader.add_error(&[], "This entry needs a body: `sql`, `http`, `command` or `text`.");
        return None;
    };
    if let Some(second) = present.next() {
        let message = format!("An entry has one body, and this one also has `{body}`.");
        loader.add_error(&[second], message);
        return None;
    }

    let keys: [(_, _, &[_]); 6] = [
        ("env", entry.env.is_some(), &["command"]),
        ("cwd", entry.cwd.is_some(), &["command"]),
        ("stdin", entry.stdin.is_some(), &["command"]),
        ("writes", entry.writes == Some(true), &["sql", "http", "command"]),
        ("timeout", entry.timeout.is_some(), &["sql", "http", "command"]),
        ("max_rows", entry.max_rows.is_some(), &["sql"]),
    ];
    for (key, ..) in keys.iter().filter(|(_, is_set, bodies)| *is_set && !bodies.contains(&body)) {
        loader.add_error(&[key], format!("`{key}` has no effect on `{body}`."));
    }
    let is_json = |mime: &Mime| mime.essence_str().ends_with("json");
    let message = match entry.mime_type.as_deref().map(str::parse::<Mime>) {
        Some(Err(_)) => "A MIME type is written like `text/markdown`.",
        Some(Ok(mime)) if body == "sql" && !is_json(&mime) && mime != PLAIN => {
            "The result of SQL is JSON, which this MIME type does not match."
        }
        _ => return Some(()),
    };
    loader.add_error(&["mime_type"], message);
    Some(())
}
