//! The kinds of source, and the fix for a finding in each.

use crate::rule::{self, Rule};

/// Where a definition comes from, which determines the keys that can change it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SourceKind {
    /// A server that no file names, such as one on the command line.
    #[default]
    UnnamedServer,
    /// The `[servers.NAME]` of this name in `tercet.toml`.
    ConfiguredServer(String),
    /// The server of this name in a host's file.
    ImportedServer(String),
    /// A saved catalog.
    SavedCatalog,
    /// An OpenAPI document on the command line.
    UnnamedApi,
    /// The `[apis.NAME]` of this name.
    ConfiguredApi(String),
    /// The `[expose.NAME]` of this name.
    Entry(String, EntryBody),
    /// A tool for ad hoc SQL.
    Database,
    /// `list_resources` or `read_resource`.
    ResourceTools {
        /// Whether the tool reaches the files of a directory.
        has_files: bool,
    },
    /// Anything else that Tercet builds from the configuration.
    Builtin,
}

/// What produces the content of a declared entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EntryBody {
    /// A SQL statement.
    Sql,
    /// An HTTP request.
    Http,
    /// A program.
    Command,
    /// A text template.
    Text,
}

/// What a user can configure in place of a change to a third party's definition.
#[derive(Clone, Copy)]
enum Workaround {
    ReplaceDescription,
    DenyTool,
    AllowFewerTools,
    ExposeResources,
}

impl Workaround {
    fn find_for_rule(rule: &Rule, is_tool: bool) -> Option<Self> {
        let is_any = |rules: &[&Rule]| rules.contains(&rule);
        let description_rules = [
            &rule::NO_DESCRIPTION,
            &rule::SIMILAR_TOOLS,
            &rule::NO_USAGE_GUIDANCE,
            &rule::UNDESCRIBED_PARAMETER,
            &rule::LONG_DESCRIPTION,
        ];
        match rule.severity {
            _ if is_any(&[&rule::TOO_MANY_TOOLS]) => Some(Self::AllowFewerTools),
            _ if is_any(&[&rule::NO_TOOLS]) => Some(Self::ExposeResources),
            _ if !is_tool => None,
            _ if is_any(&description_rules) => Some(Self::ReplaceDescription),
            // A tool is not worth removing for a note or for a defect in its error handling.
            rule::Severity::Note => None,
            _ => (rule.group != "behaviour").then_some(Self::DenyTool),
        }
    }

    fn describe(self) -> &'static str {
        match self {
            Self::ReplaceDescription => "replace the description with `descriptions.TOOL = \"…\"`",
            Self::DenyTool => "exclude the tool with `deny = [\"TOOL\"]`",
            Self::AllowFewerTools => "keep only the tools that you need with `allow = [\"TOOL\"]`",
            Self::ExposeResources => "set `resources_as_tools = true`",
        }
    }
}

impl SourceKind {
    pub(crate) fn is_api(&self) -> bool {
        matches!(self, Self::UnnamedApi | Self::ConfiguredApi(_))
    }

    /// Builds the fix for a finding of `rule` on a definition from this source.
    pub(crate) fn build_fix(&self, rule: &Rule, is_tool: bool) -> String {
        let (fix, workaround) = (rule.fix, Workaround::find_for_rule(rule, is_tool));
        let build_server_fix = |location: String| match workaround {
            Some(workaround) => format!("{fix} You can also {} {location}.", workaround.describe()),
            None => fix.into(),
        };
        let build_api_fix = |document: &str, location: String| match workaround {
            Some(Workaround::ReplaceDescription) => format!(
                "{fix} Edit the operation in {document}, or {} {location}.",
                Workaround::ReplaceDescription.describe()
            ),
            Some(Workaround::ExposeResources) => format!(
                "Tercet serves only GET and HEAD operations unless you set `writes = true` {location}."
            ),
            _ => build_server_fix(location),
        };
        match self {
            Self::SavedCatalog if matches!(workaround, Some(Workaround::ReplaceDescription)) => {
                format!(
                    "{fix} This is a saved catalogue, so change the server and save it again with \
                 `tercet list --json`."
                )
            }
            Self::UnnamedServer | Self::SavedCatalog => build_server_fix(
                "if you serve the server through a `[servers.NAME]` in tercet.toml".into(),
            ),
            Self::ConfiguredServer(name) => {
                build_server_fix(format!("under {}", format_table("servers", name)))
            }
            Self::ImportedServer(name) => build_server_fix(format!(
                "under {}, without `command` or `url`, in a tercet.toml that is a source beside \
                 the host's file",
                format_table("servers", name)
            )),
            Self::UnnamedApi => build_api_fix(
                "the OpenAPI document",
                "under an `[apis.NAME]` for the document in tercet.toml".into(),
            ),
            Self::ConfiguredApi(name) => build_api_fix(
                "the document that `spec` names",
                format!("under {}", format_table("apis", name)),
            ),
            Self::Entry(name, _) => build_entry_fix(rule, &format_table("expose", name)),
            Self::Database | Self::ResourceTools { .. } | Self::Builtin => {
                self.build_builtin_fix(rule, workaround)
            }
        }
    }

