//! RFC 6570 URI templates. The RFC defines only expansion; matching is its inverse.
//!
//! Matching has two steps: a regular expression finds each expression's part of the URI, and the
//! expression's operator says how that part divides among its variables.

mod index;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::OnceLock;

use iri_string::spec::UriSpec;
use iri_string::template::simple_context::SimpleContext;
use iri_string::template::{UriTemplateStr, UriTemplateString};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use regex::Regex;

pub use self::index::{TemplateIndex, TemplateMatch};

/// A template such as `db://shop/tables/{table}` or `file:///{+path}{?revision}`.
///
/// ```
/// let template = tercet::UriTemplate::new("notes://{project}/{name}{?tag}")?;
/// let variables = template.matches("notes://work/Q3%20plan?tag=draft").unwrap();
/// assert_eq!(variables["name"].text(), "Q3 plan");
/// assert_eq!(template.expand([("project", "a/b"), ("name", "c")]), "notes://a%2Fb/c");
/// # Ok::<(), tercet::TemplateError>(())
/// ```
#[derive(Clone)]
pub struct UriTemplate {
    original: String,
    /// The template with non-ASCII literals encoded: the RFC allows them, `iri_string` does not.
    parsed: UriTemplateString,
    /// Built on first use, so that unused templates add no startup time.
    matcher: OnceLock<Option<Matcher>>,
}

/// The reason why a URI template is invalid.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct TemplateError(String);

/// The value of a variable in a matched URI, percent-decoded.
#[derive(Clone, Debug)]
pub struct Variable {
    /// The items, percent-encoded and joined by `delimiter`. They decode to valid UTF-8.
    encoded: String,
    /// The character between the items in `encoded`.
    delimiter: char,
    /// The character between the items in [`text`](Self::text).
    separator: char,
    /// Decoded on first use, since a list takes many times the memory of its text.
    items: OnceLock<Vec<String>>,
}

impl Variable {
    /// The value as one string. For `{/path*}` that is the segments joined by `/`.
    pub fn text(&self) -> String {
        let joined = self.encoded.replace(self.delimiter, self.separator.encode_utf8(&mut [0; 4]));
        decode_percent(&joined).into_owned()
    }

    /// The value as a list: split at unencoded commas, or with one item per repetition.
    pub fn items(&self) -> &[String] {
        self.items.get_or_init(|| self.decode_items().map(Cow::into_owned).collect())
    }

    /// The length of [`items`](Self::items), without decoding them.
    pub fn item_count(&self) -> usize {
        self.encoded.matches(self.delimiter).count() + 1
    }

    fn decode_items(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.encoded.split(self.delimiter).map(decode_percent)
    }
}

impl PartialEq for Variable {
    fn eq(&self, other: &Self) -> bool {
        self.separator == other.separator && self.decode_items().eq(other.decode_items())
    }
}

impl Eq for Variable {}

fn decode_percent(encoded: &str) -> Cow<'_, str> {
    percent_decode_str(encoded).decode_utf8_lossy()
}

impl UriTemplate {
    /// Parses `template`.
    ///
    /// # Errors
    /// If `template` violates RFC 6570, or has a variable name that is not ASCII.
    pub fn new(template: &str) -> Result<Self, TemplateError> {
        let mut expressions = split_template(template).filter_map(|(_, expression)| expression);
        let reject =
            || TemplateError("invalid URI template: a variable's name must be ASCII".into());
        expressions.all(str::is_ascii).ok_or_else(reject)?;
        let ascii = utf8_percent_encode(template, &AsciiSet::EMPTY).to_string();
        let parsed =
            UriTemplateStr::new(&ascii).map_err(|error| TemplateError(error.to_string()))?;
        Ok(Self { original: template.into(), parsed: parsed.to_owned(), matcher: OnceLock::new() })
    }

    /// The original text of the template.
    pub fn as_str(&self) -> &str {
        &self.original
    }

    /// Returns the distinct variable names, in order.
    pub fn variables(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for name in self.parsed.variables().map(|name| name.as_str()) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }

