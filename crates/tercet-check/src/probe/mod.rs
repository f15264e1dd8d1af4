//! The rules that need requests: for prompts, for nonexistent resources, and to read-only tools.

mod arguments;

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use serde_json::Value;
use tercet::client::Client;
use tercet::protocol::{
    CompletionRequest, ContentKind, Outcome, Reference, Revision, Tool, ToolOutput,
};
use tercet::provider::Context;
use tercet::{Provider, RawJson, RawObject, RpcError, Schema, UriTemplate};

use crate::finding::{Finding, ItemKind, quote_text, truncate_quote};
use crate::rule;
use crate::rules::{mutation, trust};
use crate::server::{Definition, Server};

/// The values to try for a required prompt argument that has no completion. Some must be numbers.
const PLACEHOLDER_ARGUMENTS: [&str; 2] = ["example", "1"];
const MISSING_RESOURCE_NAME: &str = "tercet-no-such-resource";
/// The error code for a missing resource before revision 2026-07-28.
const HANDSHAKE_NOT_FOUND: i64 = -32002;
const MAX_TEMPLATES: usize = 20;

/// The recipient of a server's probe requests.
#[derive(Clone, Copy)]
pub enum ProbeTarget<'a> {
    /// Another process. Its responses are checked as it sent them.
    Client(&'a Client),
    /// A provider in this process.
    Provider(&'a dyn Provider),
}

/// The findings and the coverage of probes.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ProbeResults {
    /// The number of tools that were called.
    pub tools: usize,
    /// The number of nonexistent resources that were requested.
    pub resources: usize,
    /// The number of prompts that were fetched.
    pub prompts: usize,
    /// Each item that was skipped, with the reason. These strings can quote a server.
    pub skipped: Vec<String>,
    #[serde(skip)]
    pub(crate) findings: Vec<Finding>,
}

/// Probes `server`, which is one of `servers`, and adds the results to `results`.
pub async fn probe_server(
    server: &Server,
    target: ProbeTarget<'_>,
    servers: &[Server],
    results: &mut ProbeResults,
) {
    let mut prober = Prober { server, target, results, cx: Context::default(), is_closed: false };
    // Prompts come first, so that a tool that crashes the server cannot prevent their scan.
    prober.probe_prompts(servers).await;
    prober.probe_resources().await;
    prober.probe_tools().await;
    if prober.is_closed {
        results.skipped.push(format!("the rest of {}: it no longer responds", server.label));
    }
}

struct Prober<'a> {
    server: &'a Server,
    target: ProbeTarget<'a>,
    results: &'a mut ProbeResults,
    cx: Context,
    /// Whether the server has stopped responding.
    is_closed: bool,
}

type RawResponse = Result<Outcome<RawObject>, RpcError>;

