"""The library against outside data. The tests themselves are in rust/tests."""

from harness.paths import CHECKS_DIRECTORY
from harness.processes import run_command


def test_rust_tests_pass() -> None:
    output = run_command(
        ["cargo", "test", "--manifest-path", str(CHECKS_DIRECTORY / "rust/Cargo.toml")]
    )
    assert "test uri_templates::" in output
    assert "test protocol_examples::" in output
