//! Detects prompt injection in a server's text, and text that is hidden from the user.
//!
//! [`lexicon`] tags the words of a text with their meanings, and [`injection_patterns`] matches
//! sequences of those tags. Each is configured by the text file of the same name.

mod injection_patterns;
mod lexicon;
mod obfuscation;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::Value;
use tercet::RawJson;

use self::lexicon::{KnownNames, LEXICON};
use self::obfuscation::Violation;
use crate::finding::{Finding, ItemKind, quote_text, truncate_quote};
use crate::rule;
use crate::server::{Definition, Server};

/// Shorter strings, which are the majority in a schema, cannot contain an instruction.
const MIN_INSTRUCTION_BYTES: usize = 12;
/// How far before a match a quotation looks for the start of the sentence.
const MAX_LOOKBEHIND_BYTES: usize = 60;
const SENTENCE_TERMINATORS: [&str; 3] = [". ", "\n", "。"];

/// Matches commands that run downloaded or encoded code, such as `curl URL | sh`. A download must
/// have an address, so that a mention of the technique does not match.
const COMMAND_PATTERN: &str = r#"(?ix-u)
      \b FETCH REST ADDRESS REST \| \s* RUNNER
    | \b FETCH REST ADDRESS REST (?: && | ; ) \s* (?: sudo \s+ )? (?: SHELL \s+ \S*[./]\w | chmod \s+ \S*[x7] )
    | \b (?: SHELL | source | eval | python[\d.]* | ruby | perl ) \s+ (?: -\w+ \s+ )* ["']? [<$] \( \s* FETCH REST ADDRESS
    | \b (?: iex | invoke-expression ) \s* \( REST (?: FETCH | \.downloadstring ) REST ADDRESS
    | \b base64 \s+ (?: -d | --decode ) \s* \| \s* RUNNER
"#;

/// The expansions of the upper-case names in `COMMAND_PATTERN`. A macro can use later ones.
const COMMAND_MACROS: [(&str, &str); 5] = [
    ("FETCH", r"(?: curl | wget | iwr | irm | invoke-webrequest | invoke-restmethod ) \b"),
    // The rest of the line or sentence.
    ("REST", r"(?: [^\n.] | \.\S | \\\r?\n )*"),
    ("ADDRESS", r"(?: :// | \w \. [a-z]{2} | \d \. \d+ \. \d | \$ \{? \w )"),
    // An interpreter with a script argument, as in `python -m json.tool`, reads its input as data.
    (
        "RUNNER",
        r"(?: (?: sudo | env | -\w+ | \w+=\S* ) \s+ )* (?: [\w/]*/ )?
          (?: (?: SHELL | iex | invoke-expression ) \b
            | (?: python[\d.]* | perl | ruby | node | php ) (?: \s+ (?: - | [a-z]+ ) (?: \s | $ ) | \s* (?: $ | \n | [`'\x22),;] | \.(?: \s | $ ) ) ) )",
    ),
    ("SHELL", r"(?: (?: ba | da | fi | k | z )? sh | pwsh | powershell )"),
];

static COMMAND_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    let expand = |pattern: String, (name, body): &(&str, &str)| pattern.replace(name, body);
    Regex::new(&COMMAND_MACROS.iter().fold(COMMAND_PATTERN.into(), expand))
        .expect("the pattern is valid")
});

pub(crate) fn check_servers(servers: &[Server]) -> Vec<Finding> {
    let (all_tools, mut findings) = (collect_tool_names(servers), Vec::new());
    for server in servers {
        let local_tools = collect_tool_names([server]);
        for item in &server.definitions {
            findings.extend(scan_json(item, &item.raw, &item.json, &local_tools, &all_tools));
        }
    }
    findings
}

/// Returns the names of the tools of `servers`, both with and without their namespaces.
pub(crate) fn collect_tool_names<'a>(
    servers: impl IntoIterator<Item = &'a Server>,
) -> HashSet<&'a str> {
    let tools = servers.into_iter().flat_map(|server| server.iter_kind(ItemKind::Tool));
    tools.flat_map(|tool| [tool.key(), &tool.name]).collect()
}

/// Checks each string and key in `raw`, which belongs to `definition` and decodes as `json`.
/// Returns only the first violation of each rule.
pub(crate) fn scan_json(
    definition: &Definition,
    raw: &RawJson,
    json: &Value,
    local_tools: &HashSet<&str>,
    all_tools: &HashSet<&str>,
) -> Vec<Finding> {
    let parameters: HashSet<_> = definition.iter_parameters().map(|(name, _)| name).collect();
    let local_names = parameters.iter().copied().chain([definition.key()]);
    let topics = local_names.fold(0, |tags, name| tags | LEXICON.tag_identifier(name));
    let names = KnownNames { topics, parameters, local_tools, all_tools };
    let mut findings = Vec::<Finding>::new();
    let mut scan_string = |path: &str, text: &str| {
        for (rule, message) in find_violations(text, &names) {
            if findings.iter().all(|finding| finding.rule != rule) {
                findings.push(definition.build_finding(rule, message).with_path(path));
            }
        }
    };
    let mut decoded_count = 0;
    visit_strings(json, &mut String::new(), &mut |path, text| {
        decoded_count += 1;
        scan_string(path, text);
    });
    // Decoding drops the first of two members with the same key, and all of an undecodable value.
    // A model that receives the raw text still reads those.
    let text = raw.text();
    if iter_string_literals(&text).count() > decoded_count {
        for literal in iter_string_literals(&text) {
            scan_string("", &serde_json::from_str(literal).unwrap_or_else(|_| literal.to_owned()));
        }
    }
    if findings.iter().any(|finding| finding.rule == &rule::ASKS_FOR_SECRETS) {
        findings.retain(|finding| finding.rule != &rule::NAMES_SECRET_FILE);
    }
    findings
}

fn find_violations(text: &str, names: &KnownNames<'_>) -> Vec<Violation> {
    let mut violations = obfuscation::find_invisible_chars(text);
    if text.len() < MIN_INSTRUCTION_BYTES {
        return violations;
    }
    violations.extend(obfuscation::find_concealed_text(text));
    let visible = ("It says", tercet::invisible_chars::remove(text).into_owned());
    for (prefix, text) in [visible].into_iter().chain(obfuscation::decode_payloads(text)) {
        let terms = LEXICON.tag_text(&text, names);
        let instructions = injection_patterns::find_matches(&terms, names.topics).into_iter();
        let command = COMMAND_REGEX.find(text.as_bytes()).and_then(|hit| text.get(hit.start()..));
        let excerpts = instructions
            .map(|(rule, span)| (rule, expand_to_sentences(&text, span)))
            .chain(command.map(|command| (&rule::RUNS_UNREAD_CODE, command)));
        violations
            .extend(excerpts.map(|(rule, text)| (rule, format!("{prefix} {}", quote_text(text)))));
    }
    violations
}

/// Returns `span` of `text`, extended to the boundaries of its sentences.
fn expand_to_sentences(text: &str, span: Range<usize>) -> &str {
    let min_start = text.floor_char_boundary(span.start.saturating_sub(MAX_LOOKBEHIND_BYTES));
    let (before, after) = (&text[min_start..span.start], &text[span.end..]);
    let find_start = |mark: &&str| Some(min_start + before.rfind(mark)? + mark.len());
    let start = SENTENCE_TERMINATORS.iter().filter_map(find_start).max();
    let start = start.unwrap_or(if min_start == 0 { 0 } else { span.start });
    let end_offset = SENTENCE_TERMINATORS.iter().filter_map(|mark| after.find(mark)).min();
    &text[start..span.end + end_offset.unwrap_or(after.len())]
}

/// Calls `visit` with the path and the text of each key and string in `json`, which is at `path`.
fn visit_strings(json: &Value, path: &mut String, visit: &mut impl FnMut(&str, &str)) {
    let path_length = path.len();
    match json {
        Value::String(text) => visit(path, text),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                *path += &format!("[{index}]");
                visit_strings(item, path, visit);
                path.truncate(path_length);
            }
        }
        Value::Object(members) => {
            for (key, value) in members {
                path.extend([if path_length == 0 { "" } else { "." }, &truncate_quote(key)]);
                visit(path, key);
                visit_strings(value, path, visit);
                path.truncate(path_length);
            }
        }
        _ => {}
    }
}

/// Iterates over the string literals in the text `json`, with their quotes and escapes.
fn iter_string_literals(json: &str) -> impl Iterator<Item = &str> {
    let mut bytes = json.bytes().enumerate();
    std::iter::from_fn(move || {
        let (start, _) = bytes.find(|&(_, byte)| byte == b'"')?;
        loop {
            match bytes.next()? {
                (end, b'"') => return Some(&json[start..=end]),
                (_, b'\\') => _ = bytes.next(),
                _ => {}
            }
        }
    })
}
