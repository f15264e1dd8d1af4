//! The tools, resources and prompts that a caller may use.

use std::collections::BTreeSet;
use std::sync::Arc;

use tercet::protocol::{Arguments, Tool};
use tercet::provider::{Caller, Context, IsolationError, Permissions};
use tercet::{Provider, UriTemplate, matches_glob};
use tokio::sync::watch;

use super::Access;
use super::uri_patterns::{Coverage, NormalizedUri, PLACEHOLDER, UriPatterns};

/// A set of permitted tools, resources and prompts, empty by default. In a pattern, `*` matches any
/// text. An exception applies only to the grant that contains it.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Grant {
    tools: NamePatterns,
    pub(crate) resources: UriPatterns,
    prompts: NamePatterns,
    has_instructions: bool,
    pub(crate) database_role: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct NamePatterns {
    allowed: Vec<String>,
    excepted: Vec<String>,
}

impl Grant {
    /// Returns a grant of all tools, resources and prompts.
    pub fn allow_all() -> Self {
        let wildcard = &["*".to_owned()];
        Self::default().tools(wildcard, &[]).resources(wildcard, &[]).prompts(wildcard, &[])
    }

    /// Sets the `allowed` and `excepted` tool name patterns.
    pub fn tools(self, allowed: &[String], excepted: &[String]) -> Self {
        Self { tools: NamePatterns { allowed: allowed.into(), excepted: excepted.into() }, ..self }
    }

    /// Sets the `allowed` and `excepted` URI patterns. An exception, or a pattern that ends in `/`,
    /// also matches all URIs below it. Exceptions ignore case and apply after any server prefix, so
    /// write them without one.
    pub fn resources(self, allowed: &[String], excepted: &[String]) -> Self {
        let databases = self.resources.databases;
        Self { resources: UriPatterns { databases, ..UriPatterns::new(allowed, excepted) }, ..self }
    }

    /// Limits the SQL tools and the `db://` resources to the databases that `patterns` match. With
    /// `None`, the resource patterns alone decide.
    pub fn databases(mut self, patterns: Option<&[String]>) -> Self {
        self.resources.databases = patterns.map(Vec::from);
        self
    }

    /// Sets the role as which this grant's databases are queried. It also applies to the access
    /// that a caller's other grants give to those databases.
    pub fn database_role(self, role: Option<&str>) -> Self {
        Self { database_role: role.map(String::from), ..self }
    }

    /// Sets the `allowed` and `excepted` prompt name patterns.
    pub fn prompts(self, allowed: &[String], excepted: &[String]) -> Self {
        Self {
            prompts: NamePatterns { allowed: allowed.into(), excepted: excepted.into() },
            ..self
        }
    }

    /// Sets whether the server's instructions are visible. They can mention hidden items.
    pub fn instructions(self, has_instructions: bool) -> Self {
        Self { has_instructions, ..self }
    }
}

impl NamePatterns {
    fn contains(&self, name: &str) -> bool {
        let is_match = |pattern: &String| matches_glob(pattern, name);
        self.allowed.iter().any(is_match) && !self.excepted.iter().any(is_match)
    }

    fn is_everything(&self) -> bool {
        self.excepted.is_empty() && self.allowed.iter().any(|pattern| pattern == "*")
    }
}

/// The union of several [`Grant`]s.
#[derive(Debug, Default, PartialEq)]
pub struct GrantSet(Vec<Grant>);

impl FromIterator<Grant> for GrantSet {
    fn from_iter<I: IntoIterator<Item = Grant>>(grants: I) -> Self {
        Self(grants.into_iter().collect())
    }
}

impl GrantSet {
    /// Whether `tool` may be listed and called.
    pub fn may_call(&self, tool: &str) -> bool {
        self.0.iter().any(|grant| grant.tools.contains(tool))
    }

