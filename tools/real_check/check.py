"""Checks fresco on a checkpoint: parity with transformers, and four trials that only trained weights can pass.

Flags that it does not know, such as --device or --quantize, go to fresco. The exit code is 1 if a check fails.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from clients import Clients
from trials import DEMO, REAL, TRIALS, Outcome

ROOT = Path(__file__).parents[2]


@contextlib.contextmanager
def serving(command: list[str]) -> Iterator[str]:
    """Gives the server's address, once it has loaded the model."""
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as server:
        try:
            assert server.stdout
            url = server.stdout.readline().decode().removeprefix("Listening on ").strip()
            while not (url and is_healthy(url)):
                if server.poll() is not None:
                    log.seek(0)
                    sys.exit(f"the server did not start:\n{log.read()}")
                time.sleep(0.2)
            yield url
        finally:
            server.terminate()


def is_healthy(url: str) -> bool:
    with contextlib.suppress(OSError), urllib.request.urlopen(f"{url}/health"):
        return True
    return False


def parity(fresco: list[str], reference: Path) -> Outcome:
    from golden import record  # torch takes seconds to import, and the trials do without it

    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(record(reference), file)
        file.flush()
        command = [sys.executable, str(ROOT / "tests/parity/parity.py"), file.name, "--", *fresco]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    *details, total = done.stdout.splitlines() or ["parity.py printed nothing"]
    return Outcome(done.returncode == 0, "\n    ".join([total, *details]))


def report(name: str, check: Callable[[], Outcome]) -> bool:
    try:
        outcome = check()
    except Exception as error:  # a client's error is that check's failure, and the others still run
        outcome = Outcome(False, f"{type(error).__name__}: {error}")
    print(f"{name:13}{'pass' if outcome.passed else 'FAIL'}  {outcome.detail}", flush=True)
    return outcome.passed


def main() -> int:
    names = ["parity", *TRIALS]
    parser = argparse.ArgumentParser("tools/check-real", description=__doc__, allow_abbrev=False)
    parser.add_argument("model", help="for parity, the folder of an unquantised checkpoint")
    parser.add_argument("--fresco", default=str(ROOT / "run"), help="the program (default: this checkout's)")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--runs", type=int, default=20, help="of each client's task (default: 20)")
    parser.add_argument("--demo", action="store_true", help="ask what the demo model knows, to try this tool")
    options, flags = parser.parse_known_args()
    if options.runs < 1:
        parser.error("--runs must be 1 or more")
    if "parity" in options.only and not Path(options.model, "config.json").exists():
        parser.error("parity needs a folder, which `fresco download NAME` prints; or name other checks with --only")

    passed = []
    if "parity" in options.only:
        generate = [options.fresco, "generate", "-m", options.model, *flags]
        passed.append(report("parity", lambda: parity(generate, Path(options.model))))
    if trials := [name for name in TRIALS if name in options.only]:
        with serving([options.fresco, "serve", "-m", options.model, "--port", "0", *flags]) as url:
            clients, tasks = Clients(url), DEMO if options.demo else REAL
            passed += [report(name, partial(TRIALS[name], clients, tasks, options.runs)) for name in trials]
            print(clients.speed())
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
