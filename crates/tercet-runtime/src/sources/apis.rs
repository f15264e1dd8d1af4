//! Opens OpenAPI documents, and keeps their resources within the rules on their tools.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tercet::fs::FileFingerprint;
use tercet::protocol::{Outcome, ReadResult};
use tercet::provider::{AuditEvent, Catalog, Context};
use tercet::{Middleware, Provider, Router, RpcError, async_trait, invisible_chars};
use tercet_config::format::ApiConfig;
use tercet_config::{Diagnostic, Origin, Section};
use tercet_gateway::{SavedCatalog, ToolRules, qualify_name};
use tercet_openapi::{Api, Error as ApiError, Location, Report, Settings};
use tercet_team::GrantHandle;

use super::SourceBuilder;
use crate::source_set::{Source, SourceInfo};
use crate::status::SourceDetails;

/// Maximum number of warnings about the operations of one document. The others are logged as info.
const MAX_OPERATION_WARNINGS: usize = 100;

impl SourceBuilder {
    /// Concurrently opens the APIs whose documents are files or, if `is_remote`, URLs.
    pub(super) async fn open_apis(&mut self, is_remote: bool) {
        let (config, mut pending) = (self.config.clone(), Vec::new());
        for section in &config.apis {
            let limits = config.options.limits;
            let resolved = section
                .resolve_spec()
                .and_then(|location| Ok((location, section.resolve_settings(limits)?)));
            let (location, settings) = match resolved {
                Ok(resolved) if matches!(resolved.0, Location::Url(_)) == is_remote => resolved,
                Err(error) if !is_remote => {
                    self.errors.0.push(error);
                    continue;
                }
                _ => continue,
            };
            let key = build_cache_key(section, &location, &settings);
            match self.set.cache.reuse_value::<Api>(&key) {
                Some(api) => self.add_api(section, api).await,
                None => pending
                    .push(async move { (section, key, Api::open(&location, settings).await) }),
            }
        }
        for (section, key, result) in join_all(pending).await {
            match result {
                Ok(api) => {
                    log_report(section, api.report());
                    let api = self.set.cache.insert_value(key, api);
                    self.add_api(section, api).await;
                }
                Err(error) => self.report_api_error(section, &error),
            }
        }
    }

    async fn add_api(&mut self, section: &Section<ApiConfig>, api: Arc<Api>) {
        self.add_summary(section, summarize_api(&section.name, api.report()));
        let catalog = api.catalog(&Context::default()).await.unwrap_or_default();
        self.set.sources.push(Source {
            info: build_info(section),
            provider: api.clone(),
            trust_level: section.trust_level(),
            saved_lists: SavedCatalog::to_json(&catalog, &[], api.instructions()).into_object(),
            details: SourceDetails::Api(api),
        });
    }

    /// Records `error`. Like a server that is down, a named document that cannot be fetched does
    /// not stop the other sources.
    fn report_api_error(&mut self, section: &Section<ApiConfig>, error: &ApiError) {
        let Section { name, .. } = section;
        let has_other_sources = self.config.apis.len() > 1
            || !self.config.servers.is_empty()
            || !self.set.summaries.is_empty();
        let is_fetch_error = matches!(error, ApiError::Fetch(_) | ApiError::FetchRejected(_));
        if is_fetch_error && has_other_sources && section.file().is_some() {
            tracing::warn!("the API `{name}` is left out until the next edit or start: {error}");
            return self.set.sources.push(Source {
                info: build_info(section),
                provider: Arc::new(Router::new().build().expect("an empty router is valid")),
                trust_level: section.trust_level(),
                saved_lists: None,
                details: SourceDetails::UnavailableApi(error.to_string()),
            });
        }
        let text = invisible_chars::escape_unicode(&error.to_string()).into_owned();
        self.errors.0.push(match (error, &section.origin) {
            (_, Origin::CommandLine(operand)) => {
                Diagnostic::from_message(format!("{operand}: {text}"))
            }
            (ApiError::InvalidCredential { scheme, .. }, _) => {
                section.build_diagnostic(&["credentials", scheme], text)
            }
            (ApiError::InvalidHeader, _) => section.build_diagnostic(&["headers"], text),
            _ => section.build_diagnostic(&["spec"], text),
        });
    }
}

/// Builds a key from all that the provider depends on. An edit of its rules therefore reuses it.
fn build_cache_key(
    section: &Section<ApiConfig>,
    location: &Location,
    settings: &Settings,
) -> String {
    let source = match location {
        Location::Path(path) => format!("{:?}", (path, FileFingerprint::from_path(path))),
        Location::Url(url) => url.to_string(),
    };
    let tables = ["url", "headers", "query", "credentials"].map(|key| &section.to_json()[key]);
    let Settings { name, allows_writes, timeout, max_bytes, .. } = settings;
    format!("{:?}", ("api", name, source, tables, allows_writes, timeout, max_bytes))
}

