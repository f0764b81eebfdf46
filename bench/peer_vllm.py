#!/usr/bin/env python3
"""Times vLLM's denoising step on DiffusionGemma, with the workload of `fresco bench --synthetic`.

The weights are random. The routers run, but their choices are replaced by the table that fresco uses. It needs
vLLM 0.36, whose internals it patches, and the real configs and tokenizer, which tools/fetch_test_data.py gets.
Lines that begin with `peer:` are this script's, and the others are vLLM's.
"""

import argparse
import collections
import faulthandler
import heapq
import itertools
import json
import lzma
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

# vLLM reads these when it is imported, so it and torch are imported only inside functions.
ENVIRONMENT = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # in one process, the scheduler can be watched
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",  # that is the autoregressive sampler, which this model replaces
}

CANVAS, EXPERTS, TOP_K, LAYERS = 256, 128, 8, 30
STANDARD_EXPERTS_TOUCHED = 84
ORDINARY_TOKENS = range(1000, 250000)
BATCH_TOKENS = 8192
WARM_STEPS = 10
PROFILED_STEPS = 5
PREFILL_RUNS = 5
# The engine needs a few steps to drop aborted requests, and far fewer than the maximum for any workload.
DRAIN_STEPS, MAX_ENGINE_STEPS = 4, 5000
STARTED = time.perf_counter()


class Pass(NamedTuple):
    """One forward pass."""

    ended: float
    rows: int
    canvases: int
    emitted: int


class Workload(NamedTuple):
    requests: int
    prompt_tokens: int
    experts_touched: int

    def __str__(self) -> str:
        return f"{self.requests} x prompt {self.prompt_tokens}"


def say(text: str) -> None:
    print(f"peer: [{time.perf_counter() - STARTED:5.1f} s] {text}", flush=True)


def scramble(value: int) -> int:
    """SplitMix64, as in src/base/numbers.h."""
    mask = 2**64 - 1
    value = ((value + 1) * 0x9E3779B97F4A7C15) & mask
    value = ((value ^ (value >> 30)) * 0xBF58476D1CE4E5B9) & mask
    value = ((value ^ (value >> 27)) * 0x94D049BB133111EB) & mask
    return value ^ (value >> 31)


def deal(experts: list[int], rows: int, touched: int) -> list[list[int]]:
    """Gives each row its experts, as `deal` in src/benchmark/workload.cpp does."""

    def claim(rank: int, load: int) -> tuple[float, int]:
        return -1 / (rank + 5) / (load + 0.5), rank

    loads = [1] * touched
    claims = [claim(rank, 1) for rank in range(touched)]
    for _ in range(touched, rows * TOP_K):
        _, rank = heapq.heappop(claims)
        loads[rank] += 1
        if loads[rank] < rows:
            heapq.heappush(claims, claim(rank, loads[rank]))
    dealt = [expert for expert, load in zip(experts[:touched], loads, strict=True) for _ in range(load)]
    return [dealt[row::rows] for row in range(rows)]


def uneven_routing(rows: int, canvas_rows: int, touched: int) -> list[list[int]]:
    """The same table as `uneven_routing` in src/benchmark/workload.cpp."""
    experts = sorted(range(EXPERTS), key=scramble)
    choices = deal(experts, canvas_rows, touched)
    if (block := min(canvas_rows, rows - canvas_rows)) > 0:
        choices += deal(sorted(experts, key=lambda expert: scramble(EXPERTS + expert)), block, touched)
    if (rest := rows - 2 * canvas_rows) > 0:
        choices += deal(experts, rest, EXPERTS)
    return choices


