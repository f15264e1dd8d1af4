//! Asks the user at the terminal for the input that a source requests.

use std::io::{self, IsTerminal};

use tercet::oauth::Url;
use tercet::protocol::{ClientCapabilities, InputRequest};
use tercet::{RawJson, RawObject, Schema};

use super::json::to_plain_text;
use super::{
    FAINT, HEADING, NAME, WARNING_STYLE, escape, keyboard, paint_stderr, progress, write_stderr,
};

/// The JSON Schema draft in which a `format`, such as `email`, is an assertion.
const DRAFT_07: &str = "http://json-schema.org/draft-07/schema#";

/// The input ended, as it does on Ctrl+D.
struct Cancelled;

/// Hides the progress bar during a prompt, and ends the line even if a signal interrupts it.
struct PromptGuard;

impl PromptGuard {
    /// Discards the input that was typed before the prompt appeared.
    fn new() -> Self {
        progress::set_hidden(true);
        keyboard::discard_input();
        Self
    }
}

impl Drop for PromptGuard {
    fn drop(&mut self) {
        progress::set_hidden(false);
        write_stderr("\n");
    }
}

/// Whether stdin and stderr are terminals, so that the user can be prompted.
pub(crate) fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Returns the elicitation capabilities: forms and URLs, and only at a terminal.
pub(crate) fn get_capabilities() -> ClientCapabilities {
    let modes = RawObject::from_iter(["form", "url"].map(|mode| (mode, RawJson::EMPTY_OBJECT)));
    let declared = RawObject::new().with_some("elicitation", is_interactive().then_some(modes));
    ClientCapabilities::new(declared).unwrap_or_default()
}

/// Prompts the user for `request`, which comes from `requester`, and returns the response.
pub(crate) async fn ask_input(requester: String, request: InputRequest) -> RawJson {
    let _guard = PromptGuard::new();
    let params = request.params();
    let message = params.get_str("message").unwrap_or_default();
    let heading = paint_stderr(&HEADING, format!("{requester} asks:"));
    write_stderr(&format!("{heading} {}\n", escape::escape_text(message.trim())));
    let response = match params.get_str("mode").as_deref() {
        Some("url") => ask_url(&params.get_str("url").unwrap_or_default()).await,
        _ => ask_form(params.get("requestedSchema").unwrap_or(&RawJson::EMPTY_OBJECT)).await,
    };
    response.unwrap_or_else(|Cancelled| build_response("cancel")).into()
}