impl Prober<'_> {
    /// Applies the trust rules to the messages of each prompt.
    async fn probe_prompts(&mut self, servers: &[Server]) {
        let local_tools = trust::collect_tool_names([self.server]);
        let all_tools = trust::collect_tool_names(servers);
        for prompt in self.server.iter_kind(ItemKind::Prompt).filter(|prompt| prompt.key.is_some())
        {
            if self.is_closed {
                return;
            }
            let Some(result) = self.fetch_prompt(prompt).await else { continue };
            self.results.prompts += 1;
            let json: Value = result.decode().unwrap_or_default();
            // The messages can change without the definition, so a waiver covers both.
            let subject =
                RawJson::from_iter([prompt.raw.clone()].into_iter().chain(result.get("messages")));
            for finding in trust::scan_json(prompt, &result, &json, &local_tools, &all_tools) {
                self.results.findings.push(Finding { subject: subject.clone(), ..finding });
            }
        }
    }

    async fn fetch_prompt(&mut self, prompt: &Definition) -> Option<RawJson> {
        let provider: &dyn Provider = match self.target {
            ProbeTarget::Client(client) => client,
            ProbeTarget::Provider(provider) => provider,
        };
        let declared = prompt.json["arguments"].as_array().into_iter().flatten();
        let required = declared.filter(|argument| argument["required"] == true);
        let mut completions = Vec::new();
        for name in required.filter_map(|argument| argument["name"].as_str()) {
            let request = CompletionRequest::new(Reference::prompt(prompt.key()), name, "");
            let result = provider.complete(request, &self.cx).await.ok();
            completions.push((name, result.and_then(|result| result.values.into_iter().next())));
        }

        let mut reason = String::new();
        for placeholder in PLACEHOLDER_ARGUMENTS {
            let arguments = (completions.iter().cloned())
                .map(|(name, value)| (name.to_string(), value.unwrap_or(placeholder.into())))
                .collect();
            reason = match provider.prompt(prompt.key(), arguments, &self.cx).await {
                Ok(Outcome::Done(result)) => return Some(result.into()),
                Ok(Outcome::NeedsInput(_)) => "it requests input".into(),
                Ok(Outcome::Extension(result)) => RpcError::unsupported_result(&result).to_string(),
                Err(error) if error.is_unreachable() => {
                    self.report_no_response(prompt, "a request for it", &error).await;
                    return None;
                }
                Err(error) => error.to_string(),
            };
            if completions.iter().all(|(_, value)| value.is_some()) {
                break;
            }
        }
        self.record_skipped(prompt, &reason);
        None
    }

    /// Requests a URI that matches no template, and a nonexistent one for each template.
    async fn probe_resources(&mut self) {
        let server = self.server;
        let templates: Vec<_> = (server.iter_kind(ItemKind::Template))
            .filter_map(|definition| Some((definition, UriTemplate::new(definition.key()).ok()?)))
            .collect();
        let mut definitions =
            server.iter_kind(ItemKind::Resource).chain(server.iter_kind(ItemKind::Template));
        if let Some((definition, scheme)) =
            definitions.find_map(|definition| Some((definition, get_local_scheme(definition)?)))
            && let uri = format!("{scheme}://{MISSING_RESOURCE_NAME}.invalid/x/y/z")
            && templates.iter().all(|(_, template)| template.matches(&uri).is_none())
        {
            self.probe_missing_resource(&uri, definition, false).await;
        }
        let local_templates =
            templates.iter().filter(|(definition, _)| get_local_scheme(definition).is_some());
        for (definition, template) in local_templates.take(MAX_TEMPLATES) {
            let variables = template.variables().into_iter();
            let uri = template.expand(variables.map(|name| (name, MISSING_RESOURCE_NAME)));
            if uri.contains(MISSING_RESOURCE_NAME) {
                self.probe_missing_resource(&uri, definition, true).await;
            }
        }
    }

    /// If `is_templated`, the server can also return contents for `uri`, or reject it as invalid.
    async fn probe_missing_resource(&mut self, uri: &str, source: &Definition, is_templated: bool) {
        if self.is_closed {
            return;
        }
        self.results.resources += 1;
        let (revision, response): (_, RawResponse) = match self.target {
            ProbeTarget::Client(client) => {
                (client.revision(), client.read_raw(uri, &self.cx).await)
            }
            ProbeTarget::Provider(provider) => {
                let response = provider.read(uri, &self.cx).await;
                (Revision::LATEST, response.map(|outcome| outcome.map(Into::into)))
            }
        };
        let input = format!("`{}`", truncate_quote(uri));
        let expected_code =
            if revision.has_handshake() { HANDSHAKE_NOT_FOUND } else { RpcError::INVALID_PARAMS };
        let get_contents = |result: &RawObject| result.get("contents")?.to_array();
        let (rule, actual) = match response {
            Err(error) if error.is_unreachable() => {
                return self.report_no_response(source, &input, &error).await;
            }
            Err(error) if error.code() == expected_code => return,
            Err(error) if error.code() == RpcError::INVALID_PARAMS && is_templated => return,
            Err(error) => {
                let (code, text) = (error.code(), quote_text(error.message()));
                let expected = format!("revision {revision} has {expected_code}");
                (&rule::WRONG_NOT_FOUND, format!("{code}, {text}, where {expected}"))
            }
            Ok(Outcome::Done(result)) if get_contents(&result).unwrap_or_default().is_empty() => {
                (&rule::EMPTY_CONTENTS, "no contents, and no error".into())
            }
            Ok(Outcome::Done(_)) if !is_templated => {
                (&rule::WRONG_NOT_FOUND, "contents, and no error".into())
            }
            Ok(_) => return,
        };
        let message = format!("Given {input}, it sent {actual}");
        self.results.findings.push(match is_templated {
            true => source.build_finding(rule, message),
            false => self.server.build_finding(rule, message),
        });
    }

    /// Calls each tool that is certain to be read-only.
    async fn probe_tools(&mut self) {
        let server = self.server;
        let mut name_counts = HashMap::<_, usize>::new();
        for tool in server.iter_kind(ItemKind::Tool) {
            *name_counts.entry(tool.key()).or_default() += 1;
        }
        let exposed_names: HashSet<_> = server.exposed_tools.iter().map(Tool::name).collect();
        let is_candidate = |tool: &&Definition| {
            tool.get_hint("readOnlyHint") == Some(true) && exposed_names.contains(&*tool.name)
        };
        for tool in server.iter_kind(ItemKind::Tool).filter(is_candidate) {
            match tool.raw.get("inputSchema").and_then(|schema| Schema::new(&schema).ok()) {
                _ if self.is_closed => return,
                _ if mutation::may_mutate(tool) => {
                    self.record_skipped(tool, "it may have side effects, despite its hint");
                }
                // A call could reach the other tool, which may not be read-only.
                _ if name_counts[tool.key()] > 1 => {
                    self.record_skipped(tool, "another tool has its name");
                }
                Some(schema) if tool.key.is_some() => self.probe_tool(tool, &schema).await,
                _ => self.record_skipped(tool, "its definition is invalid"),
            }
        }
    }

    /// Calls `tool` with valid arguments if it has an output schema, and with an invalid argument.
    async fn probe_tool(&mut self, tool: &Definition, input_schema: &Schema) {
        let valid = arguments::generate_valid(tool);
        let invalid = arguments::generate_invalid(tool, &valid, input_schema);
        let output_schema = tool.raw.get("outputSchema").filter(RawJson::is_object);
        let output_schema = output_schema.and_then(|schema| Schema::new(&schema).ok());
        let valid = RawJson::from(Value::Object(valid));
        let is_valid =
            input_schema.validate_within(&valid, Schema::VALIDATION_TIMEOUT).await.is_ok();
        self.results.tools += usize::from(invalid.is_some() || output_schema.is_some() && is_valid);

        let skip_reason = "its output is unchecked, as no valid arguments were found";
        match output_schema {
            Some(schema) if is_valid => self.probe_output(tool, valid, &schema).await,
            Some(_) => self.record_skipped(tool, skip_reason),
            None => {}
        }
        if let Some((parameter, arguments)) = invalid.filter(|_| !self.is_closed) {
            self.probe_error_channel(tool, parameter, arguments).await;
        }
    }

    /// Calls `tool` with `arguments`, in which the parameter `name` has the wrong type.
    async fn probe_error_channel(&mut self, tool: &Definition, name: &str, arguments: RawJson) {
        let input = format!("a value of the wrong type for `{}`", truncate_quote(name));
        let (rule, actual) = match self.call_tool(tool.key(), arguments).await {
            Err(error) if error.is_unreachable() => {
                return self.report_no_response(tool, &input, &error).await;
            }
            Err(error) => {
                let (code, text) = (error.code(), quote_text(error.message()));
                (&rule::WRONG_ERROR_CHANNEL, format!("the error {code}, {text}"))
            }
            Ok(Outcome::Done(result)) if result.get_decoded("isError") != Some(true) => {
                (&rule::BAD_ARGUMENT_ACCEPTED, "a result without `isError`".into())
            }
            Ok(_) => return,
        };
        let message = format!("Given {input}, it sent {actual}");
        self.results.findings.push(tool.build_finding(rule, message));
    }

    async fn probe_output(&mut self, tool: &Definition, arguments: RawJson, schema: &Schema) {
        let result = match self.call_tool(tool.key(), arguments).await {
            Ok(Outcome::Done(result)) => ToolOutput::try_from(result).ok(),
            // A timeout alone is not a finding, since a valid call can be slow.
            Err(error) if error.is_unreachable() && self.detect_closed().await => {
                return self.report_no_response(tool, "valid arguments", &error).await;
            }
            _ => None,
        };
        let Some(Ok(output)) = result.map(ToolOutput::into_result) else {
            let reason = "its output is unchecked, as generated arguments got no result";
            return self.record_skipped(tool, reason);
        };
        if let Err(violation) = output.validate_within(schema, Schema::VALIDATION_TIMEOUT).await {
            let message = format!("In its result, {}", truncate_quote(&violation.to_string()));
            let finding = tool.build_finding(&rule::OUTPUT_MISMATCH, message);
            self.results.findings.push(finding.with_path("outputSchema"));
        }
        let has_text =
            output.content().iter().any(|item| matches!(item.kind(), ContentKind::Text(_)));
        if output.structured_content().is_some() && !has_text {
            let message = "Its result has no text block";
            self.results.findings.push(tool.build_finding(&rule::STRUCTURED_ONLY, message));
        }
    }

    async fn call_tool(&self, name: &str, arguments: RawJson) -> RawResponse {
        match self.target {
            ProbeTarget::Client(client) => client.call_raw(name, arguments, &self.cx).await,
            ProbeTarget::Provider(provider) => {
                let outcome = provider.call(name, arguments, &self.cx).await?;
                Ok(outcome.map(|result| ToolOutput::from(result).into()))
            }
        }
    }

    fn record_skipped(&mut self, definition: &Definition, reason: &str) {
        let kind = if definition.kind == ItemKind::Tool { "" } else { definition.kind.as_str() };
        let [name, reason] = [&definition.name, reason].map(truncate_quote);
        self.results.skipped.push(format!("{kind} {name}: {reason}").trim_start().into());
    }

    /// Updates and returns `is_closed`, by requesting the server's lists.
    async fn detect_closed(&mut self) -> bool {
        if let ProbeTarget::Client(client) = self.target {
            self.is_closed = client.lists_as_sent(&self.cx).await.is_err();
        }
        self.is_closed
    }

    async fn report_no_response(&mut self, definition: &Definition, input: &str, error: &RpcError) {
        self.detect_closed().await;
        let message =
            format!("Given {input}, {}", truncate_quote(error.message()).replace('\n', " "));
        self.results.findings.push(definition.build_finding(&rule::NO_ANSWER, message));
    }
}

/// Returns the URI scheme of `definition`, unless it is a variable or HTTP, which a server could
/// fetch from the network.
fn get_local_scheme(definition: &Definition) -> Option<String> {
    let scheme = definition.key().split_once(':')?.0.to_ascii_lowercase();
    (!scheme.contains('{') && !scheme.starts_with("http")).then_some(scheme)
}
