"""The end of `./run test`, with real reports from CTest and pytest, and a stand-in for pixi that builds nothing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PIXI = """#!/bin/sh
shift 5
[ "$1" = ninja ] || exec "$@"
"""
GOOGLE_TEST = "printf '%2000s\\n' ''; printf 'a_test.cpp:3: Skipped\\n%s\\n\\n[  SKIPPED ] a\\n' \"$1\""
PYTHON_TESTS = """
import pytest

@pytest.mark.parametrize("case", range(2))
def test_skipped(case):
    pytest.skip("FRESCO_TEST_DATA is not set")

def test_passed():
    pass
"""


@pytest.fixture
def run_tests(tmp_path):
    build = tmp_path / "build/default"
    for folder in (build, tmp_path / "tools", tmp_path / "bin"):
        folder.mkdir(parents=True)
    shutil.copy("run", tmp_path)
    shutil.copy("tools/list_skips.py", tmp_path / "tools")
    (tmp_path / "bin/pixi").write_text(PIXI)
    (tmp_path / "bin/pixi").chmod(0o755)
    (build / "build.ninja").touch()
    (build / "gtest.sh").write_text(GOOGLE_TEST)
    (build / "test_files.py").write_text(PYTHON_TESTS)
    parity = Path("tests/parity").resolve()
    (build / "CTestTestfile.cmake").write_text(f"""
        add_test(Tokenizer.Vectors sh gtest.sh "FRESCO_TEST_DATA is not set")
        add_test(Gemm.Bytes sh gtest.sh "no int8 dot products")
        set_tests_properties(Tokenizer.Vectors Gemm.Bytes PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED)
        add_test(parity.cuda "{sys.executable}" "{parity}/parity.py" "{parity}/probe.json"
                 -- sh -c "echo this build has no CUDA >&2; exit 1" -m "{parity}/probe-model")
        set_tests_properties(parity.cuda PROPERTIES SKIP_RETURN_CODE 77)
        add_test(python "{sys.executable}" -m pytest --rootdir=. test_files.py --junitxml=test-reports/python.xml)
        add_test(broken sh -c "exit 1")
    """)

    def run(*args):
        env = os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "FRESCO_ENV": "default"}
        done = subprocess.run([tmp_path / "run", "test", *args], env=env, capture_output=True, text=True)
        assert "Skipped tests: " in done.stdout, done.stdout + done.stderr
        return done.returncode, [line.strip() for line in done.stdout.partition("Skipped tests: ")[2].splitlines()]

    return run


def test_skips_are_grouped_by_reason_and_a_failure_still_fails(run_tests):
    status, lines = run_tests()
    assert status != 0
    assert lines[:3] == ["5", "3  FRESCO_TEST_DATA is not set", "in Tokenizer, test_files.py"]
    assert {"1  no int8 dot products", "1  this build has no CUDA"} < set(lines)
    assert "tools/fetch_test_data.py" in lines[-1]


def test_an_earlier_run_does_not_count(run_tests):
    assert run_tests("-R", "python")[1][0] == "2"
    assert run_tests("-R", "Gemm") == (0, ["1", "1  no int8 dot products", "in Gemm"])
