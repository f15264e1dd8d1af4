//! The sources and options of a command line, before they are lowered into a `Config`.

use std::path::{Path, PathBuf};

use tercet::fs::is_same_file;
use tercet::process::describe_program;
use tercet_openapi::{is_document_file, is_document_url};
use tercet_sql::{Limits, is_data_file};

use crate::environment::{format_absolute, parse_host_reference};
use crate::error::Error;
use crate::format::BudgetConfig;
use crate::hosts;
use crate::text_file::has_prefix;

/// The file that is served when no source is named.
pub const DEFAULT_CONFIG_PATH: &str = "tercet.toml";

/// Parses the arguments that follow `tercet serve`. Returns `None` if they are invalid.
pub type ArgumentParser = fn(&[String]) -> Option<Options>;

/// The sources and options of a command line. The default serves `./tercet.toml`.
#[derive(Clone, Default)]
pub struct Options {
    /// The paths and URLs of the sources.
    pub operands: Vec<PathBuf>,
    /// The directories of skills.
    pub skills: Vec<PathBuf>,
    /// Adds the sample shop.
    pub demo: bool,
    /// Serves the git history of the directories among the operands.
    pub history: bool,
    /// Lets the model list and read every resource.
    pub resources_as_tools: bool,
    /// `NAME: VALUE` for the servers and the APIs among the operands.
    pub headers: Vec<String>,
    /// The base URL of the API whose OpenAPI document is an operand.
    pub api_url: Option<String>,
    /// Serves the operations other than GET and HEAD of the OpenAPI documents among the operands.
    pub allow_writes: bool,
    /// `NAME=VALUE` for `command`, or `NAME` to pass on this process's value.
    pub env: Vec<String>,
    /// The program and the arguments of a server to start.
    pub command: Vec<String>,
    /// The default limits, for each source that sets none.
    pub limits: Limits,
    /// The lock that replaces all other locks.
    pub lock: Option<PathBuf>,
    /// Overrides the token limits and the `model` of files, and adds to their other keys.
    pub budget: BudgetConfig,
    /// The file of the audit log. It overrides the `file` of `[audit]` and of `[http.audit]`.
    pub audit: Option<PathBuf>,
    /// The program's log options, as `--NAME=VALUE`, which `install` passes on to `serve`.
    pub log_arguments: Vec<String>,
    /// With a parser, a host's entry that runs `tercet serve` is replaced by the sources behind it.
    /// Without one, it is started like any other server.
    pub argument_parser: Option<ArgumentParser>,
    /// Replaces such an entry even if it filters tools, so that an audit sees every definition.
    pub ignores_gateway_filters: bool,
}

/// A source that the command line names, by kind.
#[derive(Clone, PartialEq)]
pub enum Operand {
    /// A SQLite file.
    Sqlite(PathBuf),
    /// A CSV, JSON, Parquet or Excel file, or a pattern of such files.
    DataFile(PathBuf),
    /// A database's URL, which can contain a password.
    DatabaseUrl(String),
    /// A directory.
    Directory(PathBuf),
    /// A directory of skills.
    Skills(PathBuf),
    /// A `tercet.toml`.
    Config(PathBuf),
    /// A file in which a host names its servers.
    HostFile(PathBuf),
    /// A saved catalogue.
    Catalog(PathBuf),
    /// A server's URL, which can contain a key.
    ServerUrl(String),
    /// An OpenAPI document.
    ApiFile(PathBuf),
    /// The URL of an OpenAPI document, which can contain a key.
    ApiUrl(String),
}

impl Options {
    /// Whether any source is named, so that `./tercet.toml` is not implied.
    pub fn has_sources(&self) -> bool {
        !self.operands.is_empty()
            || !self.skills.is_empty()
            || self.demo
            || !self.command.is_empty()
    }

    /// Classifies the operands, and removes duplicates.
    pub(crate) fn classify_operands(&self) -> Result<Vec<Operand>, Error> {
        let mut operands = Vec::<Operand>::new();
        let skills = self.skills.iter().cloned().map(Operand::Skills);
        for operand in self.operands.iter().map(|path| Operand::from_path(path)).chain(skills) {
            // The error about a missing file would print a command line together with its secrets.
            let missing = operand.as_path().filter(|path| !path.exists());
            let text = missing.map_or_default(Path::to_string_lossy);
            if let Some(name) = parse_host_reference(&text) {
                return Err(Error::UnexpandedOperand { name: name.into() });
            }
            if text.split_whitespace().skip(1).any(|word| word.len() > 1 && word.starts_with('-')) {
                return Err(Error::CommandAsOperand { program: describe_program(&text) });
            }
            if !operands.iter().any(|known| known.is_same_as(&operand)) {
                operands.push(operand);
            }
        }
        // An option for APIs identifies a document that its name or its start does not.
        if (self.api_url.is_some() || self.allow_writes) && !operands.iter().any(Operand::is_api) {
            for operand in &mut operands {
                match operand {
                    Operand::ServerUrl(url) => *operand = Operand::ApiUrl(url.clone()),
                    Operand::Catalog(path) => *operand = Operand::ApiFile(path.clone()),
                    _ => {}
                }
            }
        }
        if !self.has_sources() && Path::new(DEFAULT_CONFIG_PATH).exists() {
            operands.push(Operand::Config(DEFAULT_CONFIG_PATH.into()));
        }
        Ok(operands)
    }
}

