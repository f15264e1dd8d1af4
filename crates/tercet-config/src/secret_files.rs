//! The secret and database files that configurations refer to, which no directory serves.
//!
//! A configuration is read leniently here, since it need not be in use, valid or complete.

use std::path::{Path, PathBuf};
use std::{env, iter, mem};

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tercet::encoding::decode_text;
use tercet::process::is_secret_name;
use tercet_sources::declared::Variables;
use tercet_sources::{SecretFile, SecretFiles};
use tercet_sql::DataFiles;

use crate::config::{Config, DEMO_URL, DatabaseLocation};
use crate::environment::make_absolute;
use crate::gateways::ServeEntry;
use crate::hosts::{self, Expander, Host, HostFile};
use crate::options::Operand;
use crate::text_file::{FileSnapshot, MAX_FILE_BYTES};

/// libpq's variables that name a secret file.
const FILE_VARIABLES: [&str; 2] = ["PGPASSFILE", "PGSSLKEY"];
/// Suffixes of secret names whose values are always paths, in lowercase without `-` and `_`.
const PATH_SUFFIXES: [&str; 5] = ["credentials", "file", "path", "sslidentity", "sslkey"];
const DATABASE_EXTENSIONS: [&str; 5] = ["db", "db3", "duckdb", "sqlite", "sqlite3"];
/// The suffixes of a database file, of SQLite's journals, and of DuckDB's write-ahead log.
const DATABASE_SUFFIXES: [&str; 5] = ["", "-wal", "-shm", "-journal", ".wal"];

/// The kind of value that the name of a key, an option or a variable implies.
#[derive(Clone, Copy, PartialEq)]
enum KeyKind {
    /// The value is the path of a secret, as for `key_file`.
    SecretPath,
    /// The value is a secret or the path of one, as for `--token`.
    Secret,
    Other,
}

/// Creates a set that also finds the configuration files in and around the directories that use it.
pub fn create_secret_files() -> SecretFiles {
    let secret_files = SecretFiles::with_discovery(list_references);
    for path in FILE_VARIABLES.iter().filter_map(env::var_os) {
        secret_files.add_file(SecretFile::Credential(path.into()));
    }
    secret_files
}

/// Lists the files of `config`, and the secret and database files that it names.
pub fn list_secret_files(config: &Config) -> Vec<SecretFile> {
    let mut files = Vec::new();
    for file in config.files.iter().filter(|file| file.snapshot().is_some()) {
        files.push(SecretFile::Configuration(file.path().into()));
        let Ok(Some(http)) = file.get_valid_http() else { continue };
        let paths = http.settings.list_secret_paths().flat_map(|path| http.resolve_path(&[], path));
        files.extend(paths.flat_map(|path| classify_file(&path)));
    }
    let audit_file = config
        .audit
        .as_ref()
        .and_then(|audit| audit.resolve_path(&["file"], audit.settings.file.as_ref()?).ok());
    let audit_files =
        audit_file.into_iter().chain(config.options.audit.as_deref().map(make_absolute));
    files.extend(audit_files.map(SecretFile::Data));
    for operand in config.operands() {
        if let Operand::HostFile(path) = operand {
            files.extend(classify_file(path).into_iter().chain(list_references(path)));
        }
    }
    for database in &config.databases {
        match database.resolve_location() {
            Ok(DatabaseLocation::Path(path)) => files.extend(list_sqlite_files(&path)),
            Ok(DatabaseLocation::Files(data)) => {
                files.extend(data.list_patterns().map(convert_data_pattern));
            }
            Ok(DatabaseLocation::Url(url)) => {
                files.extend(list_url_files(&url).map(SecretFile::Credential));
            }
            _ => {}
        }
    }
    if !config.directories.is_empty() {
        files.push(SecretFile::NamePattern(format!("*.{}", DataFiles::CACHE_EXTENSION)));
        let user_files = Host::ALL.into_iter().filter_map(|(_, host)| host.get_user_file());
        files.extend(user_files.map(SecretFile::Configuration));
    }
    files
}

/// Returns what hides the present and future data files of `pattern`. A directory that served them
/// would bypass the database's exclusions and access rules.
fn convert_data_pattern(pattern: &Path) -> SecretFile {
    let is_literal =
        |path: &Path| path.exists() || !path.to_string_lossy().contains(['*', '?', '[']);
    if is_literal(pattern) {
        return SecretFile::Data(pattern.into());
    }
    // The odd segments are character classes.
    let name = pattern.file_name().unwrap_or_default().to_string_lossy().replace('?', "*");
    let name = Vec::from_iter(name.split(['[', ']']).step_by(2)).join("*");
    match pattern.parent().is_none_or(is_literal) {
        true => SecretFile::Data(pattern.with_file_name(name)),
        false => SecretFile::NamePattern(name),
    }
}

