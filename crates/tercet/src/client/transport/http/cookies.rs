//! The cookies of one server, with which a load balancer routes a session to one replica.

use cookie_store::{CookieStore, RawCookie};
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use url::Url;

/// The limits that RFC 6265 requires a client to support for one domain.
const MAX_COOKIE_COUNT: usize = 50;
const MAX_COOKIE_BYTES: usize = 4096;

/// Cookies in memory. Unlike the jar of `reqwest`, it is bounded, and it also applies to a request
/// that has a configured `Cookie` header.
#[derive(Default)]
pub(super) struct CookieJar(Mutex<CookieStore>);

impl CookieJar {
    /// Stores the cookies in the response `headers` from `url`, except those over the limits.
    pub(super) fn store_cookies(&self, url: &Url, headers: &HeaderMap) {
        let values = headers.get_all(SET_COOKIE).iter();
        let values = values.filter(|value| value.len() <= MAX_COOKIE_BYTES);
        for cookie in values.filter_map(|value| RawCookie::parse(value.to_str().ok()?).ok()) {
            let mut store = self.0.lock();
            // Expired cookies are discarded, so that they do not count toward the limit.
            let mut cookies = Vec::from_iter(store.iter_unexpired().cloned());
            cookies.truncate(MAX_COOKIE_COUNT);
            let Ok(mut updated) =
                CookieStore::from_cookies(cookies.into_iter().map(Ok::<_, !>), false);
            // A cookie for another domain is an error, and is ignored.
            _ = updated.insert_raw(&cookie, url);
            if updated.iter_unexpired().count() <= MAX_COOKIE_COUNT {
                *store = updated;
            }
        }
    }

    /// Adds the cookies for `url` to the request `headers`. Each replaces a configured cookie of
    /// the same name, as it would in a browser.
    pub(super) fn add_cookies(&self, url: &Url, headers: &mut HeaderMap) {
        let store = self.0.lock();
        let stored = Vec::from_iter(store.get_request_values(url));
        if stored.is_empty() {
            return;
        }
        let configured = headers.get_all(COOKIE).iter().filter_map(|value| value.to_str().ok());
        let configured = configured.flat_map(RawCookie::split_parse).flatten();
        let mut pairs = Vec::from_iter(
            configured
                .filter(|cookie| stored.iter().all(|(name, _)| *name != cookie.name()))
                .map(|cookie| cookie.stripped().to_string()),
        );
        pairs.extend(stored.iter().map(|(name, value)| format!("{name}={value}")));
        if let Ok(mut value) = HeaderValue::try_from(pairs.join("; ")) {
            value.set_sensitive(true);
            headers.insert(COOKIE, value);
        }
    }
}
