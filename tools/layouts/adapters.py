"""Writes LoRA adapters for the probe model, and what transformers and PEFT do with each, for tests/parity/parity.py.

    python tools/layouts/adapters.py build/layouts

| folder | golden | what it tries |
|---|---|---|
| `adapter-by-module` | `adapter-by-module.json` | rsLoRA, ranks and alphas by module, modules left out, self-conditioning |
| `adapter-nemo` | `adapter-nemo.json` | NeMo's names, with one delta for the encoder and the decoder, in bf16 |
| `probe-4bit` | `adapter-on-4bit.json` | the probe adapter on the probe model as MLX quantises it, all to 4 bits |

Each golden has the text cases and the tolerances of tests/parity/probe-adapter.json.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import torch
from make import Maker
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file

sys.path.append("tools/demo_model")
from oracle import Oracle

PROBE = Path("tests/parity/probe-model")
PROBE_ADAPTER = Path("tests/parity/probe-adapter")
GOLDEN = json.loads(Path("tests/parity/probe-adapter.json").read_text())
WEIGHTS = "adapter_model.safetensors"
OPTIONS = {
    "--max-tokens": "max_tokens",
    "--diffusion-max-canvas-length": "max_canvas",
    "--diffusion-min-canvas-length": "min_canvas",
    "--max-denoising-steps": "steps",
}


def record(oracle: Oracle, adapter: Path, golden: Path) -> None:
    PeftModel.from_pretrained(oracle.model, adapter).eval()  # changes the model in place
    cases = []
    for case in GOLDEN["cases"]:
        if case["images"]:
            continue
        pairs = zip(case["args"], case["args"][1:], strict=False)
        options = {OPTIONS[flag]: int(value) for flag, value in pairs if flag in OPTIONS}
        reply, blocks = oracle.generate(case["prompt_ids"], {}, **options)
        steps = [{"block": b, "step": s} | step for b, block in enumerate(blocks) for s, step in enumerate(block.steps)]
        cases.append(case | {"reply_ids": reply, "steps": steps})
    golden.write_text(json.dumps(GOLDEN | {"cases": cases}))


def write_random(settings: LoraConfig, folder: Path) -> None:
    """Each delta is about as large as the probe adapter's, whatever its rank and scale."""
    model = get_peft_model(Oracle(PROBE).model, settings)
    for module in model.modules():
        if hasattr(module, "lora_B"):
            deviation = 0.8 / module.scaling["default"] / module.r["default"] ** 0.5
            torch.nn.init.normal_(module.lora_B["default"].weight, std=deviation)
    model.save_pretrained(folder)


def by_module(out: Path) -> None:
    layers = r"model\.(encoder\.language_model|decoder)\.layers\.\d+\.(self_attn\.[qkvo]|mlp\.(gate|up|down))_proj"
    settings = LoraConfig(
        r=5,
        lora_alpha=7,
        use_rslora=True,
        target_modules=layers + r"|model\.decoder\.self_conditioning\.\w+_proj",
        exclude_modules=r".*decoder\.layers\.0\.self_attn\.q_proj|.*encoder.*layers\.2\.mlp\..*",
        rank_pattern={"layers.1.self_attn.k_proj": 40, "k_proj": 2, r"^model\.decoder.*\.[02]\.mlp\.up_proj": 70},
        alpha_pattern={"o_proj": 50, r"encoder.*(gate|down)_proj": 1, "down_proj": 20},
    )
    write_random(settings, out / "adapter-by-module")
    record(Oracle(PROBE), out / "adapter-by-module", out / "adapter-by-module.json")


def nemo(out: Path) -> None:
    """PEFT cannot load NeMo's names into transformers' model, so it gets the same deltas under both of its stacks."""
    folder = out / "adapter-nemo"
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as both:
        targets = json.loads((PROBE_ADAPTER / "adapter_config.json").read_text())["target_modules"]
        write_random(LoraConfig(r=16, lora_alpha=32, target_modules=targets), Path(both))
        drawn = load_file(Path(both, WEIGHTS))
        deltas = {name.replace(".decoder.", "."): drawn[name].bfloat16() for name in drawn if ".decoder." in name}
        stacks = (".decoder.layers.", ".encoder.language_model.layers.")
        twice = {name.replace(".layers.", stack): value.float() for name, value in deltas.items() for stack in stacks}
        save_file(twice, Path(both, WEIGHTS))
        record(Oracle(PROBE), Path(both), out / "adapter-nemo.json")
    save_file(deltas, folder / WEIGHTS)
    modules = sorted({name.removeprefix("base_model.model.").split(".lora_")[0] for name in deltas})
    settings = {"task_type": "CAUSAL_LM", "peft_type": "LORA", "r": 16, "lora_alpha": 32, "use_dora": False}
    (folder / "adapter_config.json").write_text(json.dumps(settings | {"target_modules": modules, "bias": "none"}))


def on_4bit(out: Path) -> None:
    with tempfile.TemporaryDirectory() as joined:
        shutil.copytree(PROBE, joined, ignore=shutil.ignore_patterns("model*.safetensors*"), dirs_exist_ok=True)
        tensors = {name: value for shard in PROBE.glob("*.safetensors") for name, value in load_file(shard).items()}
        save_file(tensors, Path(joined, "model.safetensors"))
        Maker(Path(joined), out).mlx("probe-4bit", 4, 4)
    oracle = Oracle(PROBE)
    outcome = oracle.model.load_state_dict(load_file(out / "probe-4bit.values"), strict=False)
    assert not outcome.unexpected_keys, outcome
    record(oracle, PROBE_ADAPTER, out / "adapter-on-4bit.json")


def main() -> None:
    out = Path(sys.argv[1])
    torch.manual_seed(0)
    for write in (by_module, nemo, on_4bit):
        write(out)


if __name__ == "__main__":
    main()
