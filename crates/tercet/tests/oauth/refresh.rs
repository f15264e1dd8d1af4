//! Token refresh: before expiry, after a rejection, and shared between concurrent requests.

use std::process::{Command, Stdio};

use futures_util::future::join_all;
use serde_json::json;
use tercet::oauth::{Authorizer, Error, Options, Store, Url};
use tercet_testing::TestDirectory;

use crate::mock_server::MockAuthServer;
use crate::support::{assert_fails, create_options, get_token, log_in_and_detach, send_request};

/// Logs in with a token that expires in 1 s, so it is immediately due for a refresh.
async fn log_in_with_expiring_token(server: &MockAuthServer, store: &Store) -> Authorizer {
    server.lock_state().next_token = json!({"expires_in": 1});
    log_in_and_detach(server, store).await
}

#[tokio::test]
async fn expiring_token_is_refreshed_once() {
    let server = MockAuthServer::start().await;
    let authorizer = log_in_with_expiring_token(&server, &Store::memory()).await;
    for token in join_all((0..16).map(|_| get_token(&authorizer))).await {
        assert_eq!(token.unwrap(), "SECRET-access-2");
    }
    assert_eq!(server.get_field_values("/token", "resource"), [server.url().as_str(); 2]);
}

#[tokio::test]
async fn refresh_token_is_reused_until_rotated() {
    let server = MockAuthServer::start().await;
    let authorizer = log_in_and_detach(&server, &Store::memory()).await;
    for token_fields in [json!({"refresh_token": null}), json!({}), json!({})] {
        server.lock_state().next_token = token_fields;
        server.expire_token();
        for result in join_all((0..4).map(|_| send_request(server.url(), &authorizer))).await {
            result.unwrap();
        }
    }
    let expected = ["SECRET-refresh-1", "SECRET-refresh-1", "SECRET-refresh-3"];
    assert_eq!(server.get_field_values("/token", "refresh_token")[1..], expected);
}

#[tokio::test]
async fn outage_preserves_login() {
    let server = MockAuthServer::start().await;
    let authorizer = log_in_with_expiring_token(&server, &Store::memory()).await;
    server.set_response("/token", 503, json!({"error": "invalid_grant"}));
    assert_eq!(send_request(server.url(), &authorizer).await.unwrap(), "SECRET-access-1");
    server.expire_token();
    assert_fails(send_request(server.url(), &authorizer).await, "HTTP 503");
    server.take_response("/token");
    assert_eq!(send_request(server.url(), &authorizer).await.unwrap(), "SECRET-access-2");
}

#[tokio::test]
async fn revoked_login_requires_new_login_and_then_uses_it() {
    let (server, store) = (MockAuthServer::start().await, Store::memory());
    let authorizer = log_in_and_detach(&server, &store).await;
    server.expire_token();
    server.lock_state().refresh_token = None;
    for _ in 0..2 {
        assert!(matches!(
            send_request(server.url(), &authorizer).await,
            Err(Error::LoginRequired { .. })
        ));
    }
    assert_eq!(
        server.get_field_values("/token", "grant_type"),
        ["authorization_code", "refresh_token"]
    );

    log_in_and_detach(&server, &store).await;
    assert_eq!(send_request(server.url(), &authorizer).await.unwrap(), "SECRET-access-2");
}

#[tokio::test]
async fn cancelled_request_preserves_rotated_token() {
    let (server, store) = (MockAuthServer::start().await, Store::memory());
    let authorizer = log_in_with_expiring_token(&server, &store).await;
    let delivery_guard = server.token_delivery.write().await;
    let mut issued_count = server.tokens_issued.subscribe();
    tokio::select! {
        _ = authorizer.header() => panic!("the token was not delivered yet"),
        _ = issued_count.wait_for(|count| *count == 2) => drop(delivery_guard),
    }
    let new_authorizer = Authorizer::new(server.url(), create_options(&store));
    assert_eq!(get_token(&new_authorizer).await.unwrap(), "SECRET-access-2");
}

/// Runs itself in child processes, which use the default store.
#[tokio::test]
async fn processes_share_one_refresh() {
    const SERVER_VARIABLE: &str = "TERCET_TEST_SERVER";
    const PROCESS_COUNT: usize = 3;
    if let Ok(url) = std::env::var(SERVER_VARIABLE) {
        let url: Url = url.parse().unwrap();
        let authorizer = Authorizer::new(url.clone(), Options::new());
        return assert_eq!(send_request(url, &authorizer).await.unwrap(), "SECRET-access-2");
    }

    let (server, directory) = (MockAuthServer::start().await, TestDirectory::new());
    log_in_and_detach(&server, &Store::folder(directory.root())).await;
    server.expire_token();
    let delivery_guard = server.token_delivery.write().await;
    let children = [(); PROCESS_COUNT].map(|()| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "refresh::processes_share_one_refresh"]).stdout(Stdio::null());
        command
            .env(SERVER_VARIABLE, server.url().as_str())
            .env("TERCET_LOGIN_DIR", directory.root());
        tokio::task::spawn_blocking(move || command.status().unwrap())
    });
    // The first refresh is delayed until every child has started its refresh.
    while server.find_requests(crate::mock_server::ISSUER_METADATA).len() <= PROCESS_COUNT {
        assert!(!children.iter().any(|child| child.is_finished()), "a copy ended early");
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    drop(delivery_guard);
    for status in join_all(children).await {
        assert!(status.unwrap().success());
    }
    assert_eq!(
        server.get_field_values("/token", "grant_type"),
        ["authorization_code", "refresh_token"]
    );
}
