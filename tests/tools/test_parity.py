"""Every comparison that tests/parity reports must be able to fail. These tests feed it doctored traces."""

import copy
import json
import os
import random
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

sys.path.append("tests/parity")
from comparison import LATER, QUANTITIES, measure, verdicts

# Runs fresco, and then sets one quantity of its trace to the median of each canvas, from one step of a block on.
FLATTEN = """
import json, pathlib, statistics, subprocess, sys
quantity, first_step, *command = sys.argv[1:]
subprocess.run(command, check=True)
trace = pathlib.Path(command[-1])
steps = [json.loads(line) for line in trace.read_text().splitlines()]
for step in steps:
    if step["step"] >= int(first_step):
        step[quantity] = [statistics.median(step[quantity])] * len(step[quantity])
trace.write_text("".join(json.dumps(step) + "\\n" for step in steps))
"""


def read_golden(name):
    if name in ("tiny", "probe"):
        return json.loads(Path(f"tests/parity/{name}.json").read_text())
    if "FRESCO_TEST_DATA" not in os.environ:
        pytest.skip("FRESCO_TEST_DATA is not set")
    path = Path(os.environ["FRESCO_TEST_DATA"], f"goldens/{name}.json")
    if not path.exists():
        pytest.skip(f"FRESCO_TEST_DATA has no goldens/{name}.json")
    return json.loads(path.read_text())


@pytest.fixture(scope="module", params=["tiny", "probe", "real-7-layers"])
def golden(request):
    return read_golden(request.param)


def judge(golden, doctor=lambda step: None):
    """The outcomes, by quantity and stage, of a run that is the golden itself after `doctor` has changed each step."""
    measurements = []
    for case in golden["cases"]:
        steps = copy.deepcopy(case["steps"])
        for step in steps:
            doctor(step)
        measurements += measure(case, steps, golden["tolerance"])
    return {(verdict.quantity, verdict.stage): verdict.passed for verdict in verdicts(measurements)}


def constant(values, rng):
    return [statistics.median(values)] * len(values)


def noisy_constant(values, rng):
    return [value + rng.gauss(0, 1e-3) for value in constant(values, rng)]


def shuffled(values, rng):
    return rng.sample(values, len(values))


def shifted(values, rng):
    return [value + 3 for value in values]


@pytest.mark.parametrize("fake", [constant, noisy_constant, shuffled, shifted])
def test_each_reported_comparison_rejects_a_fake(golden, fake):
    honest = judge(golden)
    reported = [key for key, passed in honest.items() if passed is not None]
    assert all(honest[key] for key in reported)
    assert {("top_logit", stage) for stage in range(3)} <= set(reported)
    rng = random.Random(1)
    for quantity, stage in reported:

        def doctor(step, quantity=quantity, stage=stage):
            if min(step["step"], LATER) == stage:
                step[quantity] = fake(step[quantity], rng)

        assert judge(golden, doctor) == honest | {(quantity, stage): False}


def test_a_constant_in_any_one_canvas_fails_its_case(golden):
    for case in golden["cases"]:
        flat = [step | {name: constant(step[name], None) for name in QUANTITIES} for step in case["steps"]]
        found = measure(case, flat, golden["tolerance"])
        assert len(found) == len(QUANTITIES) * len(flat)
        assert all(each.fault() for each in found if each.quantity == "top_logit" or each.correlation is not None)


def test_entropies_are_reported_only_where_they_vary():
    assert [judge(read_golden("tiny"))["entropy", stage] for stage in range(3)] == [None] * 3
    assert [judge(read_golden("probe"))["entropy", stage] for stage in range(3)] == [True] * 3


def test_a_tolerance_holds_even_where_nothing_is_reported():
    golden = read_golden("tiny")
    case = golden["cases"][0]
    steps = [step | {"entropy": shifted(step["entropy"], None)} for step in case["steps"]]
    faults = [each.fault() for each in measure(case, steps, golden["tolerance"]) if each.quantity == "entropy"]
    assert faults and all("is off by 3.000" in fault for fault in faults)


def test_too_few_rows_are_not_reported():
    golden = read_golden("probe")
    assert judge(golden | {"cases": golden["cases"][:3]})["top_logit", LATER] is None


def test_errors_as_large_as_transformers_own_in_bf16_pass(golden):
    rng = random.Random(1)
    own_errors = [tolerance / margin for tolerance, margin in zip(golden["tolerance"], (2, 2.5, 6), strict=True)]

    def doctor(step):
        deviation = own_errors[min(step["step"], LATER)] / statistics.NormalDist().inv_cdf(0.75)
        step["top_logit"] = [value + rng.gauss(0, deviation) for value in step["top_logit"]]

    assert judge(golden, doctor) == judge(golden)


def test_the_program_fails_a_run_whose_later_logits_are_constant(fresco):
    generate = [fresco.binary, "generate", "-m", "tests/parity/probe-model", "--device", "cpu"]
    doctored = [sys.executable, "-c", FLATTEN, "top_logit", "2", *generate]
    command = [sys.executable, "tests/parity/parity.py", "tests/parity/probe.json", "--only", "text", "--", *doctored]
    done = subprocess.run(command, capture_output=True, text=True)
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert done.returncode == 1, done.stdout + done.stderr
    assert any(line.startswith("top_logit, step 1 ok") for line in lines), done.stdout
    assert any(line.startswith("top_logit, later FAILED") and "correlation 0.00" in line for line in lines), done.stdout
