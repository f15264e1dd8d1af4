//! Converts the sources of a command line into arguments that are valid in any working directory,
//! with a variable instead of each value that can be a secret.

use std::path::{self, Path};

use indexmap::IndexMap;
use tercet::process::describe_program;
use tercet_sql::ConfiguredLimits;

use crate::config::Config;
use crate::environment::{Environment, format_absolute, get_stem, make_absolute};
use crate::error::Error;
use crate::file::ConfigFile;
use crate::format::{ApiConfig, BudgetConfig, ServerConfig};
use crate::hosts::HostFile;
use crate::options::{Operand, Options, find_free_name, format_reference, redact_url};
use crate::servers::list_unnamed_servers;

/// An option whose name ends in one of these words takes a secret.
const SECRET_WORDS: [&str; 9] =
    ["apikey", "auth", "authorization", "bearer", "credentials", "header", "key", "pass", "passwd"];
/// Secret words that also match as a suffix, as in `--dbpassword`.
const SECRET_SUFFIXES: [&str; 3] = ["password", "secret", "token"];

/// The sources of a command line, with absolute paths and with a variable in place of each secret.
#[derive(Default)]
pub struct PortableSources {
    pub(crate) operands: Vec<PortableOperand>,
    pub(crate) options: Vec<String>,
    /// Each header for the servers and APIs among the operands, with the variable for its value.
    pub(crate) headers: Vec<(String, Word)>,
    /// The value of `--api-url`.
    pub(crate) api_url: Option<Word>,
    pub(crate) allows_writes: bool,
    /// The names of the variables that `command` is given.
    pub(crate) env: Vec<String>,
    pub(crate) command: Vec<Word>,
    /// Each variable, with a description of its value.
    pub(crate) secrets: IndexMap<String, String>,
}

pub(crate) struct PortableOperand {
    pub(crate) source: Operand,
    /// The name of an API, or of a database or a server that is given by URL.
    pub(crate) name: String,
    pub(crate) argument: Word,
}

/// Literal text, optionally followed by the value of a variable.
pub(crate) struct Word {
    pub(crate) text: String,
    pub(crate) variable: Option<String>,
}

impl Word {
    fn from_text(text: &str) -> Self {
        Self { text: text.into(), variable: None }
    }

    /// Formats the word as a `tercet.toml` string value.
    pub(crate) fn to_config_value(&self) -> String {
        escape_references(&self.text)
            + &self.variable.as_ref().map_or_default(|name| format!("${{{name}}}"))
    }
}

impl PortableSources {
    /// Converts the sources of `options`. No source is opened.
    ///
    /// # Errors
    ///
    /// If an option or a file is invalid, or a path is not one that a host could open later.
    pub fn new(options: &Options) -> Result<Self, Error> {
        let operands = options.classify_operands()?;
        list_unnamed_servers(options, &operands, &Environment::default())?;
        if let Some(word) = options.command.first().filter(|word| describe_program(word) != **word)
        {
            return Err(Error::UnsplitCommand { program: describe_program(word) });
        }
        let config = Config::from_local_operands(options)?;
        let mut sources = Self { options: format_options(options), ..Self::default() };
        for operand in operands {
            sources.add_operand(operand, &config)?;
        }
        sources.allows_writes = options.allow_writes;
        sources.api_url = options.api_url.as_ref().map(|url| match redact_url(url) {
            text if text == *url => Word::from_text(url),
            reference => sources.add_secret("", &reference, "the API's URL".into()),
        });
        for (name, _) in options.headers.iter().filter_map(|text| text.split_once(':')) {
            // The variable is named after the server, so that its key never goes to another one.
            let target = sources.list_servers().chain(sources.list_apis()).next();
            let server = target.map_or("", |target| &target.name);
            let reference = format_reference(&format!("{server} {name}"));
            let word =
                sources.add_secret("", &reference, format!("the value of the header {name}"));
            sources.headers.push((name.trim().into(), word));
        }
        for name in options.env.iter().filter_map(|text| text.split('=').next()) {
            sources.secrets.insert(name.into(), format!("the value for --env {name}"));
            sources.env.push(name.into());
        }
        sources.add_command(&Vec::from_iter(options.command.iter().map(|word| redact_url(word))));
        Ok(sources)
    }

