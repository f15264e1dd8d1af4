"""Tokens from npm's oidc-provider, through nginx."""

import re
import subprocess
from collections.abc import Callable
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest

from harness.engines import wait_until
from harness.paths import get_program_path
from harness.processes import TIMEOUT_SECONDS
from harness.schema import MODERN, Json
from team.deployment import Deployment

HANDSHAKE = "2025-11-25"
READ_PARAMS = {"uri": "reports://top-artists"}
COMPLETION_PARAMS = {
    "ref": {"type": "ref/resource", "uri": "db://chinook/tables/{table}"},
    "argument": {"name": "table", "value": "al"},
}
COMMON_REQUESTS: dict[str, Json] = {
    "tools/list": {},
    "tools/call": {"name": "get_top_artists"},
    "resources/list": {},
    "resources/templates/list": {},
    "resources/read": READ_PARAMS,
    "prompts/list": {},
    "prompts/get": {"name": "review_top_artists"},
    "completion/complete": COMPLETION_PARAMS,
}
REQUESTS = [
    *(
        (revision, *request)
        for revision in [MODERN, HANDSHAKE]
        for request in COMMON_REQUESTS.items()
    ),
    (MODERN, "server/discover", {}),
    (MODERN, "subscriptions/listen", {"notifications": {"toolsListChanged": True}}),
    (HANDSHAKE, "initialize", {"protocolVersion": HANDSHAKE, "capabilities": {}}),
    (HANDSHAKE, "ping", {}),
]


def issue_expired_token(deployment: Deployment) -> str:
    token = deployment.issue_token("analysis", client="short-lived")
    wait_until(lambda: deployment.send_request(token, "tools/list", {}).status != 200)
    return token


CALLERS: dict[str, tuple[Callable[[Deployment], str], int, str]] = {
    "no token": (lambda _: "", 401, "Bearer scope="),
    "expired": (
        issue_expired_token,
        401,
        'error="invalid_token", error_description="The token has expired"',
    ),
    "wrong audience": (
        lambda deployment: deployment.issue_token(
            "analysis", resource="https://other.example.com/mcp"
        ),
        401,
        'error="invalid_token", error_description="The token was issued for another audience"',
    ),
    "wrong scope": (
        lambda deployment: deployment.issue_token("calendar monitoring"),
        403,
        'error="insufficient_scope"',
    ),
    "right": (lambda deployment: deployment.issue_token("analysis"), 200, ""),
}


@pytest.mark.parametrize("caller", CALLERS)
def test_each_method_with_each_kind_of_caller(deployment: Deployment, caller: str) -> None:
    get_token, status, error = CALLERS[caller]
    token = get_token(deployment)
    metadata_url = deployment.url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")
    for revision, method, params in REQUESTS:
        reply = deployment.send_request(token, method, params, revision=revision)
        assert reply.status == status, (revision, method, reply.body)
        if status != 200:
            challenge = reply.headers["WWW-Authenticate"]
            assert error in challenge
            assert f'scope="reports", resource_metadata="{metadata_url}"' in challenge
        elif method != "subscriptions/listen":
            assert "result" in reply.parse_json(), (revision, method, reply.body)


@pytest.mark.parametrize(
    "algorithm", ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "EdDSA"]
)
def test_signature_of_each_algorithm_is_verified(deployment: Deployment, algorithm: str) -> None:
    reports_token, analysis_token = (
        deployment.issue_token(scope, client=algorithm) for scope in ["reports", "analysis"]
    )
    tools = deployment.send_request(reports_token, "tools/list", {}).parse_json()["result"]["tools"]
    assert [tool["name"] for tool in tools] == ["get_top_artists"]
    forged_token = f"{analysis_token.rpartition('.')[0]}.{reports_token.rpartition('.')[2]}"
    assert b"signature is invalid" in deployment.send_request(forged_token, "tools/list", {}).body


def log_in(deployment: Deployment, *options: str) -> None:
    """Runs `tercet login`, and submits the provider's login and consent forms."""
    command = [get_program_path("tercet"), "login", deployment.url, "--no-browser", *options]
    environment = deployment.environment
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as login:
        assert login.stderr
        try:
            url = next(line.strip() for line in login.stderr if line.startswith("  http"))
            assert url.startswith(deployment.issuer)
            browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
            form = None
            for prompt in ["login", "consent"]:
                with browser.open(url, form, timeout=TIMEOUT_SECONDS) as page:
                    [url] = re.findall(r'<form[^>]* action="([^"]+)"', page.read().decode())
                form = urlencode({"prompt": prompt, "login": "ann", "password": "any"}).encode()
            browser.open(url, form, timeout=TIMEOUT_SECONDS).close()
            assert "Logged in to" in login.stderr.read()
        except BaseException:
            login.kill()
            raise
    assert login.returncode == 0


def test_login_and_scope_upgrade(deployment: Deployment) -> None:
    def run_call(*arguments: str) -> subprocess.CompletedProcess[str]:
        command = [get_program_path("tercet"), "call", *arguments, "--from", deployment.url]
        return subprocess.run(command, env=deployment.environment, capture_output=True, text=True)

    count_arguments = ["run_sql_query", "query=SELECT count(*) FROM artist"]
    assert "tercet login" in run_call("get_top_artists").stderr
    log_in(deployment)
    assert "Iron Maiden" in run_call("get_top_artists").stdout
    assert "Unknown tool" in run_call(*count_arguments).stderr
    log_in(deployment, "--scope", "analysis")
    assert "275" in run_call(*count_arguments).stdout
    wait_until(lambda: any(line["caller"] == "oauth:ann" for line in deployment.read_audit_log()))
