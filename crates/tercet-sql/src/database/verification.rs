//! Resolves a database's exclusions, and verifies that the login cannot read what they hide.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tercet::prelude::Context;
use tercet::try_run_blocking;
use tokio::sync::{Mutex, OnceCell};

use super::{Database, ViewKey};
use crate::dialect::{NameCase, quote_identifier};
use crate::engine::Query;
use crate::exclusions::{ExclusionProblem, ObjectKind, Pattern, PatternKind, Visibility};
use crate::{Result, SqlError};

/// Maximum age of a resolution while the schema version is unchanged. That version does not cover
/// other databases on the server, or an access control outside it.
const MAX_AGE: Duration = Duration::from_secs(30);
/// Maximum number of readable objects that are reported.
const MAX_EXPOSURES: usize = 20;

const GRANTS_HINT: &str =
    ", and `tercet grants` for the SQL that creates a login with exactly the configured rights";

/// The latest resolution for each role. Concurrent calls with one role wait for the same load.
pub(super) type ResolutionCache =
    parking_lot::Mutex<HashMap<ViewKey, Arc<Mutex<Option<Arc<Resolution>>>>>>;

pub(super) struct Resolution {
    schema_version: String,
    created_at: Instant,
    visibility: Arc<Visibility>,
    problems: OnceCell<Vec<ExclusionProblem>>,
}

/// The outcome of a query that reads no rows of an object.
enum Probe {
    Denied,
    Missing,
    /// The query succeeded, or failed for a reason that proves nothing.
    Readable,
}

impl Database {
    /// Compares the exclusions with the database, as the login or else as `role`.
    ///
    /// # Errors
    ///
    /// If the privileges cannot be read within the timeout.
    pub async fn verify_exclusions(&self, role: Option<&str>) -> Result<Vec<ExclusionProblem>> {
        self.bind_role(role)?.load_problems().await
    }

    /// Returns a copy of this database that is bound to the caller, if values may be read for its
    /// descriptions. An exclusion whose object was renamed hides nothing, so none may be read then.
    pub(super) async fn bind_sampler(&self, context: &Context) -> Option<Self> {
        let database = self.bind_caller(context).ok()?;
        let is_unknown = |problem: &_| matches!(problem, ExclusionProblem::UnknownName { .. });
        (!database.load_problems().await.ok()?.iter().any(is_unknown)).then_some(database)
    }

    async fn load_problems(&self) -> Result<Vec<ExclusionProblem>> {
        let Some(resolution) = self.load_resolution().await? else { return Ok(Vec::new()) };
        let problems = resolution
            .problems
            .get_or_try_init(|| self.run_with_timeout(self.find_problems(&resolution.visibility)));
        Ok(problems.await?.clone())
    }

    /// Returns what the exclusions currently hide, or `None` if there are no exclusions.
    pub(super) async fn load_visibility(&self) -> Result<Option<Arc<Visibility>>> {
        Ok(self.load_resolution().await?.map(|resolution| resolution.visibility.clone()))
    }

    /// Like [`load_visibility`](Self::load_visibility), but fails unless ad hoc SQL is unable to
    /// read what is hidden. The error names no hidden object.
    pub(super) async fn require_enforcement(&self) -> Result<Option<Arc<Visibility>>> {
        let reject = |cause: &str| {
            SqlError::rejected(format!(
                "ad hoc SQL is not served on `{}`, because {cause}. The operator can run `tercet \
                 check` for the details{}.",
                self.name,
                if self.is_on_server() { GRANTS_HINT } else { "" }
            ))
        };
        let verification = async {
            let Some(resolution) = self.load_resolution().await? else { return Ok(None) };
            let problems = resolution.problems.get_or_try_init(async || {
                let problems = self.run_with_timeout(self.find_problems(&resolution.visibility));
                problems.await.inspect(|problems| self.log_problems(problems))
            });
            match problems.await?.iter().find(|problem| problem.blocks_queries()) {
                None => Ok(Some(resolution.visibility.clone())),
                Some(ExclusionProblem::UnknownName { .. }) => {
                    Err(reject("an exclusion names something that does not exist"))
                }
                Some(_) => Err(reject("its login can read data that is excluded")),
            }
        };
        verification.await.map_err(|error| match error {
            SqlError::Rejected(_) | SqlError::Unavailable(_) => error,
            _ => {
                tracing::warn!("the exclusions of `{}` cannot be verified: {error}", self.name);
                reject("its exclusions could not be verified")
            }
        })
    }

    fn log_problems(&self, problems: &[ExclusionProblem]) {
        if let Some(problem) = problems.iter().find(|problem| problem.blocks_queries()) {
            let problem = tercet::invisible_chars::escape_unicode(&problem.to_string()).to_string();
            tracing::warn!("ad hoc SQL is not served on `{}`: {problem}", self.name);
        }
    }

