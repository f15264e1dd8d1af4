//! Converts the values in a schema: constants, bounds and patterns.

use crate::document::{Kind, Node};

/// Maximum nesting of a constant. Aliases can nest without limit.
const MAX_DEPTH: usize = 16;
const MAX_PATTERN_BYTES: usize = 1000;
/// Syntax that is valid in ECMAScript, and that Python or Rust rejects or reads differently.
const UNPORTABLE_SYNTAX: [&str; 13] =
    [r"\p{", r"\P{", r"\k<", r"\1", r"\c", r"\u{", r"\uD", r"\ud", "(?<", "[^]", "[]", "[[", "&&"];

pub(super) fn write_string(output: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(output, text).expect("writing to memory cannot fail");
}

/// Why a constant is not written.
pub(super) enum ConstantError {
    WrongType,
    TooLarge,
}

/// Returns `value` as JSON of one of `types`, within `max_bytes`. A scalar is converted, since
/// documents often quote a number or omit the quotes.
pub(super) fn convert_constant(
    value: Node,
    types: &[&str],
    max_bytes: usize,
) -> Result<Vec<u8>, ConstantError> {
    let allows = |name| types.is_empty() || types.contains(&name);
    let as_number = || {
        let is_integer = |text: &&str| text.parse().is_ok_and(|number: f64| number.fract() == 0.0);
        value.as_number().filter(|text| allows("number") || allows("integer") && is_integer(text))
    };
    let has_allowed_type = match value.kind() {
        Kind::Null => allows("null"),
        Kind::Boolean => allows("boolean"),
        Kind::Number => as_number().is_some(),
        Kind::String => allows("string"),
        Kind::Array => allows("array"),
        Kind::Object => allows("object"),
    };
    let mut output = Vec::new();
    if has_allowed_type {
        write_value(&mut output, value, MAX_DEPTH, max_bytes).ok_or(ConstantError::TooLarge)?;
    } else if allows("string") {
        let text = value.as_text().ok_or(ConstantError::WrongType)?;
        (text.len() <= max_bytes).ok_or(ConstantError::TooLarge)?;
        write_string(&mut output, text);
    } else if let Some(number) = as_number() {
        output.extend(number.bytes());
    } else {
        let flag = value.as_bool().filter(|_| allows("boolean"));
        output.extend(flag.ok_or(ConstantError::WrongType)?.to_string().bytes());
    }
    Ok(output)
}

fn write_value(output: &mut Vec<u8>, value: Node, depth: usize, max_bytes: usize) -> Option<()> {
    let (depth, text) = (depth.checked_sub(1)?, value.as_text().unwrap_or_default());
    (output.len() + text.len() <= max_bytes).then_some(())?;
    match value.kind() {
        Kind::Null => output.extend(b"null"),
        Kind::Boolean => output.extend(value.is_true().to_string().bytes()),
        Kind::Number => output.extend(text.bytes()),
        Kind::String => write_string(output, text),
        Kind::Array => {
            output.push(b'[');
            for item in value.items() {
                write_separator(output);
                write_value(output, item, depth, max_bytes)?;
            }
            output.push(b']');
        }
        Kind::Object => {
            output.push(b'{');
            for (key, member) in value.members() {
                write_key(output, key);
                write_value(output, member, depth, max_bytes)?;
            }
            output.push(b'}');
        }
    }
    Some(())
}

/// Writes a comma, unless the next value is the first of its container.
pub(super) fn write_separator(output: &mut Vec<u8>) {
    if !matches!(output.last(), None | Some(b'[' | b'{')) {
        output.push(b',');
    }
}

pub(super) fn write_key(output: &mut Vec<u8>, key: &str) {
    write_separator(output);
    write_string(output, key);
    output.push(b':');
}

/// Whether validators in JavaScript, Python and Rust all compile `pattern`. One in slashes is a
/// JavaScript literal, which would match no value.
pub(super) fn is_portable_pattern(pattern: &str) -> bool {
    let flags = regress::Flags { unicode: true, no_opt: true, ..Default::default() };
    pattern.len() <= MAX_PATTERN_BYTES
        && !pattern.starts_with("/^")
        && pattern.strip_circumfix('/', '/').is_none()
        && !UNPORTABLE_SYNTAX.iter().any(|syntax| pattern.contains(syntax))
        && regress::Regex::with_flags(pattern, flags).is_ok()
}
