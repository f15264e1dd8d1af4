//! A mock user who approves every login, and a minimal transport.

use std::io;

use http::{HeaderMap, HeaderValue, StatusCode};
use tercet::oauth::{Authorizer, Error, Interaction, Options, Store, Url};

use crate::mock_server::MockAuthServer;

/// Follows the authorization URL. The function rewrites the query of the redirect.
pub(crate) struct MockUser(pub(crate) Box<dyn Fn(&str) -> String + Send + Sync>);

#[tercet::async_trait]
impl Interaction for MockUser {
    async fn redirect_uri(&self) -> io::Result<Url> {
        // No request is sent to this URL.
        Ok("http://127.0.0.1/callback".parse().unwrap())
    }

    async fn authorize(&self, url: Url) -> io::Result<Url> {
        let mut redirect = fetch_location(url).await;
        redirect.set_query(Some(&self.0(redirect.query().unwrap())));
        Ok(redirect)
    }
}

pub(crate) fn create_http_client() -> reqwest::Client {
    #[allow(deprecated, reason = "the provider that the library uses")]
    let provider = rustls::crypto::ring::default_provider();
    _ = provider.install_default();
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder.redirect(reqwest::redirect::Policy::none()).build().unwrap()
}

pub(crate) async fn fetch_location(url: Url) -> Url {
    let response = create_http_client().get(url).send().await.unwrap();
    response.headers()["location"].to_str().unwrap().parse().unwrap()
}

pub(crate) fn create_options(store: &Store) -> Options {
    Options::new().store(store.clone())
}

pub(crate) fn create_interactive_options(store: &Store) -> Options {
    create_options(store).interaction(MockUser(Box::new(str::to_owned)))
}

/// Creates an authorizer with a `MockUser` and an empty store.
pub(crate) fn create_interactive_authorizer(server: &MockAuthServer) -> Authorizer {
    Authorizer::new(server.url(), create_interactive_options(&Store::memory()))
}

/// Logs in, and returns a new authorizer on `store` that has no user interaction.
pub(crate) async fn log_in_and_detach(server: &MockAuthServer, store: &Store) -> Authorizer {
    Authorizer::new(server.url(), create_interactive_options(store)).login().await.unwrap();
    Authorizer::new(server.url(), create_options(store))
}

/// Sends one request as a transport would, and returns the token that was accepted.
pub(crate) async fn send_request(url: Url, authorizer: &Authorizer) -> Result<String, Error> {
    for attempt in 1..10 {
        let header = authorizer.header().await?;
        let headers = header.iter().map(|value| (http::header::AUTHORIZATION, value.clone()));
        let response =
            create_http_client().post(url.clone()).headers(headers.collect()).send().await.unwrap();
        if response.status().is_success() {
            return Ok(parse_token(header).unwrap());
        }
        let (status, headers) = (response.status(), response.headers());
        authorizer.challenged(status, headers, header.as_ref(), attempt).await?;
    }
    panic!("the authorizer never gave up");
}

pub(crate) async fn get_token(authorizer: &Authorizer) -> Option<String> {
    parse_token(authorizer.header().await.unwrap())
}

fn parse_token(header: Option<HeaderValue>) -> Option<String> {
    Some(header?.to_str().unwrap().strip_prefix("Bearer ").unwrap().to_owned())
}

/// Reports that the current header was rejected with these `WWW-Authenticate` values.
pub(crate) async fn report_rejection(
    authorizer: &Authorizer,
    status: u16,
    challenges: &[&str],
    attempt: u32,
) -> Result<(), Error> {
    let mut headers = HeaderMap::new();
    for challenge in challenges {
        headers.append("www-authenticate", HeaderValue::from_bytes(challenge.as_bytes()).unwrap());
    }
    let (status, rejected) = (StatusCode::from_u16(status).unwrap(), authorizer.header().await?);
    authorizer.challenged(status, &headers, rejected.as_ref(), attempt).await
}

/// Asserts that `result` is an error that contains `expected` and none of the mock's secrets.
#[track_caller]
pub(crate) fn assert_fails<T: std::fmt::Debug>(result: Result<T, Error>, expected: &str) {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(expected), "`{expected}` is not in: {error}");
    assert!(!format!("{error} {error:?}").contains("SECRET"), "{error:?}");
}
