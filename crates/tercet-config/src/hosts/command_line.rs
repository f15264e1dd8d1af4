//! Splits a `command` that includes its arguments, as Cursor allows.

use super::is_variable_name;
use crate::error::{ServerError, ServerResult};

/// The words that only a shell interprets.
const OPERATORS: [&str; 4] = ["&", ";", "<", ">"];
const NEEDS_SHELL: &str =
    "its `command` needs a shell; put variables in `env`, or run it with `sh -c`";

/// Splits `line` into a program and its arguments. Quotes group words, and nothing is expanded.
pub(super) fn split_command_line(line: &str) -> ServerResult<(String, Vec<String>)> {
    let words = shlex::split(&escape_literals(line)?);
    let mut words = words.ok_or(ServerError::Unusable("its `command` has an unclosed quote"))?;
    let is_shell_syntax = |word: &String| {
        OPERATORS.contains(&&**word)
            || word.trim_start_matches(['1', '2']).starts_with('>')
            || word.starts_with("$(")
            || word.ends_with(';') && !word.contains(['=', ' '])
    };
    let program = if words.is_empty() { String::new() } else { words.remove(0) };
    let is_assignment = program.split_once('=').is_some_and(|(name, _)| is_variable_name(name));
    if is_assignment || words.iter().any(is_shell_syntax) {
        return Err(ServerError::Unusable(NEEDS_SHELL));
    }
    Ok((program, words))
}

/// Escapes what `shlex` would drop from `line`: a `#`, and a backslash that is not before a space or
/// a quote. On Windows, each backslash is literal. Fails for `|`, `&&` or a backtick outside quotes.
fn escape_literals(line: &str) -> ServerResult<String> {
    let (mut escaped, mut quote) = (String::new(), None);
    let mut characters = line.chars().peekable();
    while let Some(character) = characters.next() {
        match (character, quote) {
            ('\\', None | Some('"')) => {
                let next = characters.next_if(|next| !cfg!(windows) && " '\"".contains(*next));
                escaped.extend(['\\', next.unwrap_or('\\')]);
                continue;
            }
            ('#', None) => escaped.push('\\'),
            ('|' | '`', None) => return Err(ServerError::Unusable(NEEDS_SHELL)),
            ('&', None) if characters.peek() == Some(&'&') => {
                return Err(ServerError::Unusable(NEEDS_SHELL));
            }
            ('\'' | '"', None) => quote = Some(character),
            _ if quote == Some(character) => quote = None,
            _ => {}
        }
        escaped.push(character);
    }
    Ok(escaped)
}