    /// Expands the template with `values`. Variables without a value are omitted.
    pub fn expand<'a>(&self, values: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
        let mut context = SimpleContext::new();
        for (name, value) in values {
            context.insert(name, value);
        }
        let uri = self.parsed.expand::<UriSpec, _>(&context);
        uri.expect("only lists and maps can fail to expand").to_string()
    }

    /// Returns the values for which the template expands to `uri`, in time linear in its length.
    ///
    /// A simple variable stops at `/`, `?` and `#`; `{+path}` includes them. Query parameters may
    /// be in any order. Values are percent-decoded, so any value can contain `/` or `..`.
    pub fn matches(&self, uri: &str) -> Option<BTreeMap<String, Variable>> {
        self.matcher.get_or_init(|| Matcher::new(self.as_str())).as_ref()?.match_uri(uri)
    }

    /// The length of the literal text. If two templates match, the higher value takes precedence.
    pub fn specificity(&self) -> usize {
        split_template(self.as_str()).map(|(literal, _)| literal.len()).sum()
    }
}

impl fmt::Debug for UriTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

type Variables = BTreeMap<String, Variable>;

#[derive(Clone)]
struct Matcher {
    pattern: Regex,
    expressions: Vec<Expression>,
}

/// The contents of one pair of braces.
#[derive(Clone)]
struct Expression {
    operator: Option<char>,
    specs: Vec<VarSpec>,
}

#[derive(Clone)]
struct VarSpec {
    name: String,
    is_exploded: bool,
    /// The maximum length in characters, such as 3 for `{name:3}`.
    prefix: Option<usize>,
}

/// Splits a valid `template` into literals, each with the expression that follows it.
fn split_template(template: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    template.split('}').map(|segment| match segment.split_once('{') {
        Some((literal, expression)) => (literal, Some(expression)),
        None => (segment, None),
    })
}

impl Matcher {
    /// Returns `None` only if the pattern exceeds the regex size limit.
    fn new(template: &str) -> Option<Self> {
        let mut pattern = String::from("(?s)^");
        let mut expressions: Vec<Expression> = Vec::new();
        for (literal, expression) in split_template(template) {
            // Expansion encodes non-ASCII characters, but users type them unencoded.
            let encoded = utf8_percent_encode(literal, CONTROLS).to_string();
            pattern += &format!("(?:{}|{})", regex::escape(literal), regex::escape(&encoded));
            let Some(expression) = expression.map(Expression::new) else { continue };
            match expressions.last_mut() {
                // `{?a}{&b}` is one query, whose parameters may come in any order.
                Some(query)
                    if literal.is_empty()
                        && expression.operator == Some('&')
                        && matches!(query.operator, Some('?' | '&')) =>
                {
                    query.specs.extend(expression.specs);
                }
                _ => {
                    pattern += &format!("({})", expression.to_pattern());
                    expressions.push(expression);
                }
            }
        }
        Some(Self { pattern: Regex::new(&(pattern + "$")).ok()?, expressions })
    }

    fn match_uri(&self, uri: &str) -> Option<Variables> {
        let parts = self.pattern.captures(uri)?;
        let mut variables = Variables::new();
        let mut prefixes = Vec::new();
        for (expression, part) in self.expressions.iter().zip(parts.iter().skip(1)) {
            for (spec, value) in expression.parse_part(part?.as_str())? {
                if spec.prefix.is_some() {
                    prefixes.push((spec, value));
                } else if let Some(previous) = variables.get(&spec.name) {
                    if !previous.decode_items().eq(value.decode_items()) {
                        return None;
                    }
                } else {
                    variables.insert(spec.name.clone(), value);
                }
            }
        }
        // A prefix must match the full value, and is used as the value if there is no other.
        prefixes.sort_by_key(|(spec, _)| std::cmp::Reverse(spec.prefix));
        for (spec, value) in prefixes {
            let full_value = variables.entry(spec.name.clone()).or_insert(value.clone()).text();
            if !full_value.chars().take(spec.prefix?).eq(value.text().chars()) {
                return None;
            }
        }
        Some(variables)
    }
}

