import os
import tempfile

import pytest

pytest.register_assert_rewrite("harness")

# The servers that the checks start must not appear in the user's `tercet status`.
_STATUS_DIRECTORY = tempfile.TemporaryDirectory(prefix="tercet-status-")
os.environ["TERCET_STATUS_DIR"] = _STATUS_DIRECTORY.name
