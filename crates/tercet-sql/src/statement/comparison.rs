//! Finds the expression with which a parameter is compared, called its peer.
//!
//! SQLite converts between text and numbers only where one operand is a column with a declared
//! type. Elsewhere every number sorts before all text, so `sum(total) > '100'` is never true. The
//! peer determines whether a value is bound as text or as a number.

use std::ops::Range;

use super::code::{ARITHMETIC, COMPARISONS, Span, TokenTree};
use crate::dialect::Typing;

const NUMBER_FUNCTIONS: &str = "count sum total avg abs round length octet_length instr unicode \
    julianday unixepoch random sign ceil ceiling floor trunc sqrt pow power ln log exp exists \
    json_array_length row_number rank dense_rank percent_rank cume_dist ntile bm25";
const TEXT_FUNCTIONS: &str = "strftime date time datetime substr substring printf format lower \
    upper trim ltrim rtrim replace concat concat_ws group_concat hex";
/// The functions that return one of their arguments unchanged.
const PASS_THROUGH_FUNCTIONS: &str = "coalesce ifnull nullif iif if likely unlikely";

/// The type of the expression that a parameter is compared with.
#[derive(Clone, Debug)]
pub(super) enum Comparison {
    /// A number or a boolean. `is_direct` is false if the value first passes through another
    /// expression, which may replace it.
    Number { is_direct: bool },
    /// Text from a literal or a function.
    Text(Peer),
    /// An expression whose type is known only at run time, for each row.
    Dynamic(Peer),
    /// A dynamic expression that is compared through a subquery's column. The value then has one
    /// type for all rows, which only a declaration can determine.
    Undecidable,
}

#[derive(Clone, Debug)]
pub(super) struct Peer {
    /// The byte range of the expression.
    pub range: Range<usize>,
    pub operator: Operator,
    pub index_term: Option<IndexTerm>,
}

/// The required relation between the peer and the parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Equal,
    /// The parameter is an item of `peer IN (…)`.
    Member,
    /// The peer is the list of `parameter IN (…)`, and its items can differ in type.
    List,
    AtLeast,
    AtMost,
}

