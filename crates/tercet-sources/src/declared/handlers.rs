//! The handlers that expose one entry as a tool, a resource and a prompt, and complete its
//! parameters. They share a [`Runner`], and differ in their arguments, results and errors.

use std::collections::HashMap;
use std::sync::Arc;

use tercet::prelude::*;
use tercet::protocol::{Arguments, ShapeError};
use tercet::router::UnvalidatedArgs;
use tercet::tasks::TaskPolicy;
use tercet::{RawObject, UriTemplate};
use tokio::task::spawn_blocking;

use super::body::{Body, RunOptions, Sql};
use super::error::RunError;
use super::format::{Candidates, Entry};
use super::loader::Loader;
use super::output::{JSON, Output, PLAIN};
use super::runner::{Runner, format_value};
use super::template::Template;
use crate::http::list_items;

const NAME_RULE: &str = "A name is 1 to 128 ASCII letters, digits, `_`, `-` and `.`.";

/// Lists the names and the URI that no other entry may have, each with the key that sets it.
/// Variable names are erased, since templates that differ only in them match the same URIs.
pub(super) fn list_identifiers(entry: &Entry) -> impl Iterator<Item = (&'static str, String)> {
    let resource = entry.resource.as_ref().map(|uri| match UriTemplate::new(uri) {
        Ok(template) => template.expand(template.variables().into_iter().map(|name| (name, "\0"))),
        Err(_) => uri.clone(),
    });
    [("tool", entry.tool.clone()), ("resource", resource), ("prompt", entry.prompt.clone())]
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
}

/// Returns the routes of one entry, unless it has an error. Its SQL is added to `unchecked`.
pub(super) fn build_router(loader: &mut Loader, unchecked: &mut Vec<Sql>) -> Option<Router> {
    let entry = loader.entry;
    let body = Body::load(loader, unchecked);
    let prompt_text =
        entry.prompt_text.as_ref().map(|text| loader.parse_text(&["prompt_text"], text));
    if loader.diagnostics.errors.is_empty() {
        loader.require_all_used();
    }
    let completers = Completer::load_all(loader, unchecked);
    let uri = entry.resource.as_ref().and_then(|uri| load_uri_template(loader, uri));
    check_primitives(
        loader,
        body.as_ref().is_some_and(|body| RunOptions::new(loader, body).writes),
    );
    let body = body.filter(|_| loader.diagnostics.errors.is_empty())?;
    let runner = Arc::new(Runner::new(loader, body, uri.clone()));

    let routers = [
        build_tool(entry, runner.clone()),
        build_resource(loader, runner.clone()),
        build_prompt(loader, runner.clone(), prompt_text),
    ];
    let mut router = routers.into_iter().flatten().fold(Router::new(), Router::merge);
    let template = uri.as_ref().map(|uri| (Reference::template(uri.as_str()), uri.variables()));
    let params = Vec::from_iter(loader.params.names());
    let prompt = entry.prompt.as_ref().map(|name| (Reference::prompt(name), params));
    for (reference, params) in template.into_iter().chain(prompt) {
        for param in params {
            let (completer, runner) = (completers.get(param)?.clone(), runner.clone());
            router = router.completion(
                reference.clone(),
                param,
                move |partial: Partial, context: Context| {
                    let (completer, runner) = (completer.clone(), runner.clone());
                    async move { completer.complete(&runner, partial, context).await }
                },
            );
        }
    }
    loader.ok_or_report(&[], router.clone().build()).map(|_| router)
}

fn check_primitives(loader: &mut Loader, writes: bool) {
    let entry = loader.entry;
    if list_identifiers(entry).next().is_none() {
        loader.add_error(
            &[],
            "This entry is not exposed. Add `tool = \"NAME\"` for the model to call it, \
             `resource = \"URI\"` for the application to attach it, or `prompt = \"NAME\"` for the \
             user to pick it.",
        );
    }
    for (key, name) in [("tool", &entry.tool), ("prompt", &entry.prompt)] {
        if name.as_ref().is_some_and(|name| !Tool::is_valid_name(name)) {
            loader.add_error(&[key], NAME_RULE);
        }
    }
    for (key, _) in list_identifiers(entry).filter(|(key, _)| writes && *key != "tool") {
        let reason = match (entry.writes, &entry.command) {
            (Some(_), _) => "This entry has `writes = true`",
            (None, Some(_)) => "A command counts as writing unless it has `writes = false`",
            (None, None) => "This method counts as writing unless the entry has `writes = false`",
        };
        let message = format!("Only a tool can have side effects, not a {key}. {reason}.");
        loader.add_error(&[key], message);
    }
    for (key, is_set, primitive, value) in [
        ("audience", entry.audience.is_some(), "resource", &entry.resource),
        ("priority", entry.priority.is_some(), "resource", &entry.resource),
        ("resources_as_tools", entry.resources_as_tools, "resource", &entry.resource),
        ("prompt_text", entry.prompt_text.is_some(), "prompt", &entry.prompt),
    ] {
        if is_set && value.is_none() {
            loader.add_error(&[key], format!("`{key}` has no effect without `{primitive}`."));
        }
    }
}

