//! `[http.scopes]`. A mistyped exception would fail open, so exceptions are also checked against
//! the served items.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use tercet::protocol::Tool;
use tercet::provider::{Catalog, Context, DefinitionList, fetch_all_resources};
use tercet::{Provider, UriTemplate, did_you_mean, matches_glob, suggest_names};
use tercet_config::EntryTriggers;
use tercet_config::format::{HttpConfig, ScopeConfig};

use super::reader::{Keys, ValueReader};
use crate::access::uri_patterns::{Coverage, PLACEHOLDER, strip_server_prefix};
use crate::{Grant, GrantSet, Policy, Scope};

/// Loads the valid scopes. Each also gets its exceptions from `served_http`, the version of the
/// configuration that the running sources were loaded from.
pub(super) fn load_scopes(
    reader: &mut ValueReader,
    served_http: &HttpConfig,
    entries: &BTreeSet<EntryTriggers>,
    served: &ServedLists,
) -> BTreeMap<String, Scope> {
    let mut scopes = BTreeMap::new();
    for (name, settings) in &reader.http.scopes {
        let error_count = reader.errors.0.len();
        check_scope(reader, name, settings, served);
        let mut settings = settings.clone();
        if let Some(previous) = served_http.scopes.get(name) {
            add_missing_patterns(&mut settings.except_tools, &previous.except_tools);
            add_missing_patterns(&mut settings.except_resources, &previous.except_resources);
            add_missing_patterns(&mut settings.except_prompts, &previous.except_prompts);
        }
        let grant = build_grant(&extend_exceptions(&settings, entries));
        reader.check_result(&["scopes", name], check_database_rules(&grant, &served.catalog));
        if reader.errors.0.len() == error_count {
            scopes.insert(name.clone(), Scope { grant, has_metrics: settings.metrics });
        }
    }
    // An invalid scope permits nothing, but keeps its role. Otherwise its callers' other scopes
    // would query with the login's privileges.
    for (name, settings) in reader.http.scopes.iter().chain(&served_http.scopes) {
        if let Some(role) = &settings.database_role {
            let grant = Grant::default().databases(settings.databases.as_deref());
            let grant = grant.database_role(Some(role));
            scopes.entry(name.clone()).or_insert(Scope { grant, has_metrics: false });
        }
    }
    scopes
}

fn add_missing_patterns(patterns: &mut Vec<String>, previous: &[String]) {
    let missing = Vec::from_iter(previous.iter().filter(|pattern| !patterns.contains(pattern)));
    patterns.extend(missing.into_iter().cloned());
}

fn build_grant(scope: &ScopeConfig) -> Grant {
    Grant::default()
        .tools(&scope.tools, &scope.except_tools)
        .resources(&scope.resources, &scope.except_resources)
        .prompts(&scope.prompts, &scope.except_prompts)
        .instructions(scope.instructions)
        .databases(scope.databases.as_deref())
        .database_role(scope.database_role.as_deref())
}

/// Records an error unless `scope` is defined.
pub(super) fn require_scope(reader: &mut ValueReader, keys: Keys, scope: &str) {
    if !reader.http.scopes.contains_key(scope) {
        let suggestion = did_you_mean(scope, reader.http.scopes.keys());
        reader.add_error(keys, format!("`[http.scopes]` has no `{scope}`.{suggestion}"));
    }
}

/// Whether `scope` is a `scope-token` of RFC 6749.
pub(super) fn is_valid_scope_name(scope: &str) -> bool {
    !scope.is_empty()
        && scope.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte))
}

