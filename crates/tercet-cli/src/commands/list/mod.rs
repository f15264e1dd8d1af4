//! `tercet list`.

mod detail;
mod overview;

use tercet::RpcError;
use tercet::protocol::Resource;
use tercet::protocol::skills::Skill;
use tercet::provider::{Catalog, Context, fetch_all_resources};
use tercet_gateway::SavedCatalog;
use tercet_runtime::Selection;

use super::session::run_with_inspection;
use crate::args::OperandArgs;
use crate::error::CliError;
use crate::terminal::{self, json};

const EXAMPLES: &str = "\
Examples:
  tercet list --demo                           What the sample shop offers
  tercet list shop.db --show run_sql_query     One tool in detail
  tercet list .mcp.json                        All servers in a host's file
  tercet list https://example.com/mcp          A server over HTTP
  tercet list --json -- my-server > my.json    Save a local server's catalogue
  tercet list my.json                          Read it without the server";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct List {
    /// Show one tool, resource, prompt or skill in detail
    #[arg(long, value_name = "NAME")]
    show: Option<String>,

    /// Print a saved catalogue, which works as a source
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    sources: OperandArgs,
}

impl List {
    pub(crate) async fn run(self) -> Result<(), CliError> {
        run_with_inspection(self.sources.into_options(), Selection::All, async |inspection| {
            let (provider, cx) = (&**inspection.provider(), &Context::default());
            let mut catalog = provider.catalog(cx).await?;
            // A terminal renders no view.
            let tools = catalog.tools.iter().filter(|tool| !tool.requires_view());
            catalog.tools = tools.cloned().collect();
            let mut resources = match &self.show {
                Some(name) if list_keys(&catalog).any(|key| key == name) => Vec::new(),
                _ => fetch_all_resources(provider, &inspection.get_label(), cx).await?,
            };
            let mut instructions = provider.instructions();
            let mut skills = inspection.fetch_skills().await?.to_vec();
            if let Some(name) = &self.show {
                (catalog, resources, skills) = select_by_key(&catalog, &resources, &skills, name)?;
                instructions = None;
            }
            let text = if self.json {
                let lists = SavedCatalog::to_json(&catalog, &resources, instructions).into_object();
                json::format_indented(
                    &SavedCatalog::add_skills(lists.unwrap_or_default(), &skills).into(),
                )
            } else if self.show.is_some() {
                detail::render_details(&catalog, &resources, &skills)
            } else {
                overview::render_overview(&catalog, &resources, &skills, instructions.as_deref())
            };
            terminal::print_stdout(text).await?;
            if inspection.is_incomplete() { Err(CliError::Incomplete) } else { Ok(()) }
        })
        .await
    }
}

fn list_keys(catalog: &Catalog) -> impl Iterator<Item = &str> {
    catalog.tools.keys().chain(catalog.templates.keys()).chain(catalog.prompts.keys())
}

/// Returns the definitions whose name or URI is `key`. A tool and a prompt may share one.
fn select_by_key(
    catalog: &Catalog,
    resources: &[Resource],
    skills: &[Skill],
    key: &str,
) -> Result<(Catalog, Vec<Resource>, Vec<Skill>), RpcError> {
    let has_key = |skill: &&Skill| skill.uri() == key || skill.name() == key;
    let selected_skills = Vec::from_iter(skills.iter().filter(has_key).cloned());
    let known = || list_keys(catalog).chain(resources.iter().map(Resource::uri));
    if selected_skills.is_empty() && known().all(|other| other != key) {
        return Err(RpcError::unknown("tool, resource or prompt", key, known()));
    }
    let (tool, template) = (catalog.tools.find(key), catalog.templates.find(key));
    let catalog =
        Catalog::new(tool.cloned(), template.cloned(), catalog.prompts.find(key).cloned());
    let resources = resources.iter().filter(|resource| resource.uri() == key).cloned().collect();
    Ok((catalog, resources, selected_skills))
}
