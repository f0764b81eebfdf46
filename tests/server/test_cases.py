import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif("FRESCO_TEST_DATA" not in os.environ, reason="FRESCO_TEST_DATA is not set")
@pytest.mark.parametrize("parallel", ["1", "4"])
def test_the_recorded_http_cases(serve, parallel):
    checker = Path(os.environ["FRESCO_TEST_DATA"], "cases/check.py")
    url = serve("--parallel", parallel, "--device", "cpu").url  # on a card, a cache hit may change a reply
    done = subprocess.run([sys.executable, checker, "--url", url], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