fn check_scope(reader: &mut ValueReader, name: &str, settings: &ScopeConfig, served: &ServedLists) {
    // The name of a role or a group is never sent in a challenge, so it can be any text.
    let has_scope_claim =
        reader.http.oauth.as_ref().is_some_and(|oauth| oauth.scope_claim.is_some());
    let is_claim_value = has_scope_claim && !name.is_empty() && !name.contains(char::is_control);
    if !(is_valid_scope_name(name) || is_claim_value) || name == Policy::WILDCARD_SCOPE {
        reader.add_error(&["scopes", name], "A scope's name is one word of ASCII, and not `*`.");
    }
    let Catalog { tools, prompts, .. } = &served.catalog;
    let kinds = [
        ("tools", &settings.tools, &settings.except_tools, tools.keys().collect()),
        ("prompts", &settings.prompts, &settings.except_prompts, prompts.keys().collect()),
        ("resources", &settings.resources, &settings.except_resources, Vec::new()),
    ];
    for (kind, allowed, excepted, names) in kinds {
        let except_key = format!("except_{kind}");
        if allowed.is_empty() && !excepted.is_empty() {
            let message = format!("There are no `{kind}` to except from. Add `{kind} = [\"*\"]`.");
            reader.add_error(&["scopes", name, &except_key], &message);
        }
        for (key, patterns) in [(kind, allowed), (&except_key, excepted)] {
            for (index, pattern) in patterns.iter().enumerate() {
                let keys = ["scopes", name, key, &index.to_string()];
                if let Some(message) = find_pattern_error(pattern, kind == "resources") {
                    reader.add_error(&keys, message);
                } else if key == except_key && kind == "resources" {
                    require_resource(reader, &keys, pattern, served);
                } else if key == except_key
                    && let Some(listed) = find_listed_name(pattern, &names, tools)
                {
                    reader.add_error(&keys, describe_mismatch(pattern, listed));
                } else if key == except_key {
                    require_match(reader, &keys, pattern, &names);
                }
            }
        }
    }
}

fn describe_mismatch(pattern: &str, suggestion: &str) -> String {
    format!("Nothing that is served matches `{pattern}`. Did you mean `{suggestion}`?")
}

fn find_pattern_error(pattern: &str, is_uri: bool) -> Option<&'static str> {
    let scheme = pattern.split_once(':').map_or("", |(scheme, _)| scheme);
    let is_scheme_char = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
    let has_scheme = !scheme.is_empty() && scheme.chars().all(is_scheme_char);
    if pattern.is_empty() || pattern.trim() != pattern {
        Some("A pattern cannot be empty, or start or end with a space.")
    } else if pattern.contains(['{', '}']) {
        Some("A pattern has no variables or choices. Write `*` for any text.")
    } else if !is_uri && pattern.contains([',', '|', '?', '[', '^', '$', '!']) {
        Some("Write each name as an item of its own. The only wildcard is `*`.")
    } else if is_uri && !has_scheme && pattern != "*" {
        Some("This must be `*`, or start as a URI does: `file:///docs/*`.")
    } else {
        None
    }
}

/// Returns the name that `pattern` was intended for, if it matches none of `names` but matches one
/// ignoring case, or matches its unqualified form.
fn find_listed_name<'a>(
    pattern: &str,
    names: &[&'a str],
    tools: &DefinitionList<Tool>,
) -> Option<&'a str> {
    if names.iter().any(|name| matches_glob(pattern, name)) {
        return None;
    }
    let pattern = pattern.to_lowercase();
    names.iter().copied().find(|name| {
        let origin = tools.find(name).and_then(Tool::origin);
        let unaliased = origin.map(|origin| format!("{}__{}", origin.server, origin.name));
        [Some(*name), unaliased.as_deref()].into_iter().flatten().any(|name| {
            let name = name.to_lowercase();
            matches_glob(&pattern, &name)
                || name.split_once("__").is_some_and(|(_, suffix)| matches_glob(&pattern, suffix))
        })
    })
}

