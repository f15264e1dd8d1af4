//! Expands the variables in a host's file, in that host's syntax.

use std::env;
use std::path::{self, MAIN_SEPARATOR_STR};

use indexmap::IndexSet;
use serde_json::Value;
use tercet_sources::declared::VariableReference;

use super::{Host, HostFile};
use crate::error::{ServerError, ServerResult};

/// The variables that Claude Code sets itself.
const PLUGIN_ROOT: &str = "CLAUDE_PLUGIN_ROOT";
const PROJECT_DIRECTORY: &str = "CLAUDE_PROJECT_DIR";
const PLUGIN_MANIFEST: &str = ".claude-plugin/plugin.json";

/// An external value that an entry refers to.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Dependency {
    Variable(String),
    /// A variable without a default. It is listed as a `Variable` too.
    Required(String),
    /// A value that VS Code prompts for, by its id.
    Input(String),
    Workspace,
}

/// Expands the strings of one entry.
pub(crate) struct Expander<'a> {
    pub(super) file: &'a HostFile,
    /// `Some` during an analysis, which records each reference, reads no variable and treats all of
    /// them as set.
    pub(super) dependencies: Option<IndexSet<Dependency>>,
}

/// Returns the environment variable that replaces VS Code's input `id`.
pub(crate) fn get_input_variable(id: &str) -> String {
    let id = id.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    format!("TERCET_INPUT_{}", id.to_ascii_uppercase())
}

impl<'a> Expander<'a> {
    pub(crate) fn new(file: &'a HostFile) -> Self {
        Self { file, dependencies: None }
    }

    /// Replaces the references in `text`. A variable's value is not expanded again.
    ///
    /// For an argument, `entry_env` is the entry's `env`. A reference to one of its variables is
    /// left for the program to expand, as `mcp-remote` and shells do.
    pub(crate) fn expand(&mut self, text: &str, entry_env: &Value) -> ServerResult<String> {
        let host = self.file.host;
        if matches!(host, Host::ClaudeDesktop | Host::Codex) {
            return Ok(text.into());
        }
        let has_percent = cfg!(windows) && host == Host::Gemini;
        let (mut expanded, mut copied_length) = (String::new(), 0);
        for (start, sigil) in text.match_indices(['$', '%']) {
            if start < copied_length {
                continue;
            }
            let tail = &text[start + 1..];
            let word = tail.split(|next| !is_name_character(next)).next().unwrap_or_default();
            let (length, value) = if sigil == "%" {
                let is_closed = is_variable_name(word) && tail[word.len()..].starts_with('%');
                (
                    word.len() + 1,
                    if has_percent && is_closed { self.get_variable(word) } else { None },
                )
            } else if let Some(reference) = VariableReference::parse(&text[start..]) {
                let body = &text[start + "${".len()..start + reference.length - "}".len()];
                (reference.length - 1, self.expand_braced(body, entry_env)?)
            } else if host == Host::Gemini && is_variable_name(word) {
                // A password can have the form `$NAME`, so an unset name is an error only if it is
                // a whole value, and is otherwise literal text.
                let previous = text[..start].chars().next_back();
                let is_whole_value = word == tail && matches!(previous, None | Some(' ' | '='));
                let is_optional =
                    entry_env.get(word).is_some() || word.contains(char::is_lowercase);
                match (is_optional, is_whole_value) {
                    (true, _) => (word.len(), self.get_optional(word)),
                    (false, true) => (word.len(), Some(self.get_required(word)?)),
                    (false, false) => (word.len(), self.get_variable(word)),
                }
            } else {
                continue;
            };
            if value.is_some() || sigil == "$" {
                let end = start + 1 + length;
                expanded += &text[copied_length..start];
                expanded += value.as_deref().unwrap_or(&text[start..end]);
                copied_length = end;
            }
        }
        Ok(expanded + &text[copied_length..])
    }

    /// Returns the value of an environment variable that has to be set.
    pub(super) fn get_required(&mut self, name: &str) -> ServerResult<String> {
        // A name is reported to the user, and text with a lowercase letter can be a pasted token.
        if is_variable_name(name) && !name.contains(char::is_lowercase) {
            self.record_dependency(Dependency::Required(name.into()));
        }
        self.get_variable(name).ok_or_else(|| match is_variable_name(name) {
            true => ServerError::UnsetVariable(format!("`{name}`")),
            false => ServerError::Unusable("it names a variable that cannot exist"),
        })
    }

    pub(super) fn get_variable(&mut self, name: &str) -> Option<String> {
        let is_analysis = self.record_dependency(Dependency::Variable(name.into()));
        if is_analysis { Some(format!("${{{name}}}")) } else { self.file.environment.get(name) }
    }

