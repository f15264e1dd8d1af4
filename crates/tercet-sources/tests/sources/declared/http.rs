use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::LazyLock;

use serde_json::json;
use tercet_testing::http::MockServer;
use tercet_testing::provider::to_value;

use super::{SECRET, assert_contains, load_fixture};

/// Starts a server that answers every request with the status line and headers `head`, and `body`.
fn start_static_api(head: impl Into<String>, body: &'static [u8]) -> MockServer {
    let head = head.into();
    MockServer::start_raw(move |_, stream| send_reply(stream, &head, body))
}

fn send_reply(stream: &mut TcpStream, head: &str, body: &[u8]) {
    let head = format!("HTTP/1.1 {head}\r\nConnection: close\r\n\r\n");
    let _ = stream.write_all(&[head.as_bytes(), body].concat());
}

#[tokio::test]
async fn values_are_encoded_for_url_query_header_and_body() {
    let api = start_static_api("200 OK", b"done");
    let fixture = load_fixture(&format!(
        r#"[a]
        tool = "a"
        params = {{ x = {{}}, n.type = "integer", tags.type = "array", no.required = false }}
        [a.http]
        method = "put"
        url = "{}/v1/{{x}}?first={{x}}"
        query = {{ q = "{{x}}", tag = "{{tags}}", no = "{{no}}", size = 5, key = "${{TOKEN}}" }}
        headers = {{ X-Note = "is {{x}}", X-No = "{{no}}", Authorization = "Bearer ${{TOKEN}}" }}
        json = {{ x = "{{x}}", n = "{{n}}", text = "n={{n}}", no = "{{no}}", deep = [{{ tags = "{{tags}}" }}, true] }}"#,
        api.url()
    ))
    .await;
    let x = r#"a/b?c#d&e="f" @é{n}"#;
    assert_eq!(
        fixture.call("a", json!({ "x": x, "n": 7, "tags": ["p,q", 2] })).await.unwrap(),
        "done"
    );

    let request = &api.requests()[0].to_text();
    let encoded = "a%2Fb%3Fc%23d%26e%3D%22f%22%20%40%C3%A9%7Bn%7D";
    let query =
        format!("first={encoded}&q={encoded}&tag=p%2Cq&tag=2&size=5&key=s3cret%2F%2B%7Bid%7D");
    assert_eq!(request.lines().next().unwrap(), format!("PUT /v1/{encoded}?{query} HTTP/1.1"));
    for header in [
        format!("x-note: is {x}"),
        format!("authorization: Bearer {SECRET}"),
        "content-type: application/json".into(),
    ] {
        assert_contains(request, &format!("\r\n{header}\r\n"));
    }
    assert!(!request.contains("x-no:"));
    let body = json!({ "x": x, "n": 7, "text": "n=7", "deep": [{ "tags": ["p,q", 2] }, true] });
    assert_eq!(request.lines().last().unwrap(), body.to_string());

    let tool = fixture.get_tool("a").await;
    assert_eq!(tool["annotations"]["idempotentHint"], true);
    assert!(!tool.to_string().contains("s3cret"));
}

#[tokio::test]
async fn path_traversal_or_header_injection_sends_no_request() {
    let api = start_static_api("200 OK", b"done");
    let fixture = load_fixture(&format!(
        "[a]\ntool = 'a'\nresource = 'a:{{id}}'\nparams = {{ id = {{}}, h.default = 'h' }}\n\
         http = {{ url = '{}/users/{{id}}/card', headers.Cookie = 'a={{h}}' }}",
        api.url()
    ))
    .await;
    for id in ["..", ".", "", "/", "../admin", "a/../../b", r"..\x", "..;"] {
        assert_contains(fixture.call("a", json!({ "id": id })).await.unwrap_err(), "another path");
    }
    for h in ["a\r\nX: y", "a; admin=1"] {
        assert_contains(fixture.call("a", json!({ "id": "1", "h": h })).await.unwrap_err(), "`h`");
    }
    assert_eq!(fixture.read("a:%2E%2E").await.unwrap_err().code(), -32602);
    assert_eq!(api.requests().len(), 0);

    fixture.call("a", json!({ "id": "%2e%2e" })).await.unwrap();
    assert_contains(api.requests()[0].to_text(), "GET /users/%252e%252e/card ");
}

