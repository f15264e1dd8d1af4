//! Tab completion of commands, prompts, argument values and URIs.

use std::time::Duration;

use futures_util::future::{join, join_all};
use tercet::protocol::{Arguments, CompletionRequest, Prompt, Reference};
use tercet::provider::{Context, fetch_all_resources};
use tercet::{Provider, UriTemplate};
use tokio::time::timeout;

use crate::commands::agent::{find_default_argument, split_arguments};

const COMMANDS: [&str; 5] = ["clear", "cost", "help", "quit", "tools"];
/// Maximum time for which a completion blocks input.
const COMPLETION_TIMEOUT: Duration = Duration::from_secs(2);

/// The byte offset of the text to replace, and the values that can replace it.
pub(super) type Completions = (usize, Vec<String>);

/// Returns the completions for `line`, which is the text before the cursor.
pub(super) async fn complete_line(line: &str, provider: &dyn Provider) -> Completions {
    let (length, values) = match (line.strip_prefix('/'), get_last_word(line).strip_prefix('@')) {
        (Some(command), _) => run_with_timeout(complete_command(command, provider)).await.flatten(),
        (None, Some(uri)) => Some((uri.len(), complete_uri(uri, provider).await)),
        (None, None) => None,
    }
    .unwrap_or_default();
    (line.len() - length, values)
}

async fn run_with_timeout<T>(future: impl Future<Output = T>) -> Option<T> {
    timeout(COMPLETION_TIMEOUT, future).await.ok()
}

fn get_last_word(text: &str) -> &str {
    text.rsplit(char::is_whitespace).next().unwrap_or_default()
}

/// Returns the number of bytes to replace before the cursor, and the candidates.
async fn complete_command(command: &str, provider: &dyn Provider) -> Option<(usize, Vec<String>)> {
    let prompts = provider.catalog(&Context::default()).await.ok()?.prompts;
    if let Some((name, text)) = command.split_once(' ') {
        let prompt = prompts.find(name.trim_start_matches("prompt:"))?;
        return complete_arguments(prompt, text, provider).await;
    }
    let prompts = prompts.keys().map(|name| match COMMANDS.contains(&name) {
        true => format!("prompt:{name} "),
        false => format!("{name} "),
    });
    let names = prompts.chain(COMMANDS.map(String::from)).filter(|name| name.starts_with(command));
    Some((command.len(), names.collect()))
}

async fn complete_arguments(
    prompt: &Prompt,
    text: &str,
    provider: &dyn Provider,
) -> Option<(usize, Vec<String>)> {
    let parts = split_arguments(prompt, text);
    let default_key = find_default_argument(prompt)?;
    let positional = Some((&*default_key, parts[0])).filter(|(_, value)| !value.is_empty());
    let keyed = parts[1..].iter().filter_map(|part| part.split_once('='));
    let pairs: Vec<_> = positional.into_iter().chain(keyed).collect();

    let word = get_last_word(text);
    let unused = prompt.arguments().into_iter().map(|argument| argument.name().to_owned());
    let is_positional = |name: &str| name == default_key && text == word && parts.len() == 1;
    let unused =
        unused.filter(|name| is_positional(name) || pairs.iter().all(|(key, _)| key != name));
    let keys: Vec<_> = unused.filter(|key| key.starts_with(word)).map(|key| key + "=").collect();
    if !keys.is_empty() {
        return Some((word.len(), keys));
    }

    let ((key, prefix), previous) = pairs.split_last()?;
    let mut request = CompletionRequest::new(Reference::prompt(prompt.name()), *key, *prefix);
    request.context =
        previous.iter().map(|(key, value)| ((*key).into(), value.trim().into())).collect();
    Some((prefix.len(), provider.complete(request, &Context::default()).await.ok()?.values))
}

/// Completes the URI `prefix` up to the next `/`, as a shell completes paths.
async fn complete_uri(prefix: &str, provider: &dyn Provider) -> Vec<String> {
    let cx = &Context::default();
    let expansion = async {
        let templates = provider.catalog(cx).await.unwrap_or_default().templates;
        let futures =
            templates.keys().map(|template| complete_template(template, prefix, provider));
        join_all(futures).await
    };
    let listing = run_with_timeout(fetch_all_resources(provider, "a source", cx));
    let (listed, expanded) = join(listing, run_with_timeout(expansion)).await;

    let listed = listed.and_then(Result::ok).unwrap_or_default();
    let listed = listed.iter().map(|resource| resource.uri()).filter(|uri| uri.starts_with(prefix));
    let mut uris: Vec<_> =
        listed.map(|uri| get_next_segment(uri, prefix.len()).to_owned()).collect();
    uris.extend(expanded.into_iter().flatten().flatten().flatten());
    uris.sort();
    uris.dedup();
    uris
}

/// Returns `uri` up to the end of the first segment that extends past byte `offset`.
fn get_next_segment(uri: &str, offset: usize) -> &str {
    let scheme_end = uri.find("://");
    let path = scheme_end.map_or(0, |end| uri.len() - uri[end + 1..].trim_start_matches('/').len());
    let start = offset.max(path);
    uri[start..].find('/').map_or(uri, |index| &uri[..=start + index])
}

/// Matches `prefix` against `template`, and requests completions for the variable at the cursor.
async fn complete_template(
    template: &str,
    prefix: &str,
    provider: &dyn Provider,
) -> Option<Vec<String>> {
    let (mut remaining, mut offset, mut context) = (template, 0, Arguments::new());
    loop {
        let (literal, tail) = remaining.split_at(remaining.find('{').unwrap_or(remaining.len()));
        if !prefix[offset..].starts_with(literal) {
            let uri = format!("{}{literal}", &prefix[..offset]);
            let complete_literal = || vec![get_next_segment(&uri, prefix.len()).into()];
            return uri.starts_with(prefix).then(complete_literal);
        }
        offset += literal.len();
        let (expression, tail) = tail.split_at(tail.find('}')? + 1);
        let expression = UriTemplate::new(expression).ok()?;
        let name = expression.variables().first()?.to_string();
        let value = |text| expression.matches(text).and_then(|vars| Some(vars.get(&name)?.text()));

        let delimiter = tail.chars().next().filter(|character| *character != '{');
        if let Some(length) = delimiter.and_then(|delimiter| prefix[offset..].find(delimiter)) {
            context.insert(name.clone(), value(&prefix[offset..offset + length])?);
            (remaining, offset) = (tail, offset + length);
            continue;
        }
        let partial = value(&prefix[offset..]).unwrap_or_default();
        let mut request = CompletionRequest::new(Reference::template(template), &name, partial);
        request.context = context;
        let values = provider.complete(request, &Context::default()).await.ok()?.values;
        let build_uri =
            |value: &String| prefix[..offset].to_owned() + &expression.expand([(&*name, &**value)]);
        return Some(values.iter().map(build_uri).collect());
    }
}
