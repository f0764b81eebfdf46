#!/usr/bin/env python3
"""How many of a folder's JSON schemas compile, and whether random replies from their grammars are valid.

Python's jsonschema judges each reply under the draft that its schema names, with formats checked.
The exit status is 1 if any reply is invalid.
"""

import argparse
import collections
import json
import re
import statistics
import subprocess
import sys
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import jsonschema

DRAFTS = [
    jsonschema.Draft4Validator,
    jsonschema.Draft6Validator,
    jsonschema.Draft7Validator,
    jsonschema.Draft201909Validator,
    jsonschema.Draft202012Validator,
]


class Written(float):
    """A number that remembers its decimal value."""

    def __init__(self, text: str) -> None:
        self.exact = Fraction(text)


def multiple_of(validator: Any, divisor: Any, instance: Any, _schema: Any) -> Iterator[jsonschema.ValidationError]:
    """In decimal, as the drafts define it. jsonschema divides doubles, and finds that 19.99 is no multiple of 0.01."""
    if validator.is_type(instance, "number") and getattr(instance, "exact", instance) % Fraction(str(divisor)):
        yield jsonschema.ValidationError(f"{instance} is not a multiple of {divisor}")


def faults(schema: Any, replies: list[str]) -> Iterator[str]:
    draft = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    validator = draft(schema, format_checker=draft.FORMAT_CHECKER)
    for reply in replies:
        error = jsonschema.exceptions.best_match(validator.iter_errors(json.loads(reply, parse_float=Written)))
        if error:
            yield f"{error.message:.200} at {error.json_path:.100}, in {reply:.400}"


def cause_of(refusal: str) -> str:
    """Without the places and numbers, so that like refusals count together."""
    return re.sub(r"schema(\.|\[)\S*|\d+", "_", refusal.split(";")[0])[:100]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="such as the data folder of JSONSchemaBench")
    parser.add_argument("--program", default="build/cuda/bin/bench_schemas")
    parser.add_argument("--model", default="models/demo")
    parser.add_argument("--replies", type=int, default=3, help="for each schema")
    options = parser.parse_args()
    for draft in DRAFTS:
        draft.VALIDATORS["multipleOf"] = multiple_of

    files = sorted(options.folder.rglob("*.json"))
    command = [options.program, options.model, str(options.replies)]
    names = "".join(f"{file}\n" for file in files)
    output = subprocess.run(command, input=names.encode(), stdout=subprocess.PIPE, check=True).stdout

    refusals: collections.Counter[str] = collections.Counter()
    times = []
    invalid = 0
    unjudged = 0
    for file, result in zip(files, map(json.loads, output.splitlines()), strict=True):
        if "refusal" in result:
            refusals[cause_of(result["refusal"])] += 1
            continue
        times.append(result["milliseconds"])
        try:
            found = list(faults(json.loads(file.read_bytes()), result["replies"]))
        except re.error as error:
            print(f"not judged: Python cannot read a pattern of {file}: {error}")
            unjudged += options.replies
            continue
        invalid += len(found)
        for fault in found:
            print(f"invalid: {file}: {fault}")

    for cause, count in refusals.most_common(12):
        print(f"{count:5} refused: {cause}")
    percentiles = statistics.quantiles(times, n=100)
    print(f"{len(times)} of {len(files)} schemas compile ({len(times) / len(files):.1%})")
    print(f"compiling takes {percentiles[49]:.2f} ms at the median, and {percentiles[98]:.0f} at the 99th percentile")
    print(
        f"{invalid} of {len(times) * options.replies - unjudged} replies are invalid, and {unjudged} more were not judged"
    )
    return 1 if invalid else 0


if __name__ == "__main__":
    sys.exit(main())