#[tokio::test]
async fn only_same_origin_redirect_is_followed() {
    let other_origin = start_static_api("200 OK", b"elsewhere");
    let redirect = format!("307 Moved\r\nLocation: {}/x?signature=abc", other_origin.url());
    let api = MockServer::start_raw(move |request, stream| match request.target.as_str() {
        "/near" => send_reply(stream, "302 Found\r\nLocation: /here", b""),
        "/loop" => send_reply(stream, "302 Found\r\nLocation: /loop", b""),
        "/away" => send_reply(stream, &redirect, b""),
        _ => send_reply(stream, "200 OK", b"here"),
    });
    let fixture = load_fixture(&format!(
        "[a]\ntool = 'a'\nparams.x = {{}}\nhttp = {{ url = '{}/{{x}}', headers.X-Key = '${{TOKEN}}' }}",
        api.url()
    ))
    .await;
    assert_eq!(fixture.call("a", json!({ "x": "near" })).await.unwrap(), "here");
    assert_contains(
        fixture.call("a", json!({ "x": "loop" })).await.unwrap_err(),
        "too many redirects",
    );
    assert_contains(
        fixture.call("a", json!({ "x": "away" })).await.unwrap_err(),
        &format!("to {},", other_origin.url()),
    );
    assert_eq!(other_origin.requests().len(), 0);
}

#[tokio::test]
async fn error_response_is_forwarded_with_secrets_redacted() {
    let api = MockServer::start_raw(|request, stream| {
        send_reply(stream, &format!("{} No", &request.target[1..4]), request.to_text().as_bytes())
    });
    let fixture = load_fixture(&format!(
        "[a]\ntool = 'a'\nresource = 'a:{{status}}'\nparams.status = {{}}\n\
         http = {{ url = '{}/{{status}}', query.key = '${{TOKEN}}', headers.X-Key = '${{TOKEN}}' }}",
        api.url()
    ))
    .await;
    let error = fixture.call("a", json!({ "status": "401" })).await.unwrap_err();
    assert_contains(&error, "answered 401 Unauthorized.\nGET /401?key=${TOKEN} ");
    assert!(!error.contains("s3cret"), "{error}");
    assert!(fixture.read("a:404").await.unwrap_err().is_resource_not_found());
    assert_eq!(fixture.read("a:422").await.unwrap_err().code(), -32602);
    let error = fixture.read("a:503").await.unwrap_err();
    assert_eq!((error.code(), error.message().contains("s3cret")), (-32603, false));
}

#[tokio::test]
async fn response_without_transcodable_charset_preserves_bytes() {
    for charset in ["utf-8", "binary"] {
        let api = start_static_api(
            format!("200 OK\r\nContent-Type: image/png; charset={charset}"),
            b"\x89PNG",
        );
        let fixture =
            load_fixture(&format!("a = {{ http.url = '{}', resource = 'a:a' }}", api.url())).await;
        assert_eq!(fixture.read("a:a").await.unwrap()["blob"], "iVBORw==", "{charset}");
    }
}

#[tokio::test]
async fn response_preserves_mime_type_and_characters() {
    let latin =
        start_static_api("200 OK\r\nContent-Type: text/csv; charset=ISO-8859-1", b"caf\xe9");
    let image = start_static_api("200 OK\r\nContent-Type: image/png", b"\x89PNG");
    let fixture = load_fixture(&format!(
        "a = {{ http.url = '{}', resource = 'a:a' }}\nb = {{ http.url = '{}', tool = 'b', resource = 'b:b' }}",
        latin.url(), image.url()
    ))
    .await;
    assert_eq!(
        fixture.read("a:a").await.unwrap(),
        json!({ "uri": "a:a", "text": "café", "mimeType": "text/csv" })
    );
    assert_eq!(fixture.read("b:b").await.unwrap()["blob"], "iVBORw==");
    let block = json!({ "type": "image", "data": "iVBORw==", "mimeType": "image/png" });
    assert_eq!(fixture.call_json("b", json!({})).await["content"][0], block);
}