    /// Returns the arguments of `tercet`, for a host that expands `${NAME}`.
    pub fn to_arguments(&self) -> Vec<String> {
        self.format_arguments(|name| format!("${{{name}}}"), |name| format!("{name}=${{{name}}}"))
    }

    /// Formats the arguments. `format_env` maps a variable's name to the value of `--env`.
    pub(crate) fn format_arguments(
        &self,
        format_variable: impl Fn(&str) -> String,
        format_env: impl Fn(&str) -> String,
    ) -> Vec<String> {
        let format_word = |word: &Word| {
            word.text.clone() + &word.variable.as_deref().map_or_default(&format_variable)
        };
        let mut arguments = vec!["serve".to_owned()];
        arguments.extend(self.operands.iter().map(|operand| format_word(&operand.argument)));
        arguments.extend(self.options.clone());
        arguments.extend(self.api_url.iter().map(|url| format!("--api-url={}", format_word(url))));
        arguments.extend(self.allows_writes.then(|| "--allow-writes".into()));
        for (name, value) in &self.headers {
            arguments.push(format!("--header={name}: {}", format_word(value)));
        }
        arguments.extend(self.env.iter().map(|name| format!("--env={}", format_env(name))));
        arguments.extend(self.command.first().map(|_| "--".into()));
        arguments.extend(self.command.iter().map(format_word));
        arguments
    }

    /// Lists the servers that are given by URL.
    pub(crate) fn list_servers(&self) -> impl Iterator<Item = &PortableOperand> {
        self.operands.iter().filter(|operand| matches!(operand.source, Operand::ServerUrl(_)))
    }

    /// Lists the OpenAPI documents.
    pub(crate) fn list_apis(&self) -> impl Iterator<Item = &PortableOperand> {
        self.operands.iter().filter(|operand| operand.source.is_api())
    }

    /// Builds the `[servers.NAME]` of the server at `url`.
    pub(crate) fn build_remote_config(&self, url: &Word) -> ServerConfig {
        let (url, headers) = (Some(url.to_config_value()), self.format_headers());
        ServerConfig { url, headers, ..ServerConfig::default() }
    }

    /// Builds the `[apis.NAME]` of the document at `spec`, which is a value for that file.
    pub(crate) fn build_api_config(&self, spec: String) -> ApiConfig {
        ApiConfig {
            spec,
            url: self.api_url.as_ref().map(Word::to_config_value),
            headers: self.format_headers(),
            writes: self.allows_writes.then_some(true),
            ..ApiConfig::default()
        }
    }

    fn format_headers(&self) -> IndexMap<String, String> {
        self.headers.iter().map(|(name, word)| (name.clone(), word.to_config_value())).collect()
    }

    /// Builds a name and the `[servers.NAME]` for the command, if there is one.
    pub(crate) fn build_program_config(&self) -> Option<(String, ServerConfig)> {
        let (program, args) = self.command.split_first()?;
        let settings = ServerConfig {
            command: Some(program.to_config_value()),
            args: args.iter().map(Word::to_config_value).collect(),
            env: self.env.iter().map(|name| (name.clone(), format!("${{{name}}}"))).collect(),
            ..ServerConfig::default()
        };
        Some((get_stem(&program.text), settings))
    }

