//! Prints the result of a request, or exports it to files without data loss on failure.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Cursor, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};

use indicatif::DecimalBytes;
use tercet::RawJson;
use tercet::fs::{is_special_file, replace_file_from};
use tercet_config::Error;
use tercet_config::text_file::replace_file;

use super::parts::{Blob, Part, Printable};
use crate::error::CliError;
use crate::terminal::table::Table;
use crate::terminal::{self, FAINT, HEADING, escape, json, paint_stdout};

/// Maximum size of a text that is parsed as JSON for formatting.
const MAX_FORMATTED_BYTES: usize = 4 << 20;
const MAX_FILES: usize = 1000;
const MAX_NAME_LENGTH: usize = 60;
const MAX_EXTENSION_LENGTH: usize = 8;

#[derive(clap::Args)]
pub(crate) struct OutputArgs {
    /// Print the MCP result as it came
    #[arg(long)]
    pub(crate) json: bool,

    /// Write the result's blob, or else its text, to this file unchanged; - is stdout. A
    /// result that a limit has cut goes to a file beside it, and the exit status is 1
    #[arg(long, short, value_name = "FILE", conflicts_with = "json")]
    output: Option<PathBuf>,
}

impl OutputArgs {
    /// The path of `--output`, unless that is stdout.
    pub(crate) fn file(&self) -> Option<&Path> {
        self.output.as_deref().filter(|file| *file != Path::new("-"))
    }

    /// Whether the result goes to `--output` or to a redirected file, and so is written exactly.
    pub(super) fn is_export(&self) -> bool {
        self.output.is_some() || terminal::stdout_is_file()
    }

    /// Replaces `--output` with `contents` or, if those are truncated, writes them beside it.
    pub(super) fn save_export(
        &self,
        contents: &mut (impl Read + Seek),
        is_truncated: bool,
    ) -> Result<(), CliError> {
        let Some(file) = self.file() else { return Ok(()) };
        if !is_truncated || is_special_file(file) {
            replace_file_from(file, contents).map_err(|error| Error::from_write(file, error))?;
            return check_completeness(is_truncated, "");
        }
        contents.rewind()?;
        let partial = write_new_file(&add_stem_suffix(file, ".partial"), contents)?;
        let (file, partial) = (file.display(), partial.display());
        check_completeness(
            true,
            &format!(" {file} is unchanged, and the partial result is in {partial}."),
        )
    }

    /// Fails if `--output` is not writable, and leaves the file unchanged or absent. Call it before
    /// the request, whose result would otherwise be lost.
    pub(crate) fn check_writable(&self) -> Result<(), CliError> {
        let Some(file) = self.file() else { return Ok(()) };
        let open = || File::options().write(true).create(true).truncate(false).open(file).map(drop);
        let check = || match file.metadata() {
            // Closing a pipe would signal the end of input to its reader.
            Ok(_) if is_special_file(file) => Ok(()),
            Ok(_) => open(),
            // For a dangling link, the new file is its target.
            Err(_) => open().and_then(|()| fs::remove_file(file.canonicalize()?)),
        };
        Ok(check().map_err(|error| Error::from_write(file, error))?)
    }

    /// Prints `result`, or writes it to `--output`. Fails if the write fails or an export is
    /// truncated.
    pub(crate) async fn print_result(&self, result: impl Printable) -> Result<(), CliError> {
        let is_export = self.is_export();
        let is_partial = is_export && result.is_truncated();
        let notes = &mut Vec::new();
        let stdout = match self.output.as_deref() {
            _ if self.json => json::format_for_stdout(&result.into()).into(),
            Some(file) if file == Path::new("-") => to_raw_bytes(&result.to_parts()?, notes),
            Some(file) if is_partial && !is_special_file(file) => {
                let bytes = to_raw_bytes(&result.to_parts()?, notes);
                return self.save_export(&mut Cursor::new(bytes), true);
            }
            Some(file) => export_parts(file, &result.to_parts()?, notes)?,
            None => match &*result.to_readable_parts()? {
                parts @ [_] if is_export => to_raw_bytes(parts, notes),
                parts => render_parts(parts, None, notes)?,
            },
        };
        terminal::print_stdout(stdout).await?;
        notes.dedup();
        for note in notes {
            tracing::warn!("{note}");
        }
        check_completeness(is_partial, "")
    }
}

/// Fails if an export `is_truncated`. `detail` says where its partial result is.
pub(super) fn check_completeness(is_truncated: bool, detail: &str) -> Result<(), CliError> {
    if is_truncated {
        terminal::print_error(format!(
            "the export is incomplete: a limit truncated it.{detail} Raise the limit, such \
                 as --max-rows and --max-bytes or their keys in tercet.toml, or request less data."
        ));
        return Err(CliError::Reported);
    }
    Ok(())
}

/// Writes the first blob of `parts` to `file` and renders the rest, or else writes their text.
fn export_parts(file: &Path, parts: &[Part], notes: &mut Vec<String>) -> Result<Vec<u8>, CliError> {
    if parts.iter().any(|part| matches!(part, Part::Blob(_))) {
        return render_parts(parts, Some(file), notes);
    }
    replace_file(file, to_raw_bytes(parts, notes))?;
    Ok(Vec::new())
}

