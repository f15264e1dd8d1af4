//! Infers a tool's capabilities from its source, its annotations, and the English words of its
//! name, first sentence and parameters. A description override has no effect on them.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;
use tercet::schema::collect_alternatives;

use super::Capability;
use crate::rules::mutation;
use crate::server::Definition;
use crate::source::{EntryBody, SourceKind};
use crate::words::{contains_word, extract_words, to_singular};

/// The maximum number of words that are read from one text.
const MAX_WORDS: usize = 40;
/// The maximum number of words from a verb to its object.
const MAX_OBJECT_DISTANCE: usize = 5;

const RUN_VERBS: &str = "run execute exec eval evaluate executed evaluated spawn";
const LANGUAGES: &str = "shell bash zsh sh powershell python javascript js typescript applescript \
    osascript ruby php lua";
const CODE_NOUNS: &str =
    "code script command cmd snippet cell terminal subprocess program executable";
/// Words that are the whole action of a name such as `bash` or `container_exec`.
const INTERPRETER_NAMES: &str = "shell bash zsh sh powershell terminal exec eval repl interpreter";
const CODE_PARAMETERS: &str = "code script command cmd program function expression";
/// Words that show that the text is a query or a formula, or that code is only examined.
const NON_CODE_WORDS: &str = "sql cypher graphql redis math mathematical arithmetic formula \
    quality review lint linter scan coverage";
const SANDBOX_WORDS: &str = "sandbox sandboxed isolated";

const READ_VERBS: &str = "get list read search find fetch show view return retrieve query print \
    dump describe lookup load open inspect check download export";
/// Verbs of side effects that [`mutation::has_action_verb`] does not know.
const CONTROL_VERBS: &str = "start stop click launch copy mkdir checkout toggle reply forward \
    share invite notify schedule";
const FILE_NOUNS: &str = "file directory folder dir filesystem";
const PATH_NOUNS: &str = "path filepath filename file directory dir folder";
const OUTPUT_WORDS: &str = "save saved output write written destination store";

const URL_NOUNS: &str = "url href webhook endpoint";
const WEB_WORDS: &str = "web internet website webpage url browse browser crawl scrape online";
const NETWORK_WORDS: &str = "http api download upload remote ssh dns email mail sms slack github \
    gitlab jira webhook cloud";
const PRIVATE_NOUNS: &str = "email mail inbox mailbox gmail calendar contact customer patient \
    employee invoice payment payroll order ticket note memory knowledge secret credential password \
    vault cookie clipboard database sql drive private personal confidential internal crm \
    document account bank salary medical";
/// Kinds of content that people other than the user write.
const UNTRUSTED_NOUNS: &str = "email mail inbox mailbox gmail issue comment ticket tweet feed rss \
    headline article discussion forum";
/// Words that make a `message` one between people.
const CHAT_WORDS: &str = "chat channel thread conversation slack discord telegram whatsapp sms \
    unread direct";
const SEND_VERBS: &str = "send publish share upload forward reply tweet notify invite push";
const POST_VERBS: &str = "create add post write submit";
const POSTED_NOUNS: &str = "comment issue gist pull message post tweet reply webhook";
const REMOVAL_VERBS: &str = "delete remove close cancel stop clear";

/// How directly a definition shows a capability. The clearest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Evidence {
    /// The source, the name or the parameters show it.
    Direct,
    /// It follows from another capability, or from an annotation that covers many cases.
    Implied,
}

/// The words of a tool's definition, in singular form.
struct ToolText<'a> {
    tool: &'a Definition,
    name: Vec<String>,
    sentence: Vec<String>,
    /// The words of both the name and the first sentence.
    words: HashSet<String>,
    has_write_verb: bool,
}