    fn add_operand(&mut self, source: Operand, config: &Config) -> Result<(), Error> {
        let text = source.to_argument();
        let (name, description) = match &source {
            Operand::DatabaseUrl(url) => {
                let mut databases = config.databases.iter();
                let database = databases.find(|other| other.settings.url.as_os_str() == &**url);
                let name = database.map_or_default(|database| database.name.clone());
                (name.clone(), format!("the URL of `{name}`"))
            }
            Operand::ServerUrl(url) => (get_host_name(url), "the server's URL".into()),
            Operand::ApiFile(_) | Operand::ApiUrl(_) => {
                (config.apis[self.list_apis().count()].name.clone(), "the document's URL".into())
            }
            Operand::Config(path) => {
                ConfigFile::read(path).validate().map(|()| Default::default())?
            }
            Operand::HostFile(path) => HostFile::read(path).map(|_| Default::default())?,
            _ => Default::default(),
        };
        let argument = match &source {
            Operand::DatabaseUrl(url) | Operand::ServerUrl(url) | Operand::ApiUrl(url)
                if *url != text =>
            {
                self.add_secret("", &text, description)
            }
            Operand::DatabaseUrl(_) | Operand::ServerUrl(_) | Operand::ApiUrl(_) => {
                Word::from_text(&text)
            }
            // Opening the database reports a pattern that matches no file.
            Operand::DataFile(_) if text.contains(['*', '?', '[']) => Word::from_text(&text),
            Operand::Skills(_) => {
                Word::from_text(&format!("--skills={}", require_persistent(&text)?))
            }
            _ => Word::from_text(require_persistent(&text)?),
        };
        self.operands.push(PortableOperand { source, name, argument });
        Ok(())
    }

    fn add_command(&mut self, words: &[String]) {
        let program = words.first().map_or_default(get_stem);
        let get_reference = |option: &str| format_reference(&format!("{program} {option}"));
        for (index, word) in words.iter().enumerate() {
            let description = format!("argument {index} of {program}");
            let previous = words[..index].last().map_or("", String::as_str);
            let is_option_value =
                previous.starts_with('-') && !previous.contains('=') && !word.starts_with("--");
            let (assignment, lowercase) = (word.split_once('='), word.to_ascii_lowercase());
            let word = if word.starts_with("${TERCET_") {
                self.add_secret("", word, description)
            } else if has_embedded_secret(word) {
                self.add_secret("", &get_reference("argument"), description)
            } else if let Some((name, _)) = assignment.filter(|(name, _)| is_secret_option(name)) {
                let description = format!("the value of {name}");
                self.add_secret(&format!("{name}="), &get_reference(name), description)
            } else if lowercase.contains("password=") || lowercase.contains("pwd=") {
                self.add_secret("", &get_reference("connection"), description)
            } else if is_option_value && is_secret_option(previous) {
                self.add_secret("", &get_reference(previous), format!("the value of {previous}"))
            } else if let Some((name, value)) = assignment.filter(|_| word.starts_with("--")) {
                Word::from_text(&format!("{name}={}", resolve_word(value, false)))
            } else {
                Word::from_text(&resolve_word(word, index == 0))
            };
            self.command.push(word);
        }
    }

    /// Returns `prefix`, followed by a new variable that is named after `reference`.
    fn add_secret(&mut self, prefix: &str, reference: &str, description: String) -> Word {
        let base = reference.trim_matches(['$', '{', '}']);
        let variable = find_free_name(base, '_', |name| self.secrets.contains_key(name));
        self.secrets.insert(variable.clone(), description);
        Word { text: prefix.into(), variable: Some(variable) }
    }
}

