//! One run of an entry. The steps are the same for a tool, a resource and a prompt.

use std::collections::BTreeMap;
use std::sync::Arc;

use tercet::prelude::Context;
use tercet::process::Secrets;
use tercet::provider::AuditEvent;
use tercet::router::Input;
use tercet::{RawJson, RawObject, UriTemplate, Variable, invisible_chars, run_by_size};
use tercet_sql::ArgumentError;

use super::body::{Body, RunOptions};
use super::error::{Result, RunError, RunErrorKind};
use super::loader::Loader;
use super::output::Output;
use super::params::{ItemCount, Params};
use super::variables::Variables;
use crate::http::list_items;

/// Bytes retained at each end of an error's detail when it is truncated.
const DETAIL_BYTES: usize = 1_000;
/// The maximum size of a value in a confirmation's list of parameters.
const MAX_INLINE_BYTES: usize = 200;
/// The maximum number of URIs that are checked against exceptions for one run.
const MAX_COMBINATIONS: usize = 100_000;
/// Maximum number of items at all depths of one argument, unless its `maxItems` is higher.
const MAX_ITEMS: usize = 100_000;
/// The maximum number of arguments in one call.
const MAX_ARGUMENTS: usize = 1_000;

pub(super) struct Runner {
    pub name: String,
    pub params: Params,
    pub body: Body,
    pub mime_type: Option<String>,
    /// The URI template, if the entry is a resource.
    pub uri: Option<Arc<UriTemplate>>,
    pub options: RunOptions,
    /// The first line of the confirmation request, if the entry has `confirm = true`.
    confirmation: Option<String>,
    not_found_if_empty: bool,
    variables: Variables,
}

impl Runner {
    pub(super) fn new(loader: &Loader, body: Body, uri: Option<Arc<UriTemplate>>) -> Self {
        let entry = loader.entry;
        let name = entry.tool.as_deref().unwrap_or(loader.name);
        let confirmation = || {
            let summary = entry.description.as_deref().unwrap_or_default();
            format!("Run {}? {summary}", entry.title.as_deref().unwrap_or(name))
                .trim_end()
                .to_owned()
        };
        Self {
            name: name.into(),
            params: loader.params.to_lazy(),
            options: RunOptions::new(loader, &body),
            body,
            uri,
            mime_type: entry.mime_type.clone(),
            confirmation: entry.confirm.then(confirmation),
            not_found_if_empty: entry.not_found_if_empty,
            variables: loader.context.variables.clone(),
        }
    }

