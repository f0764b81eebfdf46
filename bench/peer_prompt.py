#!/usr/bin/env python3
"""Time Hugging Face tokenizers on the prompt that bench_prompt renders.

peer_prompt.py MODEL TEXT_FILE
"""

import statistics
import sys
import timeit
from pathlib import Path

from tokenizers import Tokenizer


def main() -> None:
    model, text = map(Path, sys.argv[1:])
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    prompt = f"<bos><|turn>user\n{text.read_text().strip()}<turn|>\n<|turn>model\n"

    def encode() -> list[int]:
        return tokenizer.encode_batch_fast([prompt], add_special_tokens=False)[0].ids  # its fastest call: no offsets

    print(f"{len(encode())} tokens in {statistics.median(timeit.repeat(encode, number=1, repeat=9)) * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
