//! Names for tools and arguments that every model API accepts.

use std::collections::HashSet;

use sha2::{Digest, Sha256};

/// Maximum length of a tool's name, and of an argument's, in the model APIs.
const MAX_NAME_LENGTH: usize = 64;
const HASH_BYTES: usize = 4;

/// What identifies an operation in its document.
pub(crate) struct Identity<'a> {
    pub(crate) operation_id: Option<&'a str>,
    pub(crate) method: &'a str,
    pub(crate) path: &'a str,
}

/// Returns a distinct name for each of `operations`: its `operationId`, or else its method and
/// path. A name depends neither on the order of the document nor on which operations are served.
pub(crate) fn assign_names(operations: &[Identity]) -> Vec<String> {
    let get_route = |operation: &Identity| {
        let route = format!("{} {}", operation.method.to_ascii_lowercase(), operation.path);
        sanitize_name(&route, "_-")
    };
    let preferred = Vec::from_iter(operations.iter().map(|operation| {
        let name = operation.operation_id.map(|id| sanitize_name(id, "_-"));
        name.filter(|name| !name.is_empty()).unwrap_or_else(|| get_route(operation))
    }));
    // An id that needs no change has the first claim to its name, and then a GET.
    let mut order = Vec::from_iter(0..operations.len());
    order.sort_by_key(|&index| {
        let Identity { operation_id, method, path } = operations[index];
        (
            operation_id != Some(&preferred[index]),
            operation_id.is_none(),
            method != "GET",
            path,
            method,
        )
    });

    let (mut names, mut used) = (vec![String::new(); operations.len()], HashSet::new());
    order.retain(|&index| {
        names[index] = shorten_name(preferred[index].clone());
        !used.insert(names[index].clone())
    });
    for index in order {
        let (operation, name) = (&operations[index], &preferred[index]);
        let qualified = match operation.operation_id {
            Some(_) => format!("{name}_{}", get_route(operation)),
            None => name.clone(),
        };
        let hashed = (0..).map(|attempt| {
            append_hash(&qualified, &format!("{} {} {attempt}", operation.method, operation.path))
        });
        let mut candidates = [shorten_name(qualified.clone())].into_iter().chain(hashed);
        names[index] = candidates.find(|name| used.insert(name.clone())).unwrap_or_default();
    }
    names
}

/// Returns the argument for the parameter `name`: that name if it is legal and not among
/// `arguments`, and otherwise one that is not among the parameters' `names` either.
pub(super) fn find_free_argument(
    name: &str,
    prefix: &str,
    arguments: &HashSet<String>,
    names: &HashSet<&str>,
) -> String {
    let legal = shorten_name(sanitize_name(name, "_-."));
    let is_free = |candidate: &String| {
        !candidate.is_empty()
            && !arguments.contains(candidate)
            && (candidate == name || !names.contains(&**candidate))
    };
    if is_free(&legal) {
        return legal;
    }
    let suffixes = [String::new()].into_iter().chain((2..).map(|number| format!("_{number}")));
    let mut candidates = suffixes.map(|suffix| shorten_name(format!("{prefix}_{legal}{suffix}")));
    candidates.find(is_free).unwrap_or_default()
}

/// Joins with `_` the runs of ASCII letters, digits and `punctuation` in `text`.
fn sanitize_name(text: &str, punctuation: &str) -> String {
    let runs = text.split(|c: char| !c.is_ascii_alphanumeric() && !punctuation.contains(c));
    Vec::from_iter(runs.filter(|run| !run.is_empty())).join("_")
}

fn shorten_name(name: String) -> String {
    if name.len() <= MAX_NAME_LENGTH { name } else { append_hash(&name, &name) }
}

/// Appends a hash of `key` to as much of the ASCII `name` as fits.
fn append_hash(name: &str, key: &str) -> String {
    let prefix = &name[..name.len().min(MAX_NAME_LENGTH - 2 * HASH_BYTES - 1)];
    format!("{prefix}_{}", hex::encode(&Sha256::digest(key)[..HASH_BYTES]))
}
