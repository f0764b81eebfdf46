import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

NEED_WHAT_FRESCO_LACKS = {
    "prefix-reused": "a prefix cache",
    "tool-choice-required": "forced calls",
}


@pytest.mark.skipif("FRESCO_TEST_DATA" not in os.environ, reason="FRESCO_TEST_DATA is not set")
def test_the_recorded_http_cases(demo):
    checker = Path(os.environ["FRESCO_TEST_DATA"], "cases/check.py")
    tags = [f"--tag={tag}" for tag in ("core", "tools", "limits", "images")]
    output = subprocess.run([sys.executable, checker, "--url", demo.url, *tags], capture_output=True, text=True).stdout
    assert set(re.findall(r"^FAIL (\S+):", output, re.MULTILINE)) == set(NEED_WHAT_FRESCO_LACKS), output
    assert int(re.search(r"(\d+) passed", output)[1]) >= 55