    /// Converts a prompt's or a completion's `arguments` to their types, after checking list sizes.
    pub(super) fn coerce_arguments<'a>(
        &self,
        arguments: impl Iterator<Item = (&'a String, &'a String)> + Clone,
    ) -> Result<RawObject> {
        let count_items =
            |(name, text): (&'a String, &'a String)| (&**name, self.params.count_items(name, text));
        self.check_counts(arguments.clone().map(count_items))?;
        Ok(arguments
            .map(|(name, text)| (name.clone(), self.params.coerce_argument(name, text)))
            .collect())
    }

    /// Converts a URI's `variables` to their types, after checking list sizes.
    pub(super) fn coerce_variables(
        &self,
        variables: BTreeMap<String, Variable>,
    ) -> Result<RawObject> {
        let lists = variables.iter().filter(|(name, _)| self.params.is_list(name));
        let counts = lists.map(|(name, list)| (&**name, ItemCount::from_length(list.item_count())));
        self.check_counts(counts)?;
        Ok(self.params.coerce_variables(variables))
    }

    /// Checks list sizes, validates `arguments`, and returns them with their defaults.
    pub(super) async fn validate_arguments(
        self: &Arc<Self>,
        arguments: RawJson,
    ) -> Result<RawObject> {
        let runner = self.clone();
        let (arguments, object) =
            run_by_size(arguments.size_hint(), move || runner.check_sizes(&arguments)).await?;
        let validation = self.params.schema().validate_within(&arguments, self.options.timeout);
        validation.await.map_err(RunError::invalid_arguments)?;
        Ok(self.params.with_defaults(&object))
    }

    /// Checks the number of `arguments` and of their items. Returns those that are not `null`, as
    /// JSON and as an object.
    fn check_sizes(&self, arguments: &RawJson) -> Result<(RawJson, RawObject)> {
        let count = ItemCount::from_value(arguments).length;
        if count > MAX_ARGUMENTS {
            let reason = format!("there are {count}, and the limit is {MAX_ARGUMENTS}");
            return Err(RunError::invalid_arguments(reason));
        }
        let arguments = self.params.schema().omit_null_arguments(arguments);
        let object = arguments.to_object().unwrap_or_default();
        self.check_counts(object.iter().map(|(name, value)| (name, ItemCount::from_value(value))))?;
        Ok((arguments, object))
    }

    fn check_counts<'a>(&self, counts: impl Iterator<Item = (&'a str, ItemCount)>) -> Result<()> {
        let lists: Vec<_> = counts.filter(|(_, count)| count.length > 0).collect();
        let max_items =
            |name: &str| self.params.get_property(name)["maxItems"].as_u64()?.try_into().ok();
        for (name, count) in &lists {
            check_limit(name, count.length, max_items(name).unwrap_or(usize::MAX))?;
        }
        if let Body::Sql(sql) = &self.body {
            let find = |name: &str| lists.iter().find(|(other, _)| *other == name);
            let get_length = |name: &str| find(name).map_or(1, |list| list.1.length);
            sql.statement.check_list_lengths(get_length).map_err(RunError::invalid_arguments)?;
        }
        lists.iter().try_for_each(|(name, count)| {
            check_limit(name, count.total, MAX_ITEMS.max(max_items(name).unwrap_or(0)))
        })
    }

    /// Runs the entry with `values`, which must be validated and include their defaults.
    pub(super) async fn run(
        &self,
        values: &RawObject,
        input: &Input,
        cx: Context,
    ) -> Result<Output> {
        if let Some(uri) = &self.uri
            && is_excepted(uri, values, &cx)?
        {
            cx.record_audit_event(AuditEvent::Denied);
            return Err(RunError::not_found(RunErrorKind::Forbidden));
        }
        if let Some(confirmation) = &self.confirmation
            && !input.confirm("confirm", &self.format_confirmation(confirmation, values)).await
        {
            return Err(RunError::other("The user did not confirm, so nothing was run."));
        }
        let options = self.options.with_capacity(cx.result_capacity());
        let mut output = match self.body.run(values, options, cx).await {
            Ok(output) => output,
            Err(error) => return Err(self.redact_error(error, options.is_stored).await),
        };
        let writes = self.options.writes;
        if self.not_found_if_empty && output.is_empty() {
            // SQL counts the rows that it changed, but other writes can succeed with no output.
            let is_unknown = writes && matches!(output, Output::Data(_));
            let error = RunError::not_found(RunErrorKind::NotFound);
            return Err(error.with_unknown_outcome(is_unknown));
        }
        if let Output::Data(data) = &mut output {
            data.mime_type = self.mime_type.clone().or(data.mime_type.take());
            data.is_from_write = writes;
            if data.is_truncated && data.is_binary() {
                return Err(RunError::other(format!(
                    "It ran, but its content is not text and is larger than the entry's \
                     `max_bytes`, {} bytes.",
                    data.bytes.len()
                ))
                .with_unknown_outcome(writes));
            }
        }
        Ok(output)
    }

    /// Redacts secrets from `error`, and appends its detail to its message. The detail is truncated
    /// unless it `is_stored`, and only after redaction, which would miss half of a secret.
    pub(super) async fn redact_error(&self, error: RunError, is_stored: bool) -> RunError {
        let secrets = Secrets::from_command(&self.body.list_literals(), []);
        let variables = self.variables.clone();
        let task = tokio::task::spawn_blocking(move || {
            let redact = |text: &str| secrets.redact(variables.redact_secrets(text));
            let (message, mut detail) = (redact(&error.message), redact(error.detail.trim()));
            if !is_stored && detail.len() > 2 * DETAIL_BYTES {
                let start = detail.floor_char_boundary(DETAIL_BYTES);
                let end = detail.ceil_char_boundary(detail.len() - DETAIL_BYTES);
                detail.replace_range(start..end, "\n…\n");
            }
            let separator = if detail.is_empty() { "" } else { "\n" };
            RunError::new(error.kind, format!("{message}{separator}{detail}"))
        });
        task.await.unwrap_or_else(RunError::other)
    }

    /// Returns `confirmation` and a line for every parameter, including those not in `values`. A
    /// long value follows that list in full, so that it pushes no other parameter out of view.
    fn format_confirmation(&self, confirmation: &str, values: &RawObject) -> String {
        let (mut message, mut long_values) = (confirmation.to_owned(), Vec::new());
        for name in self.params.names() {
            let line = match values.get(name).map(|value| (value, format_value(value))) {
                None => format!("(not given: {})", self.body.describe_absence()),
                Some((value, text)) if text.len() > MAX_INLINE_BYTES => {
                    let (count, unit) = match value.as_str() {
                        None if value.is_array() => (ItemCount::from_value(value).length, "items"),
                        string => {
                            (string.as_deref().unwrap_or(&text).chars().count(), "characters")
                        }
                    };
                    long_values.push((name, text));
                    format!("({count} {unit}, in full below)")
                }
                Some((value, text)) if self.params.defaults.get(name) == Some(value) => {
                    format!("{text} (the default)")
                }
                Some((_, text)) => text,
            };
            message += &format!("\n{name}: {line}");
        }
        long_values.sort_by_key(|(_, text)| text.len());
        for (name, text) in long_values {
            message += &format!("\n\n{name}: {text}");
        }
        message
    }
}