#[tokio::test]
async fn image_is_not_subject_to_default_text_limit() {
    static PNG: LazyLock<Vec<u8>> =
        LazyLock::new(|| [b"\x89PNG\r\n\x1a\n", &[0, 0xe9].repeat(27_000)[..]].concat());
    let expected = to_value(tercet::protocol::Content::image(&*PNG, "image/png"));
    for mime_type in ["image/png", "image/png; charset=ISO-8859-1", "binary/octet-stream"] {
        let api = start_static_api(format!("200 OK\r\nContent-Type: {mime_type}"), &PNG);
        let fixture = load_fixture(&format!(
            "a = {{ http.url = '{0}', tool = 'a', resource = 'a:a' }}\n\
             b = {{ http.url = '{0}', tool = 'b', max_bytes = 50000 }}",
            api.url()
        ))
        .await;
        assert_eq!(fixture.call_json("a", json!({})).await["content"][0], expected);
        assert_eq!(fixture.read("a:a").await.unwrap()["blob"], expected["data"]);
        assert_contains(fixture.call("b", json!({})).await.unwrap_err(), "`max_bytes`");
    }

    let unbounded = MockServer::start_raw(|_, stream| {
        send_reply(stream, "200 OK\r\nContent-Type: image/png", b"");
        while stream.write_all(&[0; 1 << 16]).is_ok() {}
    });
    let fixture =
        load_fixture(&format!("a = {{ http.url = '{}', tool = 'a' }}", unbounded.url())).await;
    assert_contains(fixture.call("a", json!({})).await.unwrap_err(), "`max_bytes`");
}

#[tokio::test]
async fn unbounded_stalled_or_closed_response_ends_call() {
    let unbounded = MockServer::start_raw(|_, stream| {
        send_reply(stream, "200 OK", b"");
        while stream.write_all(&[b'x'; 8192]).is_ok() {}
    });
    let stalled = MockServer::start_raw(|_, stream| drop(stream.read(&mut [0])));
    let closing = MockServer::start_raw(|_, _| {});
    let fixture = load_fixture(&format!(
        "a = {{ http.url = '{}', tool = 'a' }}\nb = {{ http.url = '{}', tool = 'b', timeout = 0.2 }}\n\
         c = {{ http.url = '{}/?key=written', tool = 'c' }}",
        unbounded.url(), stalled.url(), closing.url()
    ))
    .await;
    assert_eq!(fixture.call("a", json!({})).await.unwrap().find("\n\n[Truncated"), Some(40_000));
    assert_eq!(
        fixture.call("b", json!({})).await.unwrap_err(),
        "Stopped at the time limit of 0.2 s. The operator can raise `timeout`."
    );
    let error = fixture.call("c", json!({})).await.unwrap_err();
    assert!(error.starts_with("The request failed") && !error.contains("written"), "{error}");
}

const OUTCOME_UNKNOWN: &str = "may have taken effect";

/// Returns the tool `write`, which posts to `url`, and the tool `read`, which gets it.
fn declare_requests(url: &str, keys: &str) -> String {
    let shared = format!("{keys}\nparams.path = {{}}\nhttp.url = '{url}/{{path}}'");
    format!(
        "[read]\ntool = 'read'\n{shared}\n[write]\ntool = 'write'\n{shared}\nhttp.method = 'POST'"
    )
}

#[tokio::test]
async fn failure_after_sent_write_reports_unknown_outcome() {
    let api = MockServer::start_raw(|request, stream| match request.target.as_str() {
        "/dropped" => {}
        "/cut" => send_reply(stream, "201 Created\r\nContent-Length: 100", b"{"),
        "/502" => send_reply(stream, "502 Bad Gateway", b""),
        "/504" => send_reply(stream, "504 Gateway Timeout", b""),
        "/see-missing" => send_reply(stream, "303 See Other\r\nLocation: /missing", b""),
        "/see-dropped" => send_reply(stream, "303 See Other\r\nLocation: /dropped", b""),
        "/see-away" => send_reply(stream, "303 See Other\r\nLocation: http://localhost:1/", b""),
        "/binary" => send_reply(stream, "200 OK\r\nContent-Type: image/png", &[0; 300]),
        "/empty" => send_reply(stream, "204 No Content", b""),
        _ => send_reply(stream, "404 Not Found", b""),
    });
    let keys = "max_bytes = 256\nnot_found_if_empty = true";
    let fixture = load_fixture(&declare_requests(api.url(), keys)).await;
    let paths = "dropped cut 502 504 see-missing see-dropped see-away binary empty";
    for (expected_count, path) in (1..).zip(paths.split(' ')) {
        let arguments = json!({ "path": path });
        assert_contains(
            fixture.call("write", arguments.clone()).await.unwrap_err(),
            OUTCOME_UNKNOWN,
        );
        let post_count = api.requests().iter().filter(|request| request.method == "POST").count();
        assert_eq!(post_count, expected_count, "{path}");
        let error = fixture.call("read", arguments).await.unwrap_err();
        assert!(!error.contains(OUTCOME_UNKNOWN), "{error}");
    }
    let error = fixture.call("write", json!({ "path": "missing" })).await.unwrap_err();
    assert_eq!(error, "The server answered 404 Not Found.");
}