    /// Whether an exception covers `tool`, and no other grant permits it.
    pub fn is_tool_excepted(&self, tool: &str) -> bool {
        let mut patterns = self.0.iter().flat_map(|grant| &grant.tools.excepted);
        patterns.any(|pattern| matches_glob(pattern, tool)) && !self.may_call(tool)
    }

    /// Whether `prompt` may be listed and requested.
    pub fn may_get_prompt(&self, prompt: &str) -> bool {
        self.0.iter().any(|grant| grant.prompts.contains(prompt))
    }

    /// Whether the resource at `uri` may be listed and read.
    pub fn may_read(&self, uri: &str) -> bool {
        self.matches_uri(uri, UriPatterns::contains)
    }

    /// Whether `tool` may access all of the database at `base_uri`, such as `db://shop/`.
    ///
    /// One grant must have both the tool and all of the database's tables. A grant with the tool
    /// and no pattern for `db:` inherits the databases of the grants with such patterns and without
    /// the tool. If there is no such grant, it permits every database.
    pub fn may_reach(&self, tool: &str, base_uri: &str) -> bool {
        let (with_tool, without_tool): (Vec<_>, Vec<_>) =
            self.0.iter().partition(|grant| grant.tools.contains(tool));
        let get_coverage = |grant: &Grant| grant.resources.get_coverage(base_uri);
        let others: Vec<_> = without_tool.into_iter().filter_map(get_coverage).collect();
        let is_inherited = others.is_empty() || others.contains(&Coverage::Full);
        let mut coverages = with_tool.into_iter().map(get_coverage);
        coverages.any(|coverage| coverage.map_or(is_inherited, |kind| kind == Coverage::Full))
    }

    /// Returns the distinct roles of the grants whose databases include the one at `base_uri`.
    pub fn list_roles(&self, base_uri: &str) -> Vec<String> {
        let grants = self.0.iter().filter(|grant| grant.resources.has_database(base_uri));
        Vec::from_iter(BTreeSet::from_iter(grants.filter_map(|grant| grant.database_role.clone())))
    }

    /// Whether an exception covers `uri`, and no other grant permits it.
    pub fn is_excepted(&self, uri: &str) -> bool {
        self.matches_uri(uri, UriPatterns::is_excepted) && !self.may_read(uri)
    }

    /// Whether the server's instructions are visible. Always true for an unrestricted caller.
    pub(crate) fn may_read_instructions(&self) -> bool {
        self.is_everything() || self.0.iter().any(|grant| grant.has_instructions)
    }

    /// Returns the definition of `tool` restricted to these grants, or `None` if it is hidden.
    ///
    /// # Errors
    /// If the tool cannot be restricted to the permitted databases.
    pub fn restrict_tool(self: &Arc<Self>, tool: &Tool) -> Result<Option<Tool>, IsolationError> {
        if !self.may_call(tool.name()) {
            return Ok(None);
        }
        let Some(targets) = tool.targets() else { return Ok(Some(tool.clone())) };
        if targets.base_uris().iter().all(|base_uri| self.may_reach(tool.name(), base_uri)) {
            return Ok(Some(tool.clone()));
        }
        let permissions =
            RequestPermissions { grants: self.clone(), tool: Some(tool.name().into()) };
        // A middleware in between may have renamed the tool.
        Ok(targets
            .restrict_tool(&permissions)?
            .map(|restricted| restricted.with("name", tool.name())))
    }

    /// Returns `cx` with these grants as its permissions. `tool` is the called tool, if any.
    pub(super) fn attach_to(self: &Arc<Self>, cx: &Context, tool: Option<&str>) -> Context {
        let permissions = RequestPermissions { grants: self.clone(), tool: tool.map(Into::into) };
        cx.clone().with_permissions(permissions)
    }

    /// Whether nothing is hidden.
    pub fn is_everything(&self) -> bool {
        self.has_all_resources()
            && self.0.iter().all(|grant| grant.database_role.is_none())
            && self.0.iter().any(|grant| grant.tools.is_everything())
            && self.0.iter().any(|grant| grant.prompts.is_everything())
    }

