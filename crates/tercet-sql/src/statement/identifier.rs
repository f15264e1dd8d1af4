//! Finds the parameters that are in the position of a column or a keyword.
//!
//! A bound value is a constant, which has no effect as a sort or group key. Such a parameter is
//! therefore replaced by the SQL for one value of its `enum`.

use super::code::{COMPARISONS, Span, TokenTree};

pub(super) const SORT_MODIFIERS: &str = "asc desc nulls first last";
/// The reserved words that end a list of keys.
const RESERVED_TERMINATORS: &str = "order having limit union intersect except returning on";
/// The words that end a list of keys, unless they name a column.
const OTHER_TERMINATORS: &str =
    "window offset fetch for rows range groups with separator measures into lock";
/// The operators, or their last words, that can also name a column.
const WORD_OPERATORS: &str = "zone to div mod xor binary interval match ilike rlike";
const AGGREGATES: &str = "sum avg total min max count";

/// The syntactic position of a parameter, which determines whether it can be a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Position {
    /// An ordinary value.
    Value,
    /// The value that a column is compared with, as in `country = :country`.
    Filter,
    /// In a key that is otherwise constant.
    Key { list: ListKind, shape: KeyShape },
    /// After a sort key, like `DESC`.
    Direction,
    /// The only argument of an aggregate function.
    Aggregated,
    /// In a select item that is otherwise constant.
    Selected,
    /// The operand of `IS NULL` outside a key.
    NullTest,
    /// Either a value or a column is valid.
    Ambiguous,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ListKind {
    /// `ORDER BY` of a query.
    Order,
    /// `GROUP BY` or `DISTINCT ON`.
    Group,
    /// `PARTITION BY`, or `ORDER BY` of a window or an aggregate.
    Window,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KeyShape {
    /// The parameter is the whole key.
    Bare,
    /// Only a direction follows the parameter.
    Directed,
    /// The parameter is part of an expression.
    Nested,
}

/// The keys of one clause, in token indexes.
pub(super) struct Clause {
    pub span: Span,
    kind: ListKind,
    pub keys: Vec<Span>,
}

pub(super) fn find_clauses(code: &TokenTree) -> Vec<Clause> {
    let parse_clause = |index| {
        if code.is(index, "order group partition") && code.is(index + 1, "by") {
            return Some(parse_by_clause(code, index));
        }
        if code.is(index, "on") && code.is(index - 1, "distinct")
            || code.is(index, "rollup cube sets") && is_in_group_by(code, index)
        {
            let first = if code.is(index, "on sets") { index - 1 } else { index };
            return parse_group_clause(code, first, index + 1);
        }
        let is_set =
            code.is(index - 1, "( ,") && code.is(code.get_parent(index)?.index_before(), "sets");
        if is_set { parse_group_clause(code, index, index) } else { None }
    };
    code.span().indexes().filter_map(parse_clause).collect()
}

/// Classifies the parameter at `index`.
pub(super) fn find_position(code: &TokenTree, clauses: &[Clause], index: usize) -> Position {
    let (before, after) = (index - 1, index + 1);
    let opener = before - usize::from(code.is(before, "distinct"));
    let is_aggregated =
        code.is(opener, "(") && code.is(opener - 1, AGGREGATES) && code.is(after, ")");
    let is_null_test = is_null_test(code, index);
    // The innermost clause comes last.
    let enclosing = clauses.iter().rev().find_map(|clause| {
        Some((clause.kind, *clause.keys.iter().find(|key| key.indexes().contains(&index))?))
    });
    if let Some((list, key)) = enclosing {
        let is_modifier = |index| code.is(index, SORT_MODIFIERS) || code.is_parameter(index);
        let only_modifiers_follow = (after..=key.last).all(is_modifier);
        if index > key.first && ends_key(code, key, before) && only_modifiers_follow {
            return Position::Direction;
        }
        if is_constant(code, key) && !is_condition(code, index) {
            let shape = match (index == key.first && only_modifiers_follow, index == key.last) {
                (true, true) => KeyShape::Bare,
                (true, false) => KeyShape::Directed,
                (false, _) => KeyShape::Nested,
            };
            return Position::Key { list, shape };
        }
        let is_fallback = code.get_parent(index).is_some_and(|group| {
            code.is(group.index_before(), "coalesce ifnull") && code.is(after, ",")
        });
        let is_result = code.is(before, "then else") && code.is(after, "when else end");
        if is_null_test || is_fallback || is_result {
            return Position::Ambiguous;
        }
    }
    if is_aggregated {
        Position::Aggregated
    } else if is_null_test {
        Position::NullTest
    } else if is_compared_with_value(code, index) {
        Position::Ambiguous
    } else if is_constant_select_item(code, index) {
        Position::Selected
    } else if is_filter_value(code, index) {
        Position::Filter
    } else {
        Position::Value
    }
}

/// Parses the `ORDER BY`, `GROUP BY` or `PARTITION BY` at `first`.
fn parse_by_clause(code: &TokenTree, first: usize) -> Clause {
    let parent = code.get_parent(first);
    let rest = Span::new(first + 2, parent.map_or(code.span().last, |group| group.last - 1));
    let is_terminator = |&index: &usize| {
        code.is(index, RESERVED_TERMINATORS)
            || code.is(index, OTHER_TERMINATORS)
                && (ends_sort_expression(code, index - 1) || code.is(index - 2, "using"))
    };
    let last = code.get_top_level(rest).find(is_terminator).map_or(rest.last, |end| end - 1);
    let is_in_query = parent.is_none_or(|group| code.is(group.first + 1, "select with"));
    let kind = if code.is(first, "group") {
        ListKind::Group
    } else if code.is(first, "order") && is_in_query {
        ListKind::Order
    } else {
        ListKind::Window
    };
    let keys = code.split_list(Span::new(rest.first, last));
    Clause { span: Span::new(first, last), kind, keys }
}

/// Whether the token at `index` is a key of `GROUP BY`. Elsewhere, `cube(…)` is a function.
fn is_in_group_by(code: &TokenTree, index: usize) -> bool {
    code.find_clause(index).is_some_and(|clause| code.is(clause, "group"))
        || code.get_parent(index).is_some_and(|group| code.is(group.index_before(), "sets"))
}

/// Whether the expression of `key` can end at `index`, so that only a direction can follow.
fn ends_key(code: &TokenTree, key: Span, index: usize) -> bool {
    let is_operator = index > key.first && code.is(index, WORD_OPERATORS)
        || code.get_group(index).is_some_and(|group| code.is(group.index_before(), "operator"));
    !is_operator && ends_sort_expression(code, index)
}

/// Whether the token at `index` ends an operand, an array subscript or a sort modifier.
fn ends_sort_expression(code: &TokenTree, index: usize) -> bool {
    code.ends_operand(index) || code.is(index, "]") || code.is(index, SORT_MODIFIERS)
}

/// Parses a clause that starts at `first` and has its keys in the parentheses at `opener`.
fn parse_group_clause(code: &TokenTree, first: usize, opener: usize) -> Option<Clause> {
    let group = code.get_group(opener).filter(|_| code.is(opener, "("))?;
    let (span, keys) = (Span::new(first, group.last), code.split_group(group));
    Some(Clause { span, kind: ListKind::Group, keys })
}

/// Whether the parameter at `index` is followed by `IS NULL` or `IS NOT NULL`.
pub(super) fn is_null_test(code: &TokenTree, index: usize) -> bool {
    code.is(index + 1, "is") && code.is(index + 2 + usize::from(code.is(index + 2, "not")), "null")
}

/// Whether `expression` has the same value in every row, if its parameters are values.
fn is_constant(code: &TokenTree, expression: Span) -> bool {
    expression.indexes().all(|index| {
        if !code.is_name(index) {
            return !code.is(index, "select");
        }
        if code.is(index + 1, "(") {
            return !code.is(index, "count rand random randomblob") && !code.is(index + 2, ")");
        }
        code.is(index, "null true false")
            || code.is(index, "nulls") && code.is(index + 1, "first last")
            || code.is(index - 1, "as collate :: nulls") && !code.is(index + 1, ".")
    })
}

/// Whether the parameter at `index` is tested, as in `CASE :sort WHEN` or `:sort = 'name'`.
fn is_condition(code: &TokenTree, index: usize) -> bool {
    code.is_predicate(index - 1)
        || code.is_predicate(index + 1)
        || code.is(index - 1, "case when and or not")
        || code.is(index + 1, "not")
        || code.is(index - 1, "(") && code.is(index - 2, "if iif in")
}

/// Whether the parameter at `index` starts a comparison that has no column, as in `:a = :b`.
fn is_compared_with_value(code: &TokenTree, index: usize) -> bool {
    let operator = index + 1 + usize::from(code.is(index + 1, "not"));
    let operand = operator + 1 + usize::from(code.is(operator + 1, "("));
    let is_pattern = code.is(operator, "like ilike") && code.is_string(operand);
    code.is(index - 1, "where having on and or not (")
        && code.is_predicate(operator)
        && (code.is_parameter(operand) || code.is_number(operand) || is_pattern)
}

/// Whether the parameter at `index` is the right operand of a comparison with a column.
fn is_filter_value(code: &TokenTree, index: usize) -> bool {
    code.is(index - 1, COMPARISONS)
        && code.find_operand_to(index - 2).is_some_and(|left| !is_constant(code, left))
}

fn is_constant_select_item(code: &TokenTree, index: usize) -> bool {
    let mut outer = Span::from_index(index);
    loop {
        if let Some(clause) = code.find_clause(outer.first) {
            let starts_item = code.is(outer.index_before(), "select distinct , )");
            return code.is(clause, "select")
                && starts_item
                && !code.is_tight_operator(outer.index_after())
                && !is_condition(code, index)
                && is_constant(code, outer);
        }
        let Some(group) = code.get_parent(outer.first) else { return false };
        outer = code.find_operand_to(group.last).unwrap_or(group);
    }
}