impl Expression {
    fn new(text: &str) -> Self {
        let operator = text.chars().next().filter(|first| "+#./;?&".contains(*first));
        let specs = text[usize::from(operator.is_some())..].split(',').map(|spec| {
            let (name, prefix) = spec.split_once(':').unwrap_or((spec, ""));
            let (is_exploded, prefix) = (name.ends_with('*'), prefix.parse().ok());
            VarSpec { name: name.trim_end_matches('*').into(), is_exploded, prefix }
        });
        Self { operator, specs: specs.collect() }
    }

    /// Builds the regex. Unbounded values are lazy, so they leave a later expression's delimiter.
    fn to_pattern(&self) -> String {
        let is_exploded = self.specs.iter().any(|spec| spec.is_exploded);
        let quantifier =
            if is_exploded { "*".into() } else { format!("{{0,{}}}", self.specs.len()) };
        match self.operator {
            None => "[^/?#]*?".into(),
            Some('+') => ".*?".into(),
            Some('#') => "(?:#.*?)?".into(),
            Some('.') => format!(r"(?:\.[^/?#.]*){quantifier}"),
            Some('/') => format!("(?:/[^/?#]*?){quantifier}"),
            Some(';') => format!("(?:;[^/?#;]*){quantifier}"),
            Some('?') => r"(?:\?[^#]*?)?".into(),
            Some(_) => "(?:&[^#]*?)?".into(),
        }
    }

    /// Divides this expression's part of a URI among its variables.
    fn parse_part(&self, part: &str) -> Option<Vec<(&VarSpec, Variable)>> {
        match self.operator {
            None | Some('+') => self.split_by_position(part, ','),
            Some(_) if part.is_empty() => Some(Vec::new()),
            Some('#') => self.split_by_position(&part[1..], ','),
            Some(separator @ ('.' | '/')) => self.split_by_position(&part[1..], separator),
            Some(';') => self.split_by_name(&part[1..], ';'),
            Some(_) => self.split_by_name(&part[1..], '&'),
        }
    }

    /// Assigns one field to each variable. The exploded one, or else the last, gets the extra ones.
    fn split_by_position(&self, part: &str, separator: char) -> Option<Vec<(&VarSpec, Variable)>> {
        let field_count = part.split(separator).count();
        let extra_count = field_count.saturating_sub(self.specs.len());
        let greedy_index =
            self.specs.iter().position(|spec| spec.is_exploded).unwrap_or(self.specs.len() - 1);
        let (mut fields, mut values) = (part.split(separator), Vec::new());
        for (index, spec) in self.specs.iter().enumerate().take(field_count) {
            let spec_fields =
                fields.by_ref().take(if index == greedy_index { 1 + extra_count } else { 1 });
            let item_separator = if spec.is_exploded { separator } else { ',' };
            values.push((spec, join_fields(spec_fields, item_separator, item_separator)?));
        }
        Some(values)
    }

    /// Parses `name=value` fields. Returns `None` for an unknown name, or one repeated without `*`.
    fn split_by_name(&self, part: &str, separator: char) -> Option<Vec<(&VarSpec, Variable)>> {
        let mut grouped = vec![Vec::new(); self.specs.len()];
        for field in part.split(separator).filter(|field| !field.is_empty()) {
            let (name, value) = field.split_once('=').unwrap_or((field, ""));
            grouped[self.specs.iter().position(|spec| spec.name == name)?].push(value);
        }
        let present = self.specs.iter().zip(grouped).filter(|(_, fields)| !fields.is_empty());
        let values = present.map(|(spec, fields)| match fields.len() {
            _ if spec.is_exploded => Some((spec, join_fields(fields, separator, ',')?)),
            1 => Some((spec, join_fields(fields, ',', ',')?)),
            _ => None,
        });
        values.collect()
    }
}

/// Joins `fields` by `delimiter` into a variable. Returns `None` if they do not decode to UTF-8.
fn join_fields<'a>(
    fields: impl IntoIterator<Item = &'a str>,
    delimiter: char,
    separator: char,
) -> Option<Variable> {
    let mut encoded = String::new();
    for field in fields {
        encoded.push_str(field);
        encoded.push(delimiter);
    }
    encoded.pop();
    percent_decode_str(&encoded).decode_utf8().ok()?;
    Some(Variable { encoded, delimiter, separator, items: Default::default() })
}
