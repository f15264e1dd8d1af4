"""Directories and their history, compared with the git program."""

import random
from pathlib import Path
from urllib.parse import quote, unquote

import pytest

from harness.client import ValidatingClient, connect_client
from harness.processes import build_serve_commands, run_command
from harness.schema import MODERN, REVISIONS

NAMES = ["a", "b.log", "ab", "c d", "é", "{x}", "1", "!n", "#h"]
PATTERNS = [*NAMES[:5], "*", "**", "*.log", "a*", "?", "[a-b]*", "[!a]", "{x}", "{a,ab}"]
PATTERNS += ["[[:digit:]]", r"\!n", r"\#h"]
# Names and parts of patterns for bracket expressions and escapes.
BRACKET_NAMES = [f"a{middle}b" for middle in ["", *"]![^-\\*?:xZ5 ", "[]", "]]", "\\]"]]
BRACKET_PARTS = [*"[[]]]!^-:*?xZ5 ", "\\", r"\]", r"\[", r"\\", r"\-", "[:alpha:]", "a-z"]


def run_git(directory: Path, *arguments: str, stdin: str = "") -> str:
    identity = ["-c", "user.name=Tester", "-c", "user.email=tester@example.com"]
    return run_command(["git", "-C", str(directory), *identity, *arguments], stdin)