/// Returns `definition` with the entry's title, and a description that says what it does, when to
/// use it and when not to.
fn add_description<T>(definition: T, entry: &Entry) -> T
where
    T: Into<RawObject> + TryFrom<RawObject, Error = ShapeError>,
{
    let has_period = |text: &str| text.is_empty() || text.ends_with(['.', '!', '?', '。']);
    let add_period = |text: &str| format!("{text}{}", if has_period(text) { "" } else { "." });
    let mut description = entry.description.as_deref().unwrap_or_default().trim().to_owned();
    for (prefix, text) in [("Use when", &entry.use_when), ("Avoid when", &entry.avoid_when)] {
        if let Some(text) = text.as_deref().map(str::trim).filter(|text| !text.is_empty()) {
            let joined = format!("{} {prefix} {}", add_period(&description), add_period(text));
            description = joined.trim_start().into();
        }
    }
    let mut members = definition.into().with_some("title", entry.title.as_deref());
    if description.is_empty() {
        members.remove("description");
    } else {
        members.insert("description", description);
    }
    T::try_from(members).expect("no required member was removed")
}

fn build_tool(entry: &Entry, runner: Arc<Runner>) -> Option<Router> {
    let tool = Tool::raw(entry.tool.as_deref()?, "", runner.params.json.clone());
    let mut tool = add_description(tool, entry);
    if let Body::Sql(sql) = &runner.body {
        tool = tool.with_output_schema(sql.statement.output_schema()).with_bounded_results();
    }
    tool = match &runner.body {
        _ if !runner.options.writes => tool.read_only(),
        Body::Http(http) if matches!(http.request.method.as_str(), "PUT" | "DELETE") => {
            tool.destructive(true).idempotent()
        }
        _ => tool.destructive(true),
    };
    if !matches!(runner.body, Body::Text(_)) {
        tool = tool.with_task_policy(TaskPolicy::WhenSlow);
    }
    tool = tool.open_world(matches!(runner.body, Body::Http(_) | Body::Command(_)));
    Some(Router::new().add_tool(tool, move |UnvalidatedArgs(arguments), input: Input, context| {
        let runner = runner.clone();
        async move {
            let values = runner.validate_arguments(arguments).await?;
            Ok::<_, ToolError>(match runner.run(&values, &input, context).await? {
                Output::Rows { json, .. } => ToolOutput::structured(json),
                // Model APIs reject an empty text block.
                output if output.is_empty() => ToolOutput::text("Done, with no output."),
                Output::Data(data) if matches!(runner.body, Body::Http(_)) => {
                    let convert = move || data.to_tool_output(&runner.name);
                    spawn_blocking(convert).await.or_tool_error("The response is unreadable.")?
                }
                output => ToolOutput::new([output.to_block(&runner.name)]),
            })
        }
    }))
}

