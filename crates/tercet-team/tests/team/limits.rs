//! The limits on each caller's request rate and open requests.

use std::num::NonZeroU32;

use tercet_testing::{wait_until_async, with_timeout};

use crate::support::{TestServer, build_policy, get_header};

#[tokio::test]
async fn rate_limit_rejects_caller_after_burst() {
    let mut policy = build_policy();
    policy.limits.rate = NonZeroU32::MIN;
    let server = TestServer::start(policy).await;
    let mut accepted_count = 0;
    let rejection = with_timeout(async {
        loop {
            match server.list_tools("staff").await {
                response if response.status() == 200 => accepted_count += 1,
                response => break response,
            }
        }
    });
    let rejection = rejection.await;
    assert_eq!(rejection.status(), 429);
    assert!(accepted_count >= 10, "{accepted_count}");
    assert!(get_header(&rejection, "retry-after").parse::<u32>().unwrap() >= 1);
    assert_eq!(server.list_tools("admin").await.status(), 200);
}

#[tokio::test]
async fn subscription_counts_against_caller_limit_until_closed() {
    let mut policy = build_policy();
    policy.limits.max_open = 1;
    let server = TestServer::start(policy.clone()).await;
    let subscription = server.subscribe("staff").await;
    assert_eq!(server.list_tools("staff").await.status(), 429);
    assert_eq!(server.list_tools("admin").await.status(), 200);

    // An edit of the limits keeps the count.
    policy.limits.rate = NonZeroU32::new(500).unwrap();
    server.deployment.apply_policy(policy);
    assert_eq!(server.list_tools("staff").await.status(), 429);
    drop(subscription);
    wait_until_async(async || server.list_tools("staff").await.status() == 200).await;
}
