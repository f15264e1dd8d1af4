//! Validates and sanitises tool and parameter names for an API.

use std::collections::HashSet;

use sha2::{Digest, Sha256};

/// Whether `name` is 1 to `max_length` ASCII letters, digits, `_`, `-` and characters of `extra`.
pub(crate) fn is_valid_name(name: &str, max_length: usize, extra: &str) -> bool {
    (1..=max_length).contains(&name.len()) && name.chars().all(|c| is_allowed(c, extra))
}

fn is_allowed(c: char, extra: &str) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-' || extra.contains(c)
}

/// Returns a unique valid name for each of `names`. A valid name is unchanged. In the others, `_`
/// replaces invalid characters, and a hash is appended if the result is too long or in use.
pub(crate) fn sanitize_names(names: &[&str], max_length: usize, extra: &str) -> Vec<String> {
    let valid = names.iter().filter(|name| is_valid_name(name, max_length, extra));
    let mut used: HashSet<String> = valid.map(|&name| name.into()).collect();
    let sanitize = |&name: &&str| {
        if is_valid_name(name, max_length, extra) {
            return name.to_owned();
        }
        let stem = name.replace(|c| !is_allowed(c, extra), "_");
        let (mut alias, mut hash) = (stem.clone(), Sha256::digest(name));
        while !is_valid_name(&alias, max_length, extra) || !used.insert(alias.clone()) {
            let suffix = format!("_{}", hex::encode(&hash[..3]));
            alias = format!("{}{suffix}", &stem[..stem.len().min(max_length - suffix.len())]);
            hash = Sha256::digest(hash);
        }
        alias
    };
    names.iter().map(sanitize).collect()
}
