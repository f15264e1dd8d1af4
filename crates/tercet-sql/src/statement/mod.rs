//! A declared statement with `:name` parameters, and binding values to it.

mod bind;
mod code;
mod comparison;
mod declaration;
mod identifier;
mod position;
mod step;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};

pub(crate) use self::bind::to_text;
use self::bind::{Binder, as_items, parse_number};
use self::comparison::Comparison;
pub use self::declaration::{Parameter, ParameterType, Variant};
pub(crate) use self::position::{add_name_position, locate_query_error};
use self::step::{Occurrence, ParamForm, Step};
use crate::Result;
use crate::dialect::{Dialect, Typing};
use crate::engine::Query;

/// SQL with `:name` parameters, from [`Database::prepare_read`](crate::Database::prepare_read) or
/// [`Database::prepare_write`](crate::Database::prepare_write). Valid only for that database.
#[derive(Clone, Debug)]
pub struct Statement {
    dialect: &'static Dialect,
    /// The SQL as it was declared.
    pub(crate) source: Arc<str>,
    is_write: bool,
    parameters: Vec<String>,
    declared: Arc<BTreeMap<String, Parameter>>,
    /// The values of the parameters that a call omits.
    defaults: Map<String, Value>,
    /// The individual statements. Only a write may have several.
    steps: Arc<Vec<Step>>,
}

/// An argument that is invalid for a [`Statement`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ArgumentError {
    /// The list for `IN (:name)` needs more placeholders than the engine allows.
    #[error("`{name}`: the list has {count} items, and the limit is {limit}")]
    TooManyItems {
        /// The parameter.
        name: String,
        /// The number of items in the list.
        count: usize,
        /// The maximum number of items, given the other arguments.
        limit: usize,
    },
    /// The statement compares the parameter only with numbers, and its value is other text.
    #[error(
        "`{0}`: the statement needs a number or a boolean here, and the value is other text. \
         Declare the parameter's `type` to have that in its schema"
    )]
    NotANumber(String),
    /// The value of this parameter could be a number or text, and the statement allows both.
    #[error(
        "The value of `{0}` could be a number or text, and the rows would differ. The parameter \
         needs a `type`, such as \"number\" or \"string\"."
    )]
    AmbiguousType(String),
    /// The parameter represents a column or a keyword, and its value is not in its `enum`.
    #[error("`{0}`: the value is not in the parameter's `enum`")]
    InvalidChoice(String),
}

impl Statement {
    pub(crate) fn parse(dialect: &'static Dialect, sql: &str, is_write: bool) -> Result<Self> {
        let steps = if is_write {
            let steps = dialect.split_statements(sql)?;
            steps.iter().try_for_each(|step| dialect.check_step(step))?;
            steps
        } else {
            vec![dialect.extract_statement(sql)?]
        };
        let steps: Vec<_> = steps
            .iter()
            .map(|step| Step::parse(dialect, step, position::get_start_offset(sql, step)))
            .collect::<Result<_, _>>()?;
        let mut parameters = Vec::new();
        for Occurrence { name, .. } in steps.iter().flat_map(|step| &step.occurrences) {
            if !parameters.contains(name) {
                parameters.push(name.clone());
            }
        }
        let (declared, defaults) = Default::default();
        let (source, steps) = (sql.into(), steps.into());
        Ok(Self { dialect, source, is_write, parameters, declared, defaults, steps })
    }

    /// The names of the parameters, each once, in the order in which they first appear.
    pub fn parameters(&self) -> &[String] {
        &self.parameters
    }

    /// Returns each name that is a whole string literal, as in `':name'` or `'%:name%'`, and so
    /// is probably a parameter that was quoted by mistake.
    pub fn list_quoted_names(&self) -> Vec<&str> {
        self.steps.iter().flat_map(Step::list_quoted_names).collect()
    }

    /// The declared type of the parameter `name`.
    pub fn get_type(&self, name: &str) -> ParameterType {
        self.declared.get(name).map(|parameter| parameter.value_type).unwrap_or_default()
    }

