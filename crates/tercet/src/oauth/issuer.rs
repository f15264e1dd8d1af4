//! Compares the identifiers of authorization servers.

use url::Url;

/// The path segment that stands for any tenant in the metadata of Microsoft Entra ID.
const TENANT_PLACEHOLDER: &str = "/{tenantid}";
/// The path segments with which Entra ID addresses more than one tenant.
const MULTI_TENANT_SEGMENTS: [&str; 3] = ["common", "organizations", "consumers"];

/// Whether `first` and `second` are equal, except for a slash after an origin.
pub(super) fn is_same_issuer(first: &str, second: &str) -> bool {
    let is_root = || Url::parse(first).is_ok_and(|url| url.path() == "/");
    first == second || first.trim_suffix("/") == second.trim_suffix("/") && is_root()
}

/// Whether metadata whose `issuer` is `declared` describes the issuer `requested`. In each accepted
/// form, `declared` has the origin that the metadata was fetched from.
pub(super) fn describes_issuer(declared: &str, requested: &str) -> bool {
    is_same_issuer(declared, requested)
        || requested.strip_suffix('/') == Some(declared)
        || extract_tenant(declared, requested).is_some()
}

/// Whether `declared` has a placeholder for a tenant.
pub(super) fn is_template(declared: &str) -> bool {
    declared.contains(TENANT_PLACEHOLDER)
}

/// Returns the tenant for which `template` gives `issuer`. The placeholder must be a whole segment
/// of the path.
fn extract_tenant<'a>(template: &str, issuer: &'a str) -> Option<&'a str> {
    let (prefix, suffix) = template.split_once(TENANT_PLACEHOLDER)?;
    let is_segment = !prefix.ends_with('/') && (suffix.is_empty() || suffix.starts_with('/'));
    let tenant = issuer.strip_circumfix(prefix, suffix)?.strip_prefix('/')?;
    let is_valid = tenant.starts_with(|first: char| first.is_ascii_alphanumeric())
        && tenant.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    (is_segment && is_valid).then_some(tenant)
}

/// Whether `issuer` is an instance of `template` that addresses more than one tenant.
pub(super) fn is_multi_tenant(template: &str, issuer: &str) -> bool {
    extract_tenant(template, issuer).is_some_and(|tenant| MULTI_TENANT_SEGMENTS.contains(&tenant))
}

/// Whether `listed` addresses more than one tenant, and `issuer` is that of one of them.
pub(super) fn includes_tenant(listed: &str, issuer: &str) -> bool {
    MULTI_TENANT_SEGMENTS.iter().any(|segment| {
        let template = listed.replacen(&format!("/{segment}"), TENANT_PLACEHOLDER, 1);
        extract_tenant(&template, issuer).is_some()
    })
}

/// Whether `issuer` is exactly `declared`, or is `declared` with a tenant for its placeholder.
pub(super) fn matches_exactly(declared: &str, issuer: &str) -> bool {
    if is_template(declared) {
        extract_tenant(declared, issuer).is_some()
    } else {
        declared == issuer
    }
}
