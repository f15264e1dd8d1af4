"""The documents and the servers that checks/install/apis.sh installs."""

import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.paths import get_data_path


def get_installed_path(variable: str) -> Path:
    assert variable in os.environ, "start the checks with checks/run"
    return Path(os.environ[variable])


def get_document_path(name: str) -> Path:
    """Returns the path of `github.json`, or of a document in shared/data/openapi."""
    if name == "github.json":
        return get_installed_path("TERCET_GITHUB_OPENAPI") / "generated/api.github.com.json"
    return get_data_path(f"openapi/{name}")


def list_example_paths() -> list[Path]:
    """Lists the documents of @readme/oas-examples, in JSON and in YAML."""
    paths = get_installed_path("TERCET_OAS_EXAMPLES").glob("[23].*/**/*")
    return sorted(path for path in paths if path.suffix in {".json", ".yaml"})


@contextmanager
def start_application(module: str, **variables: str) -> Iterator[str]:
    """Serves the ASGI application of `module`, which is in apis/servers, and yields its URL."""
    python = get_installed_path("TERCET_API_ENVIRONMENT") / "bin/python"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        # The socket already listens, so a request waits until the application has started.
        command = [str(python), "-m", "uvicorn", f"{module}:app", "--fd", str(listener.fileno())]
        process = subprocess.Popen(
            [*command, "--log-level", "warning"],
            cwd=Path(__file__).with_name("servers"),
            env=os.environ | variables,
            pass_fds=[listener.fileno()],
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        yield url
    finally:
        process.kill()
        process.wait()
