//! Decides which part owns a URI, and rewrites a server's URIs where they would be ambiguous.
//!
//! Each URI of a server can also be written with the server's prefix. That form is listed unless the
//! plain form resolves only to that server, so no server can shadow another's resource.

use std::collections::HashSet;
use std::sync::Arc;

use tercet::protocol::skills::{self, Skill};
use tercet::protocol::{CacheHint, Resource, ResourceTemplate, Tool, apps};
use tercet::provider::{Catalog, DefinitionList, Keyed};
use tercet::{RawObject, TemplateIndex};

use super::{Part, strip_uri_prefix};
use crate::has_equal_items;

/// The resources, templates and skills that a part has listed.
#[derive(Clone, Default)]
pub(super) struct Claims {
    pub resources: Option<DefinitionList<Resource>>,
    templates: DefinitionList<ResourceTemplate>,
    template_index: Option<Arc<TemplateIndex>>,
    skill_directories: Option<Arc<HashSet<String>>>,
}

#[derive(Clone, Default)]
pub(super) struct UriOwnership {
    pub current: Claims,
    pub cache: CacheHint,
    /// The claims of the first list, which take precedence over another server's later claims.
    initial: Claims,
    /// The views of its tools, which need not be listed. They take precedence over other claims.
    views: Arc<HashSet<String>>,
}

impl UriOwnership {
    pub(super) fn set_resources(&mut self, resources: DefinitionList<Resource>, cache: CacheHint) {
        self.initial.resources.get_or_insert_with(|| resources.clone());
        (self.current.resources, self.cache) = (Some(resources), cache);
    }

    pub(super) fn set_catalog(&mut self, catalog: &Catalog) {
        self.views = Arc::new(catalog.tools.iter().filter_map(Tool::view_uri).collect());
        let Claims { templates, template_index, .. } = &mut self.current;
        if template_index.is_none() || !has_equal_items(templates, &catalog.templates) {
            let index = Arc::new(TemplateIndex::from_texts(catalog.templates.keys()));
            self.initial.template_index.get_or_insert_with(|| index.clone());
            (*templates, *template_index) = (catalog.templates.clone(), Some(index));
        }
    }

    pub(super) fn set_skills(&mut self, skills: &[Skill]) {
        let directories = skills.iter().map(|skill| skill.directory_uri().to_owned());
        let directories = Arc::new(HashSet::from_iter(directories));
        self.initial.skill_directories.get_or_insert_with(|| directories.clone());
        self.current.skill_directories = Some(directories);
    }
}

impl Claims {
    pub(super) fn lists_uri(&self, uri: &str) -> bool {
        self.resources.as_ref().is_some_and(|listed| listed.find(uri).is_some())
    }

    fn covers_uri(&self, uri: &str) -> bool {
        self.lists_uri(uri) || self.get_specificity(uri).is_some() || self.is_in_skill(uri)
    }

    fn is_in_skill(&self, uri: &str) -> bool {
        let mut ancestors = uri.match_indices('/').map(|(end, _)| &uri[..end]).chain([uri]);
        (self.skill_directories.as_ref())
            .is_some_and(|directories| ancestors.any(|ancestor| directories.contains(ancestor)))
    }

    /// The specificity of the most specific template that matches `uri`.
    pub(super) fn get_specificity(&self, uri: &str) -> Option<usize> {
        Some(self.template_index.as_ref()?.find_match(uri)?.template.specificity())
    }

    pub(super) fn uses_scheme_of(&self, uri: &str) -> bool {
        let scheme = uri.split_inclusive(':').next().unwrap_or(uri);
        has_key_with_prefix(&self.templates, scheme)
            || has_key_with_prefix(self.resources.as_deref().unwrap_or_default(), scheme)
    }
}

/// Whether a key of `items`, which are sorted by key, starts with `prefix`.
fn has_key_with_prefix<T: Keyed>(items: &[T], prefix: &str) -> bool {
    let nearest = items.get(items.partition_point(|item| item.key() < prefix));
    nearest.is_some_and(|item| item.key().starts_with(prefix))
}