fn check_limit(name: &str, count: usize, limit: usize) -> Result<()> {
    (count <= limit).ok_or_else(|| {
        let name = name[..name.floor_char_boundary(128)].to_owned();
        RunError::invalid_arguments(ArgumentError::TooManyItems { name, count, limit })
    })
}

/// Formats `value` as single-line JSON, with invisible characters escaped.
pub(super) fn format_value(value: &RawJson) -> String {
    let canonical = value.to_canonical();
    invisible_chars::escape_unicode(&canonical.text())
        .replace('\u{2028}', r"\u{2028}")
        .replace('\u{2029}', r"\u{2029}")
}

/// Whether an exception hides any URI that `template` gives for `values`, with a single item in
/// place of each list.
///
/// An access layer compares URIs as text. Only the entry knows that `orders://007`, `orders://1,7`
/// and a tool call with `customer = 7` all read what `orders://7` does.
fn is_excepted(template: &UriTemplate, values: &RawObject, cx: &Context) -> Result<bool> {
    let permissions = cx.permissions();
    if !permissions.has_exceptions() {
        return Ok(false);
    }
    let variables: Vec<_> = (template.variables().into_iter())
        .filter_map(|name| Some((name, list_variants(list_items(values.get_non_null(name)?)))))
        .filter(|(_, variants)| !variants.is_empty())
        .collect();
    let count =
        variables.iter().fold(1_usize, |count, (_, forms)| count.saturating_mul(forms.len()));
    if count > MAX_COMBINATIONS {
        return Err(RunError::invalid_arguments(format!(
            "the lists have {count} combinations to check against access rules, \
             and the limit is {MAX_COMBINATIONS}"
        )));
    }
    Ok((0..count).any(|mut combination| {
        let uri = template.expand(variables.iter().map(|(name, variants)| {
            let index = combination % variants.len();
            combination /= variants.len();
            (*name, variants[index].as_str())
        }));
        permissions.is_excepted(&uri)
            || uri.split_once('?').is_some_and(|(base, _)| permissions.is_excepted(base))
    }))
}

/// Returns `items` and the normalized form of each number among them, since a database treats the
/// strings `7.0` and `007` as 7.
fn list_variants(mut items: Vec<String>) -> Vec<String> {
    let normalize = |item: &String| {
        let integer = item.trim().parse::<i128>().map(|integer| integer.to_string());
        let normalized =
            integer.or_else(|_| item.trim().parse::<f64>().map(|float| float.to_string()));
        normalized.ok().filter(|normalized| normalized != item)
    };
    let numbers: Vec<_> = items.iter().filter_map(normalize).collect();
    items.extend(numbers);
    items
}