/// Lists `path` and its journals, as the kind of file that its extension implies.
fn classify_file(path: &Path) -> Vec<SecretFile> {
    if has_extension(path, &DATABASE_EXTENSIONS) {
        list_sqlite_files(path)
    } else if has_extension(path, &["toml", "json"]) {
        vec![SecretFile::Configuration(path.into())]
    } else {
        // A SQLite file can have any name, and its journals then differ only in their suffix.
        let journals =
            list_sqlite_files(path).into_iter().skip(1).take(DATABASE_SUFFIXES.len() - 1);
        journals.chain([SecretFile::Credential(path.into())]).collect()
    }
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let actual = path.extension().unwrap_or_default();
    extensions.iter().any(|extension| actual.eq_ignore_ascii_case(extension))
}

/// Lists a database file and its journals, also for the target if `path` is a symlink.
fn list_sqlite_files(path: &Path) -> Vec<SecretFile> {
    let paths = iter::once(path.to_owned()).chain(path.canonicalize());
    let files = paths.flat_map(|path| {
        DATABASE_SUFFIXES.map(|suffix| {
            let mut file = path.clone();
            file.as_mut_os_string().push(suffix);
            SecretFile::Data(file)
        })
    });
    files.collect()
}

/// Lists the values of the options of `url` that name a secret file.
fn list_url_files(url: &str) -> impl Iterator<Item = PathBuf> {
    let options = url.split(['?', '&']).skip(1).filter_map(|option| option.split_once('='));
    let paths = options.filter(|(name, _)| classify_key(name) == KeyKind::SecretPath);
    paths.map(|(_, path)| PathBuf::from(&*percent_decode_str(path).decode_utf8_lossy()))
}

fn classify_key(key: &str) -> KeyKind {
    let key = key.to_ascii_lowercase().replace(['-', '_'], "");
    let is_public = ["public", "keyword", "tokenizer"].iter().any(|word| key.contains(word));
    let is_secret_file =
        ["dotenv", "envfile", "kubeconfig", "sslidentity"].iter().any(|word| key.contains(word));
    match !is_public && (is_secret_name(&key) || is_secret_file || key == "env") {
        true if PATH_SUFFIXES.iter().any(|suffix| key.ends_with(suffix)) => KeyKind::SecretPath,
        true => KeyKind::Secret,
        false => KeyKind::Other,
    }
}

/// Lists the files that the `tercet.toml` or host's file at `path` refers to. Disabled and invalid
/// entries count.
fn list_references(path: &Path) -> Vec<SecretFile> {
    let snapshot = FileSnapshot::read(path, MAX_FILE_BYTES);
    let text = decode_text(snapshot.bytes().unwrap_or_default(), None);
    let text = text.unwrap_or_else(|error| error.into_lossy_text().into());
    let is_json = text.trim_start().starts_with(['{', '/']);
    let document: Option<Value> = match is_json {
        true => jsonc_parser::parse_to_serde_value(&text, &hosts::JSONC).ok(),
        false => toml::from_str(&text).ok(),
    };

    let directory = path.parent().unwrap_or(path);
    let is_hidden = directory.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b".");
    let is_host_file = is_json || text.contains("mcp_servers");
    let host_file = is_host_file.then(|| HostFile::parse(path, &text).ok()).flatten();
    let project = directory.parent().filter(|_| is_hidden && is_host_file).unwrap_or(directory);
    let (directory, host_file) = (PathBuf::new(), host_file.as_ref());
    let workspace = host_file.map(|file| &*file.workspace).filter(|path| *path != project);
    let mut collector = ReferenceCollector { directory, host_file, files: Vec::new() };
    for directory in iter::once(project).chain(workspace) {
        collector.directory = directory.into();
        match &document {
            Some(document) => collector.visit_value(&mut Vec::new(), document),
            None => collector.visit_invalid_text(&text),
        }
    }
    // Another program's TOML file is an ordinary file.
    if path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("tercet.toml")) {
        collector.files.push(SecretFile::Configuration(path.into()));
    }
    collector.files
}

/// Collects the files that the values of one configuration name.
struct ReferenceCollector<'f> {
    /// The base directory of relative paths.
    directory: PathBuf,
    host_file: Option<&'f HostFile>,
    files: Vec<SecretFile>,
}

