//! Applies an entry's parameter declarations to its statement, and converts `enum` values to the
//! SQL for a column, a sort key or a direction.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::Statement;
use super::code::{Span, TokenTree};
use super::identifier::{KeyShape, ListKind, Position, SORT_MODIFIERS};
use super::step::{ParamForm, Step};
use crate::dialect::{Dialect, Kind, quote_identifier};
use crate::{Result, SqlError};

/// The declaration of one parameter of a [`Statement`].
#[derive(Clone, Debug, Default)]
pub struct Parameter {
    /// The type of its value, or of its items.
    pub value_type: ParameterType,
    /// The values of its `enum`, or of its items' `enum`, as text.
    pub choices: Vec<String>,
    /// Whether the value is a list.
    pub is_list: bool,
    /// Whether the value may be omitted.
    pub is_optional: bool,
}

/// The declared type of a [`Parameter`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ParameterType {
    /// No type is declared. Text such as `100` is a number where it is compared with one.
    #[default]
    Untyped,
    /// A string.
    Text,
    /// A number, a boolean or an object.
    Other,
}

/// A statement with one value for each parameter that represents a column or a keyword.
#[derive(Clone, Debug)]
pub struct Variant {
    /// The statement for [`Database::check_statement`](crate::Database::check_statement).
    pub statement: Statement,
    /// The parameter values, as in `sort = "name"`. Empty if there is no such parameter.
    pub description: String,
}

impl Statement {
    /// Applies the declarations of `parameters`. A parameter in the position of a column or a
    /// keyword, as in `ORDER BY :column :direction`, is then replaced by a value of its `enum`.
    ///
    /// # Errors
    ///
    /// If such a parameter has no suitable `enum`, or a parameter is written inside a string.
    pub fn with_parameters(mut self, parameters: BTreeMap<String, Parameter>) -> Result<Self> {
        for (name, parameter) in &parameters {
            if self.steps.iter().any(|step| step.quotes_parameter(name)) {
                return Err(SqlError::Failed(format!(
                    "`:{name}` is inside quotes, where it is plain text and not the parameter. \
                     Remove the quotes, as in `= :{name}`, or concatenate it, as in \
                     `concat('%', :{name}, '%')`. For the plain text, write `concat(':', '{name}')`."
                )));
            }
            let positions: Vec<_> = self.get_positions(name).collect();
            for step in Arc::make_mut(&mut self.steps) {
                replace_identifiers(self.dialect, step, name, parameter, |position| {
                    is_identifier(position, &positions, parameter)
                })?;
            }
        }
        self.declared = Arc::new(parameters);
        Ok(self)
    }

    /// Returns statements that together cover each value of each parameter that represents a
    /// column or a keyword. The first has the first value of each.
    pub fn list_variants(&self) -> Vec<Variant> {
        let is_replaced = |name: &str| {
            self.get_occurrences(name).any(|param| matches!(param.form, ParamForm::Identifier(_)))
        };
        let replaced: Vec<_> = self.declared.iter().filter(|(name, _)| is_replaced(name)).collect();
        // A sort key may be valid only if it is also the group key, so equal values are paired.
        let build_arguments = |name: &str, choice: Option<&String>| -> Map<String, Value> {
            let values = replaced.iter().map(|&(other, parameter)| {
                let shared = choice.filter(|choice| parameter.choices.contains(choice));
                let value =
                    if other == name { choice } else { shared.or(parameter.choices.first()) };
                (other.clone(), value.cloned().into())
            });
            values.collect()
        };
        let mut argument_sets = vec![build_arguments("", None)];
        for (name, parameter) in &replaced {
            let absent = parameter.is_optional.then_some(None);
            for choice in parameter.choices.iter().map(Some).chain(absent) {
                let arguments = build_arguments(name, choice);
                if !argument_sets.contains(&arguments) {
                    argument_sets.push(arguments);
                }
            }
        }
        let to_variant = |defaults: Map<String, Value>| {
            let values = defaults.iter().map(|(name, value)| match value {
                Value::Null => format!("`{name}` left out"),
                value => format!("`{name}` = {value}"),
            });
            let description = values.collect::<Vec<_>>().join(" and ");
            Variant { statement: Self { defaults, ..self.clone() }, description }
        };
        argument_sets.into_iter().map(to_variant).collect()
    }

