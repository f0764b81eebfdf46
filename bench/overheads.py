"""What drafts and a schema add to a step, and how soon a cached turn starts, on a running server.

    python bench/overheads.py http://127.0.0.1:8080

Random weights serve: nothing that they write fits the schema, so every step has to be mended.
"""

import argparse
import json
import random
import statistics
import time
import urllib.request
from typing import Any

FIELDS: list[dict[str, Any]] = [
    {"type": "string", "maxLength": 80},
    {"type": "integer", "minimum": 0, "maximum": 150},
    {"type": "boolean"},
    {"enum": ["new", "paid", "shipped", "returned"]},
    {"type": "array", "items": {"type": "string"}, "maxItems": 10},
]
PROPERTIES = {f"field_number_{i}": FIELDS[i % len(FIELDS)] for i in range(20)}
SCHEMA = {"name": "form", "schema": {"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES)}}
VARIANTS: dict[str, dict[str, Any]] = {
    "plain": {},
    "drafts": {"x_diffusion_drafts": True},
    "schema": {"response_format": {"type": "json_schema", "json_schema": SCHEMA}},
}
WORDS = ["the", "of", "and", "to", "in", "is", "that", "it", "for", "on", "with", "as", "was", "at", "by", "from"]


def prose(words: int, seed: int) -> str:
    """In Gemma's vocabulary, a token for each word."""
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def ask(url: str, text: str, **fields: Any) -> tuple[float, dict[str, Any]]:
    """The milliseconds until the first draft, if any, and the last chunk."""
    body = {"messages": [{"role": "user", "content": text}], "reasoning_effort": "none", "max_tokens": 512}
    payload = json.dumps(body | {"stream": True} | fields).encode()
    start, first_draft = time.perf_counter(), 0.0
    with urllib.request.urlopen(f"{url}/v1/chat/completions", payload) as reply:
        for line in reply:
            if not first_draft and b"x-diffusion-draft" in line:
                first_draft = 1e3 * (time.perf_counter() - start)
            if line.startswith(b"data: {"):
                last = line
    return first_draft, json.loads(last.removeprefix(b"data: "))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url")
    parser.add_argument("--rounds", type=int, default=3, help="after one that records the graphs")
    parser.add_argument("--history", type=int, default=20000, help="words that a turn finds in the cache")
    options = parser.parse_args()
    rounds = range(1 + options.rounds)

    print("| | median ms |\n|---|---|")
    steps: dict[str, list[float]] = {name: [] for name in VARIANTS}
    for seed in rounds:
        for name, fields in VARIANTS.items():
            steps[name].append(ask(options.url, prose(4096, 0), seed=seed, **fields)[1]["timings"]["ms_per_step"])
    for name, times in steps.items():
        print(f"| a step, {name} | {statistics.median(times[1:]):.2f} |")

    history, waits = prose(options.history, 1), []
    for seed in range(1 + len(rounds)):
        history += " " + prose(200, 2 + seed)
        first_draft, chunk = ask(options.url, history, x_diffusion_drafts=True, max_tokens=256)
        waits.append(first_draft - chunk["timings"]["ms_per_step"])
    print(f"| from sending 200 more words to the start of a step | {statistics.median(waits[2:]):.2f} |")


if __name__ == "__main__":
    main()