def write_file(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def commit_all(directory: Path, message: str) -> None:
    run_git(directory, "add", "--all")
    run_git(directory, "commit", "--message", message)


def read_resource(client: ValidatingClient, uri: str) -> str:
    text: str = client.get_result("resources/read", uri=uri)["contents"][0]["text"]
    return text


def get_short_hashes(log: str) -> list[str]:
    return [line[:12] for line in log.splitlines()]


def create_repository(root: Path, *options: str) -> Path:
    """Creates a repository with three commits, of which the second is outside `docs`."""
    root.mkdir()
    run_git(root, "init", "--initial-branch=main", *options)
    for name, text in [("a.md", "1\n2\n"), ("old name", "moved\n"), ("gone", "x"), ("run", "")]:
        write_file(root / "docs" / name, text)
    commit_all(root, "Start")
    write_file(root / "other" / "b.md", "elsewhere\n")
    commit_all(root, "Elsewhere")
    write_file(root / "docs" / "a.md", "1\ntwo")
    write_file(root / "docs" / "sub dir" / "é.md", "new\r\n")
    write_file(root / "docs" / "empty", "")
    (root / "docs" / "old name").rename(root / "docs" / "new name")
    (root / "docs" / "gone").unlink()
    (root / "docs" / "run").chmod(0o755)
    commit_all(root, "Change")
    return root


def test_ignore_rules_match_git(tmp_path: Path) -> None:
    generator = random.Random(4)
    run_git(tmp_path, "init")
    directories = ["docs", "docs/a", "docs/a/ab", "docs/c d"]
    files = [f"{directory}/{name}" for directory in directories for name in NAMES]
    for file in sorted(set(files) - set(directories)):
        write_file(tmp_path / file, "")

    def generate_pattern() -> str:
        names = "/".join(generator.choices(PATTERNS, k=generator.choice([1, 1, 2, 3])))
        return generator.choice(["", "", "!", "/", "!/"]) + names + generator.choice(["", "", "/"])

    sizes = set()
    with connect_client(build_serve_commands(str(tmp_path / "docs")).stdio, MODERN) as client:
        for _ in range(300):
            rules = {
                directory: "\n".join(generate_pattern() for _ in range(3))
                for directory in ["", *directories[:2]]
            }
            # Tercet serves the given root directory even if an ignore pattern matches it.
            rules[""] += "\n!/docs/"
            for directory, text in rules.items():
                write_file(tmp_path / directory / ".gitignore", text)
            untracked = run_git(
                tmp_path / "docs", "ls-files", "-z", "--others", "--exclude-standard"
            )
            expected = {
                name for name in untracked.split("\0") if name and not name.endswith(".gitignore")
            }
            listed_names = {
                resource["name"] for resource in client.get_result("resources/list")["resources"]
            }
            assert listed_names == expected, rules
            sizes.add(len(listed_names))
    assert len(sizes) > 10


def test_bracket_expressions_match_git(tmp_path: Path) -> None:
    generator = random.Random(25)
    patterns = [r"a[\]]b", "a[]]b", "a[!]]b", r"a[\\]b", r"a[Z-\]]b", "a[b", r"a\[]b", "a[[]b"]
    for _ in range(200):
        middle = "".join(generator.choices(BRACKET_PARTS, k=generator.randint(1, 4)))
        patterns.append(generator.choice(["a[{}]b", "a[{}]b", "a{}b"]).format(middle))
    run_git(tmp_path, "init")
    for index, pattern in enumerate(patterns):
        write_file(tmp_path / str(index) / ".gitignore", pattern + "\n")
        for name in BRACKET_NAMES:
            write_file(tmp_path / str(index) / name, "")

    untracked = run_git(tmp_path, "ls-files", "-z", "--others", "--exclude-standard").split("\0")
    expected = {name for name in untracked if name and not name.endswith(".gitignore")}
    listed: set[str] = set()
    with connect_client(build_serve_commands(str(tmp_path)).stdio, MODERN) as client:
        pages = [client.get_result("resources/list")]
        while cursor := pages[-1].get("nextCursor"):
            pages.append(client.get_result("resources/list", cursor=cursor))
        for page in pages:
            listed.update(unquote(item["uri"]).split("/", 4)[4] for item in page["resources"])
    assert "0/a]b" not in expected
    assert {(patterns[int(name.split("/")[0])], name) for name in listed ^ expected} == set()


def test_git_applies_the_served_diff(tmp_path: Path) -> None:
    root = create_repository(tmp_path / "project")
    with connect_client(
        build_serve_commands(str(root / "docs"), "--history").stdio, MODERN
    ) as client:
        diff = read_resource(client, "git://docs/diff/HEAD~2..HEAD")
    run_git(root, "read-tree", "HEAD~1")
    run_git(root, "apply", "--cached", "--directory=docs", stdin=diff)
    assert run_git(root, "write-tree") == run_git(root, "rev-parse", "HEAD^{tree}")


@pytest.mark.parametrize(
    "options",
    ["", "--depth=1", "--filter=blob:none", "--sparse", "--ref-format=reftable", "sha256"],
)
def test_each_kind_of_clone_is_read(tmp_path: Path, options: str) -> None:
    is_sha256 = options == "sha256"
    origin = create_repository(
        tmp_path / "origin", *(["--object-format=sha256"] if is_sha256 else [])
    )
    run_git(origin, "config", "uploadpack.allowFilter", "true")
    run_git(tmp_path, "clone", *([] if is_sha256 else options.split()), origin.as_uri(), "clone")
    root = tmp_path / "clone"
    if options == "--sparse":
        run_git(root, "sparse-checkout", "set", "docs")

    with connect_client(
        build_serve_commands(str(root / "docs"), str(root), "--history").stdio, MODERN
    ) as client:
        assert get_short_hashes(read_resource(client, "git://docs/log")) == get_short_hashes(
            run_git(root, "rev-list", "@", "docs")
        )
        assert read_resource(client, f"git://docs/file/main/{quote('sub dir/é.md')}") == "new\r\n"
        assert read_resource(client, "git://clone/diff") == "No changes.\n"
        commit_text = read_resource(client, "git://docs/commit/HEAD")
        assert (
            "a.md: it is not in this clone" if "blob:none" in options else "+two"
        ) in commit_text


SPARSE_INDEX = "sparse-checkout set --sparse-index docs"
SPLIT_INDEX = "update-index --split-index"


@pytest.mark.parametrize(
    ("init_option", "commands"),
    [
        ("--quiet", [SPARSE_INDEX]),
        ("--quiet", [SPLIT_INDEX]),
        ("--quiet", ["update-index --index-version 4"]),
        ("--quiet", ["config feature.manyFiles true", "update-index --force-write-index"]),
        ("--quiet", ["update-index --index-version 4", SPLIT_INDEX]),
        ("--quiet", ["worktree add ../linked"]),
        ("--quiet", ["worktree add ../linked", SPARSE_INDEX, "update-index --index-version 4"]),
        ("--object-format=sha256", [SPLIT_INDEX]),
        ("--object-format=sha256", [SPARSE_INDEX]),
        ("--ref-format=reftable", ["worktree add ../linked", SPLIT_INDEX]),
    ],
)
def test_uncommitted_diff_with_each_kind_of_index(
    tmp_path: Path, init_option: str, commands: list[str]
) -> None:
    root = create_repository(tmp_path / "project", init_option)
    for index in range(150):
        write_file(root / ["docs", "other/deep"][index % 2] / f"file-{index}", f"{index}\n")
    commit_all(root, "Add files")
    run_git(root, "config", "splitIndex.maxPercentChange", "100")
    for command in commands:
        run_git(root, *command.split())
        root = tmp_path / "linked" if command.startswith("worktree") else root
    for name in ["file-4", "file-8"]:
        (root / "docs" / name).unlink()
    run_git(root, "update-index", "--skip-worktree", "docs/file-4")
    run_git(root, "rm", "docs/file-130")
    for name in ["file-2", "staged", "intended"]:
        write_file(root / "docs" / name, "staged\n")
    run_git(root, "add", "docs/file-2", "docs/staged")
    run_git(root, "add", "--intent-to-add", "docs/intended")
    for name in ["file-6", "untracked"]:
        write_file(root / "docs" / name, "7\n")
    index_file = root / run_git(root, "rev-parse", "--git-path", "index").strip()
    index_bytes = index_file.read_bytes()

    with connect_client(build_serve_commands(str(root), "--history").stdio, MODERN) as client:
        diff = read_resource(client, f"git://{root.name}/diff")
    assert index_file.read_bytes() == index_bytes
    run_git(root, "add", "--all")
    expected_tree = run_git(root, "write-tree")
    run_git(root, "read-tree", "HEAD")
    run_git(root, "apply", "--cached", stdin=diff)
    assert run_git(root, "write-tree") == expected_tree
    assert diff.count("diff --git") == 7
    assert diff.startswith("diff --git")


@pytest.mark.parametrize(
    ("shape", "uri", "cause"),
    [
        ("treeless", "log", "partial clone"),
        ("extension", "log", "extensions.future"),
        ("corrupt", "diff", "index: it is corrupt"),
    ],
)
def test_unreadable_history_names_cause_and_files_are_served(
    tmp_path: Path, shape: str, uri: str, cause: str
) -> None:
    origin = create_repository(tmp_path / "origin")
    run_git(origin, "config", "uploadpack.allowFilter", "true")
    options = ["--filter=tree:0"] if shape == "treeless" else []
    run_git(tmp_path, "clone", *options, origin.as_uri(), "clone")
    root = tmp_path / "clone"
    write_file(tmp_path / "excludes", "empty\n")
    run_git(root, "config", "core.excludesFile", str(tmp_path / "excludes"))
    if shape == "extension":
        run_git(root, "config", "core.repositoryFormatVersion", "1")
        run_git(root, "config", "extensions.future", "true")
    elif shape == "corrupt":
        index_file = root / ".git" / "index"
        index_file.write_bytes(index_file.read_bytes()[:150])

    with connect_client(
        build_serve_commands(str(root / "docs"), "--history").stdio, MODERN
    ) as client:
        assert cause in client.get_rpc_error("resources/read", uri=f"git://docs/{uri}")["message"]
        assert read_resource(client, "file:///docs/a.md") == "1\ntwo"
        assert client.get_rpc_error("resources/read", uri="file:///docs/empty")


@pytest.mark.parametrize("revision", REVISIONS)
def test_messages_are_valid_in_each_revision(tmp_path: Path, revision: str) -> None:
    docs = create_repository(tmp_path / "project") / "docs"
    (docs / "latin1.txt").write_bytes(b"caf\xe9")
    with connect_client(build_serve_commands(str(docs), "--history").stdio, revision) as client:
        for resource in client.get_result("resources/list")["resources"]:
            assert client.get_result("resources/read", uri=resource["uri"])["contents"]
        assert len(client.get_result("resources/templates/list")["resourceTemplates"]) == 5
        review = client.get_result("prompts/get", name="code_review", arguments={"code": "HEAD"})
        assert "+two" in review["messages"][1]["content"]["resource"]["text"]
        error = client.get_rpc_error("resources/read", uri="file:///docs/../other/b.md")
        assert error["code"] == (-32602 if client.is_modern else -32002)
