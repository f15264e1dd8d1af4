//! The requests that arguments give.

use serde_json::{Value, json};
use tercet::RawJson;
use tercet_testing::provider::read_resource;
use tercet_testing::{assert_contains, assert_contains_all};

use super::{Fixture, build_document, get_tool};

async fn open_parameters(path: &str, parameters: Value) -> Fixture {
    Fixture::new(&build_document("get", path, json!({ "parameters": parameters }))).await
}

async fn open_body(media_type: &str, content: Value) -> Fixture {
    let operation = json!({ "requestBody": { "content": { media_type: content } } });
    Fixture::new(&build_document("post", "/a", operation)).await
}

/// The expected texts are those of the style examples in OpenAPI 3.2.
#[tokio::test]
async fn each_style_is_serialised_as_specified() {
    let values = [json!("blue"), json!(["blue", "black"]), json!({ "R": 100, "G": 200 })];
    for (position, style, explode, expected) in [
        ("path", "matrix", false, [";c=blue", ";c=blue,black", ";c=R,100,G,200"]),
        ("path", "matrix", true, [";c=blue", ";c=blue;c=black", ";R=100;G=200"]),
        ("path", "label", false, [".blue", ".blue,black", ".R,100,G,200"]),
        ("path", "label", true, [".blue", ".blue.black", ".R=100.G=200"]),
        ("path", "simple", false, ["blue", "blue,black", "R,100,G,200"]),
        ("path", "simple", true, ["blue", "blue,black", "R=100,G=200"]),
        ("header", "simple", false, ["blue", "blue,black", "R,100,G,200"]),
        ("header", "simple", true, ["blue", "blue,black", "R=100,G=200"]),
        ("query", "form", false, ["c=blue", "c=blue,black", "c=R,100,G,200"]),
        ("query", "form", true, ["c=blue", "c=blue&c=black", "R=100&G=200"]),
        ("query", "spaceDelimited", false, ["c=blue", "c=blue%20black", "c=R%20100%20G%20200"]),
        ("query", "pipeDelimited", false, ["c=blue", "c=blue%7Cblack", "c=R%7C100%7CG%7C200"]),
        (
            "query",
            "deepObject",
            true,
            ["c=blue", "c%5B%5D=blue&c%5B%5D=black", "c%5BR%5D=100&c%5BG%5D=200"],
        ),
        ("cookie", "form", false, ["c=blue", "c=blue,black", "c=R,100,G,200"]),
        ("cookie", "cookie", true, ["c=blue", "c=blue; c=black", "R=100; G=200"]),
    ] {
        let parameter = json!({ "name": "c", "in": position, "style": style, "explode": explode, "schema": {} });
        let fixture =
            open_parameters(if position == "path" { "/{c}" } else { "/" }, json!([parameter]))
                .await;
        for (value, expected) in values.iter().zip(expected) {
            let request = fixture.send_arguments(json!({ "c": value })).await;
            let actual = match position {
                "header" => request.header("c").unwrap(),
                "cookie" => request.header("cookie").unwrap(),
                _ => request.target.trim_start_matches(['/', '?']),
            };
            assert_eq!(actual, expected, "{position} {style} {explode}");
        }
    }
}

#[tokio::test]
async fn swagger_collection_formats_and_form_data_are_sent() {
    let build_list = |name: &str, position, format: Option<&str>| json!({ "name": name, "in": position, "type": "array", "collectionFormat": format });
    let mut parameters = Vec::from_iter(
        ["ssv", "tsv", "pipes", "multi"].map(|name| build_list(name, "query", Some(name))),
    );
    parameters
        .extend([build_list("csv", "query", None), build_list("tags", "formData", Some("multi"))]);
    let mut document = build_document("post", "/a", json!({ "parameters": parameters }));
    document["openapi"] = json!("2.0");
    let list = json!([1, 2]);
    let arguments = json!({ "ssv": list, "tsv": list, "pipes": list, "multi": list, "csv": list, "body": { "tags": ["a b", "c&d"] } });
    let request = Fixture::new(&document).await.send_arguments(arguments).await;
    assert_eq!(request.target, "/a?ssv=1%202&tsv=1%092&pipes=1%7C2&multi=1&multi=2&csv=1,2");
    assert_eq!(request.header("content-type"), Some("application/x-www-form-urlencoded"));
    assert_eq!(request.body, b"tags=a%20b&tags=c%26d");
}

