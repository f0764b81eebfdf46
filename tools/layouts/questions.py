"""Writes questions.json: what transformers answers, on the probe model, to the tests' request for /v1/systemone.

python tools/layouts/questions.py build/layouts
"""

import json
import sys
from pathlib import Path

import torch
from tokenizers import Tokenizer
from transformers import DiffusionGemmaForBlockDiffusion

PROBE = Path("tests/parity/probe-model")
PROMPT = """<bos><|turn>system
Answer each question about the user's message. Write one line for each: its id, a colon, and one of its labels.

urgent: Is it urgent?
- yes: money is at stake
- no

team: Who takes it?
- A: sales
- B: billing: payments
- C: other

mood: How upset is the writer?
- 0: calm
- 1: annoyed
- 2: angry
- 3: furious<turn|>
<|turn>user
{"ticket":"My card was charged twice."}<turn|>
<|turn>model
"""
LINES = {
    "<|channel>thought\n<channel|>urgent:": [" yes", " no"],
    "\nteam:": [" A", " B", " C"],
    "\nmood: ": list("0123"),
}


def noise(seed: int, row: int, vocabulary: int) -> int:
    """A request's first draw, as src/backend/rules.h has it."""

    def scramble(value: int) -> int:
        value = (value + 1) * 0x9E3779B97F4A7C15 % 2**64
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
        return value ^ value >> 31

    return (scramble(scramble(scramble(seed)) + row) >> 32) * vocabulary >> 32


@torch.no_grad()
def main() -> None:
    tokenizer = Tokenizer.from_file(str(PROBE / "tokenizer.json"))
    model = DiffusionGemmaForBlockDiffusion.from_pretrained(PROBE, dtype=torch.float32, experts_implementation="eager")
    prompt, cases = tokenizer.encode(PROMPT).ids, []
    for seed in range(8):
        canvas: list[int] = []
        slots = {}
        for line, labels in LINES.items():
            canvas += tokenizer.encode(line).ids
            slots[len(canvas)] = [tokenizer.encode(label).ids[0] for label in labels]
            canvas.append(noise(seed, len(canvas), model.config.text_config.vocab_size))
        canvas += tokenizer.encode("<turn|>").ids
        logits = model.eval()(input_ids=torch.tensor([prompt]), decoder_input_ids=torch.tensor([canvas])).logits[0]
        shares = [share for row, ids in slots.items() for share in logits[row, ids].softmax(0).tolist()]
        cases.append({"seed": seed, "prompt_tokens": len(prompt), "probabilities": shares})
    Path(sys.argv[1], "questions.json").write_text(json.dumps(cases))


if __name__ == "__main__":
    main()
