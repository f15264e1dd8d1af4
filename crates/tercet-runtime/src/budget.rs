//! Builds the token budgets from the command line and each `[budget]`.

use std::path::Path;

use tercet::Provider;
use tercet_budget::results::ResultBudget;
use tercet_budget::{Budget, Budgeted, Category, Hub, Model};
use tercet_config::format::{BudgetConfig, TokenLimit};
use tercet_config::{Config, Diagnostic};

/// Wraps `provider` in the budget of `config`.
pub(crate) fn apply_budget(
    provider: impl Provider,
    config: &Config,
) -> Result<Budgeted, Diagnostic> {
    let is_offline = list_tables(config).any(|table| table.offline);
    let (model, is_local) = resolve_model(config)?;
    let layer = Budgeted::new(provider, build_budget(config));
    Ok(match is_offline && !is_local {
        true => layer.without_model("offline mode is enabled"),
        false => layer.with_model(model),
    })
}

/// Returns the search model of `config`, and whether it is local.
pub(crate) fn resolve_model(config: &Config) -> Result<(Model, bool), Diagnostic> {
    let from_file =
        config.budgets.iter().find_map(|section| Some((section, section.settings.model.as_ref()?)));
    let problem = format!("This is neither a directory nor a name such as {}.", Model::DEFAULT);
    let get_default =
        || Model::from_hub(Model::DEFAULT, Hub::from_env()).expect("DEFAULT is valid");
    Ok(match (&config.options.budget.model, from_file) {
        (Some(name), _) => find_model(name, Path::new(""))
            .ok_or_else(|| Diagnostic::from_message(format!("--search-model: {problem}")))?,
        (None, Some((section, name))) => {
            let directory = section.file().map_or_default(|file| file.get_directory());
            find_model(&section.expand_text(&["model"], name)?, &directory)
                .ok_or_else(|| section.build_diagnostic(&["model"], problem))?
        }
        (None, None) => (get_default(), false),
    })
}

/// Returns the model in the directory `name` or else on the hub, and whether it is local.
fn find_model(name: &str, base_directory: &Path) -> Option<(Model, bool)> {
    let directory = base_directory.join(name);
    if !name.is_empty() && directory.is_dir() {
        return Some((Model::from_directory(directory), true));
    }
    Some((Model::from_hub(name, Hub::from_env())?, false))
}

/// Merges the budgets: the command line's `tokens` or else the minimum, and all other keys' values.
pub(crate) fn build_budget(config: &Config) -> Budget {
    let tokens = merge_limits(config, |table| table.tokens);
    let mut budget = tokens.map_or_default(|tokens| Budget::new(tokens.limit()));
    for table in list_tables(config) {
        budget.direct.extend_from_slice(&table.direct);
        budget.categories.extend(table.categories.iter().map(|(name, settings)| {
            let mut category = Category::new(name);
            category.description.clone_from(&settings.description);
            category.servers.clone_from(&settings.servers);
            category.tools.clone_from(&settings.tools);
            category
        }));
        for (tool, queries) in &table.examples {
            budget.examples.entry(tool.clone()).or_default().extend_from_slice(queries);
        }
    }
    budget
}

/// Returns the maximum number of tokens in a result that a model gets whole, if there is one.
pub(crate) fn get_result_limit(config: &Config) -> Option<usize> {
    let tokens = merge_limits(config, |table| table.result_tokens);
    tokens.map_or(Some(ResultBudget::DEFAULT_TOKENS), TokenLimit::limit)
}

/// Returns the command line's limit, or else the lowest of the files' limits.
fn merge_limits(
    config: &Config,
    get_limit: fn(&BudgetConfig) -> Option<TokenLimit>,
) -> Option<TokenLimit> {
    let configured = list_tables(config).filter_map(get_limit);
    let minimum = configured.min_by_key(|tokens| tokens.limit().unwrap_or(usize::MAX));
    get_limit(&config.options.budget).or(minimum)
}

fn list_tables(config: &Config) -> impl Iterator<Item = &BudgetConfig> {
    config.budgets.iter().map(|section| &section.settings).chain([&config.options.budget])
}