impl Operand {
    /// Classifies `path`. An unrecognised file is SQLite, since a database can have any name.
    fn from_path(path: &Path) -> Self {
        if let Some(url) = path.to_str()
            && let Some(scheme) = get_scheme(url)
        {
            return match &*scheme.to_ascii_lowercase() {
                "http" | "https" if is_document_url(url) => Self::ApiUrl(url.into()),
                "http" | "https" => Self::ServerUrl(url.into()),
                _ => Self::DatabaseUrl(url.into()),
            };
        }
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        // A pipe can be read only once, and cannot be a database.
        let is_pipe = path == Path::new("-") || path.exists() && !path.is_file();
        if path.is_dir() {
            Self::Directory(path.into())
        } else if is_data_file(path) && !is_pipe {
            Self::DataFile(path.into())
        } else if is_document_file(path) {
            Self::ApiFile(path.into())
        } else if hosts::is_host_file(path) {
            Self::HostFile(path.into())
        } else if extension == "toml" {
            Self::Config(path.into())
        } else if extension == "json" || is_pipe || has_prefix(path, b"{") {
            Self::Catalog(path.into())
        } else {
            Self::Sqlite(path.into())
        }
    }

    /// The path of a `tercet.toml` or a host's file, either of which can name servers.
    pub fn as_server_file(&self) -> Option<&Path> {
        match self {
            Self::Config(path) | Self::HostFile(path) => Some(path),
            _ => None,
        }
    }

    /// Whether it is an OpenAPI document.
    pub fn is_api(&self) -> bool {
        matches!(self, Self::ApiFile(_) | Self::ApiUrl(_))
    }

    fn as_path(&self) -> Option<&Path> {
        match self {
            Self::Sqlite(path) | Self::Directory(path) | Self::Catalog(path) => Some(path),
            Self::DataFile(path) | Self::Skills(path) | Self::ApiFile(path) => Some(path),
            other => other.as_server_file(),
        }
    }

    /// Whether `self` and `other` are the same URL, or paths of the same source.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        let paths = self.as_path().zip(other.as_path());
        matches!(self, Self::Skills(_)) == matches!(other, Self::Skills(_))
            && paths.map_or(self == other, |(first, second)| is_same_file(first, second))
    }

    /// Returns an argument that names this source from any working directory. A URL that can
    /// contain a secret becomes a reference to a variable.
    pub fn to_argument(&self) -> String {
        match self {
            Self::DatabaseUrl(url) if has_no_password(url) => url.clone(),
            Self::DatabaseUrl(url) | Self::ServerUrl(url) | Self::ApiUrl(url) => redact_url(url),
            other => other.as_path().map_or_default(format_absolute),
        }
    }
}

pub(crate) fn get_scheme(url: &str) -> Option<&str> {
    let is_valid = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.:".contains(&byte);
    url.split_once("://").map(|(scheme, _)| scheme).filter(|scheme| scheme.bytes().all(is_valid))
}

/// Splits `url` into its scheme, the user and password before its last `@`, and the rest.
pub(crate) fn split_url(url: &str) -> (&str, &str, &str) {
    let (scheme, tail) = url.split_once("://").unwrap_or_default();
    let (user_info, address) = tail.rsplit_once('@').unwrap_or(("", tail));
    (scheme, user_info, address)
}

/// Returns `text`, unless it is a URL with user info or a query, which can contain a secret. Then
/// it returns a reference to a variable that is named after the host and the path.
pub(crate) fn redact_url(text: &str) -> String {
    if !text.split_once("://").is_some_and(|(_, tail)| tail.contains(['@', '?'])) {
        return text.into();
    }
    let (_, user_info, address) = split_url(text);
    // With a `?` before the `@`, either of them can be inside a secret.
    let address = address.split('?').next().filter(|_| !user_info.contains('?'));
    format_reference(&format!("{} URL", address.unwrap_or_default()))
}

/// Whether a database's URL has at most a user name and the option `sslmode`.
fn has_no_password(url: &str) -> bool {
    let (_, user_info, address) = split_url(url);
    let mut options = address.split_once('?').into_iter().flat_map(|(_, query)| query.split('&'));
    !user_info.contains([':', '?', '%']) && options.all(|option| option.starts_with("sslmode="))
}

/// Formats `${TERCET_WORDS}` from the words of `text`.
pub(crate) fn format_reference(text: &str) -> String {
    format!("${{TERCET_{}}}", join_words(text, "_").to_uppercase())
}

/// Joins the runs of ASCII letters and digits in `text` with `separator`.
pub(crate) fn join_words(text: &str, separator: &str) -> String {
    let words = text.split(|character: char| !character.is_ascii_alphanumeric());
    Vec::from_iter(words.filter(|word| !word.is_empty())).join(separator)
}

/// Returns the first free name of `base`, `base-2`, `base-3` and so on, with `separator` for `-`.
pub(crate) fn find_free_name(base: &str, separator: char, exists: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{base}{separator}{number}"));
    [base.into()].into_iter().chain(numbered).find(|name| !exists(name)).unwrap_or_default()
}
