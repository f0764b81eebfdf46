#!/usr/bin/env python3
"""Says which tests were skipped and why. `./run test` ends with it.

It reads a folder of JUnit reports: CTest's `ctest.xml`, and one from each run of pytest. CTest sees a run of pytest as
one test, so it cannot count the skips inside.
"""

import argparse
import collections
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

GROUPS_SHOWN = 4
# GoogleTest prints "file:line: Skipped" and then the reason. tests/parity prints "Skipped: " and the reason.
PRINTED_REASON = re.compile(r"\bSkipped(?:: |\n)(.+)")
DATA_VARIABLE = re.compile(r"FRESCO_(TEST_DATA|TEST_LAYOUTS|SCHEMA_SUITE) is not set")


def skips_in(report: Path) -> Iterator[tuple[str, str]]:
    """The reason for each skip, and its group: a suite of GoogleTest, or a Python file."""
    for case in ElementTree.parse(report).iter("testcase"):
        skipped = case.find("skipped")
        if skipped is None:
            continue
        message = skipped.get("message", "no reason was given")
        if report.stem == "ctest":
            printed = PRINTED_REASON.search(case.findtext("system-out", ""))
            yield printed[1] if printed else message, case.get("name", "").partition(".")[0]
        else:
            yield message, case.get("classname", "").replace(".", "/") + ".py"


def summary(folder: Path) -> Iterator[str]:
    groups: dict[str, list[str]] = collections.defaultdict(list)
    for report in sorted(folder.glob("*.xml")):
        for reason, group in skips_in(report):
            groups[reason].append(group)

    total = sum(map(len, groups.values()))
    yield f"Skipped tests: {total}"
    for reason, members in sorted(groups.items(), key=lambda item: -len(item[1])):
        names = sorted(set(members))
        more = f" and {len(names) - GROUPS_SHOWN} more" if len(names) > GROUPS_SHOWN else ""
        yield f"{len(members):6}  {reason}"
        yield f"        in {', '.join(names[:GROUPS_SHOWN])}{more}"
    if any(map(DATA_VARIABLE.match, groups)):
        yield "tools/fetch_test_data.py gets the test data that is public, and prints the variables to set."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    print(*summary(parser.parse_args().folder), sep="\n")


if __name__ == "__main__":
    main()
