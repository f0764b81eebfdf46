"""Compares the top logits and the entropies of a run with those that transformers gave, one canvas at a time.

A canvas must pass two tests.

1. The median error of its rows is within the golden's tolerance, which comes from transformers' own error in bf16.
2. Its rows correlate with transformers' rows, by Spearman's rank correlation.

The first test alone is not enough. Self-conditioning compounds rounding, so the tolerance soon grows wider than the
spread between rows, and a constant would pass. A constant has no correlation, whatever the tolerance is.

From step 2 on, rounding can leave one small canvas with little correlation. So there the second test takes the mean
over all canvases, and a single canvas only has to vary.
"""

import bisect
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

QUANTITIES = ("top_logit", "entropy")
# A block's steps fall into three stages, each with its own tolerance.
STAGES = ("step 0", "step 1", "later")
LATER = 2
# An entropy may be off by this many times the logits' tolerance.
ENTROPY_FACTOR = 2

# A constant scores 0. Rounding whose median error equals the rows' spread still scores about 0.5.
MIN_CORRELATION = 0.25
# With fewer rows, chance alone moves a mean correlation by more than half of `MIN_CORRELATION`.
MIN_POOLED_ROWS = 64
# Goldens are rounded to 0.001. A trained model is so sure of most rows that their entropies are all 0.
MIN_ENTROPY_SPREAD = 0.01
# Softcapping keeps logits between -30 and 30, so a larger gap is not a rounding error.
WIDEST_GAP = 60


@dataclass
class Measurement:
    """One quantity of one canvas, at one step."""

    case: str
    block: int
    step: int
    quantity: str
    rows: int
    error: float
    limit: float
    # None if transformers' own rows are too alike to tell a run from a constant. That is then no comparison.
    correlation: float | None
    is_constant: bool

    @property
    def stage(self) -> int:
        return min(self.step, LATER)

    def fault(self) -> str:
        subject = f"{self.quantity} at block {self.block}, step {self.step}"
        if not self.error <= self.limit:
            return f"{subject} is off by {self.error:.3f}, and the limit is {self.limit:.3f}"
        if self.correlation is None:
            return ""
        if self.is_constant:
            return f"{subject} is the same in every row"
        if self.stage < LATER and self.correlation < MIN_CORRELATION:
            return f"{subject} has a correlation of {self.correlation:.2f}, and needs {MIN_CORRELATION}"
        return ""


def steps_with_equal_input(expected: list[dict], actual: list[dict]) -> Iterator[tuple[dict, dict]]:
    """Pairs the steps of two runs, until rounding makes one of them accept or commit other tokens."""
    committed_alike = True
    for want, got in zip(expected, actual, strict=False):
        if any(want[key] != got[key] for key in ("block", "step", "canvas")):
            return
        if want["step"] == 0 and not committed_alike:
            return
        yield want, got
        committed_alike = want["argmax"] == got["argmax"]


def median_error(expected: list[float], actual: list[float]) -> float:
    """A median, because rounding flips the routing of a few rows."""
    gaps = [abs(a - b) for a, b in zip(expected, actual, strict=True)]
    return statistics.median(gaps) if all(gap < WIDEST_GAP for gap in gaps) else float("inf")


def errors(expected: list[dict], actual: list[dict]) -> list[float]:
    """The median error of the top logits, at each step that had the same input in both runs."""
    return [median_error(want["top_logit"], got["top_logit"]) for want, got in steps_with_equal_input(expected, actual)]


def spread(values: list[float]) -> float:
    """The median absolute deviation."""
    centre = statistics.median(values)
    return statistics.median(abs(value - centre) for value in values)


def ranks(values: list[float]) -> list[float]:
    """Equal values share the mean of their ranks."""
    ordered = sorted(values)
    return [(bisect.bisect_left(ordered, value) + bisect.bisect_right(ordered, value)) / 2 for value in values]


def rank_correlation(expected: list[float], actual: list[float]) -> float:
    return statistics.correlation(ranks(expected), ranks(actual)) if len(set(actual)) > 1 else 0.0


def varies_enough(step: dict, quantity: str, tolerance: list[float]) -> bool:
    """Whether transformers' rows differ by more than rounding. It never depends on the run that is being judged."""
    own_error = tolerance[0] / 2  # the first tolerance is twice transformers' own error in bf16
    if spread(step["top_logit"]) <= own_error:
        return False
    return quantity == "top_logit" or spread(step["entropy"]) >= MIN_ENTROPY_SPREAD


def measure(case: dict, steps: list[dict], tolerance: list[float]) -> list[Measurement]:
    found = []
    for want, got in steps_with_equal_input(case["steps"], steps):
        for quantity in QUANTITIES:
            expected, actual = want[quantity], got[quantity]
            factor = ENTROPY_FACTOR if quantity == "entropy" else 1
            is_comparable = varies_enough(want, quantity, tolerance)
            found.append(
                Measurement(
                    case=case["name"],
                    block=want["block"],
                    step=want["step"],
                    quantity=quantity,
                    rows=len(expected),
                    error=median_error(expected, actual),
                    limit=factor * tolerance[min(want["step"], LATER)],
                    correlation=rank_correlation(expected, actual) if is_comparable else None,
                    is_constant=len(set(actual)) == 1,
                )
            )
    return found


@dataclass
class Verdict:
    """One quantity at one stage, over all cases."""

    quantity: str
    stage: int
    passed: bool | None  # None if it could not be compared
    detail: str

    def __str__(self) -> str:
        outcome = {True: "ok", False: "FAILED", None: "not compared"}[self.passed]
        return f"{f'{self.quantity}, {STAGES[self.stage]}':20} {outcome}: {self.detail}"


def judge(quantity: str, stage: int, measurements: list[Measurement]) -> Verdict:
    reached = [each for each in measurements if (each.quantity, each.stage) == (quantity, stage)]
    compared = [(each, each.correlation) for each in reached if each.correlation is not None]
    rows = sum(each.rows for each, _ in compared)
    if not reached:
        return Verdict(quantity, stage, None, "no case got this far with the recorded canvas")
    if not compared:
        return Verdict(quantity, stage, None, "transformers' rows are too alike to tell from a constant")
    if stage == LATER and rows < MIN_POOLED_ROWS:
        return Verdict(quantity, stage, None, f"only {rows} rows got this far, and {MIN_POOLED_ROWS} are needed")

    if stage == LATER:
        correlation = sum(each.rows * own for each, own in compared) / rows
        source = "the mean"
    else:
        weakest, correlation = min(compared, key=lambda pair: pair[1])
        source = weakest.case
    worst = max((each for each, _ in compared), key=lambda each: each.error)
    passed = correlation >= MIN_CORRELATION and not any(each.fault() for each, _ in compared)
    detail = (
        f"error {worst.error:.3f} ({worst.case}), limit {worst.limit:.3f}; "
        f"correlation {correlation:.2f} ({source}), needs {MIN_CORRELATION}; {len(compared)} of {len(reached)} canvases"
    )
    return Verdict(quantity, stage, passed, detail)


def verdicts(measurements: list[Measurement]) -> list[Verdict]:
    return [judge(quantity, stage, measurements) for quantity in QUANTITIES for stage in range(len(STAGES))]
