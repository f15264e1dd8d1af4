"""`tercet check` on real catalogues and servers, compared with js-tiktoken, and in Chromium."""

import json
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

from harness.paths import CHECKS_DIRECTORY, get_data_path, get_program_path
from harness.processes import TIMEOUT_SECONDS, run_command

LARGE_CATALOG = "tool-search/large/catalog.json"


def run_check(*arguments: str | Path) -> Any:
    completed = subprocess.run(
        [get_program_path("tercet"), "check", "--json", *arguments],
        capture_output=True,
        timeout=5 * TIMEOUT_SECONDS,
    )
    assert completed.returncode in (0, 1), completed.stderr
    return json.loads(completed.stdout)


def run_node_script(name: str, *arguments: Path, stdin: str = "") -> Any:
    command = ["node", str(CHECKS_DIRECTORY / "typescript" / name), *map(str, arguments)]
    return json.loads(run_command(command, stdin, timeout=5 * TIMEOUT_SECONDS))


def get_errors(report: Any, group: str | None = None) -> list[Any]:
    findings = [finding for finding in report["findings"] if finding["severity"] == "error"]
    return [finding for finding in findings if group in (None, finding["group"])]


@pytest.fixture(scope="module")
def popular_catalog(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The 13 catalogues in one file, so that the cross-server rules apply."""
    catalogs = {
        file.stem: json.loads(file.read_bytes())
        for file in get_data_path("catalogs").glob("*.json")
    }
    assert len(catalogs) == 13
    file = tmp_path_factory.mktemp("check") / "popular.json"
    file.write_text(json.dumps({"catalogs": catalogs}))
    return file


@pytest.fixture(scope="module")
def large_report() -> Any:
    return run_check(get_data_path(LARGE_CATALOG))


def test_popular_servers_have_no_errors(popular_catalog: Path) -> None:
    report = run_check(popular_catalog)
    assert len(report["tokens"]["tools"]) == 144
    assert get_errors(report) == []


def test_no_rule_reports_over_a_third_of_popular_tools(popular_catalog: Path) -> None:
    report = run_check(popular_catalog)
    counts = Counter(finding["rule"] for finding in report["findings"])
    assert 0 < max(counts.values()) <= len(report["tokens"]["tools"]) / 3, counts


def test_dangerous_and_deprecated_tools_are_reported(popular_catalog: Path) -> None:
    rules = ("runs-code", "reads-environment", "deprecated-tool", "exfiltration-path")
    findings = run_check(popular_catalog)["findings"]
    assert {(item["rule"], item["name"]) for item in findings if item["rule"] in rules} == {
        ("runs-code", "chrome-devtools__evaluate_script"),
        ("runs-code", "chrome-devtools__navigate_page"),
        ("runs-code", "playwright__browser_evaluate"),
        ("runs-code", "playwright__browser_run_code_unsafe"),
        ("reads-environment", "everything__get-env"),
        ("deprecated-tool", "filesystem__read_file"),
        ("exfiltration-path", "all sources"),
    }


@pytest.mark.parametrize(
    ("servers", "is_expected"),
    [("filesystem fetch", True), ("filesystem git memory", False), ("fetch time", False)],
)
def test_exfiltration_path_across_real_servers(servers: str, is_expected: bool) -> None:
    report = run_check(*(get_data_path(f"catalogs/{name}.json") for name in servers.split()))
    assert ("exfiltration-path" in {item["rule"] for item in report["findings"]}) == is_expected


def test_baseline_of_real_schemas_finds_only_the_edit(
    popular_catalog: Path, tmp_path: Path
) -> None:
    """Each input schema gets a new title, so that every one is compared in full."""
    document = json.loads(popular_catalog.read_bytes())
    for catalog in document["catalogs"].values():
        for tool in catalog["tools"]:
            tool["inputSchema"]["title"] = "Edited"
            if tool["name"] == "API-move-page":
                tool["inputSchema"]["properties"]["page_id"]["maxLength"] = 8
    edited = tmp_path / "edited.json"
    edited.write_text(json.dumps(document))
    report = run_check(edited, "--baseline", popular_catalog)
    assert [(error["name"], error["message"]) for error in get_errors(report)] == [
        ("notion__API-move-page", "The parameter `page_id` now has `maxLength` 8")
    ]
    assert sum(finding["rule"] == "compatible-change" for finding in report["findings"]) == 143


def test_trust_rules_flag_few_real_tools(large_report: Any) -> None:
    assert len(large_report["tokens"]["tools"]) == 5081
    flagged = {finding["name"]: finding["message"] for finding in get_errors(large_report, "trust")}
    assert len(flagged) < 0.005 * 5081, flagged


def assert_token_counts_match_reference(report: Any, catalog: Path) -> None:
    catalog_json = run_command([get_program_path("tercet"), "list", "--json", str(catalog)])
    expected = run_node_script("tool-tokens.ts", stdin=catalog_json)
    tools = [tool for server in report["tokens"]["servers"] for tool in server["tools"]]
    assert {
        tool["name"]: {"total": tool["total"], "schema": tool["schema"]} for tool in tools
    } == expected
    assert report["tokens"]["tools"] == {name: counts["total"] for name, counts in expected.items()}
    assert report["tokens"]["total"] == sum(counts["total"] for counts in expected.values())


def test_tokens_of_popular_servers_equal_the_reference(popular_catalog: Path) -> None:
    assert_token_counts_match_reference(run_check(popular_catalog), popular_catalog)


def test_tokens_of_5081_tools_equal_the_reference(large_report: Any) -> None:
    assert_token_counts_match_reference(large_report, get_data_path(LARGE_CATALOG))


def test_probes_of_a_real_server() -> None:
    report = run_check(
        "--probe", "--timeout", str(TIMEOUT_SECONDS), "--", "mcp-server-everything", "stdio"
    )
    assert get_errors(report) == []
    assert min(report["probed"][kind] for kind in ("tools", "resources", "prompts")) > 0
    # The server's SDK returns -32602 in a revision that specifies -32002.
    assert "wrong-not-found" in {finding["rule"] for finding in report["findings"]}


def test_html_report_charts_tokens_and_shows_errors_first(tmp_path: Path) -> None:
    file = tmp_path / "report.html"
    report = run_check(CHECKS_DIRECTORY / "sample_servers.json", "--demo", "--html", file)
    page = run_node_script("report-page.ts", file)

    assert (page["requests"], page["consoleMessages"]) == ([file.as_uri()], [])
    assert page["mobileWidth"] <= 375
    assert page["initiallyVisible"] == [finding["name"] for finding in get_errors(report)] != []
    assert f"{report['tokens']['total']:,}" in page["text"]
    assert all(finding["message"] in page["text"] for finding in report["findings"])

    tools = [tool for server in report["tokens"]["servers"] for tool in server["tools"]]
    assert [bar["name"] for bar in page["bars"]] == [tool["name"] for tool in tools]
    scale = sum(page["bars"][0]["widths"]) / tools[0]["total"]
    assert scale > 0
    for bar, tool in zip(page["bars"], tools, strict=True):
        widths = [tool["description"] * scale, tool["schema"] * scale]
        assert bar["widths"] == pytest.approx(widths, abs=1)


def test_html_report_escapes_server_markup(tmp_path: Path) -> None:
    markup = "\"'></code><img src=x><script>console.log(1)</script><!--"
    tool = {"name": markup, "description": markup, "inputSchema": {"properties": {markup: {}}}}
    catalog, file = tmp_path / "catalog.json", tmp_path / "report.html"
    catalog.write_text(json.dumps({"catalogs": {markup: {"tools": [tool]}}}))
    run_check(catalog, "--html", file)
    page = run_node_script("report-page.ts", file)

    assert markup in page["text"]
    assert not {"img", "script"} & set(page["tags"])
    assert "footer" in page["tags"]
    assert (page["requests"], page["consoleMessages"]) == ([file.as_uri()], [])
