//! Restricted relations: system relations with credentials or other sessions' statements.

use std::collections::BTreeSet;

use super::references::Reference;
use super::{Dialect, NameCase};
use crate::SqlError;

/// What a restricted relation exposes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exposure {
    /// Passwords, their hashes and connection strings.
    Credentials,
    /// Samples of column values. Restricted while they include a catalog of credentials.
    Statistics,
    /// Options of foreign data. Restricted while one of them contains a secret.
    Options,
    /// The server's settings. Restricted while one of them contains a secret.
    Settings,
    /// The text of other sessions' statements. Restricted for an administrator, and for an
    /// authenticated caller.
    Statements,
    /// The content of the server's configuration files.
    Files,
}

/// A schema or `CATALOG.SCHEMA`, what its relations expose, and their names separated by spaces.
/// All names are in lower case, and an empty schema matches any.
pub type RelationGroup = (&'static str, Exposure, &'static str);

/// Matches any schema, because the user chooses the schema of an extension's relations.
pub(crate) const ANY_SCHEMA: &str = "";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Restriction {
    pub(crate) exposure: Exposure,
    pub(crate) schema: &'static str,
    pub(crate) name: &'static str,
}

impl Dialect {
    fn list_restrictions(&self) -> impl Iterator<Item = Restriction> {
        let groups = self.restricted_relations.iter().copied().flatten();
        groups.flat_map(|&(schema, exposure, names)| {
            names.split(' ').map(move |name| Restriction { exposure, schema, name })
        })
    }

    /// Returns the restriction on `reference`, if it has one.
    pub(crate) fn find_restriction(&self, reference: &Reference) -> Option<Restriction> {
        let is_exact = self.name_case == NameCase::LowercaseUnlessQuoted;
        // `#mysql50#` marks a name that is not encoded, and `sys` duplicates each view as `x$NAME`.
        let strip_prefixes = |name: &str| {
            let name = if is_exact { name.to_owned() } else { name.to_lowercase() };
            name.trim_start_matches("#mysql50#").trim_start_matches("x$").to_owned()
        };
        let name = strip_prefixes(&reference.name);
        let schema = reference.schema.as_deref().map(strip_prefixes);
        let mut entries =
            self.list_restrictions().filter(|entry| self.is_listed(entry.name, &name));
        entries.find(|entry| match (entry.schema.split_once('.'), &schema) {
            (Some((catalog, expected)), Some(schema)) => {
                reference.catalog.as_deref() == Some(catalog) && schema == expected
            }
            _ if entry.schema == ANY_SCHEMA => true,
            (_, Some(schema)) => self.is_listed(entry.schema, schema),
            (_, None) => self.has_search_path,
        })
    }

    /// Returns the restriction called `name`. Panics if the dialect has none.
    pub(crate) fn get_restriction(&self, name: &str) -> Restriction {
        self.list_restrictions().find(|entry| entry.matches_name(name)).expect("the name is listed")
    }
}

impl Restriction {
    fn format_name(self) -> String {
        match self.schema {
            ANY_SCHEMA | "pg_catalog" => self.name.to_owned(),
            schema => format!("{schema}.{}", self.name),
        }
    }

    /// Whether `name` is this relation's name, with or without qualifiers.
    fn matches_name(self, name: &str) -> bool {
        let Some((schema, name)) = name.rsplit_once('.') else { return name == self.name };
        let is_schema = [ANY_SCHEMA, schema].contains(&self.schema)
            || self.schema.rsplit('.').next() == Some(schema);
        name == self.name && is_schema
    }

    /// Builds the rejection. `via` is the view or routine that reads the relation, if any.
    /// `hint` is empty, or a sentence with a leading space.
    pub(crate) fn build_error(self, via: Option<&str>, hint: &str) -> SqlError {
        let name = self.format_name();
        let reason = match self.exposure {
            Exposure::Credentials => "contains credentials",
            Exposure::Statistics => "can contain samples of credentials",
            Exposure::Options | Exposure::Settings => "can contain secrets",
            Exposure::Statements => "shows other sessions' statements, which can contain secrets",
            Exposure::Files => "reads the server's files",
        };
        let subject = via.map_or(name.clone(), |root| format!("{root} reads {name}, which"));
        SqlError::rejected(format!(
            "{subject} {reason}.{hint} To permit it, the operator can add \"{name}\" to \
             allow_relations in tercet.toml."
        ))
    }
}

/// A name in `allow_relations` that is not a restricted relation of the engine.
#[derive(Debug, thiserror::Error)]
#[error(
    "`{name}` is not a relation that Tercet restricts on {dialect}, so allowing it has no effect.{suggestion}"
)]
pub struct UnrestrictedRelationError {
    name: String,
    dialect: &'static str,
    suggestion: String,
}

/// A name in `allow_functions` that would have no effect.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidFunctionError {
    /// The name is empty, qualified or a pattern, or has a parameter list.
    #[error("`{0}` is not a function's name. Write it without a schema, parentheses or `*`.")]
    InvalidName(String),
    /// The engine's guard has no exceptions.
    #[error("{0} has no function that `allow_functions` can permit.")]
    Unsupported(&'static str),
}

/// The operator's exceptions to the read-only guard: restricted relations that statements may
/// read, and functions that they may call.
#[derive(Clone, Debug, Default)]
pub struct AllowedRelations {
    relations: BTreeSet<Restriction>,
    /// Unqualified names in lower case.
    functions: BTreeSet<String>,
}

impl AllowedRelations {
    pub(crate) fn insert_function(&mut self, name: &str) -> Result<(), InvalidFunctionError> {
        if name.is_empty() || name.contains(['.', '(', '*', ' ', '"', '`']) {
            return Err(InvalidFunctionError::InvalidName(name.into()));
        }
        self.functions.insert(name.to_lowercase());
        Ok(())
    }

    pub(crate) fn has_function(&self, name: &str) -> bool {
        self.functions.contains(&name.to_lowercase())
    }

    pub(crate) fn insert(
        &mut self,
        dialect: &Dialect,
        name: &str,
    ) -> Result<(), UnrestrictedRelationError> {
        let normalized = name.to_lowercase().replace("x$", "");
        let matches: Vec<_> =
            dialect.list_restrictions().filter(|entry| entry.matches_name(&normalized)).collect();
        if matches.is_empty() {
            let names = dialect.list_restrictions().map(Restriction::format_name);
            let suggestion = tercet::did_you_mean(name, names);
            let (name, dialect) = (name.to_owned(), dialect.name);
            return Err(UnrestrictedRelationError { name, dialect, suggestion });
        }
        self.relations.extend(matches);
        Ok(())
    }

    pub(crate) fn contains(&self, restriction: Restriction) -> bool {
        self.relations.contains(&restriction)
    }
}