/// Asks for one of `choices`. Returns `None` if the input ends.
pub(crate) async fn ask_choice(prompt: &str, choices: &[&'static str]) -> Option<&'static str> {
    let _guard = PromptGuard::new();
    read_choice(prompt, choices).await.ok()
}

/// Displays `prompt`, and returns whether the answer is yes.
pub(crate) async fn ask_confirmation(prompt: &str) -> bool {
    ask_choice(&format!("{prompt} [y]es, [n]o"), &["yes", "no"]).await == Some("yes")
}

fn build_response(action: &'static str) -> RawObject {
    RawObject::new().with("action", action)
}

/// Asks the user to open `address`. It is never opened automatically, so the user sees it first.
async fn ask_url(address: &str) -> Result<RawObject, Cancelled> {
    let url =
        Url::parse(address).ok().filter(|parsed| ["http", "https"].contains(&parsed.scheme()));
    let Some(url) = url else {
        print_note(&format!("Declined, since {address} is not a web page."));
        return Ok(build_response("decline"));
    };
    let host = url.host_str().unwrap_or_default();
    write_stderr(&format!("  {url}\n  This page is on {}.\n", paint_stderr(&NAME, host)));
    if host.contains("xn--") {
        print_note("That host name has non-ASCII letters, and may imitate another.");
    }
    let accepts =
        read_choice("Open it in your browser. Done? [y]es, [n]o", &["yes", "no"]).await? == "yes";
    Ok(build_response(if accepts { "accept" } else { "decline" }))
}

async fn ask_form(schema: &RawJson) -> Result<RawObject, Cancelled> {
    let fields = schema.get("properties").and_then(|json| json.to_object()).unwrap_or_default();
    let required: Vec<String> =
        schema.get("required").and_then(|names| names.decode().ok()).unwrap_or_default();
    let mut content = RawObject::new();
    loop {
        for (name, field) in fields.iter() {
            let is_required = required.iter().any(|required| required == name);
            if let Some(value) = ask_field(name, field, is_required, content.get(name)).await? {
                content.insert(name.to_owned(), value);
            }
        }
        write_stderr("\n");
        let choice = match fields.is_empty() {
            true => read_choice("Go ahead? [y]es, [n]o", &["yes", "no"]).await?,
            false => read_choice("Send this? [y]es, [e]dit, [n]o", &["yes", "edit", "no"]).await?,
        };
        match choice {
            "yes" => return Ok(build_response("accept").with("content", content)),
            "no" => return Ok(build_response("decline")),
            _ => {}
        }
    }
}

/// Prompts until the value is valid for `field`. An empty line selects `previous` or the default.
async fn ask_field(
    name: &str,
    field: &RawJson,
    is_required: bool,
    previous: Option<&RawJson>,
) -> Result<Option<RawJson>, Cancelled> {
    let wrapper = RawObject::new().with(name.to_owned(), field.clone());
    let wrapper = RawObject::new().with("$schema", DRAFT_07).with("properties", wrapper);
    let schema = Schema::new(&wrapper.into()).ok();
    let field = field.to_object().unwrap_or_default();
    let default = previous.or(field.get_non_null("default"));
    let is_boolean = field.get_str("type").as_deref() == Some("boolean");
    let options = list_options(&field);

    write_stderr("\n");
    for line in field.get_str("description").into_iter().chain(options.iter().map(Into::into)) {
        write_stderr(&format!("  {}\n", paint_stderr(&FAINT, line)));
    }
    let hints = [
        is_boolean.then(|| "y/n".into()),
        field.get("items").map(|_| "separated by commas".into()),
        field.get_str("format"),
        match default {
            Some(value) => Some(format!("Enter for {value}").into()),
            None => (!is_required).then(|| "optional".into()),
        },
    ];
    let hints = hints.into_iter().flatten().collect::<Vec<_>>().join("; ");
    let mut label = paint_stderr(&NAME, field.get_str("title").unwrap_or(name.into()));
    if !hints.is_empty() {
        label += &paint_stderr(&FAINT, format!(" ({hints})"));
    }

    loop {
        let text = read_line(&label).await?;
        if text.is_empty() && (default.is_some() || !is_required) {
            return Ok(default.cloned());
        } else if text.is_empty() {
            print_note("This one is required. Ctrl+D cancels.");
            continue;
        }
        let Some(schema) = &schema else { return Ok(Some(text.into())) };
        let value = match &*text.trim().to_lowercase() {
            "y" | "yes" if is_boolean => true.into(),
            "n" | "no" if is_boolean => false.into(),
            _ if schema.accepts_list(name) => {
                schema.coerce_list(name, text.split(',').map(str::trim))
            }
            _ => schema.coerce_value(name, &text),
        };
        match schema.validate(&RawObject::new().with(name.to_owned(), value.clone()).into()) {
            Ok(()) => return Ok(Some(value)),
            Err(violation) => print_note(&violation.to_string()),
        }
    }
}

/// Formats a line for each allowed value of `field`, with its title if it has one.
fn list_options(field: &RawObject) -> Vec<String> {
    let item = field.get("items").and_then(RawJson::to_object);
    let field = item.as_ref().unwrap_or(field);
    let list = |key| field.get(key).and_then(RawJson::to_array).unwrap_or_default();
    let mut titles = list("enumNames").into_iter();
    let untitled = list("enum").into_iter().map(|value| (value, titles.next()));
    let titled = (list("oneOf").into_iter().chain(list("anyOf")))
        .filter_map(|option| Some((option.get("const")?, option.get("title"))));
    let format_line = |(value, title): (RawJson, Option<RawJson>)| match title {
        Some(title) => format!("· {} ({})", to_plain_text(&value), to_plain_text(&title)),
        None => format!("· {}", to_plain_text(&value)),
    };
    untitled.chain(titled).map(format_line).collect()
}

/// Reads one of `choices`. An empty line selects none, so an accidental Enter approves nothing.
async fn read_choice(prompt: &str, choices: &[&'static str]) -> Result<&'static str, Cancelled> {
    loop {
        let input = read_line(prompt).await?.trim().to_lowercase();
        let choice = choices.iter().find(|choice| !input.is_empty() && choice.starts_with(&input));
        if let Some(choice) = choice {
            return Ok(choice);
        }
    }
}

async fn read_line(label: &str) -> Result<String, Cancelled> {
    write_stderr(&format!("  {label}: "));
    keyboard::read_line().await.ok().flatten().ok_or(Cancelled)
}

fn print_note(text: &str) {
    write_stderr(&format!("  {}\n", paint_stderr(&WARNING_STYLE, text)));
}
