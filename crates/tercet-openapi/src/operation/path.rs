//! The path of an operation, with its variables.

use indexmap::IndexSet;
use percent_encoding::percent_decode_str;
use tercet::matches_glob;

use crate::error::OperationError;

const MAX_PATH_BYTES: usize = 2000;

pub(crate) enum PathPart {
    Literal(String),
    /// A variable, and whether `{+name}` or `{name+}` lets it span several segments.
    Variable(String, bool),
}

/// A key of `paths`. Documents also append a query to it, or a fragment that makes it unique.
pub(crate) struct PathTemplate {
    /// The path as written, with a leading `/` and without its query and fragment.
    pub(crate) text: String,
    pub(crate) parts: Vec<PathPart>,
    /// The literal pairs of its query.
    pub(crate) query: Vec<String>,
    /// The name and the variable of each pair `name={variable}` of its query.
    pub(super) query_variables: Vec<(String, String)>,
}

impl PathTemplate {
    /// A segment `:name`, as routers write it, is a variable if `is_declared` accepts its name.
    pub(super) fn parse(
        key: &str,
        is_declared: impl Fn(&str) -> bool,
    ) -> Result<Self, OperationError> {
        let key = key.trim().split('#').next().unwrap_or_default();
        let (path, query) = key.split_once('?').unwrap_or((key, ""));
        // In `/a{?b,c}`, the query's parameters are declared like any others.
        let path = if query.ends_with('}') { path.trim_suffix('{') } else { path };
        let segments =
            path.trim_prefix('/').split('/').map(|segment| match segment.strip_prefix(':') {
                Some(name) if is_declared(name) => format!("/{{{name}}}"),
                _ => format!("/{segment}"),
            });
        let text: String = segments.collect();
        let decoded = percent_decode_str(&text).decode_utf8_lossy();
        let has_dot_segment = decoded.split(['/', '\\']).any(|part| matches!(part, "." | ".."));
        let is_valid = !has_dot_segment && !key.contains(char::is_control);
        (is_valid && key.len() <= MAX_PATH_BYTES).ok_or(OperationError::InvalidPath)?;

        let mut pieces = text.split('{');
        let mut parts = vec![PathPart::Literal(pieces.next().unwrap_or_default().into())];
        for piece in pieces {
            let (variable, literal) = piece.split_once('}').ok_or(OperationError::InvalidPath)?;
            let name = variable.trim_matches(['+', '*']);
            (!name.is_empty()).ok_or(OperationError::InvalidPath)?;
            parts.push(PathPart::Variable(name.into(), name != variable));
            parts.push(PathPart::Literal(literal.into()));
        }
        let pairs = query.split('&').filter(|pair| !pair.is_empty() && !pair.contains(['{', '}']));
        let query_variables = query.split('&').filter_map(|pair| {
            let (name, value) = pair.split_once('=')?;
            Some((name.into(), value.strip_circumfix('{', '}')?.into()))
        });
        let (query, query_variables) =
            (pairs.map(String::from).collect(), query_variables.collect());
        Ok(Self { parts, query, query_variables, text })
    }

    pub(crate) fn list_variables(&self) -> IndexSet<&str> {
        let variables = self.parts.iter().filter_map(|part| match part {
            PathPart::Variable(name, _) => Some(name.as_str()),
            PathPart::Literal(_) => None,
        });
        variables.collect()
    }

    /// Whether a server would route `path`, which is an expansion of `general`, to this template:
    /// it matches too, and has more literal text in one segment and less in none.
    pub(crate) fn overrides_template(&self, general: &Self, path: &str) -> bool {
        let split = |text| str::trim_end_matches(text, '/').split('/');
        let mut is_more_specific = false;
        let mut segments = split(&self.text).zip(split(&general.text)).zip(split(path));
        [&*general.text, path].map(|text| split(text).count()) == [split(&self.text).count(); 2]
            && segments.all(|((specific, general), actual)| {
                let [specific, general] = [specific, general].map(convert_to_glob);
                let [length, general_length] =
                    [&specific, &general].map(|glob| glob.replace('*', "").len());
                is_more_specific |= length > general_length;
                length >= general_length
                    && matches_glob(&specific, &percent_decode_str(actual).decode_utf8_lossy())
            })
            && is_more_specific
    }
}

/// Decodes `segment`, and replaces each of its variables by `*`.
fn convert_to_glob(segment: &str) -> String {
    let literals =
        segment.split('{').map(|piece| piece.split_once('}').map_or(piece, |(_, rest)| rest));
    percent_decode_str(&Vec::from_iter(literals).join("*")).decode_utf8_lossy().into()
}
