"""What a prediction saves, on a running server.

python bench/canvas.py http://127.0.0.1:8080
"""

import argparse
import json
import urllib.request
from typing import Any

QUESTIONS = ["Why is the sky blue?", "Explain TCP vs UDP in one paragraph.", "Count to 150.", "Tell me a story."]


def ask(url: str, question: str, seed: int, **fields: Any) -> tuple[str, dict[str, Any]]:
    """The answer and its timings."""
    body = {"messages": [{"role": "user", "content": question}], "reasoning_effort": "none", "max_tokens": 1024}
    payload = json.dumps(body | {"seed": seed, "stream": True} | fields).encode()
    with urllib.request.urlopen(f"{url}/v1/chat/completions", payload) as reply:
        chunks = [json.loads(line.removeprefix(b"data: ")) for line in reply if line.startswith(b"data: {")]
    return "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks), chunks[-1]["timings"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()

    timings: dict[str, list[dict[str, Any]]] = {}
    answers = {question: ask(options.url, question, 0)[0] for question in QUESTIONS}
    for index, (question, right) in enumerate(answers.items()):
        nearly = " ".join("green" if i % 10 == 5 else word for i, word in enumerate(right.split(" ")))
        drafts = {"right": right, "nearly right": nearly, "wrong": answers[QUESTIONS[index - 1]]}
        variants: dict[str, Any] = {"plain": {}}
        variants |= {f"prediction, {name}": {"prediction": {"content": text}} for name, text in drafts.items()}
        for seed in range(1, options.seeds + 1):
            for name, fields in variants.items():
                timings.setdefault(name, []).append(ask(options.url, question, seed, **fields)[1])

    print("| request | steps per block |\n|---|---|")
    for name, runs in timings.items():
        steps = sum(run["steps"] for run in runs) / sum(run["blocks"] for run in runs)
        print(f"| {name} | {steps:.2f} |")


if __name__ == "__main__":
    main()
