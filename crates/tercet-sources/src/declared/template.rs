//! Text with `{name}` placeholders. A value is substituted once, and never parsed as syntax.

use tercet::RawObject;

use crate::http::list_items;

/// Source text, which can contain parameters, and the literal value of the variable after it.
pub(super) type Segment<'a> = (&'a str, String);

#[derive(Clone, Default)]
pub(super) struct Template(Vec<Part>);

#[derive(Clone)]
enum Part {
    Literal(String),
    Param(String),
}

impl Template {
    /// Parses `segments`. Only braces around a name are a placeholder, so JSON and code need no
    /// escapes. `{{name}}` is the literal text `{name}`.
    pub(super) fn parse<'a>(segments: impl IntoIterator<Item = Segment<'a>>) -> Self {
        let mut template = Self::default();
        for (source, expanded) in segments {
            template.push_source(source);
            template.push_literal(&expanded);
        }
        template
    }

    fn push_source(&mut self, mut text: &str) {
        while let Some((head, after)) = text.split_once('}') {
            match head.rsplit_once('{').filter(|(_, name)| is_name(name)) {
                Some((before, name)) if before.ends_with('{') && after.starts_with('}') => {
                    self.push_literal(before);
                    self.push_literal(name);
                }
                Some((before, name)) => {
                    self.push_literal(before);
                    self.0.push(Part::Param(name.into()));
                }
                None => self.push_literal(&text[..=head.len()]),
            }
            text = after;
        }
        self.push_literal(text);
    }

    fn push_literal(&mut self, text: &str) {
        match self.0.last_mut() {
            _ if text.is_empty() => {}
            Some(Part::Literal(literal)) => literal.push_str(text),
            _ => self.0.push(Part::Literal(text.into())),
        }
    }

    pub(super) fn params(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Param(name) => Some(name.as_str()),
            Part::Literal(_) => None,
        })
    }

    pub(super) fn is_literal(&self) -> bool {
        self.params().next().is_none()
    }

    /// Returns the text before the first parameter.
    pub(super) fn prefix(&self) -> &str {
        if let Some(Part::Literal(text)) = self.0.first() { text } else { "" }
    }

    /// Returns the text with `_` in place of each parameter.
    pub(super) fn to_literal_text(&self) -> String {
        let Ok(text) = self.render::<!>(|_, _| Ok("_".into()));
        text
    }

    /// Returns the parameter's name if the template is exactly one placeholder.
    pub(super) fn as_param(&self) -> Option<&str> {
        self.params().next().filter(|_| self.0.len() == 1)
    }

    /// Renders the text, calling `get_value` with each parameter's name and the preceding text.
    pub(super) fn render<E>(
        &self,
        mut get_value: impl FnMut(&str, &str) -> Result<String, E>,
    ) -> Result<String, E> {
        let mut text = String::new();
        for part in &self.0 {
            match part {
                Part::Literal(literal) => text += literal,
                Part::Param(name) => text += &get_value(name, &text)?,
            }
        }
        Ok(text)
    }

    /// Renders the text with lists joined by `,`. Returns `None` if `values` lacks a parameter.
    pub(super) fn try_render(&self, values: &RawObject) -> Option<String> {
        self.render(|name, _| {
            values.get_non_null(name).map(|value| list_items(value).join(",")).ok_or(())
        })
        .ok()
    }

    /// Renders the text with lists joined by `, `. An omitted parameter is empty.
    pub(super) fn render_text(&self, values: &RawObject) -> String {
        let get_items = |name: &str| values.get_non_null(name).map_or_default(list_items);
        let Ok(text) = self.render::<!>(|name, _| Ok(get_items(name).join(", ")));
        text
    }
}

/// Returns the values for `templates` once for each item of their list parameter, if any.
pub(super) fn expand_list(templates: &[Template], values: &RawObject) -> Vec<RawObject> {
    let names = || templates.iter().flat_map(Template::params);
    let mut bindings: RawObject =
        names().filter_map(|name| Some((name.to_owned(), values.get(name)?.clone()))).collect();
    let Some((name, list)) = names().find_map(|name| Some((name, bindings.get(name)?.to_array()?)))
    else {
        return vec![bindings];
    };
    // Otherwise each item's clone would copy the whole list.
    bindings.remove(name);
    list.into_iter().map(|item| bindings.clone().with(name.to_owned(), item)).collect()
}

/// Whether `text` can name a parameter or a variable.
pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
