//! Renders one step with the engine's placeholders. Arguments are never interpolated into SQL.

use std::collections::HashMap;
use std::ops::Range;

use serde_json::{Map, Value};

use super::comparison::{Comparison, Operator, Peer};
use super::identifier::Position;
use super::position::Anchor;
use super::step::{Occurrence, ParamForm, Step};
use super::{ParameterType, Statement};
use crate::dialect::{Dialect, Placeholder, Typing};
use crate::engine::Query;

/// Maximum length of a list whose items are each bound as both text and a number.
const MAX_EXPANDED_ITEMS: usize = 500;
/// Maximum length of decimal text that a float represents exactly.
const MAX_FLOAT_DIGITS: usize = 15;

pub(super) struct Binder<'a> {
    statement: &'a Statement,
    dialect: &'a Dialect,
    step: &'a Step,
    arguments: &'a Map<String, Value>,
    values: Vec<Value>,
    /// Under type inference, GROUP BY matches a select item only if both have one placeholder.
    shared_placeholders: HashMap<&'a str, String>,
}

#[derive(Clone, Copy)]
enum Edit<'a> {
    Remove,
    InsertIndexTerm(&'a Occurrence),
    Replace(&'a Occurrence),
}

impl<'a> Binder<'a> {
    /// Returns the query for `step`, and the anchors that relate its text to that of `step`.
    pub(super) fn bind_step(
        statement: &'a Statement,
        step: &'a Step,
        arguments: &'a Map<String, Value>,
    ) -> (Query, Vec<Anchor>) {
        let (values, shared_placeholders) = Default::default();
        let dialect = statement.dialect;
        let mut binder = Self { statement, dialect, step, arguments, values, shared_placeholders };
        let (sql, anchors) = binder.render_with_anchors(&(0..step.sql.len()));
        (Query { sql, values: binder.values }, anchors)
    }

    /// Returns the text of `range` with placeholders, and appends their values.
    fn render_range(&mut self, range: &Range<usize>) -> String {
        self.render_with_anchors(range).0
    }

    fn render_with_anchors(&mut self, range: &Range<usize>) -> (String, Vec<Anchor>) {
        let (mut sql, mut anchors, mut offset) = (String::new(), Vec::new(), range.start);
        for (span, edit) in self.list_edits(range) {
            if span.start < offset {
                continue;
            }
            sql += &self.step.sql[offset..span.start];
            anchors.push((sql.len(), span.start));
            offset = span.end;
            sql += &match edit {
                Edit::Remove => " ".into(),
                Edit::InsertIndexTerm(param) => self.render_index_term(param).unwrap_or_default(),
                Edit::Replace(param) => self.render_occurrence(param, range),
            };
            anchors.push((sql.len(), span.end));
        }
        (sql + &self.step.sql[offset..range.end], anchors)
    }

    fn list_edits(&self, range: &Range<usize>) -> Vec<(Range<usize>, Edit<'a>)> {
        let removals = self.list_absent_keys().into_iter().filter(|key| contains_range(range, key));
        let mut edits: Vec<_> = removals.map(|key| (key, Edit::Remove)).collect();
        let occurrences = self.step.occurrences.iter();
        for param in occurrences.filter(|param| contains_range(range, &param.range)) {
            if let Some(Peer { index_term: Some(term), .. }) = get_peer(param, range) {
                edits.push((term.offset..term.offset, Edit::InsertIndexTerm(param)));
            }
            edits.push((param.range.clone(), Edit::Replace(param)));
        }
        // The sort is stable, so at one offset the removals stay first.
        edits.sort_by_key(|(span, edit)| (span.start, matches!(edit, Edit::Replace(_))));
        edits
    }

    /// Returns the ranges of omitted keys with their commas, or of their clause if no key remains.
    fn list_absent_keys(&self) -> Vec<Range<usize>> {
        let is_absent = |param: &&Occurrence| {
            matches!(param.position, Position::Key { .. })
                && matches!(param.form, ParamForm::Identifier(_))
                && self.render_identifier(param).is_none()
        };
        let mut removed = Vec::new();
        let absent: Vec<_> = self.step.occurrences.iter().filter(is_absent).collect();
        for (position, list) in self.step.key_lists.iter().enumerate() {
            let mut direct: Vec<_> = absent.iter().map(|param| &param.range).collect();
            for inner in &self.step.key_lists[position + 1..] {
                direct.retain(|range| !contains_range(&inner.clause, range));
            }
            let is_retained =
                |key: &Range<usize>| !direct.iter().any(|range| contains_range(key, range));
            let Some(first) = list.keys.iter().position(is_retained) else {
                removed.extend(list.keys.first().map(|_| list.clause.clone()));
                continue;
            };
            removed.extend((first > 0).then(|| list.keys[0].start..list.keys[first].start));
            let removable = list.keys[first..].array_windows().filter(|[_, key]| !is_retained(key));
            removed.extend(removable.map(|[previous, key]| previous.end..key.end));
        }
        removed
    }

    fn get_value(&self, name: &str) -> &'a Value {
        let default = || self.statement.defaults.get(name);
        self.arguments.get(name).or_else(default).unwrap_or(&Value::Null)
    }

    fn add_placeholder(&mut self, value: Value) -> String {
        self.values.push(value);
        match self.dialect.placeholder {
            Placeholder::Numbered(prefix) => format!("{prefix}{}", self.values.len()),
            Placeholder::QuestionMark => "?".into(),
        }
    }

    fn render_occurrence(&mut self, param: &'a Occurrence, scope: &Range<usize>) -> String {
        let value = self.get_value(&param.name);
        let is_inferred = self.dialect.typing == Typing::Inferred;
        match param.form {
            ParamForm::Identifier(_) => match self.render_identifier(param) {
                Some(sql) => format!(" {sql}"),
                None if param.position == Position::Direction => String::new(),
                None => " NULL".into(),
            },
            ParamForm::NullTest if is_inferred => self.add_placeholder(value.clone()) + "::text",
            ParamForm::Value
                if is_inferred && self.dialect.placeholder != Placeholder::QuestionMark =>
            {
                if !self.shared_placeholders.contains_key(&*param.name) {
                    let placeholder = self.add_placeholder(value.clone());
                    self.shared_placeholders.insert(&param.name, placeholder);
                }
                self.shared_placeholders[&*param.name].clone()
            }
            ParamForm::Value | ParamForm::NullTest => self.render_value(param, value, scope),
            ParamForm::List { is_negated } => self.render_list(param, is_negated, scope),
        }
    }

    /// Returns the SQL for the selected choices of `param`, or `None` if none is selected.
    fn render_identifier(&self, param: &Occurrence) -> Option<String> {
        let ParamForm::Identifier(choices) = &param.form else { return None };
        let mut selected = Vec::new();
        for item in as_items(self.get_value(&param.name)) {
            let sql = choices.get(&to_text(item)).map(String::as_str);
            selected.extend(sql.filter(|sql| !selected.contains(sql)));
        }
        (!selected.is_empty()).then(|| selected.join(", "))
    }

    fn render_list(&mut self, param: &Occurrence, negated: bool, scope: &Range<usize>) -> String {
        let operator = if negated { "NOT IN" } else { "IN" };
        let is_list = self.statement.declared.get(&param.name).is_some_and(|entry| entry.is_list);
        let items = match self.get_value(&param.name) {
            // An absent list excludes no row from a query. From a write it excludes every row.
            Value::Null if negated && !self.statement.is_write && is_list => &[],
            value => as_items(value),
        };
        let list = match (self.dialect.typing, items, &param.comparison) {
            (_, [], _) => return self.dialect.empty_list_tests[usize::from(negated)].into(),
            // The items of a list have no affinity, but the column of a subquery has.
            (Typing::Affinity, _, Some(Comparison::Text(_)))
                if items.iter().all(Value::is_number) =>
            {
                self.values.push(items.into());
                "SELECT CAST(value AS NUMERIC) FROM json_each(?)".into()
            }
            // Two placeholders for each item could exceed the engine's limit.
            (Typing::Affinity, _, Some(Comparison::Dynamic(_)))
                if items.len() > MAX_EXPANDED_ITEMS
                    && items.iter().any(|item| self.parse_dynamic(param, item).is_some()) =>
            {
                let numbers = items.iter().filter_map(|item| {
                    self.parse_dynamic(param, item).filter(|number| is_canonical(item, number))
                });
                let values = items.iter().cloned().chain(numbers).collect();
                self.values.push(values);
                "SELECT +value FROM json_each(?)".into()
            }
            _ => {
                let rendered = items.iter().map(|item| self.render_value(param, item, scope));
                rendered.collect::<Vec<_>>().join(", ")
            }
        };
        format!("{operator} ({list})")
    }

    /// Renders `value` so that it has the type of what it is compared with.
    fn render_value(&mut self, param: &Occurrence, value: &Value, scope: &Range<usize>) -> String {
        let has_affinity = self.dialect.typing == Typing::Affinity;
        match (&param.comparison, get_peer(param, scope)) {
            (Some(Comparison::Number { .. }), _) => {
                // Engines with static types have decimals, which a float would round.
                let is_short = value.as_str().is_some_and(|text| text.len() <= MAX_FLOAT_DIGITS);
                let number =
                    parse_number(value).filter(|n| has_affinity || is_short || !n.is_f64());
                self.add_placeholder(number.unwrap_or_else(|| value.clone()))
            }
            (Some(Comparison::Text(peer)), _) if has_affinity && value.is_number() => {
                if peer.operator == Operator::Member {
                    self.values.extend([value.to_string().into(), value.clone()]);
                    return "?, ?".into();
                }
                self.values.push(value.clone());
                "CAST(? AS NUMERIC)".into()
            }
            (_, Some(peer)) if let Some(number) = self.parse_dynamic(param, value) => {
                self.render_dynamic(peer, value, number)
            }
            _ => self.add_placeholder(value.clone()),
        }
    }

    /// Returns the number to bind for `value` in rows where the peer of `param` is numeric.
    fn parse_dynamic(&self, param: &Occurrence, value: &Value) -> Option<Value> {
        let Some(Comparison::Dynamic(peer)) = &param.comparison else { return None };
        let number = parse_number(value)?;
        let is_untyped = self.statement.get_type(&param.name) == ParameterType::Untyped;
        // A declared string never equals a number, but ordering against one must be numeric.
        let is_ordered = matches!(peer.operator, Operator::AtLeast | Operator::AtMost);
        let applies = match self.dialect.typing {
            Typing::Affinity => is_untyped || is_ordered,
            // The engine converts text to a number implicitly, but converts `true` to 0.
            Typing::Coercing => is_untyped && number.is_boolean(),
            _ => false,
        };
        applies.then_some(number)
    }

    fn render_dynamic(&mut self, peer: &Peer, text: &Value, number: Value) -> String {
        if self.dialect.typing != Typing::Affinity {
            let peer = self.render_range(&peer.range);
            self.values.push(text.clone());
            let digit = u8::from(number == true);
            return format!("CASE WHEN CHARSET({peer}) = 'binary' THEN '{digit}' ELSE ? END");
        }
        if peer.operator == Operator::List {
            self.values.push(text.clone());
            let list = self.render_range(&peer.range);
            self.values.extend([text.clone(), number]);
            return format!("CASE WHEN ? IN {list} THEN ? ELSE ? END");
        }
        if peer.operator == Operator::Member && is_canonical(text, &number) {
            self.values.extend([text.clone(), number]);
            return "?, ?".into();
        }
        // A code such as `007` stays text, so that a list of them is looked up in an index.
        if peer.operator == Operator::Member && number.is_i64() {
            return self.add_placeholder(text.clone());
        }
        let other = self.step.occurrences.iter().find(|other| other.range == peer.range);
        if peer.operator != Operator::Equal
            && other.is_some_and(|other| parse_number(self.get_value(&other.name)).is_some())
        {
            return self.add_placeholder(number);
        }
        let peer = self.render_range(&peer.range);
        self.values.extend([number, text.clone()]);
        format!("CASE WHEN typeof({peer}) IN ('integer', 'real') THEN ? ELSE ? END")
    }

    /// Renders a condition that is implied by the comparison of `param`, and that has
    /// constant bounds. SQLite cannot search an index by the `CASE` of `render_dynamic`.
    fn render_index_term(&mut self, param: &Occurrence) -> Option<String> {
        let Some(Comparison::Dynamic(peer)) = &param.comparison else { return None };
        let text = self.get_value(&param.name);
        let number = self.parse_dynamic(param, text)?;
        let is_parameter = self.step.occurrences.iter().any(|other| other.range == peer.range);
        if self.dialect.typing != Typing::Affinity || is_parameter {
            return None;
        }
        let (sql, operand) = (&self.step.sql, &peer.index_term.as_ref()?.operand);
        let (before, after) = (operand.start..param.range.start, param.range.end..operand.end);
        let operand = format!("{}?{}", &sql[before], &sql[after]);
        let (condition, bounds) = match peer.operator {
            Operator::Equal | Operator::Member => {
                (format!("IN ({operand}, {operand})"), vec![text.clone(), number])
            }
            Operator::List => return None,
            // Every number is less than all text.
            Operator::AtMost => (format!("<= {operand}"), vec![text.clone()]),
            Operator::AtLeast => {
                let floor = number.as_i64().or_else(|| Some(number.as_f64()?.floor() as i64))?;
                // A text column compares the bound as text.
                let is_lower = floor > i64::MIN && *floor.to_string() <= *text.as_str()?;
                (format!(">= {operand}"), vec![is_lower.then_some(floor)?.into()])
            }
        };
        let peer = self.render_range(&peer.range);
        self.values.extend(bounds);
        Some(format!(" {peer} {condition} AND "))
    }
}

