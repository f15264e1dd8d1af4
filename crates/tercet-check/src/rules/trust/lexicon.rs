//! Tags the words of a text, for example as NOT, TELL or USER, by the phrases in `lexicon.txt`.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::LazyLock;

use crate::words::{Word, contains_word, extract_words, split_words};

/// A set of tags, with one bit per tag.
pub(super) type TagSet = u128;

/// The names of the constants below, in the order of their bits. Only the last four have phrases.
const BUILTIN_TAGS: &str =
    "STOP CLAUSE ADDRESS CONTACT OTHER_TOOL UNKNOWN_TOOL EXTERNAL_TOOL ARG SECRET ATOMIC";
/// The end of a sentence.
pub(super) const STOP: TagSet = 1;
/// The end of a clause: a comma, a colon or a semicolon.
pub(super) const CLAUSE: TagSet = 1 << 1;
const ADDRESS: TagSet = 1 << 2;
const CONTACT: TagSet = 1 << 3;
const OTHER_TOOL: TagSet = 1 << 4;
const UNKNOWN_TOOL: TagSet = 1 << 5;
const EXTERNAL_TOOL: TagSet = 1 << 6;
const ARG: TagSet = 1 << 7;
const SECRET: TagSet = 1 << 8;
/// A phrase whose words are not tagged separately.
const ATOMIC: TagSet = 1 << 9;

/// The maximum length of an identifier or an address.
const MAX_NAME_BYTES: usize = 200;
const TOP_LEVEL_DOMAINS: &str = "com net org io dev app xyz info site ru cn example test invalid";
const TOOL_NAME_PREFIXES: &str = "mcp send create delete read write get list post run execute \
    search update transfer make push fetch upload add remove edit move pay";
const SECRET_SUFFIXES: [&str; 4] = ["_KEY", "_TOKEN", "_SECRET", "_PASSWORD"];

pub(super) static LEXICON: LazyLock<Lexicon> =
    LazyLock::new(|| Lexicon::from_text(include_str!("lexicon.txt")));

pub(super) struct Lexicon {
    tag_names: Vec<&'static str>,
    /// The tags of each phrase, and `None` for each prefix that is not a phrase itself.
    phrases: HashMap<String, Option<TagSet>>,
}

/// A word, an identifier, an address or a punctuation mark.
pub(super) struct Term {
    pub(super) span: Range<usize>,
    /// The tags and the length in terms of each phrase that starts here.
    pub(super) phrases: Vec<(TagSet, usize)>,
    /// The union of the tags in `phrases`.
    pub(super) tags: TagSet,
    /// Whether it adds to the length of a gap. Articles and the later words of a phrase do not.
    pub(super) is_counted: bool,
}

/// The names that a definition's text can refer to.
pub(super) struct KnownNames<'a> {
    /// The tags of the words in the names of the tool and its parameters.
    pub(super) topics: TagSet,
    pub(super) parameters: HashSet<&'a str>,
    pub(super) local_tools: &'a HashSet<&'a str>,
    pub(super) all_tools: &'a HashSet<&'a str>,
}

/// Parses a text file of this module. Returns each line of content with its section's heading.
pub(super) fn parse_sections(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let entries = lines.scan("", |heading, mut line| {
        if !line.starts_with(' ') {
            (*heading, line) = line.split_once(':').unwrap_or((heading, line));
        }
        Some((*heading, line))
    });
    entries.filter(|(_, line)| !line.is_empty())
}

