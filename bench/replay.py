"""Replays the requests that aiperf recorded in its inputs.json, under both canvas policies.

    fresco serve -m MODEL --parallel 64 --canvas-policy load --no-prefix-cache --ctx-size 4096 &
    python bench/replay.py http://127.0.0.1:8080 inputs.json

A request that sets its canvas length is not subject to the policy, so one server gives both columns. Random weights
never settle, so each request also fixes its steps for a block. The load stays constant until a run ends.
"""

import argparse
import asyncio
import itertools
import json
import re
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import aiohttp

Json = dict[str, Any]

STEPS_BY_ROWS = {256: 12, 128: 8, 32: 4}
ROWS_BY_LOAD = {1: 256, 4: 128, 16: 32, 64: 32}


async def metric(session: aiohttp.ClientSession, name: str) -> float:
    async with session.get("/metrics") as response:
        return float(re.findall(rf"^fresco_{name} (\S+)$", await response.text(), re.MULTILINE)[0])


async def ask(session: aiohttp.ClientSession, body: Json) -> Json:
    """Returns the reply's timings, with the seconds until its first text."""
    start = time.perf_counter()
    timings: Json = {}
    async with session.post("/v1/chat/completions", json=body) as response:
        if response.status != 200:
            raise RuntimeError(await response.text())
        async for line in response.content:
            chunk = json.loads(line[6:]) if line.startswith(b"data: {") else {}
            if "error" in chunk:
                raise RuntimeError(chunk["error"])
            for choice in chunk.get("choices", []):
                if choice["delta"].get("content") or choice["delta"].get("reasoning_content"):
                    timings.setdefault("first_token", time.perf_counter() - start)
            timings |= chunk.get("timings", {})
    return timings


async def run(session: aiohttp.ClientSession, bodies: Iterator[Json], clients: int, count: int) -> str:
    """Keeps `clients` requests in flight until `count` have ended, and returns a table's cells."""
    replies: list[Json] = []

    async def client() -> None:
        while len(replies) < count:
            replies.append(await ask(session, next(bodies)))

    while await metric(session, "requests_running") > 0:
        await asyncio.sleep(0.01)
    tokens_before, start = await metric(session, "generated_tokens_total"), time.perf_counter()
    tasks = [asyncio.create_task(client()) for _ in range(clients)]
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    done.pop().result()
    for task in pending:
        task.cancel()
    seconds = time.perf_counter() - start
    tokens = await metric(session, "generated_tokens_total") - tokens_before

    first_token = statistics.median(reply["first_token"] for reply in replies)
    step = statistics.median(reply["ms_per_step"] for reply in replies)
    written, blocks, steps = (sum(reply[name] for reply in replies) for name in ["predicted_n", "blocks", "steps"])
    return f"{tokens / seconds:,.0f} | {1e3 * first_token:,.0f} | {step:.1f} | {written / blocks:.0f} | {steps / blocks:.1f}"


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url")
    parser.add_argument("inputs", type=Path)
    parser.add_argument("--least", type=int, default=8, help="requests in a run, which also has two for each client")
    options = parser.parse_args()
    recorded = [body for session in json.loads(options.inputs.read_text())["data"] for body in session["payloads"]]

    print("| requests | policy | tokens/s | first token, ms | step, ms | rows of a block | steps for a block |")
    print("|---|---|---|---|---|---|---|")
    async with aiohttp.ClientSession(options.url, connector=aiohttp.TCPConnector(limit=0)) as session:
        await ask(session, recorded[0] | {"max_denoising_steps": 2})  # warms the server up
        for clients, policy in itertools.product(ROWS_BY_LOAD, ["fixed", "load"]):
            rows = ROWS_BY_LOAD[clients] if policy == "load" else 256
            fields = {"max_denoising_steps": STEPS_BY_ROWS[rows], "diffusion_confidence_threshold": 0}
            fields |= {"diffusion_max_canvas_length": rows} if policy == "fixed" else {}
            bodies = itertools.cycle([body | fields for body in recorded])
            cells = await run(session, bodies, clients, max(options.least, 2 * clients))
            print(f"| {clients} | `{policy}` | {cells} |", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
