//! Finds the relations that a statement names, from its tokens.
//!
//! The result is a superset: a name that may be a relation is reported as one.

use std::collections::BTreeSet;

use super::{Dialect, Kind, NameCase, Token};
use crate::{Result, SqlError};

/// Maximum number of distinct references in one statement.
const MAX_REFERENCES: usize = 10_000;

/// Keywords that start a list of relations.
const LIST_KEYWORDS: &str = "from join straight_join table update into using";

/// Other tokens that a relation can follow inside such a list.
const LIST_SEPARATORS: &str = ", ( only lateral oj ignore low_priority high_priority delayed";

/// The possibly qualified name of a relation, without quotes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Reference {
    pub(crate) catalog: Option<String>,
    pub(crate) schema: Option<String>,
    pub(crate) name: String,
}

impl Reference {
    pub(crate) fn new(schema: Option<&str>, name: &str) -> Self {
        Self { catalog: None, schema: schema.map(str::to_owned), name: name.to_owned() }
    }

    /// The schema, or an empty string if the name is unqualified.
    pub(crate) fn schema_name(&self) -> &str {
        self.schema.as_deref().unwrap_or_default()
    }
}

impl Dialect {
    /// Returns the distinct relations that `code` may read or write. Fails above `MAX_REFERENCES`.
    pub(crate) fn find_relations(&self, code: &[Token]) -> Result<BTreeSet<Reference>> {
        let references: BTreeSet<_> = if has_conditional_code(code) {
            combine_all_names(self, code).take(MAX_REFERENCES + 1).collect()
        } else {
            locate_relations(self, &remove_hints(code)).into_iter().map(|entry| entry.0).collect()
        };
        if references.len() > MAX_REFERENCES {
            let reason = format!("the statement names more than {MAX_REFERENCES} relations.");
            return Err(SqlError::rejected(reason));
        }
        Ok(references)
    }

    /// Returns the name that starts at `index`, and the index of the token after it.
    pub(crate) fn read_name(&self, code: &[Token], index: usize) -> Option<(String, usize)> {
        let name = self.decode_name(*code.get(index)?)?;
        Some(match code.get(index + 1) {
            Some(&suffix) if is_continuation(code[index], suffix) => {
                (name + suffix.text, index + 2)
            }
            _ => (name, index + 1),
        })
    }

    /// Returns the name that `token` denotes, case-folded as the engine resolves it.
    pub(crate) fn decode_name(&self, token: Token) -> Option<String> {
        let folds_unquoted = self.name_case == NameCase::LowercaseUnlessQuoted;
        let name = match (token.kind, token.text.as_bytes()) {
            (Kind::Word, _) if folds_unquoted => token.text.to_ascii_lowercase(),
            (Kind::Word, _) | (Kind::Quoted, [b'"' | b'`' | b'[', ..]) => {
                token.to_unquoted().into()
            }
            (Kind::Quoted, [_, b'&', b'"', ..]) => decode_unicode_escapes(&token.to_unquoted()),
            _ => return None,
        };
        Some(if self.name_case == NameCase::Lowercase { name.to_lowercase() } else { name })
    }

    /// Returns each word and each quoted name or string in `sql`, unquoted and in lower case.
    pub(crate) fn list_names(&self, sql: &str) -> impl Iterator<Item = String> {
        let tokens = self.tokenize(sql);
        let names = tokens.filter(|token| matches!(token.kind, Kind::Word | Kind::Quoted));
        names.map(|token| token.to_unquoted().to_lowercase())
    }

    /// Whether the engine may resolve `name` to one in `list`, each of which may end in `*`.
    pub(crate) fn is_listed(&self, list: &str, name: &str) -> bool {
        list.split(' ').any(|pattern| match self.name_case {
            NameCase::LowercaseUnlessQuoted => tercet::matches_glob(pattern, name),
            NameCase::Insensitive | NameCase::Lowercase => matches_ignoring_accents(name, pattern),
        })
    }
}

/// Returns each relation in `code`, with the index of the token after it.
pub(crate) fn locate_relations(dialect: &Dialect, code: &[Token]) -> Vec<(Reference, usize)> {
    let mut references = Vec::new();
    // For each open parenthesis, whether the enclosing level is in a list of relations.
    let mut enclosing = Vec::new();
    let mut is_in_list = false;
    // SHOW reports a relation's definition. Only a subquery in it reads rows.
    let is_show = code.first().is_some_and(|token| token.is("show"));
    for (index, token) in code.iter().enumerate() {
        // MySQL's INSERT and REPLACE need no INTO, and are also the names of functions.
        let is_call = code.get(index + 1).is_some_and(|next| next.is("("));
        let starts_list = (token.is_any_of(LIST_KEYWORDS)
            || token.is_any_of("insert replace") && !is_call)
            && !(is_show && enclosing.is_empty());
        if token.is("(") {
            enclosing.push(is_in_list);
        } else if token.is(")") {
            is_in_list = enclosing.pop().unwrap_or(is_in_list);
        } else if starts_list {
            is_in_list = true;
        } else if ends_list(code, index) {
            is_in_list = false;
        }
        if is_in_list && (starts_list || token.is_any_of(LIST_SEPARATORS)) {
            references.extend(read_reference(dialect, code, index + 1));
        }
    }
    references
}