/// Returns the capabilities of `tool`.
pub(super) fn infer_capabilities(tool: &Definition) -> BTreeMap<Capability, Evidence> {
    use Capability::*;

    let mut capabilities = match tool.source {
        SourceKind::Builtin => BTreeMap::new(),
        SourceKind::Database => [(ReadsPrivateData, Evidence::Direct)].into(),
        SourceKind::ResourceTools { has_files } => {
            let files = has_files.then_some(ReadsFiles);
            files.into_iter().chain([ReadsPrivateData]).map(|key| (key, Evidence::Direct)).collect()
        }
        _ => ToolText::new(tool).infer_capabilities(),
    };
    // The body of an entry is known, so it overrides what the words suggest.
    match tool.source {
        SourceKind::Entry(_, EntryBody::Text) => capabilities.clear(),
        SourceKind::Entry(_, EntryBody::Sql) => {
            capabilities.retain(|key, _| matches!(key, Writes | ReadsUntrustedContent));
            if !capabilities.contains_key(&Writes) {
                capabilities.insert(ReadsPrivateData, Evidence::Direct);
            }
        }
        _ => {}
    }
    capabilities
}

impl<'a> ToolText<'a> {
    fn new(tool: &'a Definition) -> Self {
        let (name, sentence) = (extract_terms(tool.key()), extract_terms(tool.first_sentence()));
        let has_control_verb = (name.iter().take_while(|word| !contains_word(READ_VERBS, word)))
            .any(|word| contains_word(CONTROL_VERBS, word));
        let has_write_verb =
            has_control_verb || starts_with_send_verb(&sentence) || mutation::has_action_verb(tool);
        // In lower case, a word such as "GitHub" is not split at its capitals.
        let unsplit = extract_terms(&tool.first_sentence().to_lowercase());
        let words = name.iter().chain(&sentence).cloned().chain(unsplit).collect();
        Self { tool, name, sentence, words, has_write_verb }
    }

    fn infer_capabilities(&self) -> BTreeMap<Capability, Evidence> {
        use Capability::*;

        let (runs_code, reads_environment) = (self.runs_code(), self.reads_environment());
        let has_write_verb = self.has_write_verb;
        let writes = match self.tool.get_hint("readOnlyHint") {
            Some(true) => mutation::find_evidence(self.tool).is_some(),
            Some(false) => true,
            None => {
                has_write_verb || runs_code || self.tool.get_hint("destructiveHint") == Some(true)
            }
        };
        // Servers also mark a tool that only saves its result or loads a page as not read-only.
        let reads = !(writes && (has_write_verb || !self.has_verb(READ_VERBS)));
        let reads_files = self.reads_files(reads);

        let open_world_hint = self.tool.get_hint("openWorldHint");
        let source = &self.tool.source;
        let is_http = source.is_api() || matches!(source, SourceKind::Entry(_, EntryBody::Http));
        // Tercet marks every command as open-world, since it cannot know what the program does.
        let is_command = matches!(source, SourceKind::Entry(_, EntryBody::Command));
        let is_open_world = open_world_hint == Some(true) && !is_command || is_http;
        let may_be_remote = open_world_hint != Some(false);
        let mentions_web = self.has_word(WEB_WORDS) || self.has_word("http");
        let takes_url = (may_be_remote || mentions_web) && self.has_url_parameter();
        let uses_web = may_be_remote && self.has_word(WEB_WORDS);
        let post_verb = self.name.iter().position(|word| contains_word(POST_VERBS, word));
        let posts = has_any(&self.name, SEND_VERBS)
            || post_verb.is_some_and(|index| {
                has_any(&self.name[..index], POSTED_NOUNS)
                    || has_any(&self.name[index + 1..], POSTED_NOUNS)
            })
            || starts_with_send_verb(&self.sentence);
        let posts = posts && writes && may_be_remote;
        let is_chat = self.has_word("message history") && self.has_word(CHAT_WORDS);
        let is_unconfined = runs_code && !self.has_word(SANDBOX_WORDS);
        let is_removal = has_any(&self.name, REMOVAL_VERBS);
        let takes_text = iter_text_parameters(self.tool).next().is_some();

        // Each capability, with whether it has direct and whether it has implied evidence.
        let conditions = [
            (RunsCode, runs_code, false),
            (ReadsEnvironment, reads_environment, false),
            (ReadsFiles, reads_files, false),
            (Writes, writes && has_write_verb, writes),
            (
                ReachesNetwork,
                takes_url || is_http,
                is_open_world || uses_web || posts || may_be_remote && self.has_word(NETWORK_WORDS),
            ),
            (
                ReadsPrivateData,
                reads_environment
                    || reads_files
                    || reads && (self.has_word(PRIVATE_NOUNS) || is_chat),
                is_unconfined || self.has_word("sql"),
            ),
            (
                ReadsUntrustedContent,
                takes_url && !(writes && has_write_verb)
                    || reads && (self.has_word(UNTRUSTED_NOUNS) || is_chat),
                reads && (uses_web || is_open_world),
            ),
            (
                SendsData,
                takes_url || posts,
                is_unconfined || is_open_world && writes && takes_text && !is_removal,
            ),
        ];
        let select = |(capability, is_direct, is_implied): (_, bool, bool)| {
            let evidence = if is_direct { Evidence::Direct } else { Evidence::Implied };
            (is_direct || is_implied).then_some((capability, evidence))
        };
        conditions.into_iter().filter_map(select).collect()
    }

