//! Reads the values under `[http]`, and records the errors in them.

use std::fmt::Display;
use std::path::PathBuf;

use tercet::http_client::is_loopback;
use tercet::oauth::Url;
use tercet_config::format::HttpConfig;
use tercet_config::text_file::{FileSnapshot, MAX_CONFIG_BYTES};
use tercet_config::{Diagnostics, Section};

/// The key path of a value, relative to `[http]`.
pub(super) type Keys<'a> = &'a [&'a str];

pub(super) struct ValueReader<'a> {
    section: &'a Section<HttpConfig>,
    pub(super) http: &'a HttpConfig,
    pub(super) errors: Diagnostics,
    pub(super) warnings: Diagnostics,
    /// The files that were read.
    pub(super) files: Vec<FileSnapshot>,
}

impl<'a> ValueReader<'a> {
    pub(super) fn new(section: &'a Section<HttpConfig>) -> Self {
        let (errors, warnings, files) = Default::default();
        Self { section, http: &section.settings, errors, warnings, files }
    }

    pub(super) fn add_error(&mut self, keys: Keys, message: impl Display) {
        self.errors.0.push(self.section.build_diagnostic(keys, message));
    }

    pub(super) fn add_warning(&mut self, keys: Keys, message: impl Display) {
        self.warnings.0.push(self.section.build_diagnostic(keys, message));
    }

    /// Records an error, and returns `None`.
    pub(super) fn reject_value<T>(&mut self, keys: Keys, message: impl Display) -> Option<T> {
        self.add_error(keys, message);
        None
    }

    /// Returns the value of `result`, or records its error.
    pub(super) fn check_result<T>(
        &mut self,
        keys: Keys,
        result: Result<T, impl Display>,
    ) -> Option<T> {
        result.map_or_else(|error| self.reject_value(keys, error), Some)
    }

    pub(super) fn read_text(&mut self, keys: Keys, raw: &str) -> Option<String> {
        match self.errors.record(self.section.expand_text(keys, raw))? {
            text if text.trim().is_empty() => self.reject_value(keys, "The value is empty."),
            text => Some(text),
        }
    }

    fn read_path(&mut self, keys: Keys, raw: &str) -> Option<PathBuf> {
        self.errors.record(self.section.resolve_path(keys, raw))
    }

    pub(super) fn read_file(&mut self, keys: Keys, raw: &str) -> Option<String> {
        let snapshot = FileSnapshot::read(&self.read_path(keys, raw)?, MAX_CONFIG_BYTES);
        let text = snapshot.to_text();
        self.files.push(snapshot);
        self.check_result(keys, text)
    }

    /// Reads a URL to which tokens or keys are sent, and returns it with its text.
    pub(super) fn read_url(&mut self, keys: Keys, raw: &str) -> Option<(Url, String)> {
        let text = self.read_text(keys, raw)?;
        let message = match Url::parse(&text) {
            Ok(url) if !url.username().is_empty() || url.password().is_some() => {
                "This URL cannot contain a user name or password."
            }
            Ok(url) if url.fragment().is_some() => "This URL cannot have a fragment.",
            Ok(url) if url.scheme() == "https" || url.scheme() == "http" && is_loopback(&url) => {
                return Some((url, text));
            }
            _ => "This must be a URL that starts with `https://`, or `http://` on loopback.",
        };
        self.reject_value(keys, message)
    }
}