/// A pattern that matches nothing may be for a server that is down, so it is an error only if it
/// resembles an existing name.
fn require_match(reader: &mut ValueReader, keys: Keys, pattern: &str, names: &[&str]) {
    if names.iter().any(|name| matches_glob(pattern, name)) {
        return;
    }
    let message = format!("Nothing that is served matches `{pattern}`.");
    match did_you_mean(pattern.trim_matches('*'), names) {
        suggestion if suggestion.is_empty() => reader.add_warning(keys, &message),
        suggestion => reader.add_error(keys, message + &suggestion),
    }
}

fn require_resource(reader: &mut ValueReader, keys: Keys, pattern: &str, served: &ServedLists) {
    let sources = served.list_sources();
    let message = if pattern.to_lowercase().starts_with("tercet:") {
        "A server's resources can be read without this prefix too. \
         Write the unprefixed URI, which also matches the prefixed form."
            .into()
    } else if let Some(uri) = suggest_file_uri(pattern, &sources) {
        format!("A file URI starts with the source's name. Write `{uri}`.")
    } else if let Some(suggestion) = served.suggest_scheme(pattern) {
        describe_mismatch(pattern, &suggestion)
    } else {
        return match get_source_name(pattern) {
            Some(source) if !sources.contains(&source) => {
                require_match(reader, keys, source, &sources)
            }
            _ if served.has_match(pattern) => {}
            _ => reader.add_warning(keys, format!("Nothing that is served matches `{pattern}`.")),
        };
    };
    reader.add_error(keys, &message);
}

/// Returns the correct URI, if `pattern` has the whole path of a served directory.
fn suggest_file_uri(pattern: &str, directories: &[&str]) -> Option<String> {
    let path = pattern.strip_prefix("file://")?;
    if get_source_name(pattern).is_some_and(|source| directories.contains(&source)) {
        return None;
    }
    let is_served =
        |path: &&Path| directories.iter().any(|name| path.ends_with(name)) && path.is_dir();
    let parent = Path::new(path).ancestors().find(is_served)?.parent()?;
    Some(format!("file:///{}", Path::new(path).strip_prefix(parent).ok()?.display()))
}

/// Extends each exception of `scope` for a declared entry's tool, resource or prompt to the other
/// two, which return the same content.
///
/// A tool or prompt exception does not extend to a trigger that the scope names exactly. A resource
/// exception protects the data, so it always applies. If it covers only some values of a template,
/// or the prompt embeds the resource, the entry checks it on each run.
fn extend_exceptions(scope: &ScopeConfig, entries: &BTreeSet<EntryTriggers>) -> ScopeConfig {
    let mut extended = scope.clone();
    let grants = build_grants_except(&scope.except_resources);
    for EntryTriggers { tool, resource, prompt } in entries {
        let uri = resource.as_deref().map(expand_template);
        if uri.as_ref().is_some_and(|uri| grants.is_excepted(uri)) {
            extended.except_tools.extend(tool.clone());
        }
        if !is_excepted(tool, &scope.except_tools) && !is_excepted(prompt, &scope.except_prompts) {
            continue;
        }
        extended.except_tools.extend(tool.clone().filter(|name| !scope.tools.contains(name)));
        extended.except_prompts.extend(prompt.clone().filter(|name| !scope.prompts.contains(name)));
        let pattern = uri.map(|uri| uri.replace(PLACEHOLDER, "*"));
        extended.except_resources.extend(pattern.filter(|uri| !scope.resources.contains(uri)));
    }
    extended
}

fn is_excepted(name: &Option<String>, exceptions: &[String]) -> bool {
    name.as_ref().is_some_and(|name| exceptions.iter().any(|pattern| matches_glob(pattern, name)))
}

/// The URI of `template` without its query, and with a [`PLACEHOLDER`], which only `*` matches,
/// for each variable.
fn expand_template(template: &str) -> String {
    const MARKER: &str = "TERCET-VARIABLE";
    let Ok(parsed) = UriTemplate::new(template) else { return template.into() };
    let uri = parsed.expand(parsed.variables().into_iter().map(|name| (name, MARKER)));
    uri.split(['?', '#']).next().unwrap_or_default().replace(MARKER, PLACEHOLDER)
}

