//! An access rule's exception applies to every encoding of a value.

use serde_json::json;
use tercet::prelude::*;
use tercet::provider::Permissions;

use super::{assert_contains, declare_query, load_fixture};

struct ExceptCustomer;

impl Permissions for ExceptCustomer {
    fn may_read(&self, uri: &str) -> bool {
        !self.is_excepted(uri)
    }

    fn is_excepted(&self, uri: &str) -> bool {
        uri == "orders://7"
    }

    fn has_exceptions(&self) -> bool {
        true
    }

    fn may_access(&self, _: &str) -> bool {
        true
    }
}

#[tokio::test]
async fn excepted_uri_is_denied_in_every_encoding_and_primitive() {
    let context = Context::default().with_permissions(ExceptCustomer);
    for keywords in ["type = 'array', items.type = 'number'", "type = 'array'"] {
        let params = format!("ids = {{ {keywords} }}, n = {{ type = 'integer', default = 9 }}");
        let entry = declare_query("SELECT id FROM orders WHERE id IN (:ids) LIMIT :n", &params);
        let fixture =
            load_fixture(&(entry + "resource = 'orders://{ids}{?n}'\nprompt = 'a'")).await;
        let routes = &fixture.routes;
        routes.read("orders://1,70", &context).await.unwrap();
        for ids in ["007", "7.0", "7e0", "%2B7", "1,7"] {
            let error = routes.read(&format!("orders://{ids}"), &context).await.unwrap_err();
            assert!(error.is_resource_not_found(), "{ids}: {error}");
        }
        let outcome = routes.call("query", json!({ "ids": [1, 7] }).into(), &context).await;
        assert_contains(outcome.unwrap().done().unwrap().unwrap_err(), "Not found");
        let arguments = serde_json::from_value(json!({ "ids": "[7]" })).unwrap();
        assert_eq!(routes.prompt("a", arguments, &context).await.unwrap_err().code(), 403);
    }
}
