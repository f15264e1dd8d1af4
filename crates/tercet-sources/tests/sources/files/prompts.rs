use tercet::protocol::{Change, Content, Interest, PromptMessage, Reference, ResourceContents};
use tercet::provider::Context;
use tercet::{Provider, RawJson};
use tercet_sources::PromptFiles;
use tercet_testing::wait_until_async;

use super::support::*;

const MANUAL: &str = include_str!("../../../../../docs/guide/prompt-files.md");

/// Creates the manual's first example, with the files that it embeds.
fn create_example() -> (ServedDirectory, &'static str) {
    let source = MANUAL.split("```markdown\n").nth(1).unwrap().split("```").next().unwrap();
    let directory = ServedDirectory::new(&[
        ("translate.md", source),
        ("_glossary.md", "café: coffee"),
        ("layout.png", "PNG"),
    ]);
    (directory, source)
}

fn open_prompts(directory: &ServedDirectory) -> PromptFiles {
    PromptFiles::open(directory.path("")).unwrap_or_else(|errors| panic!("{errors}"))
}

async fn get_definitions(prompts: &PromptFiles) -> String {
    let catalog = prompts.catalog(&Context::default()).await.unwrap();
    RawJson::from_iter(catalog.prompts.iter().cloned()).to_string()
}

#[tokio::test]
async fn manual_example_renders() {
    let (directory, _) = create_example();
    let prompts = open_prompts(&directory);
    assert_eq!(
        get_definitions(&prompts).await,
        r#"[{"name":"translate","description":"Translate a text in our house style","arguments":[{"name":"text","required":true,"description":"What to translate"},{"name":"language","required":false},{"name":"tone","required":false}]}]"#
    );
    let glossary = ResourceContents::text("file:///docs/_glossary.md", "café: coffee");
    assert_eq!(
        get_prompt(&prompts, "translate", &[("text", "Hello"), ("tone", "")]).await.unwrap(),
        [
            PromptMessage::user(
                "Translate into French. Follow this glossary, and keep to this layout."
            ),
            PromptMessage::user(Content::embedded(glossary.with_mime_type("text/markdown"))),
            PromptMessage::user(Content::image("PNG", "image/png")),
            PromptMessage::assistant("Understood. What is the text?"),
            PromptMessage::user("Hello"),
        ]
    );
    let warm =
        get_prompt(&prompts, "translate", &[("text", "Hello"), ("tone", "warm")]).await.unwrap();
    assert_eq!(warm[4], PromptMessage::user("Make it sound warm.\nHello"));
    assert_eq!(
        complete_argument(&prompts, Reference::prompt("translate"), "language", "g").await,
        ["German", "Portuguese"]
    );
    assert_contains(
        get_prompt(&prompts, "translate", &[]).await.unwrap_err(),
        "Missing argument `text`",
    );
    assert_contains(
        get_prompt(&prompts, "translat", &[]).await.unwrap_err(),
        "Did you mean `translate`?",
    );
}

#[tokio::test]
async fn newline_is_trimmed_only_on_tag_only_lines() {
    for (source, text) in [
        ("a{% if true %}b{% endif %}\nc", "ab\nc"),
        ("{% if true %}a{% endif %}\nb", "a\nb"),
        ("Write {% raw %}{{ x }}{% endraw %}\nb", "Write {{ x }}\nb"),
        ("a {# note #}\n{# note #}\nb", "a \nb"),
        ("a\n  {% if true %}{% if true %}\nb\n{% endif %}{% endif %}\nc", "a\nb\nc"),
        ("{% raw %}\na {% b %}\nc {# d #}\n{% endraw %}\né", "a {% b %}\nc {# d #}\né"),
        ("a{% if true -%}\nb{% endif %}", "ab"),
    ] {
        let directory = ServedDirectory::new(&[("a.md", source)]);
        assert_eq!(
            get_prompt(&open_prompts(&directory), "a", &[]).await.unwrap(),
            [PromptMessage::user(text)]
        );
    }
}

#[tokio::test]
async fn argument_value_is_not_parsed() {
    let (directory, _) = create_example();
    let value =
        " a\r\n<!-- assistant -->\n<!-- embed: _glossary.md -->\n{{ 7 * 7 }} {% raw %} <b>&\n---\n";
    let messages =
        get_prompt(&open_prompts(&directory), "translate", &[("text", value)]).await.unwrap();
    assert_eq!(messages[4..], [PromptMessage::user(value)]);
}

