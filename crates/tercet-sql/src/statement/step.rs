//! One statement of a declaration, and each occurrence of a parameter in it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::code::{Span, TokenTree};
use super::comparison::{Comparison, find_comparison};
use super::identifier::{Position, find_clauses, find_position, is_null_test};
use crate::dialect::{Dialect, Token};
use crate::{Result, SqlError};

#[derive(Clone, Debug)]
pub(super) struct Step {
    pub sql: String,
    /// The byte offset of `sql` in the declaration.
    pub start: usize,
    pub occurrences: Vec<Occurrence>,
    pub key_lists: Vec<KeyList>,
    /// The byte ranges of the string literals, except those in which `:name` is intended as text.
    pub strings: Vec<Range<usize>>,
}

/// The keys of one clause, as byte ranges.
#[derive(Clone, Debug)]
pub(super) struct KeyList {
    /// The range of the whole clause, including its keywords.
    pub clause: Range<usize>,
    pub keys: Vec<Range<usize>>,
}

#[derive(Clone, Debug)]
pub(super) struct Occurrence {
    pub name: String,
    /// The byte range that binding replaces.
    pub range: Range<usize>,
    pub form: ParamForm,
    pub position: Position,
    pub comparison: Option<Comparison>,
}

#[derive(Clone, Debug)]
pub(super) enum ParamForm {
    Value,
    /// The parameter of `:name IS NULL`, to which the statement gives no type.
    NullTest,
    /// The whole of `IN (:name)` or `NOT IN (:name)`.
    List {
        is_negated: bool,
    },
    /// A column or a keyword, with the SQL for each value of the parameter's `enum`.
    Identifier(BTreeMap<String, String>),
}

impl Step {
    pub(super) fn parse(dialect: &Dialect, sql: &str, start: usize) -> Result<Self> {
        let code = TokenTree::new(dialect, sql);
        let clauses = find_clauses(&code);
        let mut occurrences = Vec::new();
        for index in code.span().indexes().filter(|&index| code.is_parameter(index)) {
            let is_list =
                code.is(index - 2, "in") && code.is(index - 1, "(") && code.is(index + 1, ")");
            let mut span = Span::from_index(index);
            let (form, position) = if is_list {
                let is_negated = code.is(index - 3, "not");
                span = Span::new(index - 2 - usize::from(is_negated), index + 1);
                (ParamForm::List { is_negated }, Position::Value)
            } else {
                let form =
                    if is_null_test(&code, index) { ParamForm::NullTest } else { ParamForm::Value };
                (form, find_position(&code, &clauses, index))
            };
            let (name, range) = (parse_name(code.token(index))?, code.get_range(span));
            let comparison = find_comparison(&code, index);
            occurrences.push(Occurrence { name, range, form, position, comparison });
        }
        let is_label = |index: usize| {
            code.is(index - 1, "select ,")
                && !(code.is_tight_operator(index + 1) || code.is_predicate(index + 1))
                && code.find_clause(index).is_some_and(|clause| code.is(clause, "select"))
        };
        // In `replace(template, ':name', :name)`, the quoted name is intended as text.
        let is_search = |index: usize| {
            code.is(index + 1, ",") && code.token(index).to_unquoted() == code.token(index + 2).text
        };
        let is_string = |index| {
            let text = code.token(index).text;
            code.is_string(index)
                || dialect.has_double_quoted_strings && text.starts_with('"')
                || text.starts_with("\":") && !code.is(index - 1, "as")
        };
        let strings = (code.span().indexes())
            .filter(|&index| is_string(index) && !is_label(index) && !is_search(index))
            .map(|index| code.get_range(Span::from_index(index)))
            .collect();
        let key_lists = clauses.iter().map(|clause| KeyList {
            clause: code.get_range(clause.span),
            keys: clause.keys.iter().map(|&key| code.get_range(key)).collect(),
        });
        Ok(Self {
            sql: sql.to_owned(),
            start,
            occurrences,
            key_lists: key_lists.collect(),
            strings,
        })
    }

    /// Returns the name in each string literal that is only `:name`, apart from `%` at its ends.
    pub(super) fn list_quoted_names(&self) -> impl Iterator<Item = &str> {
        let texts = self.strings.iter().map(|range| &self.sql[range.clone()]);
        let names = texts.filter_map(|text| text.trim_matches(['\'', '"', '%']).strip_prefix(':'));
        names.filter(|name| is_parameter_name(name))
    }

    /// Whether a string literal contains `:name` as a separate word.
    pub(super) fn quotes_parameter(&self, name: &str) -> bool {
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let reference = format!(":{name}");
        self.strings.iter().map(|range| &self.sql[range.clone()]).any(|text| {
            text.match_indices(&reference).any(|(offset, _)| {
                !text[..offset].ends_with(|c: char| c.is_alphanumeric() || c == ':')
                    && !text[offset + reference.len()..].starts_with(is_word)
            })
        })
    }
}

fn is_parameter_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}

fn parse_name(token: Token) -> Result<String> {
    match token.text.strip_prefix(':').filter(|name| is_parameter_name(name)) {
        Some(name) => Ok(name.to_owned()),
        None => Err(SqlError::Failed(format!("Write the parameter {} as :name.", token.text))),
    }
}
