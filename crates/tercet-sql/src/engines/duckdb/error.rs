//! Converts DuckDB's error messages to errors for the model.

use super::ffi::DuckDbError;
use super::instance::{MAX_MEMORY, MAX_SPILL};
use crate::SqlError;
use crate::engine::MissingName;

/// Maximum length of an error message. DuckDB's messages quote values and list overloads.
const MAX_MESSAGE_BYTES: usize = 700;
const MISSING_TABLE_PREFIX: &str = "Catalog Error: Table with name ";

pub(super) fn truncate_message(message: &str) -> String {
    tercet::truncate_text(message.trim(), MAX_MESSAGE_BYTES).into_owned()
}

impl From<DuckDbError> for SqlError {
    fn from(DuckDbError(message): DuckDbError) -> Self {
        let (message, excerpt) = message.split_once("\n\nLINE ").unwrap_or((&message, ""));
        let first_line = truncate_message(message.lines().next().unwrap_or_default());
        let (kind, detail) = first_line.split_once(" Error: ").unwrap_or_default();
        match kind {
            // DuckDB's suggestions include its system views, and omit files that are not loaded.
            _ if message.starts_with(MISSING_TABLE_PREFIX) => {
                Self::Failed(first_line.trim_suffix('!').to_owned())
            }
            "Permission" => Self::rejected(format!(
                "DuckDB reads only the files that it serves, and loads no extension. {detail}"
            )),
            "Out of Memory" => Self::Failed(format!(
                "The query ran out of memory, of which DuckDB has {MAX_MEMORY} and {MAX_SPILL} of \
                 temporary files. Filter earlier, or build smaller values."
            )),
            "Missing Extension" => reject_extension(detail),
            "Catalog" if message.contains("\nINSTALL ") => reject_extension(detail),
            "IO" => Self::Unavailable(truncate_message(message)),
            _ => {
                Self::Failed(truncate_message(message) + &trim_excerpt(excerpt).unwrap_or_default())
            }
        }
    }
}

/// Converts an `excerpt`, which is `N: TEXT` above a caret, to `LINE N: ` and the text from the
/// caret on. The text before the caret may be the statement that Tercet wraps around the query.
fn trim_excerpt(excerpt: &str) -> Option<String> {
    let (line, caret) = excerpt.split_once('\n')?;
    let (number, _) = line.split_once(": ")?;
    let text = String::from_iter(line.chars().skip(caret.find('^')?.checked_sub("LINE ".len())?));
    Some(format!("\nLINE {number}: {text}"))
}

fn reject_extension(detail: &str) -> SqlError {
    SqlError::rejected(format!("Tercet loads no DuckDB extension. {detail}"))
}

/// Returns the table that `message` reports as missing. DuckDB suggests columns itself.
pub(super) fn find_missing_name(message: &str) -> Option<MissingName<'_>> {
    let (name, _) = message.strip_prefix(MISSING_TABLE_PREFIX)?.split_once(" does not exist")?;
    Some(MissingName::Table(name.trim_matches('"')))
}