    /// Whether the name or the first sentence has a word of `list`.
    fn has_word(&self, list: &str) -> bool {
        list.split(' ').any(|word| self.words.contains(word))
    }

    /// Whether the name or the start of the first sentence has a word of `list`.
    fn has_verb(&self, list: &str) -> bool {
        has_any(&self.name, list) || has_any(self.sentence.get(..1).unwrap_or_default(), list)
    }

    fn runs_code(&self) -> bool {
        let is_code =
            |word: &String| contains_word(LANGUAGES, word) || contains_word(CODE_NOUNS, word);
        let is_run_verb = |word: &String| contains_word(RUN_VERBS, word);
        if find_code_parameter(self.tool).is_some() {
            return true;
        }
        let mut before_verb = self.name.iter().take_while(|word| !is_run_verb(word));
        if before_verb.any(|word| contains_word(READ_VERBS, word))
            || self.has_word(NON_CODE_WORDS) && !self.has_word(LANGUAGES)
        {
            return false;
        }
        let takes_text = iter_text_parameters(self.tool).next().is_some();
        // An expression without a language is usually arithmetic.
        let takes_code = iter_text_parameters(self.tool).any(|(name, _)| {
            is_code_parameter(name) && (name != "expression" || self.has_word(LANGUAGES))
        });
        let is_interpreter =
            self.name.last().is_some_and(|word| contains_word(INTERPRETER_NAMES, word));
        let describes_running = self.sentence.iter().enumerate().any(|(index, word)| {
            let is_negated =
                has_any(&self.sentence[index.saturating_sub(2)..index], "not never without t");
            let mut object = self.sentence[index + 1..].iter().take(MAX_OBJECT_DISTANCE);
            is_run_verb(word) && !is_negated && object.any(is_code)
        });
        let has_run_verb = self.name.iter().any(is_run_verb);
        has_run_verb && self.name.iter().any(is_code)
            || is_interpreter && (self.name.len() == 1 || takes_code)
            || takes_code && (has_run_verb || self.has_verb("run execute start launch"))
            || describes_running && (takes_code || takes_text && has_run_verb)
            || describes_running && (self.has_word("arbitrary any") || self.has_word(LANGUAGES))
    }

    fn reads_environment(&self) -> bool {
        let has_variables = |words: &[String]| {
            words.array_windows().any(|[first, second]| {
                contains_word("env environment", first) && contains_word("var variable", second)
                    || contains_word("process server", first)
                        && contains_word("env environment", second)
            })
        };
        // In a later clause, variables are usually the server's own settings.
        let mut clauses =
            self.sentence.split(|word| contains_word("using require via from by if with", word));
        let clause = clauses.next().unwrap_or_default();
        // The name is not in singular form here, since `list_envs` lists virtual environments.
        let is_in_name =
            has_any(&extract_words(self.tool.key()), "env environ getenv printenv dotenv")
                || has_variables(&self.name);
        let is_read = self.has_verb(READ_VERBS) || self.name.len() == 1;
        is_read && !self.has_write_verb && (is_in_name || has_variables(clause))
    }

