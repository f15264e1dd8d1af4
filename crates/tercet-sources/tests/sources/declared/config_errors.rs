//! Declarations that are rejected at load.

use super::{SECRET, assert_contains, try_load};

/// The members of an entry, the key path of its only error, and part of the message.
const CASES: &[(&str, &str, &str)] = &[
    ("tool = 't'", "", "needs a body"),
    ("text = 'x'", "", "not exposed"),
    ("tool = 't', text = 'x', sql = 'SELECT 1'", "text", "one body"),
    ("tool = 'get sales', text = 'x'", "tool", "ASCII letters"),
    ("prompt = '', text = 'x'", "prompt", "ASCII letters"),
    ("resource = 'my_sales://x', text = 'x'", "resource", "scheme"),
    ("resource = 'a://b c', text = 'x'", "resource", "not a URI"),
    ("resource = 'a://{mnth}', text = '{month}', params.month = {}", "resource", "mean `month`"),
    ("resource = 'a://b', text = '{x}', params.x = {}", "resource", "no `{x}`"),
    ("tool = 't', text = '{print}'", "text", "`{{print}}`"),
    ("tool = 't', text = '{{ x }}', params.x = {}", "text", "single braces"),
    ("tool = 't', text = 'x', params.x = {}", "params.x", "is unused"),
    ("tool = 't', text = 'x', params.a-b = {}", "params.a-b", "name is ASCII"),
    ("tool = 't', text = '{x}', params.x.pattern = '('", "params.x", "not valid JSON Schema"),
    ("tool = 't', text = '{x}', params.x.default = 1", "params.x.default", "default is invalid"),
    ("tool = 't', text = '{x}', params.x.maximum = 5", "params.x.maximum", "`type = \"integer\"`"),
    ("tool = 't', text = '{x}', params.x.items = {}", "params.x.items", "`type = \"array\"`"),
    (
        "tool = 't', text = '{x}', params.x = { type = 'array', pattern = '^a$' }",
        "params.x.pattern",
        "under `items`",
    ),
    (
        "tool = 't', text = '{x}', params.x = { type = 'array', items = { type = 'string', minimum = 1 } }",
        "params.x.items.minimum",
        "checks nothing",
    ),
    (
        "tool = 't', text = '{x}', params.x = { default = '', required = true }",
        "params.x.required",
        "not required",
    ),
    ("tool = 't', text = 'x', priority = 1", "priority", "without `resource`"),
    ("tool = 't', text = 'x', cwd = '.'", "cwd", "no effect on `text`"),
    ("tool = 't', text = 'x', mime_type = 'markdown'", "mime_type", "written like"),
    ("tool = 't', sql = 'SELECT 1', mime_type = 'text/csv'", "mime_type", "is JSON"),
    ("tool = 't', sql = 'SELECT 1', database = 'shpo'", "database", "mean `shop`"),
    ("tool = 't', sql = 'SELECT * FROM itmes'", "sql", "mean `items`"),
    ("tool = 't', sql = 'SELECT :x'", "sql", "no parameter `x`"),
    ("tool = 't', sql = 'DELETE FROM items'", "sql", "read-only"),
    (
        "prompt = 'p', text = '{x}', params.x.complete = 'SELECT nope FROM items'",
        "params.x.complete",
        "nope",
    ),
    ("resource = 'a:b', sql = 'DELETE FROM items', writes = true", "resource", "Only a tool"),
    ("prompt = 'p', sql = 'DELETE FROM items', writes = true", "prompt", "Only a tool"),
    ("resource = 'a:b', command = ['date']", "resource", "`writes = false`"),
    (
        "prompt = 'p', http = { method = 'post', url = 'http://localhost/' }",
        "prompt",
        "`writes = false`",
    ),
    ("tool = 't', http = { method = 'GTE', url = 'http://localhost/' }", "http.method", "one of"),
    ("tool = 't', http = { url = 'http://localhost/', json = {} }", "http.json", "no body"),
    ("tool = 't', http.url = 'ftp://${TOKEN}'", "http.url", "`https://`"),
    ("tool = 't', http.url = '${BASE}/a'", "http.url", "`BASE` is not set"),
    ("tool = 't', http.url = '{x}', params.x = {}", "http.url", "choose the host"),
    ("tool = 't', http.url = 'http://localhost{x}', params.x = {}", "http.url", "choose the host"),
    (
        "tool = 't', http.url = 'http://localhost:{x}/', params.x = {}",
        "http.url",
        "choose the host",
    ),
    ("tool = 't', http.url = 'http:///{x}', params.x = {}", "http.url", "choose the host"),
    (
        "tool = 't', http.url = 'http://localhost/{x}', params.x.required = false",
        "http.url",
        "may be omitted",
    ),
    (
        "tool = 't', http = { url = 'http://localhost/', headers.Host = '{x}' }, params.x = {}",
        "http.headers.Host",
        "the host",
    ),
    ("tool = 't', command = ['{x}'], params.x = {}", "command.0", "the program"),
    ("tool = 't', command = ['ls', '-{x}'], params.x = {}", "command.1", "an option"),
    ("tool = 't', command = ['ls', '--no-{x}'], params.x = {}", "command.1", "an option"),
    (
        "tool = 't', command = ['/bin/bash', '-ec', 'echo {x}'], params.x = {}",
        "command.2",
        "as code",
    ),
    (
        "tool = 't', command = ['env', 'python3.11', '-c', '{x}'], params.x = {}",
        "command.3",
        "as code",
    ),
    (
        "tool = 't', command = ['ls', ['{x}', '{y}']], params = { x.type = 'array', y.type = 'array' }",
        "command.1",
        "one list",
    ),
    ("tool = 't', command = ['ls'], cwd = '${TOKEN}'", "cwd", "/${TOKEN}."),
];

#[tokio::test]
async fn invalid_entry_reports_one_error_at_its_key() {
    for (members, keys, expected) in CASES {
        let errors = try_load(&format!("e = {{ {members} }}")).await.err().expect(members);
        let [error] = &errors[..] else { panic!("{members}: {errors:#?}") };
        assert_eq!(
            (&*error.keys[0], &*error.keys[1..].join(".")),
            ("e", *keys),
            "{members}: {error:?}"
        );
        assert_contains(&error.message, expected);
        assert!(!error.message.contains(SECRET));
    }
}

#[tokio::test]
async fn all_errors_are_reported_together() {
    let entries = "
        a = { text = '{x}', tool = 't', resource = 'r://{x}', params.x = {} }
        b = { text = '{y}', tool = 't', resource = 'r://{y}', params.y = {} }
        c = { sql = 'SELECT * FROM nowhere', tool = 'a b' }";
    let errors = try_load(entries).await.err().unwrap();
    let keys: Vec<_> = errors.iter().map(|error| error.keys.join(".")).collect();
    assert_eq!(keys, ["b.tool", "b.resource", "c.tool", "c.sql"]);
}

#[tokio::test]
async fn config_error_suggests_no_tool() {
    let errors = try_load("e = { tool = 't', sql = 'SELECT * FROM zzz' }").await.err().unwrap();
    assert!(errors[0].message.ends_with("zzz."), "{errors:?}");
}
