"""Records what transformers does with a checkpoint, in the form that tests/parity/parity.py reads."""

import sys
from pathlib import Path
from typing import Any

import torch

sys.path += [str(Path(__file__).parents[2] / folder) for folder in ("tools/demo_model", "tests/parity")]
from comparison import errors
from oracle import Oracle

QUESTIONS = ["Why is the sky blue?", "Explain TCP vs UDP in one paragraph.", "Count to 20."]
PAST_THE_WINDOW = "Remember these digits: " + "3141592653" * 110 + "\nWho are you?"
ROWS, STEPS = 64, 3
# How many times transformers' own error in bf16 is allowed, at a block's first, second and later steps.
MARGINS = (2, 2.5, 6)


def steps_of(oracle: Oracle, question: str) -> list[dict[str, Any]]:
    ids, _ = oracle.encode(f"<bos><|turn>user\n{question}<turn|>\n<|turn>model\n", [])
    _, blocks = oracle.generate(ids, {}, max_tokens=ROWS, steps=STEPS)
    return [{"block": 0, "step": index} | step for index, step in enumerate(blocks[0].steps)]


def record(folder: Path) -> dict[str, Any]:
    def run(dtype: torch.dtype) -> list[list[dict[str, Any]]]:
        oracle = Oracle(folder, dtype)
        return [steps_of(oracle, question) for question in questions]

    questions = [*QUESTIONS, PAST_THE_WINDOW]
    exact, rounded = run(torch.float32), run(torch.bfloat16)
    own = [errors(*pair) for pair in zip(exact, rounded, strict=True)]
    flags = ["--reasoning", "off", "--max-tokens", str(ROWS), "--max-denoising-steps", str(STEPS)]
    return {
        "tolerance": [margin * max(max(found[: step + 1]) for found in own) for step, margin in enumerate(MARGINS)],
        "cases": [
            {
                "name": question.split()[0],
                "args": ["-p", question, *flags],
                "images": [],
                "exact": False,
                "steps": steps,
            }
            for question, steps in zip(questions, exact, strict=True)
        ],
    }
