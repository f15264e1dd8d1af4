//! Paging hints for a truncated result, derived from the paging clause of its query.

use serde_json::{Map, Value};

use super::check::QUERY_KEYWORDS;
use super::{Dialect, Kind, Token};

/// The statement that produced a result.
#[derive(Clone, Copy)]
pub(crate) enum ResultSource<'a> {
    /// A query whose text the caller can change.
    AdHoc { dialect: &'a Dialect, sql: &'a str },
    /// A declared query with `:name` parameters. The caller can change only its `arguments`,
    /// which are `None` if it has no parameters.
    Declared { dialect: &'a Dialect, sql: &'a str, arguments: Option<&'a Map<String, Value>> },
    /// A write, which must not be repeated.
    Write,
}

/// A row count in a paging clause.
#[derive(Clone, Copy)]
enum Count<'a> {
    Literal(u64),
    Parameter(&'a str),
    Unlimited,
}

/// A query's final `LIMIT`, `OFFSET` and `FETCH` clauses.
#[derive(Clone, Copy)]
struct PagingClause<'a> {
    limit: Count<'a>,
    offset: Count<'a>,
    has_ties: bool,
}

impl ResultSource<'_> {
    /// Returns the hint on how to get the rows after the first `row_count`. The hint is empty if
    /// the query's `LIMIT` allows no more rows.
    pub(crate) fn format_continuation(self, row_count: usize, is_brief: bool) -> String {
        let row_count = row_count as u64;
        match self {
            Self::Write => " The write is complete: do not repeat it.".into(),
            Self::AdHoc { dialect, sql } => format_query_hint(dialect, sql, row_count, is_brief),
            Self::Declared { arguments: None, .. } => " This entry cannot return the rest.".into(),
            Self::Declared { dialect, sql, arguments: Some(arguments) } => {
                format_declared_hint(&get_code(dialect, sql), arguments, row_count)
            }
        }
    }
}

fn format_query_hint(dialect: &Dialect, sql: &str, row_count: u64, is_brief: bool) -> String {
    let code = get_code(dialect, sql);
    if !code.first().is_some_and(|first| first.is_any_of(QUERY_KEYWORDS)) {
        return " This statement has no paging: narrow it.".into();
    }
    let top_level = find_top_level(&code);
    let has_keyword = |word| top_level.iter().any(|&index| code[index].is(word));
    // A clause after `(…)` merges with one inside.
    let is_enclosed =
        code[0].is("(") && !["union", "intersect", "except"].into_iter().any(has_keyword);
    let needs_subquery = is_enclosed || !dialect.can_page_values && has_keyword("values");
    let clause = parse_clause(&code, &top_level).filter(|_| !needs_subquery);

    let remaining = match clause.map(|clause| clause.limit) {
        Some(Count::Literal(limit)) => Some(limit.saturating_sub(row_count)),
        _ => None,
    };
    let instruction = match clause {
        Some(PagingClause { has_ties: false, .. }) if remaining == Some(0) => return String::new(),
        Some(PagingClause { offset: Count::Literal(offset), has_ties, .. })
            if remaining != Some(0) =>
        {
            let suffix = if remaining.is_some() || offset > 0 { " instead" } else { "" };
            format_clause(dialect, remaining, offset.saturating_add(row_count), has_ties) + suffix
        }
        _ => {
            let clause = format_clause(dialect, None, row_count, false);
            format!("SELECT * FROM (query) AS page {clause}")
        }
    };
    let is_subquery = is_enclosed || code.len() > 3 && code[1].is("*") && code[3].is("(");
    let is_ordered =
        has_keyword("order") || is_subquery && code.iter().any(|token| token.is("order"));
    match (is_ordered, dialect.has_repeatable_order) {
        (false, false) => " For the rest add ORDER BY and start again.".into(),
        (false, _) if !is_brief => format!(
            " For the rest use {instruction}. Without ORDER BY, pages can overlap: to be exact, add \
             it and start again."
        ),
        _ => format!(" For the rest use {instruction}."),
    }
}

fn format_declared_hint(code: &[Token], arguments: &Map<String, Value>, row_count: u64) -> String {
    let get_argument = |name: &str| match arguments.get(name)? {
        Value::String(text) => text.parse().ok(),
        value => value.as_u64(),
    };
    let clause = parse_clause(code, &find_top_level(code));
    let Some(PagingClause { limit, offset: Count::Parameter(offset), has_ties: false }) = clause
    else {
        return " For other rows call again with narrower arguments.".into();
    };
    let next_offset = get_argument(offset).unwrap_or(0).saturating_add(row_count);
    let next_limit = match limit {
        Count::Parameter(name) if let Some(limit) = get_argument(name) => {
            let Some(remaining @ 1..) = limit.checked_sub(row_count) else { return String::new() };
            format!(" and {name}={remaining}")
        }
        _ => String::new(),
    };
    format!(" For the rest call again with {offset}={next_offset}{next_limit}.")
}

