//! The input history that outlasts a chat: a private file with one JSON string on each line.

use std::env;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;

use tercet::fs::replace_private_file;
use tercet::process::{Secrets, is_secret_name};
use tercet_host::Model;

use crate::terminal::escape;

const DIRECTORY_VARIABLE: &str = "TERCET_HISTORY_DIR";
const FILE_NAME: &str = ".chat_history";
pub(super) const MAX_ENTRIES: usize = 1000;
/// A longer entry is usually a pasted document, and is not stored.
const MAX_ENTRY_BYTES: usize = 2000;
/// Enough for every entry at its longest, with each character escaped.
const MAX_FILE_BYTES: u64 = 5 << 20;
/// An entry that contains one of these can contain a secret that has no recognisable form.
const SECRET_PHRASES: [&str; 7] =
    ["api key", "passphrase", "passwd", "password", "private key", "secret", "token:"];
/// The prefixes of the variables that can hold the model's credentials.
const CREDENTIAL_PREFIXES: [&str; 2] = ["ANTHROPIC_", "OPENAI_"];

#[derive(Clone)]
pub(super) struct HistoryFile {
    pub(super) path: PathBuf,
    /// The model whose credentials are never stored.
    model: Model,
}

impl HistoryFile {
    /// Returns the current user's file, unless the user has no directory for it.
    pub(super) fn find_for_user(model: Model) -> Option<Self> {
        let configured = env::var_os(DIRECTORY_VARIABLE).filter(|path| !path.is_empty());
        let get_default = || Some(dirs::data_local_dir()?.join("tercet"));
        Some(Self {
            path: configured.map(PathBuf::from).or_else(get_default)?.join(FILE_NAME),
            model,
        })
    }

    /// Reads the entries, oldest first. A missing file has none, and an invalid line is skipped.
    pub(super) fn read_entries(&self) -> io::Result<Vec<String>> {
        let mut bytes = Vec::new();
        match File::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            file => file?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?,
        };
        let entries = bytes.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice::<String>);
        Ok(entries.filter(|entry| is_recallable(entry)).collect())
    }

    /// Appends `entry`, unless it is private. The file is read again, since chats share it.
    pub(super) fn append_entry(&self, entry: &str) -> io::Result<()> {
        if !is_recallable(entry) || is_private(entry) || self.model.has_secret_in(entry) {
            return Ok(());
        }
        let mut entries = self.read_entries()?;
        entries.retain(|other| other != entry);
        entries.push(entry.into());
        let entries = entries.split_off(entries.len().saturating_sub(MAX_ENTRIES));
        let lines =
            entries.into_iter().map(|entry| format!("{}\n", serde_json::Value::from(entry)));
        replace_private_file(&self.path, String::from_iter(lines).as_bytes())
    }
}

/// Whether `entry` has a storable length, and is safe for the editor, which prints it unescaped.
fn is_recallable(entry: &str) -> bool {
    (1..=MAX_ENTRY_BYTES).contains(&entry.len()) && escape::escape_text(entry) == entry
}

/// Whether `entry` starts with white space, as in shells, or may contain a credential.
fn is_private(entry: &str) -> bool {
    let lowercase = entry.to_lowercase();
    let credentials = env::vars_os().filter_map(|(name, value)| {
        let name = name.to_str()?;
        let is_model_variable = CREDENTIAL_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        value.into_string().ok().filter(|_| is_model_variable && is_secret_name(name))
    });
    entry.starts_with(char::is_whitespace)
        || SECRET_PHRASES.iter().any(|phrase| lowercase.contains(phrase))
        || Secrets::from_output(entry).max_length() > 0
        || Secrets::new(credentials).redact(entry.into()) != entry
}
