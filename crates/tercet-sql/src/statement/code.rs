//! The tokens of one statement, with its parentheses paired and its operands delimited.

use std::ops::Range;

use crate::dialect::{Dialect, Kind, Token, Typing};

pub(super) const COMPARISONS: &str = "= == != <> < <= > >=";
/// The other operators that have the precedence of a comparison.
const PREDICATES: &str =
    "is in between like ilike glob regexp rlike match similar escape isnull notnull";
pub(super) const ARITHMETIC: &str = "+ - * / % & | << >> ~";
/// The other operators that bind more tightly than a comparison.
const INFIX_OPERATORS: &str = "|| -> ->> :: . collate";
const COMPOUND_SYMBOLS: &str = "<= >= <> != == || -> ->> << >> ::";
const CLAUSES: &str = "select from where group having order limit set update values returning";
/// The other words that are never an operand. `zone` or `offset` can be a column name.
const KEYWORDS: &str = "distinct all by union intersect except and or not on using join as case \
    when then else collate asc desc is in between like glob regexp escape isnull notnull";

/// The indexes of the first and the last token of an expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span {
    pub first: usize,
    pub last: usize,
}

impl Span {
    pub(super) fn new(first: usize, last: usize) -> Self {
        Self { first, last }
    }

    pub(super) fn from_index(index: usize) -> Self {
        Self::new(index, index)
    }

    pub(super) fn index_before(self) -> usize {
        self.first - 1
    }

    pub(super) fn index_after(self) -> usize {
        self.last + 1
    }

    pub(super) fn indexes(self) -> Range<usize> {
        self.first..self.index_after()
    }
}

/// The number of empty tokens at each end, so that a lookaround needs no bounds check.
const PADDING: usize = 6;

/// The tokens of a statement other than spaces and comments. Each `:name` is one token.
pub(super) struct TokenTree<'a> {
    pub typing: Typing,
    /// Each token with its byte offset.
    tokens: Vec<(usize, Token<'a>)>,
    /// For `(`, `)`, `CASE` and `END`, the index of the matching token.
    pairs: Vec<Option<usize>>,
    /// The index of the `(` or `CASE` that encloses each token.
    parents: Vec<Option<usize>>,
}

impl<'a> TokenTree<'a> {
    pub(super) fn new(dialect: &Dialect, sql: &'a str) -> Self {
        let padding = |offset| [(offset, Token { kind: Kind::Space, text: "" }); PADDING];
        let tokens = [&padding(0)[..], &split_tokens(dialect, sql), &padding(sql.len())].concat();
        let unset = vec![None; tokens.len()];
        let mut code =
            Self { typing: dialect.typing, tokens, pairs: unset.clone(), parents: unset };
        let mut openers: Vec<usize> = Vec::new();
        for index in code.span().indexes() {
            let is_closer = |opener: &mut usize| {
                code.is(index, if code.is(*opener, "(") { ")" } else { "end" })
                    && !code.is(index - 1, "case when then else")
            };
            if let Some(opener) = openers.pop_if(is_closer) {
                code.pairs[opener] = Some(index);
                code.pairs[index] = Some(opener);
            }
            code.parents[index] = openers.last().copied();
            if code.is(index, "( case") {
                openers.push(index);
            }
        }
        code
    }

    /// The span of the whole statement.
    pub(super) fn span(&self) -> Span {
        Span::new(PADDING, self.tokens.len() - PADDING - 1)
    }