    /// Returns each bound parameter that is never compared with a column, as in
    /// `WHERE :column = :value`, with variants that use each value of its `enum` as a column.
    /// If the database accepts every variant, the parameter was intended as a column.
    pub fn list_possible_columns(&self) -> Vec<(&str, Vec<Variant>)> {
        use Position::{Ambiguous, NullTest, Selected};
        let is_unresolved = |position| matches!(position, Selected | NullTest | Ambiguous);
        let candidates = self.declared.iter().filter(|(name, parameter)| {
            self.parameters.contains(name)
                && has_column_choices(parameter)
                && self.get_positions(name).all(is_unresolved)
                && !(parameter.is_optional
                    && self.get_positions(name).any(|position| position == NullTest))
        });
        let to_variants = |name: &str, parameter: &Parameter| {
            let mut statement = self.clone();
            for step in Arc::make_mut(&mut statement.steps) {
                replace_identifiers(self.dialect, step, name, parameter, is_unresolved).ok()?;
            }
            Some(statement.list_variants())
        };
        candidates
            .filter_map(|(name, parameter)| Some((name.as_str(), to_variants(name, parameter)?)))
            .collect()
    }

    fn get_positions(&self, name: &str) -> impl Iterator<Item = Position> {
        self.get_occurrences(name).map(|occurrence| occurrence.position)
    }
}

fn has_column_choices(parameter: &Parameter) -> bool {
    parameter.value_type != ParameterType::Other
        && !parameter.is_list
        && parameter.choices.iter().any(|choice| choice.parse::<f64>().is_err())
}

/// Whether `parameter` is a column or a keyword at `position`, given all of its `positions`.
fn is_identifier(position: Position, positions: &[Position], parameter: &Parameter) -> bool {
    // A grouped query that returns its filter's value has to group by it, or aggregate it.
    let is_filter = positions.contains(&Position::Filter);
    let is_text = parameter.value_type != ParameterType::Other;
    let is_key = |position: &Position| match position {
        Position::Key { list: ListKind::Group, .. } | Position::Aggregated if is_filter => false,
        Position::Key { shape: KeyShape::Nested, .. } => is_text,
        Position::Key { .. } => true,
        Position::Aggregated => has_column_choices(parameter),
        _ => false,
    };
    match position {
        Position::Key { .. } | Position::Aggregated => is_key(&position),
        Position::Direction => true,
        Position::Ambiguous => positions.iter().any(is_key),
        // With `ORDER BY` but no `GROUP BY`, `SELECT :sort` is a label.
        Position::Selected => positions.iter().any(|other| {
            matches!(other, Position::Key { list: ListKind::Group, .. }) && is_key(other)
        }),
        Position::Value | Position::Filter | Position::NullTest => false,
    }
}

/// Sets the SQL for each choice on the occurrences of `name` whose position `is_selected`.
fn replace_identifiers(
    dialect: &Dialect,
    step: &mut Step,
    name: &str,
    parameter: &Parameter,
    is_selected: impl Fn(Position) -> bool,
) -> Result<()> {
    for occurrence in &mut step.occurrences {
        let position = occurrence.position;
        if occurrence.name != name || !is_selected(position) {
            continue;
        }
        let is_whole_key = matches!(position, Position::Key { shape: KeyShape::Bare, .. });
        let is_text = parameter.value_type != ParameterType::Other;
        let format_choice = |choice: &String| {
            let sql = match position {
                Position::Direction => format_direction(choice)?,
                _ if is_text && is_whole_key => format_keys(dialect, &step.sql, choice),
                _ if is_text => format_column(dialect, &step.sql, choice),
                // A number is the position of a result column.
                Position::Key { list: ListKind::Order | ListKind::Group, .. } => {
                    choice.parse::<u16>().ok()?.to_string()
                }
                _ => return None,
            };
            Some((choice.clone(), sql))
        };
        let choices: Option<BTreeMap<_, _>> = parameter.choices.iter().map(format_choice).collect();
        let reason = match choices.filter(|choices| !choices.is_empty()) {
            Some(choices) if is_whole_key || !parameter.is_list => {
                occurrence.form = ParamForm::Identifier(choices);
                continue;
            }
            Some(_) => {
                "is a list of columns, so it must be a whole key, with no direction after it"
            }
            None if position == Position::Direction => {
                "is used where SQL needs a sort direction. Give it `enum = [\"asc\", \"desc\"]`"
            }
            None => {
                "is used where SQL needs a column, and as a bound value it would be a constant that \
                 sorts and groups nothing. Give it an `enum` of column names"
            }
        };
        return Err(SqlError::Failed(format!("The parameter `{name}` {reason}.")));
    }
    Ok(())
}

