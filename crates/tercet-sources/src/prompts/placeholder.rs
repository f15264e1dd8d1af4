//! The placeholders with which a host's command refers to its arguments.

use super::body::Fence;

/// Maximum length of a placeholder in braces. It bounds the search for the closing brace.
const MAX_BRACED_BYTES: usize = 500;
/// The variables of VS Code that only the user can supply to Tercet.
const EDITOR_VARIABLES: [&str; 3] = ["file", "selectedText", "selection"];

/// The placeholder syntax of a host.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Syntax {
    /// Claude Code's and Codex's `$ARGUMENTS`, `$1` and `$name`, and also `${input:name}`.
    Dollar,
    /// `$ARGUMENTS`, `${input:name}`, and editor variables such as `${selection}`.
    Copilot,
    /// Gemini CLI's `{{args}}`.
    Gemini,
}

/// A part of a command's text.
#[derive(Debug)]
pub(super) struct Segment {
    /// The text as it is written, without the backslash of an escaped placeholder.
    pub(super) source: String,
    /// `None` for literal text.
    pub(super) placeholder: Option<Placeholder>,
}

/// A reference to the arguments of a command.
#[derive(Debug)]
pub(super) enum Placeholder {
    /// All arguments, as one text.
    All,
    /// `$N` or `$ARGUMENTS[N]`.
    Position { number: usize, is_in_fence: bool },
    /// `$name`, for a name that the front matter declares.
    Declared(String),
    /// `${input:name}`, `${input:name:description}` or `${input:name|default}`.
    Input { name: String, description: Option<String>, default: Option<String> },
}

/// Splits `text` into literal text and placeholders. `names` are the declared arguments.
pub(super) fn parse_segments(text: &str, syntax: Syntax, names: &[&str]) -> Vec<Segment> {
    let (mut segments, mut literal, mut fence) = (Vec::new(), String::new(), Fence::default());
    let sigil = if syntax == Syntax::Gemini { '{' } else { '$' };
    for mut line in text.split_inclusive('\n') {
        let is_in_fence = fence.scan_line(line);
        while let Some(start) = line.find(sigil) {
            literal += &line[..start];
            let parsed = parse_placeholder(&line[start..], syntax, names, is_in_fence);
            let length = parsed.as_ref().map_or(1, |(length, _)| *length);
            let source = &line[start..start + length];
            match parsed {
                None => literal += source,
                Some(_) if syntax == Syntax::Dollar && literal.ends_with('\\') => {
                    literal.replace_range(literal.len() - 1.., source);
                }
                Some((_, placeholder)) => segments.extend([
                    Segment { source: std::mem::take(&mut literal), placeholder: None },
                    Segment { source: source.into(), placeholder: Some(placeholder) },
                ]),
            }
            line = &line[start + length..];
        }
        literal += line;
    }
    segments.push(Segment { source: literal, placeholder: None });
    segments
}

/// Parses the placeholder at the start of `text`, and returns it with its length.
fn parse_placeholder(
    text: &str,
    syntax: Syntax,
    names: &[&str],
    is_in_fence: bool,
) -> Option<(usize, Placeholder)> {
    if syntax == Syntax::Gemini {
        return text.starts_with("{{args}}").then_some(("{{args}}".len(), Placeholder::All));
    }
    if let Some(tail) = text.strip_prefix("${") {
        let (inner, _) = tail[..tail.floor_char_boundary(MAX_BRACED_BYTES)].split_once('}')?;
        return Some((inner.len() + "${}".len(), parse_braced(inner, syntax)?));
    }
    let tail = &text["$".len()..];
    let starts_with_word = |word: &str| {
        let is_word_character = |next: char| next.is_ascii_alphanumeric() || next == '_';
        tail.strip_prefix(word).is_some_and(|after| !after.starts_with(is_word_character))
    };
    let build_position = |number| Placeholder::Position { number, is_in_fence };
    match tail.as_bytes() {
        _ if let Some([digit @ b'0'..=b'9', b']', ..]) =
            tail.strip_prefix("ARGUMENTS[").map(str::as_bytes) =>
        {
            Some(("$ARGUMENTS[N]".len(), build_position(usize::from(digit - b'0'))))
        }
        _ if starts_with_word("ARGUMENTS") => Some(("$ARGUMENTS".len(), Placeholder::All)),
        _ if syntax == Syntax::Copilot => None,
        // `$1.50` and `$1,000` are amounts.
        [b'0'..=b'9', b'.' | b',', b'0'..=b'9', ..] => None,
        [digit @ b'0'..=b'9', after @ ..]
            if !after.first().is_some_and(u8::is_ascii_alphanumeric) =>
        {
            Some(("$N".len(), build_position(usize::from(digit - b'0'))))
        }
        _ => {
            let matches = names.iter().filter(|name| starts_with_word(name));
            let name = matches.max_by_key(|name| name.len())?;
            Some(("$".len() + name.len(), Placeholder::Declared((*name).into())))
        }
    }
}

/// Parses the text between `${` and `}`.
fn parse_braced(inner: &str, syntax: Syntax) -> Option<Placeholder> {
    if inner == "ARGUMENTS" {
        return Some(Placeholder::All);
    }
    if syntax == Syntax::Copilot && EDITOR_VARIABLES.contains(&inner) {
        let description = Some(format!("What the editor would insert for ${{{inner}}}"));
        return Some(Placeholder::Input { name: inner.into(), description, default: None });
    }
    let input = inner.strip_prefix("input:")?;
    let (name, suffix) = input.split_at(input.find([':', '|']).unwrap_or(input.len()));
    let [description, default] =
        [':', '|'].map(|separator| suffix.strip_prefix(separator).map(|text| text.trim().into()));
    let name = Some(name.trim()).filter(|name| !name.is_empty())?.into();
    Some(Placeholder::Input { name, description, default })
}
