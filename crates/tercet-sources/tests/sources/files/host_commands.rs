//! The commands of hosts as prompts.

use tercet::Provider;
use tercet::protocol::{Prompt, PromptMessage};
use tercet::provider::Context;
use tercet_sources::{PromptFiles, SecretFiles};

use super::support::*;

/// A directory with one prompt file.
struct Fixture {
    prompts: PromptFiles,
    definition: Prompt,
    _directory: ServedDirectory,
}

impl Fixture {
    async fn load(path: &str, source: &str) -> Self {
        let directory = ServedDirectory::new(&[(path, source), ("notes.txt", "private")]);
        let root = if path.starts_with('.') { path.rsplit_once('/').unwrap().0 } else { "" };
        let prompts =
            PromptFiles::open(directory.path(root)).unwrap_or_else(|errors| panic!("{errors}"));
        let catalog = prompts.catalog(&Context::default()).await.unwrap();
        let definition = catalog.prompts.iter().next().unwrap().clone();
        Self { prompts, definition, _directory: directory }
    }

    /// Returns the names of the arguments, separated by spaces.
    fn join_argument_names(&self) -> String {
        Vec::from_iter(self.definition.arguments().iter().map(|argument| argument.name())).join(" ")
    }

    async fn assert_text(&self, arguments: &[(&str, &str)], expected: &str) {
        let messages = get_prompt(&self.prompts, self.definition.name(), arguments).await;
        assert_eq!(messages.unwrap(), [PromptMessage::user(expected)]);
    }
}

#[tokio::test]
async fn manual_examples_render() {
    let manual = include_str!("../../../../../docs/guide/prompt-files.md");
    let source = manual.split("```markdown\n").nth(2).unwrap().split("```").next().unwrap();
    let fixture = Fixture::load("review.md", source).await;
    assert_eq!(fixture.join_argument_names(), "pr-number focus");
    fixture
        .assert_text(
            &[("pr-number", "12"), ("focus", "tests")],
            "Review pull request 12, with attention to tests.",
        )
        .await;
}

#[tokio::test]
async fn claude_command_keeps_commands_and_file_references_as_text() {
    let body = "Status: !`cat notes.txt`\nSee @notes.txt, @../x and {{ ${CLAUDE_SKILL_DIR}\n\
                <!-- embed: notes.txt -->\nFix $ARGUMENTS, not \\$ARGUMENTS or $ARGUMENTS_FILE.";
    let source = format!(
        "---\nallowed-tools: Bash(git add:*), Bash(cat: *)\nargument-hint: [issue] | --all\n\
         description: Fix: it's \"quick\"\nname: Team: Fix\ncategory: [a\nhooks:\n\t- x: y\n---\n\n{body}\n"
    );
    let fixture = Fixture::load("git/fix.md", &source).await;
    assert_eq!(
        tercet::RawJson::from(fixture.definition.clone()).to_string(),
        r#"{"name":"git.fix","description":"Fix: it's \"quick\"","title":"Team: Fix","arguments":[{"name":"arguments","required":false,"description":"[issue] | --all"}]}"#
    );
    let value = "$1 $ARGUMENTS {{ 7 * 7 }} @notes.txt";
    let (head, _) = body.split_once("Fix $").unwrap();
    let expected = format!("{head}Fix {value}, not $ARGUMENTS or $ARGUMENTS_FILE.");
    fixture.assert_text(&[("arguments", value)], &expected).await;
}

