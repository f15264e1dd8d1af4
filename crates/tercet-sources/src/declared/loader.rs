//! The state of loading one entry: its parameters, and the errors found so far.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::Arc;

use tercet::did_you_mean;

use super::LoadContext;
use super::error::{Diagnostics, KeyPath};
use super::format::Entry;
use super::params::Params;
use super::template::{Segment, Template};

/// Loads one entry. It continues after an error, so that all errors are reported together.
pub(super) struct Loader<'a> {
    pub name: &'a str,
    pub entry: &'a Entry,
    pub context: &'a LoadContext,
    pub params: Arc<Params>,
    pub diagnostics: Diagnostics<'a>,
    /// The parameters that the body or `prompt_text` refers to.
    pub used_params: HashSet<String>,
}

impl<'a> Loader<'a> {
    pub(super) fn new(name: &'a str, entry: &'a Entry, context: &'a LoadContext) -> Self {
        let mut diagnostics = Diagnostics { entry_name: name, errors: Vec::new() };
        let params = Arc::new(Params::new(&entry.params, &mut diagnostics));
        Self { name, entry, context, params, diagnostics, used_params: HashSet::new() }
    }

    pub(super) fn add_error(&mut self, path: KeyPath, message: impl Into<String>) {
        self.diagnostics.add_error(path, message);
    }

    pub(super) fn ok_or_report<T>(
        &mut self,
        path: KeyPath,
        result: Result<T, impl Display>,
    ) -> Option<T> {
        result.map_err(|error| self.add_error(path, error.to_string())).ok()
    }

    /// Parses `text` without expanding `${VAR}`, since clients receive it.
    pub(super) fn parse_text(&mut self, path: KeyPath, text: &str) -> Template {
        self.build_template(path, vec![(text, String::new())])
    }

    /// Expands the variables in `text`, and parses its parameters.
    pub(super) fn expand_text(&mut self, path: KeyPath, text: &str) -> Option<Template> {
        let segments = self.ok_or_report(path, self.context.variables.split_segments(text))?;
        Some(self.build_template(path, segments))
    }

    fn build_template(&mut self, path: KeyPath, segments: Vec<Segment>) -> Template {
        let suffixes = segments.iter().flat_map(|(source, _)| source.split("{{").skip(1));
        for name in suffixes.filter_map(|suffix| Some(suffix.split_once("}}")?.0.trim())) {
            if self.entry.params.contains_key(name) {
                let message = format!("Write the parameter in single braces: `{{{name}}}`.");
                self.add_error(path, message);
            }
        }
        let template = Template::parse(segments);
        for name in template.params() {
            self.require_param(
                path,
                name,
                &format!(" For literal braces, write `{{{{{name}}}}}`."),
            );
            self.used_params.insert(name.into());
        }
        template
    }

    /// Reports an error if `templates` use more than one list parameter, which is ambiguous.
    pub(super) fn require_one_list(&mut self, path: KeyPath, templates: &[Template]) {
        let names = templates.iter().flat_map(Template::params);
        if names.filter(|name| self.params.is_list(name)).collect::<HashSet<_>>().len() > 1 {
            let message = "This is repeated for each item of a list, so it can take only one list.";
            self.add_error(path, message);
        }
    }

    pub(super) fn require_param(&mut self, path: KeyPath, name: &str, extra_hint: &str) {
        if self.entry.params.contains_key(name) {
            return;
        }
        let mut hint = did_you_mean(name, self.params.names());
        if hint.is_empty() {
            hint = format!(" Declare it under `[expose.{}.params.{name}]`.{extra_hint}", self.name);
        }
        self.add_error(path, format!("There is no parameter `{name}`.{hint}"));
    }

    /// Reports each unused parameter, which a caller would mistake for a working filter.
    pub(super) fn require_all_used(&mut self) {
        for name in self.entry.params.keys().filter(|name| !self.used_params.contains(*name)) {
            let placeholder =
                if self.entry.sql.is_some() { format!(":{name}") } else { format!("{{{name}}}") };
            let message = format!("This parameter is unused. Reference it as `{placeholder}`.");
            self.diagnostics.add_error(&["params", name], message);
        }
    }
}
