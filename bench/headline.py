"""The speed table, as Markdown, and the README's chart.

    python bench/headline.py build/cuda/bin/fresco --chart docs/speed.svg

It runs `fresco bench --synthetic` for each row, and then peer_step.py for transformers' step and the card's ceilings.
Flags that it does not know go to every `fresco bench`.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

VLLM_STEP_MS = 13.14  # measured by peer_vllm.py, in FP8 on an H100
STEPS = {
    "bf16": [],
    "FP8": ["--quantize", "fp8"],
    "4-bit experts": ["--quantize", "int4"],
    "NVFP4 experts": ["--quantize", "nvfp4"],
}
LAYOUTS = ["fp8-dynamic", "mlx-8bit", "mlx-4bit", "awq", "nvfp4-nvidia", "nvfp4-redhat", "gguf-q8_0", "gguf-q4_k_m"]
BATCH = ["--prompt-tokens", "1024", "--experts-touched", "128"]
SMALL_CARD = ["--ctx-size", "8192", "--image-tokens", "280"]


def chart(milliseconds: dict[str, float]) -> str:
    left, length, pitch = 190, 380, 30
    parts = []
    for row, (name, value) in enumerate(milliseconds.items()):
        width, y = length * value / max(milliseconds.values()), pitch * row + 8
        parts += [
            f'<text x="{left - 8}" y="{y + 15}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{left}" y="{y}" width="{width:.0f}" height="20" fill="{"#c8553d" if "fresco" in name else "#999"}"/>',
            f'<text x="{left + width + 6:.0f}" y="{y + 15}">{value:.1f} ms</text>',
        ]
    size = f'width="{left + length + 90}" height="{pitch * len(milliseconds) + 6}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14" fill="#777">{"".join(parts)}</svg>\n'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("fresco")
    parser.add_argument("--chart", type=Path, help="where to write the chart, as SVG")
    parser.add_argument("--steps", default="100")
    parser.add_argument(
        "--rows", nargs="+", default=["steps", "layouts", "others", "offloading", "batches", "vulkan", "peer"]
    )
    parser.add_argument("--requests", nargs="+", type=int, default=[1, 2, 4, 8, 16, 32])
    options, flags = parser.parse_known_args()

    def bench(*more: str) -> dict[str, Any]:
        command = [options.fresco, "bench", "--synthetic", "--json", "--steps", options.steps, *flags, *more]
        return dict(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))

    def row(name: str, value: float, unit: str = "ms", floor: float | None = None) -> None:
        print(f"| {name} | {value:.2f} {unit} | {'' if floor is None else f'{floor:.2f}'} |", flush=True)

    print("| | median | floor |\n|---|---|---|")
    steps = {"vLLM 0.36.0, FP8": VLLM_STEP_MS}
    for name, weights in STEPS.items() if "steps" in options.rows else []:
        report = bench(*weights)
        steps[f"fresco, {name}"] = report["step_ms"]
        row(f"{name}: step", report["step_ms"], floor=report["floor_ms"])
        row(f"{name}: prefill of {report['prompt_tokens']:,} tokens", report["prefill_ms"])
        row(f"{name}: a block of 12 steps with its commit", report["block_steps"], "steps")
    for layout in LAYOUTS if "layouts" in options.rows else []:
        report = bench("--layout", layout)
        row(f"{layout}: step", report["step_ms"], floor=report["floor_ms"])
    if "others" in options.rows:
        for name in ("FP8", "4-bit experts"):
            report = bench(*STEPS[name], "--routing", "skewed")
            row(f"{name}: step with skewed routing", report["step_ms"], floor=report["floor_ms"])
        report = bench(*STEPS["FP8"], "--prompt-tokens", "32768")
        row("FP8: step after 32,768 tokens", report["step_ms"], floor=report["floor_ms"])
        report = bench(*STEPS["FP8"], "--mode", "autoregressive")
        row("FP8: autoregressive step", report["step_ms"], floor=report["floor_ms"])
        row("FP8: autoregressive prefill", report["prefill_ms"])
        report = bench(*STEPS["4-bit experts"], "--cuda-kernels", "sm86")
        row("4-bit experts: step within a GeForce card's limits", report["step_ms"], floor=report["floor_ms"])
    for memory in ("15", "11") if "offloading" in options.rows else ():
        for changing in ("0", "8", "44"):
            report = bench(*STEPS["4-bit experts"], *SMALL_CARD, "--gpu-memory", memory, "--experts-changing", changing)
            row(f"{memory} GiB, {changing} experts changing: step", report["step_ms"])
            row(f"{memory} GiB, {changing} experts changing: fetched", report["fetched_bytes"] / 1e9, "GB")
            row(f"{memory} GiB, {changing} experts changing: prefill", report["prefill_ms"])
    for name in ("FP8", "bf16") if "batches" in options.rows else ():
        for requests in options.requests:
            report = bench(*STEPS[name], *BATCH, "--parallel", str(requests))
            row(f"{name}: step, for each of {requests}", report["step_ms"] / requests)
            row(f"{name}: a block of 12 steps, when all {requests} commit at once", report["block_steps"], "steps")
    for kernels in ("matrix", "plain") if "vulkan" in options.rows else ():
        report = bench(*STEPS["4-bit experts"], "--device", "vulkan", "--vulkan-kernels", kernels)
        row(f"4-bit experts: step through Vulkan, {kernels}", report["step_ms"], floor=report["floor_ms"])
    if options.chart:
        options.chart.write_text(chart(steps))
    if "peer" in options.rows:
        subprocess.run([sys.executable, Path(__file__).with_name("peer_step.py")], check=True)


if __name__ == "__main__":
    main()