fn format_clause(dialect: &Dialect, limit: Option<u64>, offset: u64, has_ties: bool) -> String {
    let count = limit.map(|count| count.to_string());
    match count.as_deref().or(dialect.unlimited_row_count) {
        Some(count) if has_ties && limit.is_some() => {
            format!("OFFSET {offset} ROWS FETCH NEXT {count} ROWS WITH TIES")
        }
        Some(count) if dialect.is_offset_first => format!("OFFSET {offset} LIMIT {count}"),
        Some(count) => format!("LIMIT {count} OFFSET {offset}"),
        None => format!("OFFSET {offset}"),
    }
}

/// Returns the indexes of the tokens outside all parentheses, except names after `.`, `:` or `AS`.
fn find_top_level(code: &[Token]) -> Vec<usize> {
    let mut depth = 0_isize;
    let is_top_level = |&index: &usize| {
        depth += isize::from(code[index].is("(")) - isize::from(code[index].is(")"));
        depth == 0 && !(index > 0 && code[index - 1].is_any_of(". : as"))
    };
    (0..code.len()).filter(is_top_level).collect()
}

/// Returns `None` if the paging clause has expressions other than literals and parameters.
fn parse_clause<'a>(code: &[Token<'a>], top_level: &[usize]) -> Option<PagingClause<'a>> {
    let is_start = |&&index: &&usize| code[index].is_any_of("limit offset fetch");
    // A clause has at most two of these keywords. Any earlier one is the name of a column.
    match top_level.iter().filter(is_start).collect::<Vec<_>>()[..] {
        [] => parse_paging_tokens(&[]),
        [&index] => parse_paging_tokens(&code[index..]),
        [.., &first, &second] => parse_paging_tokens(&code[first..]).or_else(|| {
            let is_column = code[first + 1].is_any_of(", from desc asc") || second == first + 1;
            parse_paging_tokens(&code[second..]).filter(|_| is_column)
        }),
    }
}

fn parse_paging_tokens<'a>(mut code: &[Token<'a>]) -> Option<PagingClause<'a>> {
    let mut clause =
        PagingClause { limit: Count::Unlimited, offset: Count::Literal(0), has_ties: false };
    while !code.is_empty() {
        if take_keyword(&mut code, "limit") {
            clause.limit = take_count(&mut code)?;
            if take_keyword(&mut code, ",") {
                (clause.offset, clause.limit) = (clause.limit, take_count(&mut code)?);
            }
        } else if take_keyword(&mut code, "offset") {
            clause.offset = take_count(&mut code)?;
            take_keyword(&mut code, "row rows");
        } else if take_keyword(&mut code, "fetch") && take_keyword(&mut code, "first next") {
            clause.limit = take_count(&mut code).unwrap_or(Count::Literal(1));
            take_keyword(&mut code, "row rows").then_some(())?;
            clause.has_ties = take_keyword(&mut code, "with");
            take_keyword(&mut code, "only ties").then_some(())?;
        } else {
            return None;
        }
    }
    Some(clause)
}

fn take_keyword(code: &mut &[Token], keywords: &str) -> bool {
    code.first().is_some_and(|token| token.is_any_of(keywords)) && code.split_off_first().is_some()
}

fn take_count<'a>(code: &mut &[Token<'a>]) -> Option<Count<'a>> {
    let (count, rest) = match *code {
        [minus, number, rest @ ..] if minus.is("-") && number.is("1") => (Count::Unlimited, rest),
        [colon, name, rest @ ..] if colon.is(":") => (Count::Parameter(name.text), rest),
        [name, rest @ ..] if name.kind == Kind::Parameter => {
            (Count::Parameter(name.text.strip_prefix(':')?), rest)
        }
        [word, rest @ ..] if word.is_any_of("all null") => (Count::Unlimited, rest),
        [number, rest @ ..] => match number.text.parse().ok()? {
            u64::MAX => (Count::Unlimited, rest),
            count => (Count::Literal(count), rest),
        },
        [] => return None,
    };
    *code = rest;
    Some(count)
}

/// Returns the code of the statement in `sql`, without semicolons and optimizer hints.
fn get_code<'a>(dialect: &Dialect, sql: &'a str) -> Vec<Token<'a>> {
    let mut code = dialect.tokenize_code(sql.trim_start_matches('\u{feff}'));
    code.retain(|token| !token.is(";") && !token.text.starts_with("/*+"));
    code
}
