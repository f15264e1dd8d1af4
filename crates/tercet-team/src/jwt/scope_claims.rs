//! Reads the names of scopes from the claims of a JWT.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::OAuth;

/// RFC 9068 specifies `scope`. Several large issuers use `scp`.
pub(crate) const STANDARD_CLAIMS: [&str; 2] = ["scope", "scp"];
/// The claims that are suggested for a token that has no scope.
const SUGGESTED_CLAIMS: [&str; 4] = ["roles", "permissions", "groups", "realm_access.roles"];

/// Returns the scopes of `oauth` that its scope claims have in `claims`.
pub(super) fn read_scopes(claims: &Map<String, Value>, oauth: &OAuth) -> BTreeSet<String> {
    let read_known = |name: &str| {
        let values = list_values(claims, name).into_iter().map(String::from);
        Vec::from_iter(values.filter(|scope| oauth.scopes.contains(scope)))
    };
    let scopes = BTreeSet::from_iter(oauth.scope_claims.iter().flat_map(|name| read_known(name)));
    if scopes.is_empty()
        && oauth.scope_claims == STANDARD_CLAIMS
        && let Some(name) = SUGGESTED_CLAIMS.into_iter().find(|name| !read_known(name).is_empty())
    {
        tracing::warn!(
            "A token names a scope only in its claim `{name}`, which is ignored. To use that \
             claim, set `scope_claim = \"{name}\"` under `[http.oauth]`."
        );
    }
    scopes
}

/// Lists the strings in the claim `name`. Only a standard claim is split at spaces, since a group
/// named `former admin` must not grant `admin`.
fn list_values<'a>(claims: &'a Map<String, Value>, name: &str) -> Vec<&'a str> {
    match find_claim(claims, name) {
        Some(Value::String(text)) if STANDARD_CLAIMS.contains(&name) => text.split(' ').collect(),
        Some(Value::String(text)) => vec![text],
        Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
        _ => Vec::new(),
    }
}

/// Returns the member named `path`, or else the nested one that its dots lead to. A name can
/// contain dots itself, as a URL does.
fn find_claim<'a>(members: &'a Map<String, Value>, path: &str) -> Option<&'a Value> {
    members.get(path).or_else(|| {
        path.match_indices('.').find_map(|(index, _)| {
            find_claim(members.get(&path[..index])?.as_object()?, &path[index + 1..])
        })
    })
}
