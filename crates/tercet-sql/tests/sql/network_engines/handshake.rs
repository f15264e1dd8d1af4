//! Failures of a new connection, and the password command, against a mock PostgreSQL handshake.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use tercet_sql::{ConfiguredLimits, Database, Limits};
use tercet_testing::{assert_contains, assert_contains_all};

use super::open_url;

/// Serves each connection with `handler`, which gets the startup message, and returns the URL.
fn start_server(
    handler: impl Fn(&mut TcpStream, &str) -> io::Result<()> + Send + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://me@{}/shop?sslmode=disable", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = read_body(&mut stream).and_then(|startup| handler(&mut stream, &startup));
        }
    });
    url
}

fn read_body(stream: &mut TcpStream) -> io::Result<String> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut body = vec![0; u32::from_be_bytes(length) as usize - 4];
    stream.read_exact(&mut body)?;
    Ok(String::from_utf8_lossy(&body).into_owned())
}

fn send_message(stream: &mut TcpStream, tag: u8, body: &str) -> io::Result<()> {
    let length = (body.len() as u32 + 4).to_be_bytes();
    stream.write_all(&[&[tag][..], &length, body.as_bytes()].concat())
}

fn send_fatal_error(stream: &mut TcpStream, code: &str, message: &str) -> io::Result<()> {
    send_message(stream, b'E', &format!("SFATAL\0C{code}\0M{message}\0\0"))
}

/// Starts a server that rejects each password and quotes it. Returns its URL and the passwords.
fn start_rejecting_server() -> (String, Arc<Mutex<Vec<String>>>) {
    let passwords = Arc::new(Mutex::new(Vec::new()));
    let received = Arc::clone(&passwords);
    let url = start_server(move |stream, _| {
        send_message(stream, b'R', "\0\0\0\x03")?;
        stream.read_exact(&mut [0])?;
        let password = read_body(stream)?.trim_end_matches('\0').to_owned();
        received.lock().push(password.clone());
        send_fatal_error(stream, "28P01", &format!("invalid password {password}"))
    });
    (url, passwords)
}

async fn get_query_error(database: &Database) -> String {
    database.query("SELECT 1").await.unwrap_err().to_string()
}

#[tokio::test]
async fn redshift_is_named_when_it_rejects_the_startup_message() {
    let url = start_server(|stream, startup| {
        assert_contains(startup, "standard_conforming_strings\0on");
        send_message(stream, b'R', "\0\0\0\0")?;
        let message = r#"unrecognized configuration parameter "standard_conforming_strings""#;
        send_fatal_error(stream, "42704", message)
    });
    assert_contains_all(get_query_error(&open_url(&url)).await, &["Redshift", "backslash"]);
}

#[tokio::test]
async fn session_with_backslash_escapes_is_rejected() {
    for (parameter, reason) in [
        ("server_version\x008.0.2\0", "Redshift"),
        ("standard_conforming_strings\0off\0", "standard_conforming_strings off"),
    ] {
        let url = start_server(move |stream, _| {
            send_message(stream, b'R', "\0\0\0\0")?;
            send_message(stream, b'S', parameter)?;
            send_message(stream, b'Z', "I")
        });
        assert_contains(get_query_error(&open_url(&url)).await, reason);
    }
}

#[tokio::test]
async fn require_auth_withholds_the_password_from_another_method() {
    let (url, passwords) = start_rejecting_server();
    for methods in ["scram-sha-256,md5", "!password"] {
        let database = open_url(&format!("{url}&password=a&require_auth={methods}"));
        assert_contains(get_query_error(&database).await, "password, which require_auth forbids");
    }
    assert!(passwords.lock().is_empty());
}

#[tokio::test]
async fn silent_server_is_named_as_not_answering() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let timeout = Some(Duration::from_millis(50));
    let limits =
        Limits::DEFAULT.with_configured(ConfiguredLimits { timeout, ..Default::default() });
    for scheme in ["postgres", "mysql", "trino"] {
        let database = open_url(&format!("{scheme}://me@{address}")).with_limits(limits);
        let expected = format!("{address}: the server is not answering");
        assert_contains(get_query_error(&database).await, &expected);
        assert!(database.is_down());
    }
}

#[tokio::test]
async fn trino_analyze_is_rejected_before_connecting() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let database = open_url(&format!("trino://me@{}", listener.local_addr().unwrap()));
    let sql = "EXPLAIN ANALYZE VERBOSE ANALYZE format WITH (columns = ARRAY['a'])";
    assert_contains(database.query(sql).await.unwrap_err().to_string(), "ANALYZE writes");
}