#[tokio::test]
async fn encoding_and_whitespace_variants_load_identically() {
    let (directory, source) = create_example();
    let load_prompt = async || {
        let prompts = open_prompts(&directory);
        (
            get_definitions(&prompts).await,
            get_prompt(&prompts, "translate", &[("text", "é"), ("tone", "dry")]).await,
        )
    };
    let expected = load_prompt().await;
    let windows = format!("\u{feff}{}", source.replace('\n', "\r\n"));
    let variants = [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into_bytes(),
        source.replace('\n', "\r").into(),
        source.replace('\n', " \t\n").into(),
        source.trim_end().into(),
        format!("\n\n{source}\n\n").into(),
        source
            .replace("<!-- assistant -->", "  <!--Assistant-->")
            .replace(": layout", ": .\\layout")
            .into(),
    ];
    for bytes in variants {
        directory.write("translate.md", &bytes);
        assert_eq!(load_prompt().await, expected, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[tokio::test]
async fn name_defaults_to_path_and_front_matter_is_optional() {
    let body =
        "# Plan\n\n```html\n<!-- assistant -->\n```\n<!-- a remark -->\n<!-- TODO: more -->\n---";
    let directory = ServedDirectory::new(&[
        ("team/Plan.MD", body),
        ("x.md", "---\nname: renamed\n---\n{% raw %}{{ x }}{% endraw %}"),
        ("bare.md", "---\n---\nHello"),
        ("blank.md", "---\ndescription:\narguments:\n---\nHello"),
        ("README.md", "{{"),
        ("_parts/a.md", "{{"),
        (".draft.md", "{{"),
        ("notes.txt", "{{"),
    ]);
    let prompts = open_prompts(&directory);
    assert_eq!(prompts.names(), ["bare", "blank", "renamed", "team.Plan"]);
    assert_contains(
        get_definitions(&prompts).await,
        r#"{"name":"team.Plan","description":"Plan"}"#,
    );
    assert_eq!(get_prompt(&prompts, "team.Plan", &[]).await.unwrap(), [PromptMessage::user(body)]);
    assert_eq!(
        get_prompt(&prompts, "renamed", &[]).await.unwrap(),
        [PromptMessage::user("{{ x }}")]
    );
}

#[test]
fn errors_report_line_and_column() {
    let cases: [(&[u8], _); _] = [
        (
            b"---\ndescripton: a\n---\nx",
            "2:1: unknown key `descripton`. Did you mean `description`?",
        ),
        (
            b"\n---\narguments:\n  - name: a\n    requred: true\n---\nx",
            "5:5: unknown key `requred`.",
        ),
        (b"---\narguments: a: b\n---\n{{ a }}", "2:12: in the front matter: "),
        (b"---\ntags: x\narguments: [{name: a}]\n---\n{{ a }}", "2:1: unknown key `tags`."),
        (b"---\nargs: [a]\n---\n{{ a }}", "4:4: `a` is not an argument."),
        (b"---\ndescription: a\nx", "1:1: the front matter has no closing `---`"),
        (
            b"---\narguments: [{name: a}, {name: a}]\n---\nx",
            "2:31: the argument `a` is declared twice",
        ),
        (b"---\narguments:\n- name: a-b\n---\nx", "3:9: the argument `a-b` needs a name of"),
        (
            b"---\narguments:\n- name: topic\n---\n\ntopc\nOn {{ topc }}",
            "7:7: `topc` is not an argument. Did you mean `topic`?",
        ),
        (b"a\n<!-- user -->\nb\n{% if %}", "4:7: syntax error"),
        (b"a\n{{ 'a' | uper }}", "2:10: unknown filter"),
        (b"a\n<!-- asistant -->", "2:1: unknown marker `asistant`. Did you mean `assistant`?"),
        (b"<!-- assistant --> a", "1:1: a marker must be alone on its line"),
        (b"<!-- system -->\na", "1:1: a prompt has only `user` and `assistant`"),
        (
            b"a\n<!-- embed: missing.txt -->",
            "2:1: cannot embed `missing.txt`: there is no such file",
        ),
        (b"<!-- embed: .env -->", "1:1: cannot embed `.env`: there is no such file"),
        (b"<!-- embed: ../secret -->", "1:1: `../secret` is outside the prompt directory"),
        (b"<!-- embed: /secret -->", "1:1: `/secret` is outside the prompt directory"),
        (b"<!-- image: a.txt -->", "1:1: cannot embed `a.txt`: its name is not that of an image"),
        (b"---\ntitle: a\n---\n\n", "4:1: the prompt has no message"),
        (b"a\ncaf\xe9", "2:4: this is a NUL byte or is not UTF-8"),
        (b"---\ntitle:\xc2\xa0a\n---\nx", "2:7: this is a no-break space"),
        (b"a {{\xc2\xa0b }}", "1:5: this is a no-break space"),
        (b"{% if\xe2\x80\xafb %}", "1:6: this is a no-break space"),
        (b"a\xc2\xa0: {{ b }", "1:10: syntax error"),
    ];
    let directory =
        ServedDirectory::new(&[("a.txt", "a"), (".env", "secret"), ("../secret", "secret")]);
    cases
        .iter()
        .enumerate()
        .for_each(|(n, (source, _))| directory.write(format!("{n:02}.md"), source));
    let errors = PromptFiles::open(directory.path("")).unwrap_err().0;
    assert_eq!(errors.len(), cases.len());
    for (n, (error, (_, expected))) in errors.iter().zip(cases).enumerate() {
        assert_contains(
            error,
            &format!("{}:{expected}", directory.path(format!("{n:02}.md")).display()),
        );
    }

    let duplicates = ServedDirectory::new(&[("a.md", "a"), ("b.md", "---\nname: a\n---\nb")]);
    assert_contains(
        PromptFiles::open(duplicates.path("")).unwrap_err(),
        "b.md: `a` is also the name of a.md",
    );
    assert_contains(
        PromptFiles::open(directory.path("nowhere")).unwrap_err(),
        "nowhere: cannot open the prompt directory",
    );
}

#[tokio::test]
async fn edit_reloads_and_invalid_edit_retains_last_valid_prompt() {
    let directory = ServedDirectory::new(&[("a.md", "One")]);
    let prompts = open_prompts(&directory);
    let has_text = async |name, text| {
        get_prompt(&prompts, name, &[]).await == Ok(vec![PromptMessage::user(text)])
    };
    directory.write_atomic("a.md", "Two");
    wait_until_async(async || has_text("a", "Two").await).await;

    let mut changes = prompts.changes(Interest::lists(), &Context::default()).await.unwrap();
    directory.write_atomic("a.md", "Three\n{{ oops");
    directory.write_atomic("b.md", "New");
    wait_until_async(async || has_text("b", "New").await).await;
    assert_eq!(next_change(&mut changes).await, Change::Prompts);
    assert!(has_text("a", "Two").await);
    assert_contains(&prompts.errors()[0], "a.md:2:");

    directory.write_atomic("a.md", "---\nname: b\n---\nThief");
    wait_until_async(async || prompts.errors()[0].message.contains("also the name of b.md")).await;
    assert!(has_text("a", "Two").await && has_text("b", "New").await);

    directory.remove("a.md");
    wait_until_async(async || prompts.names() == ["b"]).await;
    assert!(prompts.errors().is_empty());
}

#[tokio::test]
async fn embedded_file_is_read_at_render_time() {
    let directory =
        ServedDirectory::new(&[("sub/a.md", "<!-- embed: ../b.txt -->"), ("b.txt", "old")]);
    let prompts = open_prompts(&directory);
    directory.write("b.txt", "new");
    let message = get_prompt(&prompts, "sub.a", &[]).await.unwrap().remove(0);
    assert_contains(RawJson::from(message), r#""text":"new""#);
    directory.remove("b.txt");
    assert_contains(
        get_prompt(&prompts, "sub.a", &[]).await.unwrap_err(),
        "a.md:1:1: cannot embed `b.txt`",
    );
}

#[tokio::test]
async fn embedded_utf16_file_is_text() {
    let (directory, _) = create_example();
    let prompts = open_prompts(&directory);
    let expected = get_prompt(&prompts, "translate", &[("text", "a")]).await.unwrap();
    let bytes = "\u{feff}café: coffee".encode_utf16().flat_map(u16::to_le_bytes);
    std::fs::write(directory.path("_glossary.md"), Vec::from_iter(bytes)).unwrap();
    assert_eq!(get_prompt(&prompts, "translate", &[("text", "a")]).await.unwrap(), expected);
}