/// Formats the options that differ from their defaults, as `--NAME` or `--NAME=VALUE`.
fn format_options(options: &Options) -> Vec<String> {
    let ConfiguredLimits { max_rows, max_bytes, timeout } = options.limits.get_configured();
    let BudgetConfig { tokens, result_tokens, model, offline, .. } = &options.budget;
    let resolve_model = |name: &String| match Path::new(name).is_dir() {
        true => format_absolute(name.as_ref()),
        false => name.clone(),
    };
    let arguments = [
        options.demo.then(|| "--demo".into()),
        options.history.then(|| "--history".into()),
        options.resources_as_tools.then(|| "--resources-as-tools".into()),
        max_rows.map(|limit| format!("--max-rows={limit}")),
        max_bytes.map(|limit| format!("--max-bytes={limit}")),
        timeout.map(|limit| format!("--timeout={}", limit.as_secs_f64())),
        options.lock.as_ref().map(|lock| format!("--lock={}", make_absolute(lock).display())),
        tokens.map(|limit| format!("--budget={limit}")),
        result_tokens.map(|limit| format!("--max-result-tokens={limit}")),
        offline.then(|| "--offline".into()),
        model.as_ref().map(|name| format!("--search-model={}", resolve_model(name))),
        options.audit.as_ref().map(|file| format!("--audit={}", make_absolute(file).display())),
    ];
    arguments.into_iter().flatten().chain(options.log_arguments.clone()).collect()
}

/// Escapes `text`, so that a `tercet.toml` expands nothing in it.
pub(crate) fn escape_references(text: &str) -> String {
    text.replace("${", "$${")
}

pub(crate) fn require_utf8(path: &Path) -> Result<&str, Error> {
    let problem = "is not UTF-8, as a configuration file has to be";
    path.to_str().ok_or_else(|| Error::UnusablePath { path: path.into(), problem })
}

/// Fails unless `path` is a file or a directory, which will still exist when the host starts.
fn require_persistent(path: &str) -> Result<&str, Error> {
    let problem = "is not a file that a host could open later";
    match Path::new(path).metadata().map_err(|error| Error::from_read(path, error))? {
        metadata if metadata.is_file() || metadata.is_dir() => Ok(path),
        _ => Err(Error::UnusablePath { path: path.into(), problem }),
    }
}

/// Returns `word` as an absolute path if it clearly names an existing file. A word without a
/// separator can be a package or a module, and such a program is looked up on the `PATH`.
fn resolve_word(word: &str, is_program: bool) -> String {
    let is_path = word.contains(path::is_separator) || !is_program && word.contains('.');
    if is_path && Path::new(word).exists() { format_absolute(word.as_ref()) } else { word.into() }
}

/// Returns a name for the server at `url` that contains no part of a secret.
fn get_host_name(url: &str) -> String {
    let (_, tail) = url.split_once("://").unwrap_or_default();
    let host = tail.split(['/', '?', '#']).next().filter(|_| !tail.contains('@'));
    host.unwrap_or("remote").into()
}

/// Whether `word` is a command line with a secret, as the script of `sh -c` can be.
fn has_embedded_secret(word: &str) -> bool {
    let parts = Vec::from_iter(word.split_whitespace());
    let is_secret_assignment = |(name, value): (&str, &str)| {
        is_secret_option(name) && !value.trim_start_matches('"').starts_with('$')
    };
    let is_secret_pair = |[option, value]: &[&str; 2]| {
        let is_literal = !value.trim_start_matches('"').starts_with(['$', '-']);
        option.starts_with('-') && !option.contains('=') && is_secret_option(option) && is_literal
    };
    let mut assignments = parts.iter().filter_map(|part| part.split_once('='));
    parts.len() > 1 && assignments.any(is_secret_assignment)
        || parts.array_windows().any(is_secret_pair)
}

/// True for `--api-key` and `GITHUB_TOKEN`, and false for `--token-file` and `--no-auth`.
///
/// It is stricter than redaction in messages, since a match makes the user set a variable.
fn is_secret_option(option: &str) -> bool {
    let name = option.trim_start_matches('-').to_ascii_lowercase();
    let last = name.rsplit(['-', '_', '.']).next().unwrap_or_default();
    !name.starts_with("no-")
        && !name.contains(|c: char| c.is_whitespace() || c == ';')
        && (option == "-H"
            || SECRET_WORDS.contains(&last)
            || SECRET_SUFFIXES.iter().any(|word| last.ends_with(word)))
}