    pub(super) fn token(&self, index: usize) -> Token<'a> {
        self.tokens[index].1
    }

    /// Returns the byte range of `span` in the statement.
    pub(super) fn get_range(&self, span: Span) -> Range<usize> {
        let (offset, last) = self.tokens[span.last];
        self.tokens[span.first].0..offset + last.text.len()
    }

    /// Whether the token at `index` is one of the space-separated keywords or symbols in `words`.
    pub(super) fn is(&self, index: usize, words: &str) -> bool {
        let token = self.token(index);
        token.is_any_of(words) && !(token.kind == Kind::Word && self.token(index - 1).is("."))
    }

    pub(super) fn is_parameter(&self, index: usize) -> bool {
        self.token(index).kind == Kind::Parameter
    }

    pub(super) fn is_number(&self, index: usize) -> bool {
        self.token(index).text.starts_with(|first: char| first.is_ascii_digit())
    }

    pub(super) fn is_string(&self, index: usize) -> bool {
        let token = self.token(index);
        token.kind == Kind::Quoted && token.text.ends_with(['\'', '$'])
    }

    /// Whether the token at `index` names a column, a table or a function.
    pub(super) fn is_name(&self, index: usize) -> bool {
        matches!(self.token(index).kind, Kind::Word | Kind::Quoted)
            && !(self.is_number(index) || self.is_string(index) || self.pairs[index].is_some())
            && !(self.is(index, CLAUSES) || self.is(index, KEYWORDS))
    }

    /// Whether the tokens at `left` and `right` are the same name, in any quoting or case.
    pub(super) fn is_same_name(&self, left: usize, right: usize) -> bool {
        self.token(left).to_unquoted().eq_ignore_ascii_case(&self.token(right).to_unquoted())
            && self.is_name(left)
            && self.is_name(right)
    }

    pub(super) fn is_predicate(&self, index: usize) -> bool {
        self.is(index, COMPARISONS) || self.is(index, PREDICATES)
    }

    /// Whether the token at `index` is an operator that binds more tightly than a comparison.
    pub(super) fn is_tight_operator(&self, index: usize) -> bool {
        self.is(index, ARITHMETIC) || self.is(index, INFIX_OPERATORS)
    }

    fn is_atom(&self, index: usize) -> bool {
        let is_literal = self.is_number(index) || self.is_string(index);
        is_literal || self.is_name(index) || self.is_parameter(index)
    }

    pub(super) fn ends_operand(&self, index: usize) -> bool {
        self.is_atom(index) || self.pairs[index].is_some_and(|opener| opener < index)
    }

    /// Returns the `(…)` or `CASE … END` that starts or ends at `index`.
    pub(super) fn get_group(&self, index: usize) -> Option<Span> {
        self.pairs[index].map(|pair| Span::new(index.min(pair), index.max(pair)))
    }

    /// Returns the innermost group around the token at `index`.
    pub(super) fn get_parent(&self, index: usize) -> Option<Span> {
        self.get_group(self.parents[index]?)
    }

    /// Returns the indexes in `span` outside nested groups, including those groups' delimiters.
    pub(super) fn get_top_level(&self, span: Span) -> impl Iterator<Item = usize> {
        span.indexes().filter(move |&index| self.parents[index] == self.parents[span.first])
    }

    /// Returns the comma-separated items of `span`.
    pub(super) fn split_list(&self, span: Span) -> Vec<Span> {
        let commas = self.get_top_level(span).filter(|&index| self.is(index, ","));
        let bounds: Vec<_> =
            [span.index_before()].into_iter().chain(commas).chain([span.index_after()]).collect();
        let items = bounds.array_windows().map(|[before, after]| Span::new(before + 1, after - 1));
        items.filter(|item| item.first <= item.last).collect()
    }

    /// Returns the comma-separated items inside the parentheses of `group`.
    pub(super) fn split_group(&self, group: Span) -> Vec<Span> {
        self.split_list(Span::new(group.first + 1, group.last - 1))
    }

    /// Returns the index of the keyword, such as `SELECT` or `SET`, whose clause contains `index`.
    pub(super) fn find_clause(&self, index: usize) -> Option<usize> {
        let start = self.parents[index].map_or(PADDING, |opener| opener + 1);
        (start..index).rev().find(|&keyword| {
            self.parents[keyword] == self.parents[index] && self.is(keyword, CLAUSES)
        })
    }

    /// Returns the comparison operand that starts at `first`.
    pub(super) fn find_operand_from(&self, first: usize) -> Option<Span> {
        let mut index = first;
        loop {
            while self.is(index, "- + ~ .") {
                index += 1;
            }
            let has_suffix = self.is(index + 1, "(") || self.is_string(index + 1);
            index += usize::from(self.is_name(index) && has_suffix);
            index = match self.get_group(index) {
                Some(group) if group.first == index => group.last,
                _ => self.is_atom(index).then_some(index)?,
            };
            while self.is(index, ")") && self.is(index + 1, "filter over") {
                index = self.get_group(index + 2).map_or(index + 2, |group| group.last);
            }
            if !self.is_tight_operator(index + 1) {
                return Some(Span::new(first, index));
            }
            index += 2;
        }
    }

    /// Returns the comparison operand that ends at `last`.
    pub(super) fn find_operand_to(&self, last: usize) -> Option<Span> {
        let mut index = last;
        loop {
            if !self.ends_operand(index) {
                return None;
            }
            index = self.get_group(index).map_or(index, |group| group.first);
            if self.is(index - 1, "filter over") && self.is(index - 2, ")") {
                index -= 2;
                continue;
            }
            let is_suffix = self.is(index, "(") || self.is_string(index);
            index -= usize::from(is_suffix && self.is_name(index - 1));
            while self.is(index - 1, "- + ~ .") && !self.ends_operand(index - 2) {
                index -= 1;
            }
            if !self.is_tight_operator(index - 1) {
                return Some(Span::new(index, last));
            }
            index -= 2;
        }
    }
}

/// Returns the code in `sql` with byte offsets. A `:name` or an operator such as `>=` is one token.
fn split_tokens<'a>(dialect: &Dialect, sql: &'a str) -> Vec<(usize, Token<'a>)> {
    let mut tokens: Vec<(usize, Token)> = Vec::new();
    let mut offset = 0;
    for token in dialect.tokenize(sql) {
        let is_name = token.kind == Kind::Word
            && token.text.starts_with(|c: char| c.is_alphabetic() || c == '_');
        // A colon directly after an operand is part of a cast, a slice or a JSON pair.
        // After a lone `$`, PostgreSQL's placeholder would open a dollar quote.
        let is_operand = |(_, token): &(usize, Token)| {
            matches!(token.kind, Kind::Word | Kind::Quoted | Kind::Parameter)
                || token.is_any_of(": :: ) ] $")
        };
        let end = offset + token.text.len();
        let extend = |kind, start: usize| Token { kind, text: &sql[start..end] };
        match &mut tokens[..] {
            [before @ .., (start, colon)]
                if is_name && colon.is(":") && !before.last().is_some_and(is_operand) =>
            {
                *colon = extend(Kind::Parameter, *start);
            }
            [.., (start, symbol)]
                if (symbol.kind, token.kind) == (Kind::Symbol, Kind::Symbol)
                    && extend(Kind::Symbol, *start).is_any_of(COMPOUND_SYMBOLS) =>
            {
                *symbol = extend(Kind::Symbol, *start);
            }
            _ => tokens.push((offset, token)),
        }
        offset = end;
    }
    tokens.retain(|(_, token)| token.is_code());
    tokens
}