    /// Records `dependency` during an analysis, and returns whether an analysis is running.
    fn record_dependency(&mut self, dependency: Dependency) -> bool {
        self.dependencies.as_mut().map(|dependencies| dependencies.insert(dependency)).is_some()
    }

    /// Returns the value of `${body}`, or `None` if that is literal text.
    fn expand_braced(&mut self, body: &str, entry_env: &Value) -> ServerResult<Option<String>> {
        let (host, workspace) = (self.file.host, &self.file.workspace);
        if host != Host::Gemini
            && let Some(value) = self.expand_editor_variable(body)?
        {
            return Ok(Some(value));
        }
        let (name, default) = body.split_once(":-").unzip();
        let name = name.unwrap_or(body);
        if matches!(host, Host::Cursor | Host::Vscode) || !is_variable_name(name) {
            return Ok(None);
        }
        match default {
            Some(default) => {
                let value = self.get_variable(name).filter(|value| !value.is_empty());
                // An analysis records the default's variables too, since the host may pass them.
                if value.is_some() && self.dependencies.is_none() {
                    return Ok(value);
                }
                let default = self.expand(default, entry_env)?;
                Ok(value.or(Some(default)))
            }
            None if host == Host::ClaudeCode && name == PLUGIN_ROOT => {
                let root = workspace.ancestors().find(|root| root.join(PLUGIN_MANIFEST).is_file());
                let root =
                    root.map(|root| root.display().to_string()).or_else(|| self.get_variable(name));
                Ok(root.or_else(|| Some(workspace.display().to_string())))
            }
            None if host == Host::ClaudeCode && name == PROJECT_DIRECTORY => {
                Ok(self.get_variable(name).or_else(|| Some(workspace.display().to_string())))
            }
            None if entry_env.get(name).is_some() => Ok(self.get_optional(name)),
            None => self.get_required(name).map(Some),
        }
    }

    /// Returns the value of a variable that need not be set.
    fn get_optional(&self, name: &str) -> Option<String> {
        self.file.environment.get(name).filter(|_| self.dependencies.is_none())
    }

    /// Expands a variable of VS Code or Cursor.
    fn expand_editor_variable(&mut self, body: &str) -> ServerResult<Option<String>> {
        let workspace = &self.file.workspace;
        let (kind, name) = body.split_once(':').unwrap_or((body, ""));
        let has_name = !name.is_empty() && !name.starts_with('-');
        let value = match (kind, name) {
            ("env", _) if has_name => self.get_required(name)?,
            ("input", _) if has_name => self.expand_input(name)?,
            ("userHome", "") => get_home_directory()?,
            ("pathSeparator" | "/", "") => MAIN_SEPARATOR_STR.into(),
            ("workspaceFolder" | "workspaceRoot" | "cwd", "") => {
                self.record_dependency(Dependency::Workspace);
                workspace.display().to_string()
            }
            ("workspaceFolderBasename", "") => {
                self.record_dependency(Dependency::Workspace);
                workspace.file_name().unwrap_or_default().display().to_string()
            }
            (_, "") => return Ok(None),
            ("config" | "command" | "workspaceFolder" | "extensionInstallFolder", _) => {
                return Err(ServerError::EditorVariable(kind.into()));
            }
            _ => return Ok(None),
        };
        Ok(Some(value))
    }

    fn expand_input(&mut self, id: &str) -> ServerResult<String> {
        let variable = get_input_variable(id);
        let root = &self.file.root;
        let inputs = root["inputs"].as_array().or(root["mcp"]["inputs"].as_array());
        let mut candidates = inputs.into_iter().flatten().filter(|input| {
            input["id"].as_str().is_some_and(|other| get_input_variable(other) == variable)
        });
        if candidates.clone().any(|input| input["id"] != id) {
            return Err(ServerError::AmbiguousInput { id: id.into(), variable });
        }
        if self.record_dependency(Dependency::Input(id.into())) {
            return Ok(format!("${{{variable}}}"));
        }
        let default = candidates.next().and_then(|input| input["default"].as_str()).map(Into::into);
        let value = self.file.environment.get(&variable).or(default);
        value.ok_or(ServerError::UnsetInput { id: id.into(), variable })
    }
}

fn get_home_directory() -> ServerResult<String> {
    let path = env::home_dir().ok_or(ServerError::Unusable("there is no home directory"))?;
    Ok(path.display().to_string())
}

/// Replaces a leading `~` in `path` with the home directory.
pub(crate) fn expand_tilde(path: String) -> ServerResult<String> {
    match path.strip_prefix('~') {
        Some(tail) if tail.chars().next().is_none_or(path::is_separator) => {
            Ok(get_home_directory()? + tail)
        }
        _ => Ok(path),
    }
}

pub(crate) fn is_variable_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit()) && text.chars().all(is_name_character)
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}
