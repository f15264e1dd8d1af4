//! Collects the inputs of the `tercet-check` rules from the sources, and manages the waivers.

mod baseline;
mod source_kinds;

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::join_all;
use tercet::provider::{Context, fetch_all_resources};
use tercet::{Provider, RawJson, RawObject, did_you_mean, invisible_chars, truncate_text};
use tercet_budget::results::ResultBudget;
use tercet_check::{
    BudgetCost, Finding, ItemKind, ProbeResults, ProbeTarget, Report, Rule, Server, SourceKind,
    Waivers, rule,
};
use tercet_config::text_file::{read_text, replace_file};
use tercet_config::{Config, Diagnostic, Section};
use tercet_gateway::{self as gateway, ChangeKind, Difference, Edit, Named, SavedCatalog};
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use self::baseline::{compare_with_baseline, load_baseline};
use self::source_kinds::{get_server_kind, index_builtin_kinds};
use crate::budget::{apply_budget, get_result_limit};
use crate::databases::audit_databases;
use crate::error::Error;
use crate::inspection::{InspectedServer, Inspection, ServerState};
use crate::locks::LockIndex;
use crate::source_set::{SourceInfo, merge_sources};
use crate::upstreams::UpstreamRegistry;

/// The name of the built-in sources in a report.
const BUILTIN_LABEL: &str = "tercet";
const WAIVER_FILE_NAME: &str = "tercet.waivers.json";
/// Number of repeated list requests per server. A random order can repeat by chance.
const RELIST_COUNT: usize = 2;
/// Maximum number of changed values in one finding, and the maximum length of each.
const MAX_EDITS: usize = 3;
const MAX_VALUE_LENGTH: usize = 160;

/// What an audit does in addition to the static rules.
#[derive(Clone, Debug, Default)]
pub struct AuditOptions {
    /// Whether to call read-only tools, read missing resources and fetch prompts.
    pub runs_probes: bool,
    /// The path of a saved catalogue to compare the sources with.
    pub baseline: Option<PathBuf>,
}

/// Audits the sources of `config`. Each server is started twice, and is added to `registry`.
///
/// # Errors
///
/// If a source, a lock or the baseline is invalid, or there is nothing to audit. An unreachable
/// server is a finding.
pub async fn audit_sources(
    config: Config,
    AuditOptions { runs_probes, baseline }: AuditOptions,
    registry: &UpstreamRegistry,
) -> Result<Report, Error> {
    let config = Arc::new(config);
    let baseline = match baseline {
        Some(path) => Some(load_baseline(&path).await?),
        None => None,
    };
    let inspection = Inspection::open_unchecked(config.clone(), registry).await?;
    let builtin = describe_builtin_sources(&inspection).await?;
    // A report without findings would be misleading.
    if builtin.is_none()
        && baseline.is_none()
        && inspection.servers.iter().all(InspectedServer::is_empty_catalog)
    {
        return Err(Error::NothingToAudit);
    }
    let mut changes = compare_with_locks(&inspection).await?;
    let budget = measure_budget(&inspection).await?;
    // Opening the sources has already logged every warning about the databases.
    let logins = audit_databases(&config).with_subscriber(NoSubscriber::new()).await?;

    let (mut servers, mut targets, mut unreachable) =
        (Vec::<Server>::new(), Vec::new(), Vec::new());
    for (server, lists) in inspection.servers.iter().zip(fetch_all_lists(&inspection).await) {
        match lists {
            Ok(lists) => {
                let described = describe_server(&server.info, &lists).await?;
                let described =
                    servers.push_mut(described.with_source(get_server_kind(&config, server)));
                if let Some(client) = server.client() {
                    described.fetch_skills(client).await;
                }
                targets.push(server.client().map(ProbeTarget::Client));
            }
            Err(error) => {
                let (label, text) = (&server.info.label, error.to_string());
                let finding =
                    Finding::new(&rule::UNREACHABLE, label, ItemKind::Server, label, text);
                unreachable.push(finding);
            }
        }
    }
    // Opening the sources has already logged why an API was left out.
    for Section { name, .. } in &config.apis {
        if inspection.servers.iter().all(|server| server.info.label != *name) {
            let message = "Its OpenAPI document could not be fetched";
            unreachable.push(Finding::new(
                &rule::UNREACHABLE,
                name,
                ItemKind::Server,
                name,
                message,
            ));
        }
    }
    join_all(Vec::from_iter(servers.iter_mut().zip(&targets).map(relist_server))).await;
    if let Some(builtin) = builtin {
        servers.push(builtin);
        targets.push(Some(ProbeTarget::Provider(&**inspection.provider())));
    }
    if let Some(baseline) = &baseline {
        let is_complete = unreachable.is_empty() && !servers.iter().any(Server::has_list_error);
        changes.extend(compare_with_baseline(&inspection, baseline, &servers, is_complete).await);
    }
    let mut probed = ProbeResults::default();
    for (server, target) in servers.iter().zip(&targets) {
        match target {
            _ if !runs_probes => {}
            Some(target) => {
                tercet_check::probe_server(server, *target, &servers, &mut probed).await
            }
            None => probed.skipped.push(format!(
                "{}: it is a saved catalogue or an OpenAPI document",
                server.label()
            )),
        }
    }
    // Non-protocol output is collected last, since a server can write it during a call.
    let mut has_connections = false;
    for (server, target) in servers.iter_mut().zip(targets) {
        if let Some(ProbeTarget::Client(client)) = target {
            server.record_stdout_noise(client.noise());
            has_connections = true;
        }
    }
    registry.close().await;
    // The first start has already logged every warning about the sources.
    if has_connections {
        let restart = restart_servers(config, &mut servers, registry);
        if let Err(error) = restart.with_subscriber(NoSubscriber::new()).await {
            tracing::warn!("a second start could not be compared: {error}");
        }
    }

    let mut report = Report::new(&servers);
    report.add_findings(unreachable);
    if runs_probes {
        report.add_probes(probed);
    }
    report.add_findings(changes);
    report.add_findings(logins);
    report.cost.budget = budget;
    Ok(report)
}

