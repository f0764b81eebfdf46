"""What each approximation costs against bf16, as a Markdown table.

    python bench/quant_error.py build/default/bin/fresco generate -m models/demo --device cpu

Every run has the same noise (the debug canvas), so the first step's rows can be set side by side.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean
from typing import Any

PROMPTS = [
    "Why is the sky blue?",
    "Hello!",
    "Tell me a story.",
    "What is the capital of France?",
    *(f"Count to {count}." for count in (20, 60, 100, 150)),
    *(f"What is {a} + {b}?" for a, b in ((3, 4), (7, 8), (9, 9), (2, 6))),
]
VARIANTS = {
    "bf16": [],
    **{name: ["--quantize", name] for name in ("int8", "fp8", "int4", "nvfp4", "int3")},
    "bf16, sparse conditioning": ["--sparse-conditioning"],
}
Trace = list[dict[str, Any]]


def trace(command: list[str]) -> Trace:
    with tempfile.NamedTemporaryFile() as file:
        flags = ["--trace", file.name, "--seed", "1", "-n", "768", "--threads", "1"]
        environment = os.environ | {"FRESCO_DIFFUSION_DEBUG_CANVAS": "1"}
        subprocess.run([*command, *flags], env=environment, check=True, capture_output=True)
        return [json.loads(line) for line in file]


def rows(traces: list[Trace], step: int, key: str) -> list[Any]:
    return [value for steps in traces for value in steps[step][key]]


def main() -> None:
    print("| weights | top logit, RMS error | same argmax | steps per block |\n|---|---|---|---|")
    exact: list[Trace] = []
    for name, flags in VARIANTS.items():
        command = sys.argv[1:] + flags
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            traces = list(pool.map(trace, ([*command, "-p", prompt] for prompt in PROMPTS)))
        exact = exact or traces
        step = 1 if "--sparse-conditioning" in flags else 0  # the first has no conditioning
        logits, tokens = (
            zip(rows(traces, step, k), rows(exact, step, k), strict=True) for k in ("top_logit", "argmax")
        )
        error = math.sqrt(fmean((a - b) ** 2 for a, b in logits))
        steps = sum(map(len, traces)) / sum(steps[-1]["block"] + 1 for steps in traces)
        print(f"| {name} | {error:.3f} | {fmean(a == b for a, b in tokens):.1%} | {steps:.1f} |", flush=True)


if __name__ == "__main__":
    main()