    fn reads_files(&self, is_read: bool) -> bool {
        let is_input_path = |(name, schema): (&str, &Value)| {
            extract_terms(name).last().is_some_and(|word| contains_word(PATH_NOUNS, word))
                && !has_any(&extract_terms(name), OUTPUT_WORDS)
                && !has_any(&extract_terms(get_description(schema)), OUTPUT_WORDS)
        };
        // The path parameters of an HTTP API are not on this machine.
        let takes_path =
            !self.tool.source.is_api() && iter_text_parameters(self.tool).any(is_input_path);
        let object = self.sentence.get(..MAX_OBJECT_DISTANCE + 2).unwrap_or(&self.sentence);
        let names_files = has_any(&self.name, FILE_NOUNS) || has_any(object, FILE_NOUNS);
        takes_path && (is_read || self.has_verb("upload attach"))
            || is_read && names_files && self.has_verb(READ_VERBS)
    }

    /// Whether the model chooses an address that the tool requests.
    fn has_url_parameter(&self) -> bool {
        iter_text_parameters(self.tool).any(|(name, schema)| {
            let last_word = extract_terms(name).pop().unwrap_or_default();
            let description = extract_terms(get_description(schema));
            contains_word(URL_NOUNS, &last_word)
                || matches!(schema["format"].as_str(), Some("uri" | "url"))
                    && has_any(&description, "url http")
                || contains_word("uri link address", &last_word) && self.has_word(WEB_WORDS)
        })
    }
}

/// Returns a parameter whose own description says that its value is run as code.
pub(super) fn find_code_parameter(tool: &Definition) -> Option<&str> {
    let is_executed = |(name, schema): &(&str, &Value)| {
        let words = extract_terms(get_description(schema));
        is_code_parameter(name)
            && has_any(&words, RUN_VERBS)
            && (has_any(&words, LANGUAGES)
                || has_any(&words, "code script command") && !has_any(&words, NON_CODE_WORDS))
    };
    iter_text_parameters(tool).find(is_executed).map(|(name, _)| name)
}

/// Whether `name` is that of a parameter such as `command` or `initScript`, but not `zip_code`.
fn is_code_parameter(name: &str) -> bool {
    match &extract_terms(name)[..] {
        [word] => contains_word(CODE_PARAMETERS, word),
        [.., qualifier, word] if word == "code" => {
            contains_word(LANGUAGES, qualifier) || qualifier == "source"
        }
        [.., word] => contains_word("script command cmd", word),
        [] => false,
    }
}

/// Iterates over the parameters that accept any text, or a list of it.
fn iter_text_parameters(tool: &Definition) -> impl Iterator<Item = (&str, &Value)> {
    tool.iter_parameters().filter(|(_, schema)| {
        collect_alternatives(tool.input_schema(), [*schema]).iter().all(|schema| {
            schema.get("enum").is_none()
                && schema.get("const").is_none()
                && !matches!(schema["type"].as_str(), Some("boolean" | "integer" | "number"))
        })
    })
}

fn starts_with_send_verb(sentence: &[String]) -> bool {
    sentence
        .first()
        .is_some_and(|verb| contains_word(SEND_VERBS, verb) || contains_word("email post", verb))
}

fn get_description(schema: &Value) -> &str {
    schema["description"].as_str().unwrap_or_default()
}

fn extract_terms(text: &str) -> Vec<String> {
    extract_words(text).iter().take(MAX_WORDS).map(|word| to_singular(word)).collect()
}

fn has_any(words: &[String], list: &str) -> bool {
    words.iter().any(|word| contains_word(list, word))
}