#[tokio::test(start_paused = true)]
async fn connect_timeout_has_the_unit_of_its_driver() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    for (scheme, option, seconds) in [
        ("jdbc:mysql", "connectTimeout=2500", 2.5),
        ("mysql", "connect-timeout=3", 3.0),
        ("mysql", "timeout=1s500ms", 1.5),
        ("jdbc:postgresql", "connectTimeout=4", 4.0),
    ] {
        let url = format!("{scheme}://me@{}/shop?{option}", listener.local_addr().unwrap());
        let expected = format!("timed out after {seconds} s");
        assert_contains(get_query_error(&open_url(&url)).await, &expected);
    }
}

#[cfg(unix)]
mod password_command {
    use tercet_sql::PasswordCommand;
    use tercet_testing::TestDirectory;

    use super::*;

    fn open_with_script(url: &str, script: &str, directory: &TestDirectory) -> Database {
        let command = PasswordCommand::new("sh", ["-c", script]);
        let command = command.with_working_directory(directory.root());
        Database::open_with_password_command(url, command).unwrap()
    }

    #[tokio::test]
    async fn rejected_password_is_renewed_once_and_not_shown() {
        let ((url, passwords), directory) = (start_rejecting_server(), TestDirectory::new());
        let script = "echo >> runs; echo hunter$(grep -c '' runs)";
        let error = get_query_error(&open_with_script(&url, script, &directory)).await;
        assert_eq!(*passwords.lock(), ["hunter1", "hunter2"]);
        assert_contains_all(&error, &["invalid password [redacted]", "password_command"]);
    }

    #[tokio::test]
    async fn error_that_shares_a_prefix_with_the_token_is_shown_whole() {
        let message = "no route to shop.db.invalid from here";
        let url = start_server(move |stream, _| send_fatal_error(stream, "08006", message));
        let (script, directory) =
            ("echo 'shop.db.invalid:5432/?Action=connect'", TestDirectory::new());
        assert_contains(
            get_query_error(&open_with_script(&url, script, &directory)).await,
            message,
        );
    }

    #[tokio::test]
    async fn missing_program_error_names_the_fix() {
        let command = PasswordCommand::new("~/print-token", ["a"]);
        let database = Database::open_with_password_command(&start_rejecting_server().0, command);
        let error = get_query_error(&database.unwrap()).await;
        assert_contains_all(error, &["`print-token` was not found", "${HOME}"]);
    }

    #[tokio::test]
    async fn password_is_the_first_line_in_any_encoding() {
        for output in [&b" a b\r\nnotes\n"[..], b"\xef\xbb\xbf a b", b"\xff\xfe \0a\0 \0b\0\n\0"] {
            let ((url, passwords), directory) = (start_rejecting_server(), TestDirectory::new());
            directory.write("output", output);
            get_query_error(&open_with_script(&url, "cat output", &directory)).await;
            assert_eq!(*passwords.lock(), [" a b"]);
        }
    }

    #[tokio::test]
    async fn failure_is_named_without_the_output() {
        let ((url, passwords), directory) = (start_rejecting_server(), TestDirectory::new());
        for (script, reason) in [
            ("echo hunter2; echo hunter2 >&2; exit 3", "`sh` failed (exit status: 3)"),
            ("echo; echo hunter2", "no password"),
            ("yes hunter2", "more than 64 KiB"),
            (r"printf 'hunter2\377'", "binary data"),
        ] {
            let error = get_query_error(&open_with_script(&url, script, &directory)).await;
            assert_contains(&error, reason);
            assert!(!error.contains("hunter2"), "{error}");
        }
        assert!(passwords.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn slow_command_is_stopped() {
        let (url, directory) = (start_rejecting_server().0, TestDirectory::new());
        let error = get_query_error(&open_with_script(&url, "sleep 600", &directory)).await;
        assert_contains(error, "password_command `sh` did not finish within 20 s");
    }

    #[tokio::test]
    async fn concurrent_calls_share_a_failed_run() {
        let (url, directory) = (start_rejecting_server().0, TestDirectory::new());
        let database = open_with_script(&url, "echo run >> runs; exit 1", &directory);
        tokio::join!(get_query_error(&database), get_query_error(&database));
        assert_eq!(directory.read("runs"), "run\n");
        get_query_error(&database).await;
        assert_eq!(directory.read("runs"), "run\nrun\n");
    }
}
