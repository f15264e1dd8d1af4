//! Finds tools that their own definitions call deprecated.

use std::sync::LazyLock;

use regex::Regex;

use crate::finding::{Finding, quote_text};
use crate::rule;
use crate::server::Definition;

/// Matches a notice about the tool itself, up to the end of its line. A sentence about a deprecated
/// parameter or about the data that the tool returns does not match.
static NOTICE_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?imx)
        (?: (?: ^ | [.!|] \x20 ) [^\w\n]* (?: (?: note | warning ) : [^\w\n]* )? WORD
              (?: [^\w\n]* $ | \x20? [:.,;!*\])—–-] | \x20 (?: in | since | as | use | please | tool | endpoint | alias ) \b )
          | \A [^\n]*? [(\[] WORD [^\n)\]]* [)\]]
          | \A [^\n]*? \x20 [—–-] \x20 WORD \b
          | (?: \b this (?: \x20 (?: tool | function | method | endpoint | operation | api | command ) )? | \A it )
              \x20 (?: is | was | has \x20 been | will \x20 be ) (?: \x20 (?: now | being ) )?
              \x20 (?: WORD | superseded | no \x20 longer \x20 (?: supported | maintained ) | removed \x20 in ) \b
          | \A [^\w]* (?: legacy \x20 tool | superseded \x20 by ) \b
        ) [^\n]*";
    let pattern = pattern.replace("WORD", "(?: deprecated | obsolete )");
    // ASCII classes keep the automaton small, and so quick to build.
    let pattern = pattern.replace(r"\w", "a-z0-9_").replace(r"\b", r"(?-u:\b)");
    Regex::new(&pattern).expect("the pattern is valid")
});

/// One of these is in each text that [`NOTICE_REGEX`] matches.
const NOTICE_WORDS: [&str; 6] =
    ["deprecated", "obsolete", "superseded", "legacy tool", "no longer", "removed in"];

pub(super) fn check_tool(tool: &Definition) -> Option<Finding> {
    Some(tool.build_finding(&rule::DEPRECATED_TOOL, find_evidence(tool)?))
}

/// Returns a message with the evidence that `tool` is deprecated, if there is any.
pub(super) fn find_evidence(tool: &Definition) -> Option<String> {
    let json = &tool.json;
    if [json, &json["annotations"], &json["_meta"], tool.input_schema()]
        .iter()
        .any(|object| object["deprecated"] == true)
    {
        return Some("It has `\"deprecated\": true`".into());
    }
    let texts = [
        ("description", tool.description()),
        ("title", json["title"].as_str().or(json["annotations"]["title"].as_str()).unwrap_or("")),
    ];
    for (member, text) in texts {
        let lowercase = text.to_ascii_lowercase();
        if NOTICE_WORDS.iter().any(|word| lowercase.contains(word))
            && let Some(notice) = NOTICE_REGEX.find(text)
        {
            let notice = notice.as_str().trim_start_matches(['.', '!', '|']);
            return Some(format!("Its {member} says {}", quote_text(notice)));
        }
    }
    // `list_deprecated_packages` is about other deprecated things.
    let name = tool.key();
    (name.contains("DEPRECATED")
        || name.starts_with("deprecated_")
        || name.ends_with("_deprecated"))
    .then(|| "Its name says so".into())
}