def write_model_folder(options: argparse.Namespace) -> Path:
    """A checkpoint without weights. Its path stays the same between runs, so that vLLM finds its compiled graphs."""
    folder = Path(tempfile.gettempdir()) / f"peer-vllm-{options.quantization}-{options.layers}"
    folder.mkdir(exist_ok=True)
    google = options.formats / "google"
    for name in ("generation_config.json", "processor_config.json", "tokenizer_config.json"):
        shutil.copyfile(google / name, folder / name)
    tokenizer = (options.formats / "tokenizer/tokenizer.json.xz").read_bytes()
    (folder / "tokenizer.json").write_bytes(lzma.decompress(tokenizer))
    config = json.loads((google / "config.json").read_text())
    if options.quantization in ("fp8-dynamic", "nvfp4-nvidia"):
        published = json.loads((options.formats / options.quantization / "config.json").read_text())
        config["quantization_config"] = published["quantization_config"]
    text = config["text_config"]
    text.update(num_hidden_layers=options.layers, layer_types=text["layer_types"][-options.layers :])
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def pin_routing(torch: Any) -> Any:
    """Returns the table whose rows take the place of the routers' choices. It adds no kernel to a step."""
    from vllm.model_executor.models import gemma4

    routing = uneven_routing(BATCH_TOKENS, CANVAS, STANDARD_EXPERTS_TOUCHED)
    table = torch.tensor(routing, dtype=torch.int32, device="cuda")
    route = gemma4.gemma4_fused_routing_kernel_triton
    table.rows_seen = set()

    def pinned(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        weights, ids = route(*args, **kwargs)
        table.rows_seen.add(len(ids))
        return weights, table[: len(ids)]

    gemma4.gemma4_fused_routing_kernel_triton = pinned
    return table


def keep_activations_alive(torch: Any) -> None:
    """vLLM's dummy norms and layer scalars are near 0.001, which would take activations to zero in a few layers."""
    from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader

    load = DummyModelLoader.load_weights

    def load_and_scale(self: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        load(self, model, *args, **kwargs)
        with torch.no_grad():
            for name, tensor in itertools.chain(model.named_parameters(), model.named_buffers()):
                is_norm = name.endswith(".weight") and tensor.dim() == 1
                if is_norm or name.endswith(("layer_scalar", "router.scale", "per_expert_scale")):
                    tensor.fill_(1)
                elif name.endswith("embed_tokens.weight"):
                    tensor.normal_(std=0.02)
                elif tensor.dtype == torch.uint8:
                    tensor.random_(0, 256)
                elif name.endswith("weight_scale") and tensor.numel() > EXPERTS * 2:
                    tensor.fill_(2e-4)

    DummyModelLoader.load_weights = load_and_scale


def shorten_start() -> None:
    from vllm import ModelRegistry
    from vllm.model_executor.models.diffusion_gemma import DiffusionGemmaForConditionalGeneration
    from vllm.model_executor.warmup import kernel_warmup

    # Given the class, vLLM does not start a second Python to inspect it.
    ModelRegistry.register_model("DiffusionGemmaForBlockDiffusion", DiffusionGemmaForConditionalGeneration)
    # These are router kernels for 1 to 16 rows. No pass here has so few.
    kernel_warmup._warmup_ll_bf16_router_gemm = lambda *args: None


class Bench:
    """Drives the engine, and notes each forward pass when its result reaches the scheduler.

    That happens once for a pass, whether or not scheduling is asynchronous.
    """

    def __init__(self, torch: Any, llm: Any, table: Any) -> None:
        self.torch = torch
        self.engine = llm.llm_engine
        self.table = table
        self.passes: list[Pass] = []
        self.replays: list[int] = []
        self.requests: list[str] = []
        self.names = itertools.count()
        core = self.engine.engine_core.engine_core
        runner = core.model_executor.driver_worker.worker.model_runner
        self.states = runner.model_state.diffusion_states
        self.watch_passes(core.scheduler)
        self.watch_replays(runner.cudagraph_manager)

    def watch_passes(self, scheduler: Any) -> None:
        update = scheduler.update_from_output

        def noting(scheduled: Any, output: Any, *args: Any, **kwargs: Any) -> Any:
            if rows := scheduled.total_num_scheduled_tokens:
                canvases = len(scheduled.scheduled_spec_decode_tokens)
                self.passes.append(Pass(time.perf_counter(), rows, canvases, sum(map(len, output.sampled_token_ids))))
            return update(scheduled, output, *args, **kwargs)

        scheduler.update_from_output = noting

    def watch_replays(self, graphs: Any) -> None:
        replay = graphs.run_fullgraph

        def counting(graph: Any) -> Any:
            self.replays.append(graph.num_tokens)
            return replay(graph)

        graphs.run_fullgraph = counting

    def submit(self, count: int, prompt_tokens: int) -> None:
        from vllm import SamplingParams

        prompts = [random.choices(ORDINARY_TOKENS, k=prompt_tokens) for _ in range(count)]
        self.passes.clear()
        for prompt in prompts:
            self.requests.append(str(next(self.names)))
            sampling = SamplingParams(max_tokens=4 * CANVAS, ignore_eos=True, detokenize=False)
            self.engine.add_request(self.requests[-1], {"prompt_token_ids": prompt}, sampling)

    def run_until(self, done: Callable[[], bool]) -> None:
        for _ in range(MAX_ENGINE_STEPS):
            if done():
                return
            if not self.engine.has_unfinished_requests():
                break
            self.engine.step()
        raise RuntimeError(f"the engine stopped short; its last passes were {self.passes[-5:]}")

    def run(self, passes: int) -> list[Pass]:
        first = len(self.passes)
        self.run_until(lambda: len(self.passes) >= first + passes)
        return self.passes[first:]

    def clear(self) -> None:
        self.engine.abort_request(self.requests)
        self.requests = []
        for _ in range(DRAIN_STEPS):
            self.engine.step()
        self.torch.cuda.synchronize()

    def route(self, canvas_rows: int, touched: int) -> None:
        if self.table is not None:
            routing = uneven_routing(BATCH_TOKENS, canvas_rows, touched)
            self.table.copy_(self.torch.tensor(routing, dtype=self.torch.int32))

    def prefill_ms(self, prompt_tokens: int) -> float:
        self.submit(1, prompt_tokens)
        began = time.perf_counter()
        self.run_until(lambda: sum(one.rows for one in self.passes) >= prompt_tokens)
        ended = self.passes[-1].ended
        self.clear()
        return (ended - began) * 1e3

    def measure_prefill(self, workload: Workload) -> None:
        self.route(CANVAS, workload.experts_touched)
        self.prefill_ms(workload.prompt_tokens)  # a warm-up
        times = [self.prefill_ms(workload.prompt_tokens) for _ in range(PREFILL_RUNS)]
        rounded = [round(each, 1) for each in times]
        say(f"RESULT prefill of {workload.prompt_tokens}: {statistics.median(times):.1f} ms (of {rounded})")

    def reach_steady_state(self, workload: Workload) -> None:
        self.route(workload.requests * CANVAS, workload.experts_touched)
        self.submit(workload.requests, workload.prompt_tokens)
        self.run_until(lambda: bool(self.passes) and self.passes[-1].canvases == workload.requests)
        self.run(WARM_STEPS)

    def measure_step(self, workload: Workload, steps: int) -> None:
        self.reach_steady_state(workload)
        # Reading the sampler's own counter waits for the device, so the two readings enclose all of the work.
        steps_before = self.states.step.cpu()
        self.replays.clear()
        began = time.perf_counter()
        passes = self.run(steps + 2)
        device_steps = int((self.states.step.cpu() - steps_before).max())
        wall_ms = (time.perf_counter() - began) * 1e3

        gaps = sorted((b.ended - a.ended) * 1e3 for a, b in itertools.pairwise(passes[1:]))
        median = statistics.median(gaps)
        say(
            f"RESULT {workload}: step {median:.2f} ms, {median / workload.requests:.2f} a request "
            f"(median of {len(gaps)}; tenth {gaps[len(gaps) // 10]:.2f}, ninetieth {gaps[len(gaps) * 9 // 10]:.2f})"
        )
        rows = workload.requests * CANVAS
        odd = [one for one in passes if (one.rows, one.canvases, one.emitted) != (rows, workload.requests, 0)]
        say(
            f"  check: {len(passes)} passes seen, {device_steps} counted by the device, "
            f"{wall_ms / len(passes):.2f} ms each by the wall clock; {len(odd)} not plain denoising {odd[:2]}"
        )
        self.report_state(rows)
        self.clear()

    def report_state(self, rows: int) -> None:
        """Prints what shows that the timed passes did the real work."""
        say(f"  check: replays of whole CUDA graphs, by rows: {dict(collections.Counter(self.replays))}")
        soft = self.states.self_conditioning_embeds
        say(f"  check: self-conditioning finite {bool(soft.isfinite().all())}, largest {float(soft.abs().max()):.3g}")
        if self.table is not None:
            loads = collections.Counter(self.table[:rows].cpu().flatten().tolist())
            say(
                f"  check: {len(loads)} experts touched, busiest {max(loads.values())} rows, "
                f"mean {statistics.mean(loads.values()):.1f}; pinned {rows in self.table.rows_seen}"
            )

    def profile(self, workload: Workload) -> None:
        """The kernels' total shows whether a step waits for the host or for the device."""
        profiler = self.torch.profiler
        self.reach_steady_state(workload)
        self.torch.cuda.synchronize()
        with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as trace:
            self.run(PROFILED_STEPS)
            self.torch.cuda.synchronize()
        self.clear()

        def step_ms(kernel: Any) -> float:
            return kernel.self_device_time_total / PROFILED_STEPS / 1e3

        kernels = [row for row in trace.key_averages() if row.device_type.name == "CUDA"]
        kernels.sort(key=step_ms, reverse=True)
        say(f"kernels of {workload}: {sum(map(step_ms, kernels)):.2f} ms a step")
        for kernel in kernels[:10]:
            say(f"  {step_ms(kernel):6.2f} ms {kernel.count / PROFILED_STEPS:4.0f} x {kernel.key[:70]}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    formats = Path(os.environ.get("FRESCO_TEST_DATA", "build/test-data"), "formats")
    add("--formats", type=Path, default=formats, help="the folder of the real configs and tokenizer")
    add(
        "--quantization",
        choices=["fp8", "fp8-dynamic", "nvfp4-nvidia", "none"],
        default="fp8",
        help="fp8 quantises while loading; fp8-dynamic is the published FP8 checkpoint's scheme",
    )
    add("--prompt-tokens", type=int, default=4096, help="of the single request")
    add("--experts-touched", type=int, default=STANDARD_EXPERTS_TOUCHED, help="by it; 0 leaves the routers alone")
    add("--requests", type=int, default=16, help="of the batch, which touches all experts; 1 skips the batch")
    add("--batch-prompt-tokens", type=int, default=1024, help="of each request of the batch")
    add("--steps", type=int, default=100, help="timed for each workload")
    add("--layers", type=int, default=LAYERS, help="use fewer only for a dry run")
    add("--no-profile", action="store_true", help="leave out the kernels' times")
    add("--engine", type=json.loads, default={}, help="more arguments for LLM(), as JSON")
    options = parser.parse_args()
    if not (options.formats / "google/config.json").exists():
        parser.error(f"{options.formats} has no google/config.json; run tools/fetch_test_data.py --only data")
    return options


def engine_arguments(options: argparse.Namespace) -> dict[str, Any]:
    return {
        "model": str(write_model_folder(options)),
        "load_format": "dummy",
        "quantization": "fp8" if options.quantization == "fp8" else None,
        "language_model_only": True,
        "max_model_len": max(8192, options.prompt_tokens + 8 * CANVAS),
        "max_num_seqs": options.requests,
        "max_num_batched_tokens": BATCH_TOKENS,
        # A small cache leaves the most room for the sampler, which sizes its tiles by the free memory.
        "kv_cache_memory_bytes": 8 << 30,
        # Random weights never converge, so with this limit every pass after the prompt is a denoising step.
        "diffusion_config": {"canvas_length": CANVAS, "max_denoising_steps": 10000},
        "compilation_config": {
            "decode_cudagraph_capture_request_sizes": sorted({1, options.requests}),
            "prefill_cudagraph_capture_token_sizes": [options.prompt_tokens],
        },
        # Kernels are then compiled when first used, before any timing, and not for every shape that a server may meet.
        "kernel_config": {"enable_jit_warmup": False},
    }


def start_engine(options: argparse.Namespace) -> Bench:
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    import torch
    import vllm

    say(f"vLLM {vllm.__version__}, torch {torch.__version__}, {torch.cuda.get_device_name()}, {options.quantization}")
    table = pin_routing(torch) if options.experts_touched else None
    keep_activations_alive(torch)
    shorten_start()
    llm = vllm.LLM(**engine_arguments(options) | options.engine)
    config = llm.llm_engine.vllm_config
    compilation, attention = config.compilation_config, config.attention_config
    say(
        f"ready: compile {compilation.mode.name}, graphs {compilation.cudagraph_mode.name} "
        f"{compilation.cudagraph_capture_sizes}, async {config.scheduler_config.async_scheduling}, "
        f"attention {attention.backend or 'default'} (FA {attention.flash_attn_version})"
    )
    return Bench(torch, llm, table)


def count_failures(options: argparse.Namespace) -> int:
    """Runs every measurement, even after one has failed."""
    bench = start_engine(options)
    single = Workload(1, options.prompt_tokens, options.experts_touched)
    batches = [Workload(options.requests, options.batch_prompt_tokens, EXPERTS)] if options.requests > 1 else []
    jobs = [partial(bench.measure_step, single, options.steps), partial(bench.measure_prefill, single)]
    jobs += [partial(bench.measure_step, batch, options.steps) for batch in batches]
    if not options.no_profile:
        # These come last, because the profiler slows launches for the rest of the process.
        jobs += [partial(bench.profile, workload) for workload in (single, *batches)]
    failures = 0
    for job in jobs:
        try:
            job()
        except Exception:
            failures += 1
            traceback.print_exc()
            bench.clear()
    return failures


def main() -> NoReturn:
    options = parse_options()
    faulthandler.enable()
    try:
        status = count_failures(options)
    except Exception:
        traceback.print_exc()
        status = 1
    say(f"done, status {status}")
    sys.stderr.flush()
    os._exit(status)  # an orderly shutdown of the engine is slow, and shows nothing


if __name__ == "__main__":
    main()
