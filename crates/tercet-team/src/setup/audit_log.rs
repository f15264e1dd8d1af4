//! Opens the audit log that `--audit`, `[audit]` or `[http.audit]` describes.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tercet::invisible_chars;
use tercet_config::format::AuditConfig;
use tercet_config::{Config, Diagnostic, Section, make_absolute};

use crate::Audit;

/// Opens the audit log of `--audit` and `[audit]`, if `config` enables one.
///
/// # Errors
///
/// If its file cannot be written.
pub fn open_audit_log(config: &Config) -> Result<Option<Audit>, Diagnostic> {
    open_with_table(config, config.audit.as_ref(), false)
}

/// Opens the log that `table` describes, in the file of `--audit` if that is given.
pub(super) fn open_with_table(
    config: &Config,
    table: Option<&Section<AuditConfig>>,
    is_enabled_by_default: bool,
) -> Result<Option<Audit>, Diagnostic> {
    let settings = table.map_or_default(|table| table.settings.clone());
    let file = if let Some(path) = &config.options.audit {
        open_for_append(path).map_err(|error| {
            Diagnostic::from_message(format!("--audit: cannot write {}: {error}", path.display()))
        })?;
        Some(make_absolute(path))
    } else if !settings.enabled.unwrap_or(table.is_some() || is_enabled_by_default) {
        return Ok(None);
    } else if let Some((table, file)) = table.zip(settings.file) {
        let path = table.resolve_path(&["file"], file)?;
        open_for_append(&path).map_err(|error| {
            table.build_diagnostic(&["file"], format!("Cannot write to this file: {error}."))
        })?;
        Some(path)
    } else {
        None
    };
    Ok(Some(create_audit(file).with_arguments(settings.arguments)))
}

/// Creates the log. Its file is reopened for each write, so that renaming rotates it. Each write
/// appends whole lines, so that several processes can share the file.
fn create_audit(file: Option<PathBuf>) -> Audit {
    Audit::new(move |lines| {
        let lines = invisible_chars::escape_json(lines);
        let Some(file) = &file else { return io::stderr().write_all(lines.as_bytes()) };
        open_for_append(file)?.write_all(lines.as_bytes())
    })
}

fn open_for_append(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.append(true).create(true).open(path)
}
