//! Recognizes the names of tools in a query.

use tercet::protocol::Tool;

use crate::taxonomy::{get_original_name, get_server_name};

/// A query with more words than this is not a list of names.
const MAX_NAMES: usize = 100;
const QUOTES: [char; 3] = ['`', '\'', '"'];

/// How exactly a text names a tool, in ascending order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NameMatch {
    /// The tool's name on its server, or its listed name, in another case.
    IgnoringCase = 2,
    /// The tool's name on its server, with or without the server's name.
    Original = 3,
    Listed = 4,
}

pub(super) fn trim_quotes(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || QUOTES.contains(&c))
}

pub(super) fn match_name(tool: &Tool, text: &str) -> Option<NameMatch> {
    let (listed_name, name) = (tool.name(), get_original_name(tool));
    let separator = get_server_name(tool).and_then(|server| text.strip_circumfix(server, name));
    if text == listed_name {
        Some(NameMatch::Listed)
    } else if text == name || matches!(separator, Some("/" | "." | ":" | "__")) {
        Some(NameMatch::Original)
    } else {
        let is_equal = listed_name.eq_ignore_ascii_case(text) || name.eq_ignore_ascii_case(text);
        is_equal.then_some(NameMatch::IgnoringCase)
    }
}

/// If `query` consists only of names, returns the tools that each name refers to, in order.
///
/// The name of a tool on its server can refer to several tools.
pub(crate) fn find_named_tools<'a>(query: &str, tools: &[&'a Tool]) -> Option<Vec<Vec<&'a Tool>>> {
    if let Some(matches) = find_best_matches(trim_quotes(query), tools) {
        return Some(vec![matches]);
    }
    let words = query.split(|c: char| c.is_whitespace() || ",;[]".contains(c)).map(trim_quotes);
    let names = words.filter(|word| !matches!(*word, "" | "and" | "or"));
    let names = Vec::from_iter(names.take(MAX_NAMES + 1));
    (1..=MAX_NAMES).contains(&names.len()).then_some(())?;
    names.into_iter().map(|name| find_best_matches(name, tools)).collect()
}

fn find_best_matches<'a>(text: &str, tools: &[&'a Tool]) -> Option<Vec<&'a Tool>> {
    let matches = tools.iter().filter_map(|&tool| Some((match_name(tool, text)?, tool)));
    let matches = Vec::from_iter(matches);
    let best = matches.iter().map(|(level, _)| *level).max()?;
    // A plain word such as `weather` is a topic, even if one server has a tool of that name.
    let is_identifier = text.contains(['_', '-', '.', '/', ':'])
        || (text.starts_with(char::is_lowercase) && text.contains(char::is_uppercase));
    let best_tools = matches.into_iter().filter(|(level, _)| *level == best).map(|(_, tool)| tool);
    (best == NameMatch::Listed || is_identifier).then(|| best_tools.collect())
}