fn build_info(section: &Section<ApiConfig>) -> SourceInfo {
    let ApiConfig { allow, deny, descriptions, resources_as_tools, .. } = section.settings.clone();
    let mut rules = ToolRules::default();
    (rules.allow, rules.deny, rules.descriptions) =
        (allow, deny, descriptions.into_iter().collect());
    let file = section.file().map(|file| file.path().to_owned());
    let (label, rules) = (section.name.clone(), file.as_ref().map(|_| rules));
    SourceInfo { label, rules, resources_as_tools, file, ..SourceInfo::default() }
}

fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn summarize_api(name: &str, report: &Report) -> String {
    let origin = report.origin.as_ref().map_or_default(|origin| format!(" at {origin}"));
    let mut counts = format_count(report.served_count, "operation");
    if report.write_count > 0 {
        counts += &format!(", and {} left out", format_count(report.write_count, "write"));
    }
    format!("{name} (an API{origin}; {counts})")
}

fn log_report(section: &Section<ApiConfig>, report: &Report) {
    let name = &section.name;
    if report.write_count > 0 && section.settings.writes.is_none() {
        let count = format_count(report.write_count, "operation");
        let setting =
            if section.file().is_some() { "Set `writes = true`" } else { "Give --allow-writes" };
        tracing::warn!(
            "`{name}`: only GET and HEAD are served, which leaves out {count}. {setting} to serve all."
        );
    }
    for (index, operation) in report.skipped.iter().enumerate() {
        match index < MAX_OPERATION_WARNINGS {
            true => tracing::warn!("`{name}`: skipped {operation}"),
            false => tracing::info!("`{name}`: skipped {operation}"),
        }
    }
    if let Some(count @ 1..) = report.skipped.len().checked_sub(MAX_OPERATION_WARNINGS) {
        tracing::warn!("`{name}`: skipped {count} more, which `--log info` lists");
    }
    if let Some(first) = report.broken_references.first() {
        let count = format_count(report.broken_references.len(), "broken reference");
        let first = first.to_string().escape_debug().to_string();
        tracing::warn!("`{name}`: any value is accepted in place of {count}. For example, {first}");
    }
    if report.served_count + report.write_count + report.skipped.len() == 0 {
        let webhooks = format_count(report.webhook_count, "webhook");
        let suffix = format!(", only {webhooks} that the API itself calls");
        let suffix = if report.webhook_count > 0 { &suffix } else { "" };
        tracing::warn!("`{name}`: the document has no operations{suffix}");
    }
    if let Some(error) = &report.server_error {
        tracing::warn!("`{name}`: calls will fail, since {error}.");
    }
}

/// Middleware that withholds the resource template of each operation whose tool is not served, so
/// that a read is no way around `allow`, `deny`, a lock or a scope's `except_tools`.
pub(crate) struct TemplateFilter {
    /// The API, with its pins.
    inner: Arc<dyn Provider>,
    api: Arc<Api>,
    info: SourceInfo,
    /// The last catalog of `inner`, and its filtered version.
    cached: Mutex<(Catalog, Catalog)>,
}

impl TemplateFilter {
    pub(crate) fn new(inner: Arc<dyn Provider>, api: Arc<Api>, info: SourceInfo) -> Self {
        Self { inner, api, info, cached: Mutex::default() }
    }
}

#[async_trait]
impl Middleware for TemplateFilter {
    fn inner(&self) -> &dyn Provider {
        &*self.inner
    }

    async fn on_catalog(&self, cx: &Context) -> Result<Catalog, RpcError> {
        let source = self.inner.catalog(cx).await?;
        let mut cached = self.cached.lock();
        if !cached.0.is_same(&source) {
            let rules = self.info.rules.clone().unwrap_or_default();
            let tools = rules.filter_tools(&self.info.label, &source.tools);
            let names: HashSet<_> = tools.iter().map(|tool| tool.name()).collect();
            let templates = source.templates.iter().filter(|item| names.contains(item.name()));
            let mut filtered = source.clone();
            filtered.templates = templates.cloned().collect();
            *cached = (source, filtered);
        }
        Ok(cached.1.clone())
    }

    async fn on_read(&self, uri: &str, cx: &Context) -> Result<Outcome<ReadResult>, RpcError> {
        let template =
            self.api.find_template_for_uri(uri).ok_or_else(RpcError::resource_not_found)?;
        let templates = self.on_catalog(cx).await?.templates;
        let name = templates.find(template).ok_or_else(RpcError::resource_not_found)?.name();
        let tool = self.info.namespace().map_or(name.into(), |api| qualify_name(api, name));
        if GrantHandle::get_grants(cx.caller()).is_some_and(|grants| grants.is_tool_excepted(&tool))
        {
            cx.record_audit_event(AuditEvent::Denied);
            return Err(RpcError::resource_not_found());
        }
        self.inner.read(uri, cx).await
    }
}