/// Fetches the raw lists of each server.
async fn fetch_all_lists(inspection: &Inspection) -> Vec<Result<RawObject, Arc<Error>>> {
    let futures = inspection.servers.iter().map(|server| async move {
        match &server.state {
            ServerState::Connected(client) => {
                Ok(client.lists_as_sent(&Context::default()).await.map_err(Error::from)?)
            }
            ServerState::Saved(lists) => Ok(lists.clone()),
            ServerState::Failed(error) => Err(error.clone()),
        }
    });
    join_all(Vec::from_iter(futures)).await
}

async fn relist_server((server, target): (&mut Server, &Option<ProbeTarget<'_>>)) {
    let Some(ProbeTarget::Client(client)) = target else { return };
    for _ in 0..RELIST_COUNT {
        if let Ok(lists) = client.lists_as_sent(&Context::default()).await {
            server.record_relisting(lists);
        }
    }
}

/// Restarts the servers, and records their lists for comparison with the first start.
async fn restart_servers(
    config: Arc<Config>,
    servers: &mut [Server],
    registry: &UpstreamRegistry,
) -> Result<(), Error> {
    let inspection = Inspection::open_unchecked(config, registry).await?;
    for (restarted, lists) in inspection.servers.iter().zip(fetch_all_lists(&inspection).await) {
        let server = servers.iter_mut().find(|server| server.label() == restarted.info.label);
        if let (Some(_), Some(server), Ok(lists)) = (restarted.client(), server, lists) {
            server.record_restart(lists);
        }
    }
    registry.close().await;
    Ok(())
}

/// Builds the audit input for a server. The tools exposed to a model derive from the same `lists`.
async fn describe_server(info: &SourceInfo, lists: &RawObject) -> Result<Server, Error> {
    let (server, cx) = (Server::new(&info.label, lists), &Context::default());
    let tools = lists.get("tools").and_then(RawJson::to_array).unwrap_or_default();
    let tools = RawJson::from(RawObject::new().with("tools", RawJson::from_iter(tools)));
    let saved = SavedCatalog::parse(tools.text()).map_err(Diagnostic::from_message)?;
    let valid = saved.catalog(cx).await?.tools;
    let Some(rules) = info.rules.clone() else {
        return Ok(server.with_exposed_tools(valid.to_vec()));
    };

    // Opening the sources has already warned of filters that match nothing.
    let named = Named::new(&info.label, saved, rules);
    let exposed = named.catalog(cx).with_subscriber(NoSubscriber::new()).await?.tools;
    let mut filtered: HashSet<_> = valid.keys().collect();
    for origin in exposed.iter().filter_map(|tool| tool.origin()) {
        filtered.remove(&*origin.name);
    }
    Ok(server
        .with_namespace(&info.label)
        .without_tools(&filtered)
        .with_exposed_tools(exposed.to_vec()))
}

/// Returns the built-in sources as one server, if they have any definition.
async fn describe_builtin_sources(inspection: &Inspection) -> Result<Option<Server>, Error> {
    let merge = merge_sources(inspection.set.sources.iter().filter(|source| source.is_builtin()));
    // Opening the sources has already warned of names that collide.
    let provider = merge.build_lenient().with_subscriber(NoSubscriber::new()).await;
    let cx = &Context::default();
    let mut catalog = provider.catalog(cx).await?;
    let resources = fetch_all_resources(&*provider, BUILTIN_LABEL, cx).await?;
    // The resource tools belong to no single source. A failed server is reported separately.
    if let Ok(merged) = inspection.provider().catalog(cx).await {
        catalog.tools =
            merged.tools.iter().filter(|tool| tool.origin().is_none()).cloned().collect();
    }
    let count =
        catalog.tools.len() + catalog.templates.len() + catalog.prompts.len() + resources.len();
    let lists = SavedCatalog::to_json(&catalog, &resources, provider.instructions()).into_object();
    let Some(lists) = lists.filter(|_| count > 0) else { return Ok(None) };
    let kinds = index_builtin_kinds(&inspection.config);
    let mut server = Server::new(BUILTIN_LABEL, &lists)
        .with_source(SourceKind::Builtin)
        .with_item_sources(|kind, key| kinds.get(&(kind, key)).cloned());
    server.fetch_skills(&*provider).await;
    Ok(Some(server))
}

/// Measures the tool list under the budget. Returns `None` if the budget does not change it.
async fn measure_budget(inspection: &Inspection) -> Result<Option<BudgetCost>, Error> {
    let provider =
        ResultBudget::new(inspection.provider().clone(), get_result_limit(&inspection.config));
    let cx = &Context::default();
    // A server that cannot be listed is reported as a separate finding.
    let Ok(catalog) = provider.catalog(cx).await else { return Ok(None) };
    let budget = apply_budget(provider, &inspection.config)?;
    let listed = budget.without_model("only the list is measured").catalog(cx).await?.tools;
    Ok(listed.keys().ne(catalog.tools.keys()).then(|| BudgetCost::from_tools(&listed)))
}

/// Lists the differences between the reachable servers and their locks, if they have any.
async fn compare_with_locks(inspection: &Inspection) -> Result<Vec<Finding>, Error> {
    let index = LockIndex::load(&inspection.config).await?;
    index.require_named_locks()?;
    let (mut findings, mut incomplete_locks) = (Vec::new(), BTreeSet::new());
    for server in &inspection.servers {
        let (Some(path), name) = index.find_entry(&server.info) else { continue };
        let Some(lock) = &index.locks[path] else { continue };
        // A server that cannot be listed is reported as a separate finding.
        let Ok(current) = server.fetch_definitions().await else { continue };
        incomplete_locks.extend((!lock.servers.contains_key(name)).then_some(path));
        let approved = lock.servers.get(name).cloned().unwrap_or_default();
        for difference in approved.diff_against(&server.info.label, &current) {
            findings.push(convert_difference(difference, server.info.rules.is_some()));
        }
    }
    incomplete_locks.into_iter().for_each(|path| index.report_gateway_pin(path));
    Ok(findings)
}

fn convert_difference(difference: Difference, has_namespace: bool) -> Finding {
    let Difference { server, kind, name, change, .. } = difference;
    let listed_name = if has_namespace { format!("{server}__{name}") } else { name.clone() };
    let (kind, name) = match kind {
        gateway::Kind::Instructions => (ItemKind::Instructions, &server),
        gateway::Kind::Tool => (ItemKind::Tool, &listed_name),
        gateway::Kind::Prompt => (ItemKind::Prompt, &listed_name),
        gateway::Kind::Template => (ItemKind::Template, &name),
        gateway::Kind::Skill => (ItemKind::Skill, &name),
    };
    let message = match change {
        ChangeKind::New(_) => "It is new, and has not been approved".into(),
        ChangeKind::Removed => "It was pinned, and is no longer offered".into(),
        ChangeKind::Changed(edits) => summarize_edits(&edits),
    };
    Finding::new(&rule::CHANGED_SINCE_PIN, &server, kind, name, message)
}

fn summarize_edits(edits: &[Edit]) -> String {
    let format_value = |value: &Option<RawJson>| {
        let text = value.as_ref().map_or("absent".into(), RawJson::text);
        truncate_text(&invisible_chars::escape_unicode(&text), MAX_VALUE_LENGTH).into_owned()
    };
    let describe_edit = |edit: &Edit| {
        let subject = if edit.path.is_empty() { "It".into() } else { format!("`{}`", edit.path) };
        format!("{subject} was {} and is now {}", format_value(&edit.old), format_value(&edit.new))
    };
    let mut parts = Vec::from_iter(edits.iter().take(MAX_EDITS).map(describe_edit));
    parts.extend((edits.len() > MAX_EDITS).then(|| format!("{} more", edits.len() - MAX_EDITS)));
    parts.join("; ")
}

/// The file of accepted findings.
pub struct WaiverFile {
    /// The path of the file, which need not exist.
    pub path: PathBuf,
    /// The parsed contents of the file.
    pub waivers: Waivers,
}

impl WaiverFile {
    /// Reads `path`, or else `tercet.waivers.json` beside the main file of `config`.
    ///
    /// # Errors
    ///
    /// If the file is invalid, or if `path` is given and missing, unless `may_create`.
    pub fn load(config: &Config, path: Option<PathBuf>, may_create: bool) -> Result<Self, Error> {
        let default =
            config.find_main_file().unwrap_or(Path::new("")).with_file_name(WAIVER_FILE_NAME);
        let (may_be_missing, path) = (may_create || path.is_none(), path.unwrap_or(default));
        if may_be_missing && !path.exists() {
            return Ok(Self { path, waivers: Waivers::default() });
        }
        let waivers = Waivers::parse(&read_text(&path)?)
            .map_err(|cause| Error::InvalidWaivers { path: path.clone(), cause })?;
        for error in waivers.describe_invalid_waivers() {
            tracing::warn!("in {}, {error}", path.display());
        }
        Ok(Self { path, waivers })
    }

    /// Waives the findings of `report` that `selectors` match by rule and optionally by name,
    /// writes the file, and returns their number.
    ///
    /// # Errors
    ///
    /// If a selector matches no finding, in which case nothing is written, or if the write fails.
    pub fn add_findings(
        &mut self,
        report: &Report,
        selectors: &[(&'static Rule, Option<String>)],
        reason: &str,
    ) -> Result<usize, Error> {
        let mut selected = Vec::new();
        for (rule, name) in selectors {
            let findings = || report.findings().iter().filter(|finding| finding.rule == *rule);
            let has_name =
                |finding: &&Finding| name.as_ref().is_none_or(|name| *name == finding.name);
            selected.extend(findings().filter(has_name));
            if findings().find(has_name).is_none() {
                return Err(name.clone().map_or(Error::NoFinding { rule: rule.name }, |name| {
                    let hint = did_you_mean(&name, findings().map(|finding| &finding.name));
                    Error::NoFindingOnName { rule: rule.name, name, hint }
                }));
            }
        }
        self.waivers.add_findings(selected.iter().copied(), reason);
        replace_file(&self.path, self.waivers.to_json())?;
        Ok(selected.len())
    }
}