/// The served items that scope rules are validated against.
#[derive(Clone, Default)]
pub(super) struct ServedLists {
    catalog: Catalog,
    /// Resource URIs. The list can be large, so it is fetched only if templates do not suffice.
    resources: Vec<String>,
}

impl ServedLists {
    /// Fetches the lists that the scopes of `http` need. Cancellation leaves the rest unchanged.
    pub(super) async fn refresh_lists(&mut self, provider: &dyn Provider, http: &HttpConfig) {
        let needs_catalog = |scope: &ScopeConfig| {
            let exceptions = [&scope.except_tools, &scope.except_resources, &scope.except_prompts];
            exceptions.iter().any(|list| !list.is_empty())
                || scope.resources.iter().any(|uri| uri.contains("db:"))
                || scope.databases.is_some()
                || scope.database_role.is_some()
        };
        let cx = &Context::default();
        if http.scopes.values().any(needs_catalog) {
            self.catalog = provider.catalog(cx).await.unwrap_or_default();
        }
        let exceptions =
            Vec::from_iter(http.scopes.values().flat_map(|scope| &scope.except_resources));
        if !exceptions.iter().all(|pattern| self.has_template_for(pattern)) {
            let resources =
                fetch_all_resources(provider, "the sources", cx).await.unwrap_or_default();
            self.resources = resources.iter().map(|resource| resource.uri().into()).collect();
        }
    }

    /// Lists the names of the directories and the databases.
    fn list_sources(&self) -> Vec<&str> {
        let names = self.catalog.templates.keys().filter_map(get_source_name);
        Vec::from_iter(BTreeSet::from_iter(names))
    }

    /// Whether an exception covers a resource, or could cover one of a template's.
    fn has_match(&self, pattern: &str) -> bool {
        let grants = build_grants_except(&[pattern.into()]);
        self.has_template_for(pattern) || self.resources.iter().any(|uri| !grants.may_read(uri))
    }

    /// Whether `pattern` could match a template, ignoring a `tercet://SERVER/` prefix.
    fn has_template_for(&self, pattern: &str) -> bool {
        let start = normalize_prefix(pattern, '*');
        self.catalog.templates.keys().any(|template| {
            let unprefixed = strip_server_prefix(template);
            let prefix = normalize_prefix(unprefixed.as_deref().unwrap_or(template), '{');
            prefix.starts_with(&start) || start.starts_with(&prefix)
        })
    }

    /// Returns `pattern` with its scheme corrected, if a misspelled scheme prevents any match.
    fn suggest_scheme(&self, pattern: &str) -> Option<String> {
        let (scheme, rest) = pattern.split_once(':').filter(|_| !self.has_match(pattern))?;
        let uris = self.catalog.templates.keys().chain(self.resources.iter().map(String::as_str));
        let uris = Vec::from_iter(uris.map(|uri| strip_server_prefix(uri).unwrap_or(uri.into())));
        let schemes =
            BTreeSet::from_iter(uris.iter().filter_map(|uri| Some(uri.split_once(':')?.0)));
        let suggestions = suggest_names(scheme, schemes).into_iter();
        suggestions.map(|scheme| format!("{scheme}:{rest}")).find(|uri| self.has_match(uri))
    }
}

/// Returns the name of the directory or the database in `uri`.
fn get_source_name(uri: &str) -> Option<&str> {
    let rest = ["file:", "git:", "db:"].iter().find_map(|scheme| uri.strip_prefix(scheme))?;
    let name = rest.trim_start_matches('/').split('/').next();
    name.filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)))
}

/// Returns a grant set of all resources except `exceptions`.
fn build_grants_except(exceptions: &[String]) -> GrantSet {
    GrantSet::from_iter([Grant::default().resources(&["*".into()], exceptions)])
}

