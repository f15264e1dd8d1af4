//! The `envFile` of VS Code and Cursor.
//!
//! Unlike in a shell or in Rust's dotenv crates, `$` is literal and an unquoted value may contain
//! spaces, so that a server receives the same password as it would from the host.

/// Parses each `NAME=VALUE` in `text`. A quoted value can span lines. Other lines are ignored.
pub(super) fn parse_variables(text: &str) -> Vec<(String, String)> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (mut variables, mut remaining) = (Vec::new(), text.as_str());
    while !remaining.is_empty() {
        let (line, next_line) = split_line(remaining);
        let assignment = line.trim_start();
        let name = assignment.trim_prefix("export ").split_once(['=', ':']);
        let Some((name, value)) = name.filter(|_| !assignment.starts_with('#')) else {
            remaining = next_line;
            continue;
        };
        let value = value.trim_start();
        let unquoted = value.split('#').next().unwrap_or_default().trim_end();
        let quoted = parse_quoted(&remaining[line.len() - value.len()..]);
        let (value, remainder) = quoted.unwrap_or_else(|| (unquoted.into(), next_line));
        if !name.trim().is_empty() {
            variables.push((name.trim().into(), value));
        }
        remaining = remainder;
    }
    variables
}

/// Parses the quoted value at the start of `text`, and returns it with the lines that follow.
///
/// The closing quote is one that ends its line, or precedes a comment. On the first line the value
/// can contain its quote character. On later lines that has to be escaped, so that an unclosed
/// quote does not consume the next quoted variable.
fn parse_quoted(text: &str) -> Option<(String, &str)> {
    let quote = text.chars().next().filter(|first| matches!(first, '"' | '\'' | '`'))?;
    let body = &text[1..];
    let first_line_length = split_line(body).0.len();
    let first_quote_index = body.find(quote)?;
    for (index, _) in body.match_indices(quote) {
        let (value, tail) = (&body[..index], body[index + 1..].trim_start_matches([' ', '\t']));
        let is_escaped = (value.len() - value.trim_end_matches('\\').len()) % 2 == 1;
        let is_on_first_line = index < first_line_length;
        let ends_line = tail.is_empty() || tail.starts_with('\n');
        // `"C:\dir\"` ends in a backslash, but in a multi-line value `\"` is an escaped quote.
        let is_path = is_on_first_line && index == first_quote_index;
        if ends_line && (!is_escaped || is_path) || tail.starts_with('#') && !is_escaped {
            let value = match quote {
                '"' => value.replace("\\n", "\n").replace("\\r", "\r"),
                _ => value.into(),
            };
            return Some((value, split_line(tail).1));
        }
        if !is_escaped && !is_on_first_line {
            return None;
        }
    }
    None
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}
