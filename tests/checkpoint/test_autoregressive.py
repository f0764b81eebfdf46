"""Left to right, against transformers: the demo model, and Gemma 4 in each layout."""

import json
import statistics

import pytest

AUTOREGRESSIVE = ["--mode", "autoregressive"]
FIRST_STEP_TOLERANCE = 0.08  # parity's, for the weights that the random Gemma 4 shares


def greedy(fresco, tmp_path, case, *flags):
    """Each step's likeliest token and its logit."""
    trace = tmp_path / "trace"
    images = [word for image in case["images"] for word in ("--image", image, "--image-tokens", "70")]
    length = ["-n", str(len(case["ids"])), "--temp", "0", "--trace", trace]
    done = fresco("generate", "--no-chat-template", "-p", case["prompt"], *images, *length, *flags)
    assert done.returncode == 0, done.stderr
    steps = [json.loads(line) for line in trace.read_text().splitlines()]
    return [step["argmax"][0] for step in steps], [step["top_logit"][0] for step in steps]


@pytest.fixture(scope="session")
def cases(layouts):
    return json.loads((layouts / "greedy.json").read_text())


def test_the_demo_model_writes_what_transformers_does(fresco, tmp_path, cases, device):
    for case in cases["demo"]:
        assert greedy(fresco, tmp_path, case, *AUTOREGRESSIVE, *device)[0] == case["ids"]


def test_gemma_4_has_transformers_logits_past_the_window_and_with_an_image(fresco, tmp_path, layouts, cases, device):
    for case in cases["gemma4"]:
        ids, logits = greedy(fresco, tmp_path, case, "-m", layouts / "gemma4", *device)
        alike = next((i + 1 for i, token in enumerate(ids) if token != case["ids"][i]), len(ids))
        gaps = [abs(logits[i] - case["top_logits"][i]) for i in range(alike)]
        assert alike >= 3 and statistics.median(gaps) < FIRST_STEP_TOLERANCE, (case["prompt"], gaps)


@pytest.mark.parametrize("layout", ["mlx-4bit", "fp8-dynamic", "awq", "nvfp4-redhat", "nvfp4-nvidia", "q8_0.gguf"])
def test_gemma_4_in_each_layout(fresco, tmp_path, layouts, cases, device, layout):
    case, model = cases["demo"][1], layouts / f"gemma4-{layout}"
    wanted = greedy(fresco, tmp_path, case, "-m", layouts / layout, *AUTOREGRESSIVE, *device)
    assert greedy(fresco, tmp_path, case, "-m", model, "--max-denoising-steps", "1", *device) == wanted
    assert "all accounted for" in fresco("inspect", model).stdout


def test_what_gemma_4_cannot_do_is_refused_by_name(fresco, layouts, tmp_path):
    model = ["-m", layouts / "gemma4"]
    assert "only writes left to right" in fresco.refusal("generate", *model, "-p", "a", "--mode", "diffusion", code=2)
    assert "is Gemma 4" in fresco.refusal("quantize", *model, "--quantize", "int4", "-o", tmp_path / "out", code=1)
