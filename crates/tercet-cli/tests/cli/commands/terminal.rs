//! The commands on a pseudo-terminal of 60 columns.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use serde_json::{Value, json};
use tercet_testing::{assert_contains, wait_until};

use crate::support::{Process, TestProject, parse_json};

/// Mock server cases that elicit with the file `question`, and save the reply to the file `answer`.
pub(super) const ELICIT_CASES: &str = r#"*tools/call*)
    send "\"id\":\"q\",\"method\":\"elicitation/create\",\"params\":$(cat question)"
    IFS= read -r answer && printf '%s' "$answer" >answer && reply "$(cat result)" ;;"#;

pub(super) struct Terminal {
    pub(super) process: Process,
    input: File,
    output: Arc<Mutex<Vec<u8>>>,
    read_offset: usize,
}

impl Terminal {
    pub(super) fn start(command: &mut Command) -> Self {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        fcntl_setfd(&master, FdFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let name = ptsname(&master, []).unwrap();
        let device = File::options()
            .read(true)
            .write(true)
            .open(OsStr::from_bytes(name.as_bytes()))
            .unwrap();
        tcsetwinsize(&device, Winsize { ws_row: 24, ws_col: 60, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        let clone_device = || device.try_clone().unwrap();
        let process = Process(
            command
                .stdin(clone_device())
                .stdout(clone_device())
                .stderr(clone_device())
                .spawn()
                .unwrap(),
        );

        let (input, output) = (File::from(master), Arc::new(Mutex::new(Vec::new())));
        let (mut reader, buffer) = (input.try_clone().unwrap(), output.clone());
        thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = reader.read(&mut chunk) {
                buffer.lock().unwrap().extend(&chunk[..length]);
            }
        });
        Self { process, input, output, read_offset: 0 }
    }

    fn without_color(project: &TestProject, line: &str) -> Self {
        Self::start(project.build_command(line).env("NO_COLOR", "1"))
    }

    /// Waits for `text`, and returns the output from the previous wait through `text`.
    #[track_caller]
    pub(super) fn wait_for_text(&mut self, text: &str) -> String {
        let read_new_text = || {
            String::from_utf8_lossy(&self.output.lock().unwrap()[self.read_offset..]).into_owned()
        };
        wait_until(|| read_new_text().contains(text));
        let text_read = read_new_text().split_inclusive(text).next().unwrap().to_owned();
        self.read_offset += text_read.len();
        text_read.replace("\r\n", "\n")
    }

    #[track_caller]
    pub(super) fn answer_prompt(&mut self, prompt: &str, keys: &str) -> &mut Self {
        self.wait_for_text(prompt);
        self.input.write_all(keys.as_bytes()).unwrap();
        self
    }
}

/// Returns the server's elicitation result for `request` after `interact` has typed the input.
fn run_elicitation(request: Value, interact: impl FnOnce(&mut Terminal)) -> Value {
    let project = TestProject::with_mock_server(ELICIT_CASES);
    project.write("question", request.to_string());
    let mut terminal = Terminal::without_color(&project, "call t -- sh server");
    terminal.wait_for_text("t (sh) asks: ");
    interact(&mut terminal);
    terminal.process.assert_exits_cleanly();
    parse_json(&project.read_or_empty("answer"))["result"].take()
}

#[test]
fn form_is_prompted_validated_and_confirmed() {
    let properties = json!({
        "code": { "type": "string" },
        "day": { "type": "string", "format": "date" },
        "age": { "type": "integer", "minimum": 0, "default": 30 },
        "news": { "type": "boolean" },
        "colours": { "type": "array", "items": { "anyOf": [{ "const": "r", "title": "Red" }, { "const": "g", "title": "Green" }] } },
    });
    let schema = json!({ "type": "object", "properties": properties, "required": ["code"] });
    let answer = run_elicitation(
        json!({ "message": "Who?\x1b[2J", "requestedSchema": schema }),
        |terminal| {
            terminal.wait_for_text(r"Who?\x1b[2J");
            terminal.answer_prompt("code: ", "\n").answer_prompt("is required", "007\n");
            terminal.answer_prompt("day (date", "soon\n").answer_prompt("soon\" is not", "\n");
            terminal.answer_prompt("Enter for 30", "-1\n").answer_prompt("minimum", "\n");
            terminal
                .answer_prompt("y/n", "y\n")
                .answer_prompt("r (Red)", "r, g\n")
                .answer_prompt("Send this?", "e\n");
            terminal
                .answer_prompt("code", "\n")
                .answer_prompt("day", "\n")
                .answer_prompt("age", "31\n")
                .answer_prompt("news", "\n")
                .answer_prompt("colours", "\n");
            terminal.answer_prompt("Send this?", "y\n");
        },
    );
    let content = json!({ "code": "007", "age": 31, "news": true, "colours": ["r", "g"] });
    assert_eq!(answer, json!({ "action": "accept", "content": content }));
}

#[test]
fn only_explicit_yes_accepts() {
    let form_request =
        json!({ "message": "Delete?", "requestedSchema": { "type": "object", "properties": {} } });
    let url_request =
        json!({ "mode": "url", "message": "Pay", "url": "https://bank.example@shop.example/" });
    for (request, prompt, keys, action) in [
        (&form_request, "Go ahead?", "\nn\n", "decline"),
        (&form_request, "Go ahead?", "\x04", "cancel"),
        (&url_request, "This page is on shop.example.", "yes\n", "accept"),
    ] {
        let answer =
            run_elicitation(request.clone(), |terminal| _ = terminal.answer_prompt(prompt, keys));
        assert_eq!(answer["action"], action);
    }
}

#[test]
fn input_request_without_terminal_is_not_accepted() {
    let project = TestProject::with_mock_server(ELICIT_CASES);
    project.write(
        "question",
        r#"{"message":"Delete?","requestedSchema":{"type":"object","properties":{}}}"#,
    );
    let output = project.run_with_input("y\n", "call t -- sh server");
    assert!(
        !output.stderr.contains("Go ahead?") && !project.read_or_empty("answer").contains("accept"),
        "{output:?}"
    );
    assert!(
        output.status == Some(3)
            || parse_json(&project.read_or_empty("answer"))["error"].is_object(),
        "{output:?}"
    );
}

#[test]
fn progress_is_rendered_as_bar() {
    let project = TestProject::with_mock_server(
        r#"*tools/call*) token=${line#*\"progressToken\":}
           send "\"method\":\"notifications/progress\",\"params\":{\"progressToken\":${token%%[,\}]*},\"progress\":1,\"total\":4,\"message\":\"a\\u0007\"}"
           until [ -e seen ]; do sleep 0.01; done; reply "$(cat result)" ;;"#,
    );
    let mut terminal = Terminal::start(&mut project.build_command("call t -- sh server"));
    terminal.wait_for_text(" 25%");
    terminal.wait_for_text(r"a\x07");
    project.write("seen", "");
    terminal.wait_for_text("\x1b[2Kdone");
}

#[test]
fn terminal_output_respects_no_color_and_width() {
    let project = TestProject::new();
    assert_contains(
        Terminal::start(&mut project.build_command("list --demo")).wait_for_text("--show"),
        "\x1b[36m",
    );
    let output = Terminal::without_color(&project, "list --demo").wait_for_text("--show");
    assert!(
        !output.contains('\x1b') && output.lines().all(|line| line.chars().count() <= 60),
        "{output}"
    );

    let wide_query = "call run_sql_query query='select * from orders limit 2' --demo";
    assert_contains(
        Terminal::without_color(&project, wide_query).wait_for_text("2 rows"),
        "\n\nid           2\ncustomer_id  ",
    );
}

#[test]
fn host_config_snippet_contains_no_secret() {
    let project = TestProject::with_mock_server("");
    let line = "serve --env KEY=hunter2 -- sh server postgres://me:hunter2@db.example/shop \
        --api-key hunter2 --token=hunter2";
    let banner = Terminal::without_color(&project, line).wait_for_text("Ctrl+C");
    assert!(!banner.contains("hunter2"), "{banner}");
    for expected in ["--env=KEY=${KEY}", "${TERCET_DB_EXAMPLE_SHOP_URL}", "may be secret"] {
        assert_contains(&banner, expected);
    }
}