#[tokio::test]
async fn timeout_reports_unknown_outcome_only_after_connecting() {
    let stalled = MockServer::start_raw(|_, stream| drop(stream.read(&mut [0])));
    let arguments = json!({ "path": "x" });
    let fixture = load_fixture(&declare_requests(stalled.url(), "timeout = 1")).await;
    assert_contains(fixture.call("write", arguments.clone()).await.unwrap_err(), OUTCOME_UNKNOWN);

    // This listener never answers the TLS handshake, and once it is closed it refuses connections.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let fixture = load_fixture(&declare_requests(&url, "timeout = 1")).await;
    let timed_out = fixture.call("write", arguments.clone()).await.unwrap_err();
    drop(listener);
    for error in [timed_out, fixture.call("write", arguments).await.unwrap_err()] {
        assert!(
            error.starts_with("The request failed") && !error.contains(OUTCOME_UNKNOWN),
            "{error}"
        );
    }
}

#[tokio::test]
async fn redirected_post_succeeds_only_if_its_body_was_delivered() {
    let api = MockServer::start_raw(|request, stream| match request.target.as_str() {
        "/long" => send_reply(stream, "200 OK", &[b'x'; 300]),
        "/done" => send_reply(stream, "200 OK", &request.to_text().as_bytes()[..4]),
        status => send_reply(stream, &format!("{} Moved\r\nLocation: /done", &status[1..]), b""),
    });
    let fixture = load_fixture(&declare_requests(api.url(), "max_bytes = 256")).await;
    let write = async |path| fixture.call("write", json!({ "path": path })).await;
    assert_eq!(write("303").await.unwrap(), "GET ");
    assert_eq!(write("308").await.unwrap(), "POST");
    assert_contains(write("301").await.unwrap_err(), "update the entry's `url`");
    assert_contains(write("long").await.unwrap(), "do not repeat it");
}

#[tokio::test]
async fn literal_key_in_request_is_redacted_from_errors() {
    let api = MockServer::start_raw(|request, stream| {
        send_reply(stream, "401 No", request.to_text().as_bytes())
    });
    let fixture = load_fixture(&format!(
        "[a]\ntool = 'a'\nparams.x = {{}}\n[a.http]\nmethod = 'POST'\n\
         url = '{}/{{x}}?api_key=made-up-1'\nquery = {{ token = 'made-up/2', keyword = '{{x}}' }}\n\
         headers.Authorization = 'Bearer made-up-3'\njson.login.password = 'made-up-4'",
        api.url()
    ))
    .await;
    let error = fixture.call("a", json!({ "x": "visible" })).await.unwrap_err();
    assert_contains(&error, "POST /visible?api_key=[hidden]");
    assert_contains(&error, "keyword=visible");
    assert!(!error.contains("made-up"), "{error}");
}

#[tokio::test]
async fn form_and_multipart_bodies_are_encoded() {
    let api = start_static_api("200 OK\r\nContent-Type: application/json", br#"{"id":1}"#);
    let fixture = load_fixture(&format!(
        r#"[form]
        tool = "form"
        params = {{ tags.type = "array", note.required = false }}
        http = {{ method = "POST", url = "{0}/", form = {{ tag = "{{tags}}", note = "{{note}}", n = 5 }} }}
        [upload]
        tool = "upload"
        params = {{ file.format = "binary", title = {{}} }}
        http = {{ method = "POST", url = "{0}/", multipart = {{ file = "{{file}}", title = "{{title}}" }} }}"#,
        api.url()
    ))
    .await;
    let result = fixture.call_json("form", json!({ "tags": ["a&b", "c d"] })).await;
    assert_eq!(result["structuredContent"], json!({ "id": 1 }));
    let arguments = json!({ "file": "data:text/csv;name=a.csv;base64,YSxi", "title": "YSxi" });
    fixture.call("upload", arguments).await.unwrap();

    let [form, upload] = &api.requests()[..] else { panic!("expected two requests") };
    assert_eq!(form.header("content-type"), Some("application/x-www-form-urlencoded"));
    assert_eq!(form.body, b"tag=a%26b&tag=c%20d&n=5");
    assert_contains(
        upload.to_text(),
        "filename=\"a.csv\"\r\nContent-Type: text/csv\r\n\r\na,b\r\n",
    );
    assert_contains(upload.to_text(), "name=\"title\"\r\n\r\nYSxi\r\n");
    let error = fixture.call("upload", json!({ "file": "a b", "title": "" })).await.unwrap_err();
    assert_contains(error, "`file`: expected a file's contents in base64");
}