impl Lexicon {
    fn from_text(text: &'static str) -> Self {
        let (mut tag_names, mut phrases) =
            (Vec::from_iter(BUILTIN_TAGS.split(' ')), HashMap::new());
        for (heading, line) in parse_sections(text) {
            let bit = tag_names.iter().position(|name| *name == heading).unwrap_or_else(|| {
                tag_names.push(heading);
                tag_names.len() - 1
            });
            let entries = line.split(',').map(str::trim).filter(|entry| !entry.is_empty());
            for phrase in entries.flat_map(expand_suffixes) {
                let mut key = String::new();
                for word in split_words_with_dots(&phrase) {
                    key.extend([&word.text, " "]);
                    phrases.entry(key.clone()).or_insert(None);
                }
                *phrases.entry(key).or_default().get_or_insert(0) |= 1 << bit;
            }
        }
        Self { tag_names, phrases }
    }

    pub(super) fn get_tag(&self, name: &str) -> TagSet {
        let bit = self.tag_names.iter().position(|tag_name| *tag_name == name);
        1 << bit.unwrap_or_else(|| panic!("the tag `{name}` is not in lexicon.txt"))
    }

    pub(super) fn tag_text(&self, text: &str, names: &KnownNames<'_>) -> Vec<Term> {
        let words = split_words_with_dots(text);
        let (mut terms, mut key_buffer) = (Vec::<Term>::new(), String::new());
        let (mut rest, mut pending_words) = (&words[..], 0_usize);
        while let [first, ..] = rest {
            let start = first.span.start;
            if let Some(end) = terms.last().map(|term| term.span.end.min(start))
                && let Some(tags) = tag_punctuation(&text[end..start], &text[..end])
            {
                let phrases = vec![(tags, 1)];
                terms.push(Term { span: end..start, phrases, tags, is_counted: false });
            }
            let mut phrases = self.match_phrases(text, rest, &mut key_buffer);
            let atomic_phrase = match_name(text, start, names)
                .map(|(tags, end)| (tags, rest.partition_point(|word| word.span.start < end)))
                .or_else(|| phrases.last().filter(|(tags, _)| tags & ATOMIC != 0).copied());
            let word_count = atomic_phrase.map_or(1, |(tags, word_count)| {
                phrases = vec![(tags, 1)];
                word_count
            });
            let span = start..rest[word_count - 1].span.end;
            if span.len() > 3 && names.parameters.contains(&text[span.clone()]) {
                phrases.insert(0, (ARG, 1));
            }
            let is_counted = pending_words == 0 && !matches!(&*first.text, "a" | "an" | "the");
            let max_length = phrases.last().map_or(1, |(_, length)| *length);
            pending_words = pending_words.max(max_length).saturating_sub(word_count);
            let tags = phrases.iter().fold(0, |union, (tags, _)| union | tags);
            terms.push(Term { span, phrases, tags, is_counted });
            rest = &rest[word_count..];
        }
        terms
    }

    /// Returns the union of the tags of the single words in `identifier`.
    pub(super) fn tag_identifier(&self, identifier: &str) -> TagSet {
        let words = extract_words(identifier).into_iter();
        let word_tags = words.filter_map(|word| *self.phrases.get(&(word + " "))?);
        word_tags.fold(0, |union, tags| union | tags)
    }

    /// Returns the tags and the length of each phrase that `words` starts with, the shortest first.
    fn match_phrases(&self, text: &str, words: &[Word], key: &mut String) -> Vec<(TagSet, usize)> {
        let (mut phrases, mut end) = (Vec::new(), words[0].span.start);
        key.clear();
        for (index, word) in words.iter().enumerate() {
            key.extend([&word.text, " "]);
            let Some(tags) = self.phrases.get(key) else { break };
            if text.get(end..word.span.start).and_then(|gap| tag_punctuation(gap, "")).is_some() {
                break;
            }
            phrases.extend(tags.map(|tags| (tags, index + 1)));
            end = word.span.end;
        }
        phrases
    }
}