/// Whether the token at `index` is certainly a keyword after which no relation is listed.
fn ends_list(code: &[Token], index: usize) -> bool {
    // After these a keyword is a label, a variable, an index hint or the end of a name like `1where`.
    let may_be_name = index.checked_sub(1).is_some_and(|previous| {
        code[previous].is_any_of(". @ : as for") || is_continuation(code[previous], code[index])
    });
    code[index].is_any_of("select where having group order") && !may_be_name
}

fn read_reference(dialect: &Dialect, code: &[Token], start: usize) -> Option<(Reference, usize)> {
    let is_dot = |index: usize| code.get(index).is_some_and(|token| token.is("."));
    // MySQL accepts `.name` for a table of the current database.
    let (name, mut end) = dialect.read_name(code, start + usize::from(is_dot(start)))?;
    let mut reference = Reference::new(None, &name);
    while is_dot(end)
        && let Some((name, next)) = dialect.read_name(code, end + 1)
    {
        reference = Reference { catalog: reference.schema, schema: Some(reference.name), name };
        end = next;
    }
    let is_keyword = end == start + 1 && code[start].is_any_of("select table");
    (!is_keyword).then_some((reference, end))
}

/// Whether two words are adjacent, as the lexer splits a MySQL name such as `2026_sales`.
fn is_continuation(first: Token, second: Token) -> bool {
    (first.kind, second.kind) == (Kind::Word, Kind::Word)
        && first.text.as_bytes().as_ptr_range().end == second.text.as_ptr()
}

/// Decodes the text of a PostgreSQL `U&"…"` name.
fn decode_unicode_escapes(mut text: &str) -> String {
    let mut name = String::new();
    while let Some((prefix, rest)) = text.split_once('\\') {
        let (start, len) = if rest.starts_with('+') { (1, 7) } else { (0, 4) };
        let code_point = rest.get(start..len).and_then(|hex| u32::from_str_radix(hex, 16).ok());
        let escaped = code_point.and_then(char::from_u32);
        name.push_str(prefix);
        name.push(escaped.unwrap_or('\\'));
        text = if escaped.is_some() { &rest[len..] } else { rest.trim_prefix('\\') };
    }
    name + text
}

/// Whether `code` has a comment whose execution depends on the server's version.
pub(crate) fn has_conditional_code(code: &[Token]) -> bool {
    code.iter().any(|token| token.kind == Kind::Conditional && !token.text.starts_with("/*+"))
}

/// Removes optimizer hints, each of which lies between two copies of its comment token.
pub(crate) fn remove_hints<'a>(code: &[Token<'a>]) -> Vec<Token<'a>> {
    let mut is_in_hint = false;
    let is_outside_hint = |token: &&Token| {
        let is_boundary = token.kind == Kind::Conditional && token.text.starts_with("/*+");
        is_in_hint ^= is_boundary;
        !is_in_hint && !is_boundary
    };
    code.iter().filter(is_outside_hint).copied().collect()
}

/// Pairs every name with every possible qualifier, for code in which any token may be skipped.
fn combine_all_names(dialect: &Dialect, code: &[Token]) -> impl Iterator<Item = Reference> {
    let (mut names, mut schemas) = (BTreeSet::new(), BTreeSet::from([None]));
    for (name, end) in (0..code.len()).filter_map(|index| dialect.read_name(code, index)) {
        if code.get(end).is_some_and(|next| next.is(".") || next.kind == Kind::Conditional) {
            schemas.insert(Some(name.clone()));
        }
        names.insert(name);
    }
    names.into_iter().flat_map(move |name| {
        schemas.clone().into_iter().map(move |schema| Reference::new(schema.as_deref(), &name))
    })
}

/// Whether `name` matches the lowercase `pattern` under a collation that ignores case and accents.
fn matches_ignoring_accents(name: &str, pattern: &str) -> bool {
    let mut chars = name.chars();
    let prefix = pattern.trim_end_matches('*');
    let is_match = |actual: char, expected: char| {
        actual.eq_ignore_ascii_case(&expected)
            || matches!(actual, '\u{c0}'..='\u{24f}' | '\u{1e00}'..='\u{1eff}' | '\u{212a}')
                && expected != '_'
    };
    prefix.chars().all(|expected| chars.next().is_some_and(|actual| is_match(actual, expected)))
        && (prefix != pattern || chars.next().is_none())
}