/// The position for a redundant condition on the peer, which lets the engine use an index.
#[derive(Clone, Debug)]
pub(super) struct IndexTerm {
    /// The byte offset of the start of the comparison.
    pub offset: usize,
    /// The byte range of the operand that has the parameter, and no other parameter.
    pub operand: Range<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ValueType {
    Number,
    Text,
}

/// A comparison in token indexes.
enum Match {
    Number,
    /// The last field is the whole comparison, unless it is negated or not a standalone condition.
    Peer(Span, Operator, Option<Span>),
}

/// Finds what the parameter at `index` is compared with, unless the engine infers its type.
pub(super) fn find_comparison(code: &TokenTree, index: usize) -> Option<Comparison> {
    if code.typing == Typing::Inferred {
        return None;
    }
    let parameter = Span::from_index(index);
    let Some((matched, operand)) = find_match(code, parameter) else {
        return find_alias_comparison(code, index);
    };
    // In `:p IN (1, 'all')` and `CASE :p WHEN 1 …`, a later item can be text.
    let is_direct = operand == parameter && !code.is(index + 1, "in not when");
    let number = Comparison::Number { is_direct };
    let Match::Peer(span, mut operator, term) = matched else { return Some(number) };
    if operator == Operator::Member && operand != parameter {
        operator = Operator::Equal;
    }
    let index_term = term.filter(|&term| accepts_index_term(code, term, operand)).map(|term| {
        IndexTerm { offset: code.get_range(term).start, operand: code.get_range(operand) }
    });
    let peer = Peer { range: code.get_range(span), operator, index_term };
    Some(match infer_type(code, span) {
        Some(ValueType::Number) => number,
        Some(ValueType::Text) => Comparison::Text(peer),
        None if infer_alias_type(code, span) == Some(ValueType::Text) => Comparison::Text(peer),
        None => Comparison::Dynamic(peer),
    })
}

/// Follows `operand` outward through pass-through expressions to a comparison. Returns the
/// comparison and the outermost of those expressions.
fn find_match(code: &TokenTree, mut operand: Span) -> Option<(Match, Span)> {
    loop {
        if code.is(operand.index_after(), "collate") && code.is_name(operand.index_after() + 1) {
            operand.last += 2;
        }
        if code.is_tight_operator(operand.index_before())
            || code.is_tight_operator(operand.index_after())
        {
            return None;
        }
        let matched = match_right_operand(code, operand)
            .or_else(|| match_left_operand(code, operand))
            .or_else(|| match_case_operand(code, operand))
            .or_else(|| match_list_item(code, operand))
            .or_else(|| is_numeric_position(code, operand).then_some(Match::Number));
        match matched {
            Some(matched) => return Some((matched, operand)),
            None => operand = find_pass_through(code, operand)?,
        }
    }
}

/// Matches `peer > operand`, `peer IS operand` and `peer BETWEEN operand AND operand`.
fn match_right_operand(code: &TokenTree, operand: Span) -> Option<Match> {
    let before = operand.index_before();
    let (mut keyword, operator, last) = if code.is(before, COMPARISONS) {
        (before, parse_operator(code, before, ">", "<"), operand.last)
    } else if code.is(before, "between") {
        (before, Operator::AtLeast, code.find_operand_from(operand.index_after() + 1)?.last)
    } else if let Some(between) = find_between(code, before) {
        (between, Operator::AtMost, operand.last)
    } else {
        let is =
            (before - 3..=before).find(|&is| skip_is_operator(code, is) == Some(before + 1))?;
        (is, Operator::Equal, operand.last)
    };
    keyword -= usize::from(code.is(keyword - 1, "not"));
    let peer = code.find_operand_to(keyword - 1)?;
    let is_assignment = code.is(peer.index_before(), "set update ,")
        && code.find_clause(peer.first).is_some_and(|clause| code.is(clause, "set update"));
    // On a full-text table, `table = :query` is a search.
    let names_table =
        |index| code.is(index - 1, "from join") && code.is_same_name(index, peer.last);
    let is_table = code.is(keyword, "= ==") && code.span().indexes().any(names_table);
    if is_assignment || is_table || code.is_predicate(peer.index_before()) {
        return None;
    }
    let is_negated = code.is(keyword, "not != <>") || code.is(keyword + 1, "not distinct");
    Some(Match::Peer(peer, operator, (!is_negated).then_some(Span::new(peer.first, last))))
}

/// Matches `operand < peer`, `operand IS peer`, `operand BETWEEN peer AND …` and `operand IN (…)`.
fn match_left_operand(code: &TokenTree, operand: Span) -> Option<Match> {
    let keyword = operand.index_after() + usize::from(code.is(operand.index_after(), "not"));
    if code.is(keyword, "in") {
        let group = code.get_group(keyword + 1).filter(|group| group.first > keyword)?;
        let is_subquery = code.is(group.first + 1, "select with");
        let items = if is_subquery { vec![group] } else { code.split_group(group) };
        let (&first, others) =
            items.split_first().filter(|_| !code.is_parameter(group.first + 1))?;
        let first_type = infer_type(code, first);
        let is_uniform =
            others.iter().all(|&item| first_type.is_some() && infer_type(code, item) == first_type);
        // Only under type affinity is each item compared without conversion.
        return Some(match is_uniform || code.typing != Typing::Affinity {
            true => Match::Peer(first, Operator::Equal, None),
            false => Match::Peer(group, Operator::List, None),
        });
    }
    let (first, operator) = if code.is(keyword, COMPARISONS) {
        (keyword + 1, parse_operator(code, keyword, "<", ">"))
    } else if code.is(keyword, "between") {
        (keyword + 1, Operator::AtMost)
    } else {
        (skip_is_operator(code, keyword)?, Operator::Equal)
    };
    let peer = code.find_operand_from(first).filter(|peer| !code.is(peer.first, "null"))?;
    let last = match code.is(keyword, "between") {
        true => code.find_operand_from(peer.index_after() + 1)?.last,
        false => peer.last,
    };
    let is_negated =
        code.is(operand.index_after(), "not != <>") || code.is(keyword + 1, "not distinct");
    Some(Match::Peer(peer, operator, (!is_negated).then_some(Span::new(operand.first, last))))
}

/// Matches `CASE operand WHEN peer`, `CASE peer WHEN operand` and `CASE WHEN operand THEN`.
fn match_case_operand(code: &TokenTree, operand: Span) -> Option<Match> {
    let first = if code.is(operand.index_before(), "case") && code.is(operand.index_after(), "when")
    {
        operand.index_after() + 1
    } else if code.is(operand.index_before(), "when") && code.is(operand.index_after(), "then") {
        code.get_parent(operand.first)?.first + 1
    } else {
        return None;
    };
    if code.is(first, "when") {
        return Some(Match::Number);
    }
    Some(Match::Peer(code.find_operand_from(first)?, Operator::Equal, None))
}

/// Matches an item of `IN (…)`, of a row value, or of the arguments of a function that compares.
fn match_list_item(code: &TokenTree, operand: Span) -> Option<Match> {
    let group = code.get_parent(operand.first).filter(|group| code.is(group.first, "("))?;
    let items = code.split_group(group);
    let position = items.iter().position(|item| *item == operand)?;
    let name = group.index_before();
    let others = || items.iter().copied().filter(|item| *item != operand);
    let sibling = others().find(|item| !code.is_parameter(item.first)).or_else(|| others().next());
    if code.is(items[0].first, "select with") {
        None
    } else if code.is(name, "in") {
        let peer = code.find_operand_to(name - 1 - usize::from(code.is(name - 1, "not")))?;
        Some(Match::Peer(peer, Operator::Member, None))
    } else if code.is(name, "min max least greatest") {
        Some(Match::Peer(sibling?, Operator::AtLeast, None))
    } else if code.is(name, "nullif") {
        let is_decisive = position > 0 || infer_type(code, sibling?) == Some(ValueType::Number);
        is_decisive.then_some(Match::Peer(sibling?, Operator::Equal, None))
    } else if code.is(name, "iif if sum avg total") {
        (position == 0).then_some(Match::Number)
    } else if items.len() > 1 && !code.is_name(name) {
        let matched = match_right_operand(code, group).or_else(|| match_left_operand(code, group));
        let Match::Peer(row, operator, _) = matched? else { return None };
        let peer = *code.split_group(code.get_group(row.first)?).get(position)?;
        // Table columns convert implicitly, and keyset pagination needs their index.
        let is_column = is_qualified_name(code, peer) && find_alias(code, peer.last).is_none();
        (!is_column && !code.is(peer.first, "select")).then_some(Match::Peer(peer, operator, None))
    } else {
        None
    }
}

/// Whether `operand` is a row count, or a whole condition.
fn is_numeric_position(code: &TokenTree, operand: Span) -> bool {
    let (before, after) = (operand.index_before(), operand.index_after());
    let is_count =
        code.is(before, "limit offset") || code.is(before, ",") && code.is(before - 2, "limit");
    let is_condition = code.is(before, "where having on and or not")
        || code.is(before, "( , when") && code.is(after, "and or");
    let is_whole = !code.is_predicate(after) && !code.is(after, "not");
    let follows_is = code.is(before, "not") && code.is(before - 1, "is");
    is_count || is_condition && is_whole && !follows_is
}

/// Returns the enclosing expression that can evaluate to `operand`.
fn find_pass_through(code: &TokenTree, operand: Span) -> Option<Span> {
    let (before, after) = (operand.index_before(), operand.index_after());
    let group = code.get_parent(operand.first)?;
    if code.is(group.first, "case") {
        return (code.is(before, "then else") && code.is(after, "when else end")).then_some(group);
    }
    if code.is_name(group.index_before()) {
        let is_argument = code.is(before, "( ,") && code.is(after, ", )");
        return (is_argument && code.is(group.index_before(), PASS_THROUGH_FUNCTIONS))
            .then_some(Span::new(group.index_before(), group.last));
    }
    let is_selected = code.is(before, "select") && before - 1 == group.first;
    // A peer that is copied into a subquery with its own tables could name other columns there.
    let is_last = after == group.last || code.is(after, "from") && !code.is_parameter(operand.last);
    ((before == group.first || is_selected) && is_last).then_some(group)
}

/// Finds what the parameter at `index` is compared with, if it is a column of a subquery, as in
/// `WITH args AS (SELECT :min AS low)`.
fn find_alias_comparison(code: &TokenTree, index: usize) -> Option<Comparison> {
    let alias = find_column_name(code, index)?;
    let uses = code.span().indexes().filter(|&other| code.is_same_name(other, alias));
    let matches = uses.filter_map(|last| {
        find_match(code, Span::new(if code.is(last - 1, ".") { last - 2 } else { last }, last))
    });
    let mut is_undecidable = false;
    for (matched, _) in matches {
        let number = Some(Comparison::Number { is_direct: false });
        let Match::Peer(peer, ..) = matched else { return number };
        match infer_type(code, peer).or_else(|| infer_alias_type(code, peer)) {
            Some(ValueType::Number) => return number,
            Some(ValueType::Text) => {}
            // A table column converts the value implicitly.
            None => is_undecidable |= !is_qualified_name(code, peer),
        }
    }
    is_undecidable.then_some(Comparison::Undecidable)
}

/// Returns the index of the subquery's column name for the select or `VALUES` item at `index`.
fn find_column_name(code: &TokenTree, index: usize) -> Option<usize> {
    let list = code.get_parent(index).filter(|_| code.is(index - 1, "select , ("))?;
    let query =
        if code.is(list.index_before(), "values") { code.get_parent(list.first)? } else { list };
    if !code.is(query.first + 1, "select values") {
        return None;
    }
    if code.is(query.index_before(), "as") && code.is(query.index_before() - 1, ")") {
        let position = code.split_group(list).iter().position(|item| item.last >= index)?;
        return Some(
            code.split_group(code.get_group(query.index_before() - 1)?).get(position)?.first,
        );
    }
    Some(index + 1 + usize::from(code.is(index + 1, "as")))
}

/// Whether `condition AND` can be put before `term` without changing how it is parsed.
fn accepts_index_term(code: &TokenTree, term: Span, operand: Span) -> bool {
    code.is(term.index_before(), "where on having and or (")
        && find_between(code, term.index_before()).is_none()
        && !(code.is_predicate(term.index_after()) || code.is(term.index_after(), "not"))
        && operand.indexes().filter(|&index| code.is_parameter(index)).count() == 1
        && !operand.indexes().any(|index| code.is(index, "collate"))
}

/// Returns the index of the `BETWEEN` to which the `AND` at `index` belongs.
fn find_between(code: &TokenTree, index: usize) -> Option<usize> {
    let lower_bound = code.is(index, "and").then(|| code.find_operand_to(index - 1))??;
    Some(lower_bound.index_before()).filter(|&keyword| code.is(keyword, "between"))
}

/// Returns the index after the `IS [NOT] [DISTINCT FROM]` at `index`.
fn skip_is_operator(code: &TokenTree, index: usize) -> Option<usize> {
    let next = code.is(index, "is").then_some(index + 1)?;
    let next = next + usize::from(code.is(next, "not"));
    Some(if code.is(next, "distinct") { next + 2 } else { next })
}

/// Classifies the comparison at `index`, given the symbols that make the peer greater and less.
fn parse_operator(code: &TokenTree, index: usize, greater: &str, less: &str) -> Operator {
    match code.token(index).text.trim_end_matches('=') {
        symbol if symbol == greater => Operator::AtLeast,
        symbol if symbol == less => Operator::AtMost,
        _ => Operator::Equal,
    }
}

/// Returns the type of `expression`, if its outermost operator or function determines it.
fn infer_type(code: &TokenTree, expression: Span) -> Option<ValueType> {
    let first = expression.first;
    // A unary `+` converts nothing.
    let has_operator = |operators| {
        let mut indexes = code.get_top_level(expression);
        indexes.any(|index| code.is(index, operators) && !(index == first && code.is(index, "+")))
    };
    let is_call_to = |functions| code.is(first, functions) && code.is(first + 1, "(");
    if has_operator(ARITHMETIC) {
        Some(ValueType::Number)
    } else if has_operator("||") {
        Some(ValueType::Text)
    } else if has_operator("-> ->> ::") {
        None
    } else if code.is_number(first) || code.is(first, "true false") || is_call_to(NUMBER_FUNCTIONS)
    {
        Some(ValueType::Number)
    } else {
        (code.is_string(first) || is_call_to(TEXT_FUNCTIONS)).then_some(ValueType::Text)
    }
}

/// Returns the type of the expression aliased as `name`, unless it reads a column of that name.
fn infer_alias_type(code: &TokenTree, name: Span) -> Option<ValueType> {
    let expression = find_alias(code, name.last).filter(|_| is_qualified_name(code, name))?;
    let is_shadowed = expression.indexes().any(|index| code.is_same_name(index, name.last));
    infer_type(code, expression).filter(|_| !is_shadowed)
}

/// Returns the expression of the first `expression AS alias` that matches the token at `name`.
fn find_alias(code: &TokenTree, name: usize) -> Option<Span> {
    let is_alias = |&index: &usize| code.is(index - 1, "as") && code.is_same_name(index, name);
    code.find_operand_to(code.span().indexes().find(is_alias)? - 2)
}

fn is_qualified_name(code: &TokenTree, span: Span) -> bool {
    span.indexes().all(|index| code.is_name(index) || code.is(index, "."))
}