/// Returns the part of `uri` before `delimiter`. Exceptions ignore case and doubled slashes.
fn normalize_prefix(uri: &str, delimiter: char) -> String {
    uri.split(delimiter).next().unwrap_or_default().to_lowercase().replace('/', "")
}

/// The names of Tercet's SQL tools, by which those of an upstream Tercet are recognised.
const SQL_TOOLS: [&str; 2] = [tercet_sql::QUERY_TOOL_NAME, tercet_sql::SCHEMA_TOOL_NAME];
const TABLE_TEMPLATE_SUFFIX: &str = "tables/{table}";

/// A scope rule that Tercet cannot enforce.
#[derive(Debug, thiserror::Error)]
enum UnenforceableRule {
    #[error(
        "This scope hides a part of `{base_uri}`, but `{tool}` reaches all of its tables. Add the \
         SQL tools to `except_tools`, or hide all of `{base_uri}*`. To hide a table from SQL, use \
         the database's `exclude_tables`, or a `database_role` that cannot read it."
    )]
    HiddenTable { tool: String, base_uri: String },
    #[error(
        "This scope hides a database that `{tool}` would still reach. {reason} Permit both or \
         neither, or add the SQL tools to `except_tools`."
    )]
    SharedData { tool: String, reason: String },
    #[error(
        "This scope hides `{base_uri}` of another server, but that server's `{tool}` does not know \
         the scope. Add the tool to `except_tools`, or serve the database from this file."
    )]
    UpstreamTool { tool: String, base_uri: String },
    #[error(
        "This scope has a `database_role`, but `{tool}` belongs to another server, which would not \
         apply it. Add the tool to `except_tools`."
    )]
    UpstreamRole { tool: String },
}

/// Checks that each SQL tool in `catalog` that `grant` permits obeys the grant's `db://` patterns.
fn check_database_rules(grant: &Grant, catalog: &Catalog) -> Result<(), UnenforceableRule> {
    let grants = Arc::new(GrantSet::from_iter([grant.clone()]));
    for definition in catalog.tools.iter().filter(|tool| grants.may_call(tool.name())) {
        let tool = definition.name().to_owned();
        let get_coverage = |base_uri: &String| grant.resources.get_coverage(base_uri);
        if let Some(targets) = definition.targets() {
            let is_partial = |uri: &String| get_coverage(uri) == Some(Coverage::Partial);
            if let Some(base_uri) = targets.base_uris().into_iter().find(is_partial) {
                return Err(UnenforceableRule::HiddenTable { tool, base_uri });
            }
            if let Err(error) = grants.restrict_tool(definition) {
                return Err(UnenforceableRule::SharedData { tool, reason: error.to_string() });
            }
        } else if definition.origin().is_some_and(|origin| SQL_TOOLS.contains(&&*origin.name)) {
            if grant.database_role.is_some() {
                return Err(UnenforceableRule::UpstreamRole { tool });
            }
            let is_hidden =
                |uri: &String| !matches!(get_coverage(uri), None | Some(Coverage::Full));
            if let Some(base_uri) = list_upstream_databases(catalog).into_iter().find(is_hidden) {
                return Err(UnenforceableRule::UpstreamTool { tool, base_uri });
            }
        }
    }
    Ok(())
}

/// The base URIs of the databases that other Tercet servers serve, as they are listed.
fn list_upstream_databases(catalog: &Catalog) -> Vec<String> {
    let local_targets = catalog.tools.iter().find_map(Tool::targets);
    let local = local_targets.map(|targets| targets.base_uris()).unwrap_or_default();
    let base_uris =
        catalog.templates.keys().filter_map(|uri| uri.strip_suffix(TABLE_TEMPLATE_SUFFIX));
    let databases = base_uris.filter(|uri| uri.contains("db://")).map(String::from);
    databases.filter(|uri| !local.contains(uri)).collect()
}
