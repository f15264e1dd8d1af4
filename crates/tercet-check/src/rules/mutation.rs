//! Infers from a tool's name and description whether it has side effects.

use crate::finding::{Finding, quote_text};
use crate::rule;
use crate::server::Definition;
use crate::words::{contains_word, extract_words, to_singular};

const DESTRUCTIVE_VERBS: &str = "delete destroy erase purge wipe overwrite";
const MUTATING_VERBS: &str = "remove write insert upsert modify rename send publish uninstall \
    revoke cancel terminate kill restart reboot approve submit";
/// Mutating verbs that can also start a compound noun, as in `refund_policy`.
const VERBS_OR_NOUNS: &str =
    "drop update edit upload deploy install reset transfer pay refund trash";
/// Verbs that are also nouns, or that can apply to a value that is only returned.
const AMBIGUOUS_VERBS: &str = "create add set save store put post push commit move merge patch \
    append replace assign close clear enable disable book archive truncate";
const READ_VERBS: &str = "get list read search find fetch show view check describe query count \
    retrieve lookup validate preview simulate estimate explain inspect analyze analyse calculate \
    compute compare plan suggest draft is can has return diff log status history info stats wait \
    watch";
/// Objects that a tool without side effects can create or add.
const RETURNED_NOUNS: &str = "number integer sum string text day date time chart diagram graph \
    plot summary report preview hash uuid random url query request";
/// Objects that a tool without side effects can remove or rewrite.
const TRANSFORMED_NOUNS: &str = "whitespace punctuation accent diacritic stopword";

pub(super) fn check_tool(tool: &Definition) -> Option<Finding> {
    let message = (tool.get_hint("readOnlyHint") == Some(true)).then(|| find_evidence(tool))??;
    let finding = tool.build_finding(&rule::MUTATING_READ_ONLY, message);
    Some(finding.with_path("annotations.readOnlyHint"))
}

/// Returns whether anything suggests that `tool` has side effects, even ambiguously.
pub(crate) fn may_mutate(tool: &Definition) -> bool {
    tool.get_hint("destructiveHint") == Some(true) || has_action_verb(tool)
}

/// Returns whether the name or the first sentence of `tool` has a verb that can mean a side effect.
pub(crate) fn has_action_verb(tool: &Definition) -> bool {
    let (name, sentence) = (extract_words(tool.key()), extract_sentence_words(tool));
    let is_second_action = |[conjunction, verb]: &[String; 2]| {
        contains_word("and or then", conjunction) && is_action_verb(verb)
    };
    take_until_read_verb(&name).chain([find_main_verb(&sentence)]).any(is_action_verb)
        || name.array_windows().chain(sentence.array_windows()).any(is_second_action)
        || find_evidence(tool).is_some()
}

/// Returns a message with the evidence that `tool` has side effects, if there is any.
pub(crate) fn find_evidence(tool: &Definition) -> Option<String> {
    let (name, sentence) = (extract_words(tool.key()), extract_sentence_words(tool));
    let verb = find_main_verb(&sentence);
    let find_in_name = |verbs| take_until_read_verb(&name).find(|word| contains_word(verbs, word));
    let name_has_read_verb = name.iter().any(|word| contains_word(READ_VERBS, word));
    let object = sentence.iter().take_while(|word| !contains_word("with on", word));
    let has_object = |nouns| object.clone().chain(&name).any(|word| contains_word(nouns, word));
    let quote_sentence = || format!("Its description says {}", quote_text(tool.first_sentence()));

    // "Lists old drafts and deletes them" is destructive, whatever its name and main verb.
    let is_destructive = contains_word(DESTRUCTIVE_VERBS, verb)
        || sentence.array_windows().any(|[conjunction, verb]| {
            contains_word("and then", conjunction) && contains_word(DESTRUCTIVE_VERBS, verb)
        });
    let destructive_name_verb = find_in_name(DESTRUCTIVE_VERBS);
    // `delete_status` can be a noun phrase, unless the description's verb is an action.
    if name.first().is_some_and(|word| contains_word(READ_VERBS, word))
        || !is_action_verb(verb) && name_has_read_verb
        || (contains_word(READ_VERBS, verb) || has_object(TRANSFORMED_NOUNS))
            && destructive_name_verb.is_none()
    {
        return is_destructive.then(quote_sentence);
    }
    let verb_or_noun =
        find_in_name(VERBS_OR_NOUNS).filter(|_| is_action_verb(verb) || sentence.is_empty());
    if let Some(word) = destructive_name_verb.or(find_in_name(MUTATING_VERBS)).or(verb_or_noun) {
        return Some(format!("Its name says `{word}`"));
    }
    let is_mutating = is_mutating_verb(verb) && !name_has_read_verb
        || contains_word(AMBIGUOUS_VERBS, verb) && find_in_name(AMBIGUOUS_VERBS).is_some();
    (is_destructive || is_mutating && !has_object(RETURNED_NOUNS)).then(quote_sentence)
}

fn is_mutating_verb(word: &str) -> bool {
    [DESTRUCTIVE_VERBS, MUTATING_VERBS, VERBS_OR_NOUNS].iter().any(|list| contains_word(list, word))
}

fn is_action_verb(word: &str) -> bool {
    is_mutating_verb(word) || contains_word(AMBIGUOUS_VERBS, word)
}

/// Returns the words of `name` before a read verb, so `preview_delete` has none.
fn take_until_read_verb(name: &[String]) -> impl Iterator<Item = &str> {
    name.iter().map(String::as_str).take_while(|word| !contains_word(READ_VERBS, word))
}

/// Returns the words of the description's first sentence, in singular form.
fn extract_sentence_words(tool: &Definition) -> Vec<String> {
    extract_words(tool.first_sentence()).iter().map(|word| to_singular(word)).collect()
}

fn find_main_verb(sentence: &[String]) -> &str {
    let is_preamble =
        |word: &str| word.ends_with("ly") || contains_word("this tool will use to", word);
    sentence.iter().find(|word| !is_preamble(word)).map_or("", String::as_str)
}