    fn build_builtin_fix(&self, rule: &Rule, workaround: Option<Workaround>) -> String {
        let removal = match self {
            Self::Database => "set `ad_hoc = false` under `[databases.NAME]`",
            _ => "turn off `resources_as_tools`",
        };
        match (workaround, self) {
            (Some(Workaround::AllowFewerTools), _) => {
                "Merge `[expose.NAME]` entries that have the same purpose, or replace `tool` with \
                 `resource` in those that only look something up."
                    .into()
            }
            (Some(Workaround::ExposeResources), _) => {
                "Set `resources_as_tools = true` in tercet.toml, or pass --resources-as-tools."
                    .into()
            }
            (_, Self::Builtin) => rule.fix.into(),
            _ if rule == &rule::SIMILAR_TOOLS || rule == &rule::NO_USAGE_GUIDANCE => format!(
                "Say in the other tool's description when to use it. To remove this tool, {removal}."
            ),
            (_, Self::Database) => format!(
                "{} The tool's text includes `description` from each `[databases.NAME]`.",
                rule.fix
            ),
            _ => rule.fix.into(),
        }
    }
}

fn build_entry_fix(rule: &Rule, table: &str) -> String {
    let actions: [(&[&Rule], &str); 10] = [
        (&[&rule::NO_DESCRIPTION], "State what the tool does and returns in `description`"),
        (&[&rule::LONG_DESCRIPTION], "Shorten `description`, `use_when` and `avoid_when`"),
        (&[&rule::SIMILAR_TOOLS, &rule::NO_USAGE_GUIDANCE], "Set `use_when` and `avoid_when`"),
        (&[&rule::UNDESCRIBED_PARAMETER], "Set `params.PARAM.description`"),
        (
            &[&rule::UNPORTABLE_SCHEMA, &rule::SCHEMA_REFERENCE],
            "Use plain names and schemas in `params`",
        ),
        (&[&rule::UNPORTABLE_NAME], "Give `tool` a short name without a dot"),
        (&[&rule::MUTATING_READ_ONLY], "If the tool has a side effect, set `writes = true`"),
        (
            &[&rule::COULD_BE_TEMPLATE],
            "Unless the model must decide when to read the item, replace `tool` with `resource`",
        ),
        (&[&rule::DEPRECATED_TOOL], "When no client needs the tool, remove `tool`"),
        (&[&rule::RUNS_CODE, &rule::READS_ENVIRONMENT], "Set `confirm = true`"),
    ];
    match actions.iter().find(|(rules, _)| rules.contains(&rule)) {
        Some((_, action)) => format!("{action} under {table}."),
        None => format!("{} The definition is under {table}.", rule.fix),
    }
}

/// Formats the TOML header of the table `name` in `parent`, in backticks.
fn format_table(parent: &str, name: &str) -> String {
    let is_bare_key =
        name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    let key = if is_bare_key { name.into() } else { serde_json::Value::from(name).to_string() };
    format!("`[{parent}.{}]`", tercet::invisible_chars::escape_unicode(&key))
}