#[tokio::test]
async fn content_querystring_and_reserved_characters_are_encoded() {
    let fixture = open_parameters(
        "/a?fixed=1#fragment",
        json!([
            { "name": "json", "in": "query", "content": { "application/json": {} } },
            { "name": "raw", "in": "query", "allowReserved": true, "schema": {} },
            { "name": "rest", "in": "querystring", "content": { "application/x-www-form-urlencoded": {} } },
        ]),
    )
    .await;
    let arguments = json!({ "json": { "a": [1] }, "raw": "a/b:c&d#e%20%", "rest": { "x": "1 2" } });
    let expected = "/a?fixed=1&json=%7B%22a%22%3A%5B1%5D%7D&raw=a/b:c%26d%23e%20%25&x=1%202";
    assert_eq!(fixture.send_arguments(arguments).await.target, expected);
}

#[tokio::test]
async fn every_digit_of_a_number_is_sent() {
    let operation = json!({
        "parameters": [{ "name": "q", "in": "query", "schema": { "type": "number" } }],
        "requestBody": { "content": { "application/json": {} } },
    });
    let fixture = Fixture::new(&build_document("put", "/{id}", operation)).await;
    let body = r#"{"z":0.10000000000000000000001,"a":null}"#;
    let arguments = format!(r#"{{"id":123456789012345678901234567890,"q":1.10,"body":{body}}}"#);
    let request = fixture.send_arguments(RawJson::parse(arguments).unwrap()).await;
    assert_eq!(request.target, "/123456789012345678901234567890?q=1.10");
    assert_eq!(request.body, body.as_bytes());
}

#[tokio::test]
async fn clashing_and_illegal_names_get_distinct_arguments() {
    let parameters = [
        ("id", "query"),
        ("id", "path"),
        ("id", "header"),
        ("body", "query"),
        ("page[size]", "query"),
        ("Host", "header"),
    ];
    let parameters = parameters.map(|(name, position)| json!({ "name": name, "in": position }));
    let operation =
        json!({ "parameters": parameters, "requestBody": { "content": { "text/plain": {} } } });
    let fixture = Fixture::new(&build_document("post", "/{id}", operation)).await;
    let tool = get_tool(&fixture.api, "run").await;
    let names = Vec::from_iter(tool["inputSchema"]["properties"].as_object().unwrap().keys());
    assert_eq!(names, ["id", "query_id", "query_body", "page_size", "header_id", "body"]);
    let arguments = json!({ "id": 1, "query_id": 2, "header_id": 3, "query_body": null, "page[size]": 4, "body": "é" });
    let request = fixture.send_arguments(arguments).await;
    assert_eq!((&*request.target, request.header("id")), ("/1?id=2&page%5Bsize%5D=4", Some("3")));
    assert_eq!(request.body, "é".as_bytes());
    assert_contains(
        fixture.get_rejection(json!({ "id": 1, "Host": "a" })).await,
        "no such parameter",
    );
}

#[tokio::test]
async fn argument_cannot_leave_the_path_or_add_a_header() {
    let parameters = json!([{ "name": "h", "in": "header" }, { "name": "c", "in": "cookie", "style": "cookie" }]);
    let mut document = build_document("get", "/users/{id}", json!({ "parameters": parameters }));
    document["paths"]["/users/export"] = json!({ "get": { "operationId": "exportUsers" } });
    for path in ["/users/{id}.csv", "/users/all users/"] {
        document["paths"][path] = json!({ "get": {} });
    }
    let fixture = Fixture::new(&document).await;
    for (arguments, expected) in [
        (json!({ "id": ".." }), "another path"),
        (json!({ "id": "a/../b" }), "another path"),
        (json!({ "id": "" }), "another path"),
        (json!({ "id": [] }), "another path"),
        (json!({ "id": "export" }), "another operation, `exportUsers`"),
        (json!({ "id": 1, "h": "a\r\nX-Admin: 1" }), "line break"),
        (json!({ "id": 1, "c": "a; admin=1" }), "another cookie"),
        (json!({ "id": "7.csv" }), "another operation"),
        (json!({ "id": "all users" }), "another operation"),
        (json!({}), "required"),
    ] {
        assert_contains(fixture.get_rejection(arguments).await, expected);
    }
    let request = fixture.send_arguments(json!({ "id": "@a/b?c#d%2e" })).await;
    assert_eq!(request.target, "/users/%40a%2Fb%3Fc%23d%252e");
    assert!(read_resource(&fixture.api, "api://test/users/%2E%2E").await.is_err());
}

#[tokio::test]
async fn form_follows_its_encoding() {
    let encoding = json!({ "deep": { "style": "deepObject" }, "csv": { "explode": false } });
    let fixture =
        open_body("application/x-www-form-urlencoded", json!({ "encoding": encoding })).await;
    let body = json!({ "deep": [{ "a": { "b": true } }], "csv": [1, 2], "list": [1, 2], "json": { "a": 1 }, "no": null });
    let expected = "deep%5B0%5D%5Ba%5D%5Bb%5D=true&csv=1,2&list=1&list=2&json=%7B%22a%22%3A1%7D";
    assert_eq!(fixture.send_arguments(json!({ "body": body })).await.body, expected.as_bytes());
}

#[tokio::test]
async fn multipart_has_files_json_and_text() {
    let files = json!({ "type": "array", "items": { "type": "string", "format": "binary" } });
    let fixture =
        open_body("multipart/form-data", json!({ "schema": { "properties": { "files": files } } }))
            .await;
    let body = json!({ "files": ["AQI=", "data:text/csv;name=a%22.csv;base64,YSxi"], "meta": { "a": 1 }, "x\r\ny": 2 });
    let request = fixture.send_arguments(json!({ "body": body })).await;
    let boundary = request
        .header("content-type")
        .unwrap()
        .strip_prefix("multipart/form-data; boundary=")
        .unwrap();
    assert_contains_all(
        request.to_text(),
        &[
            "name=\"files\"; filename=\"files\"\r\nContent-Type: application/octet-stream\r\n\r\n\u{1}\u{2}\r\n",
            "name=\"files\"; filename=\"a%22.csv\"\r\nContent-Type: text/csv\r\n\r\na,b\r\n",
            "name=\"meta\"\r\nContent-Type: application/json\r\n\r\n{\"a\":1}\r\n",
            &format!("name=\"x%0D%0Ay\"\r\n\r\n2\r\n--{boundary}--\r\n"),
        ],
    );
    assert_contains(
        fixture.get_rejection(json!({ "body": { "files": ["not base64"] } })).await,
        "`body.files`",
    );
}

#[tokio::test]
async fn binary_body_is_decoded_from_base64() {
    let request =
        open_body("image/png", json!({})).await.send_arguments(json!({ "body": "AP8=" })).await;
    assert_eq!(
        (request.header("content-type"), &request.body[..]),
        (Some("image/png"), &[0, 255][..])
    );
}

#[tokio::test]
async fn path_parameter_after_a_colon_or_in_the_query_is_sent() {
    let list = json!({ "name": "tags[]", "in": "query", "schema": { "type": "array" } });
    let parameters = json!([{ "name": "id", "in": "path" }, { "name": "q", "in": "path" }, list]);
    let fixture = open_parameters("/a/:id/:other?q={q}", parameters).await;
    let request = fixture.send_arguments(json!({ "id": 7, "q": "x y", "tags[]": "[1,2]" })).await;
    assert_eq!(request.target, "/a/7/:other?tags%5B%5D=1&tags%5B%5D=2&q=x%20y");
}

#[tokio::test]
async fn underspecified_body_is_sent_in_its_evident_format() {
    let swagger = json!({ "consumes": "application/xml", "parameters": [{ "in": "body", "type": "string" }] });
    let multipart = json!({ "multipart/form-data": { "encoding": { "a": { "contentType": "application/json" } } } });
    for (operation, body, expected) in [
        (json!({ "requestBody": { "required": true } }), json!(r#"{"a":1}"#), "\n{\"a\":1}"),
        (json!({ "requestBody": { "schema": { "type": "string" } } }), json!("{}"), "\n\"{}\""),
        (swagger, json!("<a/>"), "\n<a/>"),
        (
            json!({ "requestBody": { "content": multipart } }),
            json!({ "a": "x" }),
            "application/json\r\n\r\n\"x\"",
        ),
    ] {
        let fixture = Fixture::new(&build_document("post", "/a", operation)).await;
        assert_contains(fixture.send_arguments(json!({ "body": body })).await.to_text(), expected);
    }
}

#[tokio::test]
async fn definition_changes_with_the_position_of_a_parameter() {
    let mut tools = Vec::new();
    for position in ["query", "header"] {
        let fixture = open_parameters("/a", json!([{ "name": "page", "in": position }])).await;
        tools.push(get_tool(&fixture.api, "run").await);
    }
    assert_ne!(tools[0], tools[1]);
}