/// Concatenates the bytes of `parts`, with a line break between texts that lack one.
fn to_raw_bytes(parts: &[Part], notes: &mut Vec<String>) -> Vec<u8> {
    let mut out = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        match part {
            Part::Heading(_) => {}
            Part::Text(text) => {
                out.extend(text.as_bytes());
                out.extend((index + 1 < parts.len() && !text.ends_with('\n')).then_some(b'\n'));
            }
            Part::Json(value) => out.extend(json::format_indented(value).as_bytes()),
            Part::Table(table) => {
                out.extend(console::strip_ansi_codes(&render_table(table, None, notes)).as_bytes());
            }
            Part::Blob(blob) => out.extend(&blob.bytes),
        }
    }
    out
}

fn render_parts(
    parts: &[Part],
    blob_file: Option<&Path>,
    notes: &mut Vec<String>,
) -> Result<Vec<u8>, CliError> {
    let (mut out, width, mut blob_count) = (String::new(), terminal::get_width(), 0);
    for part in parts {
        let rendered = match part {
            Part::Heading(text) => {
                let separator = if out.is_empty() || out.ends_with("\n\n") { "" } else { "\n" };
                format!(
                    "{separator}{} {}",
                    paint_stdout(&FAINT, "──"),
                    paint_stdout(&HEADING, text)
                )
            }
            Part::Text(text) if width.is_some() => render_text(text, width, notes),
            Part::Text(text) => {
                let escaped = escape::escape_text(text);
                if let Cow::Owned(_) = escaped {
                    notes.push("control characters were escaped. `--output -` keeps them.".into());
                }
                escaped.into_owned()
            }
            Part::Json(value) => json::format_for_stdout(value),
            Part::Table(table) => render_table(table, width, notes),
            Part::Blob(blob) => {
                let file = save_blob(blob, blob_count, blob_file)?;
                blob_count += 1;
                let size = DecimalBytes(blob.bytes.len() as u64);
                let details = paint_stdout(&FAINT, format!("({}, {size})", blob.mime_type));
                format!("Saved {} {details}", paint_stdout(&terminal::NAME, file.to_string_lossy()))
            }
        };
        out += &rendered;
        out.extend((!rendered.ends_with('\n')).then_some('\n'));
    }
    Ok(out.into())
}

/// Renders `text`. Single-line JSON is formatted as a table or indented, for readability.
fn render_text(text: &str, width: Option<usize>, notes: &mut Vec<String>) -> String {
    let may_be_json = text.len() <= MAX_FORMATTED_BYTES
        && text.starts_with(['{', '['])
        && !text.trim_end().contains('\n');
    // Parsing it as a `Value` also bounds its nesting depth.
    let is_json = may_be_json && serde_json::from_str::<serde_json::Value>(text).is_ok();
    match is_json.then(|| RawJson::parse(text)) {
        Some(Ok(value)) => match Table::from_json(&value) {
            Some(table) => render_table(&table, width, notes),
            None => json::format_indented(&value),
        },
        _ => escape::escape_text(text).into_owned(),
    }
}

fn render_table(table: &Table, width: Option<usize>, notes: &mut Vec<String>) -> String {
    notes.extend(table.note().map(Into::into));
    table.render(width)
}

/// Creates `requested` or, if it exists, a numbered variant such as `a-2.png`. Returns the path.
fn write_new_file(requested: &Path, mut contents: impl Read) -> Result<PathBuf, CliError> {
    let (mut path, mut number) = (requested.to_owned(), 1);
    let mut file = loop {
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            created => break created.map_err(|error| Error::from_write(&path, error))?,
        }
        path = add_stem_suffix(requested, &format!("-{number}"));
    };
    if let Err(error) = io::copy(&mut contents, &mut file) {
        let _ = fs::remove_file(&path);
        return Err(Error::from_write(&path, error).into());
    }
    Ok(path)
}

fn add_stem_suffix(file: &Path, suffix: &str) -> PathBuf {
    let mut name = file.file_stem().unwrap_or_default().to_owned();
    name.push(suffix);
    file.with_file_name(name).with_added_extension(file.extension().unwrap_or_default())
}

/// Saves a result's blob number `index`: the first to `output_path`, others to numbered variants.
fn save_blob(blob: &Blob, index: usize, output_path: Option<&Path>) -> Result<PathBuf, CliError> {
    match output_path {
        _ if index >= MAX_FILES => Err(CliError::Connection(format!(
            "the result has more than {MAX_FILES} blobs. --json shows them all."
        ))),
        Some(file) if index == 0 => Ok(replace_file(file, &blob.bytes).map(|()| file.into())?),
        Some(file) => write_new_file(file, &*blob.bytes),
        None => write_new_file(&choose_file_name(blob), &*blob.bytes),
    }
}

/// Returns a file name in the working directory. The prefix `tercet-` prevents a server from
/// creating a file that another program loads by name.
fn choose_file_name(blob: &Blob) -> PathBuf {
    let segment = blob.name.rsplit(['/', ':']).next().unwrap_or_default();
    let (stem, named_extension) = segment.rsplit_once('.').unwrap_or((segment, ""));
    let subtype = blob.mime_type.split(['/', '+', ';']).nth(1).unwrap_or_default();
    let is_extension = |text: &&str| {
        (1..=MAX_EXTENSION_LENGTH).contains(&text.len()) && text.chars().all(char::is_alphanumeric)
    };
    let extension = [named_extension, subtype].into_iter().find(is_extension).unwrap_or("bin");
    let sanitized =
        stem.chars().map(|character| if character.is_alphanumeric() { character } else { '-' });
    format!("tercet-{}.{extension}", sanitized.take(MAX_NAME_LENGTH).collect::<String>()).into()
}
