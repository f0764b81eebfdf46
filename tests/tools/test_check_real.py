import re
import subprocess

import pytest

pytestmark = pytest.mark.usefixtures("layouts")  # their environment has transformers


def check_real(fresco, *args):
    command = ["tools/check-real", "models/demo", "--fresco", fresco.binary, "--runs", "1", "--seed", "1", *args]
    done = subprocess.run(command, capture_output=True, text=True)
    return done, dict(re.findall(r"^([\w-]+) +(pass|FAIL) ", done.stdout, re.MULTILINE))


def test_the_demo_model_passes_what_it_knows(fresco):
    done, results = check_real(fresco, "--demo", "--diffusion-max-canvas-length", "64")
    assert (done.returncode, list(results.values())) == (0, ["pass"] * 5), done.stdout + done.stderr
    assert re.search(r"[\d.]+ tokens per forward, \d+ tokens/s", done.stdout)


def test_it_fails_the_real_tasks_and_parity_at_three_bits(fresco):
    checks = ["parity", "long-reply", "long-prompt", "agents"]
    done, results = check_real(fresco, "--quantize", "int3", "--only", *checks)
    assert (done.returncode, results) == (1, dict.fromkeys(checks, "FAIL")), done.stdout + done.stderr