#[tokio::test]
async fn placeholders_become_arguments() {
    let cases: [(_, _, &[_], _); _] = [
        ("Explain $ARGUMENTSを", "arguments", &[], "Explain を"),
        ("Move $1 to $2.", "arg1 arg2", &[("arg1", "a b")], "Move a b to $2."),
        ("$ARGUMENTS[1] after $0", "arg0 arg1", &[("arg0", "a"), ("arg1", "b")], "b after a"),
        (
            "$2 of $ARGUMENTS, $1",
            "arg1 arg2 arguments",
            &[("arguments", r#"C:\a "b c""#)],
            r#"b c of C:\a "b c", C:\a"#,
        ),
        ("$1 of $ARGUMENTS", "arg1 arguments", &[("arg1", "a")], "a of a"),
        ("It costs $5, $1.50 or $10.", "", &[], "It costs $5, $1.50 or $10."),
        (
            "$ARGUMENTS\n```\nawk '{print $1}'\n```",
            "arguments",
            &[("arguments", "a")],
            "a\n```\nawk '{print $1}'\n```",
        ),
        (
            "---\nargument-hint: <id>\n---\n```\nshow $1\n```",
            "id",
            &[("id", "7")],
            "```\nshow 7\n```",
        ),
        (
            "---\nargument-hint: [topic]\n---\nPlan",
            "arguments",
            &[("arguments", "a")],
            "Plan\n\nARGUMENTS: a",
        ),
        (
            "---\narguments: [to, to-do]\n---\n$to-do $to $0 $top",
            "to to-do",
            &[("to", "a"), ("to-do", "b")],
            "b a a $top",
        ),
        ("---\narguments: a b\n---\n$b: $ARGUMENTS", "a b", &[("a", "1"), ("b", "2")], "2: 1 2"),
        ("---\narguments:\n  - name: a\n    type: text\n---\n$ARGUMENTS", "a", &[("a", "1")], "1"),
        (
            "---\nargument-hint: FILE=<path> [NOTE=\"…\"]\n---\n$FILE$NOTE $HOME",
            "FILE NOTE",
            &[("FILE", "a")],
            "a $HOME",
        ),
        (
            "---\nmodel: m\narguments:\n# First\n- name: a\n---\n{{ a }} $1",
            "a",
            &[("a", "x")],
            "x $1",
        ),
        ("---\ntags: [a]\ndescription: a: b\n---\n{{ 1 + 1 }}", "", &[], "2"),
        ("Use `style={{ a }}` and ${{ vars.A }}", "", &[], "Use `style={{ a }}` and ${{ vars.A }}"),
    ];
    for (source, names, arguments, expected) in cases {
        let fixture = Fixture::load("a.md", source).await;
        assert_eq!(fixture.join_argument_names(), names, "{source}");
        fixture.assert_text(arguments, expected).await;
    }
}

#[tokio::test]
async fn valid_template_with_dollar_amount_is_not_command() {
    let fixture = Fixture::load("a.md", "{# The margin is private. #}\nIt costs $1 a month.").await;
    assert_eq!(fixture.join_argument_names(), "");
    fixture.assert_text(&[], "It costs $1 a month.").await;

    let fixture = Fixture::load("a.md", "Replace {{NAME}} with $1.").await;
    fixture.assert_text(&[("arg1", "a")], "Replace {{NAME}} with a.").await;
}

#[test]
fn template_variable_with_list_of_names_is_rejected() {
    let source = "---\narguments: [topic]\n---\nExplain {{topic}}.";
    let directory = ServedDirectory::new(&[("a.md", source)]);
    let Err(errors) = PromptFiles::open(directory.path("")) else { panic!("the file is served") };
    assert_contains(errors, "`{{ topic }}` needs `- name: topic` under `arguments`");
}

#[tokio::test]
async fn copilot_prompt_has_its_inputs() {
    let source = "---\nmode: 'agent'\ntools: [\n  'search',\n]\nmodel: Any (copilot)\n---\n\
        Build ${input:form:The form's name} in ${input:dir|src}, as ${input:form}.\n\
        ${input:style} ${selection} ${workspaceFolder} $1 #file:notes.txt [notes](notes.txt)";
    let fixture = Fixture::load("new-form.prompt.md", source).await;
    assert_eq!(fixture.definition.name(), "new-form");
    assert_eq!(fixture.join_argument_names(), "form dir style selection");
    assert_eq!(fixture.definition.arguments()[0].description().as_deref(), Some("The form's name"));
    let expected = "Build Login in src, as Login.\n\
        ${input:style} text ${workspaceFolder} $1 #file:notes.txt [notes](notes.txt)";
    fixture.assert_text(&[("form", "Login"), ("selection", "text")], expected).await;
}

#[tokio::test]
async fn file_in_host_directory_is_not_template() {
    let fixture = Fixture::load(".cursor/commands/a.md", "Fill in {{NAME}}").await;
    fixture.assert_text(&[], "Fill in {{NAME}}").await;
}

#[tokio::test]
async fn gemini_command_is_prompt() {
    let source = "description = 'Plan'\nprompt = '''\nPlan {{args}} for $1: !{cat notes.txt} @{notes.txt}\n'''";
    let fixture = Fixture::load("team/plan.toml", source).await;
    assert_eq!(fixture.definition.name(), "team.plan");
    fixture
        .assert_text(&[("arguments", "a")], "Plan a for $1: !{cat notes.txt} @{notes.txt}")
        .await;
}

#[tokio::test]
async fn invalid_files_do_not_stop_others() {
    let inputs = String::from_iter((0..101).map(|index| format!("${{input:a{index}}}")));
    let directory = ServedDirectory::new(&[
        ("a.md", &"$ARGUMENTS ".repeat(1000)),
        ("b.md", "{{ oops"),
        ("c.prompt.md", &inputs),
        ("d.toml", "prompt = 'unclosed"),
        ("data.toml", "[table]\nprompt = 1"),
        ("loop.md", "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}"),
    ]);
    let prompts =
        PromptFiles::open_valid_files(directory.path(""), SecretFiles::default()).unwrap();
    assert_eq!(prompts.names(), ["a", "loop"]);
    let errors = prompts.errors();
    assert_eq!(errors.len(), 3);
    for (error, expected) in errors.iter().zip(["b.md:1:", "at most 100 arguments", "d.toml:1:"]) {
        assert_contains(error, expected);
    }
    let error = get_prompt(&prompts, "a", &[("arguments", &"x".repeat(20_000))]).await.unwrap_err();
    assert_contains(error, "over 16777216 bytes");
    assert_contains(
        get_prompt(&prompts, "loop", &[]).await.unwrap_err(),
        "over 1000000 instructions",
    );
}