/// A snapshot of the claims of all parts. Parts are identified by their indexes.
pub(super) struct UriMap<'a> {
    pub parts: &'a [Part],
    pub ownership: Arc<Vec<UriOwnership>>,
}

impl UriMap<'_> {
    /// Whether a local part claims `uri`, in which case no server can own it.
    pub(super) fn is_local(&self, uri: &str) -> bool {
        let mut parts = self.parts.iter().zip(self.ownership.iter());
        parts.any(|(part, ownership)| !part.is_server() && ownership.current.covers_uri(uri))
    }

    /// The servers that have `uri` as a view, or else that list it or a template or skill with it.
    pub(super) fn find_claimants(&self, uri: &str) -> Vec<usize> {
        let mut claimants = self.find_servers(|index| self.ownership[index].views.contains(uri));
        if claimants.is_empty() {
            claimants = self.find_servers(|index| self.ownership[index].current.covers_uri(uri));
        }
        let is_initial = |index: &usize| self.ownership[*index].initial.covers_uri(uri);
        if claimants.len() > 1 && claimants.iter().any(is_initial) {
            claimants.retain(is_initial);
        }
        claimants
    }

    /// The servers that an unprefixed `uri` can refer to. Resources need not be listed, so without
    /// a claimant these are the servers that use its scheme, or else all servers.
    pub(super) fn find_candidates(&self, uri: &str) -> Vec<usize> {
        if self.is_local(uri) {
            return Vec::new();
        }
        let non_empty = |servers: Vec<usize>| Some(servers).filter(|servers| !servers.is_empty());
        let uses_scheme = |index: usize| {
            self.ownership[index].current.uses_scheme_of(uri)
                || uri.starts_with(skills::URI_PREFIX) && self.parts[index].has_skills()
                || uri.starts_with(apps::URI_PREFIX) && !self.ownership[index].views.is_empty()
        };
        non_empty(self.find_claimants(uri))
            .or_else(|| non_empty(self.find_servers(uses_scheme)))
            .unwrap_or_else(|| self.find_servers(|_| true))
    }

    fn find_servers(&self, predicate: impl Fn(usize) -> bool) -> Vec<usize> {
        let servers = (0..self.parts.len()).filter(|&index| self.parts[index].is_server());
        servers.filter(|&index| predicate(index)).collect()
    }

    /// Returns `uri` with the prefix of the server at `index`, unless it resolves only there.
    pub(super) fn rewrite_uri(&self, index: usize, uri: &str) -> Option<String> {
        self.parts[index].is_server().then_some(())?;
        (strip_uri_prefix(self.parts, uri).is_some() || self.find_candidates(uri) != [index])
            .then(|| self.parts[index].qualify_uri(uri))?
    }

    /// Like `rewrite_uri`, but leaves a `uri` that no part claims unchanged.
    fn rewrite_claimed_uri(&self, index: usize, uri: &str) -> Option<String> {
        let is_claimed = strip_uri_prefix(self.parts, uri).is_some()
            || self.is_local(uri)
            || !self.find_claimants(uri).is_empty();
        self.rewrite_uri(index, uri).filter(|_| is_claimed)
    }

    /// Returns a content `block` of the server at `index` with its URI rewritten, if that changes it.
    pub(super) fn rewrite_block(&self, index: usize, block: RawObject) -> Option<RawObject> {
        if block.get_str("type")? == "resource_link" {
            let uri = block.get_str("uri")?;
            // A host fetches an HTTP URL directly.
            let uri = match uri.starts_with("https://") || uri.starts_with("http://") {
                true => self.rewrite_claimed_uri(index, &uri),
                false => self.rewrite_uri(index, &uri),
            };
            return Some(block.with("uri", uri?));
        }
        let embedded = block.get("resource")?.to_object()?;
        let uri = self.rewrite_claimed_uri(index, &embedded.get_str("uri")?)?;
        Some(block.with("resource", embedded.with("uri", uri)))
    }
}
