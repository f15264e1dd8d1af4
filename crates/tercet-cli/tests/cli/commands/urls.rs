use std::io::{BufRead, BufReader};
use std::process::Stdio;

use tercet_testing::assert_contains;
use tercet_testing::http::{MockServer, Response};

use crate::support::{Process, TERCET, TestProject, build_tercet_command};

#[test]
fn served_source_matches_direct_access() {
    let mut command = build_tercet_command(&["serve", "--demo", "--listen", "0"]);
    let mut server = Process(command.stderr(Stdio::piped()).spawn().unwrap());
    let banner = BufReader::new(server.0.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let url = banner.rsplit(' ').next().unwrap();
    let program = shlex::try_quote(TERCET).unwrap();

    let project = TestProject::new();
    for line in [
        "list --json",
        "call run_sql_query query='select * from products'",
        "read db://shop/tables/orders",
        "prompt analyze question=Why?",
    ] {
        let direct_output = project.run_command(&format!("{line} --demo")).expect_success();
        assert_eq!(
            project.run_command(&format!("{line} --from {url}")).expect_success(),
            direct_output
        );
        assert_eq!(
            project.run_command(&format!("{line} -- {program} serve --demo")).expect_success(),
            direct_output
        );
    }
    project
        .run_command(&format!("login {url} --no-browser"))
        .expect_status(3, "does not offer an OAuth login");
    project.run_command(&format!("login {url} --logout")).expect_warning("no login");
}

#[test]
fn headers_are_sent_and_secrets_are_redacted() {
    let server = MockServer::start(|_| Response::new(500));
    let address = server.address();
    let line =
        format!("list 'http://me:secret@{address}/mcp?key=secret' -H 'X-Key: secret: 2' --json");
    let output = TestProject::new()
        .run_command(&line)
        .expect_status(3, &format!("`http://{address}/mcp` answered 500"));
    assert!(!format!("{output:?}").contains("secret"), "{output:?}");
    assert_contains(&server.requests()[0].head, "x-key: secret: 2");
}

#[test]
fn unauthorized_response_suggests_login_command() {
    let server =
        MockServer::start(|_| Response::new(401).with_header("www-authenticate", "Bearer"));
    let url = format!("{}/mcp", server.url());
    TestProject::new()
        .run_command(&format!("list {url}"))
        .expect_status(3, &format!("tercet login {url}"));
}

#[test]
fn invalid_header_or_url_is_rejected_before_request() {
    let servers = [(); 2].map(|()| MockServer::start(|_| Response::new(500)));
    let [first, second] = servers.each_ref().map(MockServer::address);
    for (line, cause) in [
        (format!("http://{first} -H 'Bearer secret'"), "NAME: VALUE"),
        (format!("http://{first} http://{second} -H 'X-Key: secret'"), "several hosts"),
        ("--demo -H 'X-Key: secret'".into(), "given by URL"),
        ("http://me:secret@127.0.0.1:port".into(), "URL is invalid"),
    ] {
        assert!(
            !TestProject::new()
                .run_command(&format!("list {line}"))
                .expect_status(2, cause)
                .stderr
                .contains("secret")
        );
    }
    assert!(servers[0].requests().is_empty());
}