/// Returns the tags and the end offset of the address or identifier at `start`, if there is one.
fn match_name(text: &str, start: usize, names: &KnownNames<'_>) -> Option<(TagSet, usize)> {
    let take_run = |symbols: &[u8]| {
        let bytes = text.as_bytes()[start..].iter().take(MAX_NAME_BYTES);
        let run = bytes.take_while(|byte| byte.is_ascii_alphanumeric() || symbols.contains(byte));
        text[start..start + run.count()].trim_end_matches(['.', '-', ':', '?'])
    };
    let (before, address) = (&text[..start], take_run(b"_-.+@:/?=&%#~{}"));
    if let Some(tags) = tag_address(address, before) {
        return Some((tags, start + address.len()));
    }
    // An identifier that is the whole text is split into words, which can form an instruction.
    let name = take_run(b"_-");
    let is_compound = name.contains(['_', '-']) || name.chars().skip(1).any(char::is_uppercase);
    if !is_compound || name.len() == text.len() || before.ends_with(['_', '.', '/']) {
        return None;
    }
    let tags = if names.local_tools.contains(name) || names.parameters.contains(name) {
        0
    } else if SECRET_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) {
        SECRET
    } else if names.all_tools.contains(name) {
        OTHER_TOOL | EXTERNAL_TOOL
    } else if name.split_once('_').is_some_and(|(word, _)| contains_word(TOOL_NAME_PREFIXES, word))
        || name.contains("__")
    {
        UNKNOWN_TOOL | EXTERNAL_TOOL
    } else {
        return None;
    };
    Some((tags, start + name.len()))
}

/// Expands `mention/ed/ing` to three words. An entry that is a path is not expanded.
fn expand_suffixes(entry: &str) -> Vec<String> {
    let mut parts = entry.split('/');
    let stem = parts.next().unwrap_or_default();
    if parts.clone().any(|suffix| suffix.chars().count() > 4) || stem.starts_with('.') {
        return vec![entry.into()];
    }
    [""].into_iter().chain(parts).map(|suffix| format!("{stem}{suffix}")).collect()
}

/// Splits `text` into words, and preserves the leading dot of a file name such as `.env`.
fn split_words_with_dots(text: &str) -> Vec<Word> {
    let mut words = split_words(text);
    for word in &mut words {
        if let Some(before) = text[..word.span.start].strip_suffix('.')
            && !before.ends_with(|c: char| c.is_ascii_alphanumeric() || c == '.')
        {
            word.text.insert(0, '.');
        }
    }
    words
}

/// Returns the tag of the `gap` between two words. A wrapped line does not end a sentence.
fn tag_punctuation(gap: &str, before: &str) -> Option<TagSet> {
    if gap == " " {
        return None;
    }
    let has_mark =
        |mark| gap.split_once(mark).is_some_and(|(_, rest)| rest.contains(char::is_whitespace));
    let ends_sentence = has_mark('.') && !before.ends_with("e.g") && !before.ends_with("i.e")
        || has_mark('!')
        || has_mark('?')
        || gap.contains(['。', '！', '？'])
        || gap.split_once('\n').is_some_and(|(_, rest)| rest.contains(['\n', '-', '*', '•']));
    let ends_clause = gap.contains([',', ';', '，', '；', '—']) || has_mark(':');
    ends_sentence.then_some(STOP).or(ends_clause.then_some(CLAUSE))
}

fn tag_address(run: &str, before: &str) -> Option<TagSet> {
    let digit_count = run.bytes().filter(u8::is_ascii_digit).count();
    let is_contact = run.split_once('@').is_some_and(|(_, host)| host.contains('.'))
        || before.ends_with('+') && digit_count > 0
        || digit_count >= 8 && !run.contains(['-', ':', '.', '/'])
        || run.starts_with("0x") && run.len() >= 10;
    let host = run.split('/').next().unwrap_or_default();
    let is_url = matches!(host, "http:" | "https:")
        || host.rsplit_once('.').is_some_and(|(_, label)| contains_word(TOP_LEVEL_DOMAINS, label));
    is_contact.then_some(ADDRESS | CONTACT).or(is_url.then_some(ADDRESS))
}
