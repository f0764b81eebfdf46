import json

import pytest

SMALL = ["bench", "--prompt-tokens", "70", "--canvas", "20", "--steps", "2"]


def test_reports_the_workload_that_it_measured(fresco):
    report = json.loads(fresco(*SMALL, "--experts-touched", "10", "--json").stdout)
    assert [report[key] for key in ("layers", "canvas", "prompt_tokens", "experts_touched")] == [4, 20, 70, 10]
    assert report["mean_expert_load"] == 20 * 4 / 10 < report["busiest_expert_load"]
    assert report["floor_ms"] == pytest.approx(1e3 * report["step_bytes"] / report["bytes_per_second"])
    assert min(report[key] for key in ("step_ms", "prefill_ms", "first_step_ms", "peak_bytes")) > 0
    assert {kernel["name"]: kernel["calls"] for kernel in report["kernels"]}["attention.sliding"] == 3


def test_times_the_vision_tower(fresco):
    image = json.loads(fresco(*SMALL, "--image-tokens", "70", "--json").stdout)["image"]
    assert image["side"] == 384 and "vision.attention" in [kernel["name"] for kernel in image["kernels"]]


def test_prints_a_table(fresco):
    labels = {line.split()[0] for line in fresco(*SMALL).stdout.splitlines() if line}
    assert labels >= {"step", "floor", "prefill", "block", "memory", "attention.global"}


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--layers", "2"], "--synthetic"),
        (["--synthetic", "-m", "models/demo"], "excludes"),
        (["--canvas", "257"], "at most 256"),
        (["--prompt-tokens", "8000"], "at most 7936"),
        (["--experts-touched", "17"], "from 4 to 16"),
    ],
)
def test_usage(fresco, args, words):
    assert words in fresco.refusal("bench", *args, code=2)


def test_a_model_that_does_not_fit(fresco):
    line = fresco.refusal("bench", "--synthetic", "--layers", "1024", "--device", "cpu", code=1)
    assert "the model needs 16" in line and "GB are free" in line
