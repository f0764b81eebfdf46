"""The recorded requests of tests/cases, and the checkers among the shared test data."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("cases", "parallel"), [("requests.json", "1"), ("requests.json", "4"), ("field_requests.json", "1")]
)
def test_the_recorded_http_cases(serve, cases, parallel):
    url = serve("--parallel", parallel).url
    command = [sys.executable, "tests/cases/check.py", "--url", url, f"tests/cases/{cases}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.skipif("FRESCO_TEST_DATA" not in os.environ, reason="FRESCO_TEST_DATA is not set")
@pytest.mark.parametrize(
    "command",
    [
        "forced.py field_outputs.json",
        "forced.py model_outputs.json",
        "loop.py",
        "faults.py replies",
        "faults.py server",
        "faults.py store",
    ],
)
def test_the_shared_checkers(fresco, command):
    if not Path(os.environ["FRESCO_TEST_DATA"], "cases").exists():
        pytest.skip("FRESCO_TEST_DATA has no cases")
    done = subprocess.run(
        [sys.executable, "-B", *command.split()],
        cwd=Path(os.environ["FRESCO_TEST_DATA"], "cases"),
        env=os.environ | {"FRESCO": os.path.abspath(fresco.binary)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