    /// Whether `template` can expand to a readable URI, once its variables have `values`.
    pub(super) fn may_expand(&self, template: &str, values: &Arguments) -> bool {
        let Ok(template) = UriTemplate::new(template) else { return self.has_all_resources() };
        let get_value = |name| (name, values.get(name).map_or(PLACEHOLDER, String::as_str));
        match template.expand(template.variables().into_iter().map(get_value)) {
            directory if directory.ends_with('/') => self.may_read_below(&directory),
            uri => self.matches_uri(&uri, UriPatterns::contains_some),
        }
    }

    /// Whether `uri` is readable, or is a directory that contains a readable resource.
    pub(super) fn may_subscribe(&self, uri: &str) -> bool {
        self.may_read(uri) || uri.ends_with('/') && self.may_read_below(uri)
    }

    fn may_read_below(&self, base_uri: &str) -> bool {
        self.matches_uri(&format!("{base_uri}{PLACEHOLDER}"), UriPatterns::contains_some)
    }

    pub(super) fn has_all_resources(&self) -> bool {
        self.0.iter().any(|grant| grant.resources.is_everything())
    }

    pub(super) fn has_resource_exceptions(&self) -> bool {
        !self.has_all_resources() && self.0.iter().any(|grant| grant.resources.has_exceptions())
    }

    pub(super) fn has_no_resources(&self) -> bool {
        self.0.iter().all(|grant| grant.resources.allowed.is_empty())
    }

    /// Whether all resources are permitted, or `predicate` is true for `uri` in some grant.
    fn matches_uri(&self, uri: &str, predicate: fn(&UriPatterns, &NormalizedUri) -> bool) -> bool {
        self.has_all_resources()
            || NormalizedUri::new(uri)
                .is_some_and(|uri| self.0.iter().any(|grant| predicate(&grant.resources, &uri)))
    }
}

/// A handle to a caller's current grants, to be set as its [details](Caller::with_details).
/// Callers that share one `Arc<GrantSet>` also share their filtered lists.
pub struct GrantHandle {
    pub(super) grants: watch::Receiver<Arc<GrantSet>>,
    pub(super) key: [u8; 32],
}

impl GrantHandle {
    /// Creates a handle that watches `grants`. `key` encrypts cursors, so replicas must share it.
    pub fn new(grants: watch::Receiver<Arc<GrantSet>>, key: [u8; 32]) -> Self {
        Self { grants, key }
    }

    /// Returns the current grants of `caller`, if it has a handle.
    pub fn get_grants(caller: &Caller) -> Option<Arc<GrantSet>> {
        caller.details().map(Self::grants)
    }

    pub(super) fn grants(&self) -> Arc<GrantSet> {
        self.grants.borrow().clone()
    }
}

/// Adapts the grants of one request to [`Permissions`], which sources query.
struct RequestPermissions {
    grants: Arc<GrantSet>,
    /// The tool that is being called or listed.
    tool: Option<String>,
}

impl Permissions for RequestPermissions {
    fn may_read(&self, uri: &str) -> bool {
        self.grants.may_read(uri)
    }

    fn may_read_all(&self) -> bool {
        self.grants.has_all_resources()
    }

    fn may_read_below(&self, base_uri: &str) -> bool {
        self.grants.may_read_below(base_uri)
    }

    fn is_excepted(&self, uri: &str) -> bool {
        self.grants.is_excepted(uri)
    }

    fn has_exceptions(&self) -> bool {
        self.grants.has_resource_exceptions()
    }

    fn may_access(&self, base_uri: &str) -> bool {
        self.tool.as_ref().is_some_and(|tool| self.grants.may_reach(tool, base_uri))
    }

    fn list_roles(&self, base_uri: &str) -> Vec<String> {
        self.grants.list_roles(base_uri)
    }

    fn restrict_provider(&self, provider: Arc<dyn Provider>) -> Arc<dyn Provider> {
        Arc::new(Access::new(provider))
    }
}
