"""ORL's temperatures and the frozen-row rule, step by step against a reference that is written from their description.

The reference gets each step's entropies from the trace. tests/backend/head_test.cpp checks those against plain loops.
"""

import json
import math
import statistics

import pytest

PROBE = "tests/parity/probe-model"
VOCABULARY = 1024


def orl_temperature(untempered, accepted_before, first_entropy, last, t_min, t_max):
    open_rows = [entropy for row, entropy in enumerate(untempered) if row not in accepted_before]
    entropy = statistics.fmean(open_rows or untempered)
    return min(last, t_min + (t_max - t_min) * math.sqrt(entropy / first_entropy))


def within_bound(entropies, rows, bound):
    accepted, spent = set(), 0.0
    for row in sorted(rows, key=lambda row: entropies[row]):
        if spent <= bound:
            accepted.add(row)
        spent += entropies[row]
    return accepted


def replay(steps, *, orl, freezes, bound, t_min, t_max, most_steps):
    """Checks one block's steps, and returns its tokens."""
    rows = range(len(steps[0]["canvas"]))
    accepted, kept, temperature = set(), {}, t_max
    for index, step in enumerate(steps):
        assert {row: step["canvas"][row] for row in kept} == kept, index
        noise = {(step["canvas"][row] - (row + 1) * 7919) % VOCABULARY for row in rows if row not in kept}
        assert len(noise) <= 1, "every other row has the debug canvas's noise of one draw"

        if not orl:
            temperature = t_min + (t_max - t_min) * (most_steps - index) / most_steps
        elif index > 0:
            first_entropy = statistics.fmean(steps[0]["untempered_entropy"])
            temperature = orl_temperature(
                step["untempered_entropy"], accepted, first_entropy, temperature, t_min, t_max
            )
        assert step["schedule"] == pytest.approx(temperature, abs=1e-5), index

        frozen = kept if freezes else {}
        fresh = within_bound(step["entropy"], [row for row in rows if row not in frozen], bound)
        kept = frozen | {row: step["argmax"][row] for row in fresh}
        accepted = set(kept)
        if freezes:
            ends = len(kept) == len(rows) or index + 1 == most_steps
            assert ends == (step is steps[-1]), index
    return [kept[row] if freezes and row in kept else steps[-1]["argmax"][row] for row in rows]


@pytest.fixture
def trace(fresco, device, tmp_path):
    """Gives each block's steps and its committed tokens."""

    def run(*flags, model=PROBE):
        path = tmp_path / "trace"
        command = ["generate", "-m", model, "-p", "Why is the sky blue?", "-n", "64", "--ignore-eos", "--trace", path]
        done = fresco(
            *command, "--diffusion-max-canvas-length", "32", *device, *flags, env={"FRESCO_DIFFUSION_DEBUG_CANVAS": "1"}
        )
        assert done.returncode == 0, done.stderr
        steps = [json.loads(line) for line in path.read_text().splitlines()]
        commits = [line.split("ids=")[1] for line in done.stderr.splitlines() if "DIFFUSION_COMMIT" in line]
        return [([s for s in steps if s["block"] == i], json.loads(f"[{ids}]")) for i, ids in enumerate(commits)]

    return run


ORL = {"orl": True, "bound": 0.12, "t_min": 0.5, "t_max": 0.8}
LINEAR = {"orl": False, "bound": 0.1, "t_min": 0.4, "t_max": 0.8}


@pytest.mark.parametrize(
    ("flags", "rule"),
    [
        ("--diffusion-sampler orl -t 0", ORL | {"freezes": False}),
        ("--diffusion-sampler orl --diffusion-freeze-rows", ORL | {"freezes": True}),
        ("--diffusion-freeze-rows", LINEAR | {"freezes": True}),
        ("--diffusion-freeze-rows --diffusion-entropy-bound 9", LINEAR | {"freezes": True, "bound": 9}),
        (
            "--diffusion-sampler orl -t 0 --diffusion-entropy-bound 30 --diffusion-t-min 0.1 --diffusion-t-max 1.5",
            ORL | {"freezes": False, "bound": 30, "t_min": 0.1, "t_max": 1.5},
        ),
    ],
)
def test_each_step_follows_the_reference(trace, flags, rule):
    blocks = trace(*flags.split(), "--max-denoising-steps", "40")
    assert len(blocks) == 2
    # The random model's entropy only wavers, so ORL may well keep the first temperature in one of the blocks.
    assert any(len({step["schedule"] for step in steps}) > 1 for steps, _ in blocks)
    for steps, tokens in blocks:
        assert replay(steps, most_steps=40, **rule) == tokens
        if rule["freezes"]:
            assert tokens != steps[-1]["argmax"], "the test must tell frozen tokens from the last argmax"


def test_orls_entropy_is_that_of_a_temperature_of_one(trace):
    def first_step(*flags):
        return trace("--max-denoising-steps", "1", *flags)[0][0][0]

    orl = first_step("--diffusion-sampler", "orl")
    assert orl["untempered_entropy"] == pytest.approx(first_step("--diffusion-t-max", "1")["entropy"], abs=1e-4)
    assert orl["entropy"] == pytest.approx(first_step()["entropy"], abs=2**-7)  # a card re-tempers in bf16


def test_the_stop_thresholds_decide_when_a_block_ends(trace):
    def steps(*flags):
        return len(trace("--max-denoising-steps", "12", *flags, model="models/demo")[0][0])

    assert steps("--diffusion-confidence-threshold", "0") == 12
    assert steps("--diffusion-confidence-threshold", "99", "--diffusion-stability-threshold", "0") == 1
    assert 6 <= steps("--diffusion-confidence-threshold", "99", "--diffusion-stability-threshold", "5") < 12
