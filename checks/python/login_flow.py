"""Runs `tercet login`, acts as the browser, and then runs commands that use the login.

Usage: login_flow.py TERCET URL. The conformance suite starts it, and provides both the MCP server
and the authorization server.
"""

import json
import os
import subprocess
import sys
import tempfile
import urllib.request


def main(tercet: str, url: str) -> None:
    def run_tercet(*arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([tercet, *arguments], capture_output=True, text=True)

    def assert_login_is_required() -> None:
        list_result = run_tercet("list", url)
        assert list_result.returncode == 3, list_result
        assert f"tercet login {url}" in list_result.stderr, list_result

    assert_login_is_required()

    command = [tercet, "login", url, "--no-browser"]
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    if "client_id" in context:
        command += ["--client-id", context["client_id"]]
        os.environ["TERCET_CLIENT_SECRET"] = context["client_secret"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as login:
        assert login.stderr
        authorization_url = next(line.strip() for line in login.stderr if line.startswith("  http"))
        urllib.request.urlopen(authorization_url).close()
        assert f"Logged in to {url}" in login.stderr.read()
    assert login.returncode == 0

    call_result = run_tercet("call", "test-tool", "--from", url)
    assert call_result.returncode == 0, call_result
    assert run_tercet("login", url, "--logout").returncode == 0
    assert_login_is_required()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.environ["TERCET_LOGIN_DIR"] = directory
        main(*sys.argv[1:])