/// Parses `uri`, and checks that its variables are parameters and include all required ones.
fn load_uri_template(loader: &mut Loader, uri: &str) -> Option<Arc<UriTemplate>> {
    let path = &["resource"];
    let is_scheme = |scheme: &str| {
        scheme.starts_with(|first: char| first.is_ascii_alphabetic())
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    if !uri.split_once(':').is_some_and(|(scheme, _)| is_scheme(scheme)) {
        let rule = "A resource is a URI such as `sales://{month}`, whose scheme is letters, digits, \
                    `+`, `-` and `.`.";
        loader.add_error(path, rule);
        return None;
    }
    let template = UriTemplate::new(uri).map_err(|error| format!("This is not a URI: {error}."));
    let template = loader.ok_or_report(path, template)?;
    let variables = template.variables();
    let unknown = variables.iter().filter(|name| !loader.entry.params.contains_key(**name));
    if unknown.map(|name| loader.require_param(path, name, "")).count() == 0 {
        let params = loader.params.clone();
        for name in params.names().filter(|name| params.is_required(name)) {
            if !variables.contains(&name) {
                loader.add_error(path, format!("The URI has no `{{{name}}}`, which is required."));
            }
        }
    }
    Some(Arc::new(template))
}

fn build_resource(Loader { name, entry, .. }: &Loader, runner: Arc<Runner>) -> Option<Router> {
    let pattern = runner.uri.clone()?;
    let mut annotations = Annotations::new().audience(entry.audience.iter().flatten().copied());
    annotations.priority = entry.priority;
    let mut resource = add_description(Resource::new(pattern.as_str(), *name), entry);
    let mut template = add_description(ResourceTemplate::new(pattern.as_str(), *name), entry);
    let default_type = match runner.body {
        Body::Sql(_) => Some(JSON),
        Body::Text(_) => Some(PLAIN),
        Body::Http(_) | Body::Command(_) => None,
    };
    if let Some(mime_type) = entry.mime_type.as_deref().or(default_type) {
        resource = resource.with_mime_type(mime_type);
        template = template.with_mime_type(mime_type);
    }
    if annotations != Annotations::new() {
        resource = resource.with_annotations(annotations.clone());
        template = template.with_annotations(annotations);
    }

    let is_static = pattern.variables().is_empty();
    let handler = move |Uri(uri): Uri, input: Input, context: Context| {
        let (runner, variables) = (runner.clone(), pattern.matches(&uri).unwrap_or_default());
        let read = async move {
            let values =
                runner.validate_arguments(runner.coerce_variables(variables)?.into()).await?;
            let output = runner.run(&values, &input, context).await?;
            Ok(output.to_contents(&uri, runner.mime_type.as_deref()))
        };
        async { read.await.map_err(RunError::into_resource_error) }
    };
    Some(match is_static {
        true => Router::new().add_resource(resource, handler),
        false => Router::new().add_resource_template(template, handler),
    })
}

/// `request` is the entry's `prompt_text`. Without it, a caption describes the content.
fn build_prompt(loader: &Loader, runner: Arc<Runner>, request: Option<Template>) -> Option<Router> {
    let name = loader.entry.prompt.as_deref()?;
    // `use_when` and `avoid_when` are for a model, but the user selects a prompt.
    let entry = Entry { use_when: None, avoid_when: None, ..loader.entry.clone() };
    let prompt = add_description(Prompt::new(name, ""), &entry);
    let prompt = loader.params.list_arguments().fold(prompt, Prompt::with_argument);
    let summary = entry.description.as_deref().or(entry.title.as_deref()).unwrap_or(name);
    let caption = format!("Review the content above. What it is: {summary}");
    let handler = move |Args(arguments): Args<Arguments>, input: Input, context: Context| {
        let (runner, request, caption) = (runner.clone(), request.clone(), caption.clone());
        async move {
            let arguments = runner.coerce_arguments(arguments.iter())?;
            let values = runner.validate_arguments(arguments.into()).await?;
            let output = runner.run(&values, &input, context).await?;
            let request = match request {
                Some(request) => Some(request.render_text(&values)),
                // The text is the prompt.
                None if matches!(runner.body, Body::Text(_)) => None,
                None => Some(values.iter().fold(caption, |text, (name, value)| {
                    format!("{text}\n{name}: {}", format_value(value))
                })),
            };
            let embedded =
                request.as_ref().and_then(|_| embed_as_resource(&runner, &output, &values));
            let content = embedded.unwrap_or_else(|| match &output {
                Output::Data(_) if output.is_empty() => Content::text("There was no output."),
                _ => output.to_block(&runner.name),
            });
            let contents = [content].into_iter().chain(request.map(Content::text));
            Ok::<_, RpcError>(PromptResult::new(contents.map(PromptMessage::user)))
        }
    };
    Some(Router::new().add_prompt(prompt, handler))
}

/// Returns `output` as an embedded resource, if it is text and a URI encodes exactly `values`.
fn embed_as_resource(runner: &Runner, output: &Output, values: &RawObject) -> Option<Content> {
    let (template, params) = (runner.uri.as_ref()?, &runner.params);
    let texts: Vec<_> =
        values.iter().map(|(name, value)| (name, list_items(value).join(","))).collect();
    let uri = template.expand(texts.iter().map(|(name, text)| (*name, text.as_str())));
    let is_lossless =
        params.with_defaults(&params.coerce_variables(template.matches(&uri)?)) == *values;
    let contents = output.to_contents(&uri, runner.mime_type.as_deref());
    (is_lossless && contents.as_text().is_some()).then(|| Content::embedded(contents))
}

/// Suggests values for one parameter, as a prompt's argument or a URI's variable.
enum Completer {
    Values(Vec<String>),
    /// The parameter's name, and the query that lists its values.
    Query(String, Sql),
}

impl Completer {
    /// Loads a completer for each parameter. Their SQL is added to `unchecked`.
    fn load_all(loader: &mut Loader, unchecked: &mut Vec<Sql>) -> HashMap<String, Arc<Self>> {
        let completers = loader.entry.params.iter().filter_map(|(name, param)| {
            let path = &["params", name, "complete"];
            let completer = match &param.complete {
                None => Self::Values(loader.params.list_choices(name)),
                Some(Candidates::List(values)) => {
                    Self::Values(values.iter().map(|value| value.to_text().into()).collect())
                }
                Some(Candidates::Query(sql)) => {
                    Self::Query(name.clone(), Sql::load(loader, path, sql, unchecked)?)
                }
            };
            Some((name.clone(), Arc::new(completer)))
        });
        completers.collect()
    }

    /// A query receives the other arguments, and the partial value as its own parameter.
    async fn complete(
        &self,
        runner: &Runner,
        partial: Partial,
        context: Context,
    ) -> Result<Completion, RpcError> {
        let (param, sql) = match self {
            Self::Values(values) => return Ok(Completion::matching(values, &partial.value)),
            Self::Query(param, sql) => (param.clone(), sql),
        };
        let arguments = partial.context.iter().filter(|(_, text)| !text.is_empty());
        let values = runner.params.with_defaults(&runner.coerce_arguments(arguments)?);
        let candidates = sql.query_column(&values.with(param, &*partial.value), context).await;
        match candidates {
            Ok(candidates) => Ok(Completion::matching(candidates, &partial.value)),
            Err(error) => Err(runner.redact_error(error, false).await.into()),
        }
    }
}