/// Returns `choice` if it consists of `ASC`, `DESC`, `NULLS FIRST` and the like, or is empty.
fn format_direction(choice: &str) -> Option<String> {
    let is_modifier = |word: &str| SORT_MODIFIERS.split(' ').any(|m| word.eq_ignore_ascii_case(m));
    choice.split_whitespace().all(is_modifier).then(|| choice.to_owned())
}

/// Returns the SQL for `choice` as one or more keys, each with an optional direction.
fn format_keys(dialect: &Dialect, statement: &str, choice: &str) -> String {
    let code = TokenTree::new(dialect, choice);
    let format_key = |key: Span| {
        let is_modifier = |index: &usize| *index > key.first && code.is(*index, SORT_MODIFIERS);
        let modifiers: Vec<_> = key.indexes().rev().take_while(is_modifier).collect();
        // `first` and `last` are modifiers only after `NULLS`.
        let start = modifiers.into_iter().rev().find(|&index| !code.is(index, "first last"));
        let column =
            code.get_range(Span::new(key.first, start.map_or(key.last, |start| start - 1)));
        let mut sql = format_column(dialect, statement, &choice[column]);
        for index in start.unwrap_or(key.index_after())..key.index_after() {
            sql = format!("{sql} {}", code.token(index).text);
        }
        sql
    };
    let keys: Vec<_> = code.split_list(code.span()).into_iter().map(format_key).collect();
    if keys.is_empty() || !is_self_contained(dialect, choice) {
        return quote_identifier(choice, dialect.identifier_quote);
    }
    keys.join(", ")
}

/// Returns the SQL for `choice` as one column. A function call and a quoted name are unchanged,
/// and a prefix is a table only if `statement` has that name. Any other text is one quoted name.
fn format_column(dialect: &Dialect, statement: &str, choice: &str) -> String {
    let code = TokenTree::new(dialect, choice);
    let Span { first, last } = code.span();
    let is_call = code.is_name(first)
        && choice[code.get_range(Span::from_index(first)).end..].starts_with('(')
        && code.get_group(first + 1).is_some_and(|group| group.last == last);
    let is_quoted_name =
        first == last && code.token(first).kind == Kind::Quoted && code.is_name(first);
    if (is_call || is_quoted_name) && is_self_contained(dialect, choice)
        || dialect.matches_keys_by_quoting && has_name(dialect, statement, choice)
    {
        return choice.to_owned();
    }
    if code.is_name(first) && code.is(first + 1, ".") {
        let table = code.token(first).to_unquoted();
        let mut names = dialect.tokenize(statement);
        if let Some(name) = names.find(|name| name.to_unquoted().eq_ignore_ascii_case(&table)) {
            let column = &choice[code.get_range(Span::from_index(first + 1)).end..];
            return format!("{}.{}", name.text, format_column(dialect, statement, column));
        }
    }
    quote_identifier(choice, dialect.identifier_quote)
}

/// Whether `statement` contains the identifier `name` with the same quoting.
fn has_name(dialect: &Dialect, statement: &str, name: &str) -> bool {
    let code = TokenTree::new(dialect, statement);
    code.span().indexes().any(|index| code.is_name(index) && code.token(index).is(name))
}

/// Whether `sql` has no comment, parameter or semicolon, and closes each of its quotes.
fn is_self_contained(dialect: &Dialect, sql: &str) -> bool {
    let terminated = format!("{sql};");
    let code = TokenTree::new(dialect, &terminated);
    let mut indexes = code.span().indexes();
    dialect.tokenize(sql).all(|token| !matches!(token.kind, Kind::Comment | Kind::Conditional))
        && indexes.next_back().is_some_and(|last| code.is(last, ";"))
        && indexes.all(|index| !code.is(index, "; ?") && !code.is_parameter(index))
}