impl ReferenceCollector<'_> {
    /// Visits `value`, which is at the key path `keys`. The key of an array item is the preceding
    /// item, so that an argument's key is its option.
    fn visit_value<'a>(&mut self, keys: &mut Vec<&'a str>, value: &'a Value) {
        let children: Vec<_> = match value {
            Value::String(text) => return self.visit_text(keys, text),
            Value::Object(members) => members.iter().map(|(key, value)| (&**key, value)).collect(),
            Value::Array(items) => {
                let previous = items.iter().map(|item| item.as_str().unwrap_or_default());
                iter::once("").chain(previous).zip(items).collect()
            }
            _ => return,
        };
        let cwd = value["cwd"].as_str().and_then(|text| self.expand_text(text).into_iter().next());
        let working_directory = self.directory.join(cwd.unwrap_or_default());
        self.visit_serve_entry(value, &working_directory);
        for (key, value) in children {
            let directory = match key {
                "args" | "env" | "command" => working_directory.clone(),
                // `~/.claude.json` has the entries of each project under that project's path.
                _ if *keys == ["projects"] => key.into(),
                _ => self.directory.clone(),
            };
            let outer_directory = mem::replace(&mut self.directory, directory);
            keys.push(key);
            self.visit_value(keys, value);
            keys.pop();
            self.directory = outer_directory;
        }
    }

    /// If `entry` starts `tercet serve`, adds its audit log and each file that it has as a source.
    fn visit_serve_entry(&mut self, entry: &Value, working_directory: &Path) {
        let (Some(file), Some(arguments)) = (self.host_file, entry["args"].as_array()) else {
            return;
        };
        // The other words still name sources if one cannot be expanded.
        let expand = |word: &Value| self.expand_host_text(word.as_str()?);
        let arguments = Vec::from_iter(arguments.iter().filter_map(expand));
        let entry = json!({ "command": expand(&entry["command"]), "args": arguments });
        let arguments = ServeEntry::parse(file, &entry).map_or_default(|entry| entry.arguments);
        let mut previous = "";
        for word in arguments.iter().take_while(|word| *word != "--") {
            let audit_file =
                word.strip_prefix("--audit=").or((previous == "--audit").then_some(word.as_str()));
            self.files
                .extend(audit_file.map(|path| SecretFile::Data(working_directory.join(path))));
            previous = word;
            self.add_existing_file(&working_directory.join(word.trim_prefix("--from=")));
        }
    }

    /// Visits each `key = value` or `"key": value` of a file that has a syntax error.
    fn visit_invalid_text(&mut self, text: &str) {
        const QUOTES: [char; 6] = ['"', '\'', '“', '”', '‘', '’'];
        let mut table = Vec::new();
        for line in text.lines().map(str::trim) {
            if let Some(header) = line.strip_prefix('[') {
                table = header.split(['.', ']']).filter(|key| !key.is_empty()).collect();
                continue;
            }
            // Segments at odd indexes are quoted, and are not split.
            let segments = line.split(QUOTES).enumerate();
            let words = segments.flat_map(|(index, segment)| {
                segment.split(move |character| index % 2 == 0 && " \t=:,{}[]".contains(character))
            });
            let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
            for [key, value] in words.array_windows() {
                let keys: Vec<_> = table.iter().copied().chain(key.split('.')).collect();
                self.visit_text(&keys, value);
            }
        }
    }

    fn visit_text(&mut self, keys: &[&str], raw: &str) {
        // The program or any of its arguments can be the file that has the password.
        let is_password_command = matches!(keys, ["databases", _, "password_command", ..]);
        let is_program_input = is_password_command
            || keys.iter().any(|key| matches!(*key, "args" | "env" | "command"));
        // A word can be a whole command line, as in `sh -c` or a `command` with arguments.
        let words = shlex::split(raw).filter(|words| is_program_input && words.len() > 1);
        let mut option = "";
        for word in words.iter().flatten() {
            self.visit_text(&[keys, &[option]].concat(), word);
            option = word;
        }
        let (key, raw) = match raw.split_once('=') {
            Some((option, value)) if is_program_input && !option.contains("://") => (option, value),
            _ => (keys.last().copied().unwrap_or_default(), raw),
        };
        // Other programs' files have such keys too, and name ordinary files in other tables.
        let is_server = keys.iter().any(|key| key.to_ascii_lowercase().ends_with("servers"));
        let is_database = keys.first().is_some_and(|table| table.starts_with("database"));
        let is_http = matches!(keys.first(), Some(&("http" | "audit")));
        let is_audit = is_http && keys.contains(&"audit") && key == "file";
        let is_token =
            matches!(keys, ["http", "tokens", _, _]) && !matches!(key, "token" | "sha256");
        let (kind, is_certificate) = (classify_key(key), is_http && key == "certificate_file");
        let is_secret = (kind == KeyKind::SecretPath || is_token || is_certificate)
            && (is_http || is_server || is_program_input || keys.len() == 1);
        let may_be_secret_path = is_password_command
            || kind != KeyKind::Other
                && (is_server || self.host_file.is_some())
                && (is_program_input || key == "envFile");
        let is_source = is_database || is_server || keys.first() == Some(&"expose");
        if !(is_secret || may_be_secret_path || is_audit || is_source) {
            return;
        }

        let list_credential = |path: &Path| vec![SecretFile::Credential(path.into())];
        for text in self.expand_text(raw) {
            if may_be_secret_path {
                self.add_existing_file(&self.directory.join(&text));
            }
            if text.contains("://") && !text.starts_with("sqlite:") {
                // A driver resolves these from its working directory.
                for path in list_url_files(&text) {
                    self.add_path(&path.to_string_lossy(), list_credential);
                    self.files.push(SecretFile::Credential(path));
                }
            } else if is_audit {
                self.add_path(&text, |path| vec![SecretFile::Data(path.into())]);
            } else if is_secret {
                self.add_path(&text, list_credential);
            } else if matches!(
                keys,
                ["databases", _, "files", _] | ["databases", _, "tables", _, "files", _]
            ) {
                let pattern = self.directory.join(&text);
                // A directory here is a mistake, and its name would hide all of its files.
                self.files.extend((!pattern.is_dir()).then(|| convert_data_pattern(&pattern)));
            } else if is_database && key == "url" && text != DEMO_URL
                || has_extension(text.as_ref(), &DATABASE_EXTENSIONS)
            {
                // After `sqlite://`, drivers differ in whether a `/` starts an absolute path.
                let path = text.trim_start_matches("sqlite://").trim_start_matches("file:");
                for path in iter::once(path).chain(text.strip_prefix("sqlite:///")) {
                    self.add_path(path, list_sqlite_files);
                }
            }
        }
    }

    /// Returns the possible values of `raw`: as its host expands it; with this process's
    /// variables, in which an unset one is `*`; and with only its defaults, since another process
    /// can have other variables.
    fn expand_text(&self, raw: &str) -> Vec<String> {
        let project = self.directory.to_string_lossy();
        let home = env::home_dir().unwrap_or_default().to_string_lossy().into_owned();
        let text = raw.strip_prefix("~/").map_or(raw.into(), |tail| format!("{home}/{tail}"));
        let text = text.replace("${workspaceFolder}", &project).replace("${userHome}", &home);
        let text = text.replace("${env:", "${").replace("${input:", "${");
        let with_wildcards = Variables::new(|name| env::var(name).ok().or(Some("*".into())));
        let actual = Variables::from_env().expand(&text).or_else(|_| with_wildcards.expand(&text));
        let with_defaults = Variables::new(|_| None).expand(&text);
        let as_host = self.expand_host_text(raw).into_iter();
        let mut texts = Vec::from_iter(as_host.chain(actual).chain(with_defaults));
        texts.dedup();
        texts
    }

    /// Expands `raw` as the file's host would.
    fn expand_host_text(&self, raw: &str) -> Option<String> {
        let text = Expander::new(self.host_file?).expand(raw, &Value::Null);
        text.and_then(hosts::expand_tilde).ok()
    }

    fn add_existing_file(&mut self, path: &Path) {
        self.files.extend(if path.is_file() { classify_file(path) } else { Vec::new() });
    }

    /// Adds the files that `list_files` gives for the path `text`, or their names if it has a `*`.
    fn add_path(&mut self, text: &str, list_files: fn(&Path) -> Vec<SecretFile>) {
        if !text.contains('*') {
            return self.files.extend(list_files(&self.directory.join(text)));
        }
        let name = Path::new(Path::new(text).file_name().unwrap_or_default());
        // `*` and `*.txt` would hide unrelated files.
        let stem = name.file_stem().unwrap_or_default().to_string_lossy();
        if stem.contains(char::is_alphanumeric) || has_extension(name, &DATABASE_EXTENSIONS) {
            self.files.extend(list_files(name).into_iter().filter_map(|file| match file {
                SecretFile::Credential(path) | SecretFile::Data(path) => {
                    Some(SecretFile::NamePattern(path.file_name()?.to_string_lossy().into()))
                }
                _ => None,
            }));
        }
    }
}
