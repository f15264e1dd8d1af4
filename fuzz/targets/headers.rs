//! A quoted parameter of a challenge is parsed exactly, and a cookie goes only to its own server.

#![no_main]

// These modules are private, and their public interface needs a server, so they are included by path.
#[path = "../../crates/tercet/src/oauth/challenge.rs"]
#[allow(dead_code)]
mod challenge;
#[path = "../../crates/tercet/src/client/transport/http/cookies.rs"]
mod cookies;

use challenge::Challenge;
use http::header::{COOKIE, SET_COOKIE, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue};

libfuzzer_sys::fuzz_target!(|text: &str| {
    Challenge::from_headers(&build_headers(WWW_AUTHENTICATE, text));
    let value = text.replace(char::is_control, "");
    let quoted = value.replace('\\', r"\\").replace('"', r#"\""#);
    let header = format!(r#"Basic realm="{quoted}", Bearer error="{quoted}", DPoP error=other"#);
    let challenge = Challenge::from_headers(&build_headers(WWW_AUTHENTICATE, &header)).unwrap();
    assert_eq!(challenge.error, Some(value));

    let (jar, url) = (cookies::CookieJar::default(), "https://a.example/mcp".parse().unwrap());
    jar.store_cookies(&url, &build_headers(SET_COOKIE, text));
    let (mut own_headers, mut other_headers) = (build_headers(COOKIE, "fixed=1"), HeaderMap::new());
    jar.add_cookies(&url, &mut own_headers);
    jar.add_cookies(&"https://other.test/mcp".parse().unwrap(), &mut other_headers);
    let pairs = Vec::from_iter(own_headers[COOKIE].to_str().unwrap().split("; "));
    assert!(pairs.len() <= text.lines().count() + 1);
    assert!(pairs.iter().any(|pair| pair.starts_with("fixed=")) && other_headers.is_empty());
});

/// Returns a header `name` for each line of `text` that is a valid value.
fn build_headers(name: HeaderName, text: &str) -> HeaderMap {
    let values = text.lines().flat_map(|line| HeaderValue::from_bytes(line.as_bytes()));
    values.map(|value| (name.clone(), value)).collect()
}
