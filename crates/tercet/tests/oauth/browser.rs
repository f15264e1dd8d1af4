//! The loopback redirect listener. Each test acts as the browser.

use std::io;
use std::time::Duration;

use tercet::oauth::{Authorizer, Browser, Store};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::unbounded_channel;

use crate::mock_server::MockAuthServer;
use crate::support::{assert_fails, create_http_client, create_options, fetch_location, get_token};

fn create_authorizer(server: &MockAuthServer, browser: Browser) -> Authorizer {
    Authorizer::new(server.url(), create_options(&Store::memory()).interaction(browser))
}

#[tokio::test]
async fn redirect_arrives_despite_unrelated_requests_and_opener_failure() {
    let server = MockAuthServer::start().await;
    let (show_sender, mut shown_urls) = unbounded_channel();
    let (open_sender, mut opened_urls) = unbounded_channel();
    let browser =
        Browser::new(move |url| show_sender.send(url.clone()).unwrap()).opener(move |url| {
            open_sender.send(url.clone()).unwrap();
            Err(io::ErrorKind::NotFound.into())
        });
    let authorizer = create_authorizer(&server, browser);

    let follow_redirect = async {
        let url = shown_urls.recv().await.unwrap();
        assert_eq!(opened_urls.recv().await.unwrap(), url);
        let redirect = fetch_location(url).await;
        let _idle_socket =
            TcpStream::connect(("127.0.0.1", redirect.port().unwrap())).await.unwrap();
        for unrelated_path in ["/favicon.ico", "/callback?code=old&state=old"] {
            let response = create_http_client()
                .get(redirect.join(unrelated_path).unwrap())
                .send()
                .await
                .unwrap();
            assert_eq!(response.status(), 404);
        }
        Ok(create_http_client().get(redirect).send().await.unwrap().text().await.unwrap())
    };
    let ((), page) = tokio::try_join!(authorizer.login(), follow_redirect).unwrap();
    assert!(page.contains("close this tab"));
    assert_eq!(get_token(&authorizer).await.unwrap(), "SECRET-access-1");
}

#[tokio::test]
async fn bind_error_names_port() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let browser = Browser::new(|_| {}).opener(|_| Ok(())).port(port);
    assert_fails(
        create_authorizer(&MockAuthServer::start().await, browser).login().await,
        &format!("on port {port}"),
    );
}

#[tokio::test]
async fn wait_for_redirect_times_out() {
    let browser = Browser::new(|_| {}).opener(|_| Ok(())).timeout(Duration::from_millis(1));
    assert_fails(
        create_authorizer(&MockAuthServer::start().await, browser).login().await,
        "no redirect from",
    );
}
