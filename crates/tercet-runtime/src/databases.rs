//! Commands that connect to the databases of a configuration: the login check, and `grants`.

use std::sync::Arc;

use futures_util::future::join_all;
use tercet::{did_you_mean, invisible_chars};
use tercet_check::{Finding, ItemKind, rule};
use tercet_config::{Config, Diagnostic};
use tercet_sql::Database;

use crate::error::Error;
use crate::source_set::SourceCache;
use crate::sources::SourceBuilder;
use crate::sources::databases::list_roles;

/// Opens the databases of `config` without connecting.
async fn open_databases(config: &Arc<Config>) -> Result<SourceBuilder, Error> {
    let mut builder = SourceBuilder::open_files(config.clone(), SourceCache::default()).await;
    std::mem::take(&mut builder.errors).into_result()?;
    Ok(builder)
}

/// Connects to each database as its login and as each role, and reports what is unsafe.
pub(crate) async fn audit_databases(config: &Arc<Config>) -> Result<Vec<Finding>, Error> {
    let builder = open_databases(config).await?;
    let mut audits = Vec::new();
    for database in builder.list_databases() {
        let roles = list_roles(config, database.name()).into_iter().map(Some);
        audits.extend([None].into_iter().chain(roles).map(|role| audit_login(database, role)));
    }
    Ok(join_all(audits).await.into_iter().flatten().collect())
}

async fn audit_login(database: &Database, role: Option<String>) -> Vec<Finding> {
    let (name, role) = (database.name(), role.as_deref());
    let subject = role.map_or("its login".into(), |role| format!("the role `{role}`"));
    let build_finding = |rule, text: String| Finding::new(rule, name, ItemKind::Server, name, text);
    let is_administrator = match database.check_login(role).await {
        Ok(is_administrator) => is_administrator,
        Err(error) => {
            let message = format!("The database cannot be used with {subject}: {error}");
            return vec![build_finding(&rule::UNREACHABLE, message)];
        }
    };
    let message = format!("The database is used with {subject}, which is an administrator");
    let mut findings = Vec::from_iter(
        is_administrator.then(|| build_finding(&rule::ADMINISTRATOR_LOGIN, message)),
    );
    let prefix = role.map_or_default(|role| format!("As the role `{role}`: "));
    // Row-level security does not apply to an administrator.
    if !is_administrator {
        let message = match database.list_row_security_bypasses(role).await {
            Ok(views) if views.is_empty() => None,
            Ok(views) => {
                Some(format!("These views bypass row-level security: {}", views.join(", ")))
            }
            Err(error) => Some(format!("The views cannot be examined: {error}")),
        };
        findings.extend(
            message.map(|text| build_finding(&rule::ROW_POLICY_BYPASS, prefix.clone() + &text)),
        );
    }
    match database.verify_exclusions(role).await {
        Ok(problems) => findings.extend(problems.iter().filter_map(|problem| {
            let is_blocking = problem.blocks_queries();
            let rule =
                if is_blocking { &rule::UNENFORCED_EXCLUSION } else { &rule::UNUSED_PATTERN };
            let message = format!("{prefix}{}", problem.to_string().trim_suffix('.'));
            (is_blocking || role.is_none()).then(|| build_finding(rule, message))
        })),
        Err(error) => {
            let message = format!("{prefix}The exclusions cannot be verified: {error}");
            findings.push(build_finding(&rule::UNENFORCED_EXCLUSION, message));
        }
    }
    findings
}

/// Returns the SQL that creates a login with exactly the rights that `config` gives the database
/// `name`, or else its only database on a server. The default `login` is `tercet_NAME`.
///
/// # Errors
///
/// If no single database is selected, an exclusion names something that does not exist, or the
/// database's catalog cannot be read.
pub async fn format_grants(
    config: Config,
    name: Option<&str>,
    login: Option<&str>,
) -> Result<String, Error> {
    let config = Arc::new(config);
    let mut builder = open_databases(&config).await?;
    let database = select_database(&Vec::from_iter(builder.list_databases()), name)?.clone();
    builder.check_databases(Some(database.name())).await;
    builder.errors.into_result()?;

    let name = database.name();
    let default_login = format!("tercet_{name}").to_lowercase();
    let default_login = default_login.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let login = login.unwrap_or(&default_login[..default_login.len().min(MAX_LOGIN_BYTES)]);
    let sql = database.format_grants(login, &list_roles(&config, name)).await;
    let sql = sql.map_err(|cause| Error::Database { name: name.into(), cause })?;
    let (name, dialect) = (invisible_chars::escape_unicode(name), database.dialect());
    Ok(match sql {
        Some(sql) => format!(
            "-- Read access to the database `{name}` ({dialect}), without what it excludes.\n\
             -- Review this, apply it as an administrator, and put the login in the database's `url`.\n\
             -- A declared write needs further privileges.\n{sql}"
        ),
        None => format!("-- `{name}` ({dialect}) has no logins. Tercet enforces its exclusions.\n"),
    })
}

/// Maximum length of the default login, which is MySQL's limit.
const MAX_LOGIN_BYTES: usize = 32;

fn select_database<'a>(
    databases: &[&'a Database],
    name: Option<&str>,
) -> Result<&'a Database, Diagnostic> {
    let names = Vec::from_iter(databases.iter().map(|database| database.name()));
    if let Some(name) = name {
        let message = || format!("there is no database `{name}`.{}", did_you_mean(name, &names));
        let database = databases.iter().copied().find(|database| database.name() == name);
        return database.ok_or_else(|| Diagnostic::from_message(message()));
    }
    let servers = Vec::from_iter(databases.iter().copied().filter(|entry| entry.is_on_server()));
    match (&servers[..], databases) {
        ([only], _) | ([], [only, ..]) => Ok(only),
        ([], []) => Err(Diagnostic::from_message("there is no database among these sources.")),
        _ => Err(Diagnostic::from_message(format!(
            "there are several databases. Set --database to one of: {}.",
            names.join(", ")
        ))),
    }
}