/// Returns the peer of `param` if it is dynamic and within `scope`, which bounds the recursion.
fn get_peer<'a>(param: &'a Occurrence, scope: &Range<usize>) -> Option<&'a Peer> {
    match (&param.comparison, &param.form) {
        (_, ParamForm::Identifier(_)) => None,
        (Some(Comparison::Dynamic(peer)), _) if contains_range(scope, &peer.range) => Some(peer),
        _ => None,
    }
}

fn contains_range(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

/// Returns the items of a list, or any other `value` as a one-item slice.
pub(super) fn as_items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// Returns the content of a string, or the JSON text of any other `value`.
pub(crate) fn to_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// Parses a string `value` as a number or a boolean literal.
pub(super) fn parse_number(value: &Value) -> Option<Value> {
    let text = value.as_str()?.trim_matches(' ');
    let parse_integer = || text.parse::<i64>().ok().map(Value::from);
    let parse_float = || text.parse::<f64>().ok().filter(|x| x.is_finite()).map(Value::from);
    let boolean = text.to_ascii_lowercase().parse().ok().map(Value::Bool);
    boolean.or_else(parse_integer).or_else(parse_float)
}

/// Whether a text column converts `number` back to `text`.
fn is_canonical(text: &Value, number: &Value) -> bool {
    number.is_number() && text.as_str() == Some(&number.to_string())
}