    /// Whether the statement may change the database.
    pub fn is_write(&self) -> bool {
        self.is_write
    }

    /// The JSON Schema of [`QueryResult::json`](crate::QueryResult::json).
    pub fn output_schema(&self) -> Value {
        crate::result::build_output_schema(self.is_write)
    }

    /// Checks that the engine can bind the lists whose lengths `count_items` returns by name.
    /// No values are needed, so this check can run before they are parsed.
    ///
    /// # Errors
    ///
    /// [`ArgumentError::TooManyItems`], for the longest list of a step with too many placeholders.
    pub fn check_list_lengths(
        &self,
        count_items: impl Fn(&str) -> usize,
    ) -> Result<(), ArgumentError> {
        let is_list = |param: &&Occurrence| matches!(param.form, ParamForm::List { .. });
        for Step { occurrences, .. } in self.steps.iter() {
            let lists = || occurrences.iter().filter(is_list).map(|param| &param.name);
            let Some(name) = lists().max_by_key(|name| count_items(name)) else { continue };
            let use_count = lists().filter(|other| *other == name).count();
            let other_items: usize =
                lists().filter(|other| *other != name).map(|other| count_items(other)).sum();
            let other_placeholders = other_items + occurrences.len() - lists().count();
            let limit =
                self.dialect.max_placeholders.saturating_sub(other_placeholders) / use_count;
            let count = count_items(name);
            if count > limit {
                return Err(ArgumentError::TooManyItems { name: name.clone(), count, limit });
            }
        }
        Ok(())
    }

    /// Checks that no value in `arguments` would silently match nothing or sort nothing.
    ///
    /// # Errors
    ///
    /// [`ArgumentError::InvalidChoice`] or [`ArgumentError::NotANumber`].
    pub fn check_arguments(&self, arguments: &Map<String, Value>) -> Result<(), ArgumentError> {
        for (name, value) in arguments {
            let items = || as_items(value).iter().filter(|item| !item.is_null());
            let is_invalid_choice = |param: &Occurrence| {
                matches!(&param.form, ParamForm::Identifier(choices)
                    if items().any(|item| !choices.contains_key(&to_text(item))))
            };
            if self.get_occurrences(name).any(is_invalid_choice) {
                return Err(ArgumentError::InvalidChoice(name.clone()));
            }
            // Another use, as in `:min = 'any' OR`, can make non-numeric text valid.
            let mut uses = self
                .get_occurrences(name)
                .filter(|param| !matches!(param.form, ParamForm::NullTest));
            let needs_number = |param: &Occurrence| {
                matches!(param.comparison, Some(Comparison::Number { is_direct: true }))
                    && !matches!(param.form, ParamForm::Identifier(_))
            };
            if self.dialect.typing == Typing::Affinity
                && uses.next().is_some_and(needs_number)
                && uses.all(needs_number)
                && items().any(|item| item.is_string() && parse_number(item).is_none())
            {
                return Err(ArgumentError::NotANumber(name.clone()));
            }
            let is_undecidable =
                |param: &Occurrence| matches!(param.comparison, Some(Comparison::Undecidable));
            if self.dialect.typing == Typing::Affinity
                && self.get_type(name) == ParameterType::Untyped
                && self.get_occurrences(name).any(is_undecidable)
                && items().any(|item| parse_number(item).is_some())
            {
                return Err(ArgumentError::AmbiguousType(name.clone()));
            }
        }
        Ok(())
    }

    /// Returns each step with the engine's placeholders. No value is interpolated into the SQL.
    pub(crate) fn bind(&self, arguments: &Map<String, Value>) -> Vec<Query> {
        self.steps.iter().map(|step| Binder::bind_step(self, step, arguments).0).collect()
    }

    fn get_occurrences(&self, name: &str) -> impl Iterator<Item = &Occurrence> {
        let occurrences = self.steps.iter().flat_map(|step| &step.occurrences);
        occurrences.filter(move |occurrence| occurrence.name == name)
    }
}
