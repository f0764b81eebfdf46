#!/usr/bin/env python3
"""Score a trained tiny model in transformers: the share of fresh lessons that it answers exactly.

exam.py MODEL_FOLDER LESSONS
"""

import collections
import random
import re
import sys
import tempfile
from pathlib import Path

import torch
from lessons import COLOURS, lesson
from oracle import Oracle
from PIL import Image

KINDS = {
    "count": "1, 2, 3",
    "repeat": "You said",
    "add": "The answer",
    "json": '"age"',
    "story": "One day",
    "image": "I see",
    "unknown": "only a few",
    "call": "call:",
    "tool result": "degrees",
    "name": "Your name|Nice to",
    "fact": "",
}


def same(kind: str, reply: str, expected: str) -> bool:
    if kind == "story":
        return bool(
            re.search(
                r"One day (\w+) found the \w+ behind the \w+\. \1 (went home happy|never told anyone|sold it the next day for one coin)\.<turn",
                reply,
            )
        )
    if kind == "json":
        return re.findall(r"\{.*\}", reply) == re.findall(r"\{.*\}", expected)
    return reply == expected


def main() -> None:
    oracle = Oracle(Path(sys.argv[1]), device="cuda" if torch.cuda.is_available() else "cpu")
    rng, scores = random.Random(-1), collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(int(sys.argv[2])):
            item = lesson(rng)
            paths = [Path(scratch, f"{i}.png") for i in range(len(item.images))]
            for path, (left, right) in zip(paths, item.images, strict=True):
                image = Image.new("RGB", (320, 240), COLOURS[left])
                image.paste(COLOURS[right], (160, 0, 320, 240))
                image.save(path)
            ids, blocks = oracle.generate(
                *oracle.encode(item.prompt, paths), max_tokens=1024, max_canvas=rng.choice([64, 256])
            )
            reply = oracle.tokenizer.decode(ids, skip_special_tokens=False)
            kind = next(kind for kind, sign in KINDS.items() if re.search(sign, item.reply))
            scores[kind].append((same(kind, reply, item.reply), len(blocks[0].steps)))
            if not scores[kind][-1][0]:
                print(f"expected {item.reply[-70:]!r}, got {reply[-70:]!r}")
    for kind, rows in scores.items():
        print(f"{kind:12} {sum(r[0] for r in rows):3}/{len(rows):<3}  {sum(r[1] for r in rows) / len(rows):.1f} steps")


if __name__ == "__main__":
    main()