    /// Returns the cached resolution if the schema is unchanged, and otherwise a new one.
    async fn load_resolution(&self) -> Result<Option<Arc<Resolution>>> {
        if self.exclusions.is_empty() {
            return Ok(None);
        }
        let load = async {
            // The version is read first, so that a change during the load invalidates its result.
            let schema_version = self.engine.read_schema_version().await?;
            let slot = self.resolutions.lock().entry(self.view_key.clone()).or_default().clone();
            let mut slot = slot.lock().await;
            if let Some(cached) = &*slot
                && cached.schema_version == schema_version
                && cached.created_at.elapsed() < MAX_AGE
            {
                return Ok(cached.clone());
            }
            let (created_at, visibility) =
                (Instant::now(), self.resolve_exclusions().await?.into());
            let problems = OnceCell::new();
            let resolution = Resolution { schema_version, created_at, visibility, problems };
            Ok(slot.insert(Arc::new(resolution)).clone())
        };
        self.run_with_timeout(load).await.map(Some)
    }

    pub(super) async fn resolve_exclusions(&self) -> Result<Visibility> {
        let (inventory, dialect) = (self.engine.read_inventory().await?, self.engine.dialect());
        let (exclusions, allowed) = (self.exclusions.clone(), self.allowed_relations.clone());
        let resolve = move || Visibility::new(dialect, exclusions, &allowed, inventory);
        try_run_blocking(resolve).await.map_err(SqlError::unreadable_schema)
    }

    async fn find_problems(&self, visibility: &Visibility) -> Result<Vec<ExclusionProblem>> {
        let (inventory, mut problems) = (&visibility.inventory, Vec::new());
        let exposures =
            if inventory.is_enforced { Vec::new() } else { visibility.list_exposures() };
        for exposure in exposures {
            // Such an inventory is what the server lists, and it may list what it does not serve.
            let is_denied = !inventory.is_complete
                && exposure.object.kind != ObjectKind::Routine
                && matches!(
                    self.probe_object(&exposure.object.identifier, exposure.column).await?,
                    Probe::Denied
                );
            problems.extend((!is_denied).then_some(exposure.problem));
            if problems.len() == MAX_EXPOSURES {
                break;
            }
        }
        for pattern in self.exclusions.patterns() {
            if !visibility.has_match(pattern) {
                problems.extend(self.explain_mismatch(pattern, visibility).await?);
            }
        }
        Ok(problems)
    }

    /// Returns the problem with a `pattern` that matches nothing in the inventory, if it has one.
    async fn explain_mismatch(
        &self,
        pattern: &Pattern,
        visibility: &Visibility,
    ) -> Result<Option<ExclusionProblem>> {
        let (kind, text, is_complete) =
            (pattern.kind, &pattern.text, visibility.inventory.is_complete);
        let (name, suggestion) = (text.clone(), visibility.suggest_names(pattern));
        // A wildcard in the column does not excuse a table that is missing.
        let lacks_table =
            !pattern.table.contains('*') && visibility.find_tables(pattern).next().is_none();
        if kind == PatternKind::IncludeTables || pattern.has_wildcard() && !lacks_table {
            let is_unused = is_complete || kind == PatternKind::IncludeTables;
            let problem = ExclusionProblem::UnusedPattern { kind, pattern: name, suggestion };
            return Ok(is_unused.then_some(problem));
        }
        // An object that the login may not read is absent too, so only the server can tell.
        let probe = match visibility.find_tables(pattern).next() {
            _ if is_complete => Probe::Missing,
            Some(table) => self.probe_object(&table.identifier, Some(&pattern.column)).await?,
            None => self.probe_object(&self.format_table(pattern), None).await?,
        };
        Ok(match probe {
            Probe::Denied => None,
            Probe::Missing => {
                Some(ExclusionProblem::UnknownName { kind, pattern: name, suggestion })
            }
            Probe::Readable => Some(ExclusionProblem::Readable(name)),
        })
    }

    /// Returns the identifier of the table in `pattern`, which has no wildcard.
    fn format_table(&self, pattern: &Pattern) -> String {
        let dialect = self.engine.dialect();
        let text = pattern.text.trim().replace(['"', '`'], "");
        let keeps_case = dialect.name_case == NameCase::Insensitive;
        let parts = if keeps_case { &text } else { &pattern.table }.split('.');
        let parts = parts.take(pattern.table.split('.').count());
        Vec::from_iter(parts.map(|part| quote_identifier(part, dialect.identifier_quote))).join(".")
    }

    async fn probe_object(&self, table: &str, column: Option<&str>) -> Result<Probe> {
        let quote = self.engine.dialect().identifier_quote;
        let item = column.map_or("1".into(), |name| quote_identifier(name, quote));
        let query = Query { sql: format!("SELECT {item} FROM {table} LIMIT 0"), values: vec![] };
        Ok(match self.engine.read(query, &self.create_call(false)).await {
            Err(error) if error.is_unreachable() => return Err(error),
            Err(error) if error.is_access_denied() => Probe::Denied,
            Err(SqlError::Rejected(_)) => Probe::Denied,
            Err(SqlError::Failed(text)) if self.engine.find_missing_name(&text).is_some() => {
                Probe::Missing
            }
            _ => Probe::Readable,
        })
    }
}
